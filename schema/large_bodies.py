"""Turns a large JSON body into the event that `requests.py` would make of it, one piece at a time.

`json_pieces.py` says why. Each run of nodes or edges is validated, and its features and ids are encoded, before the
next is decoded.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from ocgl.schema import limits
from ocgl.schema.event import NO_EDGE_TYPES, Event, check_link_type_count, checked
from ocgl.schema.features import Features, Spelling
from ocgl.schema.json_pieces import RUN_BYTES, Outline, bounded, outline
from ocgl.schema.operations import Op
from ocgl.schema.packed_ids import PackedIds
from ocgl.schema.requests import build_event, classify_features, edge_columns, node_features, validate_body
from ocgl.schema.shared_entries import edge_types_among
from ocgl.schema.validation import Excerpt

# The lists that are read in runs, with their most items. Any other list that is within the limits is small.
_LIST_LIMITS = {"nodes": limits.NODES, "edges": limits.EDGES}


def parse_large(op: str, body: bytes) -> Event:
    """Return the checked event for a large JSON body, which is the one that `requests.parse` would return."""
    pieces = body_outline(body)
    return event_from_pieces(op, validate_body(op, bounded(pieces.text), Excerpt()), pieces)


def body_outline(body: bytes) -> Outline:
    """Return the outline of a body or a text frame, without its lists of nodes and edges."""
    return outline(body, slice(0, len(body)), lambda path: len(path) == 1 and path[0] in _LIST_LIMITS)


def event_from_pieces(op: str, body: Mapping[str, Any], pieces: Outline) -> Event:
    """Return the checked event for a body, given its outline and the validated fields of that."""
    fields, nodes, edges = dict(body), _EncodedNodes(bool(body.get("merge"))), []
    for (name,), runs in pieces.lists.items():
        if body[name]:
            continue  # the key is repeated, and its last value counts
        fields[name], count = [], 0
        for run in runs:
            is_nodes = name == "nodes" and op != Op.DELETE
            if is_nodes and run.stop - run.start > RUN_BYTES:
                items = _large_node(op, pieces.data, run, count)
            else:
                items = _validated_items(op, name, pieces.data[run], Excerpt(run, count))
            count += len(items)
            limits.check_count(count, _LIST_LIMITS[name], name)
            if name == "edges":
                part = build_event(op, {name: items})
                edges.append((replace(part, others=()), PackedIds.of(part.others)))
                continue
            if is_nodes:
                nodes.take_from(items)
            fields[name] += items
    event = build_event(op, fields)
    return checked(_with_edges(nodes.added_to(event), edges))


def _validated_items(op: str, name: str, items: bytes, excerpt: Excerpt) -> list[Any]:
    """Validate a run of the items of the list `name`, as if a body had only those."""
    return validate_body(op, b'{"%b":[%b]}' % (name.encode(), bounded(items)), excerpt)[name]


def _large_node(op: str, data: bytes, run: slice, place: int) -> list[dict[str, Any]]:
    """Validate a run of at most one node, whose long lists of ids are themselves read in runs, and packed."""
    pieces = outline(
        data, run, lambda path: path == ("neighbors",) or (len(path) == 2 and path[0] == "links")
    )
    nodes = _validated_items(op, "nodes", pieces.text, Excerpt(run, place))

    def packed(field: bytes, runs: list[slice]) -> Iterator[PackedIds]:
        for ids in runs:
            text = b'{"id":%b,%b}' % (orjson.dumps(str(nodes[0]["id"])), field % data[ids])
            (part,) = _validated_items(op, "nodes", text, Excerpt(ids, place))
            yield PackedIds.of(part["links"][""] if "links" in part else part["neighbors"])

    for (*parent, name), runs in pieces.lists.items():
        holder, field = (
            (nodes[0]["links"], b'"links":{"":[%b]}') if parent else (nodes[0], b'"neighbors":[%b]')
        )
        if holder and holder.get(name) == []:  # or else the key is repeated
            holder[name] = PackedIds.joined(packed(field, runs))
    return nodes


def _packed(ends: Any) -> PackedIds:
    """Pack a node's `neighbors`, or the value of one of its links."""
    if isinstance(ends, PackedIds):
        return ends
    return PackedIds.of([ends] if isinstance(ends, str | int) else ends or ())


class _EncodedNodes:
    """Collects the bulky fields of a body's nodes in their encoded form."""

    def __init__(self, merge: bool) -> None:
        self._merge = merge
        self._records: list[bytes | None] = []
        self._spellings: set[Spelling] = set()
        self._widths: dict[int, str] = {}  # each width of features, with the first node that has it
        self._linked: list[dict[str, Any]] = []  # each node's `neighbors` and `links`
        self._edges = 0

    def take_from(self, nodes: Sequence[dict[str, Any]]) -> None:
        """Encode the next nodes' features, texts and edges, and remove those fields from them."""
        ids = [str(node["id"]) for node in nodes]
        features = node_features(ids, nodes, self._merge, has_texts=any("text" in node for node in nodes))
        records = features.records if features else [None] * len(nodes)
        self._records += records
        featured = [node for node, record in zip(ids, records, strict=True) if record is not None]
        if features and featured:
            self._spellings.add(features.spelling)
            self._widths.setdefault(features.width, featured[0])
            if len(self._widths) > 1:  # which is refused in the same words as within one run
                classify_features(list(self._widths.values()), [[0] * width or {} for width in self._widths])
        for node in nodes:
            node["features"] = node["text"] = None
            neighbors = _packed(node.pop("neighbors", None))
            given = (node.pop("links", None) or {}).items()
            links = {name: packed for name, ends in given if (packed := _packed(ends))}
            check_link_type_count(len(links))
            self._linked.append({"neighbors": neighbors, "links": links})
            self._edges += len(neighbors) + sum(map(len, links.values()))
        limits.check_count(self._edges, limits.EDGES, "edges")

    def added_to(self, event: Event) -> Event:
        """Return the event, which was built from the rest of the nodes' fields, with what was taken from them."""
        if self._widths:
            spelling = min(self._spellings)  # "dense", if it is mixed with "sparse"
            event = replace(event, features=Features(spelling, min(self._widths), self._records))
        columns = edge_columns(self._linked, True, PackedIds.joined)
        return replace(event, **columns)


def _with_edges(event: Event, runs: Sequence[tuple[Event, PackedIds]]) -> Event:
    """Return the event with the runs of a body's `edges`, each given as an event and the ids at its edges' ends."""
    parts, others = [part for part, _ in runs], PackedIds.joined(ends for _, ends in runs)
    if not others:
        return event
    names = list(dict.fromkeys(name for part in parts for name in part.link_types))
    check_link_type_count(len(names))
    types = np.concatenate([edge_types_among(part, names) for part in parts]) if names else NO_EDGE_TYPES
    edges = np.arange(len(event.ids), len(event.ids) + len(others), dtype=np.int32).reshape(-1, 2)
    return replace(event, others=others, edges=edges, link_types=names, edge_types=types)
