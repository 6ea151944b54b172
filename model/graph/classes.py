"""The classes of a graph: their numbers, their names and their sizes."""

import numpy as np

from ocgl.model.arrays import kernel
from ocgl.schema.errors import quoted
from ocgl.schema.labels import Label, class_name

_FORMER_NAMES = 10_000  # only this many of the latest are kept, which bounds the size of a checkpoint


class Classes:
    """Maps users' labels to the small numbers that the model works with, and counts each class's nodes.

    The number of a class that has been merged away or has lost its last node is used again.
    """

    def __init__(self, labels: list[Label | None], former: dict[str, int] | None = None) -> None:
        self.labels = labels  # each number's label as it was first sent; None where the number is free
        self.numbers = self._numbers_by_name()
        self.former = former or {}  # the class that each name from before a rename now stands for
        self.stored_sizes = np.zeros(len(labels), np.int64)  # the nodes that have each label
        self.learned_sizes = np.zeros(len(labels), np.int64)  # those of them that have features or edges

    def __len__(self) -> int:
        """Return how many class numbers there are, including the free ones."""
        return len(self.labels)

    def label(self, number: int) -> Label | None:
        """Return a class's label, or None for the number -1, which means no class."""
        return self.labels[number] if number >= 0 else None

    def number(self, label: Label) -> int:
        """Return the number of a label's class. A new class gets the lowest free number."""
        name = class_name(label)
        if name not in self.numbers:
            if len(self.numbers) == len(self.labels):
                self.labels.append(None)
                self.stored_sizes = np.append(self.stored_sizes, 0)
                self.learned_sizes = np.append(self.learned_sizes, 0)
            self.numbers[name] = self.labels.index(None)
            self.labels[self.numbers[name]] = label
        return self.numbers[name]

    def resolve(self, label: Label) -> tuple[Label, str | None]:
        """Return the label that a sent one stands for, and a warning if the sender may be mistaken.

        A class's former name stands for its present one. A new label that differs from a class only in case
        stands for itself, with a warning.
        """
        name = class_name(label)
        if name in self.numbers:
            return label, None
        renamed = self.label(self.former.get(name, -1))
        if renamed is not None:
            return renamed, f"The class {quoted(name)} is now {quoted(renamed)}; send the new name."
        alike = [other for other in self.numbers if other.strip().casefold() == name.casefold()]
        for other in alike:
            if other.strip() == name:  # a class that was stored in format 1 may have spaces around its name
                return other, None
        if not alike:
            return label, None
        return label, (
            f"The new class {quoted(name)} differs from {quoted(alike[0])} only in case; "
            "if they are the same, merge them by renaming one."
        )

    def find(self, label: Label) -> int:
        """Return the number of the class that a sent label stands for (see `resolve`), or -1 if there is none."""
        return self.numbers.get(class_name(self.resolve(label)[0]), -1)

    def add_former_names(self, numbers: dict[str, int], new_names: set[str]) -> None:
        """Let the old names of a rename stand for their classes. A new name stands for itself again."""
        former = [(name, number) for name, number in (self.former | numbers).items() if name not in new_names]
        self.former = dict(former[-_FORMER_NAMES:])

    def merge(self, old: int, new: int | None) -> None:
        """Free the number of class `old`. Its former names go to the class `new`, if there is one."""
        self.rename(old, None)
        moved = {name: new if number == old else number for name, number in self.former.items()}
        self.former = {name: number for name, number in moved.items() if number is not None}

    def rename(self, number: int, label: Label | None) -> None:
        """Give a class another label or, with None, free its number."""
        self.labels[number] = label
        self.numbers = self._numbers_by_name()

    def emptied(self) -> list[int]:
        """Return the classes that still have a number but no nodes."""
        if np.count_nonzero(self.stored_sizes) == len(self.numbers):
            return []
        return [number for number in self.numbers.values() if not self.stored_sizes[number]]

    def _numbers_by_name(self) -> dict[str, int]:
        return {class_name(label): number for number, label in enumerate(self.labels) if label is not None}


@kernel
def recount(sizes: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
    """Update the classes' sizes for nodes that go from their `old` classes to `new` ones (-1: none)."""
    for labels, change in ((old, -1), (new, 1)):
        for label in labels:
            if label >= 0:
                sizes[label] += change
