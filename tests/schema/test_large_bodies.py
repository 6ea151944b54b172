"""A large body is decoded in pieces, and gives the event or the refusal that it would give in one piece."""

import json
import random
import tracemalloc

import orjson
import pytest

from ocgl.schema import event as events
from ocgl.schema import frames, json_pieces, large_bodies, limits
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event, read_event
from ocgl.schema.graph_schema import GraphSchema, admit, resolved
from ocgl.schema.large_bodies import parse_large
from ocgl.schema.requests import parse

AWKWARD = ['"', "\\", '\\"', "\\\\", "],[", '"},{"', "名,", "\n", "{", "]", "a" * 70, "\\" * 41]


@pytest.fixture
def tiny_pieces(monkeypatch):
    for module in (json_pieces, large_bodies):
        monkeypatch.setattr(module, "RUN_BYTES", 150)
    monkeypatch.setattr(json_pieces, "_LONG_LIST_BYTES", 20)
    for module in (events, frames):
        monkeypatch.setattr(module, "LARGE_BYTES", 0)


def random_body(rng):
    def node_id():
        return rng.choice([rng.randrange(50), rng.choice(AWKWARD), f"n{rng.randrange(50)}"])

    def ids():
        return [node_id() for _ in range(rng.choice([0, 1, 3, 60]))]

    def node(named):
        sparse = {"size": 3, "indices": [2], "values": [rng.random()]}
        features = {rng.choice(AWKWARD[:3]): rng.random(), "tags": AWKWARD[:5]} if named else [1, None, 0.5]
        fields = {
            "features": features if named or rng.random() < 0.5 else sparse,
            "text": {"note": rng.choice(AWKWARD)} if named else None,
            "neighbors": ids(),
            "links": {name: rng.choice([node_id(), ids(), None]) for name in rng.sample("abc", 2)},
            "label": rng.choice([1, "x", None]),
            "time": rng.choice([1.7e9, "2024-01-01T00:00:00Z"]),
        }
        return {"id": node_id()} | dict(rng.sample(list(fields.items()), rng.randrange(7)))

    named, count = rng.random() < 0.5, rng.randrange(12)
    nodes = [node(named) for _ in range(count)]
    edges = [[node_id(), node_id(), *rng.choice([[], [None], ["a"], ["b"]])] for _ in range(3 * count)]
    return rng.choice(
        [
            ("nodes", {"top_k": 2, "nodes": nodes, "merge": named}),
            ("predict", {"nodes": nodes}),
            ("predict", {"ids": ids()}),
            ("labels", {"labels": [{"id": each, "label": 1} for each in ids()], "source": "s"}),
            ("labels/revert", {"source": "s", "ids": [1, *ids()]}),
            ("edges", {"edges": edges}),
            ("delete", {"edges": edges, "nodes": ids()}),
        ]
    )


def columns(event):
    features = event.features
    has_features = features and any(record is not None for record in features.records)
    lists = (event.ids, event.others, event.labels, event.times, event.link_types)
    return (
        event.op,
        event.args,
        [*map(list, lists), event.edges.tolist(), event.edge_types.tolist()],
        has_features and (features.spelling, features.width, features.records),
    )


def test_bodies_frames_and_binary_events_are_the_same_in_pieces(tiny_pieces):
    for seed in range(150):
        op, body = random_body(random.Random(seed))
        text = json.dumps(body, indent=[None, 1][seed % 2], ensure_ascii=seed % 3 == 0).encode()
        whole, event = columns(parse(op, text)), parse_large(op, text)
        frame = frames.decode_frame(orjson.dumps(body | {"ref": seed, "op": op}))
        assert frame.ref == seed
        for other in (event, frame.event(), Event.from_bytes(event.to_bytes()), read_event(event.to_bytes())):
            assert columns(other) == whole, seed


def outcome(function, op, text):
    try:
        return columns(function(op, text))
    except Refused as refusal:
        return refusal.status


def test_a_damaged_body_is_refused_in_pieces_exactly_if_it_is_refused_whole(tiny_pieces):
    for seed in range(400):
        rng = random.Random(seed)
        op, body = random_body(rng)
        text = orjson.dumps(body)
        at = rng.choice([place for place, byte in enumerate(text) if byte in b'[]{},"'])
        text = text[:at] + rng.choice([b"", b",", b",,", b"]", b"[", b'"', b"\\"]) + text[at + seed % 2 :]
        assert outcome(parse_large, op, text) == outcome(parse, op, text), seed


@pytest.mark.parametrize(
    "last",
    [
        {"id": "z", "features": [1, 2, 3]},
        {"id": "z", "features": {"a": 1}},
        {"id": "z", "features": [1e300, 1]},
        {"id": "z", "neighbors": [*range(99), 0.5]},
        {"id": "z", "links": {"card": [*range(99), ""]}},
        {"id": "z", "lable": 1},
        {"features": [1, 2]},
        7,
    ],
)
def test_a_fault_in_a_later_piece_is_named_as_in_a_whole_body(tiny_pieces, last):
    body = orjson.dumps({"nodes": [*({"id": number, "features": [1, 2]} for number in range(30)), last]})
    details = set()
    for function in (parse, parse_large):
        with pytest.raises(Refused) as caught:
            function("nodes", body)
        details.add(caught.value.detail)
    assert len(details) == 1


def test_a_node_with_too_many_values_is_refused_before_it_is_decoded():
    tags = {f"t{name}": [f"{tag}" for tag in range(1_000)] for name in range(limits.VALUES // 1_000)}
    body = orjson.dumps({"nodes": [{"id": 1, "features": tags}]})
    for refused in (lambda: parse_large("nodes", body), lambda: read_event(parse("nodes", body).to_bytes())):
        with pytest.raises(Refused, match="250,000 values"):
            refused()
    commas = {"nodes": [{"id": 1, "text": {f"t{name}": "," * 16_000 for name in range(32)}}]}
    assert parse_large("nodes", orjson.dumps(commas)).ids == ["1"]


BULKY = {
    "dense": ("nodes", lambda: {"nodes": [{"id": i, "features": [1] * 700} for i in range(1_200)]}),
    "named": ("nodes", lambda: {"nodes": [{"id": i, "features": {"A ": [0.5] * 300}} for i in range(1_200)]}),
    "edges": ("edges", lambda: {"edges": [[i, i + 1] for i in range(70_000)]}),
    "one hub": ("nodes", lambda: {"nodes": [{"id": "hub", "neighbors": list(range(200_000))}]}),
}


@pytest.mark.parametrize("name", BULKY)
def test_a_body_takes_at_most_ten_times_its_size_on_its_way_to_the_log(name):
    op, make = BULKY[name]
    body = orjson.dumps(make())
    tracemalloc.start()
    try:
        event = resolved(GraphSchema(), parse_large(op, body))
        admit(GraphSchema(), event)
        event.to_bytes()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(body) + peak < 10 * len(body)
