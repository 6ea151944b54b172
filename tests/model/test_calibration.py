"""The confidence falls and rises with how often recent predictions on arrival were right."""

import numpy as np
import pandas as pd
import pytest

from ocgl.local import LocalGraph


class Shop:
    """A long, flushed stream, on which the model is right nine times in ten."""

    def __init__(self, rare=0.5):
        self.graph, self.rng, self.rare, self.sent = LocalGraph(), np.random.default_rng(0), rare, 0
        self.post(10_000, size=5_000)
        self.graph.flush()

    def draw(self, count):
        classes = 1 * (self.rng.random(count) < self.rare)
        return self.rng.normal(size=(count, 3)) + 1.5 * classes[:, None], classes

    def post(self, count, size=50, noise=0.0, labelled=True):
        """Post nodes, and return each one's confidence and whether it was right. A share `noise` get random labels."""
        confidences, right = [], []
        for _ in range(count // size):
            rows, classes = self.draw(size)
            self.labels = np.where(self.rng.random(size) < noise, self.draw(size)[1], classes)
            self.ids, self.sent = np.arange(self.sent, self.sent + size), self.sent + size
            answers = self.graph.add(self.ids, rows, labels=self.labels if labelled else None)["predictions"]
            confidences += [each["confidence"] for each in answers]
            right += [each["label"] == label for each, label in zip(answers, self.labels, strict=True)]
        return np.array(confidences), np.array(right)

    def sharpness(self):
        return self.graph._engine.models.track_record.calibration.sharpness


def test_confidence_falls_while_recent_answers_are_wrong_and_returns_afterwards():
    shop = Shop()
    confidences, right = (each[1_000:] for each in shop.post(2_000, noise=0.6))
    assert right.mean() < 0.72
    assert confidences.mean() == pytest.approx(right.mean(), abs=0.06)
    confidences, right = (each[2_000:] for each in shop.post(3_000))
    assert confidences.mean() == pytest.approx(right.mean(), abs=0.06)


def test_a_query_is_as_cautious_keeps_its_class_and_explains_its_own_score(tmp_path):
    shop = Shop()
    shop.post(500, noise=1)
    shop.graph.save(tmp_path / "shop.ocgl")
    shop.graph = LocalGraph()
    shop.graph.restore(tmp_path / "shop.ocgl")
    cautious = shop.graph.predict(range(100), explain=True)["predictions"]
    for each in cautious:
        why = each["explanation"]
        assert why["score"] == pytest.approx(np.log(each["confidence"] / (1 - each["confidence"])), abs=1e-3)
        assert sum(why["parts"].values()) == pytest.approx(why["score"])
    shop.graph._engine.models.track_record.calibration.sharpness = 1
    plain = shop.graph.predict(range(100))["predictions"]
    assert [each["label"] for each in cautious] == [each["label"] for each in plain]
    assert (
        np.mean([each["confidence"] for each in cautious])
        < np.mean([each["confidence"] for each in plain]) - 0.1
    )


def test_corrections_alone_leave_the_confidence_as_it_is():
    shop = Shop()
    shop.post(1_000, size=1_000, labelled=False)
    answers = sorted(shop.graph.predict(shop.ids)["predictions"], key=lambda each: -each["confidence"])
    shop.graph.label({each["id"]: 1 - each["label"] for each in answers[:40]})
    assert shop.sharpness() == 1


def test_reverted_labels_no_longer_lower_the_confidence():
    shop = Shop()
    shop.post(500, size=500, noise=1, labelled=False)
    shop.graph.label(shop.ids, shop.labels, source="shuffled")
    assert shop.sharpness() < 1
    shop.graph.revert("shuffled")
    assert shop.sharpness() == 1


def test_a_flush_forgets_the_record():
    shop = Shop()
    shop.post(500, noise=1)
    assert shop.sharpness() < 1
    shop.graph.flush()
    assert shop.sharpness() == 1


def test_a_model_that_is_right_keeps_its_confidence_even_when_labels_come_one_class_at_a_time():
    shop = Shop(rare=0.05)
    for _ in range(5):
        shop.post(1_000, size=1_000, labelled=False)
        for label in (1, 0):
            shop.graph.label(dict.fromkeys(shop.ids[shop.labels == label].tolist(), label))
            assert shop.sharpness() == 1


def test_on_real_flights_high_scores_are_as_often_right_as_they_say(data):
    """It takes the whole table, since one morning's weather gives dozens of flights the same score and outcome."""
    if not (path := data.parent / "tables" / "flights.csv.gz").exists():
        pytest.skip("there is no folder of real tables beside OCGL_DATA")
    table, graph, scores = pd.read_csv(path), LocalGraph(learner="closed-form"), []
    links, unsent = ["carrier", "origin", "destination", "service", "plane"], table[:0]
    for start in range(0, len(table), 20):
        part = table[start : start + 20]
        known = unsent["label_time"] <= part["time"].iloc[0]
        if known.any():
            graph.label(unsent["id"][known], unsent["label"][known])
        unsent = pd.concat([unsent[~known], part])
        edges = [
            (node, f"{link}:{end}") for link in links for node, end in part[["id", link]].dropna().to_numpy()
        ]
        answers = graph.add(part.drop(columns=[*links, "label", "label_time"]), edges=edges)["predictions"]
        scores += [each["confidence"] or 0 if each["label"] == "late" else 0 for each in answers]
    scores, late = np.array(scores), (table["label"] == "late").to_numpy()
    assert np.count_nonzero(scores >= 0.6) > 100
    assert late[scores >= 0.6].mean() == pytest.approx(scores[scores >= 0.6].mean(), abs=0.1)
    assert np.count_nonzero(~late[scores >= 0.8]) <= 5 + 0.25 * np.count_nonzero(scores >= 0.8)
