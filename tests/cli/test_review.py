"""The review queue is the same over HTTP, over the WebSocket, in the client and on the command line."""

import json

from ocgl.client import Client
from tests.api import Graph, orders


def test_every_interface_lists_the_same_queue(ocgl, service, graph):
    api = Graph(service, graph)
    api.post("/nodes", nodes=[*orders(), *({**node, "label": None} for node in orders(6, start=40))])
    api.post("/flush")
    queue = api.expect(200, "GET", "/review?order=risk&label=1&limit=3")["nodes"]
    assert {node["id"] for node in queue} == {"41", "43", "45"}
    with Client(service.url, graph) as client:
        assert client.review("risk", label=1, limit=3)["nodes"] == queue
    with api.socket() as socket:
        socket.send(json.dumps({"op": "review", "ref": 1, "sort": "risk"}))
        socket.send(json.dumps({"op": "review", "ref": 2, "order": "risk", "label": 1, "limit": 3}))
        refused, answered = json.loads(socket.recv(10)), json.loads(socket.recv(10))
    assert (refused["ref"], refused["status"], answered["ref"], answered["nodes"]) == (1, 422, 2, queue)
    printed = ocgl("review", "--order", "risk", "--label", 1, "--limit", 3)
    assert [line.split()[0] for line in printed.splitlines()] == ["id", *(node["id"] for node in queue)]
    api.expect(422, "GET", "/review?order=newest")
