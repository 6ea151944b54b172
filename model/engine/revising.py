"""Reads a write's inputs once for the two parts that keep count of them.

`Revisions` (`graph/revisions.py`) counts over the graph's whole life which inputs arrivals have, and which are added
to nodes afterwards. Learners act on that. `InputWindows` (`drift/inputs.py`) sums up the values of the recent arrivals,
for the status alone.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, compress, pairwise

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.drift.inputs import InputWindows, link_type_input
from ocgl.model.engine.linking import EdgeBatch
from ocgl.model.graph.graph import Graph
from ocgl.model.graph.links import UNTYPED, NodeLinks, link_type_of, relation_of
from ocgl.model.graph.revisions import feature_input, link_inputs
from ocgl.schema.features import Row

_SEEN_LINKS = 4  # of each relation at an arriving node, which is enough to see their sorts


def note_arrivals(
    graph: Graph, windows: InputWindows, nodes: Ints, arriving: np.ndarray, rows: Sequence[Row | None]
) -> None:
    """Note the inputs of the nodes that the mask `arriving` selects, entities aside. `rows` may be empty."""
    arriving = arriving & (graph.kind[nodes] == 0)
    nodes = nodes[arriving]
    if len(nodes):
        rows = list(compress(rows, arriving.tolist()))
        # Unlike `filter`, a generator lets other threads have their turns between the rows.
        names = Counter(chain.from_iterable(row for row in rows if row))
        links = graph.links.of_each_relation(nodes, _SEEN_LINKS, graph.key)
        inputs = Counter(link_inputs(links.relations, graph.sorts(links.others)).tolist())
        counts = chain(zip(map(feature_input, names), names.values(), strict=True), inputs.items())
        graph.revisions.add_arrivals(len(nodes), float(graph.time[nodes].min()), counts, graph.entry_offset)
        windows.add(len(nodes), rows, _link_types(graph, links))


def _link_types(graph: Graph, links: NodeLinks) -> list[set[int]]:
    """Return the `link_type_input`s of each node's links, in either direction."""
    if not graph.links:
        return []
    keys = [name and link_type_input(name) for name in graph.links.types.names]
    found = [keys[link_type] for link_type in link_type_of(links.relations).tolist()]
    return [{key for key in found[start:end] if key} for start, end in pairwise(links.starts.tolist())]


def note_late_edges(graph: Graph, batch: EdgeBatch, sent: Ints) -> None:
    """Note the new edges of a batch that is about to be added, unless they come with one of their ends.

    `sent` has the nodes that the write sends.
    """
    a, b, types = batch
    late = ~(graph.entities(a) & graph.entities(b))
    if not late.any():
        return
    arriving = sent[~graph.sent[sent]]
    late &= ~np.isin(a, arriving) & ~np.isin(b, arriving) & ~graph.edges.has(a, b, graph.key)
    link_types = np.full(len(a), UNTYPED) if types is None else types
    for nodes, others, incoming in ((a, b, False), (b, a, True)):
        revised, relations = late & ~graph.entities(nodes), relation_of(link_types, incoming)
        nodes, inputs = nodes[revised], link_inputs(relations[revised], graph.sorts(others[revised]))
        order = np.argsort(inputs, kind="stable")
        keys, starts = np.unique(inputs[order], return_index=True)
        for key, own in zip(keys.tolist(), np.split(nodes[order], starts[1:]), strict=False):
            graph.revisions.add_revision(key, own, graph.time[own])
