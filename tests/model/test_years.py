"""Time, expiry, default labels, and changes of classes and settings."""

import json

import numpy as np
import pytest

from ocgl.model.engine.engine import Engine
from ocgl.schema.event import Event
from ocgl.schema.requests import parse
from ocgl.schema.settings import Settings
from ocgl.streams.datasets.synthetic import synthetic
from ocgl.streams.stream import Stream
from tests.processes import wait_until

DAY = 86_400
NOW = 20_000 * DAY
HISTORY = NOW - 2_000 * DAY


def send(engine, op, at=NOW, **body):
    return engine.write(parse(op, json.dumps(body).encode()), at)


def orders(days, **more):
    return [
        {
            "id": f"order-{day}",
            "features": [day % 7],
            "neighbors": [f"card-{day // 10}"],
            "time": HISTORY + day * DAY,
        }
        | more
        for day in days
    ]


def tick_until_idle(engine, at=NOW):
    for _ in range(100):
        wait_until(lambda: not engine.models.busy())
        if not (event := engine.wanted(at)):
            return
        engine.write(event, at)
    pytest.fail("the engine never ran out of work")


def label(engine, node):
    return engine.read(Event("node", [node]))["label"]


def test_a_replayed_history_expires_by_its_own_times():
    engine = Engine(Settings(retention="50d"))
    for order in orders(range(200)):
        send(engine, "nodes", nodes=[order])
    kept = set(engine.graph.numbers)
    assert {f"order-{day}" for day in range(150, 200)} | {"card-15"} <= kept
    assert kept.isdisjoint({f"order-{day}" for day in range(140)} | {f"card-{card}" for card in range(14)})
    assert len(engine.graph.ids) < 80  # places are used again


def test_an_old_card_stays_while_it_has_young_orders():
    engine = Engine(Settings(retention="50d"))
    for order in orders(range(200), neighbors=["card"]):
        send(engine, "nodes", nodes=[order])
    assert engine.read(Event("node", ["card"]))["degree"] == len(engine.graph.numbers) - 1 >= 50


@pytest.mark.parametrize("before", [0, 1, 30])
@pytest.mark.parametrize("mistake", [{"time": "2999-01-01T00:00:00Z"}, {}])
def test_one_mistaken_time_expires_nothing(before, mistake):
    engine = Engine(Settings(retention="50d"))
    for node in [
        *orders(range(before)),
        {"id": "odd", "features": [1]} | mistake,
        *orders(range(before, 40)),
    ]:
        send(engine, "nodes", nodes=[node])
        tick_until_idle(engine)
    assert {f"order-{day}" for day in range(40)} <= set(engine.graph.numbers)


def test_a_whole_batch_in_the_future_expires_nothing():
    engine = Engine(Settings(retention="50d"))
    send(engine, "nodes", nodes=orders(range(40)))
    send(engine, "nodes", nodes=orders(range(40, 80), time="2999-01-01T00:00:00Z"))
    assert "order-0" in engine.graph.numbers


def test_a_live_graph_ages_without_new_nodes():
    engine = Engine(Settings(retention="3d", default_label={"label": "ok", "after": "1d"}))
    send(engine, "nodes", nodes=[{"id": "a", "features": [1], "neighbors": ["card"]}])
    tick_until_idle(engine, NOW + DAY / 2)
    assert label(engine, "a") is None
    tick_until_idle(engine, NOW + 2 * DAY)
    assert (label(engine, "a"), label(engine, "card")) == ("ok", None)
    tick_until_idle(engine, NOW + 4 * DAY)
    assert not engine.graph.numbers


def test_a_label_that_is_sent_wins_earlier_or_later():
    engine = Engine(Settings(default_label={"label": "ok", "after": "20d"}))
    send(engine, "labels", labels=[{"id": "order-0", "label": "fraud"}])
    send(engine, "nodes", nodes=orders(range(60)))
    assert [label(engine, f"order-{day}") for day in (0, 1, 2, 59)] == ["fraud", "ok", "ok", None]
    send(engine, "labels", labels=[{"id": "order-1", "label": "fraud"}])
    send(engine, "nodes", nodes=orders(range(60, 90)))
    assert label(engine, "order-1") == "fraud"


def test_expiry_deletes_a_bounded_number_at_a_time():
    engine = Engine(Settings(retention="1d"))
    send(engine, "nodes", nodes=[{"id": i, "features": [1]} for i in range(3_000)])
    engine.write(Event("tick"), NOW + 2 * DAY)
    assert 2_000 < len(engine.graph.numbers) < 3_000
    tick_until_idle(engine, NOW + 2 * DAY)
    assert not engine.graph.numbers


def streamed(settings, nodes=600):
    engine = Engine(settings)
    for batch in Stream(synthetic(nodes, 16, classes=3), "random").batches(100):
        engine.write(batch.event, NOW)
    return engine


def predicted(engine, count=600):
    reply = engine.read(Event("predict", [str(node) for node in range(count)]))
    return np.array([str(prediction["label"]) for prediction in reply["predictions"]])


@pytest.mark.parametrize("learner", ["closed-form", "slda", "er"])
def test_classes_are_swapped_and_merged_at_once(learner):
    engine = streamed(Settings(learner=learner))
    before = predicted(engine)
    send(engine, "classes", rename={"0": 1, "1": 0, "2": "two", "absent": "x"})
    assert predicted(engine).tolist() == [{"0": "1", "1": "0", "2": "two"}[name] for name in before]
    send(engine, "classes", rename={"0": "two"})
    assert sorted(map(str, engine.read(Event("status"))["classes"])) == ["1", "two"]
    assert np.mean(predicted(engine)[before != "0"] == "two") > 0.8


def test_the_old_model_answers_until_the_new_one_has_caught_up():
    engine, settings = streamed(Settings(learner="slda"), 5_000), Settings(seed=5)
    before = predicted(engine)
    engine.write(Event("settings", args={"settings": settings.model_dump()}), NOW)
    assert 0 < engine.read(Event("status"))["relearning"] < 1
    assert np.array_equal(predicted(engine), before)
    tick_until_idle(engine)
    assert engine.read(Event("status"))["relearning"] is None
    fresh = streamed(settings, 5_000)
    for each in (engine, fresh):
        each.write(Event("flush"), NOW)
    assert np.mean(predicted(engine) == predicted(fresh)) > 0.998
