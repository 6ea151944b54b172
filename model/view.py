"""The read-only view of a graph that a learner is given."""

from copy import copy
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ocgl.model.arrays import NO_NODES, SAMPLING_STRIDE, Floats, Ints, kernel
from ocgl.model.counters import time_spent
from ocgl.model.device.mirror import DeviceMirror
from ocgl.model.features.cache import FeatureCache
from ocgl.model.features.sparse_rows import SparseRows
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.graph import sampling
from ocgl.model.graph.edges import Edges
from ocgl.model.graph.graph import Graph
from ocgl.model.graph.label_history import DEFAULTED
from ocgl.model.graph.links import NodeLinks
from ocgl.model.graph.sampling import Subgraph
from ocgl.model.graph.timelines import Timelines
from ocgl.schema.features import Row
from ocgl.schema.labels import Label
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.values import name_key, text_name

_NO_FANOUT = 2**32 - 1  # above any degree
# `labelled` looks at no more than this many nodes for each one asked for, so that it is quick where labels are rare.
_SCANNED_PER_LABEL = 4_096
_PROBED_FOR_TIMES = 1_024  # nodes that `timed` looks at, which is enough to tell a majority
# For the node itself, its neighbours and theirs: the hops whose mean it takes, in order of preference.
HOP_FALLBACKS = ((0, 1, 2), (1, 0, 2), (2, 1, 0))


class NeighborhoodSummary(NamedTuple):
    """The results of `GraphView.means`, `log_degrees` and `tallies` for the same nodes."""

    means: Tensor  # [nodes, 3, row width]
    featured: Ints  # [nodes, 3]: the number of rows in each mean
    log_degrees: Floats  # [nodes, 2]
    label_counts: Floats | None  # [nodes, 3, classes], if they were asked for


class GraphView:
    """What a learner may read of the graph: labels, sampled neighbours and cached feature rows.

    The engine passes one to each method of a `Learner`. It always shows the graph as it is now.

    Nodes and classes are small integers, whose numbers are used again after a deletion. Methods take nodes as a
    NumPy array of int64. Samples are padded with -1, and a method accepts that padding unless it says otherwise.
    Arrays come back on the CPU, and tensors on the learner's device.

    Example:
        A path a – b – c, in which a and c have labels. Outside a learner, the engine has the view.

        >>> from ocgl.model.engine.engine import Engine
        >>> from ocgl.schema.event import Event
        >>> from ocgl.schema.features import dense_features
        >>> from ocgl.schema.settings import Settings
        >>> engine = Engine(Settings())
        >>> features, edges = dense_features(np.eye(3)), np.array([[0, 1], [1, 2]], np.int32)
        >>> _ = engine.write(Event("nodes", ["a", "b", "c"], features, ["spam", None, "ham"], edges=edges))
        >>> graph, nodes = engine.models.serving().view, engine.graph.find(["a", "b", "c"])
        >>> graph.labels(nodes), graph.label(0)
        (array([ 0, -1,  1]), 'spam')
        >>> graph.sampled(nodes[:1], fanout=3)  # a has one neighbour
        array([[ 1, -1, -1]])
        >>> graph.tallies(nodes, fanout=3)[:, 0]  # b has a vote for each class
        array([[0., 0.],
               [1., 1.],
               [0., 0.]], dtype=float32)
    """

    def __init__(self, graph: Graph, edges: Edges, cache: FeatureCache) -> None:
        self._graph, self._edges, self._cache = graph, edges, cache
        self.counters = graph.counters  # where `time_spent` adds up the time spent on sampling
        self._subgraph_scratch = np.empty(0, np.int64)
        self._mirrors: dict[tuple[int, int, bool], DeviceMirror] = {}
        self.read_prefixes = NO_NODES  # as given to `reading`
        self._last_narrowed: GraphView | None = None

    def reading(self, prefixes: Ints) -> "GraphView":
        """Return a view that skips the kinds of neighbour that a model has not learned from.

        A neighbour is skipped if it has no label, is an entity or has no features, and its id has none of the
        given prefixes. This holds for the first hop of `sampled`, `two_hops`, `means`, `tallies`, `log_degrees`
        and `summarize`.

        Args:
            prefixes: The prefixes to read, as `prefixes` returns them. If it is empty, nothing is skipped.
        """
        if not len(prefixes):
            return self
        if not (self._last_narrowed and self._last_narrowed.read_prefixes is prefixes):
            narrowed = copy(self)
            narrowed.read_prefixes, narrowed._last_narrowed = prefixes, None
            self._last_narrowed = narrowed
        return self._last_narrowed

    # The graph as a whole

    @property
    def size(self) -> int:
        """One more than the highest number of a node. Deleted nodes may leave gaps below it."""
        return len(self._graph.ids)

    @property
    def classes(self) -> int:
        """One more than the highest number of a class. Some classes below it may have no labels."""
        return len(self._graph.classes)

    @property
    def class_sizes(self) -> Ints:
        """The number of labelled nodes that each class has now, [classes]."""
        return self._graph.classes.learned_sizes

    @property
    def labels_taught(self) -> int:
        """The number of labels that learners have ever been given. `label_ages` is measured on this clock."""
        return self._graph.labels_taught

    @property
    def link_types(self) -> tuple[str | None, ...]:
        """The name of each type of link, by its number.

        Number 0 stands for the untyped edges, and has no name. Nor has a number whose type has lost its last link,
        until a new type takes it.
        """
        return tuple(self._graph.links.types.names)

    @property
    def ignored(self) -> frozenset[str]:
        """The features, texts and link types that the setting `ignore` names, as the graph spells them.

        Features and neighbours come without them. Only `links` and `link_counts` still read an ignored type.
        """
        keys = self._cache.ignored
        names = (*self._cache.layout.names, *self._graph.links.types.numbers) if keys else ()
        return frozenset(
            spelling
            for name in names
            if name_key(text_name(name)) in keys
            for spelling in (name, text_name(name))
        )

    @property
    def timed(self) -> bool:
        """Whether most nodes, entities aside, were sent with times of their own. A large graph is sampled."""
        graph = self._graph
        return _mostly_timed(graph.sent, graph.kind, graph.untimed, self.size)

    @property
    def defaulted_until(self) -> float:
        """The time up to which nodes are old enough to have the default label; infinite without that setting."""
        return self._graph.defaulted_until

    @property
    def default_age(self) -> float:
        """The age in seconds at which an unlabelled node gets the default label; 0 without that setting."""
        return self._graph.default_age

    @property
    def layout(self) -> FeatureLayout:
        """The type and the columns of each named feature."""
        return self._cache.layout

    @property
    def arrivals(self) -> int:
        """The number of nodes that have ever arrived while the graph had named features or links."""
        return self._graph.revisions.arrivals

    @property
    def request_size(self) -> int:
        """About how many nodes the latest requests of live traffic have brought. It is 1 before the first."""
        return max(round(self._graph.revisions.request_size), 1)

    @property
    def comebacks(self) -> int:
        """How often arrivals have had an input again after they had stopped having it."""
        return self._graph.revisions.comebacks

    def unreliable_inputs(self) -> list[int]:
        """Return the features and links that arriving nodes don't have as stored ones do (see `graph/revisions.py`)."""
        return self._graph.revisions.unreliable(self._graph.learned_label, self.class_sizes)

    def id(self, node: int) -> str | None:
        """Return the id that the user gave a node, or None if no node has this number now."""
        return self._graph.ids[node]

    def label(self, number: int) -> Label | None:
        """Return a class's name as the user first sent it, or None if no class has this number now."""
        return self._graph.classes.labels[number]

    def labelled(self, start: int, count: int) -> tuple[Ints, int]:
        """List the labelled nodes a page at a time.

        Args:
            start: The lowest node number to look at.
            count: The most nodes to return. Where labels are rare, a page may have fewer, or none.

        Returns:
            The nodes in ascending order, and the `start` of the next page. That is `size` after the last page.
        """
        end = min(self.size, start + _SCANNED_PER_LABEL * count)
        return _labelled_between(self._graph.learned_label, start, end, count)

    def sample_of_class(self, label: int, count: int) -> tuple[Ints, Ints]:
        """Return up to `count` nodes of a class, evenly spread, and the versions of their features.

        A version changes whenever the features do. It is 0 for none, and for those that a what-if query has replaced.
        """
        nodes = np.flatnonzero(self._graph.learned_label[: self.size] == label)
        nodes = nodes[:: max(-(-len(nodes) // count), 1)]
        return nodes, self._graph.version[nodes].clip(0)

    # One value for each node. `nodes` may have any shape, and the result has the same.

    def keys(self, nodes: Ints) -> Ints:
        """Return a hash of each node's id. Unlike its number, that doesn't depend on the order of arrival.

        The value for padding is arbitrary.
        """
        return self._graph.key[nodes]

    def prefixes(self, nodes: Ints) -> Ints:
        """Return a hash of the word that each id begins with, as `card` in `card:17` or `card-17`, or 0 for none."""
        return np.where(nodes < 0, 0, self._graph.prefix[nodes]).astype(np.int64)

    def sorts(self, nodes: Ints) -> Ints:
        """Return 0 for each node that has `arrived`, and for an entity one more than its hash in `prefixes`."""
        return self._graph.sorts(nodes)

    def labels(self, nodes: Ints) -> Ints:
        """Return each node's class, or -1 if it has no label."""
        return np.where(nodes < 0, -1, self._graph.learned_label[nodes]).astype(np.int64)

    def label_ages(self, nodes: Ints) -> Ints:
        """Return how many labels have come after each node's own. The value for an unlabelled node is arbitrary."""
        return self._graph.labels_taught - 1 - self._graph.label_sequence[nodes]

    def label_times(self, nodes: Ints) -> np.ndarray:
        """Return when each node's label became known, in the unit of `times`, or NaN if it has no label."""
        return np.where(self.labels(nodes) < 0, np.nan, self._graph.label_time[nodes])

    def defaulted(self, nodes: Ints) -> np.ndarray:
        """Return whether each node's label is the default one, which nobody sent."""
        return (self.labels(nodes) >= 0) & (self._graph.label_origin[nodes] == DEFAULTED)

    def times(self, nodes: Ints) -> np.ndarray:
        """Return each node's time in Unix seconds, or NaN for padding and for the new nodes of a what-if query.

        A node that was sent without a time has that of its arrival, and one that was only mentioned has that of its
        latest edge or label. `has_time` tells those from the others.
        """
        return np.where(nodes < 0, np.nan, self._graph.time[nodes])

    def has_time(self, nodes: Ints) -> np.ndarray:
        """Return whether each node was sent with a time of its own."""
        return (nodes >= 0) & self._graph.sent[nodes] & ~self._graph.untimed[nodes]

    def featured(self, nodes: Ints) -> np.ndarray:
        """Return whether each node has features."""
        return (nodes >= 0) & (self._graph.version[nodes] != 0)

    def entities(self, nodes: Ints) -> np.ndarray:
        """Return whether each node is an entity, such as a card, that was posted with a `kind`."""
        return (nodes >= 0) & (self._graph.kind[nodes] != 0)

    def arrived(self, nodes: Ints) -> np.ndarray:
        """Return whether each node was sent without a `kind`, unlike an entity or a node that was only mentioned."""
        return (nodes >= 0) & ~self._graph.entities(nodes)

    def all_ordinary(self, nodes: Ints) -> bool:
        """Return whether all the nodes are `featured` and none is one of the `entities`, faster than those do."""
        return _all_ordinary(nodes, self._graph.version, self._graph.kind)

    def degrees(self, nodes: Ints) -> Ints:
        """Return each node's number of neighbours in the whole graph."""
        return np.where(nodes < 0, 0, self._edges.degrees(nodes))

    # Neighbourhoods. `nodes` has one dimension.

    def sampled(self, nodes: Ints, fanout: int) -> Ints:
        """Sample each node's neighbours uniformly.

        The sample depends only on the ids, so it is the same at every call, and a smaller sample is the
        beginning of a larger one.

        Args:
            nodes: The nodes whose neighbours to sample.
            fanout: The most neighbours to take of each.

        Returns:
            The neighbours, [nodes, fanout], padded with -1.
        """
        graph = self._graph
        near = sampling.one_hop(self._edges.neighbors.arrays, nodes, fanout)
        if len(self.read_prefixes):
            sampling.skip_other_prefixes(
                near, graph.learned_label, graph.version, graph.kind, graph.prefix, self.read_prefixes
            )
        return near

    def links(self, nodes: Ints, link_type: int, fanout: int, incoming: bool = False) -> Ints:
        """Sample each node's links of one type and direction uniformly, as `sampled` does its neighbours.

        The untyped edges are the type 0, and have no direction. At a node that also has links, they are looked for
        among its first 1,024 sampled neighbours.

        Args:
            nodes: The nodes whose links to sample.
            link_type: The type's number in `link_types`.
            fanout: The most links to take of each node.
            incoming: Whether to take the links that point at the node, in place of those that come from it.

        Returns:
            The links' other ends, [nodes, fanout], padded with -1.

        Example:
            >>> from ocgl.model.engine.engine import Engine
            >>> from ocgl.schema.requests import parse
            >>> from ocgl.schema.settings import Settings
            >>> engine = Engine(Settings())
            >>> _ = engine.write(parse("edges", b'{"edges": [["order", "card:9", "card"]]}'))
            >>> graph, nodes = engine.models.serving().view, engine.graph.find(["order", "card:9"])
            >>> card = graph.link_types.index("card")
            >>> graph.id(graph.links(nodes, card, fanout=1)[0, 0])
            'card:9'
            >>> graph.link_counts(nodes, card, incoming=True)
            array([0, 1])
        """
        return self._graph.links.sampled(nodes, link_type, incoming, fanout, self._graph.key)

    def link_counts(self, nodes: Ints, link_type: int, incoming: bool = False) -> Ints:
        """Return how many links each node has among those that `links` samples with the same arguments."""
        return self._graph.links.counts(nodes, link_type, incoming, self._graph.key)

    def all_links(self, nodes: Ints, fanout: int) -> NodeLinks:
        """Return the `links` of every type and direction at once, with the untyped edges."""
        return self._graph.links.of_each_relation(nodes, fanout, self._graph.key)

    def timelines(self, fanout: int, timed: bool) -> Timelines:
        """Return the index of who linked to each node when, which follows the graph for as long as it is kept."""
        return Timelines.shared(self._graph, fanout, timed)

    @time_spent("sampling")
    def two_hops(self, nodes: Ints, first: int, second: int) -> tuple[Ints, Ints]:
        """Sample each node's neighbours and theirs. No path leads back to the node itself.

        Args:
            nodes: The nodes to start from.
            first: The most neighbours to take of each node.
            second: The most neighbours to take of each of those.

        Returns:
            The first hop, [nodes, first], and the second, [nodes, first × second], both padded with -1.
        """
        near = self.sampled(nodes, first)
        sample = sampling.two_hops(self._edges.neighbors.arrays, nodes, near, second)
        return sample[:, 1 : 1 + first], sample[:, 1 + first :]

    def log_degrees(self, nodes: Ints, fanout: int) -> Floats:
        """Measure how well connected each node and its neighbours are.

        Args:
            nodes: The nodes to measure.
            fanout: The most neighbours to average over.

        Returns:
            [nodes, 2]: log(1 + degree) of the node, and the mean of the same over its sampled neighbours.
        """
        return sampling.log_degrees(self._edges.neighbors.arrays, nodes, self.sampled(nodes, fanout))

    @time_spent("sampling")
    def tallies(self, nodes: Ints, fanout: int) -> Floats:
        """Count the labels of each class around each node. A node's own label is never counted.

        A labelled node votes for its class at its first 32 sampled neighbours (see `graph/edges.py`).

        Args:
            nodes: The nodes to count around.
            fanout: The most neighbours through which to count the second hop.

        Returns:
            [nodes, 3, classes]. Row 0 has the votes at the node itself, from one hop away. Row 1 has the sum of
            the votes at its sampled neighbours, from two hops away. Row 2 has the same sum with each
            neighbour's votes divided by its degree, so that hubs don't dominate.
        """
        return self._label_counts(nodes, self.sampled(nodes, fanout))

    @time_spent("sampling")
    def subgraph(self, nodes: Ints, hops: int, fanout: int | None, seed: int = -1) -> Subgraph:
        """Sample a neighbourhood for message passing.

        Args:
            nodes: The nodes to start from, without padding.
            hops: How far to go.
            fanout: The most neighbours to take of each node, or None for all.
            seed: If it is negative, each node gives the neighbours that `sampled` does. Any other seed makes
                a random draw of its own.

        Returns:
            The nodes that were reached, and the edges that were followed.
        """
        keys, edges = self._graph.key, self._edges
        if len(self._subgraph_scratch) < len(keys):
            self._subgraph_scratch = np.full(len(keys), -1)
        found, followed, node_ends, edge_ends, queried = sampling.subgraph(
            edges.neighbors.arrays, keys, self._subgraph_scratch, nodes, hops, fanout or _NO_FANOUT, seed
        )
        return Subgraph(found, followed, node_ends, edge_ends, edges.degrees(found), queried)

    # Features. A node's *row* is what `Learner.encode` made of its features, and the engine caches it.

    def features(self, nodes: Ints) -> FeatureVectors:
        """Return the nodes' feature vectors as they were sent. A node without features has no entries."""
        return self._cache.features(nodes)

    def named(self, nodes: Ints) -> list[Row]:
        """Return the nodes' named features and texts, for a learner that `hashes_terms`. Don't change them."""
        return self._cache.named(nodes)

    def record(self, node: int) -> Row:
        """Return one node's named features and texts for any learner. Unlike `named`, it may wait for the store."""
        nodes = np.array([node])
        has_record = self.layout.spelling == "named" and self.featured(nodes)[0]
        return self._cache.uncached_named(nodes)[0] if has_record else {}

    def records(self, nodes: Ints) -> list[Row]:
        """Return the `record` of each of these nodes, which must have named features or texts."""
        return self._cache.uncached_named(nodes)

    def vector(self, node: int) -> Floats:
        """Return the feature vector of one node, [width], or NaNs if it has none. It may wait for the store."""
        nodes = np.array([node])
        if not self.featured(nodes)[0]:
            return np.full(self.layout.width, np.nan, np.float32)
        return self._cache.uncached_features(nodes).dense()[0]

    def rows(self, nodes: Ints) -> Tensor:
        """Return a copy of the nodes' rows, [nodes, row width]. A node without features has zeros."""
        (slots,) = self._cache.send(self._cache.locate(nodes))
        return self._cache.rows.index_select(0, slots)

    def table(self, nodes: Ints) -> tuple[Tensor, Ints]:
        """Give access to the nodes' rows without copying them.

        Args:
            nodes: The nodes whose rows must be in the cache, in any shape.

        Returns:
            The whole cache, [slots, row width], and each node's slot in it. Both are valid only until the next
            call that reads features.
        """
        slots = self._cache.locate(nodes)
        self._cache.send()
        return self._cache.rows, slots

    @time_spent("sampling")
    def means(self, nodes: Ints, first: int, second: int) -> tuple[Tensor, Ints]:
        """Average the rows at each hop of the sample that `two_hops` takes.

        Only nodes with features count. A hop without any takes the mean of the nearest hop that has some.

        Args:
            nodes: The nodes to start from.
            first: The most neighbours to take of each node.
            second: The most neighbours to take of each of those.

        Returns:
            [nodes, 3, row width]: the node's own row, the mean of its neighbours' rows, and the mean of the
            second hop's. And [nodes, 3]: how many nodes with features each hop has.
        """
        return self._means(nodes, self.sampled(nodes, first), second)

    @time_spent("sampling")
    def summarize(self, nodes: Ints, first: int, second: int, count_labels: bool) -> NeighborhoodSummary:
        """Compute `means`, `log_degrees` and `tallies` together, which samples the first hop only once.

        Args:
            nodes: The nodes to start from.
            first: The most neighbours to take of each node.
            second: The most neighbours to take of each of those.
            count_labels: Whether to compute the `tallies`.

        Returns:
            The results of the three methods.
        """
        near = self.sampled(nodes, first)
        means, featured = self._means(nodes, near, second)
        log_degrees = sampling.log_degrees(self._edges.neighbors.arrays, nodes, near)
        label_counts = self._label_counts(nodes, near) if count_labels else None
        return NeighborhoodSummary(means, featured, log_degrees, label_counts)

    def mirror(self, first: int, second: int, tallying: bool = True) -> DeviceMirror:
        """Return a copy of the topology on the learner's device, which computes what `summarize` does there.

        It is made at the first call with these arguments, and follows the graph from then on.

        Args:
            first: The most neighbours to take of each node.
            second: The most neighbours to take of each of those.
            tallying: Whether it also holds the label counts.
        """
        key = first, second, tallying
        if key not in self._mirrors:
            self._mirrors[key] = DeviceMirror(self._graph, self._edges, self._cache, *key)
        self._mirrors[key].read_prefixes(self.read_prefixes)
        return self._mirrors[key]

    def _means(self, nodes: Ints, near: Ints, second: int) -> tuple[Tensor, Ints]:
        sample = sampling.two_hops(self._edges.neighbors.arrays, nodes, near, second)
        starts, slots, weights, counts = _averaging_matrix(self._cache.locate(sample), near.shape[1])
        means = SparseRows(*self._cache.send(starts, slots, weights)).times(self._cache.rows)
        return means.view(len(nodes), 3, -1), counts

    def _label_counts(self, nodes: Ints, near: Ints) -> Floats:
        edges, labels = self._edges, self._graph.learned_label
        return sampling.neighbor_label_counts(
            edges.neighbors.arrays, edges.label_counts.arrays, labels, nodes, near, self.classes
        )


@kernel
def _all_ordinary(nodes: Ints, versions: Ints, kinds: np.ndarray) -> bool:
    for node in nodes.ravel():  # noqa: SIM110 (Numba compiles no generator expressions)
        if node < 0 or versions[node] == 0 or kinds[node] != 0:
            return False
    return True


@kernel
def _mostly_timed(sent: np.ndarray, kinds: np.ndarray, untimed: np.ndarray, size: int) -> bool:
    lead = 0
    for probe in range(min(size, _PROBED_FOR_TIMES)):
        node = probe * SAMPLING_STRIDE % size
        if sent[node] and kinds[node] == 0:
            lead += -1 if untimed[node] else 1
    return lead > 0


@kernel
def _labelled_between(labels: np.ndarray, start: int, end: int, count: int) -> tuple[Ints, int]:
    nodes, n = np.empty(min(count, max(end - start, 0)), np.int64), 0
    while start < end and n < count:
        nodes[n] = start
        n += labels[start] >= 0  # an unlabelled node is overwritten by the next
        start += 1
    return nodes[:n], start


@kernel
def _averaging_matrix(slots: Ints, first: int) -> tuple[Ints, Ints, Floats, Ints]:
    """Build the sparse matrix, [nodes × 3, cache slots], whose product with the cache gives each hop's mean.

    `slots` has the cache slots of a `sampling.two_hops` sample, with 0 for a node without features. Returns the
    three parts of a `SparseRows`, and the number of nodes with features at each hop, [nodes, 3].
    """
    columns, weights = np.empty(3 * slots.size + 1, np.int64), np.empty(3 * slots.size, np.float32)
    starts, counts = np.zeros(3 * len(slots) + 1, np.int64), np.zeros((len(slots), 3), np.int64)
    hop_starts, n = (0, 1, 1 + first, slots.shape[1]), 0
    for row in range(len(slots)):
        for hop in range(3):
            start = n
            for source in HOP_FALLBACKS[hop]:
                for slot in slots[row, hop_starts[source] : hop_starts[source + 1]]:
                    columns[n] = slot
                    n += slot != 0  # slot 0 is overwritten by the next
                if n > start:
                    counts[row, hop] = n - start if source == hop else 0
                    weights[start:n] = 1 / (n - start)
                    break
            starts[3 * row + hop + 1] = n
    return starts, columns[:n], weights[:n], counts
