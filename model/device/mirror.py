"""A device's copy of the neighbour table and the tallies, so that a batch is sampled where its rows are.

The graph on the CPU stays the original. The rows that have changed there travel with the next batch.
`gather` is `sampling.py` and `GraphView.means` in tensors of fixed shapes, which a CUDA graph can replay.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ocgl.model.arrays import NO_NODES, Floats, Ints, kernel
from ocgl.model.device.dirty_nodes import DirtyNodes
from ocgl.model.features.cache import FeatureCache, Slots
from ocgl.model.features.sparse_rows import SparseRows
from ocgl.model.graph import sampling
from ocgl.model.graph.adjacency import LOW, SIZE, START
from ocgl.model.graph.edges import VOTES, add_tally
from ocgl.model.graph.graph import Graph

T = TypeVar("T")
TALLIED = 64  # classes; with more, a table of all tallies would be mostly zeros, and too large
_DEGREE, _LABEL, _SLOT, _PREFIX, _NEIGHBORS = range(5)  # the table's columns
_MISSING = -1  # the slot of a node whose features aren't in the cache
_SENT_AT_ONCE = 2**24  # values


class Gathered(NamedTuple):
    means: Tensor  # [nodes, 3, width]
    featured: Tensor  # [nodes, 3]: the rows in each mean
    degrees: Tensor  # [nodes, 2], as logs
    lookups: Tensor  # [nodes, 2]: the rows that were wanted from the cache, and those that it lacked


class DeviceMirror:
    """Each table ends with a blank row, which the padding -1 leads to."""

    def __init__(self, graph: Graph, cache: FeatureCache, first: int, second: int, tallying: bool) -> None:
        self.graph, self.cache, self.first, self.second = graph, cache, first, second
        self._tallying = tallying
        self._prefixes = self._wanted_prefixes = NO_NODES
        self._changed, self._voted_at = DirtyNodes(), DirtyNodes()
        for journals in (graph.edges.changed, cache.changed):
            journals.add(self._changed)
        self._changed.note(np.arange(len(graph.ids)))
        if tallying:
            graph.edges.voted_at.add(self._voted_at)
            self._voted_at.note(np.arange(len(graph.ids)))

        blank = np.full((1, _NEIGHBORS + max(first, second + 1)), -1, np.int32)
        blank[:, [_DEGREE, _SLOT, _PREFIX]] = 0
        hops = np.repeat(np.arange(3), (1, first, first * second))
        self.table, self.votes, self._hops, self._in_hop, self._starts, self._voted, self.prefixes = (
            cache.send(
                blank,
                np.zeros((1, 0), np.float32),
                hops,  # of each place in a sample
                np.eye(3, dtype=np.float32)[hops],
                np.array([0, 1, 1 + first]),
                np.arange(first) < VOTES,
                NO_NODES,
            )
        )

    def read(self, prefixes: Ints) -> None:
        """From now on skip neighbours as `GraphView.reading` does. A change costs one transfer."""
        self._wanted_prefixes = prefixes

    @property
    def tallied(self) -> bool:
        return self._tallying and len(self.graph.classes) <= TALLIED

    def batch(
        self, nodes: Ints, arrays: Sequence[np.ndarray | Tensor], work: Callable[..., tuple[T, Tensor]]
    ) -> tuple[T, Floats]:
        """Call `work` with the nodes and the arrays on the device: one transfer in, and one out.

        It returns what stays there, and what comes back: the `lookups`, and any further columns. If rows
        were missing, they are pulled and the work is done again, so it must change nothing.
        """
        self.cache.locate(nodes)  # an arrival's own row is always missing
        kept, result = work(*self._send(nodes, *arrays))
        columns = result.numpy(force=True)
        reads, missing = columns[:, :2].sum(0, np.int64).tolist()
        if missing:
            lists = self.graph.edges.neighbors
            near = sampling.one_hop(lists.heads, lists.items, nodes, self.first)
            self.cache.locate(sampling.two_hops(lists.heads, lists.items, nodes, near, self.second))
            kept, result = work(*self._send(nodes, *arrays))
            columns = result.numpy(force=True)
        else:
            self.cache.reads += reads
        return kept, columns[:, 2:]

    def gather(self, nodes: Tensor) -> Gathered:
        own = self.table[nodes]
        near = self._near(own)
        around = self.table[:, : _NEIGHBORS + self.second + 1][near]
        passed = (around[..., _NEIGHBORS:-1] == nodes[:, None, None]).cumsum(2) > 0  # the node itself
        far = torch.where(passed, around[..., _NEIGHBORS + 1 :], around[..., _NEIGHBORS:-1]).flatten(1)
        slots = torch.cat([own[:, _SLOT, None], around[..., _SLOT], self.table[:, _SLOT][far]], 1)

        wanted = (slots != 0).float()
        featured = wanted @ self._in_hop
        weights = wanted / featured.clamp(min=1).index_select(1, self._hops)
        starts = torch.arange(0, slots.numel(), slots.shape[1], device=slots.device)[:, None] + self._starts
        starts = pad(starts.flatten(), (0, 1), value=slots.numel())
        means = SparseRows(starts, slots.clamp(min=0).long().flatten(), weights.flatten()).times(
            self.cache.rows
        )
        lookups = torch.stack([featured.sum(1), (slots == _MISSING).sum(1, dtype=torch.float32)], 1)

        kept = (near >= 0).sum(1)
        degree = ((own[:, _DEGREE] - self.first).clamp(min=0) + kept).float()
        mean_log = around[..., _DEGREE].float().log1p().sum(1) / kept.clamp(min=1)
        degrees = torch.stack([degree.log1p(), mean_log], 1)
        return Gathered(_filled(means.view(len(nodes), 3, -1), featured > 0), featured, degrees, lookups)

    def tallies(self, nodes: Tensor) -> Tensor:
        own = self.table[nodes]
        near = self._near(own)
        label = own[:, _LABEL, None, None] == torch.arange(self.votes.shape[1], device=own.device)
        others = self.votes[near] - (label & ((near >= 0) & self._voted)[..., None]).float()
        through = others / self.table[:, _DEGREE][near].clamp(min=1)[..., None]
        return torch.stack([self.votes[nodes], others.sum(1), through.sum(1)], 1)

    def _near(self, own: Tensor) -> Tensor:
        """The sampled neighbours of some rows of the table, with padding for those that are skipped."""
        near = own[:, _NEIGHBORS : _NEIGHBORS + self.first]
        if not len(self.prefixes):
            return near
        known = (self.table[:, _PREFIX][near][..., None] == self.prefixes).any(2)
        return torch.where(known, near, -1)

    def _send(self, *arrays: np.ndarray | Tensor) -> list[Tensor]:
        """The arrays on the device, and with them whatever it lacks. Only a backlog takes more transfers."""
        self._grow()
        if not np.array_equal(self._wanted_prefixes, self._prefixes):
            self._prefixes, (self.prefixes,) = self._wanted_prefixes, self.cache.send(self._wanted_prefixes)
        limit = _SENT_AT_ONCE // (self.table.shape[1] + TALLIED)
        while True:
            changes = self._changes(limit)
            last = all(len(nodes) == len(journal) for journal, _, nodes, _ in changes)
            parts = [part for _, _, *both in changes for part in both]
            sent = self.cache.send(*parts, *(arrays if last else ()))
            for journal, table, nodes, _ in changes:
                table.index_copy_(0, sent.pop(0), sent.pop(0))
                journal.strike(len(nodes))
            if last:
                return sent

    def _changes(self, limit: int) -> list[tuple[DirtyNodes, Tensor, Ints, np.ndarray]]:
        graph, changes = self.graph, []
        if len(nodes := self._changed.last(limit)):
            lists, width = graph.edges.neighbors, self.table.shape[1]
            rows = _rows(
                lists.heads, lists.items, graph.learned_label, graph.version, self.cache.slots, nodes, width
            )
            _set_prefixes(rows, graph.learned_label, graph.version, graph.kind, graph.prefix, nodes)
            changes.append((self._changed, self.table, nodes, rows))
        if self.tallied and len(nodes := self._voted_at.last(limit)):
            lists = graph.edges.tallies
            rows = _tallies(lists.heads, lists.items, nodes, len(graph.classes))
            changes.append((self._voted_at, self.votes, nodes, rows))
        return changes

    def _grow(self) -> None:
        size = len(self.graph.key) + 1
        if (more := size - len(self.table)) > 0:
            self.table = torch.cat([self.table, self.table[-1:].expand(more, -1)])
        if self.tallied and self.votes.shape != (size, classes := len(self.graph.classes)):
            votes = self.votes.new_zeros(size, classes)
            votes[: len(self.votes), : self.votes.shape[1]] = self.votes
            self.votes = votes


def _filled(means: Tensor, some: Tensor) -> Tensor:
    """A hop without rows takes the mean of the nearest that has some."""
    (own, near, far), (has_own, has_near, has_far) = means.unbind(1), some[..., None].unbind(1)
    near = torch.where(has_near, near, torch.where(has_own, own, far))
    return torch.stack([torch.where(has_own, own, near), near, torch.where(has_far, far, near)], 1)


@kernel
def _rows(
    heads: Ints, items: Ints, labels: np.ndarray, version: Ints, slots: Slots, nodes: Ints, width: int
) -> np.ndarray:
    rows = np.full((len(nodes), width), -1, np.int32)
    for row, node in enumerate(nodes):
        rows[row, _DEGREE], rows[row, _LABEL] = heads[node, SIZE], labels[node]
        rows[row, _SLOT] = slots[node] if slots[node] > 0 else _MISSING if version[node] else 0
        for i in range(min(heads[node, SIZE], width - _NEIGHBORS)):
            rows[row, _NEIGHBORS + i] = items[heads[node, START] + i] & LOW
    return rows


@kernel
def _set_prefixes(
    rows: np.ndarray, labels: np.ndarray, version: Ints, kinds: np.ndarray, prefixes: np.ndarray, nodes: Ints
) -> None:
    """A node that is never skipped counts as having no prefix."""
    for row, node in enumerate(nodes):
        rows[row, _PREFIX] = prefixes[node] if sampling.skippable(node, labels, version, kinds) else 0


@kernel
def _tallies(heads: Ints, items: Ints, nodes: Ints, classes: int) -> Floats:
    rows = np.zeros((len(nodes), classes), np.float32)
    for row, node in enumerate(nodes):
        add_tally(heads, items, node, rows[row])
    return rows
