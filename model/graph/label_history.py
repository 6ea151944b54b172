"""Where each node's label came from, and the label before it, to which a revert goes back."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from ocgl.model.arrays import Ints
from ocgl.model.graph.columns import NodeColumn, NodeColumns
from ocgl.model.graph.names import NameTable
from ocgl.schema.labels import Label

# Where a node's label, or its lack of one, comes from. WITHDRAWN keeps the default label away.
SENT, DEFAULTED, WITHDRAWN = range(3)
DEFAULT_SOURCE = "default"  # the source of every label that is DEFAULTED
# Seconds from a node's time to a label that is dated just after it. A float64 holds this much of a Unix time.
JUST_AFTER = 1e-6


class DatedLabels(NamedTuple):
    """One label for each of some nodes, with how and when it came."""

    labels: Sequence[Label | None]
    origins: NDArray[np.int8]
    times: NDArray[np.float64]


class LabelHistory(NodeColumns):
    """The labels' sources and predecessors. A `Graph` has one only from its first label with a source or a time.

    An earlier label is kept only while the present one has a source, since nothing else can be reverted. It is kept
    by name, because its class may lose all of its nodes, and so its number, in the meantime.
    """

    COLUMNS: ClassVar = {
        "source": NodeColumn(np.int32, 0, stored_as="label_source"),
        "overruled_time": NodeColumn(np.float64, np.nan),
        "earlier_label": NodeColumn(np.int16, 0),
        "earlier_origin": NodeColumn(np.int8, SENT),
        "earlier_time": NodeColumn(np.float64, np.nan),
        "earlier_source": NodeColumn(np.int32, 0),
    }

    source: NDArray[np.int32]  # of the present label or withdrawal, as a number in `sources`
    # A label without a time may replace one whose time is after its own date. This is that time, or NaN.
    overruled_time: NDArray[np.float64]
    earlier_label: NDArray[np.int16]  # a number in `labels`; 0 for no label
    earlier_origin: NDArray[np.int8]
    earlier_time: NDArray[np.float64]
    earlier_source: NDArray[np.int32]

    def __init__(self) -> None:
        self.sources = NameTable()
        self.labels = NameTable()  # the earlier labels as JSON, which keeps a number apart from a string
        super().__init__()

    def earlier_labels(self) -> list[Label]:
        """Return the distinct labels that a revert could bring back."""
        return [orjson.loads(name) for name in self.labels.numbers]

    def step(self, nodes: Ints, replaced: DatedLabels, times: np.ndarray, source: str | None) -> None:
        """Note that distinct nodes get other labels, from this source and with these times."""
        sent_at = np.where(replaced.origins == DEFAULTED, np.nan, replaced.times)
        latest = np.fmax(self.overruled_time[nodes], sent_at)
        sources = self.source[nodes]
        if source is not None:
            self.sources.count(sources, 1)  # so that they outlive `forget`
        self.forget(nodes)
        self.overruled_time[nodes] = np.where(latest > times, latest, np.nan)
        if source is not None:
            self.source[nodes] = self.sources.add([source] * len(nodes))
            self.earlier_label[nodes] = self._add_labels(replaced.labels)
            self.earlier_origin[nodes], self.earlier_time[nodes] = replaced.origins, replaced.times
            self.earlier_source[nodes] = sources

    def step_back(self, nodes: Ints) -> DatedLabels:
        """Return the earlier labels of distinct nodes, and make their sources the present ones."""
        labels = {0: None} | {number: orjson.loads(name) for name, number in self.labels.numbers.items()}
        earlier = DatedLabels(
            [labels[number] for number in self.earlier_label[nodes].tolist()],
            self.earlier_origin[nodes],
            self.earlier_time[nodes],
        )
        sources = self.earlier_source[nodes]
        self.sources.count(sources, 1)
        self.forget(nodes)
        self.source[nodes] = sources
        return earlier

    def forget(self, nodes: Ints) -> None:
        """Drop all that is kept about distinct nodes."""
        self.sources.remove(np.concatenate([self.source[nodes], self.earlier_source[nodes]]))
        self.labels.remove(self.earlier_label[nodes])
        self._blank(nodes)

    def rename(self, renamed: Callable[[Label], Label]) -> Ints:
        """Replace each earlier label by what `renamed` makes of it, and return the nodes whose label changed."""
        old = {number: orjson.loads(name) for name, number in self.labels.numbers.items()}
        new = {number: renamed(label) for number, label in old.items() if renamed(label) is not label}
        nodes = np.flatnonzero(np.isin(self.earlier_label, list(new)))
        numbers = self.earlier_label[nodes]
        self.labels.remove(numbers)
        self.earlier_label[nodes] = self._add_labels([new[number] for number in numbers.tolist()])
        return nodes

    def restore_block(self, nodes: Ints, arrays: Mapping[str, np.ndarray]) -> None:
        """Load the columns of one stored block. `restore_names` follows the last."""
        self._restore_columns(nodes, arrays)

    def restore_names(self, sources: Sequence[str | None], labels: Sequence[str | None]) -> None:
        """Take the stored names. Raise `ValueError` if the columns don't fit them."""
        self.sources = NameTable(sources, self.source, self.earlier_source)
        self.labels = NameTable(labels, self.earlier_label)
        if not all(isinstance(label, str | int) for label in self.earlier_labels()):
            raise ValueError("an earlier label is no label")

    def _add_labels(self, labels: Sequence[Label | None]) -> np.ndarray:
        return self.labels.add([None if label is None else orjson.dumps(label).decode() for label in labels])
