"""The blend of `auto`'s two members. Stand-ins read their log-odds from the features, so each test sets their worth."""

import math

import numpy as np
import pytest
import torch

from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.learner import Learner
from ocgl.model.learners import learner_class
from ocgl.model.quality.blend import FEW_LABELS
from ocgl.schema.event import Event
from ocgl.schema.features import dense_features, named_features
from ocgl.schema.requests import parse
from ocgl.schema.settings import Settings

CLASSES = 8  # the most that a stand-in reads


class Reader(Learner):
    """Answers with the logits that a node has as its features, and counts what it is asked and taught."""

    start = 0  # the column of the first class

    def __init__(self, spec, options):
        super().__init__(spec, options)
        self.asked = self.taught = 0

    def logits(self, graph, nodes):
        self.asked += len(nodes)
        if not self.spec.named:
            return torch.zeros(len(nodes), graph.classes)
        return graph.rows(nodes)[:, [self.start + (graph.label(c) or 0) for c in range(graph.classes)]]

    def learn(self, graph, changes):
        self.taught += len(changes.labelled)
        yield

    def merge(self, old, new): ...

    def state_dict(self):
        return {}

    def load_state_dict(self, state): ...


class SecondReader(Reader):
    start = CLASSES


STAND_INS = {"closed-form": Reader, "boosted": SecondReader}


class Stream:
    """Sends nodes whose true logits are known, and gives each member a view of them."""

    def __init__(self, shares=(0.7, 0.3), learners=STAND_INS, **settings):
        self.learners = lambda name: learners.get(name) or learner_class(name)
        self.engine = Engine(Settings().changed({"learner": "auto"} | settings), learners=self.learners)
        self.rng, self.shares, self.sent = np.random.default_rng(0), np.array(shares), 0

    def draw(self, count, first, second, labels=None):
        """Return ids, features and labels. Each member is a function of two independent, calibrated evidences."""
        classes = len(self.shares)
        labels = self.rng.choice(classes, count, p=self.shares) if labels is None else np.array(labels)
        evidences = 1.2 * (self.rng.normal(size=(2, count, classes)) + 1.2 * np.eye(classes)[labels])
        rows = np.zeros((count, 2, CLASSES))
        for place, member in enumerate((first, second)):
            rows[:, place, :classes] = np.log(self.shares) + member(*evidences)
        self.sent += count
        ids = [str(number) for number in range(self.sent - count, self.sent)]
        return ids, named_features([{"first": a, "second": b} for a, b in rows.tolist()]), labels.tolist()

    def send(self, count, first, second, labels=None, size=250):
        for start in range(0, count, size):
            part = None if labels is None else labels[start : start + size]
            self.engine.write(Event("nodes", *self.draw(min(size, count - start), first, second, part)), 1)

    def status(self):
        return self.engine.read(Event("status"))

    def weights(self):
        return [member["weight"] for member in self.status()["members"]]

    def restore(self):
        self.engine = snapshot.imported(Engine(learners=self.learners), snapshot.exported(self.engine))

    def members(self):
        return [model.learner for model in self.engine.models.champion.serving]


def one(a, b):
    return a


def other(a, b):
    return b


def both(a, b):
    return a + b


def noise(a, b):
    return np.roll(b, 1, axis=0)


@pytest.mark.parametrize("shares", [(0.7, 0.3), (1 / 8,) * 8])
@pytest.mark.parametrize(
    ("first", "second", "right"),
    [(one, other, [1, 1]), (one, both, [0, 1]), (lambda a, b: 2 * a, noise, [0.5, 0])],
)
def test_the_weights_become_those_that_give_the_true_probabilities(shares, first, second, right):
    stream = Stream(shares)
    stream.send(7_000, first, second)
    assert stream.weights() == pytest.approx(right, abs=0.15)
    assert stream.status()["quality"]["recent"]["calibration_error"] < 0.03


def test_the_first_member_answers_alone_while_labels_are_few():
    blend, alone = Stream(), Stream(learner="closed-form")
    for stream in (blend, alone):
        stream.send(FEW_LABELS, one, other)
    query = Event("predict", ["1", "2", "3"])
    assert (blend.engine.read(query), blend.weights()) == (alone.engine.read(query), [1, 0])
    assert blend.members()[1].asked == 0


@pytest.mark.parametrize(("timed", "weights"), [(True, [0.3, 0.7]), (False, [0.94, 0.06])])
def test_a_loaded_history_leaves_the_starting_weights(timed, weights):
    stream = Stream()
    for start in range(0, 3_000, 1_000 if timed else 3_000):
        ids, features, labels = stream.draw(1_000 if timed else 3_000, one, noise)
        times = {"times": [1e9 + start] * len(ids), "label_times": [1.5e9] * len(ids)} if timed else {}
        stream.engine.write(Event("nodes", ids, features, labels, **times))
    stream.engine.write(Event("flush"))
    assert stream.weights() == weights


def test_the_weights_survive_a_flush_a_new_layout_and_a_restart():
    stream = Stream()
    stream.send(2_000, one, other)
    stream.engine.write(Event("tick"))
    weights, members = stream.weights(), stream.members()
    stream.engine.write(Event("nodes", ["new"], named_features([{"another": 1}])))
    stream.engine.write(Event("flush"))
    assert not set(members) & set(stream.members())
    stream.restore()
    assert stream.weights() == weights


@pytest.mark.parametrize("first_class", [0, 1])
def test_labels_that_come_for_one_class_at_a_time_leave_the_weights_alone(first_class):
    stream = Stream((0.9, 0.1))
    stream.send(4_000, one, other)
    learned = stream.weights()
    assert min(learned) > 0.7
    ids, features, labels = stream.draw(10_000, one, other)
    stream.engine.write(Event("nodes", ids, features))
    for label in (first_class, 1 - first_class):
        of_class = [node for node, each in zip(ids, labels, strict=True) if each == label]
        for start in range(0, min(len(of_class), 5_000), 250):
            part = of_class[start : start + 250]
            stream.engine.write(Event("labels", part, labels=[label] * len(part)))
            assert stream.weights() == pytest.approx(learned, abs=0.25)


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.2,) * 5])
def test_a_file_that_is_sorted_by_label_leaves_the_weights_near_their_start(shares):
    stream = Stream(shares)
    stream.send(7_000, one, one, np.arange(7_000) * len(shares) // 7_000)
    assert stream.weights() == pytest.approx([0.94, 0.06], abs=0.15)


@pytest.mark.parametrize("absurd", [-1e30, -1e3, -40])
def test_a_member_that_lacks_a_class_does_not_veto_it(absurd):
    stream = Stream((0.4, 0.4, 0.2))
    stream.send(3_000, one, both)
    assert stream.weights()[1] > 0.8
    row = {"first": [0, 0, 3] + [0] * 5, "second": [0, 0, absurd] + [0] * 5}
    (prediction,) = stream.engine.read(Event("what-if", ["x"], named_features([row])))["predictions"]
    assert (prediction["label"], prediction["confidence"] > 0.8) == (2, True)


def test_a_member_without_weight_becomes_dormant_and_can_come_back():
    stream = Stream()
    stream.send(5_000, both, noise)
    stream.restore()
    idle = stream.members()[1]
    assert (idle.dormant, stream.status()["members"][1]["dormant"]) == (True, True)
    stream.engine.read(Event("predict", ["1"]))
    assert idle.asked == 0
    stream.send(1_000, both, noise)
    assert 80 < idle.asked < 180
    stream.send(5_000, one, both)
    assert (idle.dormant, stream.weights()[1] > 0.1) == (False, True)


@pytest.mark.parametrize("timed", [False, True])
def test_label_shift_is_corrected_unless_the_leading_member_follows_it_itself(timed):
    stream = Stream()
    for number in range(12):
        count = 250 if number < 10 else 25
        ids, features, labels = stream.draw(count, one, both, None if number < 10 else [1] * count)
        stream.engine.write(
            Event("nodes", ids, features, labels, times=[number] * count if timed else ()), 99
        )
        stream.members()[0].prior = lambda: stream.engine.graph.classes.learned_sizes.astype(np.float32)
    ids, features, _ = stream.draw(1, lambda a, b: 0 * a, lambda a, b: 0 * a)
    (prediction,) = stream.engine.write(Event("nodes", ids, features), 99)["predictions"]
    assert prediction["label"] == (0 if timed else 1)


def test_a_dormant_closed_form_reads_fewer_rows():
    reads = []
    for dormant in (False, True):
        engine, rng = Engine(Settings(learner="closed-form")), np.random.default_rng(0)
        for number in range(20):
            ids = [f"{number}-{place}" for place in range(200)]
            engine.write(Event("nodes", ids, dense_features(rng.random((200, 4))), [0, 1] * 100))
            engine.models.current.learner.dormant = dormant
        reads.append(engine.models.current.cache.reads)
    assert reads[1] < 0.7 * reads[0]


@pytest.mark.parametrize("method", ["logits", "learn"])
@pytest.mark.parametrize("place", [0, 1])
def test_when_one_member_fails_the_other_goes_on(place, method):
    stream = Stream()
    stream.send(1_000, one, other)
    setattr(stream.members()[place], method, lambda *_: 1 / 0)
    reply = stream.engine.write(Event("nodes", *stream.draw(5, one, other)))
    assert all(prediction["confidence"] for prediction in reply["predictions"])
    stream.restore()
    stream.engine.write(Event("nodes", ["new"], named_features([{"another": 1}])))  # this takes a new model
    stream.engine.write(Event("flush"))
    failed, working = list(STAND_INS)[place], list(STAND_INS)[1 - place]
    assert stream.status()["members"] == [{"learner": working, "weight": 1, "dormant": False}]
    assert f"member {failed} failed (ZeroDivisionError" in stream.status()["error"]
    stream.engine.write(Event("settings", args={"settings": stream.engine.settings.model_dump()}))
    assert (len(stream.members()), stream.status()["error"]) == (2, None)


def test_a_first_typed_link_only_adds_a_member_and_the_last_takes_it_away():
    stream = Stream()
    ids = [str(number) for number in range(3_000)]
    stream.engine.write(Event("nodes", ids, dense_features(np.ones((3_000, 2))), [0, 1] * 1_500))
    (first,) = stream.members()
    stream.engine.write(parse("edges", b'{"edges": [["1", "card:1", "card"]]}'))
    assert (stream.members(), 0 < stream.status()["relearning"] < 1) == ([first], True)
    while event := stream.engine.wanted(0):
        stream.engine.write(event)
    assert (stream.members()[0], [member.taught for member in stream.members()]) == (first, [3_000, 3_000])
    stream.engine.write(Event("delete", ["card:1"]))
    assert stream.members() == [first]


def test_a_switch_from_closed_form_keeps_its_model_and_options_also_across_a_restart():
    stream = Stream(learners={"boosted": SecondReader}, learner="closed-form", options={"half_life": 900})
    stream.send(3_000, one, other, size=1_000)
    settings = stream.engine.settings.changed({"learner": "auto"})
    assert "warning" not in stream.engine.write(Event("settings", args={"settings": settings.model_dump()}))
    stream.restore()
    (first,) = stream.members()
    while stream.engine.models.relearning:
        stream.engine.write(Event("tick"))
    assert (stream.members()[0], first.options.half_life, len(stream.members())) == (first, 900, 2)


@pytest.mark.parametrize("sharpness", [1, 0.5])
def test_the_parts_of_an_explanation_add_up_to_the_blended_log_odds(sharpness):
    stream = Stream((0.4, 0.3, 0.3), learners={"boosted": SecondReader})
    stream.send(2_000, one, lambda a, b: np.roll(a, 1, axis=0), size=500)
    stream.engine.models.champion.blend.fitted = np.array([0.5, 0.6])
    stream.engine.models.track_record.calibration.sharpness = sharpness
    query = Event("predict", [str(number) for number in range(30)], args={"explain": True, "top_k": 2})
    for prediction in stream.engine.read(query)["predictions"]:
        explanation, (best, second) = prediction["explanation"], prediction["top"]
        assert explanation["against"] == second["label"]
        assert explanation["score"] == pytest.approx(
            math.log(best["probability"] / second["probability"]), abs=1e-3
        )
        assert sum(explanation["parts"].values()) == pytest.approx(explanation["score"])
        assert explanation["parts"]["trees"]


def test_a_run_that_is_resumed_again_and_again_has_the_same_weights():
    unbroken, resumed = Stream((0.2,) * 5), Stream((0.2,) * 5)
    for step in range(8):
        for stream in (unbroken, resumed):
            stream.send(300, one, other, size=70)
            stream.engine.write(Event("delete", [str(200 * step + number) for number in range(50)]), 1)
        resumed.restore()
    assert resumed.status() == unbroken.status()
