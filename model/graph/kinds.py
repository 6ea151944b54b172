"""The kinds of a graph's entities, such as cards and sellers."""

from collections.abc import Sequence

import numpy as np


class Kinds:
    """The name of each number in `Graph.kind`. Number 0 is no kind, and one that no node has is used again."""

    def __init__(self, names: list[str | None], column: np.ndarray) -> None:
        self.names = names
        self.sizes: list[int] = np.bincount(column, minlength=len(names)).tolist()  # nodes of each kind

    def in_use(self) -> frozenset[str]:
        return frozenset(name for name, size in zip(self.names, self.sizes, strict=True) if name and size)

    def add(self, names: Sequence[str]) -> list[int]:
        """Count a node of each of these kinds, and return their numbers."""
        numbers: dict[str, int] = {}
        for name in names:
            if name not in numbers:
                numbers[name] = self._number(name)
            self.sizes[numbers[name]] += 1
        return [numbers[name] for name in names]

    def remove(self, numbers: np.ndarray) -> None:
        for number in numbers[numbers != 0].tolist():
            self.sizes[number] -= 1
            if not self.sizes[number]:
                self.names[number] = None  # or a deleted node's text would stay in the checkpoint

    def _number(self, name: str) -> int:
        if name not in self.names:
            if 0 not in self.sizes[1:]:
                self.names.append(None)
                self.sizes.append(0)
            self.names[self.sizes.index(0, 1)] = name
        return self.names.index(name)
