"""A change to the inputs that says nothing about the class must not hurt a learner that claims to tolerate it."""

from functools import cache

import numpy as np
import pytest

from ocgl.evaluation.metrics import final_scores
from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.learners import learner_class
from ocgl.schema.event import Event
from ocgl.schema.features import dense_features, named_features
from ocgl.schema.settings import Settings
from ocgl.schema.values import text_key
from tests.model.test_conformance import LEARNERS

BEFORE = 8_000  # labels
STEPS = {64: 16, 500: 109, 5_000: 500}  # the labels after the change at which to look, and a request's size
ASKED = 2_000
NUMBERS = {
    "a new number": lambda rng, count: {"new": rng.normal(40, 12, count)},
    "a new huge number": lambda rng, count: {"new": rng.lognormal(20, 1, count)},
    "a new tiny number": lambda rng, count: {"new": rng.normal(0, 1e-6, count)},
    "a constant varies": lambda rng, count: {"constant": rng.normal(7, 50, count)},
    "a feature disappears": lambda rng, count: {"useless": np.full(count, np.nan)},
}
CATEGORIES = {"a new category": 5, "a new category of many values": 5_000}
VALUES = {
    "a new short text": lambda rng: {text_key("note"): words(rng, 4)},
    "a new long text": lambda rng: {text_key("note"): words(rng, 100)},
    "new tags": lambda rng: {"tags": words(rng, 3).split()},
    "a new narrow vector": lambda rng: {"place": rng.normal(50, 20, 3).tolist()},
    "a new wide vector": lambda rng: {"embedding": rng.normal(0, 100, 128).tolist()},
}
NEIGHBORS = {"a device of its own": 10**9, "a shared device": 200}
CASES = [
    (spelling, linked, change)
    for spelling, changes in {
        "named": [*NUMBERS, *CATEGORIES, *VALUES, *NEIGHBORS],
        "text": ["a new long text", "a new wide vector"],
        "vector": [*NUMBERS, *NEIGHBORS],
        "embedding": ["a new number", "a new huge number", "a constant varies"],
    }.items()
    for linked in (False, True)
    for change in changes
]
CLAIMING = [name for name in LEARNERS if learner_class(name).tolerates_new_inputs]


def words(rng, count):
    """Return made-up words, some of which are far commoner than others."""
    return " ".join(f"{number * 7_919:x}" for number in (5_000 ** rng.random(count)).astype(int).tolist())


def orders(spelling, linked, change, start, count):
    """Return an event of orders, and their classes. The change has its own generator, so all else stays the same."""
    rng, other = np.random.default_rng([start, 0]), np.random.default_rng([start, 1])
    labels = rng.integers(2, size=count)
    # In vectors with cards the features say little, so that the prediction hangs on the neighbours.
    width, signal = {
        "named": (3, 1.0),
        "vector": (3, 0.4 if linked else 1.5),
        "embedding": (300, 0.14),
        "text": (3, 0.0),
    }[spelling]
    telling = rng.normal(size=(count, width)) + signal * labels[:, None]
    telling = telling / width**0.5 if spelling == "embedding" else 100 + 20 * telling
    columns = {
        "useless": rng.normal(size=count),
        "constant": np.full(count, 7.0),
        "new": np.full(count, np.nan),
    }
    columns |= NUMBERS[change](other, count) if change in NUMBERS else {}
    rows = np.column_stack([telling, *columns.values()])
    features = dense_features(rows)
    if spelling in ("named", "text"):
        shops = np.where(
            rng.random(count) < 0.5, 5 * labels + rng.integers(5, size=count), rng.integers(10, size=count)
        )
        records = [dict(zip(["a", "b", "c", *columns], row, strict=True)) for row in rows.tolist()]
        for record, shop, label in zip(records, shops.tolist(), labels, strict=True):
            record["shop"] = f"shop {shop}"
            if spelling == "text":  # two words that hint at the class, among others
                hints = np.where(rng.random(2) < 0.6, label, rng.integers(2, size=2)) + 2 * rng.integers(
                    20, size=2
                )
                record[text_key("title")] = f"{words(rng, 4)} item{hints[0]} item{hints[1]}"
            if change in VALUES:
                record |= VALUES[change](other)
            if change in CATEGORIES:
                record["browser"] = f"version {other.integers(CATEGORIES[change])}"
        features = named_features(records)
    cards = np.where(
        rng.random(count) < 0.6, labels + 2 * rng.integers(500, size=count), rng.integers(1_000, size=count)
    )
    neighbors = [f"card:{card}" for card in cards] if linked else []
    if change in NEIGHBORS:
        neighbors += [f"device:{device}" for device in other.integers(NEIGHBORS[change], size=count)]
    ends = np.arange(len(neighbors), dtype=np.int32)
    ids, edges = (
        [f"order-{n}" for n in range(start, start + count)],
        np.stack([ends % count, count + ends], 1),
    )
    return {"ids": ids, "features": features, "others": neighbors, "edges": edges}, labels


def send_labelled(engine, *stream, start, end, size):
    for first in range(start, end, size):
        nodes, labels = orders(*stream, first, min(size, end - first))
        engine.write(Event("nodes", **nodes, labels=labels.tolist()))
    assert engine.models.failure is None


def scores(engine, *stream):
    probabilities, truth = [], []
    for first in range(10**6, 10**6 + ASKED, 100):
        nodes, labels = orders(*stream, first, 100)
        answers = engine.read(Event("what-if", **nodes))["predictions"]
        probabilities += [each["confidence"] if each["label"] else 1 - each["confidence"] for each in answers]
        truth += labels.tolist()
    return final_scores(np.column_stack([np.subtract(1, probabilities), probabilities]), np.array(truth))


@cache
def flushed(name, spelling, linked):
    engine = Engine(Settings(learner=name))
    send_labelled(engine, spelling, linked, None, start=0, end=BEFORE, size=2_000)
    engine.write(Event("flush"))
    return list(snapshot.exported(engine))


@cache
def course(name, spelling, linked, change, quiet=False):
    """Return the scores at each of the `STEPS`. With `quiet`, the engine gets all the ticks that it wants."""
    engine, sent, found = snapshot.imported(Engine(), iter(flushed(name, spelling, linked))), 0, []
    for labels, size in STEPS.items():
        send_labelled(engine, spelling, linked, change, start=BEFORE + sent, end=BEFORE + labels, size=size)
        while quiet and (event := engine.wanted(engine.state.at)):
            engine.write(event)
        found.append(scores(engine, spelling, linked, change))
        sent = labels
    return found


def assert_harmless(changed, unchanged):
    for after, usual in zip(changed, unchanged, strict=True):
        assert usual["accuracy"] > 75
        assert after["accuracy"] > usual["accuracy"] - 2
        assert after["calibration_error"] < usual["calibration_error"] + 3


def test_the_default_learner_claims_it():
    assert Settings().learner in CLAIMING


@pytest.mark.parametrize(("spelling", "linked", "change"), CASES)
@pytest.mark.parametrize("name", CLAIMING)
def test_a_useless_change_costs_neither_accuracy_nor_calibration(name, spelling, linked, change):
    assert_harmless(course(name, spelling, linked, change), course(name, spelling, linked, None))


@pytest.mark.parametrize("change", ["a new huge number", "a shared device"])
@pytest.mark.parametrize("name", CLAIMING)
def test_nor_does_it_once_a_model_is_learned_anew_in_its_first_days(name, change):
    assert_harmless(*(course(name, "vector", True, each, quiet=True) for each in (change, None)))
