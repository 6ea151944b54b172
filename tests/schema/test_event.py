"""Whatever a client sends is either refused or harmless to the engine."""

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocgl.model.engine.engine import Engine
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event, read_event
from ocgl.schema.graph_schema import GraphSchema, admit, resolved
from ocgl.schema.requests import parse
from ocgl.schema.settings import Settings

ids = st.integers(0, 5) | st.text(max_size=3)
numbers = st.floats(allow_nan=False, allow_infinity=False, width=32) | st.none()
scalars = numbers | st.booleans() | st.text(max_size=3) | st.integers(-(2**63), 2**63 - 1)
named = st.dictionaries(
    st.sampled_from(["x", "X", "size", "indices", "values", "", "\x02x"]),
    scalars | st.lists(scalars, max_size=2),
)
labels = st.sampled_from(["a", "b", 1, True, None])
vectors = st.lists(numbers, min_size=3, max_size=3) | st.fixed_dictionaries(
    {
        "size": st.just(3),
        "indices": st.lists(st.integers(-1, 3), max_size=2),
        "values": st.lists(numbers, max_size=2),
    }
)


def bodies(features, **more):
    optional = {
        "features": features,
        "neighbors": st.lists(ids, max_size=3),
        "label": labels,
        "time": numbers,
        "label_time": numbers,
        "links": st.dictionaries(st.sampled_from(["card", "Card", "to"]), ids | st.lists(ids, max_size=2)),
        **more,
    }
    nodes = st.lists(st.fixed_dictionaries({"id": ids}, optional=optional), max_size=6)
    return st.lists(nodes.map(lambda nodes: orjson.dumps({"nodes": nodes})), min_size=1, max_size=4)


def assert_harmless(events):
    engine, schema = Engine(Settings()), GraphSchema()
    for read in events:
        try:
            schema = admit(schema, event := resolved(schema, read()))
        except Refused:
            continue
        engine.write(Event.from_bytes(event.to_bytes()))
    engine.write(Event("flush"))
    assert engine.read(Event("status"))["error"] is None
    assert orjson.dumps(engine.read(Event("page")))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    bodies(vectors) | bodies(named, text=st.dictionaries(st.sampled_from(["x", "y"]), st.text(max_size=5)))
)
def test_no_admitted_json_stops_the_learner(requests):
    assert_harmless([lambda body=body: parse("nodes", body) for body in requests])


@pytest.mark.parametrize(
    "features", [[1.5, 0, 0], [1.5, 2.5, None], {"x": 1.5, "shop": "a"}, {"t": ["a"], "v": [1.5]}]
)
def test_no_admitted_change_to_a_binary_body_stops_the_learner(features):
    nodes = [{"id": n, "features": features, "neighbors": [1 - n], "label": n, "time": 5} for n in (0, 1)]
    nodes[1] |= {"links": {"card": 2}, "label_time": 6}
    whole = parse("nodes", orjson.dumps({"nodes": nodes})).to_bytes()
    assert read_event(whole).to_bytes() == whole
    changed = [whole[:size] for size in range(len(whole))]
    for place in range(len(whole)):
        changed += [whole[:place] + bytes([byte]) + whole[place + 1 :] for byte in (0, 0x39, 0x7F, 0xFF)]
    assert_harmless([lambda body=body: read_event(body) for body in [whole, *changed]])
