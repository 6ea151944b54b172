"""Predictions on arrival follow a shift in the arriving classes, and nothing else."""

import numpy as np
import pytest

from ocgl.evaluation.metrics import final_scores
from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.schema.event import Event
from ocgl.schema.features import dense_features
from ocgl.schema.settings import Settings

CLASSES = 6


class Shop:
    """Posts nodes whose features tell their class only about half of the time."""

    def __init__(self, shares=(1 / CLASSES,) * CLASSES, signal=1.2):
        self.signal = signal
        self.engine, self.rng, self.shares, self.sent = (
            Engine(Settings()),
            np.random.default_rng(0),
            shares,
            0,
        )
        self.post(np.arange(CLASSES))
        self.post(self.mixed(3_000), size=500)

    def mixed(self, count):
        return self.rng.choice(CLASSES, count, p=self.shares)

    def post(self, labels, is_sent=lambda label: True, size=20):
        """Post nodes, then the labels that `is_sent` selects. Return the probabilities on arrival and of a query."""
        arrived, asked = np.zeros((2, len(labels), CLASSES))
        for start in range(0, len(labels), size):
            part = labels[start : start + size]
            ids, self.sent = [str(self.sent + n) for n in range(len(part))], self.sent + len(part)
            features = dense_features(
                self.rng.normal(size=(len(part), CLASSES)) + self.signal * np.eye(CLASSES)[part]
            )
            reply = self.engine.write(Event("nodes", ids, features, args={"top_k": CLASSES}))
            query = self.engine.read(Event("predict", ids, args={"top_k": CLASSES}))
            for found, answers in ((arrived, reply), (asked, query)):
                for row, answer in enumerate(answers["predictions"], start):
                    for each in answer["top"]:
                        found[row, each["label"]] = each["probability"]
            self.engine.write(Event("labels", ids, labels=[c if is_sent(c) else None for c in part.tolist()]))
        return arrived, asked


def changed(arrived, asked):
    return abs(arrived - asked).max(1) > 1e-5


def test_arrivals_in_a_shift_are_more_often_right_and_stay_calibrated():
    shop, shifted = Shop(), np.tile([0, 1], 1_000) + np.repeat([0, 2], 1_000)
    arrived, asked = (final_scores(each, shifted) for each in shop.post(shifted))
    assert arrived["accuracy"] > asked["accuracy"] + 15
    assert arrived["calibration_error"] < 8


def test_without_a_shift_an_arrival_gets_what_a_query_gets():
    shop = Shop()
    assert changed(*shop.post(shop.mixed(2_000))).mean() < 0.02


def test_the_end_of_a_shift_is_noticed_without_labels():
    shop = Shop()
    assert changed(*shop.post(np.zeros(300, int)))[-100:].mean() > 0.9
    assert not changed(*shop.post(shop.mixed(200), is_sent=lambda label: False))[30:].any()


def test_a_batch_of_late_labels_of_one_class_is_no_shift():
    shop = Shop()
    old, first = shop.mixed(2_000), shop.sent
    shop.post(old, is_sent=lambda label: False, size=500)
    charged = [str(first + node) for node in np.flatnonzero(old[:1_400] == 0)]
    shop.engine.write(Event("labels", charged, labels=[0] * len(charged)))
    assert not changed(*shop.post(shop.mixed(100), is_sent=lambda label: False)).any()


def test_prompt_labels_for_a_rare_class_alone_are_no_shift():
    shop = Shop((0.01, *[0.198] * 5))
    assert changed(*shop.post(shop.mixed(3_000), is_sent=lambda label: label == 0)).mean() < 0.01


def test_a_shift_goes_on_after_a_checkpoint_and_ends_with_a_flush():
    shop = Shop()
    shop.post(np.zeros(300, int))
    shop.engine = snapshot.imported(Engine(), snapshot.exported(shop.engine))
    assert changed(*shop.post(np.zeros(5, int))).all()
    shop.engine.write(Event("flush"))
    assert not changed(*shop.post(np.zeros(5, int))).any()


@pytest.mark.parametrize("signal", [0, 0.5, 1.2])
def test_chargebacks_for_recent_nodes_of_a_quiet_graph_are_no_shift(signal):
    shop = Shop((0.03, *[0.194] * 5), signal)
    recent, first = shop.mixed(500), shop.sent
    shop.post(recent, is_sent=lambda label: False, size=500)
    charged = [str(first + node) for node in np.flatnonzero(recent == 0)]
    shop.engine.write(Event("labels", charged, labels=[0] * len(charged)))
    assert not changed(*shop.post(shop.mixed(50), is_sent=lambda label: False)).any()


@pytest.mark.parametrize("prompt", [[0], [0, 1, 2], [1, 2, 3, 4, 5]])
def test_common_classes_whose_labels_come_long_before_the_others_are_no_shift(prompt):
    shop = Shop(signal=0.2)
    arrived, asked = shop.post(shop.mixed(1_000), is_sent=lambda label: label in prompt)
    np.testing.assert_allclose(arrived.mean(0), asked.mean(0), rtol=0.2)


@pytest.mark.parametrize("size", [100, 1_000])
def test_a_history_sorted_by_label_does_not_pull_the_live_nodes_after_it(size):
    shop = Shop()
    shop.post(np.repeat(np.arange(CLASSES), 1_000), size=size)
    live = np.arange(20) % (CLASSES - 1)
    assert not changed(*shop.post(live, is_sent=lambda label: False, size=1)).any()
