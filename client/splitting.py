"""Splits an event of any size into requests that fit the limits, and joins their replies into one."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, pairwise
from math import ceil
from typing import Any

import numpy as np
import orjson

from ocgl.schema import limits
from ocgl.schema.event import Event
from ocgl.schema.operations import Op

_SHARE_OF_BODY = 0.5  # nodes and edges may each take this much of a request
# Generous allowances for what the binary header holds beside the columns.
_HEADER_BYTES = 1_024
_HEADER_BYTES_PER_NODE = 16  # its record's size


def _requests_for_edges(event: Event) -> float:
    """Return how many requests the edges would fill, by their number or by their bytes."""
    size = len(orjson.dumps((event.others, event.link_types))) + event.edges.nbytes + event.edge_types.nbytes
    return max(len(event.edges) / limits.EDGES, size / (_SHARE_OF_BODY * limits.BODY_BYTES))


def _requests_for_nodes(event: Event) -> float:
    """Return how many requests the nodes would fill, by their number or by their bytes."""
    most = limits.EXPLAINED if event.args.get("explain") else limits.NODES
    most = max(1, min(most, limits.TOP_ENTRIES // event.args.get("top_k", 1)))
    size = len(orjson.dumps((event.ids, event.labels, event.times, event.label_times, event.kinds)))
    size += _HEADER_BYTES + _HEADER_BYTES_PER_NODE * len(event.ids)
    if event.features:
        size += sum(map(len, filter(None, event.features.records)))
        size += sum(len(orjson.dumps(name)) + 1 for name in event.features.dates)
    return max(len(event.ids) / most, size / (_SHARE_OF_BODY * limits.BODY_BYTES))


def split(event: Event) -> Iterator[Event]:
    """Yield the event itself if it fits one request, and otherwise parts that do, in order.

    A single node that can't be split further is yielded as it is, for the service to refuse.
    """
    parts = ceil(max(_requests_for_nodes(event), _requests_for_edges(event)))
    count = len(event.ids)
    if parts <= 1 or (count == 1 and (event.op == Op.WHAT_IF or len(event.edges) < 2)):
        yield event
        return
    for part in _split_by_nodes(event, parts) if count > 1 else _split_by_edges(event, parts):
        yield from split(part)  # nodes differ in size, so a part may still be too large


def _split_by_nodes(event: Event, parts: int) -> Iterator[Event]:
    """Yield runs of consecutive nodes.

    An edge goes with the later of its two nodes, so that each node is predicted with its edges to earlier ones.
    """
    count, names = len(event.ids), _names(event)
    index_of = {node: index for index, node in enumerate(event.ids)}
    node_indices = np.array([*range(count), *(index_of.get(node, 0) for node in event.others)], np.int32)
    later_node = node_indices[event.edges].max(axis=1)  # [edges]
    order = np.argsort(later_node, kind="stable")
    node_bounds = np.linspace(0, count, min(parts, count) + 1).astype(int)
    edge_bounds = np.searchsorted(later_node[order], node_bounds)
    for (start, end), (first, last) in zip(pairwise(node_bounds), pairwise(edge_bounds), strict=True):
        yield _part(event, start, end, names, order[first:last])


def _split_by_edges(event: Event, parts: int) -> Iterator[Event]:
    """Yield groups of edges. The node, if there is one, goes last, so that it is predicted with all of them."""
    names = _names(event)
    *earlier, last = np.array_split(np.arange(len(event.edges)), parts)
    only_edges = Event(
        Op.DELETE if event.op == Op.DELETE else Op.EDGES,
        edges=event.edges,
        link_types=event.link_types,
        edge_types=event.edge_types,
    )
    for rows in earlier:
        yield _part(only_edges, 0, 0, names, rows)
    yield _part(event, 0, len(event.ids), names, last)


def _names(event: Event) -> np.ndarray:
    """Return the ids that the event's edges are indices into."""
    return np.array([*event.ids, *event.others], object)


def _part(event: Event, start: int, end: int, names: np.ndarray, rows: np.ndarray) -> Event:
    """Return an event with the nodes from `start` to `end` and these rows of the edges, which index `names`."""
    used, ends = np.unique(event.edges[rows], return_inverse=True)
    link_types, edge_types = _link_types(event, rows)
    features = event.features and replace(event.features, records=event.features.records[start:end])
    return replace(
        event,
        ids=event.ids[start:end],
        features=features,
        labels=event.labels[start:end],
        times=event.times[start:end],
        label_times=event.label_times[start:end],
        kinds=event.kinds[start:end],
        others=names[used].tolist(),
        edges=(ends.reshape(-1, 2) + (end - start)).astype(np.int32),
        link_types=link_types,
        edge_types=edge_types,
    )


def _link_types(event: Event, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the `link_types` and `edge_types` of a part that has only these rows of the event's edges."""
    types = event.edge_types[rows] if len(event.edge_types) else event.edge_types
    used = np.unique(types[types >= 0])
    if not len(used):
        return [], types[:0]
    renumbered = np.where(types < 0, types, np.searchsorted(used, types))
    return [event.link_types[index] for index in used], renumbered.astype(np.int8)


def join_replies(replies: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the reply to the last part, with the lists, the counts and the warnings of all the parts."""
    joined = dict(replies[-1])
    for name in joined.keys() & {"predictions", "unknown"}:
        lists: list[Any] = [reply.get(name) for reply in replies]  # a part that wasn't waited for has none
        joined[name] = None if None in lists else list(chain.from_iterable(lists))
    if "reverted" in joined:
        joined["reverted"] = sum(reply.get("reverted", 0) for reply in replies)
    if expired := [node for reply in replies for node in reply.get("expired", ())]:
        joined["expired"] = expired
    if warnings := dict.fromkeys(reply["warning"] for reply in replies if "warning" in reply):
        joined["warning"] = " ".join(warnings)
    return joined
