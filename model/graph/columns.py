"""Arrays with one value for each node, which a checkpoint stores in blocks of consecutive nodes."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ocgl.model.arrays import NO_NODES, Ints, grown

# Nodes that are stored together. A checkpoint rewrites every block in which a node has changed, so smaller blocks
# would mean fewer bytes but more keys. The stored format fixes this size.
BLOCK = 1_024


class NodeColumn(NamedTuple):
    """The definition of one per-node array."""

    dtype: Any
    blank: float  # the value at a number that no node has, and of a node that was just created
    stored_as: str | None = None  # its name in a checkpoint, if that differs from the attribute's


class NodeColumns:
    """The base of classes that keep per-node arrays. Each entry of `COLUMNS` becomes an attribute.

    Anyone may read the arrays, but only the subclass writes to them. It calls `_mark` whenever it does, so that
    the next checkpoint knows which blocks to store.
    """

    COLUMNS: ClassVar[dict[str, NodeColumn]]

    def __init__(self) -> None:
        self.capacity = 0  # the length of each array, a whole number of blocks
        self.entry_offset = 0  # of the log entry that is being applied, or was applied last
        self._changed_at = NO_NODES  # for each block, the offset of the entry that last changed it
        for name, column in self.COLUMNS.items():
            setattr(self, name, np.empty(0, column.dtype))
        self._grow(BLOCK)

    def begin_entry(self, offset: int) -> None:
        """Attribute the changes that follow to the log entry at this offset."""
        self.entry_offset = offset

    def reserve(self, size: int) -> None:
        """Make room for node numbers below `size`. Growing by at least half keeps the copying linear."""
        if size > self.capacity:
            self._grow(block_count(max(size, self.capacity * 3 // 2)) * BLOCK)

    def cover(self, size: int, offset: int) -> None:
        """Join a graph of `size` node numbers at the entry with this offset. The next checkpoint stores all blocks."""
        self.reserve(size)
        self.entry_offset = self._changed_at[:] = offset

    def forget(self, nodes: Ints) -> None:
        """Clear the values of nodes, such as deleted ones whose numbers will be used again."""
        self._blank(nodes)
        self._mark(nodes)

    def changed_since(self, block: int, offset: int) -> bool:
        """Return whether an entry after this offset has changed a node of the block."""
        return bool(self._changed_at[block] > offset)

    def stored_columns(self, start: int, end: int) -> dict[str, np.ndarray]:
        """Return the values of the nodes from `start` up to `end`, under the names that a checkpoint uses."""
        return {
            column.stored_as or name: getattr(self, name)[start:end] for name, column in self.COLUMNS.items()
        }

    def _restore_columns(self, nodes: Ints, arrays: Mapping[str, np.ndarray]) -> None:
        """Copy stored values into the arrays. A column that `arrays` lacks stays blank."""
        for name, column in self.COLUMNS.items():
            stored = arrays.get(column.stored_as or name)
            if stored is not None:
                getattr(self, name)[nodes] = stored

    def _grow(self, capacity: int) -> None:
        for name, column in self.COLUMNS.items():
            setattr(self, name, grown(getattr(self, name), capacity, column.blank))
        self._changed_at = grown(self._changed_at, capacity // BLOCK, 0)
        self.capacity = capacity

    def _replace_class(self, column: np.ndarray, old: int, new: int | None) -> None:
        """Put the class `new` or, with None, -1 wherever a column of classes has `old`."""
        nodes = np.flatnonzero(column == old)
        column[nodes] = -1 if new is None else new
        self._mark(nodes)

    def _blank(self, nodes: Ints) -> None:
        for name, column in self.COLUMNS.items():
            getattr(self, name)[nodes] = column.blank

    def _mark(self, nodes: Ints) -> None:
        if len(nodes) == 1:  # a single arrival is the commonest write, and needs no array arithmetic
            self._changed_at[nodes.item() // BLOCK] = self.entry_offset
        else:
            self._changed_at[nodes // BLOCK] = self.entry_offset


def block_count(nodes: int) -> int:
    """Return how many blocks it takes to hold this many nodes."""
    return (nodes + BLOCK - 1) // BLOCK


def check_indices(indices: np.ndarray, count: int, what: str, lowest: int = -1) -> None:
    """Raise `ValueError` unless every stored index is at least `lowest` and below `count`.

    The compiled kernels don't check their indices, and an imported file may come from anywhere.
    """
    if not ((indices >= lowest) & (indices < count)).all():
        raise ValueError(f"{what} is out of range")
