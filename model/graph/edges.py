"""The edges, and for each node a tally of the labels around it.

A labelled node votes at its first `VOTES` sampled neighbours. So a label costs a bounded number of
updates, a card counts every one of its orders, and a hub speaks to few of its neighbours.
A tally's items are `class << 32 | count`.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ocgl.model.arrays import Ints, grown, kernel
from ocgl.model.device.dirty_nodes import ChangeListeners
from ocgl.model.graph.adjacency import (
    LOW,
    ROOM,
    SIZE,
    START,
    PackedLists,
    find,
    holds,
    insert,
    remove,
    run_end,
)

VOTES = 32
_SORTED_AT_ONCE = 4_096  # lists
_EVERY = np.iinfo(np.int64).max

Classes = NDArray[np.int16]


class Edges:
    def __init__(self) -> None:
        self.neighbors = PackedLists()
        self.tallies = PackedLists()
        self.count = 0
        self.changed, self.voted_at = (
            ChangeListeners(),
            ChangeListeners(),
        )  # a node's neighbours or label; its tally

    def grow(self, size: int) -> None:
        """Make room for the nodes below `size`. The new ones have no edges."""
        for lists in (self.neighbors, self.tallies):
            lists.heads = grown(lists.heads, size, 0)

    def degrees(self, nodes: Ints) -> Ints:
        """Return the number of neighbours of each node."""
        return self.neighbors.heads[nodes, SIZE]

    def neighbors_of(self, node: int, limit: int | None = None) -> Ints:
        """Return a node's neighbours in sampling order: all of them, or the first `limit`."""
        return self.neighbors[node][:limit] & LOW

    def lower_neighbors(self, start: int, end: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """List the edges that a checkpoint stores with the nodes from `start` up to `end`.

        An edge is stored once, at its higher-numbered node, so that a growing graph changes few blocks.
        Returns how many lower-numbered neighbours each of the nodes has, and those neighbours, node by node.
        """
        return _lower_neighbors(self.neighbors.heads, self.neighbors.items, start, end)

    def has_neighbor_in(self, nodes: Ints, members: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return whether each node has a neighbour in a set, which is given as a mask over all nodes."""
        return _has_neighbor_in(self.neighbors.heads, self.neighbors.items, nodes, members)

    def change(self, a: Ints, b: Ints, keys: Ints, labels: Classes, add: bool) -> tuple[Ints, Ints]:
        """Add or remove edges. Returns those that this changed, in both directions."""
        lists = self.neighbors
        pairs = np.concatenate([a << 32 | b, b << 32 | a])
        pairs.sort()
        owners, items = _differing(lists.heads, lists.items, keys, pairs, add)
        if add:
            lists.reserve(owners)
        self._count(_change(lists.heads, lists.items, labels, owners, items, add))
        self.count += len(owners) // 2 if add else -(len(owners) // 2)
        self.changed.note(owners)
        return owners, items & LOW

    def fill(self, parts: Sequence[tuple[np.ndarray, np.ndarray]], keys: Ints) -> Iterator[None]:
        """Give a graph without edges or labels its edges, each once. Sorting last beats merging each part."""
        lists, degrees = self.neighbors, np.zeros(len(keys), np.int64)
        for a, b in parts:
            np.add.at(degrees, np.concatenate([a, b]), 1)
            yield
        lists.lay_out(degrees)
        for a, b in parts:
            _append(lists.heads, lists.items, keys, a, b)
            self.count += len(a)
            yield
        for start in range(0, len(keys), _SORTED_AT_ONCE):
            if not _sort(lists.heads[start : start + _SORTED_AT_ONCE], lists.items):
                raise ValueError("an edge is repeated")
            yield

    def vote(self, nodes: Ints, old: Classes, new: Classes) -> None:
        self._count(_revote(self.neighbors.heads, self.neighbors.items, nodes, old, new))
        self.changed.note(nodes)

    def _count(self, votes: Ints) -> None:
        if len(votes):
            votes.sort()
            tallies, waiting = self.tallies, votes
            while len(waiting := _tally(tallies.heads, tallies.items, waiting)):
                tallies.reserve(_counters(waiting))
            if self.voted_at:
                self.voted_at.note(votes >> 17)


@kernel
def mix(a: int, b: int) -> int:
    """31 well-mixed bits from two hashes (the finaliser of SplitMix64)."""
    x = np.uint64(a) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(b)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(x >> np.uint64(33))  # type: ignore[return-value]


@kernel
def _item(keys: Ints, node: int, neighbor: int) -> int:
    return mix(keys[node], keys[neighbor]) << 32 | neighbor


@kernel
def _append(heads: Ints, items: Ints, keys: Ints, a: np.ndarray, b: np.ndarray) -> None:
    places, new = np.empty(len(a), np.int64), np.empty(len(a), np.int64)
    for owners, others in ((a, b), (b, a)):  # in separate loops, the scattered reads overlap
        for i, node in enumerate(owners):
            new[i] = _item(keys, node, others[i])
        for i, node in enumerate(owners):
            places[i] = heads[node, START] + heads[node, SIZE]
            heads[node, SIZE] += 1
        items[places] = new


@kernel
def _sort(heads: Ints, items: Ints) -> bool:
    """Whether no list repeats an item."""
    for head in heads:
        own = items[head[START] : head[START] + head[SIZE]]
        own.sort()
        for i in range(1, len(own)):
            if own[i] == own[i - 1]:
                return False
    return True


@kernel
def _differing(heads: Ints, items: Ints, keys: Ints, pairs: Ints, add: bool) -> tuple[Ints, Ints]:
    owners, found, n = np.empty_like(pairs), np.empty_like(pairs), 0
    for i, pair in enumerate(pairs):
        node, other = pair >> 32, pair & LOW
        item = _item(keys, node, other)
        if node != other and (i == 0 or pair != pairs[i - 1]) and holds(heads, items, node, item) != add:
            owners[n], found[n] = node, item
            n += 1
    return owners[:n], found[:n]


@kernel
def _ballot(item: int, label: int, against: bool) -> int:
    """Sorts by node, then class, with the votes for it before those taken back."""
    return (item & LOW) << 17 | int(np.int64(label)) << 1 | against


@kernel
def _last_voted(heads: Ints, items: Ints, node: int) -> int:
    return items[heads[node, START] + VOTES - 1] if heads[node, SIZE] >= VOTES else _EVERY


@kernel
def _change(heads: Ints, items: Ints, labels: Classes, owners: Ints, changed: Ints, add: bool) -> Ints:
    votes, n, first = np.empty(2 * len(owners), np.int64), 0, 0
    while first < len(owners):
        last, node = run_end(owners, first), owners[first]
        batch, label, cut = changed[first:last], labels[node], _last_voted(heads, items, node)
        if len(batch) > 1:
            batch.sort()
        if add:
            insert(heads, items, node, batch)
        else:
            remove(heads, items, node, batch)
        if label >= 0:
            for item in batch:
                if item <= cut:
                    votes[n] = _ballot(item, label, not add)
                    n += 1
            # Then those that the change has moved out of the first VOTES, or into them.
            start, size = heads[node, START], heads[node, SIZE]
            place, step = (VOTES, 1) if add else (min(VOTES, size) - 1, -1)
            while 0 <= place < size and (items[start + place] <= cut) == add:
                votes[n] = _ballot(items[start + place], label, add)
                n += 1
                place += step
        first = last
    return votes[:n]


@kernel
def _revote(heads: Ints, items: Ints, nodes: Ints, old: Classes, new: Classes) -> Ints:
    votes, n = np.empty(2 * VOTES * len(nodes), np.int64), 0
    for i, node in enumerate(nodes):
        for place in range(heads[node, START], heads[node, START] + min(heads[node, SIZE], VOTES)):
            for label, against in ((old[i], True), (new[i], False)):
                if label >= 0:
                    votes[n] = _ballot(items[place], label, against)
                    n += 1
    return votes[:n]


@kernel
def _counters(votes: Ints) -> Ints:
    """A node for each class that it gets votes for."""
    return np.array([vote >> 17 for i, vote in enumerate(votes) if i == 0 or vote >> 1 != votes[i - 1] >> 1])


@kernel
def _tally(heads: Ints, items: Ints, votes: Ints) -> Ints:
    """Returns the votes that need a new count where there is no room for one."""
    one, waiting, n = np.empty(1, np.int64), np.empty_like(votes), 0
    for vote in votes:
        node, label = vote >> 17, vote >> 1 & 0xFFFF
        place = find(heads, items, node, label << 32)
        if place < heads[node, START] + heads[node, SIZE] and items[place] >> 32 == label:
            items[place] += -1 if vote & 1 else 1
            if items[place] & LOW == 0:
                one[0] = items[place]
                remove(heads, items, node, one)
        elif heads[node, SIZE] < heads[node, ROOM]:
            one[0] = label << 32 | 1
            insert(heads, items, node, one)
        else:
            waiting[n], n = vote, n + 1
    return waiting[:n]


@kernel
def add_tally(heads: Ints, items: Ints, node: int, counts: NDArray[np.float32]) -> None:
    for place in range(heads[node, START], heads[node, START] + heads[node, SIZE]):
        counts[items[place] >> 32] += items[place] & LOW


@kernel
def _lower_neighbors(heads: Ints, items: Ints, start: int, end: int) -> tuple[np.ndarray, np.ndarray]:
    counts, edges, n = np.zeros(end - start, np.int32), np.empty(heads[start:end, SIZE].sum(), np.int32), 0
    for node in range(start, end):
        for place in range(heads[node, START], heads[node, START] + heads[node, SIZE]):
            if items[place] & LOW < node:
                edges[n] = items[place] & LOW
                counts[node - start] += 1
                n += 1
    return counts, edges[:n]


@kernel
def _has_neighbor_in(heads: Ints, items: Ints, nodes: Ints, members: np.ndarray) -> np.ndarray:
    found = np.zeros(len(nodes), np.bool_)
    for row, node in enumerate(nodes):
        for place in range(heads[node, START], heads[node, START] + heads[node, SIZE]):
            if members[items[place] & LOW]:
                found[row] = True
                break
    return found
