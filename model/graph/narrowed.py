"""The edges that a model reads when it ignores some types of link."""

from collections.abc import Iterator

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.graph.columns import BLOCK
from ocgl.model.graph.edges import ClassNumbers, Edges
from ocgl.model.graph.links import Links
from ocgl.schema.values import name_key

_PAIRS_PER_SLICE = 16_384  # of a first copy; they take a few milliseconds


class NarrowedEdges(Edges):
    """A copy of a graph's edges without the pairs that only links of ignored types join. `Graph` keeps it current.

    Samples, degrees and label counts are then just what they would be if those links had never been sent.
    """

    def __init__(self, whole: Edges, links: Links, ignored: frozenset[str]) -> None:
        """`ignored` has the `name_key` of each ignored type."""
        super().__init__()
        self._whole, self._links, self._ignored = whole, links, ignored

    def copy_all(self, size: int, keys: Ints, labels: ClassNumbers) -> Iterator[None]:
        """Take in the edges of the node numbers below `size`, in slices."""
        self.grow(len(keys))
        for start in range(0, size, BLOCK):
            counts, lower = self._whole.lower_neighbors(start, min(start + BLOCK, size))
            higher = np.arange(start, start + len(counts)).repeat(counts)
            for first in range(0, len(lower), _PAIRS_PER_SLICE):
                part = slice(first, first + _PAIRS_PER_SLICE)
                self.follow(higher[part], lower[part].astype(np.int64), keys, labels)
                yield

    def follow(self, a: Ints, b: Ints, keys: Ints, labels: ClassNumbers) -> None:
        """Bring the pairs of each `a` and `b` up to date, after the graph's edges or links between them changed."""
        read = self._whole.has(a, b, keys)
        ignored = np.array(
            [bool(name) and name_key(name) in self._ignored for name in self._links.types.names]
        )
        if ignored.any():
            read &= ~self._links.joined_only_by(ignored, a, b, keys)
        self.change(a[read], b[read], keys, labels, add=True)
        self.change(a[~read], b[~read], keys, labels, add=False)
