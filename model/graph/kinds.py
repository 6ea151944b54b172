"""The kinds of a graph's entities, such as cards and sellers."""

from collections.abc import Sequence

import numpy as np


class Kinds:
    """Maps the names of kinds to the numbers in `Graph.kind`, and counts the nodes of each kind.

    Number 0 means no kind. The number of a kind that no node has any more is used again.
    """

    def __init__(self, names: list[str | None], column: np.ndarray) -> None:
        self.names = names  # each number's name; None for 0 and for the free numbers
        self.sizes: list[int] = np.bincount(column, minlength=len(names)).tolist()

    def in_use(self) -> frozenset[str]:
        """Return the names of the kinds that some node has."""
        return frozenset(name for name, size in zip(self.names, self.sizes, strict=True) if name and size)

    def add(self, names: Sequence[str]) -> list[int]:
        """Count one more node for each of these names, and return the names' numbers."""
        numbers: dict[str, int] = {}
        for name in names:
            if name not in numbers:
                numbers[name] = self._number(name)
            self.sizes[numbers[name]] += 1
        return [numbers[name] for name in names]

    def remove(self, numbers: np.ndarray) -> None:
        """Count one node less for each of these numbers."""
        for number in numbers[numbers != 0].tolist():
            self.sizes[number] -= 1
            if not self.sizes[number]:
                self.names[number] = None  # so that checkpoints keep no text from deleted nodes

    def _number(self, name: str) -> int:
        """Return a kind's number. A new kind gets the lowest free one."""
        if name not in self.names:
            if 0 not in self.sizes[1:]:
                self.names.append(None)
                self.sizes.append(0)
            self.names[self.sizes.index(0, 1)] = name
        return self.names.index(name)
