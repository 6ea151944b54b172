"""One whole classifier: a plan, the online models, and a forest that corrects them.

It has an *output* for each class that it knows, the largest class first. Outputs keep their meaning for life, while
the graph's classes may be merged and their numbers used again.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ocgl.model.arrays import NO_NODES, Floats, Ints, kernel
from ocgl.model.learners.boosted.counts import LabelCounts
from ocgl.model.learners.boosted.forest import Forest
from ocgl.model.learners.boosted.linear import LinearModel, Steps
from ocgl.model.learners.boosted.neighbors import NearestExamples
from ocgl.model.learners.boosted.plan import Plan
from ocgl.model.learners.boosted.rows import RowInputs, RowReader
from ocgl.model.view import GraphView

_CANDIDATES = 6  # the linear model's six likeliest classes nearly always include the right one
# The trees start from this part of the linear model's evidence. It gives them its latest learning, and leaves them room
# where it is overconfident. With many classes they have less room for each, and need more of it.
_LINEAR_WEIGHT, _LINEAR_WEIGHT_FOR_MANY_CLASSES = 0.35, 0.7
_NEW_CLASS_LABELS = 16  # that a class counts as having, from its first label until the next fit
_LOPSIDED_SPREADS = 3.5  # standard deviations of a count, which chance passes in under one batch in a hundred
_ABSENT = -1e4  # the logit of a class that has no output


class OnlineScores(NamedTuple):
    """What the online models say of some nodes."""

    logits: Floats  # [nodes, outputs]: the linear model's log probabilities
    candidates: Ints  # [nodes, candidates]: the outputs that the trees judge
    shared: Floats  # [nodes, columns]: the last of the shared columns
    columns: Floats  # [nodes, candidates, columns]: the first columns of the candidates' rows


@dataclass
class Classifier:
    """Gives logits, and keeps its online models up to date. `Fit` makes one, and `Boosted` serves it."""

    plan: Plan
    classes: Ints  # the class of each output; -1 once it no longer exists
    sizes: Ints  # [outputs]: the numbers of labels that it was fitted to
    candidates: int  # for each node. If it is 1, that is always the second output
    linear: LinearModel
    counts: LabelCounts
    nearest: NearestExamples
    waiting: Ints  # the labelled nodes that the online models have yet to learn
    forest: Forest | None = None

    @classmethod
    def empty(cls, graph: GraphView, plan: Plan, sizes: Ints) -> Self:
        """Return a classifier that has learned nothing, for at least two classes with these numbers of labels."""
        classes = np.array(
            sorted(np.flatnonzero(sizes).tolist(), key=lambda c: (-sizes[c], str(graph.label(c))))
        )
        candidates = min(len(classes), _CANDIDATES) if len(classes) > 2 else 1
        nearest = NearestExamples.empty(len(plan.measured))
        return cls(
            plan,
            classes,
            sizes[classes],
            candidates,
            LinearModel.empty(0),
            LabelCounts.empty(0),
            nearest,
            NO_NODES,
        )

    @property
    def linear_weight(self) -> float:
        """The part of the linear model's evidence that the trees start from."""
        return _LINEAR_WEIGHT_FOR_MANY_CLASSES if self.candidates > 1 else _LINEAR_WEIGHT

    @property
    def measures_nearness(self) -> bool:
        """Whether the rows have the columns of `NearestExamples`."""
        return self.candidates > 1 and bool(self.plan.measured)

    def logits(self, reader: RowReader, nodes: Ints) -> Floats:
        """Return [nodes, classes], with all that is known now."""
        inputs = reader.inputs(nodes, hindsight=True)
        scores = self.run(reader.graph, inputs, Steps.scoring(len(nodes)))
        logits = scores.logits
        if self.forest:
            corrections = self.forest.corrections(*self.rows(reader, inputs, scores))
            logits = self.starting_logits(scores)
            logits[np.arange(len(nodes))[:, None], scores.candidates] += corrections
        return _by_class(logits, self.classes, reader.graph.classes)

    def learn(self, reader: RowReader, nodes: Ints) -> None:
        """Teach the online models the labels of these nodes, in order. A new class gets an output."""
        graph = reader.graph
        labels = graph.labels(nodes)
        if new := list(dict.fromkeys(labels[self.outputs(graph)[labels] < 0].tolist())):
            self.classes = np.append(self.classes, new)
            self.sizes = np.append(self.sizes, [_NEW_CLASS_LABELS] * len(new))
        steps = Steps(np.arange(len(nodes)), self.outputs(graph)[labels], np.ones(len(nodes), np.float32))
        self.run(graph, reader.inputs(nodes, hindsight=False), steps)

    def is_lopsided(self, graph: GraphView, nodes: Ints) -> bool:
        """Return whether some labelled nodes have a class far more often than the fitted labels did."""
        outputs, counts = np.unique(self.outputs(graph)[graph.labels(nodes)], return_counts=True)
        shares = np.where(outputs < 0, _NEW_CLASS_LABELS, self.sizes[outputs]) / self.sizes.sum()
        expected = shares * len(nodes)
        return bool(
            (counts - expected > _LOPSIDED_SPREADS * np.sqrt(expected * (1 - shares).clip(0) + 1)).any()
        )

    def merge(self, old: int, new: int | None) -> None:
        self.classes[self.classes == old] = -1 if new is None else new

    def outputs(self, graph: GraphView) -> Ints:
        """Return the first output of each of the graph's classes, or -1."""
        outputs = np.full(graph.classes + 1, -1)  # the extra place takes the outputs without a class
        outputs[self.classes[::-1]] = np.arange(len(self.classes))[::-1]
        return outputs[:-1]

    def run(self, graph: GraphView, inputs: RowInputs, steps: Steps) -> OnlineScores:
        """Take steps with the online models, and return what they said at the scoring steps."""
        parts = self.linear.run(inputs.terms, steps, self.outputs(graph), self.sizes)
        logits, candidates, columns = _candidates(parts, self.candidates)
        totals, shares = self.counts.run(
            inputs.terms.counted, steps, candidates, self.sizes / self.sizes.sum()
        )
        by_class = [columns, shares]
        if self.measures_nearness:
            by_class.append(
                self.nearest.run(self.plan.points(inputs.numbers), steps, candidates, len(self.classes))
            )
        return OnlineScores(logits, candidates, totals, np.concatenate(by_class, axis=2))

    def starting_logits(self, scores: OnlineScores) -> Floats:
        """Return what the trees' corrections are added to, [nodes, outputs]."""
        weight = self.linear_weight
        return weight * scores.logits + (1 - weight) * np.log(self.sizes / self.sizes.sum(), dtype=np.float32)

    def rows(self, reader: RowReader, inputs: RowInputs, scores: OnlineScores) -> tuple[Floats, Floats]:
        """Return the shared and the class columns that the forest reads."""
        # A class that no longer exists stands one past the graph's, where no label is ever found.
        classes = np.where(self.classes < 0, reader.graph.classes, self.classes)
        priors = np.bincount(classes, self.sizes / self.sizes.sum(), reader.graph.classes + 1)
        histories = reader.class_columns(inputs, classes[scores.candidates], priors)
        return np.hstack([reader.shared_columns(inputs), scores.shared]), np.concatenate(
            [scores.columns, histories], axis=2
        )


@kernel
def _by_class(logits: Floats, classes: Ints, count: int) -> Floats:
    """Turn [nodes, outputs] into [nodes, classes]. Outputs that have been merged pool their probabilities."""
    result = np.full((len(logits), count), _ABSENT, np.float32)
    for row in range(len(logits)):
        for output, label in enumerate(classes):
            if 0 <= label < count:
                result[row, label] = np.logaddexp(result[row, label], logits[row, output])
    return result


@kernel
def _candidates(parts: Floats, count: int) -> tuple[Floats, Ints, Floats]:
    """Return the log probabilities of all outputs, each node's likeliest outputs, and those candidates' columns.

    The columns are the candidate's log probability and rank, and its lead over its best rival, both in all and from
    each source of terms. None of them tells which class it is, so the trees serve a new class as they do an old one.
    """
    nodes, sources, outputs = parts.shape
    candidates, logits = np.empty((nodes, count), np.int64), np.zeros((nodes, outputs), np.float32)
    columns, order = np.empty((nodes, count, 3 + sources), np.float32), np.empty(max(count, 2), np.int64)
    for row in range(nodes):
        own, total = logits[row], 0.0
        for place in range(len(order)):
            order[place] = -1
        for output in range(outputs):
            for source in range(sources):
                own[output] += parts[row, source, output]
            moving = output  # an insertion sort, which keeps the first few
            for place in range(len(order)):
                if moving >= 0 and (order[place] < 0 or own[moving] > own[order[place]]):
                    order[place], moving = moving, order[place]
        for output in range(outputs):
            total += np.exp(own[output] - own[order[0]])
        shift = own[order[0]] + np.log(total)
        for output in range(outputs):
            own[output] -= shift
        for rank in range(count):
            output = order[rank] if count > 1 else 1
            rival = order[1] if output == order[0] else order[0]
            candidates[row, rank] = output
            found = columns[row, rank]
            found[0], found[1], found[2] = own[output], rank, own[output] - own[rival]
            for source in range(sources):
                found[3 + source] = parts[row, source, output] - parts[row, source, rival]
    return logits, candidates, columns
