"""Sorted sets of integers, one for each node, in one growing array.

A node's neighbours are stored as `rank << 32 | neighbour`, where the rank is a hash of the two ids.
So any prefix is a uniform sample that doesn't depend on the order of arrival, and a repeated edge
is found by bisection. An insertion moves the rest of the one list, at the speed of `memmove`.
"""

import numpy as np

from ocgl.model.arrays import Ints, at, kernel

START, SIZE, ROOM = 0, 1, 2
LOW = 0xFFFFFFFF


class PackedLists:
    def __init__(self) -> None:
        self.heads = np.zeros((0, 3), np.int64)  # [nodes, (START, SIZE, ROOM)]
        self.items = np.empty(1024, np.int64)
        self.used = 0

    def __getitem__(self, node: int) -> Ints:
        start, size, _ = self.heads[node]
        return self.items[start : start + size]

    def reserve(self, owners: Ints) -> None:
        """Make room for one more item at each mention of an owner. They come sorted."""
        while (used := _reserve(self.heads, self.items, self.used, owners)) < 0:
            self.used = -used - 1
            self.repack(_shortfall(self.heads, owners))
        self.used = used

    def repack(self, spare: int) -> None:
        """Drop the holes that moved lists have left. Its cost is spread over the growth since the last."""
        room = self.heads[:, ROOM]
        np.minimum(room, self.heads[:, SIZE] * 3 // 2, out=room)
        items = self._array(spare)
        self.used = _repack(self.heads, self.items, items)
        self.items = items

    def lay_out(self, sizes: Ints) -> None:
        """Make room in lists that are all empty."""
        self.heads[:, ROOM] = sizes * 3 // 2
        self.used, self.items = _repack(self.heads, self.items, self.items), self._array(0)

    def _array(self, spare: int) -> Ints:
        return np.empty(int(self.heads[:, ROOM].sum() * 1.75) + 2 * spare + 1024, np.int64)


@kernel
def run_end(owners: Ints, first: int) -> int:
    last = first
    while last < len(owners) and owners[last] == owners[first]:
        last += 1
    return last


@kernel
def _shortfall(heads: Ints, owners: Ints) -> int:
    total = first = 0
    while first < len(owners):
        last = run_end(owners, first)
        total += (heads[owners[first], SIZE] + last - first) * 3 // 2 + 2
        first = last
    return total


@kernel
def _reserve(heads: Ints, items: Ints, used: int, owners: Ints) -> int:
    """The new `used`, or `-used - 1` where the array is full."""
    first = 0
    while first < len(owners):
        last = run_end(owners, first)
        head = heads[owners[first]]
        needed = head[SIZE] + last - first
        if needed > head[ROOM]:
            room = needed * 3 // 2 + 2
            if used + room > len(items):
                return -used - 1
            for i in range(head[SIZE]):
                items[used + i] = items[head[START] + i]
            head[START], head[ROOM] = used, room
            used += room
        first = last
    return used


@kernel
def _repack(heads: Ints, old: Ints, new: Ints) -> int:
    used = 0
    for head in heads:
        for i in range(head[SIZE]):
            new[used + i] = old[head[START] + i]
        head[START] = used
        used += head[ROOM]
    return used


@kernel
def find(heads: Ints, items: Ints, node: int, item: int) -> int:
    """The place in `items` of the node's first item that is not below this one."""
    low, high = heads[node, START], heads[node, START] + heads[node, SIZE]
    while low < high:
        middle = (low + high) >> 1
        if items[middle] < item:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def holds(heads: Ints, items: Ints, node: int, item: int) -> bool:
    place = find(heads, items, node, item)
    return place < heads[node, START] + heads[node, SIZE] and items[place] == item


@kernel
def insert(heads: Ints, items: Ints, node: int, new: Ints) -> None:
    """Merge in sorted items that the node doesn't hold and has room for."""
    size = heads[node, SIZE]
    for j in range(len(new) - 1, -1, -1):
        place, end = find(heads, items, node, new[j]), heads[node, START] + heads[node, SIZE]
        for i in range(end - place):
            items[at(end - i + j)] = items[at(end - i - 1)]
        items[place + j] = new[j]
        heads[node, SIZE] = place - heads[node, START]
    heads[node, SIZE] = size + len(new)


@kernel
def remove(heads: Ints, items: Ints, node: int, old: Ints) -> None:
    """Take out sorted items that the node holds."""
    write, j = find(heads, items, node, old[0]), 0
    for read in range(write, heads[node, START] + heads[node, SIZE]):
        if j < len(old) and items[read] == old[j]:
            j += 1
        else:
            items[write] = items[read]
            write += 1
    heads[node, SIZE] -= len(old)
