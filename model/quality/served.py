"""The prediction that each node was given on arrival, kept so that it can be scored when the label comes."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.graph.columns import NodeColumn, NodeColumns, check_indices
from ocgl.model.graph.graph import Graph


class ServedArrays(NamedTuple):
    """The arrays of `ServedPredictions` as one argument for a compiled kernel."""

    predicted: NDArray[np.int16]
    confidence: Floats
    raw_confidence: Floats
    runner_up_share: Floats
    ranked: NDArray[np.int16]
    ranked_share: Floats
    hindsight: NDArray[np.bool_]
    offset: Ints


class ServedPredictions(NodeColumns):
    """What is kept of each node's prediction on arrival, indexed by the graph's node numbers."""

    COLUMNS: ClassVar = {
        "predicted": NodeColumn(np.int16, -1, stored_as="served"),
        "confidence": NodeColumn(np.float32, np.nan),
        "raw_confidence": NodeColumn(np.float32, np.nan),
        "runner_up_share": NodeColumn(np.float32, np.nan),
        "ranked": NodeColumn(np.int16, -1),
        "ranked_share": NodeColumn(np.float32, np.nan),
        "hindsight": NodeColumn(np.bool_, False),
        "offset": NodeColumn(np.int64, 0, stored_as="served_offset"),
    }

    predicted: NDArray[np.int16]  # the predicted class; -1 if the node got no prediction
    confidence: Floats  # that class's probability; NaN if the graph had only one class
    raw_confidence: Floats  # the same probability before the live calibration lowered it
    runner_up_share: Floats  # the probability of the class in second place
    ranked: NDArray[np.int16]  # the class that was the rare one then (see `LiveQuality.ranked_class`), or -1
    ranked_share: Floats  # that class's probability
    # Whether it was made with labels from the node's future, and so isn't scored.
    hindsight: NDArray[np.bool_]
    offset: Ints  # of the log entry in which it was made
    arrays: ServedArrays

    def record_raw_confidence(self, nodes: Ints, new: np.ndarray, probabilities: Floats) -> None:
        """Keep the uncalibrated confidence of the nodes for which the mask `new` is set. `record` follows."""
        _record_highest(self.raw_confidence, nodes, new, probabilities)

    def record(
        self, nodes: Ints, new: np.ndarray, probabilities: Floats, labelled_classes: int, ranked: int
    ) -> None:
        """Keep the predictions, [nodes, classes], of the nodes for which the mask `new` is set."""
        if labelled_classes:
            _record(self.arrays, nodes, new, probabilities, labelled_classes > 1, ranked, self.entry_offset)
        self._mark(nodes)

    def record_hindsight(self, nodes: Ints, arriving: np.ndarray, graph: Graph, before: float) -> None:
        """Keep the predictions just recorded for nodes whose time is `before` this one from being scored."""
        _record_hindsight(self.hindsight, nodes, arriving, graph.label, graph.time, before)

    def merge_class(self, old: int, new: int | None) -> None:
        """Turn predictions of class `old` into predictions of `new` or, with None, into no prediction."""
        for column in (self.predicted, self.ranked):
            self._replace_class(column, old, new)

    def restore(self, nodes: Ints, arrays: Mapping[str, np.ndarray], classes: int) -> None:
        """Load the predictions of one stored block, for a graph with this many class numbers."""
        for name in {"served", "ranked"} & arrays.keys():
            check_indices(arrays[name], classes, "a node's class")
        self._restore_columns(nodes, arrays)

    def _grow(self, capacity: int) -> None:
        super()._grow(capacity)
        self.arrays = ServedArrays(**{name: getattr(self, name) for name in self.COLUMNS})


@kernel
def likeliest(probabilities: Floats, other_than: int) -> tuple[int, np.float32]:
    """Return the first class with the highest of one node's probabilities, and that probability.

    The class `other_than` is skipped; pass -1 to skip none. If all probabilities are 0, the class is -1.
    """
    best, highest = -1, np.float32(0)
    for c, probability in enumerate(probabilities):
        if c != other_than and probability > highest:
            best, highest = c, probability
    return best, highest


@kernel
def _record_highest(column: Floats, nodes: Ints, new: np.ndarray, probabilities: Floats) -> None:
    for row in np.flatnonzero(new):
        column[nodes[row]] = probabilities[row].max()


@kernel
def _record_hindsight(
    column: np.ndarray,
    nodes: Ints,
    arriving: np.ndarray,
    labels: np.ndarray,
    times: np.ndarray,
    before: float,
) -> None:
    for row, node in enumerate(nodes):
        if arriving[row] and labels[node] < 0:
            column[node] = times[node] < before


@kernel
def _record(
    served: ServedArrays,
    nodes: Ints,
    new: np.ndarray,
    probabilities: Floats,
    several: bool,
    ranked: int,
    offset: int,
) -> None:
    """Store each new node's prediction. Without `several` classes there is no confidence."""
    for row in np.flatnonzero(new):
        node = nodes[row]
        best, confidence = likeliest(probabilities[row], -1)
        served.predicted[node], served.offset[node] = max(best, 0), offset
        served.confidence[node] = confidence if several else np.nan
        served.runner_up_share[node] = likeliest(probabilities[row], best)[1]
        served.ranked[node], served.ranked_share[node] = ranked, probabilities[row, max(ranked, 0)]
