import json

import numpy as np
import pytest
from websockets.sync.client import connect

from ocgl.schema.event import MEDIA_TYPE, Event
from ocgl.schema.features import dense_features


class Graph:
    def __init__(self, service, name):
        self.http, self.path = service.http, f"/v1/graphs/{name}"
        self.stream = f"ws://127.0.0.1:{service.port}{self.path}/stream"

    def request(self, method, route, status=200, **more):
        reply = self.http.request(method, self.path + route, **more)
        assert reply.status_code == status, reply.text
        return reply.json() if reply.content else None

    def post(self, route, status=200, **body):
        return self.request("POST", route, status, json=body)

    def get(self, route="", status=200, **params):
        return self.request("GET", route, status, params=params)


@pytest.fixture
def empty(service, graph):
    return Graph(service, graph)


def shop(count=40, seed=0):
    """Orders whose first feature and whose card both tell their class."""
    rng = np.random.default_rng(seed)
    return [
        {
            "id": f"order-{i}",
            "features": (rng.normal(size=3) + np.array([4 * (i % 2), 0, 0])).round(3).tolist(),
            "neighbors": [f"card-{i % 4}"],
            "label": ["ok", "fraud"][i % 2],
        }
        for i in range(count)
    ]


@pytest.fixture
def trained(empty):
    empty.post("/nodes", nodes=shop())
    return empty


def test_predictions_gain_a_label_and_then_a_confidence(empty):
    first, second, third = (empty.post("/nodes", nodes=[node]) for node in shop(3))
    assert first["offset"] == 1
    assert first["predictions"] == [{"id": "order-0", "label": None, "confidence": None}]
    assert second["predictions"] == [{"id": "order-1", "label": "ok", "confidence": None}]
    assert "label" in first["warning"]
    assert "default_label" in second["warning"]
    assert 0.5 <= third["predictions"][0]["confidence"] <= 1
    assert "warning" not in third


def test_a_new_node_is_predicted_and_its_late_label_is_scored(trained):
    node = {"id": 7, "features": [4.2, None, 0], "neighbors": ["card-1"]}
    (prediction,) = trained.post("/nodes", nodes=[node], top_k=5)["predictions"]
    assert (prediction["id"], prediction["label"]) == ("7", "fraud")
    assert [share["label"] for share in prediction["top"]] == ["fraud", "ok"]
    assert sum(share["probability"] for share in prediction["top"]) == pytest.approx(1, abs=1e-5)
    labels = [{"id": "7", "label": "fraud"}, {"id": "never-seen", "label": "ok"}]
    assert trained.post("/labels", labels=labels)["unknown"] == ["never-seen"]
    status = trained.get()
    assert status["accuracy"] == 1
    assert [status[name] for name in ("nodes", "edges", "labelled", "featureless")] == [46, 41, 42, 5]
    assert (status["classes"], status["offset"], status["applied"]) == (["ok", "fraud"], 3, 3)


def test_a_node_comes_back_as_sent_and_updates_merge(trained):
    trained.post("/nodes", nodes=[{"id": "a", "features": [0.2, None, 0], "neighbors": ["b", "b", "a"]}])
    trained.post("/nodes", nodes=[{"id": "a", "features": None, "neighbors": ["c"], "label": 1}])
    node = trained.get("/nodes/a")
    assert (node["features"], node["label"], node["degree"]) == ([0.2, None, 0], 1, 2)
    assert sorted(node["neighbors"]) == ["b", "c"]
    assert node["prediction"]["id"] == "a"
    assert trained.get("/nodes/b")["features"] is None
    trained.get("/nodes/nobody", 404)


def test_spellings_of_a_class_are_one_class(empty):
    labels = [True, "true", "True", "1", 1]
    empty.post("/labels", labels=[{"id": i, "label": label} for i, label in enumerate(labels)])
    status = empty.get()
    assert (status["classes"], status["class_sizes"]) == ([True, "1"], [3, 2])


def test_dense_sparse_and_binary_are_one_vector(trained):
    dense = trained.post("/predict", nodes=[{"id": "x", "features": [2, 0, 1]}])
    sparse = trained.post(
        "/predict", nodes=[{"id": "x", "features": {"size": 3, "indices": [2, 0], "values": [1, 2]}}]
    )
    event = Event("what-if", ["x"], dense_features([[2, 0, 1]]))
    binary = trained.request(
        "POST", "/predict", content=event.to_bytes(), headers={"content-type": MEDIA_TYPE}
    )
    assert dense == sparse == binary
    assert trained.post("/predict", ids=["x", "order-1"])["predictions"][0]["error"] == "unknown node"


def test_sending_a_request_twice_changes_nothing(trained):
    ids = [node["id"] for node in shop()]
    trained.post("/flush")
    before = trained.post("/predict", ids=ids)["predictions"], trained.get()
    trained.post("/nodes", nodes=shop())
    after = trained.post("/predict", ids=ids)["predictions"], trained.get()
    assert after[0] == before[0]
    assert {name for name in before[1] if before[1][name] != after[1][name]} <= {"offset", "applied", "clock"}


def test_deleting_takes_edges_and_labels_along(trained):
    trained.post("/delete", nodes=["card-0", "order-1", "nobody"], edges=[["order-2", "card-2"]])
    status = trained.get()
    assert [status[name] for name in ("nodes", "edges", "labelled")] == [42, 28, 39]


def test_a_class_without_labels_is_no_longer_predicted(trained):
    trained.post("/labels", labels=[{"id": node["id"], "label": None} for node in shop()[1::2]])
    assert trained.post("/predict", ids=["order-1"])["predictions"][0]["label"] == "ok"


def test_pages_hold_every_node_once(trained):
    found, cursor = [], ""
    while cursor is not None:
        page = trained.get("/nodes", label="fraud", limit=7, cursor=cursor)
        found, cursor = found + [node["id"] for node in page["nodes"]], page["cursor"]
    assert found == [node["id"] for node in shop()[1::2]]


def test_a_write_that_does_not_wait_is_applied_too(trained):
    assert trained.post("/nodes?wait=false", 202, nodes=[{"id": "x"}]) == {"offset": 2, "predictions": None}
    trained.post("/flush")
    assert trained.get("/nodes/x")["degree"] == 0


def test_put_creates_once_and_delete_removes(empty, service):
    empty.get(status=404)
    empty.post("/predict", 404, ids=["a"])
    assert empty.request("PUT", "", 201, json={"seed": 3})["settings"]["seed"] == 3
    empty.request("PUT", "", 200, json={"seed": 3, "options": {"votes": True}})
    empty.request("PUT", "", 409, json={"seed": 4})
    empty.post("/nodes", nodes=shop())
    assert empty.path.split("/")[-1] in service.http.get("/v1/graphs").json()["graphs"]
    empty.request("DELETE", "", 204)
    empty.get(status=404)
    assert empty.post("/nodes", nodes=[{"id": "a", "features": [1]}])["offset"] == 1
    assert empty.get()["nodes"] == 1


def test_a_put_that_names_no_learner_accepts_the_stored_one(empty):
    empty.request("PUT", "", 201, json={"learner": "closed-form", "seed": 3})
    assert empty.request("PUT", "", 200, json={"seed": 3})["settings"]["learner"] == "closed-form"
    empty.request("PUT", "", 409, json={"seed": 3, "learner": "auto"})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"learner": "magic"}, "closed-form"),
        ({"learner": "/etc/x.py:Class"}, "no learner"),
        ({"learner": "er", "options": {"backbone": "net.py:Net"}}, "no backbone"),
        ({"options": {"vote": True}}, "no option 'vote'"),
        ({"options": {"refresh": "often"}}, "refresh"),
        ({"challenger": {"learner": "magic"}}, "no learner"),
        ({"challenger": {"options": {"vote": True}}}, "no option 'vote'"),
        ({"fanout": None}, "fanout"),
        ({"retention": "soon"}, "60d"),
        ({"retention": 180}, "60d"),
        ({"default_label": "ok"}, '"after"'),
        ({"half_life": 300}, "the fields here are learner, options"),
        ({"fan_out": 3}, "did you mean 'fanout'"),
    ],
)
def test_bad_settings_create_nothing(empty, settings, cause):
    assert cause in empty.request("PUT", "", 422, json=settings)["detail"]
    empty.get(status=404)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ('{"id": "x", "features": [1, 2]}', "Node 'x': features has 2 values"),
        ('{"id": "x", "features": [1, 2, NaN]}', "Node 'x': features holds NaN"),
        ('{"id": "x", "features": [1, 2, 1e39]}', "Node 'x': features holds a number too large for float32"),
        ('{"id": "x", "features": [1, 2, "3"]}', "Node 'x': features must be"),
        ('{"id": "x", "features": {"a": 1}}', "must be vectors of 3"),
        ('{"id": "x", "features": {"size": 3, "indices": [3], "values": [1]}}', "indices from 0 to 2"),
        ('{"id": "x", "neighbours": []}', "Node 'x': unknown field 'neighbours'; did you mean 'neighbors'?"),
        ('{"id": "x", "amount": 3}', "Node 'x': unknown field 'amount'; a feature goes inside 'features'."),
        ('{"id": "x", "features": {"z": [1]}}', "Node 'x': features must be"),
        (
            '{"id": "x", "features": {"size": 0, "indices": [], "values": []}}',
            "Node 'x': features takes 1 to",
        ),
        ('{"id": "x", "label": ""}', "Node 'x': a label can't be an empty string"),
        ('{"id": 1.5}', "id must be a string or an integer"),
        ('{"id": "x", "label": 1.5}', "label must be"),
        ('{"id": "x", "time": "yesterday"}', "RFC 3339"),
        ('{"features": [1, 2, 3]}', "'id' is required"),
        ('{"id": "x"', "not valid JSON"),
    ],
)
def test_bad_input_names_its_cause_and_stores_nothing(trained, node, cause):
    body = f'{{"nodes": [{{"id": "good"}}, {node}]}}'
    assert cause in trained.request("POST", "/nodes", 422, content=body)["detail"]
    trained.get("/nodes/good", 404)
    assert trained.post("/predict", ids=["order-1"])["predictions"][0]["label"] == "fraud"


def test_a_request_of_the_wrong_form_is_told_the_right_one(trained):
    assert "the fields here are nodes, edges" in trained.post("/delete", 422, ids=[1])["detail"]
    assert "with the fields nodes" in trained.request("POST", "/nodes", 422, json=[{"id": 1}])["detail"]
    assert "POST" in trained.get("/predict", 405)["detail"]
    assert "takes label" in trained.get("/nodes", 422, lable=1)["detail"]
    assert "page before" in trained.get("/nodes", 422, cursor="z")["detail"]


def test_the_default_label_follows_its_class_through_a_rename(trained):
    trained.request("PATCH", "", json={"default_label": {"label": "ok", "after": "1d"}})
    assert trained.post("/classes", rename={"ok": "good", "absent": "x"})["unknown"] == ["absent"]
    assert trained.get()["settings"]["default_label"]["label"] == "good"
    assert trained.request("PATCH", "", json={"replicas": 0})["settings"]["default_label"]["label"] == "good"


def test_frames_sent_ahead_are_answered_in_order(empty):
    frames = [
        {"op": "nodes", "ref": 1, "nodes": shop()},
        {"op": "predict", "ref": "two", "ids": ["order-1"]},
        {"op": "nodes", "ref": 3, "nodes": [{"id": "x", "features": [1]}]},
        {"op": "dance", "ref": [4]},
        {"op": "delete", "nodes": ["order-1"]},
        {"op": "flush", "ref": 6},
        {"op": "predict", "ref": 7, "ids": ["order-1"]},
    ]
    with connect(empty.stream, proxy=None) as socket:
        for frame in frames:
            socket.send(json.dumps(frame))
        replies = [json.loads(socket.recv(30)) for _ in frames]
    assert [reply["ref"] for reply in replies] == [frame.get("ref") for frame in frames]
    assert [reply.get("status") for reply in replies] == [None, None, 422, 422, None, None, None]
    assert replies[1]["predictions"][0]["label"] == "fraud"
    assert replies[6]["predictions"][0]["error"] == "unknown node"


def test_an_import_gives_the_same_predictions(trained, service, graph):
    ids, copy = [node["id"] for node in shop()], Graph(service, graph + "-copy")
    trained.post("/flush")
    file = service.http.get(trained.path + "/export").content
    copy.request("PUT", "/import", 201, content=file)
    assert copy.post("/predict", ids=ids)["predictions"] == trained.post("/predict", ids=ids)["predictions"]
    copy.request("DELETE", "", 204)


def test_names_that_no_node_has_are_freed(empty):
    junk = [{"id": part, "features": {f"{part}{i}": 1 for i in range(2_048)}} for part in "ab"]
    empty.post("/nodes", nodes=[{"id": "real", "features": {"a0": 1}}, *junk])
    new = [{"id": "new", "features": {"amount": 1, "b0": "text"}}]
    empty.post("/nodes", 422, nodes=new)
    empty.post("/delete", nodes=["a", "b"])
    empty.post("/nodes", nodes=new)
    assert empty.get()["features"] == {"a0": "number", "amount": "number", "b0": "category"}
    empty.post("/nodes", 422, nodes=[{"id": "new", "features": {"a0": "text"}}])


def test_a_history_is_held_until_it_is_resumed(empty):
    empty.request("PUT", "", 201, json={"retention": "180d"})
    empty.post("/nodes", nodes=[{"id": day, "time": 1_600_000_000 + day * 86_400} for day in range(150)])
    assert "ambiguous" in empty.post("/nodes", 422, nodes=[{"id": "x", "time": 20270104}])["detail"]
    assert (
        "150 nodes are held" in empty.post("/nodes", nodes=[{"id": f"live-{i}"} for i in range(8)])["warning"]
    )
    assert empty.post("/nodes", nodes=[{"id": "late", "time": 1_600_000_000}])["expired"] == ["late"]
    assert [empty.get()[name] for name in ("nodes", "held")] == [158, 150]
    with connect(empty.stream, proxy=None) as socket:
        socket.send('{"op": "resume"}')
        assert "status" not in json.loads(socket.recv(60))
    assert [empty.get()[name] for name in ("nodes", "held")] == [8, 0]
    empty.request("POST", "/resume")
    empty.request("POST", "/resume", content=Event("resume").to_bytes(), headers={"content-type": MEDIA_TYPE})


@pytest.mark.parametrize(
    "route", ["", "/nodes", "/nodes/order-1", "/review", "/history", "/neighborhood", "/export"]
)
def test_an_unknown_parameter_is_refused(trained, route):
    known = {"id": "order-1"} if route == "/neighborhood" else {}
    assert "'as_of'" in trained.get(route, 422, as_of=1, **known)["detail"]


def test_a_repeated_parameter_is_refused(trained):
    assert "repeated" in trained.get("/nodes", 422, label=["ok", "fraud"])["detail"]


def test_a_deleted_feature_does_not_respell_a_later_one(empty):
    empty.post("/nodes", nodes=[{"id": "a", "features": {"Amount": "7"}}, {"id": "b", "features": {"x": 1}}])
    empty.post("/nodes", nodes=[{"id": "a", "features": {"amount": 12}}])
    assert empty.get("/nodes/a")["features"] == {"Amount": "12"}
    empty.post("/delete", nodes=["a"])
    empty.post("/nodes", nodes=[{"id": "a", "features": {"amount": 12}}])
    assert empty.get("/nodes/a")["features"] == {"amount": 12}


def test_links_text_and_label_sources_are_stored_and_reverted(empty):
    node = {
        "id": "a",
        "features": {"tags": ["express", "gift"], "embedding": [0.1, -0.4]},
        "text": {"note": "Leave it at the back door"},
        "links": {"card": ["card:9"]},
        "label": "ok",
        "time": 1_700_000_000,
        "label_time": 1_700_000_100,
    }
    empty.post("/nodes", nodes=[node])
    assert node.items() <= empty.get("/nodes/a").items()
    assert [each["id"] for each in empty.get("/nodes", linked_to="card:9")["nodes"]] == ["a"]
    assert empty.get("/nodes", unlabelled=True, entities=False)["nodes"] == []
    relabel = {"labels": [{"id": "a", "label": "fraud", "time": 1_700_000_200}], "source": "bank"}
    empty.post("/labels", **relabel)
    assert empty.get("/nodes/a")["label_source"] == "bank"
    assert empty.post("/labels/revert", source="bank")["reverted"] == 1
    empty.post("/labels", **relabel)
    with connect(empty.stream) as socket:
        socket.send(json.dumps({"op": "labels/revert", "source": "bank"}))
        assert json.loads(socket.recv())["reverted"] == 1
    assert empty.get("/nodes/a")["label"] == "ok"


def test_labels_that_may_not_create_skip_a_deleted_node_and_refuse_a_deleted_graph(empty):
    labels = [{"id": "gone", "label": "new", "time": 1_700_000_000}, {"id": "kept", "label": "ok"}]
    empty.post("/nodes", nodes=[{"id": "gone"}, {"id": "kept"}])
    empty.post("/delete", nodes=["gone"])
    assert empty.post("/labels", labels=labels, create=False)["unknown"] == ["gone"]
    assert empty.post("/labels", labels=labels[:1], create=False)["unknown"] == ["gone"]
    assert (empty.get()["nodes"], empty.get()["classes"]) == (1, ["ok"])
    empty.request("DELETE", "", 204)
    empty.post("/labels", 404, labels=labels, create=False)
    empty.get(status=404)
    assert empty.post("/labels", labels=labels)["unknown"] == ["gone", "kept"]


def test_a_revert_with_ids_takes_back_only_their_labels_from_that_source(empty):
    empty.post("/labels", labels=[{"id": node, "label": "ok"} for node in "abc"], source="bank")
    empty.post("/labels", labels=[{"id": node, "label": "fraud"} for node in "ab"], source="desk")
    empty.post("/labels/revert", 422, source="desk", ids=[])
    assert empty.post("/labels/revert", source="desk", ids=["a", "a", "c", "absent"])["reverted"] == 1
    stored = [(node["label"], node["label_source"]) for node in empty.get("/nodes")["nodes"]]
    assert stored == [("ok", "bank"), ("fraud", "desk"), ("ok", "bank")]


def test_alerts_can_be_narrowed_to_the_newest_that_still_have_no_label(empty):
    empty.request("PUT", "", 201, json={"watch": {"label": "fraud", "above": 0.5}})
    empty.post(
        "/nodes", nodes=[{"id": one, "features": [x], "label": one} for one, x in (("ok", 0), ("fraud", 9))]
    )
    empty.post("/nodes", nodes=[{"id": node, "features": [9]} for node in "abcd"])
    empty.post("/labels", labels=[{"id": "c", "label": "fraud"}])

    def listed(**params):
        return "".join(alert["id"] for alert in empty.get("/alerts", **params)["alerts"])

    assert (listed(), listed(last=2), listed(last=2, unlabelled=True)) == ("abcd", "cd", "bd")
    assert listed(after=empty.get("/alerts", last=2)["cursor"]) == ""
