"""Properties of the engine that hold for any sequence of writes."""

import numpy as np
import pytest

from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.engine.slices import run_to_end
from ocgl.model.learners.closed_form.learner import ClosedForm
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.features import dense_features, named_features
from ocgl.schema.settings import Settings
from ocgl.streams.datasets.synthetic import synthetic
from ocgl.streams.stream import Stream


@pytest.fixture(scope="module")
def events():
    return [batch.event for batch in Stream(synthetic(1_200, 16, classes=4), "random").batches(40)]


def fed(events, **more):
    engine = Engine(Settings(), **more)
    return engine, [engine.write(event, at=1) for event in events]


def everything(engine):
    return engine.probabilities(engine.graph.find(sorted(engine.graph.numbers)))


def test_a_nodes_own_label_does_not_reach_its_inputs(events):
    """With the learner held still, relabelling a node moves its neighbours' scores and never its own."""
    engine, _ = fed(events)
    graph = engine.graph
    labelled = np.flatnonzero(graph.learned_label >= 0)
    by_degree = labelled[np.argsort(graph.degrees(labelled))]
    for node in (*by_degree[-3:], *by_degree[::100]):
        nodes, label = np.array([node, *graph.neighbors(node)]), graph.learned_label[[node]]
        before = engine.probabilities(nodes)
        graph.set_learned_labels(nodes[:1], (label + 1) % 4)
        after = engine.probabilities(nodes)
        graph.set_learned_labels(nodes[:1], label)
        assert np.array_equal(before[0], after[0])
        assert not np.array_equal(before[1:], after[1:])


def test_a_reply_uses_none_of_its_own_requests_labels(events):
    last = events[-1]
    unlabelled = Event("nodes", last.ids, last.features, others=last.others, edges=last.edges)
    assert fed(events)[1][-1] == fed([*events[:-1], unlabelled])[1][-1]


def test_the_rows_read_are_bounded_at_a_node_with_100_000_neighbours(events):
    engine, _ = fed(events)
    for start in range(0, 100_000, 10_000):
        ids = [f"leaf-{i}" for i in range(start, start + 10_000)]
        edges = np.stack([np.arange(10_000), np.full(10_000, 10_000)], 1).astype(np.int32)
        engine.write(Event("nodes", ids, dense_features(np.ones((10_000, 16))), others=["hub"], edges=edges))
    cache = engine.models.serving().cache
    assert engine.read(Event("node", ["hub"]))["degree"] == 100_000
    for node in ("hub", "leaf-7"):
        before = cache.reads
        engine.read(Event("predict", [node]))
        assert 0 < cache.reads - before <= 200


def test_a_small_cache_over_a_store_gives_the_same_answers(events):
    store, pulls = {}, []

    def fetch(names):
        pulls.append(len(names))
        return [store[name] for name in names]

    small = Engine(Settings(), fetch=fetch, cache_bytes=10_000)
    small.chunk = 4
    for event in events:
        small.write(event, at=1)
        store |= small.records.unsaved
        small.records_saved(small.offset)
    cache = small.models.serving().cache
    cache.drop(np.arange(len(small.graph.ids)))
    pulls.clear()
    np.testing.assert_allclose(everything(small), everything(fed(events)[0]), atol=1e-3)
    assert sum(pulls) >= len(small.graph.numbers)


def test_a_full_cache_replaces_rows_and_keeps_them_right(events):
    engine = Engine(Settings(), cache_bytes=10_000)
    features = np.arange(3_000 * 4, dtype=np.float32).reshape(-1, 4) + 1
    engine.write(Event("nodes", [str(i) for i in range(3_000)], dense_features(features)))
    model, rng = engine.models.serving(), np.random.default_rng(0)
    for _ in range(200):
        nodes = rng.integers(3_000, size=20)
        assert np.array_equal(model.view.features(nodes).dense(), features[nodes])
    assert model.cache.size < 400


def test_a_checkpoint_holds_only_the_blocks_that_changed():
    engine, _ = fed([batch.event for batch in Stream(synthetic(4_000, 4), "time").batches(1_000)])
    since = engine.offset
    engine.write(Event("nodes", ["new"], others=["0"], edges=np.array([[0, 1]], np.int32)))
    assert [part for part in run_to_end(snapshot.save(engine, since)) if part.startswith("nodes")] == [
        "nodes/3"
    ]


def test_labels_that_came_before_any_features_are_learned_with_them(events):
    ids = [node for event in events for node in event.ids]
    labels = [label for event in events for label in event.labels]
    mentions = [Event("edges", event.ids, others=event.others, edges=event.edges) for event in events]
    features = [Event("nodes", event.ids, event.features) for event in events]
    early, _ = fed([Event("labels", ids, labels=labels), *mentions, *features, Event("flush")])
    usual, _ = fed([*events, Event("flush")])
    np.testing.assert_allclose(everything(early), everything(usual), atol=0.01)


def test_a_name_that_first_appears_mid_stream_is_used():
    engine, rng = Engine(Settings()), np.random.default_rng(0)
    for start, names in ((0, ["noise"]), (100, [f"n{i}" for i in range(20)])):
        rows = [{name: rng.normal() for name in names} for _ in range(100)]
        if start:
            rows = [row | {"kind": "ab"[i % 2]} for i, row in enumerate(rows)]
        ids = [str(i) for i in range(start, start + 100)]
        engine.write(Event("nodes", ids, named_features(rows), [i % 2 for i in range(100)]))
    engine.write(Event("flush"))
    reply = engine.read(Event("what-if", ["x", "y"], named_features([{"kind": "a"}, {"kind": "b"}])))
    assert [prediction["label"] for prediction in reply["predictions"]] == [0, 1]


def test_a_failed_learner_keeps_the_writes_and_learns_again_with_new_settings(events):
    class Fragile(ClosedForm):
        def learn(self, graph, changes):
            if changes.offset == 3:
                raise MemoryError("out of memory")
            yield from super().learn(graph, changes)

    engine, replies = fed(events[:5], learners=lambda name: Fragile)
    assert replies[-1]["predictions"] is None
    status = engine.read(Event("status"))
    assert (status["nodes"], "MemoryError" in status["error"]) == (200, True)
    assert engine.wanted(1) is None
    with pytest.raises(Refused, match="learner failed"):
        engine.read(Event("predict", events[0].ids))
    engine.write(Event("settings", args={"settings": {"seed": 1}}))
    assert engine.read(Event("status"))["error"] is None
    assert engine.read(Event("predict", events[0].ids))["predictions"][0]["confidence"] > 0.25
