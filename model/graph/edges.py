"""The graph's undirected edges, and for each node the counts of the labels around it.

A node's neighbours are sorted by their *rank*, a hash of the two nodes' ids. So the first k of them are a
uniform sample that doesn't depend on the order of arrival, and a repeated edge is found by bisection.

A labelled node *votes* for its class at its first `VOTED_NEIGHBORS` neighbours, and each node counts the
votes that it gets. So a label costs a bounded number of updates. A card still counts every one of its
orders, since an order has few neighbours, while a labelled hub reaches only a few of its many.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.dirty_nodes import ChangeListeners
from ocgl.model.graph.adjacency import (
    PackedArrays,
    PackedLists,
    add_to_value,
    bisect,
    contains,
    entry_at,
    has_room,
    insert,
    key_of,
    keys_of,
    make_entry,
    remove,
    run_end,
    size_of,
    value_at,
    value_of,
    values_of,
)

# More would give a hub's label a wider reach, and make each label and each new edge cost more.
VOTED_NEIGHBORS = 32
_RANKS = 2**31
_ABOVE_EVERY_ENTRY = np.iinfo(np.int64).max

# A directed pair of nodes is one integer, `node << _PAIR_SHIFT | other`, so that NumPy can sort pairs.
_PAIR_SHIFT = 32
# So is a vote: its node, then 16 bits for its class, then one bit that is set if it is taken back.
_VOTE_NODE_SHIFT = 17

ClassNumbers = NDArray[np.int16]  # -1 for a node without a label


class Edges:
    """Holds the adjacency lists and the label counts, and keeps the two consistent. `Graph` owns one.

    Attributes:
        neighbors: For each node, an entry (rank, neighbour) for each of its edges.
        label_counts: For each node, an entry (class, votes) for each class that it has votes for.
        count: The number of edges, each counted once.
        changed: Is told of the nodes whose neighbours, label or kind change, for a GPU's copy of them.
        counts_changed: Is told of the nodes whose label counts change.
    """

    def __init__(self) -> None:
        self.neighbors = PackedLists()
        self.label_counts = PackedLists()
        self.count = 0
        self.changed = ChangeListeners()
        self.counts_changed = ChangeListeners()

    def grow(self, size: int) -> None:
        """Make room for the nodes below `size`. The new ones have no edges."""
        self.neighbors.grow(size)
        self.label_counts.grow(size)

    def degrees(self, nodes: Ints) -> Ints:
        """Return the number of neighbours of each node."""
        return self.neighbors.sizes(nodes)

    def neighbors_of(self, node: int, limit: int | None = None) -> Ints:
        """Return a node's neighbours in sampling order: all of them, or the first `limit`."""
        return self.neighbors.values(node, 0, limit)

    def neighbors_from(self, node: int, rank: int, count: int) -> Iterator[tuple[Ints, Ints]]:
        """Yield a node's neighbours from a rank on, `count` at a time, with their ranks. Two may share a rank."""
        entries = self.neighbors[node]
        first = np.searchsorted(entries, make_entry(rank, 0)) if rank < _RANKS else len(entries)
        for start in range(first, len(entries), count):
            yield values_of(entries[start : start + count]), keys_of(entries[start : start + count])

    def has(self, a: Ints, b: Ints, keys: Ints) -> NDArray[np.bool_]:
        """Return whether each `a` and `b` are neighbours."""
        return _are_neighbors(self.neighbors.arrays, keys, np.ascontiguousarray(a), np.ascontiguousarray(b))

    def lower_neighbors(self, start: int, end: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """List the edges that a checkpoint stores with the nodes from `start` up to `end`.

        An edge is stored once, at its higher-numbered node, so that a growing graph changes few blocks.
        Returns how many lower-numbered neighbours each of the nodes has, and those neighbours, node by node.
        """
        most = int(self.neighbors.sizes(slice(start, end)).sum())
        return _lower_neighbors(self.neighbors.arrays, start, end, most)

    def has_neighbor_in(self, nodes: Ints, members: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return whether each node has a neighbour in a set, which is given as a mask over all nodes."""
        return _has_neighbor_in(self.neighbors.arrays, nodes, members)

    def change(self, a: Ints, b: Ints, keys: Ints, labels: ClassNumbers, add: bool) -> tuple[Ints, Ints]:
        """Add or remove the edges between `a[i]` and `b[i]`, and move the votes that go along them.

        `keys` has the hash of every node's id, and `labels` every node's class. Self-loops, repeats and edges
        that are already as asked are ignored. Returns the two ends of the other edges, in both directions.
        """
        pairs = np.concatenate([a << _PAIR_SHIFT | b, b << _PAIR_SHIFT | a])
        pairs.sort()
        owners, entries = _entries_to_change(self.neighbors.arrays, keys, pairs, add)
        if add:
            self.neighbors.reserve(owners)
        self._count_votes(_change_lists(self.neighbors.arrays, labels, owners, entries, add))
        self.count += len(owners) // 2 if add else -(len(owners) // 2)
        self.changed.note(owners)
        return owners, values_of(entries)

    def fill(self, parts: Sequence[tuple[np.ndarray, np.ndarray]], keys: Ints) -> Iterator[None]:
        """Load a checkpoint's edges into a graph that has no edges or labels yet, and yield between slices.

        Each part has the two ends of some edges. Raises `ValueError` if an edge is given twice.
        """
        directed = [ends for a, b in parts for ends in ((a, b), (b, a))]
        yield from self.neighbors.fill(lambda: ((a, _neighbor_entries(keys, a, b)) for a, b in directed))
        self.count = sum(len(a) for a, _ in parts)

    def vote(self, nodes: Ints, old: ClassNumbers, new: ClassNumbers) -> None:
        """Take back the nodes' votes for their `old` classes, and cast them for the `new` ones."""
        self._count_votes(_relabel_votes(self.neighbors.arrays, nodes, old, new))
        self.changed.note(nodes)

    def _count_votes(self, votes: Ints) -> None:
        """Apply votes from `_make_vote` to the label counts, and make room where a node gets a new class."""
        if not len(votes):
            return
        votes.sort()
        waiting = _apply_votes(self.label_counts.arrays, votes)
        while len(waiting):
            self.label_counts.reserve(_node_for_each_count(waiting))
            waiting = _apply_votes(self.label_counts.arrays, waiting)
        if self.counts_changed:
            self.counts_changed.note(votes >> _VOTE_NODE_SHIFT)


@kernel
def combine_hashes(a: int, b: int) -> int:
    """Return 31 well-mixed bits from two hashes, by the finaliser of SplitMix64."""
    x = np.uint64(a) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(b)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(x >> np.uint64(33))  # type: ignore[return-value]


@kernel
def add_label_counts(label_counts: PackedArrays, node: int, by_class: Floats) -> None:
    """Add the votes that a node has got to a dense row, [classes]."""
    for i in range(size_of(label_counts, node)):
        entry = entry_at(label_counts, node, i)
        by_class[key_of(entry)] += value_of(entry)


# The adjacency lists


@kernel
def _neighbor_entry(keys: Ints, node: int, neighbor: int) -> int:
    return make_entry(combine_hashes(keys[node], keys[neighbor]), neighbor)


@kernel
def _neighbor_entries(keys: Ints, nodes: np.ndarray, neighbors: np.ndarray) -> Ints:
    entries = np.empty(len(nodes), np.int64)
    for i, node in enumerate(nodes):
        entries[i] = _neighbor_entry(keys, node, neighbors[i])
    return entries


@kernel
def _are_neighbors(neighbors: PackedArrays, keys: Ints, a: Ints, b: Ints) -> NDArray[np.bool_]:
    found = np.empty(len(a), np.bool_)
    for i, node in enumerate(a):
        found[i] = contains(neighbors, node, _neighbor_entry(keys, node, b[i]))
    return found


@kernel
def _entries_to_change(neighbors: PackedArrays, keys: Ints, pairs: Ints, add: bool) -> tuple[Ints, Ints]:
    """Return the owner and the entry of each of the sorted pairs that is still to be added, or removed."""
    owners, entries, n = np.empty_like(pairs), np.empty_like(pairs), 0
    for i, pair in enumerate(pairs):
        node, other = pair >> _PAIR_SHIFT, pair & ((1 << _PAIR_SHIFT) - 1)
        repeated = i > 0 and pair == pairs[i - 1]
        entry = _neighbor_entry(keys, node, other)
        if node != other and not repeated and contains(neighbors, node, entry) != add:
            owners[n], entries[n] = node, entry
            n += 1
    return owners[:n], entries[:n]


@kernel
def _change_lists(
    neighbors: PackedArrays, labels: ClassNumbers, owners: Ints, entries: Ints, add: bool
) -> Ints:
    """Insert or remove each owner's entries, and return the votes that this casts or takes back."""
    votes, n, first = np.empty(2 * len(owners), np.int64), 0, 0
    while first < len(owners):
        end, node = run_end(owners, first), owners[first]
        own_entries, label = entries[first:end], labels[node]
        last_voted = _last_voted_entry(neighbors, node)  # before the change
        if len(own_entries) > 1:
            own_entries.sort()
        if add:
            insert(neighbors, node, own_entries)
        else:
            remove(neighbors, node, own_entries)
        if label >= 0:
            for entry in own_entries:
                if entry <= last_voted:
                    votes[n] = _make_vote(value_of(entry), label, not add)
                    n += 1
            # An insertion pushes other neighbours out of the voted ones, and a removal pulls others in.
            size = size_of(neighbors, node)
            index, step = (VOTED_NEIGHBORS, 1) if add else (min(VOTED_NEIGHBORS, size) - 1, -1)
            while 0 <= index < size and (entry_at(neighbors, node, index) <= last_voted) == add:
                votes[n] = _make_vote(value_at(neighbors, node, index), label, add)
                n += 1
                index += step
        first = end
    return votes[:n]


@kernel
def _last_voted_entry(neighbors: PackedArrays, node: int) -> int:
    """Return the bound up to which the node's entries get its vote."""
    if size_of(neighbors, node) < VOTED_NEIGHBORS:
        return _ABOVE_EVERY_ENTRY
    return entry_at(neighbors, node, VOTED_NEIGHBORS - 1)


@kernel
def _lower_neighbors(
    neighbors: PackedArrays, start: int, end: int, most: int
) -> tuple[np.ndarray, np.ndarray]:
    counts, found, n = np.zeros(end - start, np.int32), np.empty(most, np.int32), 0
    for node in range(start, end):
        for i in range(size_of(neighbors, node)):
            neighbor = value_at(neighbors, node, i)
            if neighbor < node:
                found[n] = neighbor
                counts[node - start] += 1
                n += 1
    return counts, found[:n]


@kernel
def _has_neighbor_in(neighbors: PackedArrays, nodes: Ints, members: np.ndarray) -> np.ndarray:
    found = np.zeros(len(nodes), np.bool_)
    for row, node in enumerate(nodes):
        for i in range(size_of(neighbors, node)):
            if members[value_at(neighbors, node, i)]:
                found[row] = True
                break
    return found


# The votes


@kernel
def _make_vote(node: int, label: int, taken_back: bool) -> int:
    """Pack a vote at a node. Votes sort by node, then by class, with those cast before those taken back."""
    return node << _VOTE_NODE_SHIFT | int(np.int64(label)) << 1 | taken_back


@kernel
def _unpack_vote(vote: int) -> tuple[int, int, bool]:
    return vote >> _VOTE_NODE_SHIFT, vote >> 1 & 0xFFFF, vote & 1 == 1


@kernel
def _relabel_votes(neighbors: PackedArrays, nodes: Ints, old: ClassNumbers, new: ClassNumbers) -> Ints:
    votes, n = np.empty(2 * VOTED_NEIGHBORS * len(nodes), np.int64), 0
    for row, node in enumerate(nodes):
        for i in range(min(size_of(neighbors, node), VOTED_NEIGHBORS)):
            for label, taken_back in ((old[row], True), (new[row], False)):
                if label >= 0:
                    votes[n] = _make_vote(value_at(neighbors, node, i), label, taken_back)
                    n += 1
    return votes[:n]


@kernel
def _node_for_each_count(votes: Ints) -> Ints:
    """Return the node of each distinct (node, class) among sorted votes."""
    nodes, n = np.empty_like(votes), 0
    for i, vote in enumerate(votes):
        if i == 0 or vote >> 1 != votes[i - 1] >> 1:
            nodes[n] = vote >> _VOTE_NODE_SHIFT
            n += 1
    return nodes[:n]


@kernel
def _apply_votes(label_counts: PackedArrays, votes: Ints) -> Ints:
    """Count sorted votes. Return those that need a new entry in a list that has no room for one."""
    one_entry, waiting, n = np.empty(1, np.int64), np.empty_like(votes), 0
    for vote in votes:
        node, label, taken_back = _unpack_vote(vote)
        index = bisect(label_counts, node, make_entry(label, 0))
        if index < size_of(label_counts, node) and key_of(entry_at(label_counts, node, index)) == label:
            add_to_value(label_counts, node, index, -1 if taken_back else 1)
            if value_at(label_counts, node, index) == 0:
                one_entry[0] = make_entry(label, 0)
                remove(label_counts, node, one_entry)
        elif has_room(label_counts, node):
            one_entry[0] = make_entry(label, 1)
            insert(label_counts, node, one_entry)
        else:
            waiting[n] = vote
            n += 1
    return waiting[:n]
