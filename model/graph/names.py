"""Small numbers for the names that users choose: entities' kinds, links' types and labels' sources."""

from collections.abc import Sequence

import numpy as np

from ocgl.model.graph.columns import check_indices


class NameTable:
    """Maps names to the numbers that arrays hold, and counts the uses of each.

    Number 0 means no name. A name is forgotten with its last use, so checkpoints keep no text from what was deleted,
    and its number is used again.
    """

    def __init__(self, names: Sequence[str | None] = (None,), *columns: np.ndarray) -> None:
        """Start from stored names, and the arrays that use their numbers. Raise `ValueError` if they don't fit."""
        self.names = list(names)  # each number's name; None for 0 and for the free numbers
        self.numbers = {name: number for number, name in enumerate(names) if name is not None}
        self.sizes = [0] * len(names)  # each number's uses; those of 0 aren't counted
        for column in columns:
            check_indices(column, len(names), "the number of a name", lowest=0)
            self.count(column, 1)
        if any(size and name is None for name, size in zip(names, self.sizes, strict=True)):
            raise ValueError("a number has no name")

    def in_use(self) -> dict[str, int]:
        """Return the names in alphabetical order, each with its number of uses."""
        sizes = self.sizes
        return {name: sizes[number] for name, number in sorted(self.numbers.items()) if sizes[number]}

    def add(self, names: Sequence[str | None]) -> np.ndarray:
        """Count one more use for each of these names, and return their numbers."""
        known = {name: 0 if name is None else self.number(name) for name in dict.fromkeys(names)}
        numbers = np.array([known[name] for name in names], np.int64)
        self.count(numbers, 1)
        return numbers

    def remove(self, numbers: np.ndarray) -> None:
        """Count one use less for each of these numbers."""
        self.forget_unused(self.count(numbers, -1))

    def number(self, name: str) -> int:
        """Return a name's number, without counting a use. A new name gets the lowest free number."""
        if name not in self.numbers:
            if len(self.numbers) + 1 == len(self.names):
                self.names.append(None)
                self.sizes.append(0)
            self.numbers[name] = self.names.index(None, 1)
            self.names[self.numbers[name]] = name
        return self.numbers[name]

    def count(self, numbers: np.ndarray, change: int) -> list[int]:
        """Add `change` uses for each of the numbers, and return the distinct ones among them other than 0."""
        if not np.count_nonzero(numbers):
            return []
        uses = np.bincount(numbers)
        used = (1 + np.flatnonzero(uses[1:])).tolist()
        for number in used:
            self.sizes[number] += change * int(uses[number])
        return used

    def forget_unused(self, numbers: Sequence[int]) -> None:
        """Free those of the numbers that have no uses."""
        for number in numbers:
            name = self.names[number]
            if name is not None and not self.sizes[number]:
                del self.numbers[name]
                self.names[number] = None
