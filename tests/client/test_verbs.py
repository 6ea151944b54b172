"""One suite for the blocking, WebSocket, asynchronous and in-process clients."""

import asyncio
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from ocgl.client import AsyncClient, Client, Refused
from ocgl.client.websocket import SocketClient
from ocgl.local import LocalGraph

NODES = [
    {"id": 1, "features": [0.0, 1.0], "neighbors": ["hub"], "label": "a", "time": datetime(2024, 1, 1)},
    {"id": 2, "features": [0.1, 1.1], "neighbors": ["hub"], "label": "a"},
    {"id": 3, "features": [9.0, 0.0], "label": "b"},
    {"id": 4, "features": [9.5, 0.1], "label": "b", "neighbors": [3]},
]


class Awaited:
    def __init__(self, client, runner):
        self.client, self.runner = client, runner

    def __getattr__(self, name):
        return lambda *args, **kwargs: self.runner.run(getattr(self.client, name)(*args, **kwargs))


@pytest.fixture(params=["blocking", "socket", "async", "local"])
def client(request, service, graph):
    if request.param == "local":
        yield LocalGraph(device="cpu")
    elif request.param == "async":
        with asyncio.Runner() as runner:
            yield (client := Awaited(AsyncClient(service.url, graph), runner))
            client.close()
    else:
        with (Client if request.param == "blocking" else SocketClient)(service.url, graph) as client:
            yield client


def test_a_graph_is_written_read_and_changed(client):
    client.create(fanout=np.int64(5))
    assert getattr(getattr(client, "client", client), "graph", "default") in client.graphs()
    assert [each["id"] for each in client.add(NODES)["predictions"]] == ["1", "2", "3", "4"]
    assert client.label({5: "a"})["unknown"] == ["5"]
    client.link([(5, "hub")], wait=False)
    client.flush()
    assert client.node(1)["time"] == 1_704_067_200
    (guess,) = client.what_if(["new"], np.array([[9.2, 0.0]]), edges=[("new", 3)], top_k=2)["predictions"]
    assert [share["label"] for share in guess["top"]] == ["b", "a"]
    assert client.predict("new")["predictions"][0]["error"] == "unknown node"
    client.rename({"b": "c"})
    client.configure(retention="9000d")
    client.delete([2], edges=[(3, 4)])
    status = client.status()
    assert (status["nodes"], status["edges"], sorted(status["classes"])) == (5, 2, ["a", "c"])
    assert (status["settings"]["fanout"], status["settings"]["retention"]) == (5, "9000d")
    assert client.ids("c") == ["3", "4"]
    page = client.page(limit=3)
    assert len(page["nodes"]) + len(client.page(cursor=page["cursor"])["nodes"]) == 5


def test_a_frame_gives_its_ids_and_never_its_column_names():
    graph, frame = LocalGraph(device="cpu"), pd.DataFrame({"id": ["a", "b"], "x": [1, 2]})
    graph.add(["a", "b", "id", "x"])
    for given in (frame, frame.set_index("id")):
        assert [each["id"] for each in graph.predict(given)["predictions"]] == ["a", "b"]
    for given in (frame[["x"]], {"id": "a"}, b"a"):
        for verb in (graph.predict, graph.delete, lambda ids: graph.label(ids, ["ok"])):
            with pytest.raises(Refused, match="column"):
                verb(given)
    with pytest.raises(Refused, match="one column"):
        graph.label(["a", "b"], frame)
    graph.delete(frame)
    assert graph.ids() == ["id", "x"]


def test_any_id_can_be_looked_up(client):
    ids = ["a/b", "..", "{x}", "名前", "a\nb", "50%?#", " "]
    client.add(ids)
    assert [client.node(each)["id"] for each in ids] == ids


def test_refusals_carry_the_sentence_and_the_status(client):
    client.add(NODES)
    for call, status, words in [
        (lambda: client.add([9], [[1, 2, 3]]), 422, "width is 2"),
        (lambda: client.add([9], [[1, 1e39]]), 422, "too large for float32"),
        (lambda: client.add({"id": 9, "neighbours": [1]}), 422, "did you mean 'neighbors'"),
        (lambda: client.node("nobody"), 404, "no node 'nobody'"),
        (lambda: client.create(seed=7), 409, "settings"),
        (lambda: client.configure(options={"nonsense": 1}), 422, "no option 'nonsense'"),
        (lambda: client.configure(retention=timedelta(days=1)), 422, "a timedelta is not"),
    ]:
        with pytest.raises(Refused, match=words) as caught:
            call()
        assert caught.value.status == status
    assert client.status()["nodes"] == 5


def test_a_saved_graph_gives_the_same_answers_here_and_in_a_local_graph(client, tmp_path):
    client.add(NODES)
    client.flush()
    before = client.predict([1, 2, 3, 4])["predictions"]
    client.save(tmp_path / "first")
    local = LocalGraph(device="cpu")
    local.restore(tmp_path / "first")
    local.save(tmp_path / "second")
    client.drop()
    client.restore(tmp_path / "second")
    for graph in (local, client):
        after = graph.predict([1, 2, 3, 4])["predictions"]
        assert after == [
            each | {"confidence": pytest.approx(each["confidence"], abs=1e-3)} for each in before
        ]


def test_input_past_the_limits_gets_one_reply(service, graph):
    client, count = Client(service.url, graph), 10_001
    chain = np.stack([np.arange(1, count), np.arange(count - 1)], axis=1)
    reply = client.add(range(count), edges=chain)
    assert [each["id"] for each in reply["predictions"]] == list(map(str, range(count)))
    assert len(client.predict(range(count), top_k=30)["predictions"]) == len(client.ids()) == count
    assert client.status()["edges"] == count - 1
