"""Links, texts, lists and label times on their way from a body to an event, by JSON, frames and bytes."""

from dataclasses import replace

import numpy as np
import orjson
import pytest

from ocgl.schema import limits
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event, read_event
from ocgl.schema.frames import decode_frame
from ocgl.schema.graph_schema import GraphSchema, admit
from ocgl.schema.requests import parse
from ocgl.schema.values import text_key


def by_json(op, **body):
    return parse(op, orjson.dumps(body))


def by_frame(op, **body):
    return decode_frame(orjson.dumps(body | {"op": op})).event()


def by_bytes(op, **body):
    return read_event(by_json(op, **body).to_bytes())


every_way = pytest.mark.parametrize("send", [by_json, by_frame, by_bytes])


def edges(event):
    ids, types = [*event.ids, *event.others], [*event.link_types, None]
    return {(ids[a], ids[b], types[t]) for (a, b), t in zip(event.edges, event.edge_types, strict=True)}


@every_way
def test_a_node_brings_links_text_lists_and_a_label_time(send):
    node = {
        "id": "a",
        "features": {"tags": ["x", "gift", "x"], "embedding": [1, 0.5]},
        "text": {"note": " As\u00a0sent "},
        "links": {"card": 9, "device": ["d1", "d2"], "none": [], "null": None},
        "neighbors": ["b"],
        "label": "fraud",
        "label_time": "1970-01-02T00:00:00Z",
    }
    event = send("nodes", nodes=[{"id": "b", "links": {"device": "d1"}}, node])
    assert edges(event) == {
        ("b", "d1", "device"),
        ("a", "b", None),
        ("a", "9", "card"),
        ("a", "d1", "device"),
        ("a", "d2", "device"),
    }
    assert set(event.link_types) == {"card", "device"}
    row = {text_key("note"): " As\u00a0sent ", "embedding": [1, 0.5], "tags": ["gift", "x"]}
    assert event.features.rows == [None, row]
    assert event.label_times == [None, 86_400]


@every_way
@pytest.mark.parametrize("op", ["edges", "delete"])
def test_edges_may_be_pairs_and_triples(send, op):
    assert edges(send(op, edges=[[1, 2], [2, 1, "rated"]])) == {("1", "2", None), ("2", "1", "rated")}
    assert not len(send(op, edges=[[1, 2]]).edge_types)


@every_way
def test_labels_bring_times_and_a_source_that_can_be_reverted(send):
    event = send(
        "labels", labels=[{"id": 1, "label": None, "time": 5}, {"id": 2, "label": 1}], source="bank\u00a0"
    )
    assert (event.label_times, event.args) == ([5, None], {"source": "bank"})
    assert send("labels/revert", source=" bank").args == {"source": "bank"}


def test_empty_fields_are_the_same_as_none():
    empty = {"id": 1, "links": {}, "text": {}, "features": {}, "neighbors": []}
    assert by_json("nodes", nodes=[empty]).to_bytes() == by_json("nodes", nodes=[{"id": 1}]).to_bytes()
    blank = by_json("nodes", nodes=[{"id": 1, "text": {"note": ""}, "features": {"tags": []}}])
    assert admit(GraphSchema(), blank).layout.spelling is None
    assert by_json("nodes", nodes=[{"id": 1, "text": {"note": ""}, "features": [1]}]).features.width == 1


@pytest.mark.parametrize(
    "features",
    [
        {"indices": [1, 2]},
        {"size": 3, "indices": [1], "values": [2], "price": 4},
        {"size": "L", "indices": [1], "values": [2]},
        {"size": 3, "indices": ["dax"], "values": [2]},
    ],
)
def test_named_lists_are_not_mistaken_for_a_sparse_vector(features):
    assert by_json("nodes", nodes=[{"id": 1, "features": features}]).features.rows == [features]


@pytest.mark.parametrize("send", [by_json, by_frame])
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"links": ["card"]}, "links must be an object"),
        ({"links": {"card": 1.5}}, "links must be an object"),
        ({"links": {" ": 1}}, "A link type can't be an empty"),
        ({"links": {str(n): 1 for n in range(200)}}, "at most 32 link types"),
        ({"link": {"card": 1}}, "did you mean 'links'"),
        ({"text": "note"}, "text must be an object of strings"),
        ({"text": {"note": "é" * 8_193}}, "Node 'a': text 'note' takes at most 16 KiB"),
        ({"text": {"note": "a"}, "features": [1]}, "text goes with named features"),
        ({"features": {"x": ["a", 1.5]}}, "Node 'a': features must be"),
        ({"features": {"x": [f"t{n}" for n in range(1_001)]}}, "'x' takes at most 1,000 tags"),
        ({"features": {"x": ["a" * 257]}}, "'x' has a tag of over 256 bytes"),
        ({"features": {"x": [0.5] * 4_097}}, "'x' takes at most 4,096 numbers"),
        ({"features": {"x": [1e39]}}, "too large for float32"),
        ({"features": {"size": 3, "indices": [0.5], "values": [1]}}, "sparse vector takes integers"),
        ({"label": ["games", "x11"]}, "a node has only one"),
        ({"label": 1, "label_time": "yesterday"}, "label_time must be an RFC 3339"),
        ({"label": 1, "label_time": 1_799_000_000_000}, "label time .* milliseconds"),
        ({"label": 1, "label_time": 20270104}, "label time .* YYYYMMDD"),
    ],
)
def test_a_bad_node_is_refused_with_its_cause(send, fields, cause):
    with pytest.raises(Refused, match=cause):
        admit(GraphSchema(), send("nodes", nodes=[{"id": "a"} | fields]))


@pytest.mark.parametrize(
    ("source", "cause"), [("", "empty"), ("x" * 257, "256 bytes"), ("default", "another name")]
)
def test_a_bad_source_is_refused(source, cause):
    with pytest.raises(Refused, match=cause):
        by_json("labels", labels=[], source=source)


def test_a_graph_is_held_to_its_link_types_and_texts_across_requests():
    links = [[1, 2, str(n)] for n in range(limits.LINK_TYPES)]
    full = admit(GraphSchema(), by_json("edges", edges=links))
    assert admit(full, by_json("delete", edges=[[1, 2, "more"]])) is full
    with pytest.raises(Refused, match="32 link types"):
        admit(GraphSchema.from_bytes(full.to_bytes()), by_json("edges", edges=[[1, 2, "more"]]))
    full = admit(
        full, by_json("nodes", nodes=[{"id": 1, "text": {str(n): "a" for n in range(limits.TEXTS)}}])
    )
    with pytest.raises(Refused, match="32 names of texts"):
        admit(full, by_json("nodes", nodes=[{"id": 1, "text": {"more": "a"}}]))


def test_a_binary_event_with_wrong_columns_is_refused():
    linked = by_json("edges", edges=[[1, 2, "rated"]])
    for event in (
        replace(linked, edge_types=np.array([1], np.int8)),
        replace(linked, edge_types=np.array([-2], np.int8)),
        replace(linked, link_types=["rated", "rated"]),
        Event("labels", ["a"], labels=["ok"], label_times=[1, 2]),
        Event("labels", ["a"], labels=["ok"], args={"top_k": 1}),
        Event("nodes", ["a"], args={"source": "bank"}),
        Event("labels/revert"),
    ):
        with pytest.raises(Refused):
            read_event(event.to_bytes())
