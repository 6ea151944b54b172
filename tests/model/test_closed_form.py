"""The default learner, tested through the engine."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.accuracy_streams import embeddings, mines, orders, sentences, wild_columns
from ocgl.evaluation.metrics import final_scores
from ocgl.model.engine.engine import Engine
from ocgl.model.learners.closed_form import learner
from ocgl.model.learners.closed_form.learner import ClosedForm
from ocgl.schema.event import Event
from ocgl.schema.features import dense_features, named_features, sparse_features
from ocgl.schema.settings import Settings
from ocgl.streams.datasets.synthetic import synthetic
from ocgl.streams.stream import TEST, TRAIN, Stream

STRICT = {"votes": False, "refresh": 0}
FLUSH = Event("flush")


def fed(stream, size=200, delay=0, device="cpu", **options):
    engine = Engine(Settings(options=options), device)
    for batch in stream.batches(size, delay):
        for event in filter(None, (batch.event, batch.late)):
            engine.write(event)
    assert engine.models.failure is None
    return engine


def predicted(engine, data, nodes):
    probabilities = np.zeros((len(nodes), len(data.classes)))
    live = np.flatnonzero(engine.graph.classes.learned_sizes)
    columns = data.indices_of([engine.graph.classes.labels[c] for c in live])
    probabilities[:, columns] = engine.probabilities(engine.graph.find(data.ids(nodes)))[:, live]
    return probabilities


def scores(engine, stream):
    nodes = stream.nodes(TEST)
    return final_scores(predicted(engine, stream.dataset, nodes), stream.dataset.labels[nodes])


def flushed(engine, data):
    engine.write(FLUSH)
    return predicted(engine, data, np.arange(len(data)))


def ask(engine, node, **args):
    return engine.read(Event("predict", [node], args=args))["predictions"][0]


def names(count, prefix=""):
    return [f"{prefix}{node}" for node in range(count)]


def small(width=16, nodes=1_200):
    return synthetic(nodes, width, classes=5)


def reordered(data, order, seed):
    stream = Stream(data, order, seed)
    stream.split = Stream(data).split
    return stream


@pytest.fixture
def small_samples(monkeypatch):
    """Shrink the learner's limits, so that a small graph has nodes outside the sample and is refitted in steps."""
    sizes = {"SAMPLE": 150, "FLUSH_SAMPLE": 300, "BUFFER": 150, "_STEP": 16, "_QUIET_STEP": 100}
    for name, size in sizes.items():
        monkeypatch.setattr(learner, name, size)


@pytest.mark.parametrize("width", [16, 300])
def test_after_flush_the_order_of_arrival_leaves_no_trace(small_samples, width):
    data = small(width)
    first, *others = (
        flushed(fed(reordered(data, order, seed), size), data)
        for order, seed, size in [("class", 0, 150), ("time", 1, 500), ("random", 2, 333)]
    )
    for other in others:
        np.testing.assert_allclose(other, first, atol=0.005)


def test_after_flush_deleted_nodes_and_corrected_labels_leave_no_trace(small_samples):
    stream, rng = Stream(small()), np.random.default_rng(0)
    data, engine = stream.dataset, fed(stream)
    clean, wrong, extra = flushed(engine, data), stream.nodes(TRAIN)[::3], names(200, "extra")
    edges = np.stack([np.arange(200), np.arange(200, 400)], 1).astype(np.int32)
    features = dense_features(1e6 * rng.random((200, 16)))
    engine.write(Event("nodes", extra, features, ["new", 0] * 100, others=names(200), edges=edges))
    engine.write(Event("labels", data.ids(wrong), labels=[1] * len(wrong)))
    engine.write(FLUSH)
    assert (
        abs(
            predicted(engine, replace(data, classes=[*data.classes, "new"]), np.arange(1_200))[:, :5] - clean
        ).max()
        > 0.3
    )
    engine.write(Event("delete", extra))
    engine.write(Event("labels", data.ids(wrong), labels=data.labels_of(wrong)))
    np.testing.assert_allclose(flushed(engine, data), clean, atol=0.005)


@pytest.mark.parametrize("options", [{}, STRICT, {"half_life": 200}])
def test_a_checkpoint_in_the_middle_of_a_sweep_resumes_exactly(small_samples, options):
    stream, resumed = Stream(small(40), "random"), Engine(Settings(options=options))
    midway = 0
    for batch in stream.batches(40):
        resumed.write(batch.event)
        model = resumed.models.current
        state = model.learner.state_dict()
        midway += "sums/clock" in state
        model.learner = learner.ClosedForm(model.learner.spec, model.learner.options)
        model.learner.load_state_dict(state)
    assert midway > 3
    assert scores(resumed, stream) == scores(fed(stream, 40, **options), stream)


def test_quiet_moments_catch_up_with_edges_that_came_after_the_labels(small_samples):
    data = small()
    stream = Stream(replace(data, edges=data.edges[:0]))
    engine = fed(stream)
    before = scores(engine, stream)["accuracy"]
    engine.write(Event("edges", others=names(len(data)), edges=data.edges))
    ticks = [engine.write(tick) for _ in range(50) if (tick := engine.wanted(0))]
    assert 2 < len(ticks) < 20
    assert scores(engine, stream)["accuracy"] > before + 10


@pytest.mark.parametrize("options", [{}, STRICT])
def test_classes_that_came_first_are_remembered_and_confidence_is_calibrated(options):
    stream = Stream(synthetic(6_000, 32))
    reached = scores(fed(stream, **options), stream)
    assert reached["accuracy"] > (80 if options else 88)
    assert reached["calibration_error"] < 4


def test_the_strict_variant_reads_no_old_label_outside_its_buffer():
    stream = Stream(synthetic(4_000, 16), "random")
    engine = fed(stream, **STRICT)
    model, labelled = engine.models.current, engine.graph.find(stream.dataset.ids(stream.nodes(TRAIN)))
    before, buffer = flushed(engine, stream.dataset), model.learner.refit.held.peek()
    assert len(buffer) < 1.25 * learner.BUFFER
    engine.graph.learned_label[np.setdiff1d(labelled, buffer)] = 0
    np.testing.assert_allclose(flushed(engine, stream.dataset), before, atol=0.005)


@pytest.mark.parametrize(("classes", "width"), [(2, 8), (5, 300)])
def test_on_noise_the_confidence_is_near_chance_from_the_first_labels(classes, width):
    rng, engine, confidences = np.random.default_rng(0), Engine(Settings()), []
    edges = rng.integers(400, size=(1_200, 2)).astype(np.int32)
    engine.write(Event("nodes", names(400), dense_features(rng.normal(size=(400, width))), edges=edges))
    for node in range(200):
        engine.write(Event("labels", [str(node)], labels=[node % classes]))
        if node >= classes - 1 and node & (node + 1) == 0:
            confidences.append(engine.probabilities(np.arange(200, 400)).max(1).mean())
    assert max(confidences) < 1 / classes + 0.15


def test_a_class_with_one_example_shows_in_the_next_answer():
    engine, rng = fed(Stream(small(), "random")), np.random.default_rng(0)
    alike = dense_features(rng.normal(size=(2, 16)) + 4 * rng.choice([-1, 1], 16))
    engine.write(Event("nodes", ["first", "second"], alike, ["rare", None]))
    assert ask(engine, "second")["label"] == "rare"


def test_one_chargeback_among_a_cards_200_orders_raises_the_next_ones_score():
    rng = np.random.default_rng(0)
    engine = fed(Stream(orders(rng, 6_000, 800), "time"), 500, delay=500)
    rows, edges = (
        np.tile([20.0] + [0.0] * 7, (201, 1)),
        np.array([[order, 201] for order in range(201)], np.int32),
    )
    engine.write(Event("nodes", names(201, "order"), dense_features(rows), others=["card"], edges=edges))

    def risk():
        return next(
            each["probability"] for each in ask(engine, "order200", top_k=2)["top"] if each["label"] == 1
        )

    before = risk()
    engine.write(Event("labels", ["order77"], labels=[1]))
    assert risk() > 1.5 * before
    assert "order77" in [
        each["id"] for each in ask(engine, "order200", explain=True)["explanation"]["neighbors"]
    ]


@pytest.mark.parametrize(("half_life", "lost"), [(500, (-3, 3)), (None, (10, 100))])
def test_with_a_half_life_accuracy_returns_after_the_classes_swap_meaning(half_life, lost, monkeypatch):
    monkeypatch.setattr(ClosedForm, "follows_drift", lambda self: False)  # which would bring it back too

    def late_accuracy(seed, swap_at):
        data = synthetic(8_000, 32, classes=4, seed=seed)
        labels = np.where(np.arange(8_000) < swap_at, data.labels, 3 - data.labels)
        engine, right = Engine(Settings(options={"half_life": half_life})), []
        for batch in Stream(replace(data, labels=labels), "time").batches(100):
            answers = [each["label"] for each in engine.write(batch.event)["predictions"]]
            right += list(data.indices_of(answers) == labels[batch.nodes])
        return 100 * np.mean(right[7_333:])  # from 2,000 labels after the swap

    assert (
        lost[0]
        < np.mean([late_accuracy(seed, 8_000) - late_accuracy(seed, 4_000) for seed in (0, 1)])
        < lost[1]
    )


def test_new_classes_with_words_of_their_own_are_recognised_before_the_next_solve():
    rng, engine = np.random.default_rng(0), Engine(Settings())
    labels = np.r_[np.arange(2_000) % 2, 2 + np.arange(360) % 2]
    own = 2_000 * labels[:, None] + rng.integers(2_000, size=(len(labels), 12))
    words = np.zeros((len(labels), 8_000), np.float32)
    np.put_along_axis(words, np.hstack([own, rng.integers(4_000, size=own.shape)]), 1, 1)
    engine.write(Event("nodes", names(2_000), dense_features(words[:2_000]), labels[:2_000].tolist()))
    solved = engine.models.current.learner.model
    sent_labels = labels[2_000:2_160].tolist() + [None] * 200
    engine.write(Event("nodes", names(360, "new"), dense_features(words[2_000:]), sent_labels))
    assert engine.models.current.learner.model is solved
    assert np.mean(engine.probabilities(np.arange(2_160, 2_360)).argmax(1) == labels[2_160:]) > 0.3


@pytest.mark.parametrize("width", [16, 300])
def test_a_node_gets_the_same_answer_alone_as_in_a_crowd(width):
    engine, nodes = fed(Stream(wild_columns(small(width), np.random.default_rng(0)))), np.arange(100)
    alone = np.concatenate([engine.probabilities(node) for node in nodes[:, None]])
    np.testing.assert_allclose(alone, engine.probabilities(nodes), atol=1e-4)


def test_the_work_after_a_reply_changes_no_answer(small_samples):
    stream, engine, worked = Stream(small(), "random"), Engine(Settings()), 0
    for batch in stream.batches(50):
        engine.write(batch.event)
        before = engine.probabilities(np.arange(50))
        worked += len(list(engine.work_ahead()))
        assert np.array_equal(engine.probabilities(np.arange(50)), before)
    assert worked > 5
    assert scores(engine, stream) == scores(fed(stream, 50), stream)


def test_scales_constants_missing_values_and_an_outlier_cost_little():
    data = small(nodes=3_000)
    plain, wild = (Stream(each, "random") for each in (data, wild_columns(data, np.random.default_rng(0))))
    assert scores(fed(wild), wild)["accuracy"] > scores(fed(plain), plain)["accuracy"] - 3


def test_a_useful_category_counts_as_its_one_hot_form_does_and_a_useless_one_does_no_harm():
    rng, labels = np.random.default_rng(0), np.arange(3_000) % 2
    numbers = rng.normal(size=(3_000, 3)) + 0.5 * labels[:, None]
    shops = rng.integers(20, size=3_000) + 8 * labels
    records = [
        {"a": a * 1e6, "b": b * 1e-6, "c": c, "shop": f"s{shop}", "session": str(rng.integers(2_000))}
        for (a, b, c), shop in zip(numbers.tolist(), shops, strict=True)
    ]
    accuracies = []
    for features in (dense_features(np.hstack([numbers, np.eye(28)[shops]])), named_features(records)):
        engine = Engine(Settings())
        engine.write(Event("nodes", names(3_000), features, labels[:1_500].tolist() + [None] * 1_500))
        accuracies.append(np.mean(engine.probabilities(np.arange(1_500, 3_000)).argmax(1) == labels[1_500:]))
    assert accuracies[0] > 0.74
    assert accuracies[1] > accuracies[0] - 0.015


def test_neighbours_that_mislead_are_put_to_use():
    rng = np.random.default_rng(0)
    stream = Stream(mines(rng, 60), "random")
    assert scores(fed(stream, 1_000), stream)["auc"] > 86
    data = sentences(rng, 3_000)
    linked, alone = (Stream(each, "random") for each in (data, replace(data, edges=data.edges[:0])))
    assert scores(fed(linked, 3_000), linked)["accuracy"] > scores(fed(alone, 3_000), alone)["accuracy"] + 10


def test_a_thousand_classes_are_told_apart():
    labels, engine = np.arange(3_000) % 1_000, Engine(Settings())
    features = dense_features(embeddings(labels, 64, 6, np.random.default_rng(0)))
    engine.write(Event("nodes", names(3_000), features, labels[:2_000].tolist() + [None] * 1_000))
    reached = final_scores(engine.probabilities(np.arange(2_000, 3_000)), labels[2_000:])
    assert reached["accuracy"] > 90
    assert reached["calibration_error"] < 8


def test_the_widest_features_are_learned_with_a_small_checkpoint():
    rng, labels, engine = np.random.default_rng(0), np.arange(200) % 2, Engine(Settings())
    columns = np.stack([labels * 8 + rng.integers(8, size=200), rng.integers(16, 65_536, 200)], 1)
    features = sparse_features(65_536, np.arange(0, 401, 2), columns.ravel(), np.ones(400))
    engine.write(Event("nodes", names(200), features, labels[:100].tolist() + [None] * 100))
    assert np.mean(engine.probabilities(np.arange(100, 200)).argmax(1) == labels[100:]) > 0.95
    assert sum(tensor.nbytes for tensor in engine.models.current.learner.state_dict().values()) < 20e6


def test_recall_is_that_of_nodes_that_were_not_learned():
    stream = Stream(synthetic(5_000, 4, classes=3), "random")
    engine, nodes = fed(stream, 5_000), stream.nodes(TEST)
    truth, answers = stream.dataset.labels[nodes], predicted(engine, stream.dataset, nodes).argmax(1)
    recall = {
        engine.graph.classes.labels[c]: share for c, share in engine.models.current.learner.recall().items()
    }
    assert recall == pytest.approx({c: np.mean(answers[truth == c] == c) for c in range(3)}, abs=0.05)


@pytest.mark.parametrize("width", [16, 300])
def test_an_explanations_parts_add_up_to_the_log_odds_against_the_runner_up(width):
    engine = fed(Stream(small(width)), 1_200)
    for node in names(10):
        answer = ask(engine, node, explain=True, top_k=2)
        (first, second), why = answer["top"], answer["explanation"]
        assert why["against"] == second["label"]
        assert sum(why["parts"].values()) == pytest.approx(why["score"])
        odds = engine.probabilities(engine.graph.find([node]))[0]
        assert why["score"] == pytest.approx(np.diff(np.log(np.sort(odds)[-2:]))[0], abs=1e-3)
        assert {each["label"] for each in why["neighbors"]} <= {first["label"], second["label"]}


def test_an_explanation_credits_only_what_the_node_has():
    engine = fed(Stream(small(), "random"))
    engine.write(Event("nodes", ["alone"], dense_features(np.ones((1, 16)))))
    engine.write(
        Event("edges", others=["blank", *names(9)], edges=np.array([[0, n] for n in range(1, 10)], np.int32))
    )
    alone, blank = (ask(engine, node, explain=True)["explanation"] for node in ("alone", "blank"))
    assert alone["parts"]["neighbor_features"] == pytest.approx(0, abs=1e-4)
    assert alone["parts"]["neighbor_labels"] == 0
    assert alone["neighbors"] == []
    assert blank["parts"]["own_features"] == 0
    assert blank["neighbors"]


def test_the_work_for_a_label_does_not_grow_with_the_labels_so_far(small_samples):
    stream, engine, reads = Stream(synthetic(6_000, 4, edges=0), "random"), Engine(Settings()), [0]
    for batch in stream.batches(20):
        engine.write(batch.event)
        reads.append(engine.models.current.cache.reads)
    assert np.diff(reads).max() < 1_000


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("width", [16, 300])
def test_cuda_agrees_with_the_cpu(width):
    stream = Stream(small(width))
    on_cpu, on_cuda = (flushed(fed(stream, device=device), stream.dataset) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(on_cuda, on_cpu, atol=0.01)
