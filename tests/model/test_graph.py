"""The graph's edges and label counts under random writes, and what a learner is told of them."""

import numpy as np
import pytest
import torch

from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.graph.edges import VOTED_NEIGHBORS
from ocgl.model.learner import Learner
from ocgl.schema.event import Event
from ocgl.schema.features import dense_features
from ocgl.schema.settings import Settings


class Counter(Learner):
    """A learner that predicts from the label counts, and remembers each label that it was told of."""

    def __init__(self, spec, options):
        super().__init__(spec, options)
        self.told = {}

    def logits(self, graph, nodes):
        return torch.from_numpy(graph.tallies(nodes, 64).sum(1)) + graph.rows(nodes).sum(1, keepdim=True)

    def learn(self, graph, changes):
        for node, label in zip(changes.withdrawn, changes.withdrawn_from, strict=True):
            assert self.told.pop(node) == label
        for node, label in zip(changes.labelled, graph.labels(changes.labelled), strict=True):
            assert node not in self.told
            self.told[int(node)] = int(label)
        yield

    def merge(self, old, new):
        self.told = {node: new if label == old else label for node, label in self.told.items()}

    def state_dict(self):
        return {"told": torch.tensor(list(self.told.items())).reshape(-1, 2)}

    def load_state_dict(self, state):
        self.told = dict(state["told"].tolist())


def counter_engine(settings=None, **more):
    return Engine(settings, learners=lambda name: Counter, **more)


def random_event(rng, size=90):
    ids = [str(i) for i in rng.integers(size, size=rng.integers(1, 6))]
    others = [str(i) for i in (rng.random(80) ** 3 * size).astype(int)]
    edges = rng.integers(len(ids) + len(others), size=(rng.integers(120), 2)).astype(np.int32)
    labels = [[None, "a", "b", "c"][i] for i in rng.integers(4, size=len(ids))]
    op = rng.choice(
        ["nodes", "nodes", "edges", "labels", "delete", "classes"], p=[0.3, 0.2, 0.2, 0.15, 0.13, 0.02]
    )
    if op == "nodes":
        return Event(op, ids, dense_features(rng.integers(2, size=(len(ids), 3))), labels, (), others, edges)
    if op == "classes":
        return Event(op, args={"rename": {"a": "b", "c": "a"}})
    return Event(op, ids, labels=labels) if op == "labels" else Event(op, ids, others=others, edges=edges)


def contents(engine):
    graph = engine.graph
    return {
        name: (
            [graph.ids[other] for other in graph.neighbors(node)],
            graph.edges.label_counts[node].tolist(),
            int(graph.label[node]),
        )
        for name, node in graph.numbers.items()
    }


@pytest.mark.parametrize("seed", range(3))
def test_label_counts_and_the_learner_follow_any_run_of_writes(seed):
    rng, engine = np.random.default_rng(seed), counter_engine(Settings(), cache_bytes=2_000)
    graph = engine.graph
    for _ in range(250):
        engine.write(random_event(rng))
        nodes = np.array(list(graph.numbers.values()), np.int64)
        expected = np.zeros((len(graph.ids), len(graph.classes)))
        for node in nodes[graph.learned_label[nodes] >= 0]:
            expected[graph.neighbors(node, VOTED_NEIGHBORS), graph.learned_label[node]] += 1
        model = engine.models.serving()
        assert np.array_equal(model.view.tallies(nodes, 10)[:, 0], expected[nodes])
        assert model.learner.told == {
            node: graph.learned_label[node] for node in nodes if graph.learned_label[node] >= 0
        }
        assert graph.edges.count * 2 == graph.degrees(nodes).sum()
    assert graph.degrees(nodes).max() > VOTED_NEIGHBORS


def test_a_what_if_query_leaves_no_trace():
    rng, asked, plain = np.random.default_rng(0), counter_engine(Settings()), counter_engine(Settings())
    for _ in range(150):
        event, query = random_event(rng), random_event(rng, size=300)
        assert asked.write(event, at=1) == plain.write(event, at=1)
        if query.op == "nodes":
            asked.read(Event("what-if", query.ids, query.features, others=query.others, edges=query.edges))
    assert asked.graph.ids == plain.graph.ids
    assert contents(asked) == contents(plain)


def test_an_exported_engine_goes_on_as_the_original_does():
    rng, engine = np.random.default_rng(1), counter_engine(Settings())
    for _ in range(100):
        engine.write(random_event(rng))
    copy = snapshot.imported(counter_engine(), snapshot.exported(engine))
    for _ in range(50):
        event = random_event(rng)
        assert copy.write(event, at=1) == engine.write(event, at=1)
    assert contents(copy) == contents(engine)
    assert copy.read(Event("status")) == engine.read(Event("status"))


def test_a_learner_may_keep_its_rows_and_logits_in_bfloat16():
    class Coarse(Counter):
        def encode(self, features):
            return super().encode(features).bfloat16()

        def logits(self, graph, nodes):
            return graph.rows(nodes)

    engine = Engine(Settings(), learners=lambda name: Coarse)
    engine.write(Event("nodes", ["a", "b"], dense_features(np.array([[0.0, 2], [1, 1]])), ["x", "y"]))
    np.testing.assert_allclose(engine.probabilities(np.arange(2)), [[0.119, 0.881], [0.5, 0.5]], atol=1e-3)


@pytest.mark.parametrize("cached", [True, False])
def test_the_mirror_counts_each_row_of_a_batch_as_one_read(cached):
    engine, edges = counter_engine(Settings()), np.array([[0, 1], [1, 2]], np.int32)
    engine.write(Event("nodes", ["a", "b", "c"], dense_features(np.eye(3)), edges=edges))
    model, nodes = engine.models.serving(), engine.graph.find(["a"])
    mirror = model.view.mirror(2, 2)
    model.view.means(nodes, 2, 2)
    if not cached:
        model.cache.drop(np.arange(3))
    before = model.cache.reads
    mirror.batch(nodes, [], lambda sent: (None, mirror.gather(sent).lookups))
    assert model.cache.reads - before == 3
