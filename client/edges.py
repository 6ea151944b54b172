"""Adds the edges that users pass to the verbs (pairs, triples, arrays, frames or a sparse matrix) to an event."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from ocgl.client.columns import as_list, id_column
from ocgl.client.frames import as_frame
from ocgl.schema import values
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import UNTYPED, Event
from ocgl.schema.requests import numbered_types


def with_edges(event: Event, edges: Any) -> Event:
    """Return the event with more edges.

    `edges` is a list, an array or a frame of pairs `(a, b)` and triples `(from, to, type)`, or a sparse adjacency
    matrix.
    """
    if hasattr(edges, "tocoo"):
        edges = _adjacency_pairs(event.ids, edges)
    elif hasattr(edges, "detach"):
        edges = edges.detach().cpu().numpy()
    elif (frame := as_frame(edges)) is not None:
        edges = zip(*map(frame.keys, frame.names), strict=True)
    if isinstance(edges, np.ndarray) and edges.dtype.kind in "iu" and edges.shape[1:] == (2,):
        distinct, ends = np.unique(edges, return_inverse=True)
        return with_indexed_edges(event, id_column(distinct), ends.reshape(-1, 2))
    rows = as_list(edges)
    if not all(isinstance(row, list | tuple) and len(row) in (2, 3) for row in rows):
        raise Refused(
            "edges must be pairs of ids or triples (from, to, type), one in each row; transpose an edge_index."
        )
    others = id_column(chain.from_iterable(row[:2] for row in rows))
    types = [_link_type(row[2]) if len(row) == 3 else None for row in rows]
    return with_indexed_edges(event, others, np.arange(len(others)).reshape(-1, 2), types)


def with_indexed_edges(
    event: Event, others: Sequence[str], ends: np.ndarray, types: Sequence[str | None] = ()
) -> Event:
    """Return the event with more edges, whose `ends` are indices into `others`. `types` is empty or one for each."""
    added = ends.astype(np.int32) + (len(event.ids) + len(event.others))
    extended = replace(event, others=[*event.others, *others], edges=np.concatenate([event.edges, added]))
    names, numbers = numbered_types([*event.link_types, *types])  # the event's own types keep their numbers
    if not names:
        return extended
    edge_types = np.full(len(extended.edges), UNTYPED, np.int8)
    edge_types[: len(event.edge_types)] = event.edge_types
    edge_types[len(event.edges) :][: len(types)] = numbers[len(event.link_types) :]
    return replace(extended, link_types=names, edge_types=edge_types)


def _link_type(value: Any) -> str | None:
    """Return the third value of a triple as a link's type, or None if it is missing."""
    name = value if isinstance(value, dict) else values.plain(value)
    if not isinstance(name, str | None):
        raise Refused(
            f"The third value of an edge is its type, a string such as 'card', and not {quoted(value)}; "
            "leave weights out, and transpose an edge_index to get pairs of ids."
        )
    return name or None


def _adjacency_pairs(ids: Sequence[str], matrix: Any) -> np.ndarray:
    """Return the row and the column of each non-zero entry, once it is clear that the nodes' ids are row numbers."""
    rows = matrix.shape[0]
    stray = next((node for node in ids if not (node.isdecimal() and int(node) < rows)), None)
    if stray:
        raise Refused(
            f"An adjacency matrix links the ids 0 to {rows - 1:,}, and {quoted(stray)} is none of them; "
            "give the edges as pairs of ids."
        )
    return np.stack(matrix.nonzero(), axis=1)
