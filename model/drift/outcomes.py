"""The latest labels, in their order, beside the predictions that their nodes got on arrival."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ocgl.model.arrays import Ints, kernel
from ocgl.model.graph.graph import Graph
from ocgl.model.quality.served import ServedPredictions

# A change counts once it has lasted for this many labels. So a small batch of wrong labels sets nothing aside, and
# the model that follows a change has enough to learn from.
LASTING_LABELS = 400


@dataclass(frozen=True, slots=True)
class Outcomes:
    """One value for each of the latest labels that learners see, oldest first."""

    nodes: Ints
    positions: Ints  # in the order of the labels, as in `Graph.label_sequence`
    labels: Ints
    predicted: Ints  # -1 if the node got no prediction that still counts
    end: int  # the position that the next label will get

    @classmethod
    def latest(cls, graph: Graph, served: ServedPredictions, counts_from: Ints) -> Self:
        """Gather them. A prediction counts if it was made after the offset that `counts_from` has for its class."""
        nodes = graph.latest_labelled()
        predicted = served.predicted[nodes].astype(np.int64)
        predicted[served.offset[nodes] < counts_from[predicted]] = -1
        labels = graph.learned_label[nodes].astype(np.int64)
        return cls(nodes, graph.label_sequence[nodes], labels, predicted, graph.labels_taught)

    def has_lasted(self, position: int) -> bool:
        """Return whether a change at this position has lasted long enough to count."""
        return self.end - position >= LASTING_LABELS


@kernel
def log_likelihood(hits: float, trials: float) -> float:
    """Return the log likelihood of so many hits in so many trials, under the rate that fits them best."""
    if hits <= 0 or hits >= trials:
        return 0.0
    return hits * np.log(hits / trials) + (trials - hits) * np.log(1 - hits / trials)
