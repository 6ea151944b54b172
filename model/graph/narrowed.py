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

    Samples, degrees and label counts are then just what they would be if those links had never been sent. The copy
    follows every change from the start, but may be read only once it has taken in the earlier edges with `copy_more`.
    """

    def __init__(self, whole: Edges, links: Links, ignored: frozenset[str], size: int) -> None:
        """`ignored` has the `name_key` of each ignored type, and the graph has `size` node numbers so far."""
        super().__init__()
        self._whole, self._links, self._ignored = whole, links, ignored
        self._unlisted = range(size)  # the node numbers whose earlier edges have yet to be listed
        self._listed = np.empty(
            (2, 0), np.int64
        )  # the two ends of the edges that are listed but not yet copied

    def copy_more(self, count: int, keys: Ints, labels: ClassNumbers) -> Iterator[None]:
        """Go through about `count` more of the earlier nodes and edges together, in slices."""
        while count > 0 and (self._unlisted or self._listed.size):
            if self._listed.size:
                pairs, self._listed = np.hsplit(self._listed, [min(count, _PAIRS_PER_SLICE)])
                self.follow(pairs[0], pairs[1], keys, labels)
                count -= pairs.shape[1]
            else:
                block, self._unlisted = self._unlisted[:BLOCK], self._unlisted[BLOCK:]
                counts, lower = self._whole.lower_neighbors(block.start, block.stop)
                self._listed = np.stack([np.arange(block.start, block.stop).repeat(counts), lower])
                count -= len(block)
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
