"""With default settings, a graph recovers from drift, and takes nothing else for it."""

from dataclasses import replace

import numpy as np
import pytest

from ocgl.local import LocalGraph
from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.schema.event import Event
from ocgl.schema.features import dense_features
from ocgl.schema.settings import Settings

BEFORE = 3_000  # labels


class Shop:
    """A stream of orders whose amount, and with `linked` also whose card, says something about the class."""

    def __init__(
        self, classes=2, named=False, linked=False, delay=0, shares=None, signal=3.0, timed=False, **settings
    ):
        self.graph, self.rng = LocalGraph(device="cpu", **settings), np.random.default_rng(0)
        self.classes, self.named, self.linked, self.delay = classes, named, linked, delay
        self.shares, self.signal, self.timed = shares, signal, timed
        self.meaning, self.units = np.arange(classes), np.ones(3)
        self.labels, self.unsent = [], 0  # each order's label, and the first that has yet to be sent

    def swap(self):
        self.meaning[:2] = self.meaning[1], self.meaning[0]

    def post(self, count, size=100, only=None, labelled=True, source=None):
        """Post orders, and return the accuracy and the mean confidence of their predictions."""
        right, confidences = [], []
        for _ in range(count // size):
            kinds = self.rng.choice(only or self.classes, size, p=None if only else self.shares)
            rows = (self.rng.normal(size=(size, 3)) + 8 + np.outer(kinds, [self.signal, 0, 0])) * self.units
            cards = np.where(self.rng.random(size) < 0.7, kinds, self.rng.integers(self.classes, size=size))
            cards += self.classes * self.rng.integers(100, size=size)
            nodes = [
                {"id": len(self.labels) + place}
                | {"features": dict(zip(("amount", "age", "size"), row, strict=True)) if self.named else row}
                | ({"links": {"card": f"card:{cards[place]}"}} if self.linked else {})
                | ({"time": 60 * (len(self.labels) + place)} if self.timed else {})
                for place, row in enumerate(rows.tolist())
            ]
            self.labels += self.meaning[kinds].tolist()
            answers = self.graph.add(nodes)["predictions"]
            right += [
                each["label"] == label for each, label in zip(answers, self.labels[-size:], strict=True)
            ]
            confidences += [each["confidence"] or 0 for each in answers]
            due = range(self.unsent, len(self.labels) - self.delay)
            self.unsent += len(due)
            if labelled and due:
                self.label(due, source)
        return np.mean(right), np.mean(confidences)

    def label(self, orders, source=None):
        self.graph.label({order: self.labels[order] for order in orders}, source=source)

    @property
    def drift(self):
        return self.graph.status()["drift"]


def swapped(**kind):
    """Return a shop whose first two classes swapped their meaning 800 labels ago."""
    shop = Shop(**kind)
    shop.post(BEFORE, size=500)
    shop.swap()
    shop.post(800, source="later")
    return shop


KINDS = {
    "vectors": {},
    "two of six": {"classes": 6},
    "named, linked and late": {"named": True, "linked": True, "delay": 500, "learner": "closed-form"},
    "a blend with times": {"named": True, "linked": True, "timed": True},
    "a blend of many classes": {"classes": 4, "named": True},
    "a rare class": {"shares": [0.95, 0.05]},
    "a half-life": {"options": {"half_life": 5_000}},
}


@pytest.mark.parametrize("factor", [None, 100, 0.01], ids=["swap", "larger unit", "smaller unit"])
@pytest.mark.parametrize("kind", KINDS)
def test_accuracy_is_back_after_2000_labels_and_confidence_falls_meanwhile(kind, factor):
    shop, fresh = Shop(**KINDS[kind]), Shop(**KINDS[kind])
    shop.post(BEFORE - 500, size=500)
    _, confidence = shop.post(500)
    for each in (shop, fresh):
        if factor:
            each.units[0] = factor
        else:
            each.swap()
    shop.post(200 + shop.delay)
    accuracy, meanwhile = shop.post(100)
    assert meanwhile < confidence - 0.03 or meanwhile < accuracy + 0.05
    shop.post(1_700)
    fresh.post(2_000 + shop.delay, size=500)
    accuracy, confidence = shop.post(1_000, size=500)
    assert accuracy > fresh.post(1_000, size=500)[0] - 0.05
    assert confidence == pytest.approx(accuracy, abs=0.05)

    (change,) = shop.drift["changes"]
    assert change["position"] == pytest.approx(BEFORE, abs=100)
    if factor:
        assert (change["kind"], change["feature"]) == ("unit", "amount" if shop.named else 0)
        assert change["factor"] == pytest.approx(factor, rel=0.2)
    else:
        assert (change["kind"], sorted(change["classes"])) == ("meaning", [0, 1])


def test_only_the_swapped_classes_lose_their_old_labels_and_all_stay_stored():
    shop = swapped(classes=6)
    position = shop.drift["changes"][0]["position"]
    assert shop.drift["set_aside"] == np.count_nonzero(np.less(shop.labels[:position], 2))
    assert shop.graph.status()["labelled"] == len(shop.labels)
    assert [shop.graph.node(order)["label"] for order in range(50)] == shop.labels[:50]


def test_queries_do_not_take_the_swapped_classes_for_rare_and_explain_their_scores():
    shop = Shop(classes=4, signal=1.5)
    shop.post(20_000, size=5_000)
    shop.swap()
    shop.post(1_000)
    shop.post(1_000, size=1_000, labelled=False)
    answers = shop.graph.predict(range(21_000, 22_000), top_k=2, explain=True)["predictions"]
    assert np.mean([each["label"] < 2 for each in answers]) == pytest.approx(0.5, abs=0.06)
    for each in answers:
        first, second = (one["probability"] for one in each["top"])
        assert each["explanation"]["score"] == pytest.approx(np.log(first / second), abs=0.01)


def test_a_class_keeps_its_old_labels_until_it_has_new_ones():
    shop = Shop(classes=3)
    shop.post(BEFORE, size=500)
    shop.units[0] = 100
    shop.post(800, only=[0, 1])
    assert sorted(shop.drift["changes"][0]["classes"]) == [0, 1]
    assert shop.drift["set_aside"] == pytest.approx(BEFORE - shop.labels.count(2), abs=5)
    shop.post(1_000)
    assert shop.drift["set_aside"] == pytest.approx(BEFORE, abs=5)
    assert shop.post(500)[0] > 0.85


def test_labels_that_come_late_for_nodes_in_the_old_unit_are_set_aside_too():
    shop = Shop(named=True)
    shop.post(BEFORE, size=500)
    shop.post(1_000, size=500, labelled=False)
    shop.units[0] = 0.01
    for late in range(BEFORE, BEFORE + 1_000, 50):
        shop.post(100)
        shop.label(range(late, late + 50))
    assert shop.post(500)[0] > 0.9
    assert shop.drift["set_aside"] == BEFORE + 1_000
    assert shop.drift["changes"][0]["factor"] == pytest.approx(0.01, rel=0.1)


def test_a_revert_does_not_bring_back_a_label_that_was_set_aside():
    shop = swapped()
    drift = shop.drift
    shop.graph.label(dict.fromkeys(range(2_000), 0), source="wrong")
    shop.graph.revert("wrong")
    assert shop.drift == drift
    assert shop.post(200)[0] > 0.9


def test_a_flush_a_new_model_and_an_export_all_respect_the_change(tmp_path):
    shop = swapped(linked=True)
    drift = shop.drift
    shop.graph.save(tmp_path / "shop.ocgl")
    shop.graph = LocalGraph(device="cpu")
    shop.graph.restore(tmp_path / "shop.ocgl")
    for refit in (shop.graph.flush, lambda: shop.graph.configure(seed=1)):
        refit()
        assert shop.post(200, labelled=False)[0] > 0.9
        assert shop.drift == drift


def test_a_challenger_respects_the_change():
    shop = swapped(challenger={"seed": 1})
    shop.graph.promote()
    assert shop.post(200, labelled=False)[0] > 0.9


def test_a_corrected_old_label_counts_again():
    shop = swapped()
    before = shop.drift["set_aside"]
    shop.graph.label({0: 1 - shop.labels[0], 1: shop.labels[1]})
    assert shop.drift["set_aside"] == before - 1


@pytest.mark.parametrize("retraction", ["revert", "withdraw", "delete"])
def test_a_change_is_undone_when_the_labels_that_showed_it_are_retracted(retraction):
    shop, later = swapped(), range(BEFORE, BEFORE + 800)
    assert shop.drift["changes"]
    match retraction:
        case "revert":
            shop.graph.revert("later")
        case "withdraw":
            shop.graph.label(dict.fromkeys(later))
        case "delete":
            shop.graph.delete(list(later))
    shop.swap()
    assert shop.post(1_000)[0] > 0.9
    assert shop.drift == {"noticed": 1, "set_aside": 0, "changes": []}


def test_when_the_old_meaning_returns_so_do_the_old_labels():
    shop = swapped()
    shop.swap()
    shop.post(800)
    assert shop.post(500)[0] > 0.9
    assert shop.drift["set_aside"] == pytest.approx(800, abs=30)
    shop.graph.revert("later")
    assert shop.drift["set_aside"] == 0


def test_when_the_old_unit_returns_so_do_the_old_labels():
    shop = Shop()
    shop.post(BEFORE, size=500)
    for unit in (100, 1):
        shop.units[0] = unit
        shop.post(800)
    assert shop.post(500)[0] > 0.9
    assert (shop.drift["noticed"], shop.drift["set_aside"]) == (2, 800)


def test_a_change_stands_when_its_labels_expire():
    engine, rng = Engine(Settings(retention="2000s")), np.random.default_rng(0)
    for start in range(0, 6_000, 200):
        engine.write(batch(rng, start, swap=start >= 2_000), at=1e9 + start)
    assert len(engine.read(Event("status"))["drift"]["changes"]) == 1


def batch(rng, start, swap):
    labels = rng.integers(2, size=200)
    features = dense_features(rng.normal(size=(200, 2)) + 2 * labels[:, None])
    return Event("nodes", list(map(str, range(start, start + 200))), features, (labels ^ swap).tolist())


def test_an_engine_that_is_restored_at_every_entry_notices_the_same_change():
    steady, restored, rng = Engine(Settings()), Engine(Settings()), np.random.default_rng(0)
    for start in range(0, 6_000, 200):
        event = batch(rng, start, swap=start >= 5_000)
        assert restored.write(event, at=start) == steady.write(event, at=start)
        restored = snapshot.imported(Engine(), snapshot.exported(restored))
    assert restored.state.drift == steady.state.drift
    assert steady.state.drift.changes


@pytest.mark.parametrize(
    ("settings", "entry_format"),
    [({"learner": "slda"}, 2), ({"learner": "bare"}, 2), ({"options": {"refresh": 0}}, 2), ({}, 1)],
)
def test_the_papers_learners_and_old_entries_notice_nothing(settings, entry_format):
    engine, rng = Engine(Settings(**settings)), np.random.default_rng(0)
    for start in range(0, 2_400, 200):
        engine.write(replace(batch(rng, start, swap=start >= 1_600), format=entry_format))
    assert engine.read(Event("status"))["drift"]["noticed"] == 0


def classes_in_turn(shop):
    for only in ([0], [1], [2], [0], [1, 2], [1], [0]):
        shop.post(600, only=only)
    shop.post(1_000)


def alternating_bursts(shop):
    for burst in range(60):
        shop.post(60, size=20, only=[burst % 2])


def one_class_at_a_time(shop):
    for _ in range(3):
        shop.post(1_500, size=500, labelled=False)
        for label in range(shop.classes):
            shop.label(
                [order for order in range(shop.unsent - 1_500, shop.unsent) if shop.labels[order] == label]
            )


def only_mistakes(shop):
    for _ in range(8):
        shop.post(1_000, size=1_000, labelled=False)
        orders = range(shop.unsent - 1_000, shop.unsent)
        answers = shop.graph.predict(orders)["predictions"]
        shop.label(
            [
                order
                for order, each in zip(orders, answers, strict=True)
                if each["label"] != shop.labels[order]
            ]
        )


def a_small_wrong_batch(shop):
    shop.swap()
    shop.post(200)
    shop.swap()
    shop.post(1_500)


def stormy_days(shop):
    """A feature wanders from day to day, and on the days when it is far lower, the labels are random."""
    for day in range(12):
        shop.units[1], shop.signal = (0.1, 0.0) if day > 9 else (shop.rng.uniform(0.5, 1), 3.0)
        shop.post(400)


def a_useless_feature_changes_its_unit(shop):
    shop.units[1] = 2
    shop.post(1_500)


def one_class_changes_by_itself(shop):
    shop.signal = 0.0
    shop.post(1_500)


def an_older_history(shop):
    kinds = shop.rng.integers(2, size=1_000)
    rows = shop.rng.normal(size=(1_000, 3)) + 8 + np.outer(kinds, [shop.signal, 0, 0])
    shop.graph.add(range(10**6, 10**6 + 1_000), rows, labels=1 - kinds, times=np.full(1_000, 1e9))


@pytest.mark.parametrize(
    ("course", "kind"),
    [
        (classes_in_turn, {"classes": 3, "signal": 1.0}),
        (alternating_bursts, {"delay": 60, "signal": 1.0}),
        (one_class_at_a_time, {"shares": [0.9, 0.1], "signal": 1.0}),
        (only_mistakes, {"signal": 2.5}),
        (a_small_wrong_batch, {}),
        (a_small_wrong_batch, {"linked": True}),
        (alternating_bursts, {"delay": 60, "signal": 1.0, "named": True, "timed": True}),
        (a_useless_feature_changes_its_unit, {}),
        (stormy_days, {}),
        (one_class_changes_by_itself, {}),
        (an_older_history, {}),
    ],
)
def test_none_of_these_is_taken_for_drift(course, kind):
    shop = Shop(**kind)
    shop.post(BEFORE, size=500)
    course(shop)
    assert shop.drift["noticed"] == 0


def test_nor_are_100000_labels_of_classes_that_cannot_be_told_apart():
    engine, rng = Engine(Settings()), np.random.default_rng(0)
    for start in range(0, 100_000, 500):
        ids, features = list(map(str, range(start, start + 500))), dense_features(rng.normal(size=(500, 2)))
        engine.write(Event("nodes", ids, features, rng.integers(3, size=500).tolist()))
    assert engine.read(Event("status"))["drift"]["noticed"] == 0
