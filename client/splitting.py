"""Cuts an event of any size into requests that fit the limits."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from math import ceil

import numpy as np
import orjson

from ocgl.schema import limits
from ocgl.schema.event import Event


def _edge_load(event: Event) -> float:
    """The share of one request that the edges need. They get half of its bytes."""
    size = len(orjson.dumps(event.others)) + event.edges.nbytes
    return max(len(event.edges) / limits.EDGES, size / (limits.BODY_BYTES / 2))


def _node_load(event: Event) -> float:
    most = limits.EXPLAINED if event.args.get("explain") else limits.NODES
    most = max(1, min(most, limits.TOP_ENTRIES // event.args.get("top_k", 1)))
    size = (
        len(orjson.dumps((event.ids, event.labels, event.times, event.kinds))) + 16 * len(event.ids) + 1_024
    )
    if event.features:
        size += sum(map(len, filter(None, event.features.records)))
    return max(len(event.ids) / most, size / (limits.BODY_BYTES / 2))


def split(event: Event) -> Iterator[Event]:
    """An edge goes with the later of its nodes, so each node is predicted with its edges to earlier ones."""
    parts = ceil(max(_node_load(event), _edge_load(event)))
    count = len(event.ids)
    if parts <= 1 or (count == 1 and (event.op == "what-if" or len(event.edges) < 2)):
        yield event
        return
    names = np.array([*event.ids, *event.others], object)
    if count <= 1:
        groups = np.array_split(event.edges, max(2, parts))
        for edges in groups[:-1]:
            yield from split(_part(Event("delete" if event.op == "delete" else "edges"), 0, 0, names, edges))
        yield from split(_part(event, 0, count, names, groups[-1]))
        return
    places = {node: place for place, node in enumerate(event.ids)}
    owners = np.array([*range(count), *(places.get(node, 0) for node in event.others)], np.int32)
    owners = owners[event.edges].max(axis=1)
    order = np.argsort(owners, kind="stable")
    bounds = np.linspace(0, count, min(parts, count) + 1).astype(int)
    cuts = np.searchsorted(owners[order], bounds)
    for (start, end), (first, last) in zip(pairwise(bounds), pairwise(cuts), strict=True):
        yield from split(_part(event, start, end, names, event.edges[order[first:last]]))


def _part(event: Event, start: int, end: int, names: np.ndarray, edges: np.ndarray) -> Event:
    used, ends = np.unique(edges, return_inverse=True)
    features = event.features and replace(event.features, records=event.features.records[start:end])
    return replace(
        event,
        ids=event.ids[start:end],
        features=features,
        labels=event.labels[start:end],
        times=event.times[start:end],
        kinds=event.kinds[start:end],
        others=names[used].tolist(),
        edges=(ends.reshape(-1, 2) + (end - start)).astype(np.int32),
    )
