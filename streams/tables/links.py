"""Turns the cells of the columns that `--link` names into typed edges."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from ocgl.schema.event import Event
from ocgl.schema.values import without_zero_fraction
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.list_columns import as_strings


class Link(NamedTuple):
    """What a link column's cells become. `--link rater:user` has the type `rater` and the prefix `user:`."""

    type: str
    prefix: str


def link_cells(chunk: Chunk, name: str) -> tuple[np.ndarray, list[str]]:
    """Returns a link column's values, and the row of each. A row has none, one, or in a list several."""
    if name in chunk.nested:
        lists = list(map(as_strings, chunk.nested[name]))
        rows, texts = np.arange(len(lists)).repeat(list(map(len, lists))), list(chain.from_iterable(lists))
    else:
        texts = chunk.columns.get(name, [])
        rows = np.arange(len(texts))
    missing = frozenset([""]) if name in chunk.nested else chunk.missing(name)
    given = [text not in missing for text in texts]
    return rows[np.array(given, bool)], list(compress(texts, given))


def with_links(event: Event, chunk: Chunk, links: Mapping[str, Link]) -> Event:
    """Returns the event with an edge from each row to the node, such as `card:17`, of each of its links."""
    if not links:
        return event
    edges, others = [event.edges], list(event.others)
    numbers = {name: number for number, name in enumerate(event.link_types)}
    types = [event.edge_types if len(event.edge_types) else np.full(len(event.edges), -1, np.int8)]
    for name, link in links.items():
        rows, texts = link_cells(chunk, name)
        if not texts:
            continue
        # An edge's ends index into the event's `ids` followed by its `others`.
        targets = len(event.ids) + len(others) + np.arange(len(rows))
        edges.append(np.stack([rows, targets], axis=1))
        types.append(np.full(len(rows), numbers.setdefault(link.type, len(numbers)), np.int8))
        others += [link.prefix + without_zero_fraction(text) for text in texts]
    if not numbers:
        return event
    return replace(
        event,
        others=others,
        edges=np.concatenate(edges, dtype=np.int32),
        link_types=list(numbers),
        edge_types=np.concatenate(types),
    )
