"""A flush does its work in the ticks that follow it, and other entries are applied between those."""

import threading
from dataclasses import replace

import numpy as np
import orjson
import pytest

from ocgl.model.engine import flushes, snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.engine.slices import run_to_end
from ocgl.model.learners.boosted import forest
from ocgl.model.learners.closed_form import ensemble, neighborhood
from ocgl.model.learners.closed_form import learner as closed_form
from ocgl.schema.event import Event
from ocgl.schema.features import dense_features
from ocgl.schema.requests import parse
from ocgl.schema.settings import Settings
from tests.processes import wait_until

NODES = 900
FLUSH = Event("flush")


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    """Make a small graph take as many steps as a large one, in its reading as well as in its solve."""
    monkeypatch.setattr(flushes, "_FEW_LABELS", 100)
    for name, size in {"FLUSH_SAMPLE": 600, "_FLUSH_STEP": 64, "_FLUSH_SLICES": 1}.items():
        monkeypatch.setattr(closed_form, name, size)


def orders(start, end, named, label=lambda number: number % 2):
    """Labelled nodes whose amount, card and, with `named`, note all tell their class."""
    rng, nodes = np.random.default_rng(start), []
    for number in range(start, end):
        amount, card = rng.normal() + 3 * (number % 2), f"card:{number % 40}"
        node = {"id": number, "label": label(number), "time": number}
        if named:
            node |= {
                "features": {"amount": amount},
                "links": {"card": card},
                "text": {"note": f"n{number % 6}"},
            }
        else:
            node |= {"features": [amount, rng.normal()], "neighbors": [card]}
        nodes.append(node)
    return parse("nodes", orjson.dumps({"nodes": nodes}))


def loaded(named):
    engine = Engine(Settings())
    engine.write(orders(0, NODES, named), at=0)
    return engine


def log(engine, event):
    """Apply an entry as a worker does."""
    run_to_end(engine.apply(engine.offset + 1, 0, event))
    assert engine.models.failure is None


def tick(engine):
    event = wait_until(lambda: engine.wanted(0), pause=0.001)
    log(engine, event)
    return event


def ticks_until_flushed(engine):
    count = 0
    while engine.flushes.pending:
        tick(engine)
        count += 1
    return count


def ids(numbers):
    return list(map(str, numbers))


def answers(engine):
    return engine.probabilities(engine.graph.find(ids(range(NODES // 2, NODES))))


def copy_of(engine):
    return snapshot.imported(Engine(), snapshot.exported(engine))


@pytest.mark.parametrize("named", [False, True])
def test_the_ticks_give_the_model_that_an_old_entry_gives_at_once(named):
    gradual = loaded(named)
    old, before = copy_of(gradual), answers(gradual)
    log(old, replace(FLUSH, format=1))
    assert not old.flushes.pending
    log(gradual, FLUSH)
    assert np.array_equal(answers(gradual), before)
    assert ticks_until_flushed(gradual) > 10
    assert np.array_equal(answers(gradual), answers(old))
    assert not np.array_equal(answers(gradual), before)


def churn(step, named):
    """Arrivals, deletions, corrections, withdrawals and new features, of which many hit the flush's sample."""
    first = 20 * step % 400
    return [
        orders(NODES + 10 * step, NODES + 10 * step + 10, named),
        Event("delete", ids(range(first, first + 4))),
        Event("labels", ids([first + 5, first + 6]), labels=[None, 1]),
        replace(orders(first + 7, first + 9, named), times=()),
    ]


def new_classes(step, named):
    return [orders(NODES + step, NODES + step + 1, named, label=lambda _: f"new-{step}")]


def merged_classes(step, named):
    return [Event("classes", args={"rename": {f"new-{step - 1}": 0}}), *new_classes(step, named)]


def other_models(step, named):
    settings = Settings(seed=step // 8, challenger={"learner": "closed-form"} if step % 4 else None)
    return [Event("settings", args={"settings": settings.model_dump()})] if step < 12 else []


@pytest.mark.parametrize(
    ("writes", "named"), [(churn, True), (new_classes, False), (merged_classes, True), (other_models, False)]
)
def test_a_flush_ends_whatever_is_written_between_its_steps(writes, named, monkeypatch):
    engine, step = loaded(named), 0
    replica = copy_of(engine)
    entries = [FLUSH]
    log(engine, FLUSH)
    while engine.flushes.pending:
        entries += [tick(engine), *(between := writes(step := step + 1, named))]
        for event in between:
            log(engine, event)
        assert step < 100
    numbers = [engine.graph.classes.numbers[str(number % 2)] for number in range(NODES // 2, NODES)]
    nodes = engine.graph.find(ids(range(NODES // 2, NODES)))
    assert np.mean(run_to_end(engine.models.current.probabilities(nodes, NODES)).argmax(1) == numbers) > 0.95
    assert not any(model.learner.flushing for model in engine.models.champion.models)
    if writes is churn:  # how long a replica waits for its threads must not matter
        monkeypatch.setattr(ensemble, "_SLOW_TO_SOLVE", 0)
        for event in entries:
            log(replica, event)
        assert np.array_equal(answers(replica), answers(engine))


def test_labels_that_come_during_the_solve_are_in_the_new_classifier():
    engine, count = loaded(named=False), NODES
    learner = engine.models.current.learner
    log(engine, FLUSH)
    while engine.flushes.pending:
        log(engine, orders(count, count := count + 3, named=False))
        tick(engine)
    assert learner.model.counts.sum() == count


def test_deleting_the_whole_graph_during_the_solve_is_no_failure():
    engine = loaded(named=False)
    log(engine, FLUSH)
    while engine.models.current.learner._disturbed is None:
        tick(engine)
    log(engine, Event("delete", ids(range(2, NODES))))
    ticks_until_flushed(engine)
    assert np.isfinite(engine.probabilities(engine.graph.find(["0", "1"]))).all()


def test_a_flush_during_another_gets_a_run_of_its_own_which_a_checkpoint_remembers():
    engine = loaded(named=False)
    log(engine, FLUSH)
    for _ in range(3):
        tick(engine)
    log(engine, Event("delete", ids(range(200))))
    log(engine, FLUSH)
    second = engine.offset
    while engine.flushes.running:
        assert engine.flushes.unfinished_from == 2
        tick(engine)
    restored, clean = copy_of(engine), copy_of(engine)
    assert restored.flushes.unfinished_from == second
    clean.write(FLUSH, at=0)
    for each in (engine, restored):
        ticks_until_flushed(each)
        assert np.array_equal(answers(each), answers(clean))


def test_single_arrivals_do_not_wait_for_a_forest_and_a_tick_lets_it_take_over(monkeypatch):
    engine, count = Engine(Settings(learner="boosted")), 1_100
    engine.write(orders(0, count, named=True), at=0)
    learner, may_grow, grown = engine.models.current.learner, threading.Event(), forest.grown
    monkeypatch.setattr(forest, "grown", lambda *args: may_grow.wait(60) and grown(*args))
    old = learner.model
    while not engine.urgent:
        assert count < 1_400
        log(engine, orders(count, count := count + 1, named=True))
    log(engine, orders(count, count + 1, named=True))
    assert learner.model is old
    assert engine.wanted(0) is None
    restored = copy_of(engine)
    may_grow.set()
    log(restored, tick(engine))
    assert learner.model is not old
    assert not engine.urgent
    assert np.array_equal(answers(restored), answers(engine))


def test_a_new_model_fills_its_cache_in_short_slices_and_without_copying_it_again(monkeypatch):
    monkeypatch.setattr(neighborhood, "_LOADED_AT_ONCE", 50)
    engine, misses, capacities = loaded(named=False), [0], set()
    for _ in engine.apply(engine.offset + 1, 0, Event("relearn")):
        for model in engine.models.champion.successors:
            misses.append(model.cache.misses)
            capacities.add(len(model.cache.rows))
    assert misses[-1] == NODES
    assert np.diff(misses).max() <= 50
    assert len(capacities - {1}) == 1


def test_drift_is_refitted_between_the_later_writes():
    engine, rng, during = Engine(Settings()), np.random.default_rng(0), 0
    for start in range(0, 5_000, 100):
        labels = rng.integers(2, size=100)
        features = dense_features(rng.normal(size=(100, 2)) + 3 * labels[:, None])
        log(
            engine,
            Event("nodes", ids(range(start, start + 100)), features, (labels ^ (start >= 2_000)).tolist()),
        )
        if engine.flushes.pending:
            during += 1
            tick(engine)
            tick(engine)
    assert during > 2
    assert not engine.flushes.pending
    assert engine.state.drift.noticed == 1
    (answer,) = engine.read(Event("what-if", ["new"], dense_features([[3, 3]])))["predictions"]
    assert (answer["label"], answer["confidence"] > 0.9) == (0, True)
