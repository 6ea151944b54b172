"""The graph as a learner may read it. Nodes are NumPy arrays, with -1 as padding."""

from copy import copy

import numpy as np
from torch import Tensor

from ocgl.model.arrays import NO_NODES, Floats, Ints, kernel
from ocgl.model.counters import timed
from ocgl.model.device.mirror import DeviceMirror
from ocgl.model.features.cache import FeatureCache
from ocgl.model.features.sparse_rows import SparseRows
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.graph import sampling
from ocgl.model.graph.adjacency import LOW
from ocgl.model.graph.graph import Graph
from ocgl.model.graph.sampling import Subgraph
from ocgl.schema.labels import Label


class GraphView:
    def __init__(self, graph: Graph, cache: FeatureCache) -> None:
        self._graph, self._cache, self.counters = graph, cache, graph.counters
        self._places = np.empty(0, np.int64)
        self._mirrors: dict[tuple[int, int, bool], DeviceMirror] = {}
        self.read_prefixes = NO_NODES  # see `reading`
        self._narrowed: GraphView | None = None

    def reading(self, prefixes: Ints) -> "GraphView":
        """A view whose samples skip the unlabelled entities that have none of these `prefixes`, unless those are empty.

        This holds for the first hop of `sampled`, `two_hops`, `means`, `tallies` and `log_degrees`.
        """
        if not len(prefixes):
            return self
        if not (self._narrowed and self._narrowed.read_prefixes is prefixes):
            self._narrowed = narrowed = copy(self)
            narrowed.read_prefixes, narrowed._narrowed = prefixes, None
        return self._narrowed

    @property
    def size(self) -> int:
        """Above every node's number."""
        return len(self._graph.ids)

    @property
    def classes(self) -> int:
        """Above every class's number."""
        return len(self._graph.classes)

    @property
    def class_sizes(self) -> Ints:
        """The labelled nodes of each class, as the graph is now."""
        return self._graph.classes.learned_sizes

    @property
    def labels_taught(self) -> int:
        """The clock of `label_ages`."""
        return self._graph.labels_taught

    def id(self, node: int) -> str | None:
        return self._graph.ids[node]

    def label(self, number: int) -> Label | None:
        """A class's name, as it was first sent."""
        return self._graph.classes.labels[number]

    def keys(self, nodes: Ints) -> Ints:
        """A hash of each id: unlike a node's number, it doesn't depend on the order of arrival."""
        return self._graph.key[nodes]

    def prefixes(self, nodes: Ints) -> Ints:
        """A hash of the word that each id begins with, as `card` in `card:17` or `card-17`; 0 without one."""
        return np.where(nodes < 0, 0, self._graph.prefix[nodes]).astype(np.int64)

    def labels(self, nodes: Ints) -> Ints:
        """Each node's class, or -1."""
        return np.where(nodes < 0, -1, self._graph.learned_label[nodes]).astype(np.int64)

    def label_ages(self, nodes: Ints) -> Ints:
        """How many labels have been taught since each node's."""
        return self._graph.labels_taught - 1 - self._graph.label_sequence[nodes]

    def labelled(self, start: int, count: int) -> tuple[Ints, int]:
        """At most `count` labelled nodes from the number `start` on, and the number to go on from."""
        return _labelled(self._graph.learned_label, start, min(self.size, start + 4_096 * count), count)

    def featured(self, nodes: Ints) -> np.ndarray:
        return (nodes >= 0) & (self._graph.version[nodes] != 0)

    def entities(self, nodes: Ints) -> np.ndarray:
        """Whether each node was posted with a `kind`."""
        return (nodes >= 0) & (self._graph.kind[nodes] != 0)

    def degrees(self, nodes: Ints) -> Ints:
        return np.where(nodes < 0, 0, self._graph.degrees(nodes))

    def log_degrees(self, nodes: Ints, fanout: int) -> Floats:
        """[nodes, 2]: log(1 + degree), and its mean over the sampled neighbours."""
        return sampling.log_degrees(self._graph.edges.neighbors.heads, nodes, self.sampled(nodes, fanout))

    def sampled(self, nodes: Ints, fanout: int) -> Ints:
        """[nodes, fanout]: always the same neighbours, and a smaller sample is a prefix of a larger."""
        graph, lists = self._graph, self._graph.edges.neighbors
        near = sampling.one_hop(lists.heads, lists.items, nodes, fanout)
        if len(self.read_prefixes):
            sampling.leave_out(
                near, graph.learned_label, graph.version, graph.kind, graph.prefix, self.read_prefixes
            )
        return near

    @timed("sampling")
    def two_hops(self, nodes: Ints, first: int, second: int) -> tuple[Ints, Ints]:
        """[nodes, first] and [nodes, first × second]. No path leads back to the node itself."""
        lists = self._graph.edges.neighbors
        sample = sampling.two_hops(lists.heads, lists.items, nodes, self.sampled(nodes, first), second)
        return sample[:, 1 : 1 + first], sample[:, 1 + first :]

    @timed("sampling")
    def tallies(self, nodes: Ints, fanout: int) -> Floats:
        """[nodes, 3, classes]: votes at each node; at its neighbours, less its own; those ÷ their degree."""
        graph, near = self._graph, self.sampled(nodes, fanout)
        lists, votes = graph.edges.neighbors, graph.edges.tallies
        return sampling.tallies(
            lists.heads, lists.items, votes.heads, votes.items, graph.learned_label, nodes, near, self.classes
        )  # fmt: skip

    @timed("sampling")
    def subgraph(self, nodes: Ints, hops: int, fanout: int | None, seed: int = -1) -> Subgraph:
        """The neighbourhood for message passing: the fixed sample or, with a seed, a fresh draw."""
        graph, lists = self._graph, self._graph.edges.neighbors
        if len(self._places) < len(graph.key):
            self._places = np.full(len(graph.key), -1)
        found, edges, node_ends, edge_ends, queried = sampling.subgraph(
            lists.heads, lists.items, graph.key, self._places, nodes, hops, fanout or LOW, seed
        )
        return Subgraph(found, edges, node_ends, edge_ends, graph.degrees(found), queried)

    def features(self, nodes: Ints) -> FeatureVectors:
        """The nodes' vectors as sent. A node without features has a row without entries."""
        return self._cache.features(nodes)

    def rows(self, nodes: Ints) -> Tensor:
        """[nodes, width]: the cached output of `Learner.encode`; zeros for a node without features."""
        (slots,) = self._cache.send(self._cache.locate(nodes))
        return self._cache.rows.index_select(0, slots)

    def table(self, nodes: Ints) -> tuple[Tensor, Ints]:
        """The whole cache and each node's row in it, without a copy. They hold until the next look-up."""
        slots = self._cache.locate(nodes)
        self._cache.send()
        return self._cache.rows, slots

    @timed("sampling")
    def means(self, nodes: Ints, first: int, second: int) -> tuple[Tensor, Ints]:
        """[nodes, 3, width]: each node's cached row and the mean rows of its `two_hops`; and their counts.

        Only nodes with features count. A hop without any takes the mean of the nearest that has some.
        """
        lists = self._graph.edges.neighbors
        sample = sampling.two_hops(lists.heads, lists.items, nodes, self.sampled(nodes, first), second)
        slots, starts, weights, counts = _bags(self._cache.locate(sample), first)
        means = SparseRows(*self._cache.send(starts, slots, weights)).times(self._cache.rows)
        return means.view(len(nodes), 3, -1), counts

    def mirror(self, first: int, second: int, tallying: bool = True) -> DeviceMirror:
        """The device's own copy of what `means`, `log_degrees` and, with `tallying`, `tallies` read."""
        if (key := (first, second, tallying)) not in self._mirrors:
            self._mirrors[key] = DeviceMirror(self._graph, self._cache, *key)
        self._mirrors[key].read(self.read_prefixes)
        return self._mirrors[key]


@kernel
def _labelled(labels: np.ndarray, start: int, end: int, count: int) -> tuple[Ints, int]:
    nodes, n = np.empty(min(count, max(end - start, 0)), np.int64), 0
    while start < end and n < count:
        nodes[n] = start
        n += labels[start] >= 0
        start += 1
    return nodes[:n], start


@kernel
def _bags(slots: Ints, first: int) -> tuple[Ints, Ints, Floats, Ints]:
    """The slots that each hop's mean is taken over, where each hop starts, their weights, and the counts."""
    kept, weights = np.empty(3 * slots.size + 1, np.int64), np.empty(3 * slots.size, np.float32)
    starts, counts = np.zeros(3 * len(slots) + 1, np.int64), np.zeros((len(slots), 3), np.int64)
    ends, n = (0, 1, 1 + first, slots.shape[1]), 0
    for row in range(len(slots)):
        for hop in range(3):
            start = n
            for source in ((0, 1, 2), (1, 0, 2), (2, 1, 0))[hop]:
                for slot in slots[row, ends[source] : ends[source + 1]]:
                    kept[n] = slot
                    n += slot != 0
                if n > start:
                    counts[row, hop], weights[start:n] = (n - start) * (source == hop), 1 / (n - start)
                    break
            starts[3 * row + hop + 1] = n
    return kept[:n], starts, weights[:n], counts
