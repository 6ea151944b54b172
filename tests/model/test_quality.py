"""The live quality figures agree with those computed from every prediction and label."""

from collections import Counter

import numpy as np
import pytest
from sklearn import metrics

from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.quality.live import WINDOW, LiveQuality
from ocgl.schema.event import Event
from ocgl.schema.features import dense_features
from ocgl.schema.parameters import ReviewParameters
from ocgl.schema.settings import Settings


class Stream:
    """An engine, with a plain record of every prediction that it served and every label that it was sent."""

    def __init__(self, shares, signal=1.5):
        self.engine, self.rng = Engine(Settings()), np.random.default_rng(0)
        self.shares, self.signal, self.now = shares, signal, 1e9
        self.served, self.truth, self.labels = {}, {}, {}

    def write(self, *args, **named):
        return self.engine.write(Event(*args, **named), self.now)

    def arrive(self, count):
        ids = [str(len(self.truth) + i) for i in range(count)]
        classes = self.rng.choice(len(self.shares), count, p=self.shares)
        rows = self.rng.normal(size=(count, 4)) + self.signal * np.eye(4)[classes]
        predictions = self.write("nodes", ids, dense_features(rows))["predictions"]
        self.truth |= dict(zip(ids, ["abcd"[c] for c in classes], strict=True))
        self.served |= {one["id"]: one for one in predictions if one["label"] is not None}
        return ids

    def label(self, ids, labels=None):
        labels = labels or [self.truth[node] for node in ids]
        self.write("labels", ids, labels=labels)
        self.labels |= dict(zip(ids, labels, strict=True))

    def run(self, batches, size=200):
        for _ in range(batches):
            self.label(self.arrive(size))
        return self

    def outcomes(self, window):
        ids = [node for node in self.labels if node in self.served][-WINDOW if window == "recent" else 0 :]
        ids = [node for node in ids if self.labels[node] is not None]
        columns = [
            (self.labels[node], self.served[node]["label"], self.served[node]["confidence"]) for node in ids
        ]
        return map(np.array, zip(*columns, strict=True))

    def quality(self):
        return self.engine.read(Event("status"))["quality"]

    def check(self):
        quality = self.quality()
        for window in ("recent", "overall"):
            true, served, _ = self.outcomes(window)
            figures, names = quality[window], [one["label"] for one in quality["classes"]]
            assert figures["scored"] == len(true)
            assert figures["accuracy"] == pytest.approx(metrics.accuracy_score(true, served))
            assert figures["balanced_accuracy"] == pytest.approx(
                metrics.balanced_accuracy_score(true, served)
            )
            expected = metrics.precision_recall_fscore_support(true, served, labels=names, zero_division=0)
            for name, column in (("precision", 0), ("recall", 1), ("scored", 3)):
                found = [one[window][name] or 0 for one in quality["classes"]]
                assert found == pytest.approx(expected[column].tolist())
        return quality


def test_late_labels_corrections_and_withdrawals_give_the_oracles_figures():
    stream = Stream([0.5, 0.3, 0.2]).run(30)
    stream.check()
    changed = [str(node) for node in stream.rng.choice(6_000, 900, replace=False)]  # in the window and out
    stream.label(changed, stream.rng.choice(["a", "b", "c", None], 900).tolist())
    assert stream.check()["recent"]["scored"] < WINDOW


def test_a_rare_class_is_ranked_and_calibrated_as_by_the_exact_formulas():
    stream = Stream([0.97, 0.03]).run(35)
    quality = stream.check()
    assert quality["positive"] == "b"
    for window in ("recent", "overall"):
        true, served, confidence = stream.outcomes(window)
        score, figures = np.where(served == "b", confidence, 1 - confidence), quality[window]
        assert figures["roc_auc"] == pytest.approx(metrics.roc_auc_score(true == "b", score), abs=0.005)
        exact = metrics.average_precision_score(true == "b", score)
        assert figures["average_precision"] == pytest.approx(exact, abs=0.02)
        gaps = np.bincount(np.minimum(confidence * 10, 9).astype(int), (true == served) - confidence)
        assert figures["calibration_error"] == pytest.approx(np.abs(gaps).sum() / len(true), abs=0.002)
        assert figures["balanced_accuracy"] < 0.8 < 0.95 < figures["accuracy"]


def test_merging_two_classes_forgives_their_confusion():
    stream = Stream([0.4, 0.3, 0.3]).run(5)
    before = stream.quality()["overall"]["accuracy"]
    stream.write("classes", args={"rename": {"c": "b"}})
    for node, label in stream.labels.items():
        stream.labels[node] = label.replace("c", "b")
    for prediction in stream.served.values():
        prediction["label"] = prediction["label"].replace("c", "b")
    assert stream.check()["overall"]["accuracy"] > before
    stream.label(list(stream.labels)[::3], ["a"] * 334)
    stream.check()


def test_deleted_nodes_keep_their_outcomes_and_a_new_class_inherits_none():
    stream = Stream([0.4, 0.3, 0.3]).run(3)
    before = stream.quality()["overall"]
    stream.write("delete", [node for node, label in stream.labels.items() if label == "c"])
    stream.write("labels", ["unseen"], labels=["z"])
    quality = stream.quality()
    assert (quality["overall"]["scored"], quality["overall"]["accuracy"]) == (400, before["accuracy"])
    (new,) = [one for one in quality["classes"] if one["label"] == "z"]
    assert new["overall"] == new["recent"] == {"scored": 0, "recall": None, "precision": None}
    assert new["best_held_back"] is None


def test_repeats_and_labels_that_came_first_are_not_scored():
    stream = Stream([0.5, 0.5]).run(2)
    stream.label(list(stream.labels))
    stream.write("labels", ["early"], labels=["a"])
    stream.write("nodes", ["early"], dense_features(np.ones((1, 4))))
    assert stream.check()["overall"]["scored"] == 200


def test_a_prediction_without_a_confidence_counts_only_for_accuracy():
    stream = Stream([0.5, 0.5])
    stream.label(stream.arrive(1), ["a"])
    ids = stream.arrive(10)
    stream.label(ids, ["a", "b"] * 5)
    overall = stream.quality()["overall"]
    assert (overall["accuracy"], overall["calibration_error"], overall["roc_auc"]) == (0.5, None, None)


def test_the_delay_runs_from_a_nodes_time_to_its_label():
    stream = Stream([0.5, 0.5]).run(1)
    ids = stream.arrive(100)
    for part, seconds in ((ids[:80], 60), (ids[80:], 3_540)):
        stream.now += seconds
        stream.label(part)
    assert stream.quality()["label_delay"] == {"median": 60, "p90": 3_600}


def test_forgetting_shows_against_the_best_held_back_accuracy():
    stream = Stream([0.5, 0.5], signal=6).run(2)
    stream.write("flush")
    stream.signal = 0
    stream.run(6).write("flush")
    for one in stream.quality()["classes"]:
        assert one["held_back"] < 0.85 < 0.95 < one["best_held_back"]


def test_the_history_stays_short_and_adds_up():
    stream = Stream([0.5, 0.5]).run(12, 400)
    history = stream.engine.read(Event("history"))
    scored, accuracies = ([point[name] for point in history["points"]] for name in ("scored", "accuracy"))
    assert 64 <= len(scored) <= 128
    assert (history["arrived"], scored[-1]) == (4_800, 4_400)
    mean = np.average(accuracies, weights=np.diff(scored, prepend=0))
    assert mean == pytest.approx(stream.quality()["overall"]["accuracy"])


def test_a_restored_engine_goes_on_with_the_same_figures():
    unbroken, resumed = (Stream([0.6, 0.4]).run(3) for _ in range(2))
    resumed.engine = snapshot.imported(Engine(), snapshot.exported(resumed.engine))
    for stream in (unbroken, resumed):
        stream.run(3).label(["300"], ["b"])
        stream.arrive(50)
    assert resumed.quality() == unbroken.quality()
    for query in (Event("history"), Event("review", args=ReviewParameters().event_args())):
        assert resumed.engine.read(query) == unbroken.engine.read(query)


def test_a_hubs_neighborhood_is_bounded_and_has_only_real_edges():
    engine, rng = Engine(Settings()), np.random.default_rng(0)
    edges = np.concatenate([[[0, node] for node in range(1, 2_000)], rng.integers(2_000, size=(20_000, 2))])
    engine.write(Event("edges", others=[str(node) for node in range(2_000)], edges=edges.astype(np.int32)))
    found = engine.read(Event("neighborhood", ["0"]))
    ids, hops = ([node[name] for node in found["nodes"]] for name in ("id", "hops"))
    assert found["nodes"][0] == {"id": "0", "label": None, "hops": 0, "degree": 1_999}
    assert hops.count(1) == 30 < hops.count(2) <= 90
    real = set(map(frozenset, edges.astype(str).tolist()))
    assert {frozenset((ids[a], ids[b])) for a, b in found["edges"]} <= real


@pytest.mark.parametrize("stray", ["B", "typo"])
def test_a_mistyped_label_leaves_the_rare_classs_figures_standing(stray):
    stream = Stream([0.9, 0.1]).run(10)
    before = stream.quality()["overall"]["average_precision"]
    ids = stream.arrive(30 if stray == "B" else 3)
    stream.label(ids, [stray] * len(ids))
    quality = stream.quality()
    assert (len(quality["classes"]), quality["positive"]) == (3, "b")
    assert quality["overall"]["average_precision"] == pytest.approx(before, abs=0.02)


def test_the_rarest_of_several_classes_is_ranked_as_by_its_exact_probabilities():
    stream = Stream([0.8, 0.15, 0.05], signal=2).run(2)
    stream.engine.models.track_record.quality = LiveQuality()
    scores, truth = [], []
    for _ in range(10):
        classes = stream.rng.choice(3, 400, p=stream.shares)
        ids = [f"later {len(truth) + n}" for n in range(400)]
        rows = dense_features(stream.rng.normal(size=(400, 4)) + 2 * np.eye(4)[classes])
        for each in stream.write("nodes", ids, rows, args={"top_k": 3})["predictions"]:
            scores += [share["probability"] for share in each["top"] if share["label"] == "c"]
        truth += list(classes == 2)
        stream.label(ids, ["abc"[c] for c in classes])
    quality = stream.quality()
    assert quality["positive"] == "c"
    for window in ("recent", "overall"):
        exact = metrics.average_precision_score(truth, scores)
        assert quality[window]["average_precision"] == pytest.approx(exact, abs=0.02)
        assert quality[window]["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, scores), abs=0.005)


@pytest.mark.parametrize("shares", [[0.9, 0.1], [0.7, 0.2, 0.1]])
def test_thresholds_and_confusions_are_those_of_the_served_predictions(shares):
    stream = Stream(shares).run(2)
    stream.engine.models.track_record.quality = LiveQuality()
    assert stream.quality()["thresholds"] == {"probability": [], "confidence": []}
    classes, rare = stream.rng.choice(len(shares), 2_000, p=shares), "abc"[len(shares) - 1]
    ids, truth = [f"later {n}" for n in range(2_000)], np.array(list("abc"))[classes]
    rows = dense_features(stream.rng.normal(size=(2_000, 4)) + 1.5 * np.eye(4)[classes])
    served = stream.write("nodes", ids, rows, args={"top_k": 3})["predictions"]
    stream.label(ids, truth.tolist())
    predicted, confidence = (np.array([one[name] for one in served]) for name in ("label", "confidence"))
    risk = np.array([top["probability"] for one in served for top in one["top"] if top["label"] == rare])

    quality = stream.quality()
    for name, scores, hits in (
        ("probability", risk, truth == rare),
        ("confidence", confidence, truth == predicted),
    ):
        assert {0.2, 0.5, 0.9} < {entry["above"] for entry in quality["thresholds"][name]}
        for entry in quality["thresholds"][name]:
            past = scores > entry["above"]
            exact = past.mean(), hits[past].mean() if past.any() else None, past[hits].mean()
            assert (entry["share"], entry["precision"], entry["recall"]) == pytest.approx(exact, abs=0.002)
    mistakes = Counter(pair for pair in zip(truth, predicted, strict=True) if pair[0] != pair[1])
    assert {(one["label"], one["predicted"]): one["count"] for one in quality["confusions"]} == mistakes
    assert [one["count"] for one in quality["confusions"]] == sorted(mistakes.values(), reverse=True)


def test_the_watched_class_takes_the_place_of_the_rarest():
    stream = Stream([0.6, 0.3, 0.1], signal=3)
    stream.engine = Engine(Settings(watch={"label": "b", "above": 0.5}))
    stream.run(4)
    stream.engine = snapshot.imported(Engine(), snapshot.exported(stream.engine))
    quality = stream.quality()
    (half,) = (entry for entry in quality["thresholds"]["probability"] if entry["above"] == 0.5)
    assert (quality["positive"], half["share"]) == ("b", pytest.approx(0.3, abs=0.06))
    stream.write("classes", args={"rename": {"b": "z"}})
    assert stream.quality()["positive"] == "z"
    stream.write("settings", args={"settings": Settings().model_dump()})
    assert stream.quality()["positive"] == "c"
