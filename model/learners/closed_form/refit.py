"""Builds the next classifier in a pass over all the labelled nodes, a few nodes for each new label.

A node's neighbourhood keeps growing after its label was learned, so the serving classifier's sums go stale. A refit
reads each labelled node again, as it is now, into new sums.

The sample to which the stacker is fitted is held back, and added last, together with the solve. So its leave-one-out
scores take out exactly what was put in, and no node's views have to be stored.
"""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.learners.closed_form.ensemble import Ensemble
from ocgl.model.learners.closed_form.neighbor_kinds import ALL_KINDS, learned_kinds
from ocgl.model.learners.closed_form.neighborhood import NeighborhoodReader
from ocgl.model.view import GraphView

_HORIZON = 6  # half-lives after which a label, which then weighs 1/64, is no longer read
# The faded weights of all labels add up to 1 / ln 2 times the half-life.
_WEIGHT_PER_HALF_LIFE = 1.44
_HASH_MASK = 0xFFFFFFFF  # the bits of an id's hash that serve as its uniform random number
_NODE_BYTES = 4  # an int32


class NodeQueue:
    """A first-in, first-out queue of nodes, whose operations cost the same however many are waiting."""

    def __init__(self) -> None:
        self._bytes = bytearray()  # deleting from the front of a bytearray moves nothing

    def __len__(self) -> int:
        return len(self._bytes) // _NODE_BYTES

    def put(self, nodes: np.ndarray) -> None:
        self._bytes += nodes.astype(np.int32).tobytes()

    def peek(self, count: int | None = None) -> Ints:
        """Return the first `count` nodes, or all of them, and keep them in the queue."""
        end = None if count is None else _NODE_BYTES * count
        return np.frombuffer(self._bytes[:end], np.int32).astype(np.int64)

    def take(self, count: int | None = None) -> Ints:
        """Remove and return the first `count` nodes, or all of them."""
        nodes = self.peek(count)
        del self._bytes[: _NODE_BYTES * len(nodes)]
        return nodes


class Unsolved(NamedTuple):
    """The sums of a finished pass, or None if it had no nodes, and the arguments for their `Ensemble.solve`."""

    ensemble: Ensemble | None
    sample: Ints
    weights: np.ndarray


class IncrementalRefit:
    """One pass in progress. `ClosedForm` calls `offer` and `advance` as labels come, and at last `finish`.

    Args:
        reader: Reads the nodes.
        sample_size: About how many nodes to hold back for the stacker.
        earlier_kinds: The `kinds` of the classifier before. With None, the new one reads every kind of neighbour.
        cold: Whether the cache is still empty, so that the rows should be loaded beforehand in short slices.

    Attributes:
        waiting: The offered nodes that are still to be added to the sums.
        held: The offered nodes that are held back for the stacker.
        sums: The unsolved ensemble, or None until the first node is added.
    """

    def __init__(
        self, reader: NeighborhoodReader, sample_size: int, earlier_kinds: Ints | None, cold: bool = False
    ) -> None:
        self._cold = cold
        self.reader, self.sample_size, self.earlier_kinds = reader, sample_size, earlier_kinds
        self.waiting, self.held = NodeQueue(), NodeQueue()
        self.sums: Ensemble | None = None

    def __len__(self) -> int:
        """Return the number of nodes that `finish` would have to read."""
        return len(self.waiting) + len(self.held)

    def offer(self, graph: GraphView, nodes: Ints) -> None:
        """Queue labelled nodes: those in the stacker's sample as `held`, and the others as `waiting`."""
        nodes = self._still_usable(graph, nodes)
        sampled = self._sample_weights(graph, nodes) > 0
        self.held.put(nodes[sampled])
        self.waiting.put(nodes[~sampled])

    def advance(self, graph: GraphView, count: int) -> Iterator[None]:
        """Add the next `count` waiting nodes to the sums, and yield after each chunk."""
        for nodes in self.reader.chunks(graph, self._still_usable(graph, self.waiting.take(count))):
            self.sums = self.sums or (yield from self._empty_ensemble(graph, nodes))
            if self._cold:
                yield from self.reader.preload(graph, nodes)
            self.sums.add(graph, nodes)
            yield

    def finish(
        self,
        graph: GraphView,
    ) -> Generator[None, None, Unsolved]:
        """Add all the waiting nodes, and return a copy of the sums, so the pass can go on. Yields meanwhile."""
        self.offer(graph, np.unique(self.held.take()))  # a class that has grown needs fewer of its nodes held
        if len(self.waiting):
            yield from self.advance(graph, len(self.waiting))
        sample = self._sample(graph)
        ensemble = None
        if self.sums or len(sample):
            ensemble = self.sums.copy() if self.sums else (yield from self._empty_ensemble(graph, sample))
        yield
        return Unsolved(ensemble, sample, self._sample_weights(graph, sample))

    def _empty_ensemble(self, graph: GraphView, fallback: Ints) -> Generator[None, None, Ensemble]:
        """Start the sums, with a transform that is estimated on the held nodes, or on `fallback` if there are none."""
        sample = self._sample(graph)
        if self._cold:
            yield from self.reader.preload(graph, sample)
        kinds = ALL_KINDS
        if self.earlier_kinds is not None:
            kinds = learned_kinds(graph, sample, self.reader.first, self.earlier_kinds)
            yield
        return (yield from Ensemble.empty(self.reader, graph, sample if len(sample) else fallback, kinds))

    def _sample(self, graph: GraphView) -> Ints:
        """Return the held nodes in the order of their ids' hashes, which doesn't depend on the order of arrival."""
        nodes = self._still_usable(graph, self.held.peek())
        return nodes[np.argsort(graph.keys(nodes))]

    def _still_usable(self, graph: GraphView, nodes: Ints) -> Ints:
        """Drop the nodes whose label has been withdrawn, or has faded past the horizon."""
        nodes = nodes[graph.labels(nodes) >= 0]
        half_life = self.reader.half_life
        return nodes[graph.label_ages(nodes) < _HORIZON * half_life] if half_life else nodes

    def _sample_weights(self, graph: GraphView, nodes: Ints) -> np.ndarray:
        """Return for how many labels each node stands in the stacker's sample, or 0 if it isn't in the sample.

        A node is drawn, by its id's hash, with a probability p in proportion to its label's weight w. It then stands
        for w / p. Half of the sample is spread evenly over the classes, and half in proportion to their sizes.
        """
        sizes, weights = graph.class_sizes, self.reader.label_weights(graph, nodes)
        total_weight = min(sizes.sum(), _WEIGHT_PER_HALF_LIFE * (self.reader.half_life or np.inf))
        if not len(nodes) or total_weight <= self.sample_size:
            return weights
        mean_size = sizes.sum() / np.count_nonzero(sizes)
        balancing = mean_size / np.maximum(sizes, 1)
        rate_by_class = self.sample_size / total_weight * (1 + balancing) / 2
        probabilities = rate_by_class[graph.labels(nodes)] * weights
        drawn = (graph.keys(nodes) & _HASH_MASK) < probabilities * _HASH_MASK
        return np.where(drawn, weights / np.minimum(probabilities, 1), 0)
