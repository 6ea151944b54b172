"""The changes that a graph has noticed, as they are stored and shown."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from ocgl.model.arrays import Ints
from ocgl.model.graph.columns import check_indices
from ocgl.model.graph.graph import Graph
from ocgl.schema.labels import Label, class_name
from ocgl.schema.replies import Drift, DriftChange

_MOST_CHANGES = 2**30  # in a checkpoint, so that the next ones' numbers fit into `Graph.set_aside`
_LISTED = 10  # the latest changes, which the status shows and which can still be undone


@dataclass
class Change:
    """One noticed change. The labels of its `classes` from `start` up to `position` are set aside."""

    number: int  # what `Graph.set_aside` has for those labels
    position: int  # in the order of the labels, as in `Graph.label_sequence`
    time: float  # when the label at that position became known
    classes: list[Label]  # under the names that they had then
    feature: str | int | None = None  # the name or index of the column that changed its unit, if one did
    factor: float | None = None  # about what that column was multiplied by
    # The nodes whose features have a version in this range have the old unit, however late their labels come.
    first_version: int = 1
    end_version: int = 0
    start: int = 0  # above 0 if the change ended an earlier one at this position, so older labels hold again
    # A sample of the labels that showed the change, as nodes and positions. If most are retracted, it is undone.
    witnesses: list[int] = field(default_factory=list)
    witness_positions: list[int] = field(default_factory=list)
    retracted: int = 0


@dataclass
class NoticedChanges:
    """A graph's latest changes, oldest first, and which predictions are from before them."""

    changes: list[Change] = field(default_factory=list)
    noticed: int = 0  # how many changes there have ever been, including those that were undone
    # The offset at which the model was last refitted for a change: for all classes, and for single ones by name.
    refitted: int = 0
    refitted_classes: dict[str, int] = field(default_factory=dict)

    @classmethod
    def restored(cls, stored: dict[str, Any], graph: Graph) -> Self:
        """Return the changes that `asdict` gave for a checkpoint. Raise `ValueError` if it doesn't fit the graph."""
        drift = TypeAdapter(cls).validate_python(stored)
        numbers = [drift.noticed, *(change.number for change in drift.changes)]
        check_indices(np.array(numbers), _MOST_CHANGES, "a change's number", lowest=0)
        for change in drift.changes:
            witnesses = np.array([change.witnesses, change.witness_positions], np.int64)
            check_indices(witnesses[0], len(graph.ids), "a witness of a change", lowest=0)
        return drift

    def add(self, change: Change) -> None:
        """Keep a new change, and drop the oldest if there are too many."""
        self.noticed = change.number
        self.changes = [*self.changes, change][-_LISTED:]

    def note_refit(self, offset: int, classes: list[Label] | None) -> None:
        """Note that the predictions of these classes, or of all, up to this offset came from an outdated model."""
        if classes is None:
            self.refitted, self.refitted_classes = offset + 1, {}
        else:
            self.refitted_classes |= dict.fromkeys(map(class_name, classes), offset + 1)

    def counts_from(self, graph: Graph) -> Ints:
        """Return, for each class, the first offset whose predictions of it say something about the present model."""
        offsets = np.full(len(graph.classes), self.refitted)
        for name in self.refitted_classes.keys() & graph.classes.numbers.keys():
            offsets[graph.classes.numbers[name]] = self.refitted_classes[name]
        return offsets

    def apply_to(self, graph: Graph) -> None:
        """Bring the graph's `outdated_versions` and `class_weights` up to date.

        The classes of a change have lost labels that the others have kept, but together they are no rarer for it.
        """
        classes = graph.classes
        weights = np.ones(len(classes) if self.changes else 0)
        for change in self.changes:
            group = class_numbers(graph, change.classes)
            if learned := classes.learned_sizes[group].sum():
                weights[group] = classes.stored_sizes[group].sum() / learned
        graph.class_weights = weights
        graph.outdated_versions = [
            (change.number, change.first_version, change.end_version)
            for change in self.changes
            if change.end_version
        ]

    def report(self, graph: Graph) -> Drift:
        """Return the status's `drift`."""
        changes = [
            DriftChange(
                kind="meaning" if change.feature is None else "unit",
                position=change.position,
                time=change.time,
                classes=list(change.classes),
                feature=change.feature,
                factor=change.factor and float(f"{change.factor:.2g}"),
                since=change.start or None,
            )
            for change in self.changes
        ]
        set_aside = int(np.count_nonzero(graph.set_aside)) if self.noticed else 0
        return Drift(noticed=self.noticed, set_aside=set_aside, changes=changes)


def class_numbers(graph: Graph, labels: list[Label]) -> list[int]:
    """Return the numbers of the classes that had these labels, and may have been renamed or emptied since."""
    classes = graph.classes
    numbers = {classes.numbers.get(name, classes.former.get(name, -1)) for name in map(class_name, labels)}
    return sorted(numbers - {-1})
