"""The classes of a graph: their numbers, spellings and sizes."""

import numpy as np

from ocgl.model.adjacency import kernel
from ocgl.schema.labels import Label, class_name


class Classes:
    def __init__(self, labels: list[Label | None]) -> None:
        self.labels = labels  # each number's label as first sent; None where the number is free
        self.numbers = {class_name(label): n for n, label in enumerate(labels) if label is not None}
        self.stored = np.zeros(len(labels), np.int64)  # nodes with the label
        self.taught = np.zeros(len(labels), np.int64)  # those of them with features or edges

    def __len__(self) -> int:
        return len(self.labels)

    def label(self, number: int) -> Label | None:
        """None for -1, no class."""
        return self.labels[number] if number >= 0 else None

    def number(self, label: Label) -> int:
        """The class's number: the lowest free one if it is new."""
        if (name := class_name(label)) not in self.numbers:
            if len(self.numbers) == len(self.labels):
                self.labels.append(None)
                self.stored, self.taught = np.append(self.stored, 0), np.append(self.taught, 0)
            self.numbers[name] = self.labels.index(None)
            self.labels[self.numbers[name]] = label
        return self.numbers[name]

    def rename(self, number: int, label: Label | None) -> None:
        """Spell a class anew or, with None, free its number."""
        self.labels[number] = label
        self.numbers = {class_name(label): n for n, label in enumerate(self.labels) if label is not None}

    def emptied(self) -> list[int]:
        if np.count_nonzero(self.stored) == len(self.numbers):
            return []
        return [number for number in self.numbers.values() if not self.stored[number]]


@kernel
def recount(counts: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
    """Nodes go from their old classes to new ones; -1 is none."""
    for labels, change in ((old, -1), (new, 1)):
        for label in labels:
            if label >= 0:
                counts[label] += change
