"""The latest labels, in their order, beside the predictions that their nodes got on arrival."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.graph.graph import Graph
from ocgl.model.quality.paired import BASE, FIRST, SHORTLIST, PairedPredictions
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
    confidence: Floats  # the predicted class's probability
    offsets: Ints  # of the entries in which the predictions were made
    end: int  # the position that the next label will get

    @classmethod
    def latest(cls, graph: Graph, served: ServedPredictions) -> Self:
        """Gather them, with the predictions that users were given."""
        nodes = graph.latest_labelled()
        labels, predicted = (
            column[nodes].astype(np.int64) for column in (graph.learned_label, served.predicted)
        )
        positions, end = graph.label_sequence[nodes], graph.labels_taught
        return cls(nodes, positions, labels, predicted, served.confidence[nodes], served.offset[nodes], end)

    def of_first_member(self, paired: PairedPredictions) -> Self:
        """Return the outcomes with what the first member of a blend said, where that was kept."""
        shortlists, scores = paired.shortlist[self.nodes], paired.scores[self.nodes, :SHORTLIST]
        logits = np.where(shortlists < 0, -np.inf, scores[..., BASE].astype(np.float32) + scores[..., FIRST])
        predicted = np.take_along_axis(shortlists, logits.argmax(1)[:, None], axis=1)[:, 0].astype(np.int64)
        return replace(self, predicted=predicted, confidence=np.exp(logits.max(1)))

    def counting_from(self, offsets: Ints) -> Self:
        """Return the outcomes without the predictions from before the offset that is given for their class."""
        return replace(self, predicted=np.where(self.offsets < offsets[self.predicted], -1, self.predicted))

    def select(self, kept: np.ndarray) -> Self:
        """Return the outcomes that a mask or an array of indices selects."""
        columns = (self.nodes, self.positions, self.labels, self.predicted, self.confidence, self.offsets)
        nodes, positions, labels, predicted, confidence, offsets = (column[kept] for column in columns)
        return type(self)(nodes, positions, labels, predicted, confidence, offsets, self.end)

    def has_lasted(self, position: int) -> bool:
        """Return whether a change at this position has lasted long enough to count."""
        return self.end - position >= LASTING_LABELS


@kernel
def log_likelihood(hits: float, trials: float) -> float:
    """Return the log likelihood of so many hits in so many trials, under the rate that fits them best."""
    if hits <= 0 or hits >= trials:
        return 0.0
    return hits * np.log(hits / trials) + (trials - hits) * np.log(1 - hits / trials)
