"""What every learner must do. One that is installed through the entry point is tested too."""

from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points

import numpy as np
import pytest
import torch

from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.learners import BUILT_IN, learner_class
from ocgl.schema.event import Event
from ocgl.schema.features import dense_features, named_features, sparse_features
from ocgl.schema.graph_schema import GraphSchema, resolved
from ocgl.schema.settings import Settings

LEARNERS = [*BUILT_IN, *entry_points(group="ocgl.learners").names]
BACKBONE_OPTIONS = {
    "twp": {"lr": 0.05, "lambda_l": 1},
    "sea-er": {"lr": 0.05},
}  # they read the most of a layer
BACKBONES = [(name, backbone) for name in BACKBONE_OPTIONS for backbone in ("sage", "gat", "mlp")]
SIZE, BATCHES = 30, 16
every_learner = pytest.mark.parametrize("name", LEARNERS)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def plain(numbers, classes, rng):
    return dense_features(rng.normal(size=(len(numbers), 6)) + 3 * np.eye(6)[classes])


def unscaled(numbers, classes, rng):
    rows = (rng.normal(size=(len(numbers), 6)) + 4 * np.eye(6)[classes] + 50) * [1e-6, 1e9, 1, 1e30, 0, 1]
    return dense_features(np.where(rng.random(rows.shape) < 0.1, np.nan, rows))


def named(numbers, classes, rng):
    rows = [{"amount": 1e4 * rng.random(), "shop": f"shop-{c}-{rng.integers(3)}"} for c in classes]
    return named_features(rows)


def text(numbers, classes, rng):
    topics, fillers = ["refund", "退款申请", "การจัดส่งล่าช้า"], ["please", "help", "my", "order", "today"]
    texts = [{"note": " ".join([*rng.choice(fillers, 3), topics[c]])} for c in classes]
    return named_features([None] * len(texts), texts=texts)


def tags(numbers, classes, rng):
    return named_features([{"tags": [f"topic-{c}", f"other-{rng.integers(20)}"]} for c in classes])


def embedded(numbers, classes, rng):
    rows = rng.normal(size=(len(numbers), 48)) + 2 * np.eye(3).repeat(16, 1)[classes]
    return named_features([{"amount": 1e4 * rng.random(), "embedding": row} for row in rows.tolist()])


def number_among_useless(numbers, classes, rng):
    """One narrow vector tells the class, beside a long text, tags, a date and a wide vector that say nothing."""
    rows = [
        {
            "place": (rng.normal(size=3) + 6 * np.eye(3)[c]).tolist(),
            "embedding": (1e3 * rng.normal(size=300)).tolist(),
            "tags": [f"tag-{n}" for n in rng.integers(100, size=5)],
            "born": np.datetime64("2020-01-01") + rng.integers(1_000),
        }
        for c in classes
    ]
    texts = [{"note": " ".join(map(str, rng.integers(10**4, size=300)))} for _ in rows]
    return named_features(rows, texts=texts)


def wide(numbers, classes, rng):
    columns = np.sort(
        classes[:, None] * 10_000 + rng.permuted(np.tile(np.arange(20), (SIZE, 1)), axis=1)[:, :6]
    )
    return sparse_features(60_000, np.arange(SIZE + 1) * 6, columns.ravel(), np.full(columns.size, 500.0))


def featureless(numbers, classes, rng):
    return None


def batch(number, features=plain, classes=3):
    """Node n is of class n % classes, and linked to two earlier ones of it. Two in three have their label."""
    rng, numbers = np.random.default_rng(number), np.arange(SIZE) + SIZE * number
    labels = numbers % classes
    earlier = np.maximum(numbers[:, None] - classes * rng.integers(1, 12, (SIZE, 2)), labels[:, None])
    edges = np.stack([np.arange(SIZE).repeat(2), SIZE + np.arange(2 * SIZE)], 1).astype(np.int32)
    sent = [f"c{n % classes}" if n // classes % 3 else None for n in numbers]
    ids, others = list(map(str, numbers)), list(map(str, earlier.ravel()))
    return resolved(
        GraphSchema(), Event("nodes", ids, features(numbers, labels, rng), sent, others=others, edges=edges)
    )


@cache
def history():
    """Return events with every kind of change. The nodes after the deletion take the deleted ones' numbers."""
    events = [batch(number) for number in range(BATCHES)]
    events[4:4] = [Event("labels", ["3", "4", "5", "6"], labels=["c1", None, "rare", "brief"])]
    events[8:8] = [Event("delete", [str(n) for n in range(6, 90)])]
    events[11:11] = [Event("classes", args={"rename": {"rare": "c2"}}), replace(batch(20), ids=events[5].ids)]
    return events


def new(name, device="cpu", **options):
    small = {"hidden": 32} if "hidden" in learner_class(name).Options.model_fields else {}
    return Engine(Settings(learner=name, options=small | options, fanout=5), device)


def fed(engine, events):
    replies = [engine.write(event, at=1) for event in events]
    assert engine.models.failure is None
    return replies


def everything(engine):
    return engine.probabilities(engine.graph.find(sorted(engine.graph.numbers)))


def restored(engine, device="cpu"):
    return snapshot.imported(Engine(device=device), snapshot.exported(engine))


def accuracy(engine, numbers, classes=3):
    numbers = [n for n in numbers if n // classes % 3 == 0]  # those sent without a label
    predictions = engine.read(Event("predict", list(map(str, numbers))))["predictions"]
    return np.mean([p["label"] == f"c{n % classes}" for n, p in zip(numbers, predictions, strict=True)])


@cache
def unbroken(name):
    engine = new(name)
    return engine, fed(engine, history())


@every_learner
def test_a_run_that_is_resumed_after_each_change_equals_an_unbroken_one(name):
    engine, replies = new(name), []
    for event in history():
        engine = restored(engine)
        replies += fed(engine, [event])
    assert replies == unbroken(name)[1]
    assert np.array_equal(everything(engine), everything(unbroken(name)[0]))
    assert accuracy(engine, range(300, 480)) > 0.9


@every_learner
def test_queries_between_slices_change_nothing(name):
    engine, supposed = new(name), replace(batch(40), op="what-if", labels=())
    for offset, event in enumerate(history(), 1):
        for _ in engine.apply(offset, 1, event):
            if offset > 1:
                engine.answer([supposed, Event("predict", ["1", "1", "200"])])
        torch.rand(1)  # nor does anyone else's use of the global generator
    np.testing.assert_allclose(everything(engine), everything(unbroken(name)[0]), atol=1e-6)


@every_learner
def test_a_prediction_does_not_depend_on_those_asked_with_it(name):
    engine = unbroken(name)[0]
    nodes = engine.graph.find(["100", "479", "100", "333"])
    alone = np.concatenate([engine.probabilities(nodes[[place]]) for place in range(4)])
    np.testing.assert_allclose(engine.probabilities(nodes), alone, atol=1e-3)


@every_learner
@pytest.mark.parametrize("features", [plain, featureless])
def test_a_nodes_own_label_does_not_reach_its_prediction(name, features):
    engine = new(name)
    fed(engine, [batch(number, features) for number in range(3)])
    for node in np.flatnonzero(engine.graph.learned_label >= 0)[::9, None]:
        before, label = engine.probabilities(node), engine.graph.learned_label[node]
        engine.graph.set_learned_labels(node, (label + 1) % 3)
        assert np.array_equal(engine.probabilities(node), before)
        engine.graph.set_learned_labels(node, label)


@every_learner
def test_a_new_class_is_learned(name):
    engine = new(name)
    fed(engine, [batch(number, classes=2) for number in range(2)])
    fed(engine, [batch(number) for number in range(4, 20)])
    assert accuracy(engine, range(452, 600, 3)) > 0.9


@every_learner
def test_a_merged_class_is_predicted_as_the_one_that_it_joined(name):
    engine = restored(unbroken(name)[0])
    fed(engine, [Event("classes", args={"rename": {"c0": "c1"}})])
    predictions = engine.read(Event("predict", [str(n) for n in range(300, 480, 3)]))["predictions"]
    assert np.mean([prediction["label"] == "c1" for prediction in predictions]) > 0.9


@every_learner
def test_learning_starts_again_after_everything_was_deleted(name):
    engine = restored(unbroken(name)[0])
    fed(engine, [Event("delete", list(engine.graph.numbers))])
    engine = restored(engine)
    fed(engine, [batch(number, classes=2) for number in range(10)])
    assert accuracy(engine, range(150, 300), classes=2) > 0.9


@every_learner
@pytest.mark.parametrize(
    "features", [unscaled, named, text, tags, embedded, number_among_useless, wide, featureless]
)
def test_any_kind_of_features_is_learned_from(name, features):
    if (name, features) == ("slda", featureless):
        pytest.skip("it reads no labels of other nodes, so without features it has nothing to read")
    engine = new(name)
    fed(engine, [batch(number, features) for number in range(10)])
    assert accuracy(engine, range(150, 300)) > 0.8


@every_learner
def test_a_run_that_gains_text_and_then_a_vector_resumes_exactly(name):
    events = [batch(n, features) for n, features in enumerate([named, named, text, text, embedded, text])]
    engine, resumed = new(name), new(name)
    for event in events:
        resumed = restored(resumed)
        assert fed(resumed, [event]) == fed(engine, [event])
    assert np.array_equal(everything(resumed), everything(engine))


@every_learner
def test_the_rows_read_for_a_label_do_not_grow_with_the_degree(name):
    reads = []
    for degree in (200, 20_000):
        engine, leaves = new(name), [f"leaf-{i}" for i in range(degree)]
        star = np.stack([np.arange(degree), np.full(degree, degree)], 1).astype(np.int32)
        rows = dense_features(np.ones((degree, 6)))
        fed(engine, [Event("nodes", leaves, rows, others=["hub"], edges=star), batch(0)])
        before = engine.models.serving().cache.reads
        fed(engine, [Event("labels", ["hub"], labels=["c0"])])
        reads.append(engine.models.serving().cache.reads - before)
    assert reads[1] <= 1.2 * reads[0]


@pytest.mark.parametrize(("name", "backbone"), BACKBONES)
@pytest.mark.parametrize("layers", [1, 3])
def test_every_backbone_learns_and_resumes(name, backbone, layers):
    engine = new(name, backbone=backbone, layers=layers, **BACKBONE_OPTIONS[name])
    fed(engine, history()[:10])
    resumed = restored(engine)
    assert fed(engine, history()[10:]) == fed(resumed, history()[10:])
    assert accuracy(engine, range(300, 480)) > 0.8


@needs_cuda
@every_learner
def test_on_cuda_a_resumed_run_agrees_and_its_checkpoint_moves_to_the_cpu(name):
    engine = new(name, "cuda")
    fed(engine, history()[:10])
    resumed = restored(engine, "cuda")
    for each in (engine, resumed):
        fed(each, history()[10:])
    assert accuracy(engine, range(300, 480)) > 0.9
    np.testing.assert_allclose(everything(resumed), everything(engine), atol=1e-3)
    np.testing.assert_allclose(everything(restored(engine)), everything(engine), atol=1e-3)


@needs_cuda
@pytest.mark.parametrize(("name", "backbone"), BACKBONES)
@pytest.mark.parametrize("features", [wide, featureless])
def test_every_backbone_learns_on_cuda(name, backbone, features):
    engine = new(name, "cuda", backbone=backbone)
    fed(engine, [batch(number, features) for number in range(10)])
    assert accuracy(engine, range(150, 300)) > 0.8
