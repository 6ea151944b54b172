"""Entities, merges, the spelling of labels, and the features that a graph is committed to."""

import json

import numpy as np
import pytest

from ocgl.model.engine.engine import Engine
from ocgl.model.learners.closed_form.learner import ClosedForm
from ocgl.schema import limits
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.graph_schema import admit
from ocgl.schema.requests import parse
from ocgl.schema.settings import Settings
from tests.model.test_holding import configure, copied
from tests.model.test_years import DAY, NOW, label, send, tick_until_idle

AGING = Settings(retention="10d", default_label={"label": "ok", "after": "2d"})


def node(engine, name):
    return engine.read(Event("node", [name]))


def status(engine):
    return engine.read(Event("status"))


def days(engine, first, last, nodes=lambda day: []):
    """Run through these days, sending each one's nodes."""
    for day in range(first, last):
        engine.write(Event("tick"), NOW + day * DAY)
        send(engine, "nodes", NOW + day * DAY, nodes=nodes(day))
        tick_until_idle(engine, NOW + day * DAY)


@pytest.mark.parametrize("card", [{"kind": "card", "features": [1]}, None])
def test_an_entity_gets_no_default_label_and_lives_while_it_has_edges(card):
    engine = Engine(AGING)
    send(engine, "nodes", nodes=[{"id": "card"} | card] if card else [])
    send(engine, "edges", edges=[["card", "bank"]])
    days(engine, 0, 30, lambda day: [{"id": day, "features": [2], "neighbors": ["card"]}])
    engine = copied(engine)
    assert [node(engine, "card")[name] for name in ("kind", "label", "degree")] == [card and "card", None, 12]
    send(engine, "delete", NOW + 29 * DAY, edges=[["card", "bank"]])
    days(engine, 30, 41)
    assert not engine.graph.numbers


def test_an_entity_without_edges_stays_until_it_is_past_the_retention():
    engine = Engine(AGING)
    send(engine, "nodes", nodes=[{"id": "order", "neighbors": ["card"]}])
    send(engine, "labels", NOW + 5 * DAY, labels=[{"id": "card", "label": "stolen"}])
    days(engine, 6, 15)
    assert list(engine.graph.numbers) == ["card"]
    days(engine, 15, 17)
    assert not engine.graph.numbers


def test_entities_without_times_leave_the_clock_in_a_history():
    engine = Engine(AGING)
    send(engine, "nodes", nodes=[{"id": i, "features": [1], "time": NOW - 100 * DAY} for i in range(20)])
    send(engine, "nodes", nodes=[{"id": f"card-{i}", "kind": "card"} for i in range(20)])
    assert [status(engine)[name] for name in ("clock", "held", "labelled")] == [NOW - 100 * DAY, 0, 0]


def test_a_kind_takes_back_a_default_label_and_no_other():
    engine = Engine(AGING)
    send(engine, "nodes", nodes=[{"id": name, "features": [1]} for name in "ab"])
    days(engine, 1, 4)
    send(engine, "labels", NOW + 4 * DAY, labels=[{"id": "b", "label": "ok"}])
    send(engine, "nodes", NOW + 4 * DAY, nodes=[{"id": name, "kind": "card"} for name in "ab"])
    assert (label(engine, "a"), label(engine, "b")) == (None, "ok")


def test_kinds_that_no_node_has_are_freed():
    engine = Engine(Settings())
    send(engine, "nodes", nodes=[{"id": i, "kind": f"k{i}"} for i in range(limits.KINDS)])
    more = Event("nodes", ["x", "y"], kinds=["card", "seller"])
    with pytest.raises(Refused, match="1,000 kinds"):
        admit(engine.state.schema(), more)
    send(engine, "delete", nodes=[3, 4])
    admit(engine.state.schema(), more)
    engine.write(more)
    assert [node(engine, name)["kind"] for name in ("x", "y", "5")] == ["card", "seller", "k5"]


def test_only_new_features_renew_a_node_and_only_one_without_a_time():
    engine = Engine(Settings())
    send(engine, "nodes", nodes=[{"id": i, "features": [1]} for i in "ab"] + [{"id": "c", "time": NOW}])
    again = [{"id": "a", "features": [2]}, {"id": "b", "features": [1]}, {"id": "c", "features": [2]}]
    send(engine := copied(engine), "nodes", NOW + DAY, nodes=again)
    assert [node(engine, name)["time"] for name in "abc"] == [NOW + DAY, NOW, NOW]


@pytest.mark.parametrize(("day", "expected"), [(1, "ok"), (3, None)])
def test_the_default_label_does_not_undo_a_withdrawal_that_came_after_it_was_due(day, expected):
    engine = Engine(AGING)
    send(engine, "nodes", nodes=[{"id": "a", "features": [1], "label": "fraud"}])
    send(engine, "labels", NOW + day * DAY, labels=[{"id": "a", "label": None}])
    days(engine := copied(engine), day, 5)
    assert label(engine, "a") == expected


def test_a_reply_names_the_nodes_that_were_past_the_retention():
    engine = Engine(AGING)
    assert "expired" not in send(engine, "nodes", nodes=[{"id": i} for i in range(20)])
    reply = send(engine, "nodes", nodes=[{"id": "old", "time": NOW - 11 * DAY}, {"id": "new"}])
    assert (reply["expired"], status(engine)["nodes"]) == (["old"], 21)


def test_a_merge_updates_keeps_and_removes_features():
    engine = Engine(Settings())
    send(engine, "nodes", nodes=[{"id": i, "features": {"a": 1, "b": "x", "c": True}} for i in "pqr"])
    updates = [("p", {"a": 2}), ("p", {"b": None, "d": 0.5}), ("q", dict.fromkeys("abc")), ("s", {"a": 3})]
    send(engine, "nodes", merge=True, nodes=[{"id": i, "features": row} for i, row in updates])
    expected = [{"a": 2, "c": True, "d": 0.5}, None, {"a": 1, "b": "x", "c": True}, {"a": 3}]
    assert [node(engine, name)["features"] for name in "pqrs"] == expected
    stored = dict(engine.records.unsaved)
    send(engine, "nodes", merge=True, nodes=[{"id": "r", "features": {"a": 1.0, "z": None}}])
    assert engine.records.unsaved == stored


def test_a_merge_replaces_a_vector_and_never_outgrows_a_request(monkeypatch):
    vectors, named = Engine(Settings()), Engine(Settings())
    monkeypatch.setattr(limits, "BODY_BYTES", 100)
    for vector, name in (([1, 2], "a"), ([None, 3], "b")):
        send(vectors, "nodes", merge=True, nodes=[{"id": "x", "features": vector}])
        reply = send(named, "nodes", merge=True, nodes=[{"id": "x", "features": {name: "-" * 60}}])
    assert node(vectors, "x")["features"] == [None, 3]
    assert list(node(named, "x")["features"]) == ["a"]
    assert "'x' keeps its features" in reply["warning"]


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("empty", [{}, [], {"a": None}])
def test_empty_features_fix_nothing_and_replace_no_vector(empty, merge):
    engine = Engine(Settings())
    for features in (empty, [1, 2], empty):
        send(engine, "nodes", merge=merge, nodes=[{"id": "x", "features": features}])
    assert node(engine, "x")["features"] == [1, 2]


def featureless(labels, **more):
    engine = Engine(Settings(), **more)
    send(
        engine,
        "nodes",
        nodes=[{"id": i, "neighbors": [f"hub-{i % 2}"], "label": i % 2} for i in range(labels)],
    )
    return engine


@pytest.mark.parametrize("features", [{"a": 1}, {"ab": "x"}, [1, 2, 3]])
def test_a_featureless_graph_learns_on_with_its_first_features(features):
    engine = featureless(1_200)
    first = [{"id": "x", "features": features, "neighbors": ["hub-1"]}]
    supposed = engine.read(parse("predict", json.dumps({"nodes": first}).encode()))
    for reply in (supposed, send(engine, "nodes", nodes=first)):
        assert reply["predictions"][0]["label"] == 1
    assert status(engine)["error"] is None


def test_a_failure_is_in_the_checkpoint_and_ends_when_a_successor_takes_over():
    class Fragile(ClosedForm):
        def learn(self, graph, changes):
            if changes.offset == 3 and self.spec.seed == 0:
                raise MemoryError
            yield from super().learn(graph, changes)

    engine = featureless(3_000, learners=lambda name: Fragile)
    engine.write(Event("settings", args={"settings": {"seed": 1}}), NOW)
    send(engine, "labels", labels=[{"id": 0, "label": 1}])
    restored = copied(engine)
    for each in (engine, restored):
        assert "MemoryError" in status(each)["error"]
        tick_until_idle(each)
        assert status(each)["error"] is None


@pytest.mark.parametrize("junk", [[1], [1, 2, 3], {"a": "text"}])
@pytest.mark.parametrize("real", [[5, 6], {"a": 5}])
def test_deleted_junk_fixes_no_width_type_or_spelling(junk, real):
    engine = featureless(1_200)
    send(engine, "nodes", nodes=[{"id": "junk", "features": junk}])
    tick_until_idle(engine)
    send(engine, "delete", nodes=["junk"])
    send(engine, "nodes", nodes=[{"id": "x", "features": real, "neighbors": ["hub-1"]}])
    tick_until_idle(engine)
    stored = node(engine, "x")
    assert (stored["features"], stored["prediction"]["label"], status(engine)["error"]) == (real, 1, None)


def labelled_nodes(name, count=1_500, first=0):
    """Nodes whose feature of this name tells their class."""
    noise = np.random.default_rng(first).normal(size=(count, 2)).tolist()
    return [
        {"id": first + i, "features": {name: x + 6 * (i % 2), "noise": y}, "label": i % 2}
        for i, (x, y) in enumerate(noise)
    ]


def test_freed_names_shrink_the_model_and_the_others_keep_their_meaning():
    engine = Engine(Settings())
    send(engine, "nodes", nodes=[{"id": "junk", "features": {f"a{i}": 1 for i in range(60)}}])
    send(engine, "nodes", nodes=labelled_nodes("signal"))
    send(engine, "flush")
    for op, body in (("delete", {"nodes": ["junk"]}), ("flush", {})):
        send(engine, op, **body)
        engine = copied(engine)
        predictions = engine.read(Event("predict", list(map(str, range(100)))))["predictions"]
        assert np.mean([each["label"] == i % 2 for i, each in enumerate(predictions)]) > 0.95
    assert (list(status(engine)["features"]), engine.models.serving().learner.spec.width) == (
        ["noise", "signal"],
        16,
    )


def test_no_model_reads_a_new_name_in_the_column_of_a_freed_one():
    engine = Engine(Settings())
    send(engine, "nodes", nodes=labelled_nodes("n0"))
    retired = engine.state.layout.columns["n0"]
    send(engine, "nodes", merge=True, nodes=[{"id": i, "features": {"n0": None}} for i in range(1_500)])
    first = engine.models.serving()
    for number in range(20):
        send(engine, "nodes", nodes=[{"id": "x", "features": {f"n{number}": 1}}])
        assert retired not in first.cache.layout.columns.values()
    tick_until_idle(engine)
    assert engine.models.serving() is not first
    assert engine.state.layout.width == 16


def test_spaces_around_a_label_are_dropped_and_another_case_gets_a_warning():
    engine = Engine(Settings().changed({"default_label": {"label": " ok ", "after": "1d"}}))
    send(engine, "nodes", nodes=[{"id": "a", "label": "fraud "}, {"id": "b", "label": " True"}])
    reply = send(engine, "labels", labels=[{"id": "c", "label": "\xa0fraud"}, {"id": "d", "label": True}])
    assert "warning" not in reply
    assert (status(engine)["classes"], engine.settings.default_label.label) == (["fraud", "True"], "ok")
    assert len(engine.read(Event("page", args={"label": " fraud"}))["nodes"]) == 2
    assert "only in case" in send(engine, "nodes", nodes=[{"id": "e", "label": "Fraud"}])["warning"]
    assert "only in case" in send(engine, "labels", labels=[{"id": "f", "label": "FRAUD"}])["warning"]


def test_a_classs_old_name_stands_for_the_new_one_until_it_is_given_again():
    engine = Engine(Settings())
    send(engine, "labels", labels=[{"id": "a", "label": "scam"}, {"id": "b", "label": "fraud"}])
    for rename in ({"scam": "con"}, {"con": "fraud"}):
        send(engine, "classes", rename=rename)
    reply = send(engine := copied(engine), "labels", labels=[{"id": "c", "label": "scam"}])
    assert label(engine, "c") == "fraud"
    assert "'scam' is now 'fraud'" in reply["warning"]
    send(engine, "classes", rename={"scam": "scam"})
    send(engine, "labels", labels=[{"id": "c", "label": "scam"}])
    assert label(engine, "c") == "scam"


def test_a_change_of_learner_gives_back_the_options_that_it_drops():
    engine = Engine(Settings(options={"half_life": 500}))
    configure(engine, seed=1)
    settings = engine.settings.changed({"learner": "slda"}).model_dump()
    assert '{"half_life": 500}' in engine.write(Event("settings", args={"settings": settings}))["warning"]
