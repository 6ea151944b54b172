"""Tracks which nodes have changed since a copy of them, such as a GPU's, was last written."""

from weakref import WeakSet

import numpy as np

from ocgl.model.arrays import Ints, kernel


class DirtyNodes:
    """The set of nodes that a copy still has to take over, in the order in which they first changed.

    It holds each node once, so it stays smaller than the graph even if it is never emptied.
    """

    def __init__(self) -> None:
        self._is_dirty = np.zeros(0, np.bool_)  # by node
        self._nodes = np.zeros(0, np.int64)  # the first `_count` are the set
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def note(self, nodes: Ints) -> None:
        """Add nodes that have changed."""
        self._count, had_room = _add_new(self._is_dirty, self._nodes, self._count, nodes)
        if not had_room:
            padding = 0, 2 * int(nodes.max()) + 1 - len(self._is_dirty)
            self._is_dirty, self._nodes = np.pad(self._is_dirty, padding), np.pad(self._nodes, padding)
            self.note(nodes)

    def last(self, limit: int) -> Ints:
        """Return up to `limit` of the nodes that were added last, and keep them in the set."""
        return self._nodes[max(self._count - limit, 0) : self._count]

    def drop_last(self, count: int) -> None:
        """Remove the nodes that `last(count)` returns, once the device has them."""
        self._is_dirty[self.last(count)] = False
        self._count -= count


class ChangeListeners(WeakSet[DirtyNodes]):
    """The `DirtyNodes` that follow one kind of change to the graph or the cache. Often there are none."""

    def note(self, *groups: Ints) -> None:
        """Tell every listener that the nodes in these arrays have changed."""
        if self:  # iterating over a WeakSet is slow, even when it is empty
            for listener in self:
                for nodes in groups:
                    listener.note(nodes)


@kernel
def _add_new(is_dirty: np.ndarray, listed: Ints, count: int, nodes: Ints) -> tuple[int, bool]:
    """Append to `listed` the nodes that aren't in it yet. Return its new length, and whether all had a place."""
    for node in nodes:
        if node >= len(is_dirty):
            return count, False
        if not is_dirty[node]:
            is_dirty[node], listed[count] = True, node
            count += 1
    return count, True
