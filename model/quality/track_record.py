"""Everything that follows from the predictions that one role's model gave to arriving nodes."""

import numpy as np

from ocgl.model.arrays import Floats, Ints
from ocgl.model.graph.graph import Graph
from ocgl.model.quality.calibration import LiveCalibration
from ocgl.model.quality.label_shift import LabelShift
from ocgl.model.quality.live import LiveQuality
from ocgl.model.quality.served import ServedPredictions
from ocgl.schema.replies import QualityReport


class TrackRecord:
    """The predictions that were served, their quality, and the two corrections that are estimated from them.

    It belongs to a `Role` and not to a learner, so it carries on when a new model takes the role over.
    """

    def __init__(self) -> None:
        self.served = ServedPredictions()
        self.quality = LiveQuality()
        self.label_shift = LabelShift()
        self.calibration = LiveCalibration()

    def serve(
        self,
        graph: Graph,
        nodes: Ints,
        arriving: np.ndarray,
        probabilities: Floats,
        prior: np.ndarray | None,
        calibrated: bool,
    ) -> None:
        """Correct a write's probabilities, [nodes, classes], in place, and keep those that can be scored later.

        Those are the predictions for the nodes that the mask `arriving` selects and that have no label yet.
        `prior` is the result of `Learner.prior`. Without it no label shift is corrected, and unless the model is
        `calibrated` its confidence is never lowered.
        """
        new = arriving & (graph.label[nodes] < 0)
        class_sizes = graph.classes.learned_sizes
        if prior is not None:
            self.label_shift.adjust(graph, nodes, new, probabilities, prior)
        if calibrated:
            self.served.record_raw_confidence(nodes, new, probabilities)
            self.calibration.adjust(probabilities, class_sizes)
        labelled_classes = int(np.count_nonzero(class_sizes))
        ranked = self.quality.ranked_class(graph, labelled_classes)
        self.served.record(nodes, new, probabilities, labelled_classes, ranked)

    def score(self, graph: Graph, nodes: Ints, labels: np.ndarray, clock: float) -> None:
        """Score the nodes' predictions against new labels (-1: withdrawn), before the graph stores those."""
        self.quality.score(graph, self.served, nodes, labels, clock)
        self.calibration.update(graph, self.served, nodes, labels)

    def report(self, graph: Graph, recall: dict[int, float]) -> QualityReport:
        """Return the status's `quality`. `recall` is the learner's present held-back recall."""
        left_out = np.count_nonzero(self.served.hindsight & (self.served.predicted >= 0))
        return self.quality.report(graph, recall) | {"hindsight": int(left_out)}

    def merge_class(self, graph: Graph, old: int, new: int | None) -> None:
        """Make class `old` part of `new` or, with None, remove it, before the graph does the same."""
        self.quality.merge_class(graph, self.served, old, new)
        self.served.merge_class(old, new)

    def reset_corrections(self) -> None:
        """Forget the label shift and the calibration, both of which depend on the order of arrival."""
        self.label_shift, self.calibration = LabelShift(), LiveCalibration()
