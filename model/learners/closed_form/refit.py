"""A pass over the labelled nodes that builds the next classifier, a few nodes for each new label.

The sample for the mixing is held back and added last, together with the solve. So its left-out scores
take out exactly what was put in, and no embedding has to be stored.
"""

from collections.abc import Generator, Iterator

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.graph.adjacency import LOW
from ocgl.model.learners.closed_form.ensemble import Ensemble
from ocgl.model.learners.closed_form.neighbor_kinds import ALL_KINDS, learned_kinds
from ocgl.model.learners.closed_form.neighborhood import NeighborhoodReader
from ocgl.model.learners.closed_form.stacker import Stacker
from ocgl.model.view import GraphView

HORIZON = 6  # half-lives after which a label is no longer read


class NodeQueue:
    """Nodes, first in and first out, at a cost that doesn't depend on how many wait."""

    def __init__(self) -> None:
        self._bytes = bytearray()

    def __len__(self) -> int:
        return len(self._bytes) // 4

    def put(self, nodes: np.ndarray) -> None:
        self._bytes += nodes.astype(np.int32).tobytes()

    def peek(self, count: int | None = None) -> Ints:
        return np.frombuffer(self._bytes[: count and 4 * count], np.int32).astype(np.int64)

    def take(self, count: int | None = None) -> Ints:
        nodes = self.peek(count)
        del self._bytes[: 4 * len(nodes)]
        return nodes


class IncrementalRefit:
    def __init__(self, reader: NeighborhoodReader, sample_size: int, earlier_kinds: Ints | None) -> None:
        """`earlier_kinds` is the `kinds` of the classifier before; None makes one that always reads every kind."""
        self.earlier_kinds = earlier_kinds
        self.reader, self.sample_size = reader, sample_size
        self.waiting, self.held = NodeQueue(), NodeQueue()
        self.sums: Ensemble | None = None  # from the first node that it adds

    def __len__(self) -> int:
        return len(self.waiting) + len(self.held)

    def offer(self, graph: GraphView, nodes: Ints) -> None:
        nodes = self._current(graph, nodes)
        sampled = self._stands_for(graph, nodes) > 0
        self.held.put(nodes[sampled])
        self.waiting.put(nodes[~sampled])

    def advance(self, graph: GraphView, count: int) -> Iterator[None]:
        for nodes in self.reader.chunks(graph, self._current(graph, self.waiting.take(count))):
            self.sums = self.sums or self._empty_ensemble(graph, nodes)
            self.sums.add(graph, nodes)
            yield

    def finish(self, graph: GraphView, last: Stacker | None) -> Generator[None, None, Ensemble | None]:
        """The classifier of all that was offered. The sweep can go on afterwards."""
        self.offer(graph, np.unique(self.held.take()))  # a class that has grown needs fewer of its nodes
        if len(self.waiting):
            yield from self.advance(graph, len(self.waiting))
        sample = self._sample(graph)
        if not (self.sums or len(sample)):
            return None
        ensemble = self.sums.copy() if self.sums else self._empty_ensemble(graph, sample)
        yield
        yield from ensemble.solve(graph, sample, self._stands_for(graph, sample), last)
        return ensemble

    def _empty_ensemble(self, graph: GraphView, otherwise: Ints) -> Ensemble:
        sample = self._sample(graph)
        kinds = ALL_KINDS
        if self.earlier_kinds is not None:
            kinds = learned_kinds(graph, sample, self.reader.first, self.earlier_kinds)
        return Ensemble.empty(self.reader, graph, sample if len(sample) else otherwise, kinds)

    def _sample(self, graph: GraphView) -> Ints:
        nodes = self._current(graph, self.held.peek())
        return nodes[np.argsort(graph.keys(nodes))]

    def _current(self, graph: GraphView, nodes: Ints) -> Ints:
        nodes = nodes[graph.labels(nodes) >= 0]
        half_life = self.reader.half_life
        return nodes[graph.label_ages(nodes) < HORIZON * half_life] if half_life else nodes

    def _stands_for(self, graph: GraphView, nodes: Ints) -> np.ndarray:
        """For how many labels each node stands in the sample, or 0 if its id's hash leaves it out.

        Half of the sample is spread evenly over the classes, and half in proportion to their sizes.
        """
        sizes, weights = graph.class_sizes, self.reader.label_weights(graph, nodes)
        total = min(sizes.sum(), 1.44 * (self.reader.half_life or np.inf))
        if not len(nodes) or total <= self.sample_size:
            return weights
        evenness = sizes.sum() / np.count_nonzero(sizes) / np.maximum(sizes, 1)
        chances = (self.sample_size / total * (1 + evenness) / 2)[graph.labels(nodes)] * weights
        return np.where(graph.keys(nodes) & LOW < chances * LOW, weights / np.minimum(chances, 1), 0)
