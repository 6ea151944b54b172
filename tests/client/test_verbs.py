"""One suite for the blocking, WebSocket, asynchronous and in-process clients."""

import asyncio
import time
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from ocgl.client import AsyncClient, Client, Refused
from ocgl.client.verbs import Verbs
from ocgl.client.websocket import SocketClient
from ocgl.local import LocalGraph
from ocgl.schema import limits
from ocgl.schema.event import Event
from ocgl.schema.operations import Op

DAY = 86_400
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


def test_a_label_that_pandas_has_made_a_float_names_its_class_in_every_verb(client):
    client.add(["a", "b"], np.eye(2), labels=pd.Series([1.0, 0.0]))
    assert client.ids(1.0) == [node["id"] for node in client.review("suspect", label=1.0)["nodes"]] == ["a"]
    assert client.rename({np.float64(1): "fraud"})["unknown"] == []
    assert client.ids("fraud") == ["a"]


def test_links_and_text_are_stored_listed_and_deleted(client):
    client.add(
        {"id": "a", "text": {"note": "Back door"}, "links": {"card": "c"}, "features": {"tags": {"y", "x"}}}
    )
    client.add(
        ["b"], links={"card": ["c"]}, text={"note": ["Front door"]}, labels=["ok"], label_times=[1.7e9]
    )
    client.link([("a", "b", "knows"), ("b", "a", "knows"), ("a", "d")])
    client.delete(edges=[("b", "a", "knows")])
    assert client.status()["links"] == {"card": 2, "knows": 1}
    node = client.node("a")
    assert (node["features"], node["text"]) == ({"tags": ["x", "y"]}, {"note": "Back door"})
    assert node["links"] == {"card": ["c"], "knows": ["b"]}
    assert client.node("b")["label_time"] == 1.7e9
    assert client.what_if("e", links={"card": "c"}, text={"note": "Door"})["predictions"][0]["label"] == "ok"
    for filters, ids in [
        ({"linked_to": "c"}, "ab"),
        ({"unlabelled": True}, "acd"),
        ({"unlabelled": True, "entities": False}, "a"),
    ]:
        assert sorted(node["id"] for node in client.page(**filters)["nodes"]) == list(ids)


def test_the_later_label_stands_and_a_source_is_taken_back(client):
    client.add(["a", "b"], labels=["ok", "ok"], times=[1.6e9] * 2)
    client.label({"a": "fraud", "b": "fraud"}, times={"b": 1.7e9, "a": datetime(2024, 1, 1)}, source="audit")
    client.label(["a"], ["late"], times=[1.7e9])
    node = client.node("a")
    assert (node["label"], node["label_time"], node["label_source"]) == ("fraud", 1_704_067_200, "audit")
    assert client.revert("audit")["reverted"] == 2
    assert client.ids("ok") == ["a", "b"]


def test_labels_may_skip_unknown_ids_and_be_reverted_for_some_nodes(client):
    client.add(NODES)
    assert client.label({1: "b", 2: "b", 3: "a", 9: "b"}, source="desk", create=False)["unknown"] == ["9"]
    assert "9" not in client.ids()
    with pytest.raises(Refused, match="ids is empty"):
        client.revert("desk", ids=[])
    in_two_requests = [1, *range(10, 10 + limits.NODES), 3]
    assert client.revert("desk", ids=in_two_requests)["reverted"] == 2
    assert [client.node(node)["label"] for node in (1, 2, 3)] == ["a", "b", "b"]


def test_alerts_are_narrowed_to_the_newest_and_to_the_unlabelled(client):
    def alerted(**options):
        async def collect():
            return [alert async for alert in client.client.alerts(**options)]

        alerts = client.runner.run(collect()) if isinstance(client, Awaited) else client.alerts(**options)
        return [alert["id"] for alert in alerts]

    client.create(watch={"label": "b", "above": 0.5})
    client.add(NODES)
    client.add(["x", "y", "z"], [[9.2, 0.0]] * 3)
    client.label({"z": "b"})
    assert (alerted(last=2), alerted(unlabelled=True)) == (["y", "z"], ["x", "y"])
    assert [alert["id"] for alert in client.alert_page(last=1, unlabelled=True)["alerts"]] == ["y"]


def test_a_frame_of_features_reaches_a_graph_of_vectors(client):
    client.add(NODES)
    reply = client.add([5], pd.DataFrame({"x": [9.0], "y": [0.0]}))
    assert (reply["predictions"][0]["label"], client.node(5)["features"]) == ("b", [9, 0])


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


def test_a_merge_keeps_the_features_that_are_not_given(client):
    client.add({"id": "a", "features": {"x": 1, "y": 2, "z": 3}})
    client.add({"id": "a", "features": {"x": 5, "z": None}}, merge=True, top_k=2)
    assert client.node("a")["features"] == {"x": 5, "y": 2}
    client.add(pd.DataFrame({"id": ["a"], "x": [None], "y": [np.nan], "w": [7]}), merge=True)
    assert client.node("a")["features"] == {"x": 5, "y": 2, "w": 7}
    client.add({"id": "a", "features": {"x": 6}})
    assert client.node("a")["features"] == {"x": 6}


def test_a_frames_column_named_kind_is_a_feature_unless_it_is_passed_as_kinds(client):
    client.add({"id": "a", "kind": "seller"})
    client.add(pd.DataFrame({"id": ["b"], "kind": ["debit"]}))
    client.add(pd.DataFrame({"id": ["c"], "kind": ["debit"]}), kinds="card")
    client.add(["d", "e"], kinds=pd.Series(["device", None]))
    assert [client.node(node)["kind"] for node in "abcde"] == ["seller", None, "card", "device", None]
    assert client.node("b")["features"] == client.node("c")["features"] == {"kind": "debit"}


def test_a_restore_replaces_a_graph_only_when_told(client, tmp_path):
    client.add(NODES)
    client.save(tmp_path / "backup")
    client.add(["later"])
    with pytest.raises(Refused, match="replace"):
        client.restore(tmp_path / "backup")
    client.restore(tmp_path / "backup", replace=True)
    assert sorted(client.ids()) == ["1", "2", "3", "4", "hub"]


def test_a_challenger_is_set_compared_and_promoted(client):
    client.add(NODES)
    with pytest.raises(Refused, match="no challenger") as refusal:
        client.promote()
    assert refusal.value.status == 409
    challenger = client.configure(challenger={"options": {"votes": False}})["settings"]["challenger"]
    assert challenger == {
        "learner": "auto",
        "options": {"votes": False},
        "fanout": 10,
        "seed": 0,
        "ignore": [],
    }
    client.add([{"id": 5, "features": [9.0, 0.2], "label": "b"}])
    compared = client.status()["challenger"]
    assert [compared[side]["overall"]["scored"] for side in ("quality", "champion")] == [1, 1]
    assert client.promote()["settings"]["options"] == {"votes": False}
    assert client.configure(challenger=None)["settings"]["options"] == {"votes": False}
    assert client.status()["challenger"] is None


def test_a_preview_changes_nothing_and_held_nodes_go_when_resumed(client):
    client.add(range(200), times=[time.time() - 100 * DAY] * 200)
    preview = client.preview(retention="30d", default_label={"label": "ok", "after": "1d"})
    assert (preview["nodes"], preview["expiring"]) == (200, 0)  # the clock is that of the history
    assert client.status()["settings"]["retention"] is None
    client.configure(retention="30d")
    client.add([f"live-{number}" for number in range(20)])
    assert client.status()["held"] == 200
    client.resume()
    client.flush()
    status = client.status()
    assert (status["held"], status["nodes"]) == (0, 20)


def test_a_split_request_keeps_its_kinds_and_the_remarks_on_each_part():
    graph, count = LocalGraph(device="cpu", retention="30d"), 10_001
    graph.add([f"live-{number}" for number in range(20)], labels=["ok", "fraud"] * 10)
    times, gaps = [time.time() - 100 * DAY, *[None] * (count - 1)], [None] * (count - 2)
    reply = graph.add(range(count), times=times, labels=[None, "Fraud", *gaps], kinds=[*gaps, "card", "shop"])
    assert reply["expired"] == ["0"]
    assert "'Fraud'" in reply["warning"]
    assert [graph.node(node)["kind"] for node in range(count - 3, count)] == [None, "card", "shop"]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_gap_in_a_series_withdraws_no_label(dtype):
    graph = LocalGraph(device="cpu")
    graph.label({"a": "ok", "b": "ok", "c": "ok"})
    labels = pd.Series({"a": "fraud", "b": None}, dtype=dtype)
    graph.label(labels)
    graph.label(labels.index, labels)
    graph.label({"b": np.nan, "c": None})
    assert [graph.node(node)["label"] for node in "abc"] == ["fraud", "ok", None]


def test_a_frame_of_predictions_is_not_stored_as_nodes():
    graph = LocalGraph(device="cpu")
    graph.add([{"id": number, "features": {"x": number}, "label": number % 2} for number in range(4)])
    with pytest.raises(Refused, match="holds predictions"):
        graph.add(pd.DataFrame(graph.predict(range(4), top_k=2)["predictions"]))
    assert graph.node(3)["features"] == {"x": 3}


def test_an_empty_graph_is_not_saved_over_a_backup_unless_told(tmp_path):
    full, backup = LocalGraph(device="cpu"), tmp_path / "backup"
    full.add(range(2_000), np.random.default_rng(0).random((2_000, 100)))
    full.save(backup)
    saved = backup.read_bytes()
    with pytest.raises(Refused, match="the file was kept"):
        LocalGraph(device="cpu").save(backup)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [saved]
    LocalGraph(device="cpu").save(backup, replace=True)
    assert backup.stat().st_size < len(saved)


def test_a_service_that_would_apply_a_preview_is_not_sent_one():
    class Released(Verbs):
        """Its status has no `held`, and it takes every PATCH for a real change."""

        def _call(self, call):
            assert call.event.op == "status"
            return {"nodes": 5}

    with pytest.raises(Refused, match="too old"):
        Released().preview(retention="1d")


@pytest.mark.parametrize(
    ("query", "field"),
    [
        (Event(Op.REVIEW, args={"limit": 1}), "nodes"),
        (Event(Op.NEIGHBORHOOD, ["a/b?"]), "nodes"),
    ],
)
def test_a_query_is_spelled_in_http_from_its_definition_alone(service, graph, query, field):
    with Client(service.url, graph) as client:
        client.add(NODES)
        client.add(["a/b?", "other"], [[1.0, 1.0], [5.0, 0.5]])
        assert len(client.send(query)[field]) == 1
