"""A record of named features is decoded once on its way from the log, or from the store, to the learner."""

from collections import Counter

import orjson
import pytest

from ocgl.model.engine.engine import Engine
from ocgl.model.engine.slices import run_to_end
from ocgl.model.features.decoder import RecordDecoder
from ocgl.schema.event import Event
from ocgl.schema.features import named_features
from ocgl.schema.settings import Settings

IDS = [str(node) for node in range(60)]


@pytest.fixture
def decoded(monkeypatch):
    """Counts how often each record is decoded."""
    counts, loads = Counter(), orjson.loads

    def counting(data):
        if data.startswith(b'{"amount"'):
            counts[data] += 1
        return loads(data)

    monkeypatch.setattr(orjson, "loads", counting)
    return counts


def logged(rows, op="nodes", **args):
    """Return an event with these features for `IDS`, as a worker reads it from the log."""
    event = Event(op, IDS, named_features(rows), [node % 2 for node in range(len(IDS))], args=args)
    return Event.from_bytes(event.to_bytes())


def orders(first=0):
    return [{"amount": first + node, "shop": f"s{node % 2}"} for node in range(len(IDS))]


def engine_with_stored_orders():
    """Return an engine that has the orders' records neither in memory nor in its cache."""
    store = {}
    engine = Engine(Settings(), fetch=lambda names: [store[name] for name in names])
    engine.write(logged(orders()))
    engine.write(Event("flush"))
    store |= engine.unsaved_records()[0]
    engine.records_saved(engine.offset)
    engine.models.drop_cached(engine.graph.find(IDS))
    engine.records.decoder = RecordDecoder()
    return engine


def test_an_entrys_features_are_decoded_once(decoded):
    engine, event = Engine(Settings()), logged(orders())
    engine.write(event)
    run_to_end(engine.work_ahead())
    assert engine.models.serving().cache.misses >= len(IDS)
    assert decoded == dict.fromkeys(event.features.records, 1)


def test_a_merge_decodes_the_update_and_the_stored_record_once_and_the_result_never(decoded):
    engine = engine_with_stored_orders()
    event = logged([{"amount": 1_000 + node} for node in range(len(IDS))], merge=True)
    decoded.clear()
    engine.write(event)
    run_to_end(engine.work_ahead())
    assert decoded == dict.fromkeys([*event.features.records, *named_features(orders()).records], 1)
    assert engine.read(Event("node", ["1"]))["features"] == {"amount": 1_001, "shop": "s1"}


def test_records_from_the_store_are_decoded_once(decoded):
    engine = engine_with_stored_orders()
    decoded.clear()
    engine.read(Event("predict", IDS))
    assert decoded == dict.fromkeys(named_features(orders()).records, 1)


def test_a_what_if_querys_features_are_decoded_once(decoded):
    engine, query = engine_with_stored_orders(), logged(orders(first=1_000), op="what-if")
    decoded.clear()
    engine.read(query)
    assert decoded == dict.fromkeys(query.features.records, 1)
