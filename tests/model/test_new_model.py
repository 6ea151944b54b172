"""A new model and the index for alerts are built over many entries, none of which works through the whole graph."""

import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import orjson
import pytest

from ocgl.model.engine import flushes, role, watching
from ocgl.model.engine.engine import Engine
from ocgl.model.engine.slices import run_to_end
from ocgl.model.graph.narrowed import NarrowedEdges
from ocgl.model.graph.timelines import Timelines
from ocgl.model.learners.boosted import forest
from ocgl.model.learners.boosted.fit import Fit
from ocgl.model.learners.closed_form import learner as closed_form
from ocgl.model.learners.closed_form.ensemble import Ensemble
from ocgl.schema.event import Event
from ocgl.schema.requests import parse
from ocgl.schema.settings import Settings
from tests.model.test_flush import copy_of, ids, log, tick

PAGE, SAMPLE, INDEXED = 64, 128, 256
WATCH = {"label": "fraud", "above": 0.5}


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    """Make a small graph take as many steps as a large one."""
    monkeypatch.setattr(role, "CATCH_UP_LABELS", PAGE)
    monkeypatch.setattr(closed_form, "SAMPLE", SAMPLE)
    monkeypatch.setattr(watching, "_INDEXED_PER_STEP", INDEXED)
    monkeypatch.setattr(flushes, "_FEW_LABELS", PAGE)


@pytest.fixture
def work(monkeypatch):
    """Count the nodes that are read or indexed, the edges that are copied, and the steps that are replayed."""
    counts = Counter()

    def count(name, owner, method, place):
        original = getattr(owner, method)
        monkeypatch.setattr(
            owner, method, lambda *args: counts.update({name: len(args[place])}) or original(*args)
        )

    count("read", Ensemble, "add", 2)
    count("indexed", Timelines, "_update", 1)
    count("copied", NarrowedEdges, "follow", 1)
    count("replayed", Fit, "_take", 2)
    return counts


def orders(start, end, labelled=True, **features):
    """Orders of which each five share a card. One card in four is stolen, and half of those show in the amount."""
    rng, nodes = np.random.default_rng(start), []
    for number in range(start, end):
        card = number // 5
        nodes.append(
            {
                "id": number,
                "time": number,
                "features": {"amount": rng.normal() + 6 * (card % 8 == 1), **features},
                "links": {"card": f"card:{card}", "shop": f"shop:{number % 7}"},
                "label": ("fraud" if card % 8 < 2 else "ok") if labelled else None,
            }
        )
    return parse("nodes", orjson.dumps({"nodes": nodes}))


def loaded(count, **settings):
    engine = Engine(Settings(**settings))
    engine.write(orders(0, count), at=0)
    return engine


def change(engine, **settings):
    return Event("settings", args={"settings": engine.settings.changed(settings).model_dump()})


def answers(engine, role=None):
    nodes = np.flatnonzero(engine.graph.sent)
    return (role or engine.models.champion).probabilities(nodes, len(nodes))


def heaviest_entries(engine, first, work, pending):
    """Apply an entry and then ticks while work is pending. Return the most work of each kind that one of them did."""
    heaviest, event = Counter(), first
    while event or pending():
        work.clear()
        log(engine, event) if event else tick(engine)
        run_to_end(engine.work_ahead())
        heaviest, event = heaviest | work, None
    return heaviest


@pytest.mark.parametrize("count", [3_000, 9_000])
@pytest.mark.parametrize("cause", ["challenger", "learner", "feature"])
def test_no_entry_does_more_for_a_new_model_on_a_larger_graph(cause, count, work):
    engine = loaded(count, learner="closed-form")
    first = {
        "challenger": change(engine, challenger={"learner": "auto", "ignore": ["shop"]}),
        "learner": change(engine, learner="auto", seed=1),
        "feature": orders(count, count + 1, **{f"number-{place}": 1 for place in range(40)}),
    }[cause]
    heaviest = heaviest_entries(engine, first, work, lambda: engine.models.relearning)
    assert PAGE <= heaviest["read"] < 4 * SAMPLE
    if cause != "feature":
        assert 0 < heaviest["indexed"] <= 16 * PAGE
        assert 0 < heaviest["replayed"] <= 512
    assert (heaviest["copied"] > 0) == (cause == "challenger")
    assert heaviest["copied"] <= 2 * 16 * PAGE  # the two members work on the same copy


def test_the_old_model_answers_until_the_new_one_is_fitted_to_every_label():
    engine = loaded(3_000)
    old, before = engine.models.champion.serving, answers(engine)
    log(engine, change(engine, seed=1, ignore=["shop"]))
    progress = []
    while engine.models.relearning:
        assert engine.models.champion.serving == old
        progress.append(engine.read(Event("status"))["relearning"])
        tick(engine)
    assert progress == sorted(progress) and progress[0] == 0 and progress[-1] > 0.8
    linear, trees = (model.learner.model for model in engine.models.champion.serving)
    assert linear.counts.tolist() == engine.graph.classes.learned_sizes.tolist()
    assert trees.forest and trees.sizes.sum() == 3_000
    assert np.mean(answers(engine).argmax(1) == before.argmax(1)) > 0.99


@pytest.mark.parametrize("ending", ["ticks", "flush", "format 1"])
def test_a_first_fit_is_finished_even_if_the_labels_that_would_pay_for_it_are_deleted(ending):
    engine = loaded(3_000)
    log(engine, change(engine, seed=1))
    while not engine.models.champion.progress:
        tick(engine)
    new = engine.models.champion.successors
    log(engine, Event("delete", ids(range(2_400, 3_000))))
    if ending == "flush":
        log(engine, Event("flush"))
    while engine.models.relearning:
        log(engine, Event("tick", format=1)) if ending == "format 1" else tick(engine)
        assert not (ending == "format 1" and engine.urgent)
    assert engine.models.champion.serving == new
    assert new[0].learner.model.counts.sum() == 2_400
    assert new[1].learner.model.forest


def test_no_write_waits_for_the_forest_of_a_model_that_does_not_serve_yet(monkeypatch):
    engine, count = loaded(2_000, learner="closed-form"), 2_000
    may_grow, grown = threading.Event(), forest.grown
    monkeypatch.setattr(forest, "grown", lambda *args: may_grow.wait(60) and grown(*args))
    log(engine, change(engine, learner="boosted"))
    (new,) = engine.models.champion.successors
    while new.cursor is not None:
        log(engine, orders(count, count := count + 200))
    log(engine, orders(count, count + 200))
    assert new.learner.busy() and engine.models.relearning and engine.wanted(0) is None
    may_grow.set()
    tick(engine)
    assert engine.models.champion.serving == [new] and new.learner.model.forest


def test_a_replica_that_is_restored_at_any_stage_gives_the_same_answers():
    engine = loaded(3_000, learner="closed-form")
    entries = [change(engine, challenger={"learner": "auto", "ignore": ["shop"]})]
    log(engine, entries[0])
    replicas, step = {}, 0
    while engine.models.relearning:
        model = engine.models.challenger.successors[-1]
        stage = "indexing" if model.unindexed else "overdue" if model.overdue() else "learning"
        if stage not in replicas:
            run_to_end(engine.work_ahead())
            replicas[stage] = copy_of(engine), len(entries)
        entries.append(tick(engine))
        step += 1
        for event in (orders(3_000 + step, 3_001 + step), Event("delete", ids([3_000 - 97 * step]))):
            log(engine, event)
            entries.append(event)
    assert len(replicas) == 3
    for replica, applied in replicas.values():
        for event in entries[applied:]:
            log(replica, event)
        assert np.array_equal(
            answers(replica, replica.models.challenger), answers(engine, engine.models.challenger)
        )


def test_an_entry_of_format_1_leaves_no_index_to_ticks():
    engine = loaded(3_000, learner="closed-form")
    log(engine, replace(change(engine, learner="boosted", watch=WATCH), format=1))
    assert engine.models.champion.progress > 0
    assert not engine.urgent


def test_the_alerts_and_all_the_trees_share_one_index(work):
    engine = loaded(3_000)
    first = change(engine, watch=WATCH, challenger={"seed": 1})
    assert not heaviest_entries(engine, first, work, lambda: engine.models.relearning)["indexed"]
    assert len(engine.graph.timelines) == 1


def alerted(engine):
    return sorted(alert["id"] for alert in engine.read(Event("alerts"))["alerts"])


def test_labels_that_come_while_the_index_is_built_raise_the_same_alerts_a_little_later(work):
    engine = loaded(3_000, learner="closed-form")
    engine.write(orders(3_000, 3_200, labelled=False), at=0)
    engine.write(Event("delete", ["4"]), at=0)  # an order on a stolen card, which will arrive again
    engine.write(Event("flush"), at=0)
    at_once, watch = copy_of(engine), change(engine, watch=WATCH)
    # The cards of these orders look harmless, and those of the last two will again.
    stolen = (3_010, 3_050, 3_090, 3_130)
    writes = [Event("labels", ids(range(first, first + 3)), labels=["fraud"] * 3) for first in stolen]
    undoing = [
        Event("delete", ids(range(3_090, 3_093))),
        Event("labels", ids(range(3_130, 3_133)), labels=["ok"] * 3),
    ]
    for event in (watch, *writes[:2]):
        at_once.write(event, at=0)
    for event in (watch, *writes, *undoing, orders(4, 5, labelled=False)):
        assert heaviest_entries(engine, event, work, lambda: False)["indexed"] <= INDEXED
    assert alerted(engine) == ["4"]  # an arrival needs no index
    restored = copy_of(engine)
    assert 0 < heaviest_entries(engine, None, work, lambda: engine.urgent)["indexed"] < 2 * INDEXED
    assert not heaviest_entries(restored, None, work, lambda: restored.urgent)["indexed"]
    assert restored.read(Event("alerts")) == engine.read(Event("alerts"))
    assert alerted(engine) == [*alerted(at_once), "4"] == ["3013", "3014", "3053", "3054", "4"]
