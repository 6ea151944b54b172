"""A sorted list of (key, value) entries for each node, all in one growing array.

`Edges` keeps two of these. In its adjacency lists, an entry's value is a neighbour and its key is that
neighbour's rank in the sampling order. In its label counts, the key is a class and the value is a count.
`Links` keeps a third, for the edges' types and directions. `Timelines` keeps lists in order of time, and
chooses the places of their entries itself.

Only this module knows how the lists lie in memory. Compiled loops elsewhere are given a `PackedArrays`,
and read and change it through the functions below, which the compiler inlines.

The layout: an entry is one int64, `key << 32 | value`, so that entries sort by their key. A node's entries
are contiguous, with spare capacity behind them. A list that outgrows its capacity moves to the end of the
array, and the holes that this leaves are closed when the array is full. An insertion shifts the rest of
that one list, at the speed of `memmove`.

Numba's cache doesn't notice a change to an inlined function of another file. After changing the layout,
delete the `*.nbi` files under `model/`.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ocgl.model.arrays import Ints, at, grown, kernel

_START, _SIZE, _CAPACITY = range(3)  # the columns of `heads`
_VALUE_BITS = 32
_VALUE_MASK = (1 << _VALUE_BITS) - 1
# The array is made this many times as large as its lists' capacities. More means rarer compactions and more memory.
_ARRAY_GROWTH = 1.75
_SMALLEST_ARRAY = 1_024  # entries, so that a tiny graph isn't compacted at every write
_LISTS_PER_SLICE = 4_096  # `fill` sorts this many between two yields, so that it never blocks for long


class PackedArrays(NamedTuple):
    """The memory of a `PackedLists`, as kernels are given it. Its fields are private to this module."""

    heads: Ints  # [nodes, 3]: where each list starts, its size and its capacity
    entries: Ints


class PackedLists:
    """Owns the lists' memory, and makes room in it. `arrays` is replaced whenever it grows."""

    def __init__(self) -> None:
        self.arrays = PackedArrays(np.zeros((0, 3), np.int64), np.empty(_SMALLEST_ARRAY, np.int64))
        self._used = 0  # the entries from here on belong to no list

    def __getitem__(self, node: int) -> Ints:
        """Return a node's entries, without copying them."""
        start, size, _ = self.arrays.heads[node]
        return self.arrays.entries[start : start + size]

    def values(self, node: int, first: int, end: int | None) -> Ints:
        """Return the values of a node's entries from the index `first` up to `end`."""
        return values_of(self[node][first:end])

    def sizes(self, nodes: Ints | slice) -> Ints:
        """Return the number of entries of each node."""
        return self.arrays.heads[nodes, _SIZE]

    def grow(self, nodes: int) -> None:
        """Add empty lists until there are this many."""
        self.arrays = self.arrays._replace(heads=grown(self.arrays.heads, nodes, 0))

    def reserve(self, owners: Ints) -> None:
        """Make room for one more entry in a node's list for each time that it occurs in the sorted `owners`."""
        while True:
            self._used, done = _reserve(self.arrays, self._used, owners)
            if done:
                return
            self._compact(_room_wanted(self.arrays, owners))

    def fill(self, parts: Callable[[], Iterable[tuple[np.ndarray, Ints]]]) -> Iterator[None]:
        """Fill lists that are all empty, in slices. Sorting once at the end is faster than inserting each part.

        `parts` is called twice, and yields owners with their entries. Raises `ValueError` if an entry is repeated.
        """
        sizes = np.zeros(len(self.arrays.heads), np.int64)
        for owners, _ in parts():
            np.add.at(sizes, owners, 1)
            yield
        self.arrays.heads[:, _CAPACITY] = _with_spare(sizes)
        self._move_to_new_array(0)
        for owners, entries in parts():
            append(self.arrays, owners, entries)
            yield
        for start in range(0, len(sizes), _LISTS_PER_SLICE):
            if not sort_lists(self.arrays, start, start + _LISTS_PER_SLICE):
                raise ValueError("an edge is repeated")
            yield

    def _compact(self, extra: int) -> None:
        """Close the holes, and leave room for `extra` entries. The cost is amortised over the growth before it."""
        heads = self.arrays.heads
        heads[:, _CAPACITY] = np.minimum(heads[:, _CAPACITY], _with_spare(heads[:, _SIZE]))
        self._move_to_new_array(extra)

    def _move_to_new_array(self, extra: int) -> None:
        heads = self.arrays.heads
        length = int(heads[:, _CAPACITY].sum() * _ARRAY_GROWTH) + 2 * extra + _SMALLEST_ARRAY
        entries = np.empty(length, np.int64)
        self._used = _copy_lists(self.arrays, entries)
        self.arrays = PackedArrays(heads, entries)


# Entries


@kernel
def make_entry(key: int, value: int) -> int:
    """Pack a key below 2³¹ and a value below 2³² into an entry. Entries compare by key, then by value."""
    return key << _VALUE_BITS | value


@kernel
def key_of(entry: int) -> int:
    return entry >> _VALUE_BITS


@kernel
def value_of(entry: int) -> int:
    return entry & _VALUE_MASK


def keys_of(entries: Ints) -> Ints:
    """Return the key of each entry in an array."""
    return entries >> _VALUE_BITS


def values_of(entries: Ints) -> Ints:
    """Return the value of each entry in an array."""
    return entries & _VALUE_MASK


# Reading a node's list. No function checks its arguments, and a node must not be the padding -1.


@kernel
def size_of(lists: PackedArrays, node: int) -> int:
    return lists.heads[at(node), _SIZE]


@kernel
def entry_at(lists: PackedArrays, node: int, index: int) -> int:
    return lists.entries[at(lists.heads[at(node), _START] + index)]


@kernel
def value_at(lists: PackedArrays, node: int, index: int) -> int:
    return value_of(entry_at(lists, node, index))


@kernel
def bisect(lists: PackedArrays, node: int, entry: int) -> int:
    """Return the index of the node's first entry that is not below this one."""
    start = lists.heads[node, _START]
    low, high = start, start + size_of(lists, node)
    while low < high:
        middle = (low + high) >> 1
        if lists.entries[at(middle)] < entry:
            low = middle + 1
        else:
            high = middle
    return low - start


@kernel
def contains(lists: PackedArrays, node: int, entry: int) -> bool:
    index = bisect(lists, node, entry)
    return index < size_of(lists, node) and entry_at(lists, node, index) == entry


@kernel
def prefetch(lists: PackedArrays, nodes: Ints) -> Ints:
    """Bring the lists of `nodes`, which may be padded, into the processor's cache.

    In a loop this tight the reads overlap. The result only keeps the compiler from dropping them.
    """
    firsts = np.empty(nodes.size, np.int64)
    for place, node in enumerate(nodes.ravel()):
        firsts[place] = entry_at(lists, node, 0) if node >= 0 and size_of(lists, node) else 0
    return firsts


# Changing a node's list


@kernel
def has_room(lists: PackedArrays, node: int) -> bool:
    """Return whether the node's list can take one more entry without `PackedLists.reserve`."""
    return size_of(lists, node) < lists.heads[node, _CAPACITY]


@kernel
def add_to_value(lists: PackedArrays, node: int, index: int, amount: int) -> None:
    """Change an entry's value in place, and keep its key."""
    lists.entries[lists.heads[node, _START] + index] += amount


@kernel
def insert(lists: PackedArrays, node: int, new: Ints) -> None:
    """Merge in sorted entries that the node doesn't have, and has room for.

    This and `remove` find the places themselves. Going through `insert_at` and `remove_at` would cost every new edge
    and every vote an array of indices.
    """
    heads, entries = lists
    start, size = heads[node, _START], heads[node, _SIZE]
    # The largest goes first, so that each old entry moves once. Meanwhile the size counts the unmoved ones.
    for j in range(len(new) - 1, -1, -1):
        place, end = start + bisect(lists, node, new[j]), start + heads[node, _SIZE]
        for i in range(end - place):
            entries[at(end - i + j)] = entries[at(end - i - 1)]
        entries[place + j] = new[j]
        heads[node, _SIZE] = place - start
    heads[node, _SIZE] = size + len(new)


@kernel
def remove(lists: PackedArrays, node: int, old: Ints) -> None:
    """Take out sorted entries that the node has."""
    heads, entries = lists
    write, removed = heads[node, _START] + bisect(lists, node, old[0]), 0
    for read in range(write, heads[node, _START] + heads[node, _SIZE]):
        if removed < len(old) and entries[read] == old[removed]:
            removed += 1
        else:
            entries[write] = entries[read]
            write += 1
    heads[node, _SIZE] -= len(old)


@kernel
def insert_at(lists: PackedArrays, node: int, indices: Ints, new: Ints) -> None:
    """Put each new entry before the one that is now at its index. The indices ascend, and the node has room."""
    heads, entries = lists
    start, end = heads[node, _START], heads[node, _START] + heads[node, _SIZE]
    for j in range(len(new) - 1, -1, -1):
        place = start + indices[j]
        for i in range(end - place):
            entries[at(end - i + j)] = entries[at(end - i - 1)]
        entries[place + j], end = new[j], place
    heads[node, _SIZE] += len(new)


@kernel
def remove_at(lists: PackedArrays, node: int, indices: Ints) -> None:
    """Take out the entries at distinct ascending indices, by moving those before or after them, whichever are fewer."""
    heads, entries = lists
    start, size, count = heads[node, _START], heads[node, _SIZE], len(indices)
    if indices[-1] < size - indices[0]:
        for j in range(count - 1, -1, -1):
            for i in range(indices[j] - 1, indices[j - 1] if j else -1, -1):
                entries[at(start + i + count - j)] = entries[at(start + i)]
        heads[node, _START] += count
        heads[node, _CAPACITY] -= count
    else:
        for j in range(count):
            for i in range(indices[j] + 1, indices[j + 1] if j + 1 < count else size):
                entries[at(start + i - j - 1)] = entries[at(start + i)]
    heads[node, _SIZE] -= count


@kernel
def clear(lists: PackedArrays, node: int) -> None:
    """Take out all of a node's entries."""
    lists.heads[node, _SIZE] = 0


@kernel
def append(lists: PackedArrays, owners: np.ndarray, new: Ints) -> None:
    """Put each new entry at the end of its owner's list, which has room for it. `sort_lists` must follow."""
    heads, entries = lists
    places = np.empty(len(owners), np.int64)
    for i, node in enumerate(owners):
        places[i] = heads[node, _START] + heads[node, _SIZE]
        heads[node, _SIZE] += 1
    entries[places] = new  # in a loop of their own, the scattered writes overlap


@kernel
def sort_lists(lists: PackedArrays, first: int, end: int) -> bool:
    """Sort the lists of the nodes from `first` up to `end`. Return False if one of them repeats an entry."""
    for head in lists.heads[first:end]:
        own = lists.entries[head[_START] : head[_START] + head[_SIZE]]
        own.sort()
        for i in range(1, len(own)):
            if own[i] == own[i - 1]:
                return False
    return True


@kernel
def run_end(owners: Ints, first: int) -> int:
    """Return the index just past the run of equal nodes that begins at `first`."""
    end = first
    while end < len(owners) and owners[end] == owners[first]:
        end += 1
    return end


# Making room


def _with_spare(sizes: Ints) -> Ints:
    """Return the capacities for lists of these sizes. Half as much again keeps appending amortised O(1)."""
    return sizes * 3 // 2


@kernel
def _capacity_after_move(size: int) -> int:
    """As `_with_spare`, and two more, so that a short list doesn't move at every insertion."""
    return size * 3 // 2 + 2


@kernel
def _room_wanted(lists: PackedArrays, owners: Ints) -> int:
    """Return the room that `_reserve` would take if it moved every owner's list."""
    total = first = 0
    while first < len(owners):
        end = run_end(owners, first)
        total += _capacity_after_move(size_of(lists, owners[first]) + end - first)
        first = end
    return total


@kernel
def _reserve(lists: PackedArrays, used: int, owners: Ints) -> tuple[int, bool]:
    """Move each list that is too small to the end. Return the new `used`, and False if the array was full."""
    heads, entries = lists
    first = 0
    while first < len(owners):
        end = run_end(owners, first)
        head = heads[owners[first]]
        needed = head[_SIZE] + end - first
        if needed > head[_CAPACITY]:
            capacity = _capacity_after_move(needed)
            if used + capacity > len(entries):
                return used, False
            for i in range(head[_SIZE]):
                entries[used + i] = entries[head[_START] + i]
            head[_START], head[_CAPACITY] = used, capacity
            used += capacity
        first = end
    return used, True


@kernel
def _copy_lists(lists: PackedArrays, new_entries: Ints) -> int:
    """Copy the lists one after another, point the heads at the copies, and return the room that they take."""
    used = 0
    for head in lists.heads:
        for i in range(head[_SIZE]):
            new_entries[used + i] = lists.entries[head[_START] + i]
        head[_START] = used
        used += head[_CAPACITY]
    return used
