"""Small writes that wait together share an entry of the log, and each sender still gets its own reply."""

import json
from collections import Counter
from http.client import HTTPConnection

import pytest

from ocgl.schema.drafts import built, drafted
from ocgl.schema.event import MEDIA_TYPE, Event
from ocgl.schema.operations import Op
from ocgl.schema.requests import parse
from ocgl.schema.shared_entries import joined
from tests.api import Graph, orders


@pytest.fixture
def shop(service, graph):
    shop = Graph(service, graph)
    shop.post(
        "/nodes", nodes=[node | {"links": {"card": "card:1", "device": "device:1"}} for node in orders()]
    )
    return shop


def together(graph, bodies, route="/nodes"):
    """Post each body on a connection of its own while the API is stopped, so that it finds them all waiting."""
    connections = [HTTPConnection("127.0.0.1", graph.api.port, timeout=60) for _ in bodies]
    for connection in connections:
        connection.request("GET", "/healthz")
        connection.getresponse().read()
    api = graph.api.child("api")
    api.suspend()
    try:
        for connection, body in zip(connections, bodies, strict=True):
            if isinstance(body, Event):
                connection.request("POST", graph.path + route, body.to_bytes(), {"Content-Type": MEDIA_TYPE})
            else:
                connection.request("POST", graph.path + route, json.dumps(body).encode())
    finally:
        api.resume()
    replies = [connection.getresponse() for connection in connections]
    return [json.loads(reply.read()) | {"status": reply.status} for reply in replies]


def entries(replies):
    return Counter(reply["offset"] for reply in replies if "offset" in reply)


def test_each_sender_gets_the_predictions_of_its_own_nodes(shop):
    nodes = orders(48, start=100)
    bodies = [{"nodes": nodes[at : at + 2], "top_k": 2, "explain": True} for at in range(0, len(nodes), 2)]
    replies = together(shop, bodies)
    assert len(entries(replies)) < len(bodies) / 2
    for body, reply in zip(bodies, replies, strict=True):
        assert [one["id"] for one in reply["predictions"]] == [node["id"] for node in body["nodes"]]
        for one in reply["predictions"]:
            decision = shop.expect(200, "GET", f"/nodes/{one['id']}")["decision"]
            assert decision["offset"] == reply["offset"]
            assert (one["label"], one["confidence"]) == (decision["label"], decision["confidence"])
            assert one["top"][0]["probability"] == one["confidence"]
            assert one["explanation"] == decision["explanation"]


def test_each_node_keeps_its_own_edges_label_and_kind(shop):
    shapes = [
        lambda i: {"links": {"card": f"card:{i}", "device": [f"device:{i}", "device:0"]}, "label": 1},
        lambda i: {"links": {"device": f"device:{i}"}, "neighbors": [f"friend-{i}"]},
        lambda i: {"neighbors": [f"friend-{i}"], "label": 0},
        lambda i: {},
    ]
    nodes = [{"id": f"n{i}", "features": [i, 0, 1]} | shapes[i % 4](i) for i in range(100, 124)]
    assert max(entries(together(shop, [{"nodes": [node]} for node in nodes])).values()) >= 4
    for node in nodes:
        stored = shop.expect(200, "GET", f"/nodes/{node['id']}")
        links = {
            name: {ends} if isinstance(ends, str) else set(ends)
            for name, ends in node.get("links", {}).items()
        }
        assert {name: set(ends) for name, ends in stored["links"].items()} == links
        assert set(stored["neighbors"]) == set(node.get("neighbors", ())).union(*links.values())
        assert (stored["features"], stored["label"]) == (node["features"], node.get("label"))


def test_no_prediction_sees_the_labels_of_its_entry(service, graph):
    shop = Graph(service, graph)
    shop.post("/nodes", nodes=orders())
    shop.post("/labels", labels=[{"id": str(i), "label": None} for i in range(1, 40, 2)])
    # Class 1 has no labels now, so only a label that has been learned can give a prediction a confidence.
    unlabelled = [{"nodes": [node | {"label": None}]} for node in orders(16, start=100)]
    labelled = [{"nodes": [node | {"label": 1}]} for node in orders(16, start=200)]
    replies = together(shop, unlabelled + labelled)
    first = min(reply["offset"] for reply in replies[16:])
    for reply in replies:
        assert (reply["predictions"][0]["confidence"] is None) == (reply["offset"] <= first)
    assert len(entries(replies)) < len(replies) / 2


def test_a_refused_request_takes_no_other_with_it(shop):
    bodies = [{"nodes": [node]} for node in orders(24, start=100)]
    bodies[9]["nodes"][0]["features"] = [1, 2]
    bodies[14]["nodes"][0]["time"] = 20270104
    replies = together(shop, bodies)
    assert [place for place, reply in enumerate(replies) if reply["status"] != 200] == [9, 14]
    assert len(entries(replies)) < len(bodies) / 2
    assert shop.status()["labelled"] == 40 + 22


def test_a_request_is_refused_in_the_same_words_in_company_as_alone(shop):
    faults = [{"time": 1e13}, {"label": " "}, {"features": {"amount": 1}}, {"links": {"": "card:1"}}]
    nodes = [node | {"time": 1.8e9} for node in orders(24, start=100)]
    places = range(8, 8 + len(faults))
    for place, fault in zip(places, faults, strict=True):
        nodes[place] |= fault
    replies = together(shop, [{"nodes": [node]} for node in nodes])
    assert [place for place, reply in enumerate(replies) if reply["status"] != 200] == list(places)
    for place in places:
        assert [replies[place]] == together(shop, [{"nodes": [nodes[place]]}])


def test_a_time_that_would_pass_among_others_is_checked_in_its_own_request():
    bodies = [b'{"nodes": [{"id": "a", "time": %d}]}' % time for time in (5, 20270104, 1_800_000_000)]
    assert [isinstance(drafted(Op.NODES, body), Event) for body in bodies] == [False, True, False]


def test_binary_requests_share_entries_too(shop):
    events = [parse("nodes", json.dumps({"nodes": [node]}).encode()) for node in orders(24, start=100)]
    replies = together(shop, events)
    assert [reply["predictions"][0]["id"] for reply in replies] == [event.ids[0] for event in events]
    assert len(entries(replies)) < len(events) / 2


def test_two_writes_about_one_node_share_no_entry(shop):
    bodies = [{"nodes": [{"id": f"n{i // 2}", "features": [i, 0, 1]}]} for i in range(24)]
    replies = together(shop, bodies)
    assert len({(reply["offset"], reply["predictions"][0]["id"]) for reply in replies}) == len(bodies)
    assert len(entries(replies)) < len(bodies)


def test_warnings_and_unknown_ids_go_to_their_own_senders(shop):
    shop.post("/classes", rename={"1": "fraud"})
    shop.post("/labels", labels=[{"id": "1", "label": 1}])
    labels = [{"id": str(i), "label": 0} for i in range(0, 40, 2)]
    labels[12], labels[15] = {"id": "stranger", "label": 0}, {"id": "3", "label": 1}
    replies = together(shop, [{"labels": [label]} for label in labels], "/labels")
    assert min(entries(replies)[replies[place]["offset"]] for place in (12, 15)) > 1
    assert [reply["unknown"] for reply in replies] == [["stranger"] * (place == 12) for place in range(20)]
    assert ["warning" in reply for reply in replies] == [place == 15 for place in range(20)]


def test_writes_that_do_not_wait_are_stored_together(shop):
    replies = together(shop, [{"nodes": [node]} for node in orders(24, start=100)], "/nodes?wait=false")
    assert {(reply["status"], reply["predictions"]) for reply in replies} == {(202, None)}
    assert len(entries(replies)) < len(replies) / 2
    shop.post("/edges", edges=[])
    assert shop.status()["labelled"] == 40 + 24


def test_joined_requests_are_the_request_with_all_their_nodes():
    nodes = [
        {"id": "a", "features": {"x": 1}, "links": {"card": "card:1"}, "time": 1e9, "kind": "shop"},
        {
            "id": "b",
            "features": {"y": "z"},
            "links": {"device": "a", "card": "card:2"},
            "time": 2e9,
            "label": "ok",
        },
    ]
    whole, *parts = (
        parse("nodes", json.dumps({"nodes": each}).encode()) for each in (nodes, nodes[:1], nodes[1:])
    )
    event = joined(parts)
    assert event.args.pop("requests") == [1, 1]
    of_drafts = built([drafted(Op.NODES, json.dumps({"nodes": [node]}).encode()) for node in nodes])
    assert of_drafts.args.pop("requests") == [1, 1]
    assert event.to_bytes() == of_drafts.to_bytes() == whole.to_bytes()
