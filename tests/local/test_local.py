"""What `LocalGraph` does beyond the client's methods, which tests/client covers for all clients."""

import time

import numpy as np
import pytest

from benchmarks import named
from ocgl.client import Refused
from ocgl.local import LocalGraph
from ocgl.schema.event import Event
from ocgl.streams.datasets.loading import load
from ocgl.streams.datasets.synthetic import synthetic


def test_a_new_learner_has_taken_over_when_configure_returns():
    graph, kinds = LocalGraph(device="cpu"), np.arange(3_000) % 2
    graph.add(range(3_000), np.eye(2)[kinds], labels=kinds)
    graph.configure(learner="slda")
    assert graph.status()["relearning"] is None
    assert [each["label"] for each in graph.predict([0, 1])["predictions"]] == [0, 1]


def test_unknown_settings_are_refused_at_once():
    with pytest.raises(Refused, match="no learner 'magic'"):
        LocalGraph(learner="magic")


@pytest.mark.parametrize("op", ["node s", "tick", "relearn", "purge"])
def test_an_op_that_users_cannot_send_is_refused_and_changes_nothing(op):
    graph = LocalGraph(device="cpu")
    with pytest.raises(Refused, match="op must be one of"):
        graph.send(Event(op, ["a"]))
    assert graph.status()["applied"] == 0


def test_queries_take_the_spellings_that_writes_do():
    graph = LocalGraph(device="cpu")
    rows = [{"Store Number": str(101 + number % 2)} for number in range(40)]
    graph.add([{"id": i, "features": row, "label": ["ok", "fraud"][i % 2]} for i, row in enumerate(rows)])
    nodes = [{"id": "a", "features": {"store_number": 102}}, {"id": "b", "features": rows[1]}]
    respelled, exact = graph.what_if(nodes)["predictions"]
    assert (respelled["label"], respelled["confidence"]) == ("fraud", exact["confidence"])


def test_synthetic_needs_both_its_features_and_its_edges():
    data, nodes = synthetic(3_000), np.arange(3_000)

    def accuracy(features, edges):
        graph = LocalGraph(device="cpu")
        graph.add(nodes, features, labels=np.where(nodes % 2, data.labels, np.nan), edges=edges)
        graph.flush()
        predictions = graph.predict(nodes[::2])["predictions"]
        return np.mean([each["label"] for each in predictions] == data.labels[::2])

    rows = data.rows[nodes]
    assert accuracy(rows, data.edges) > 0.05 + max(accuracy(rows, None), accuracy(None, data.edges))


def test_named_features_score_as_their_vectors_do(data):
    dataset = load(str(data / "tolokers.npz"))
    scores = [named.auc(dataset, features, 0) for features in named.spellings(dataset, 0).values()]
    vector, useless, unique, one_hot, useful = scores
    assert min(useless, unique) > vector - 1.5
    assert useful > one_hot - 0.5 > vector + 1


def test_a_preview_tells_what_configure_then_deletes_and_a_late_import_is_held(tmp_path, monkeypatch):
    graph, now = LocalGraph(device="cpu"), time.time()
    graph.add([{"id": day, "time": now - (2_999.5 - day) * 86_400} for day in range(3_000)])
    preview = graph.preview(retention="1000d")
    graph.configure(retention="1000d")
    assert graph.status()["nodes"] == preview["nodes"] - preview["expiring"] < 1_010
    graph.save(tmp_path / "graph.ocgl")
    monkeypatch.setattr(time, "time", lambda: now + 2_000 * 86_400)
    graph.restore(tmp_path / "graph.ocgl", replace=True)
    assert graph.status()["held"] == graph.status()["nodes"] > 1_000
    graph.resume()
    assert graph.status()["nodes"] == 0
