"""The latest alerts of a graph, in the order in which they were raised, and the cursors that point into them.

A *cursor* is `COUNT-STAMP`: how many alerts its holder has passed, and the microsecond at which the write that raised
the last of them was stored. The stamp tells a cursor from one of another history, such as a deleted graph's.
"""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgl.model.arrays import Floats, Ints, grown
from ocgl.model.graph.columns import NodeColumn, NodeColumns, check_indices
from ocgl.schema import limits
from ocgl.schema.errors import Refused

_STAMPS_PER_SECOND = 1_000_000


class AlertRing(NamedTuple):
    """Alerts as columns, with alert n in row `n % (KEPT_ALERTS + 1)`. The names are those of the stored tensors.

    The one row more has the stamp for a cursor that stands just before the oldest alert that is kept.
    """

    nodes: NDArray[np.int32]  # -1 once the node is deleted
    causes: NDArray[np.int32]  # the node whose label raised it; -1 if there was none, or once that is deleted
    probabilities: Floats
    offsets: Ints
    stamps: Ints


class AlertLog(NodeColumns):
    """The alerts, and for each node what it has to do with them.

    Attributes:
        count: How many alerts have ever been raised.
        ring: The latest of them. It grows as they come.
        searched: The latest nodes whose labels have started a search. It is stored in the part `state`, like the
            next two.
        unindexed: How many nodes' worth of work is left before the index for searches may be used.
        put_off: For each write whose search has had to wait for that index, the nodes that it labelled.
    """

    COLUMNS: ClassVar = {"raised_for": NodeColumn(np.int16, -1), "named": NodeColumn(np.bool_, False)}

    raised_for: NDArray[np.int16]  # the watched class of the node's latest alert, or -1
    named: NDArray[np.bool_]  # whether an alert may name it, so that most deletions needn't search the ring

    def __init__(self) -> None:
        self.count = 0
        self.searched: list[int] = []
        self.unindexed = 0
        self.put_off: list[list[int]] = []
        self.ring = AlertRing(
            np.empty(0, np.int32),
            np.empty(0, np.int32),
            np.empty(0, np.float32),
            np.empty(0, np.int64),
            np.empty(0, np.int64),
        )
        super().__init__()

    @property
    def behind(self) -> bool:
        """Whether ticks are needed, to build the index or for the searches that have waited for it."""
        return bool(self.unindexed or self.put_off)

    def add(self, nodes: Ints, causes: Ints, probabilities: Floats, watched: int, at: float) -> None:
        """Raise an alert for each of these distinct nodes, in the present entry, which was stored at the time `at`."""
        rows = self.rows(np.arange(self.count, self.count + len(nodes)))
        self.count += len(nodes)
        if len(self.ring.nodes) < min(self.count, limits.KEPT_ALERTS + 1):
            size = min(2 * self.count, limits.KEPT_ALERTS + 1)
            self.ring = AlertRing(*(grown(column, size, -1) for column in self.ring))
        values = nodes, causes, probabilities, self.entry_offset, round(at * _STAMPS_PER_SECOND)
        for name, value in zip(AlertRing._fields, values, strict=True):
            getattr(self.ring, name)[rows] = value
        named = np.append(nodes, causes[causes >= 0])
        self.raised_for[nodes], self.named[named] = watched, True
        self._mark(named)

    def rows(self, numbers: Ints) -> Ints:
        """Return where the alerts with these numbers are in the ring."""
        return numbers % (limits.KEPT_ALERTS + 1)

    def cursor(self, count: int) -> str:
        """Return the cursor of a consumer that has passed this many alerts."""
        return f"{count}-{self.ring.stamps[(count - 1) % (limits.KEPT_ALERTS + 1)] if count else 0}"

    def page(
        self, after: str | None, at: float, last: int = 0, labels: np.ndarray | None = None
    ) -> tuple[Ints, str]:
        """Return the numbers of the next page of alerts after a cursor, and the cursor after them.

        `at` is when the last applied entry was stored. Raises `Refused` with 410 if the cursor is no longer valid.
        Given every node's `labels`, it skips the alerts of labelled nodes. Given `last`, it skips all but so many.
        """
        start = oldest = max(self.count - limits.KEPT_ALERTS, 0)
        if after:
            start, stamp = map(int, after.split("-"))
            if start > self.count and stamp >= round(at * _STAMPS_PER_SECOND):
                return np.empty(0, np.int64), after  # it comes from a replica that is ahead of this one
            if not (oldest <= start <= self.count and self.cursor(start) == after):
                raise Refused(
                    f"This cursor is no longer valid: over {limits.KEPT_ALERTS:,} alerts have come since, or the "
                    "graph was replaced; leave it out to start at the oldest alert that is kept.",
                    410,
                )
        numbers = np.arange(start, self.count)
        numbers = numbers[self.ring.nodes[self.rows(numbers)] >= 0]
        if labels is not None:
            numbers = numbers[labels[self.ring.nodes[self.rows(numbers)]] < 0]
        if last:
            numbers = numbers[-last:]
        end = int(numbers[limits.PAGE_ALERTS]) if len(numbers) > limits.PAGE_ALERTS else self.count
        return numbers[: limits.PAGE_ALERTS], self.cursor(end)

    def forget(self, nodes: Ints) -> None:
        """Remove the alerts of deleted nodes, and take those nodes out of the others' causes."""
        named = nodes[self.named[nodes]]
        if len(named):
            for column in (self.ring.nodes, self.ring.causes):
                column[np.isin(column, named)] = -1
        if self.searched or self.put_off:
            deleted = set(nodes.tolist())
            self.searched = [node for node in self.searched if node not in deleted]
            self.put_off = [[node for node in each if node not in deleted] for each in self.put_off]
        super().forget(nodes)

    def merge_class(self, old: int, new: int | None) -> None:
        """Count the alerts for class `old` as alerts for `new` or, with None, for no class."""
        self._replace_class(self.raised_for, old, new)

    def stored_columns(self, start: int, end: int) -> dict[str, np.ndarray]:
        return super().stored_columns(start, end) if self.count else {}

    def restore(self, nodes: Ints, arrays: Mapping[str, np.ndarray], classes: int) -> None:
        """Load one stored block. Its classes are only compared, so they need no check."""
        self._restore_columns(nodes, arrays)

    def state_dict(self) -> dict[str, np.ndarray]:
        return {name: column[: self.count] for name, column in self.ring._asdict().items()} | {
            "count": np.array([self.count])
        }

    def load_state_dict(self, state: Mapping[str, np.ndarray], size: int) -> None:
        """Resume from stored arrays, for a graph of `size` node numbers. Raise `ValueError` if they don't fit."""
        self.count = int(state["count"].item())
        self.ring = AlertRing(*(state[name].copy() for name in AlertRing._fields))
        if any(column.shape != (min(self.count, limits.KEPT_ALERTS + 1),) for column in self.ring):
            raise ValueError("the alerts don't fit together")
        for column in (self.ring.nodes, self.ring.causes):
            check_indices(column, size, "an alert's node")
