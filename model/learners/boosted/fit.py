"""One fit in progress: it replays a sample of the labelled nodes, and then grows a forest on their rows.

The replay takes two steps for each node, in order of time. At the node's own time, the online models score it and
its row is written down. At its label's time, they learn it. So the trees are trained on scores from before the label
was known, as the live ones are.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ocgl.model.arrays import Floats, Ints
from ocgl.model.graph.timelines import Timelines
from ocgl.model.learners.boosted.classifier import Classifier, OnlineScores
from ocgl.model.learners.boosted.counts import LabelCounts
from ocgl.model.learners.boosted.forest import GrowingForest, TrainingSet
from ocgl.model.learners.boosted.linear import SCORING, LinearModel, Steps
from ocgl.model.learners.boosted.plan import planned
from ocgl.model.learners.boosted.rows import RowReader
from ocgl.model.learners.boosted.sample import drawn, labelled_nodes, replay_times
from ocgl.model.view import GraphView

# These bound a fit's time and memory: the nodes that the online models learn, and the values in the forest's rows.
MOST_NODES, _MOST_VALUES = 100_000, 16_000_000
_PLANNING_NODES = 2_048  # enough to see every input that one node in 500 has
_PROBED_NODES = 32  # whose rows and terms are read beforehand, to learn how large they are
# Places in the hashed tables for each term and each counted key of the sample, so that few of them collide.
_PLACES_PER_TERM, _PLACES_PER_KEY = 4, 16
_FOREST_LABELS = 128  # with fewer, the linear model answers alone
STEPS_PER_SLICE = 256  # the steps of a replay between two yields, which take a few milliseconds


@dataclass
class Fit:
    """A classifier that is being fitted, and the sample that it learns from.

    Attributes:
        nodes: The sample, in the order of `times`.
        keys: The hash of each node's id, which shows whether its number has been given to another node since.
        outputs: Each node's label, as an output of the classifier.
        weights: For how many labels each node stands.
        rows: Each node's place in `training`, or -1 if there is no room for it. It is then only learned.
        times: When each node arrives in the replay.
        steps: The replay. Step i learns node i, and step i + len(nodes) scores it.
        training: The rows that have been written down so far.
        taken: How many of the steps have been taken.
    """

    classifier: Classifier
    nodes: Ints
    keys: Ints
    outputs: Ints
    weights: Floats
    rows: Ints
    times: np.ndarray
    steps: Ints
    training: TrainingSet
    seed: int
    taken: int = 0
    growing: GrowingForest | None = field(default=None, init=False)

    @classmethod
    def begun(cls, graph: GraphView, timelines: Timelines, seed: int) -> Generator[None, None, Self]:
        """Plan a fit for a graph with at least two classes, and draw its sample. Yields meanwhile."""
        labelled, young = labelled_nodes(graph)
        yield
        few = drawn(graph, labelled, _PLANNING_NODES).nodes
        yield
        plan = planned(graph, timelines, few)
        yield
        classifier = Classifier.empty(graph, plan, np.bincount(graph.labels(labelled)))
        reader, probed = RowReader(graph, timelines, plan), few[:_PROBED_NODES]
        inputs = reader.inputs(probed, hindsight=False)
        scores = classifier.run(graph, inputs, Steps.scoring(len(probed)))
        shared, by_class = classifier.rows(reader, inputs, scores)
        row_values = classifier.candidates * (shared.shape[1] + by_class.shape[2])

        yield
        nodes, weights = drawn(graph, labelled, MOST_NODES)
        yield
        for_forest = drawn(graph, labelled, min(MOST_NODES, _MOST_VALUES // row_values))
        row_weights = np.zeros(len(nodes), np.float32)
        row_weights[np.isin(nodes, for_forest.nodes)] = for_forest.weights[np.isin(for_forest.nodes, nodes)]
        yield
        learned_at, times = replay_times(graph, timelines, nodes)
        yield
        # Nodes that are close in time have similar histories, so in this order they are read and binned faster.
        order = np.argsort(times, kind="stable")
        nodes, weights, row_weights = nodes[order], weights[order], row_weights[order]
        learned_at, times = learned_at[order], times[order]
        has_row = row_weights > 0
        rows = np.where(has_row, has_row.cumsum() - 1, -1)
        training = TrainingSet.blank(shared, by_class, row_weights[has_row])
        yield

        terms = len(nodes) * len(inputs.terms.entries) // len(probed)
        classifier.linear = LinearModel.empty(_PLACES_PER_TERM * terms)
        classifier.counts = LabelCounts.empty(_PLACES_PER_KEY * len(nodes) * inputs.terms.counted.shape[1])
        classifier.waiting = young
        steps = np.argsort(np.concatenate([learned_at, reader.known_until(nodes, times)]), kind="stable")
        steps = steps[np.append(np.ones(len(nodes), np.bool_), has_row)[steps]]
        outputs = classifier.outputs(graph)[graph.labels(nodes)]
        return cls(classifier, nodes, graph.keys(nodes), outputs, weights, rows, times, steps, training, seed)

    @property
    def replayed(self) -> bool:
        return self.taken == len(self.steps)

    def replay(self, graph: GraphView, timelines: Timelines, until: int) -> Iterator[None]:
        """Take the steps up to this one. After the last, start to grow the forest."""
        while self.taken < min(until, len(self.steps)):
            steps = self.steps[self.taken : self.taken + STEPS_PER_SLICE]
            yield from self._take(RowReader(graph, timelines, self.classifier.plan), steps)
            self.taken += len(steps)
            yield
        if self.replayed and not self.growing and len(self.nodes) >= _FOREST_LABELS:
            self.growing = GrowingForest(self.training, len(self.classifier.plan.categories), self.seed)

    def finish(self, graph: GraphView, timelines: Timelines) -> Generator[None, None, Classifier]:
        """Do all that is left, and return the classifier."""
        yield from self.replay(graph, timelines, len(self.steps))
        if self.growing:
            self.classifier.forest = yield from self.growing.result()
        return self.classifier

    def _take(self, reader: RowReader, steps: Ints) -> Iterator[None]:
        """Take some steps, apart from those of nodes that have lost their labels since the fit began."""
        graph, classifier, training = reader.graph, self.classifier, self.training
        is_scoring, places = np.divmod(steps, len(self.nodes))
        labels = graph.labels(self.nodes[places])
        valid = (labels >= 0) & (labels == classifier.classes[self.outputs[places]])
        valid &= graph.keys(self.nodes[places]) == self.keys[places]
        lost = self.rows[places[~valid]]
        training.weights[lost[lost >= 0]] = 0
        is_scoring, places = is_scoring[valid] > 0, places[valid]
        if not len(places):
            return
        read, rows = np.unique(places, return_inverse=True)
        inputs = reader.inputs(self.nodes[read], hindsight=False, times=self.times[read])
        yield
        labels = np.where(is_scoring, SCORING, self.outputs[places])
        scores = classifier.run(graph, inputs, Steps(rows, labels, self.weights[places]))
        if not is_scoring.any():
            return
        yield

        order = np.argsort(rows[is_scoring])
        places, scores = places[is_scoring][order], OnlineScores._make(each[order] for each in scores)
        scored, written = inputs.of(rows[is_scoring][order]), self.rows[places]
        training.shared[written], training.by_class[written] = classifier.rows(reader, scored, scores)
        logits = classifier.starting_logits(scores)
        training.logits[written] = np.take_along_axis(logits, scores.candidates, 1)
        np.put_along_axis(logits, scores.candidates, -np.inf, 1)
        training.others[written] = np.logaddexp.reduce(logits, axis=1)
        is_right = scores.candidates == self.outputs[places, None]
        training.right[written] = np.where(is_right.any(1), is_right.argmax(1), classifier.candidates)
