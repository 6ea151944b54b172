"""The prediction that a node gets on arrival is kept, and is given again to a retry."""

import json

import numpy as np
import pytest

from ocgl.local import LocalGraph
from ocgl.model.engine import snapshot
from ocgl.model.engine.slices import run_to_end

CLASSES = "ok", "fraud", "scam", "spam", "test"


def order(number, kind, **more):
    features = np.random.default_rng(number).normal(size=5) + 2 * np.eye(5)[kind]
    return {"id": f"order-{number}", "features": features.tolist(), "neighbors": [f"card-{kind}"]} | more


def history(first, count=100):
    return [order(i, i % 5, label=CLASSES[i % 5]) for i in range(first, first + count)]


@pytest.fixture
def graph():
    graph = LocalGraph(device="cpu")
    graph.add(history(0))
    return graph


def copied(graph, folder):
    graph.save(folder / "copy.ocgl")
    copy = LocalGraph(device="cpu")
    copy.restore(folder / "copy.ocgl")
    return copy


def test_a_retry_gets_the_decision_after_learning_and_after_an_export(graph, tmp_path):
    nodes = [order(1_000 + i, i % 5) for i in range(20)]
    first = graph.add(nodes, top_k=3, explain=True)
    graph.add(history(100))
    graph.flush()
    for one in (graph, copied(graph, tmp_path)):
        assert one.add(nodes, top_k=3, explain=True)["predictions"] == first["predictions"]
        for prediction in first["predictions"]:
            node = one.node(prediction["id"])
            decision = node["decision"]
            assert decision["offset"] == first["offset"] and decision["time"] == node["time"]
            assert all(decision[name] == prediction[name] for name in prediction.keys() - {"id"})
            assert node["prediction"]["confidence"] != decision["confidence"]
    for longer, kept in zip(graph.add(nodes, top_k=5)["predictions"], first["predictions"], strict=True):
        shares = [each["probability"] for each in longer["top"]]
        assert longer["top"][:3] == kept["top"] and {each["label"] for each in longer["top"]} == set(CLASSES)
        assert shares == sorted(shares, reverse=True) and sum(shares) <= 1.00001
        explanation = kept["explanation"]
        assert sum(explanation["parts"].values()) == pytest.approx(explanation["score"], abs=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"features": [0, 1, 0, 0, 0]},
        {"neighbors": ["card-1"]},
        {"links": {"card": "card-0"}},
        {"time": 1.7e9},
    ],
)
def test_a_changed_node_gets_a_fresh_prediction_and_keeps_its_decision(graph, change):
    graph.add(order(1_000, 0))
    decision = graph.node("order-1000")["decision"]
    graph.add(history(100))
    for _ in range(2):
        (fresh,) = graph.add(order(1_000, 0) | change)["predictions"]
        assert fresh["confidence"] != decision["confidence"]
    assert graph.node("order-1000")["decision"] == decision


def test_a_label_or_a_new_node_that_points_at_it_is_no_change(graph):
    graph.label({"order-1001": "ok"})  # it overtakes its node
    nodes = [order(1_000, 0), order(1_001, 0)]
    first = graph.add(nodes)["predictions"]
    assert graph.status()["quality"]["overall"]["scored"] == 0
    graph.add(history(100))
    again = [nodes[0] | {"label": "spam"}, nodes[1], order(1_002, 0, neighbors=["order-1000"])]
    assert graph.add(again)["predictions"][:2] == first


def test_a_node_from_before_the_first_label_has_no_decision_and_gets_a_prediction(graph):
    assert graph.add(order(1, 1))["predictions"][0]["label"] == "fraud"
    assert graph.node("order-1")["decision"] is graph.node("card-1")["decision"] is None


def test_the_version_changes_with_a_fit_or_a_promotion_and_is_exported(graph, tmp_path):
    def version(graph, number):
        graph.add(order(number, 0))
        return graph.node(f"order-{number}")["decision"]["model"]

    first = version(graph, 1_000)
    graph.configure(challenger={"fanout": 3})
    assert version(graph, 1_001) == version(copied(graph, tmp_path), 1_002) == first
    graph.flush()
    refitted = version(graph, 1_003)
    graph.promote()
    assert first < refitted < version(graph, 1_004)
    assert graph.node("order-1000")["decision"]["model"] == first


def test_a_decision_follows_renames_and_merges(graph):
    graph.add(order(1_000, 1), explain=True)
    before = graph.node("order-1000")["decision"]
    first, second, third = before["top"]
    graph.rename({first["label"]: "bad", second["label"]: "bad"})
    after = graph.node("order-1000")["decision"]
    assert after["confidence"] == pytest.approx(first["probability"] + second["probability"], abs=1e-6)
    assert after["top"] == [{"label": "bad", "probability": after["confidence"]}, third]
    assert first["label"] in json.dumps(before["explanation"]) and first["label"] not in json.dumps(after)


def test_a_deleted_node_takes_its_decision_along_and_leaves_the_explanations(graph, tmp_path):
    graph.add(order(1_000, 1), explain=True)
    graph = copied(graph, tmp_path)
    gone, *others = graph.node("order-1000")["decision"]["explanation"]["neighbors"]
    graph.delete([gone["id"]])
    assert graph.node("order-1000")["decision"]["explanation"]["neighbors"] == others
    assert f'"{gone["id"]}"'.encode() not in b"".join(run_to_end(snapshot.save(graph._engine)).values())
    graph.delete(["order-1000"])
    graph.link([("a", "b")])  # these take the free numbers
    assert graph.node("a")["decision"] is graph.node("b")["decision"] is None
    assert b"own_features" not in b"".join(run_to_end(snapshot.save(graph._engine)).values())
