"""The classes of a graph: their numbers, spellings and sizes."""

import numpy as np

from ocgl.model.arrays import kernel
from ocgl.schema.errors import quoted
from ocgl.schema.labels import Label, class_name

_FORMER_NAMES = 10_000  # the latest are kept, which bounds the checkpoint


class Classes:
    def __init__(self, labels: list[Label | None], former: dict[str, int] | None = None) -> None:
        self.labels = labels  # each number's label as first sent; None where the number is free
        self.numbers = {class_name(label): n for n, label in enumerate(labels) if label is not None}
        self.former = former or {}  # the class that each name from before a rename now stands for
        self.stored_sizes = np.zeros(len(labels), np.int64)  # nodes with the label
        self.learned_sizes = np.zeros(len(labels), np.int64)  # those of them with features or edges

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
                self.stored_sizes, self.learned_sizes = (
                    np.append(self.stored_sizes, 0),
                    np.append(self.learned_sizes, 0),
                )
            self.numbers[name] = self.labels.index(None)
            self.labels[self.numbers[name]] = label
        return self.numbers[name]

    def meant(self, label: Label) -> tuple[Label, str | None]:
        """The label that is meant by one that was sent, and a warning if the sender may be mistaken."""
        if (name := class_name(label)) in self.numbers:
            return label, None
        if name in self.former and (renamed := self.labels[self.former[name]]) is not None:
            return renamed, f"The class {quoted(name)} is now {quoted(renamed)}; send the new name."
        alike = [other for other in self.numbers if other.strip().casefold() == name.casefold()]
        for other in alike:
            if other.strip() == name:  # format 1 kept the spaces around a label
                return other, None
        if not alike:
            return label, None
        return label, (
            f"The new class {quoted(name)} differs from {quoted(alike[0])} only in case; "
            "if they are the same, merge them by renaming one."
        )

    def remember(self, numbers: dict[str, int], new_names: set[str]) -> None:
        """After a rename, let the old names stand for these classes. A new name stands for itself again."""
        former = [(name, number) for name, number in (self.former | numbers).items() if name not in new_names]
        self.former = dict(former[-_FORMER_NAMES:])

    def merge(self, old: int, new: int | None) -> None:
        """Free a class's number. Its former names go to the class `new`, if there is one."""
        self.rename(old, None)
        moved = {name: new if number == old else number for name, number in self.former.items()}
        self.former = {name: number for name, number in moved.items() if number is not None}

    def rename(self, number: int, label: Label | None) -> None:
        """Spell a class anew or, with None, free its number."""
        self.labels[number] = label
        self.numbers = {class_name(label): n for n, label in enumerate(self.labels) if label is not None}

    def emptied(self) -> list[int]:
        if np.count_nonzero(self.stored_sizes) == len(self.numbers):
            return []
        return [number for number in self.numbers.values() if not self.stored_sizes[number]]


@kernel
def recount(counts: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
    """Nodes go from their old classes to new ones; -1 is none."""
    for labels, change in ((old, -1), (new, 1)):
        for label in labels:
            if label >= 0:
                counts[label] += change
