"""Which nodes have changed since a device's copy of them was last written."""

from weakref import WeakSet

import numpy as np

from ocgl.model.arrays import Ints, kernel


class DirtyNodes:
    """It holds a node once, so it stays smaller than the graph even if no one reads it."""

    def __init__(self) -> None:
        self._held, self._nodes, self._count = np.zeros(0, np.bool_), np.zeros(0, np.int64), 0

    def __len__(self) -> int:
        return self._count

    def note(self, nodes: Ints) -> None:
        if (highest := int(nodes.max(initial=-1))) >= len(self._held):
            more = 0, 2 * highest + 1 - len(self._held)
            self._held, self._nodes = np.pad(self._held, more), np.pad(self._nodes, more)
        self._count = _note(self._held, self._nodes, self._count, nodes)

    def last(self, limit: int) -> Ints:
        return self._nodes[max(self._count - limit, 0) : self._count]

    def strike(self, count: int) -> None:
        """Forget the last nodes, once the copy has them."""
        self._held[self.last(count)] = False
        self._count -= count


class ChangeListeners(WeakSet[DirtyNodes]):
    """Those that follow one kind of change. Without a GPU there are none."""

    def note(self, nodes: Ints) -> None:
        for journal in self if self else ():
            journal.note(nodes)


@kernel
def _note(held: np.ndarray, listed: Ints, count: int, nodes: Ints) -> int:
    for node in nodes:
        if not held[node]:
            held[node], listed[count] = True, node
            count += 1
    return count
