"""The review queue lists the right nodes in each order, also where it can score only some of them."""

import numpy as np
import pytest

from ocgl.local import LocalGraph
from ocgl.schema.errors import Refused


def blobs(size, labelled, **settings):
    """A graph of two overlapping classes that was loaded in one request, with every node's row and class."""
    classes = np.arange(size) % 2
    rows = np.random.default_rng(0).normal(size=(size, 4)) + 3 * np.eye(4)[classes]
    graph = LocalGraph(device="cpu", **settings)
    graph.add(list(range(size)), rows, labels=[*classes[:labelled].tolist(), *[None] * (size - labelled)])
    return graph, rows, classes


def ids_of(queue):
    return [node["id"] for node in queue["nodes"]]


def test_margin_lists_a_loaded_graphs_closest_calls_that_are_stored_unlabelled_and_no_entities():
    graph, _, _ = blobs(300, 100)
    graph.add([{"id": "seller", "kind": "seller", "features": [1.5, 1.5, 0, 0], "neighbors": ["mentioned"]}])
    graph.delete(ids_of(graph.review(limit=1)))
    unlabelled = [node["id"] for node in graph.page(unlabelled=True, entities=False, limit=300)["nodes"]]
    present = sorted(graph.predict(unlabelled)["predictions"], key=lambda one: one["confidence"])
    queue = graph.review(limit=5)
    assert queue["searched"] == 199
    assert [node["prediction"] for node in queue["nodes"]] == [
        pytest.approx(one, abs=1e-5) for one in present[:5]
    ]
    assert queue["nodes"][0]["priority"] == pytest.approx(2 - 2 * present[0]["confidence"], abs=1e-5)


def test_under_two_classes_margin_lists_a_sample_that_changes_with_each_label():
    assert LocalGraph().review()["nodes"] == []
    graph, _, _ = blobs(2_000, 0)
    first = ids_of(graph.review())
    assert len(set(first)) == 20
    assert np.ptp(list(map(int, first))) > 1_000
    graph.label({first[0]: 0})
    assert len(set(first) & set(ids_of(graph.review()))) < 3


def test_risk_finds_old_nodes_that_a_late_label_made_risky_and_weighs_them():
    graph, rng = LocalGraph(device="cpu", learner="closed-form"), np.random.default_rng(0)
    cards = np.arange(6_000) // 6
    labels = [
        None if n % 6 > 2 or card == 70 else "ok" if card % 10 or card > 50 else "fraud"
        for n, card in enumerate(cards)
    ]
    nodes = [
        {
            "id": n,
            "features": {"Amount": rng.uniform(1, 100)},
            "links": {"card": f"card:{card}", "in": "SE"},
            "time": n,
        }
        for n, card in enumerate(cards.tolist())
    ]
    graph.add([node | {"label": label} for node, label in zip(nodes, labels, strict=True)])
    graph.flush()
    shipped = {"423", "424", "425"}
    assert not shipped & set(ids_of(graph.review("risk", limit=21)))
    graph.label(dict.fromkeys([420, 421, 422], "fraud"))
    queue = graph.review("risk", label="fraud", limit=21)
    assert shipped < set(ids_of(queue))
    assert queue["searched"] < 1_000

    risks = {node["id"]: node["priority"] for node in queue["nodes"]}
    weighted = graph.review("risk", weight="amount", limit=5)["nodes"]
    for node in weighted:
        amount = nodes[int(node["id"])]["features"]["Amount"]
        assert node["priority"] == pytest.approx(risks[node["id"]] * amount, rel=1e-3)
    assert weighted == sorted(weighted, key=lambda node: -node["priority"])


@pytest.mark.parametrize("learner", ["auto", "slda"])
def test_suspect_lists_the_wrong_labels(learner):
    graph, _, classes = blobs(600, 600, learner=learner)
    wrong = np.arange(0, 600, 31)
    graph.label(wrong.tolist(), (1 - classes[wrong]).tolist())
    graph.flush()
    assert np.isin(ids_of(graph.review("suspect", limit=20)), wrong.astype(str)).mean() >= 0.8
    assert {node["label"] for node in graph.review("suspect", label=1)["nodes"]} == {1}


def test_suspect_leaves_out_a_label_that_the_model_has_learned_by_heart():
    graph, rng = LocalGraph(device="cpu"), np.random.default_rng(0)
    graph.add(list(range(40)), rng.normal(size=(40, 200)), labels=[0, 1] * 20)
    graph.flush()
    assert np.mean([node["priority"] for node in graph.review("suspect", limit=40)["nodes"]]) > 0.35
    first = graph.review("suspect", limit=1)["nodes"][0]
    assert first["prediction"]["label"] != first["label"]
    assert first["prediction"]["confidence"] == pytest.approx(first["priority"], abs=0.01)


def test_wrong_labels_come_before_the_right_ones_of_tiny_classes():
    graph, rows, classes = blobs(400, 400)
    wrong = np.argsort(-np.abs(rows[:, 0] - rows[:, 1]))[:4]
    graph.label(wrong.tolist(), (1 - classes[wrong]).tolist())
    # Nothing but its label tells a node of these classes from the others.
    graph.add([f"rare-{n}" for n in range(8)], rows[100:108], labels=[10 + n // 2 for n in range(8)])
    graph.flush()
    assert set(ids_of(graph.review("suspect", limit=4))) == set(wrong.astype(str))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"order": "newest"}, "margin"),
        ({"order": "risk", "label": "frod"}, "No node has the label"),
        ({"order": "risk", "weight": "amount"}, "no numeric feature"),
        ({"weight": "amount"}, "only to the order risk"),
        ({"limit": 0}, "limit"),
    ],
)
def test_a_mistaken_query_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(Refused, match=cause):
        blobs(20, 10)[0].review(**arguments)
