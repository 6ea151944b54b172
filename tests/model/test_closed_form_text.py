"""`closed-form` on a graph with text: the pace of its refit, its updates in chunks, and its checkpoints."""

import time

import numpy as np
import pytest

from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.learners.closed_form import row_encoder
from ocgl.schema.event import Event
from ocgl.schema.features import named_features
from ocgl.schema.settings import Settings

WORDS = ["apple", "river", "stone"]


def notes(start, count, classes=2):
    """Return an event of labelled nodes whose text begins with their class."""
    numbers = range(start, start + count)
    labels = [WORDS[number % classes] for number in numbers]
    texts = [{"note": f"{label} {number}"} for label, number in zip(labels, numbers, strict=True)]
    return Event("nodes", list(map(str, numbers)), named_features([None] * count, texts=texts), labels)


def predicted(engine, *ids):
    return [each["label"] for each in engine.read(Event("predict", ids))["predictions"]]


@pytest.fixture
def engine():
    engine = Engine(Settings(learner="closed-form"))
    engine.write(notes(0, 3_000))
    return engine


def test_queries_are_answered_between_the_chunks_of_an_update_that_brings_a_class(engine):
    model = engine.models.serving().learner.model
    for _ in engine.apply(engine.offset + 1, time.time(), notes(3_000, 900, classes=3)):
        assert predicted(engine, "0", "1") == WORDS[:2]
    assert engine.models.serving().learner.model is model
    assert predicted(engine, "3002") == ["stone"]


def test_the_classifier_is_replaced_once_the_labels_have_tripled(engine):
    learner, replaced_at = engine.models.serving().learner, []
    for start in range(3_000, 10_000, 1_000):
        model = learner.model
        engine.write(notes(start, 1_000))
        if learner.model is not model:
            replaced_at.append(start + 1_000)
    np.testing.assert_allclose(replaced_at, [9_000], atol=1_000)


def test_a_checkpoint_with_other_rows_is_learned_again(engine, monkeypatch):
    export = list(snapshot.exported(engine))
    monkeypatch.setitem(row_encoder._BLOCK_PROJECTIONS, "text", 32)
    snapshot.imported(copy := Engine(), export)
    assert copy.wanted(time.time()).op == "relearn"
    copy.write(Event("relearn"))
    copy.write(Event("flush"))
    assert predicted(copy, "0", "1") == WORDS[:2]
