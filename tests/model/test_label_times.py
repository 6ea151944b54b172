"""Labels' times and sources: which label stands, how it is dated, what a revert gives back, and what is scored."""

import itertools

import numpy as np
import pytest

from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.engine.slices import run_to_end
from ocgl.schema.event import Event
from ocgl.schema.settings import Settings
from tests.model.test_links import node, restored, status, write

DAY, START, NOW = 86_400, 1_600_000_000, 1_700_000_000


def graph(**settings):
    engine = Engine(Settings(**settings))
    write(engine, "nodes", NOW, nodes=[{"id": name, "features": [1], "time": START} for name in "ab"])
    return engine


def label(engine, given, day=None, source=None, name="a"):
    timed = {} if day is None else {"time": START + day * DAY}
    sourced = {"source": source} if source else {}
    write(engine, "labels", NOW, labels=[{"id": name, "label": given, **timed}], **sourced)


def revert(engine, source):
    return write(engine, "labels/revert", NOW, source=source)["reverted"]


def held(engine, name="a"):
    """Return a node's label, its time in days from the start, and its source."""
    stored = node(engine, name)
    return (
        stored["label"],
        stored["label_time"] and round((stored["label_time"] - START) / DAY),
        stored["label_source"],
    )


@pytest.mark.parametrize("last", ["x", None])
def test_the_latest_label_or_withdrawal_stands_in_any_order(last):
    for order in itertools.permutations([("x", 1), ("y", 2), (last, 3)]):
        apart, together = graph(), graph()
        for given, day in order * 2:
            label(apart, given, day)
        write(
            together,
            "labels",
            NOW,
            labels=[{"id": "a", "label": c, "time": START + d * DAY} for c, d in order],
        )
        assert held(apart) == held(together) == (last, last and 3, None)
        assert status(apart)["classes"] == ([last] if last else [])


def test_a_label_without_a_time_applies_and_outlasts_a_second_delivery():
    engine = graph()
    label(engine, "x", 50)
    write(engine, "nodes", NOW, nodes=[{"id": "c", "time": START + 7 * DAY}, {"id": "card", "kind": "card"}])
    engine = restored(engine)
    label(engine, "y")
    assert held(engine) == ("y", 7, None)
    engine = restored(engine)
    label(engine, "x", 50)
    assert held(engine) == ("y", 7, None)
    label(engine, "x", 51)
    assert held(engine) == ("x", 51, None)


def test_labels_are_dated_just_after_a_node_and_never_in_the_future():
    engine = graph()
    write(
        engine,
        "nodes",
        NOW,
        nodes=[{"id": "c", "time": START + DAY, "label": "x"}, {"id": "d", "time": NOW + DAY}],
    )
    label(engine, "x")
    assert 0 < node(engine, "c")["label_time"] - (START + DAY) < 0.001
    assert node(engine, "a")["label_time"] == NOW
    view, nodes = engine.models.serving().view, engine.graph.find(["a", "b", "unknown"])
    np.testing.assert_array_equal(view.label_times(nodes), [NOW, np.nan, np.nan])
    np.testing.assert_array_equal(view.times(nodes), [START, START, np.nan])
    assert view.has_time(nodes).tolist() == [True, True, False]


def test_any_label_that_is_sent_beats_a_default_one():
    engine = graph(default_label={"label": "ok", "after": "10d"})
    write(engine, "nodes", NOW, nodes=[{"id": number, "time": START + 30 * DAY} for number in range(15)])
    assert held(engine) == ("ok", 10, "default")
    label(engine, "fraud", 2, "bank")
    label(engine, "ok", 2, "bank", "b")
    assert (held(engine), held(engine, "b")) == (("fraud", 2, "bank"), ("ok", 2, "bank"))
    assert revert(engine, "bank") == 2
    assert held(engine) == held(engine, "b") == ("ok", 10, "default")
    assert engine.models.serving().view.defaulted(engine.graph.find(["a", "0"])).tolist() == [True, False]
    engine.write(Event("settings", args={"settings": {}}), NOW)
    assert (revert(engine, "default"), status(engine)["labelled"]) == (2, 0)


def test_a_revert_goes_back_one_step_and_a_repeat_is_none():
    engine = graph()
    label(engine, 7, 1, "first")
    label(engine, "x", 1, name="b")
    for _ in range(2):
        label(engine, "x", 2, "second")
        label(engine, "x", None, "second", "b")
    engine = restored(engine)
    assert (revert(engine, "first"), revert(engine, "second"), revert(engine, "second")) == (0, 1, 0)
    assert (held(engine), held(engine, "b")) == ((7, 1, "first"), ("x", 1, None))
    label(engine, None, None, "third")
    assert (revert(engine, "third"), held(engine)) == (1, (7, 1, "first"))
    assert (revert(engine, "first"), held(engine)) == (1, (None, None, None))


@pytest.mark.parametrize("rename", [{"x": "new"}, {"x": "y", "y": "x"}, {"x": "z"}, {"x": "y"}, {"z": "x"}])
def test_earlier_labels_follow_renames_even_when_no_node_has_them(rename):
    engine = graph()
    for name, given in zip("ab", "xy", strict=True):
        label(engine, given, name=name)
        label(engine, "z", None, "mistake", name)
    assert engine.state.schema().classes == set("xyz")
    parts, since = run_to_end(snapshot.save(engine)), engine.offset
    assert not write(engine, "classes", NOW, rename=rename)["unknown"]
    parts |= run_to_end(snapshot.save(engine, since))
    records, engine = engine.records.unsaved, Engine()
    engine.records.unsaved = records
    run_to_end(snapshot.load(engine, parts))
    revert(engine, "mistake")
    assert [held(engine, name)[0] for name in "ab"] == [rename.get(given, given) for given in "xy"]


def test_a_checkpoint_keeps_no_source_or_label_that_nothing_uses():
    engine = graph()
    for name, step in itertools.product("ab", range(3)):
        label(engine, f"secret-label-{step}", None, f"secret-source-{step}", name)
    label(engine, "public")
    write(engine, "delete", NOW, nodes=["b"])
    assert b"secret" not in b"".join(run_to_end(snapshot.save(engine)).values())


def history(delay, at):
    """Load 200 days of nodes, one a request, each with a label that became known `delay` days later."""
    engine, rng = Engine(Settings()), np.random.default_rng(0)
    for day in range(200):
        time = START + day * DAY
        one = {"id": day, "features": [rng.normal() + day % 2], "time": time, "label": day % 2}
        write(engine, "nodes", at(time), nodes=[one | {"label_time": time + delay * DAY}])
    return engine


def test_predictions_made_with_labels_from_their_future_are_not_scored():
    honest, hindsight = history(0.5, lambda _: NOW), restored(history(60, lambda _: NOW))
    assert status(honest)["quality"]["overall"]["scored"] == 199
    assert any(honest.models.track_record.calibration.likelihoods)
    write(hindsight, "classes", NOW, rename={"0": 1})
    quality = status(hindsight)["quality"]
    assert (quality["overall"]["scored"], quality["label_delay"]["median"]) == (0, 60 * DAY)
    assert (quality["hindsight"], status(honest)["quality"]["hindsight"]) == (199, 0)
    assert not any(hindsight.models.track_record.calibration.likelihoods)
    write(hindsight, "nodes", NOW, nodes=[{"id": "live", "features": [1], "label": 1}])
    assert status(hindsight)["accuracy"] == 1


def test_a_live_node_is_scored_though_a_later_label_overtook_it():
    engine = graph()
    write(engine, "labels", NOW, labels=[{"id": "a", "label": "x", "time": NOW - 1}])
    write(engine, "nodes", NOW, nodes=[{"id": "c", "features": [1], "time": NOW - 30, "label": "x"}])
    assert status(engine)["quality"]["overall"]["scored"] == 1


def test_text_comes_back_as_sent_and_apart_from_the_features():
    engine, note = Engine(Settings()), "  Malmo\u0308\u00a0北京 "
    nodes = [
        {"id": "a", "features": {"note": 1, "tags": ["x"]}, "text": {"note": note}},
        {"id": "b", "text": {"title": "t"}},
    ]
    write(engine, "nodes", nodes=nodes)
    assert (node(engine, "a")["features"], node(engine, "a")["text"]) == (
        nodes[0]["features"],
        {"note": note},
    )
    assert (node(engine, "b")["features"], node(engine, "b")["text"]) == (None, {"title": "t"})
    assert status(engine)["features"] == {
        "note": "number",
        "tags": "tags",
        "note (text)": "text",
        "title": "text",
    }
