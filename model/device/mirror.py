"""A GPU's copy of the graph's topology and label counts, so that a batch is sampled where its feature rows are.

The graph on the CPU stays the original. The nodes that have changed there are sent along with the next batch.

`gather` and `tallies` repeat `graph/sampling.py` and `GraphView.means` in tensors of fixed shapes, which a CUDA
graph can replay. Both forms exist because those compiled loops can't run on a GPU, and these many small tensor
operations would be slow on a CPU. Change the two together:
`test_the_mirror_reads_what_the_cpu_does_after_any_change` in `tests/model/test_device.py` holds them equal.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ocgl.model.arrays import NO_NODES, Floats, Ints, kernel
from ocgl.model.dirty_nodes import DirtyNodes
from ocgl.model.features.cache import FeatureCache, Slots
from ocgl.model.features.sparse_rows import SparseRows
from ocgl.model.graph import sampling
from ocgl.model.graph.adjacency import PackedArrays, size_of, value_at
from ocgl.model.graph.edges import VOTED_NEIGHBORS, Edges, add_label_counts
from ocgl.model.graph.graph import Graph

T = TypeVar("T")
# The most classes for which the device holds the label counts. With more, that table would be large and mostly zeros.
TALLIED = 64
_SENT_AT_ONCE = 2**24  # values in one transfer of changed nodes, which bounds the memory that a backlog takes

# The columns of `DeviceMirror.table`. The node's first neighbours fill those from `_NEIGHBORS` on.
_DEGREE, _LABEL, _SLOT, _PREFIX, _NEIGHBORS = range(5)
_NOT_CACHED = -1  # the slot of a node whose row isn't in the cache. A node without features has slot 0


class Gathered(NamedTuple):
    """What `DeviceMirror.gather` reads for a batch of nodes."""

    means: Tensor  # [nodes, 3, row width], as from `GraphView.means`
    featured: Tensor  # [nodes, 3]: the number of rows in each mean
    degrees: Tensor  # [nodes, 2], as from `GraphView.log_degrees`
    lookups: Tensor  # [nodes, 2]: how many rows were wanted from the cache, and how many of them it lacked


class _TableUpdate(NamedTuple):
    """New rows for one of the mirror's tables, and the list from which to drop their nodes once they are there."""

    dirty: DirtyNodes
    table: Tensor
    nodes: Ints
    rows: np.ndarray


class DeviceMirror:
    """Holds each node's first neighbours and label counts on the device. `GraphView.mirror` makes one.

    Attributes:
        first: The most neighbours that it samples of a node.
        second: The most that it samples of each of those.
        table: [nodes + 1, columns]: each node's degree, label, cache slot, id prefix and first neighbours.
        votes: [nodes + 1, classes]: each node's label counts. Both tables end with a blank row, which the
            padding -1 indexes.
        prefixes: The id prefixes of the neighbours that it reads. If it is empty, it reads all.
    """

    def __init__(
        self, graph: Graph, edges: Edges, cache: FeatureCache, first: int, second: int, tallying: bool
    ) -> None:
        self.graph, self.edges, self.cache = graph, edges, cache
        self.first, self.second = first, second
        self._tallying = tallying
        self._sent_prefixes = self._wanted_prefixes = NO_NODES

        every_node = np.arange(len(graph.ids))
        self._dirty_rows, self._dirty_votes = DirtyNodes(), DirtyNodes()
        edges.changed.add(self._dirty_rows)
        cache.changed.add(self._dirty_rows)
        self._dirty_rows.note(every_node)
        if tallying:
            edges.counts_changed.add(self._dirty_votes)
            self._dirty_votes.note(every_node)

        # The second hop needs a spare neighbour, to take the place of the node that it came from.
        blank = np.full((1, _NEIGHBORS + max(first, second + 1)), -1, np.int32)
        blank[:, [_DEGREE, _SLOT, _PREFIX]] = 0
        self.table, self.votes, self.prefixes = cache.send(blank, np.zeros((1, 0), np.float32), NO_NODES)

        # A node's sample is one row: the node, its neighbours, and theirs. These describe the row's places.
        hop_of = np.repeat(np.arange(3), (1, first, first * second))
        self._hop_of, self._hop_one_hot = cache.send(hop_of, np.eye(3, dtype=np.float32)[hop_of])
        self._hop_starts, self._gets_vote = cache.send(
            np.array([0, 1, 1 + first]), np.arange(first) < VOTED_NEIGHBORS
        )

    def read_prefixes(self, prefixes: Ints) -> None:
        """Skip neighbours from now on as `GraphView.reading` does. A change of prefixes costs one transfer."""
        self._wanted_prefixes = prefixes

    @property
    def has_label_counts(self) -> bool:
        """Whether `tallies` works. If not, the caller counts labels on the CPU."""
        return self._tallying and len(self.graph.classes) <= TALLIED

    def batch(
        self, nodes: Ints, arrays: Sequence[np.ndarray | Tensor], work: Callable[..., tuple[T, Tensor]]
    ) -> tuple[T, Floats]:
        """Call `work(nodes, *arrays)` with those on the device, in one transfer there and one back.

        `work` returns a pair. The first part stays on the device. The second comes back: a tensor whose first
        two columns are `Gathered.lookups`. If those show that the cache lacked rows, the rows are loaded and
        `work` is called again, so it must have no side effects.

        Returns the first part, and the second part's further columns.
        """
        # An arriving node's own row is never cached yet, so load it now. It is counted below with its sample.
        reads_before = self.cache.reads
        self.cache.locate(nodes)
        self.cache.reads = reads_before

        kept, result = work(*self._send(nodes, *arrays))
        columns = result.numpy(force=True)
        reads, missing = columns[:, :2].sum(0, np.int64).tolist()
        if missing:
            neighbors = self.edges.neighbors.arrays
            near = sampling.one_hop(neighbors, nodes, self.first)
            self.cache.locate(sampling.two_hops(neighbors, nodes, near, self.second))
            kept, result = work(*self._send(nodes, *arrays))
            columns = result.numpy(force=True)
        else:
            self.cache.reads += reads
        return kept, columns[:, 2:]

    def gather(self, nodes: Tensor) -> Gathered:
        """Sample two hops around each node, and return each hop's mean row and the log degrees."""
        own = self.table[nodes]
        near = self._first_hop(own)  # [nodes, first]
        around = self.table[:, : _NEIGHBORS + self.second + 1][near]  # [nodes, first, columns]
        far = _second_hop(nodes, around[..., _NEIGHBORS:])  # [nodes, first × second]

        slots = torch.cat([own[:, _SLOT, None], around[..., _SLOT], self.table[:, _SLOT][far]], 1)
        means, featured = self._hop_means(slots)
        lookups = torch.stack([featured.sum(1), (slots == _NOT_CACHED).sum(1, dtype=torch.float32)], 1)

        sampled = (near >= 0).sum(1)
        degree = ((own[:, _DEGREE] - self.first).clamp(min=0) + sampled).float()  # without the skipped ones
        mean_log_degree = around[..., _DEGREE].float().log1p().sum(1) / sampled.clamp(min=1)
        return Gathered(means, featured, torch.stack([degree.log1p(), mean_log_degree], 1), lookups)

    def tallies(self, nodes: Tensor) -> Tensor:
        """Return the label counts around each node, [nodes, 3, classes], as `GraphView.tallies` does."""
        own = self.table[nodes]
        near = self._first_hop(own)
        own_class = own[:, _LABEL, None, None] == torch.arange(self.votes.shape[1], device=own.device)
        own_votes = own_class & ((near >= 0) & self._gets_vote)[..., None]  # [nodes, first, classes]
        others = self.votes[near] - own_votes.float()
        by_degree = others / self.table[:, _DEGREE][near].clamp(min=1)[..., None]
        return torch.stack([self.votes[nodes], others.sum(1), by_degree.sum(1)], 1)

    def _first_hop(self, own: Tensor) -> Tensor:
        """Return the sampled neighbours from some rows of the table, with padding for those that are skipped."""
        near = own[:, _NEIGHBORS : _NEIGHBORS + self.first]
        if not len(self.prefixes):
            return near
        known = (self.table[:, _PREFIX][near][..., None] == self.prefixes).any(2)
        return torch.where(known, near, -1)

    def _hop_means(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        """Return each hop's mean row and number of rows, from the cache slots of the samples, [nodes, places]."""
        has_row = (slots != 0).float()
        featured = has_row @ self._hop_one_hot
        weights = has_row / featured.clamp(min=1).index_select(1, self._hop_of)
        sample_starts = torch.arange(0, slots.numel(), slots.shape[1], device=slots.device)
        starts = pad((sample_starts[:, None] + self._hop_starts).flatten(), (0, 1), value=slots.numel())
        averaging = SparseRows(starts, slots.clamp(min=0).long().flatten(), weights.flatten())
        means = averaging.times(self.cache.rows).view(len(slots), 3, -1)
        return _fill_empty_hops(means, featured > 0), featured

    def _send(self, *arrays: np.ndarray | Tensor) -> list[Tensor]:
        """Move arrays to the device, and update the tables in the same transfer. Only a backlog takes more."""
        self._grow()
        if not np.array_equal(self._wanted_prefixes, self._sent_prefixes):
            (self.prefixes,) = self.cache.send(self._wanted_prefixes)
            self._sent_prefixes = self._wanted_prefixes
        most_nodes = _SENT_AT_ONCE // (self.table.shape[1] + TALLIED)
        while True:
            updates = self._updates(most_nodes)
            caught_up = all(len(update.nodes) == len(update.dirty) for update in updates)
            parts = [part for update in updates for part in (update.nodes, update.rows)]
            sent = self.cache.send(*parts, *(arrays if caught_up else ()))
            for update in updates:
                nodes, rows, *sent = sent
                update.table.index_copy_(0, nodes, rows)
                update.dirty.drop_last(len(update.nodes))
            if caught_up:
                return sent

    def _updates(self, most_nodes: int) -> list[_TableUpdate]:
        """Build the present rows of up to `most_nodes` changed nodes for each table."""
        graph, updates = self.graph, []
        nodes = self._dirty_rows.last(most_nodes)
        if len(nodes):
            labels, width = graph.learned_label, self.table.shape[1]
            rows = _table_rows(
                self.edges.neighbors.arrays, labels, graph.version, self.cache.slots, nodes, width
            )
            _set_prefixes(rows, labels, graph.version, graph.kind, graph.prefix, nodes)
            updates.append(_TableUpdate(self._dirty_rows, self.table, nodes, rows))
        nodes = self._dirty_votes.last(most_nodes)
        if self.has_label_counts and len(nodes):
            rows = _vote_rows(self.edges.label_counts.arrays, nodes, len(graph.classes))
            updates.append(_TableUpdate(self._dirty_votes, self.votes, nodes, rows))
        return updates

    def _grow(self) -> None:
        """Extend the tables with blank rows and columns, to the graph's capacity and classes."""
        size, classes = len(self.graph.key) + 1, len(self.graph.classes)
        if size > len(self.table):
            self.table = torch.cat([self.table, self.table[-1:].expand(size - len(self.table), -1)])
        if self.has_label_counts and self.votes.shape != (size, classes):
            votes = self.votes.new_zeros(size, classes)
            votes[: len(self.votes), : self.votes.shape[1]] = self.votes
            self.votes = votes


def _second_hop(nodes: Tensor, candidates: Tensor) -> Tensor:
    """Drop each node from its neighbours' neighbours, [nodes, first, second + 1], or else drop the last of them."""
    past_the_node = (candidates[..., :-1] == nodes[:, None, None]).cumsum(2) > 0
    return torch.where(past_the_node, candidates[..., 1:], candidates[..., :-1]).flatten(1)


def _fill_empty_hops(means: Tensor, has_rows: Tensor) -> Tensor:
    """Give each hop without rows the mean of the nearest hop that has some."""
    own, near, far = means.unbind(1)
    has_own, has_near, has_far = has_rows[..., None].unbind(1)
    near = torch.where(has_near, near, torch.where(has_own, own, far))
    return torch.stack([torch.where(has_own, own, near), near, torch.where(has_far, far, near)], 1)


@kernel
def _table_rows(
    neighbors: PackedArrays, labels: np.ndarray, versions: Ints, slots: Slots, nodes: Ints, width: int
) -> np.ndarray:
    """Build the nodes' rows of `DeviceMirror.table`, except for their prefixes."""
    rows = np.full((len(nodes), width), -1, np.int32)
    for row, node in enumerate(nodes):
        rows[row, _DEGREE] = size_of(neighbors, node)
        rows[row, _LABEL] = labels[node]
        if slots[node] > 0:
            rows[row, _SLOT] = slots[node]
        else:
            rows[row, _SLOT] = _NOT_CACHED if versions[node] else 0
        for i in range(min(size_of(neighbors, node), width - _NEIGHBORS)):
            rows[row, _NEIGHBORS + i] = value_at(neighbors, node, i)
    return rows


@kernel
def _set_prefixes(
    rows: np.ndarray, labels: np.ndarray, versions: Ints, kinds: np.ndarray, prefixes: np.ndarray, nodes: Ints
) -> None:
    """Fill in the rows' prefixes. A node that must never be skipped gets 0, "no prefix", which is always read."""
    for row, node in enumerate(nodes):
        rows[row, _PREFIX] = prefixes[node] if sampling.skippable(node, labels, versions, kinds) else 0


@kernel
def _vote_rows(label_counts: PackedArrays, nodes: Ints, classes: int) -> Floats:
    """Build the nodes' rows of `DeviceMirror.votes`."""
    rows = np.zeros((len(nodes), classes), np.float32)
    for row, node in enumerate(nodes):
        add_label_counts(label_counts, node, rows[row])
    return rows
