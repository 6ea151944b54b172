"""Prequential evaluation: each node's prediction on arrival is scored when its label comes.

A prediction together with its label is an *outcome*. A corrected label changes the node's outcome, and a withdrawn
label takes it back. The outcome of a deleted node stays. A prediction that was made with labels from its
node's future, as in a loaded history, has no outcome. This module counts outcomes, and `figures.py` computes the
metrics from the counts.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from ocgl.model.arrays import Floats, Ints, grown, kernel
from ocgl.model.graph.graph import Graph
from ocgl.model.quality.figures import (
    BINS,
    BOUNDS,
    SHARE_BOUNDS,
    confusions,
    figures,
    number,
    shares,
    thresholds,
)
from ocgl.model.quality.metrics import rare_class
from ocgl.model.quality.served import ServedArrays, ServedPredictions
from ocgl.schema.replies import HistoryPoint, QualityReport
from ocgl.schema.results import AccuracyHistory

WINDOW = 5_000  # the outcomes and the arrivals that count as recent; fewer would make the figures noisier
_POINTS = 128  # in the history of accuracy, enough for a chart; when all are used, neighbours are merged
_FIRST_STRIDE = 16  # the outcomes in each point until the first such merge
_LABELS_PER_REVIEW = 256  # between two looks at the learner's held-back recall, which takes time to compute
_MIN_LABELS_FOR_BEST = 50  # a smaller class's best held-back recall would be luck

# The columns of an outcome in `OutcomeLog.recent`. Its classes are rows of `OutcomeCounts`.
_NODE, _PREDICTED, _LABEL, _BIN, _RANKED, _RANKED_BIN = range(6)
# The columns of a point in `OutcomeLog.history`: the clock at its last outcome, its outcomes, and the right ones.
_TIME, _OUTCOMES, _RIGHT = range(3)
# The places in `OutcomeLog.totals`: all arrivals, all outcomes, the outcomes in each point of the history, and the
# graph's count of learned labels at the last review.
_ARRIVED, _SCORED, _STRIDE, _REVIEWED = range(4)


class OutcomeCounts(NamedTuple):
    """Counted outcomes, as `figures.py` describes them. The fields' names are those of the stored tensors.

    Class `c` is in row `c + 1`. Row 0 keeps the outcomes of classes that no longer exist.
    """

    counts: Ints  # [predicted class, bin of confidence, (wrong, right)]
    ranks: Ints  # [the rare class, bin of its probability, (another label, that label)]
    support: Ints  # [true class]

    def grown(self, classes: int) -> "OutcomeCounts":
        """Return a copy with room for this many classes."""
        return OutcomeCounts(*(grown(table, classes + 1, 0) for table in self))


class OutcomeLog(NamedTuple):
    """Outcomes in the order in which they came. The fields' names are those of the stored tensors."""

    recent: np.ndarray  # [WINDOW, 6], a ring buffer of the latest outcomes
    delays: Floats  # [WINDOW], a ring buffer of the seconds from nodes' times to their first labels' times
    delayed: Ints  # [1], how many delays there have been
    history: np.ndarray  # [_POINTS, 3], all outcomes in equal strides
    totals: Ints  # [4]


def _no_outcomes(classes: int) -> OutcomeCounts:
    rows = classes + 1
    return OutcomeCounts(
        np.zeros((rows, BINS, 2), np.int64),
        np.zeros((rows, len(SHARE_BOUNDS), 2), np.int64),
        np.zeros(rows, np.int64),
    )


class LiveQuality:
    """The outcomes of one role's predictions, from which the status's `quality` and the history are made."""

    def __init__(self) -> None:
        self.overall = _no_outcomes(0)
        self.log = OutcomeLog(
            recent=np.full((WINDOW, 6), -1, np.int32),
            delays=np.zeros(WINDOW, np.float32),
            delayed=np.zeros(1, np.int64),
            history=np.zeros((_POINTS, 3)),
            totals=np.array([0, 0, _FIRST_STRIDE, 0]),
        )
        self.arrivals = np.full(WINDOW, -1, np.int32)  # a ring buffer of the latest nodes
        self.best_recall = np.zeros(0)  # each class's highest held-back recall so far, or NaN
        # The rare class, and the numbers of classes and of labels when it was chosen.
        self.choice = np.array([-1, 0, 0])

    def ranked_class(self, graph: Graph, labelled_classes: int) -> int:
        """Return the class whose probability is to be kept for ROC AUC and average precision, or -1.

        Unless a class is watched, it is chosen again when the classes change, and otherwise once in many labels.
        """
        if (watched := _watched_class(graph)) >= 0:
            self.choice[:] = -1, 0, 0  # so that it is chosen again when the watch ends
            return watched
        ranked, classes, labels = self.choice.tolist()
        if (
            classes != labelled_classes
            or ranked >= len(graph.classes)
            or graph.labels_taught >= labels + _LABELS_PER_REVIEW
        ):
            ranked = positive_class(graph)
            self.choice[:] = ranked, labelled_classes, graph.labels_taught
        return ranked

    def add_arrivals(self, nodes: Ints, arriving: np.ndarray) -> None:
        """Note the nodes for which the mask `arriving` is set as the latest arrivals."""
        _add_arrivals(self.arrivals, self.log.totals, nodes, arriving)

    def latest_arrivals(self) -> Ints:
        """Return the recent arrivals, oldest first. After deletions, a number may be free or occur twice."""
        nodes = np.roll(self.arrivals, -int(self.log.totals[_ARRIVED]))
        return nodes[nodes >= 0].astype(np.int64)

    def score(
        self, graph: Graph, served: ServedPredictions, nodes: Ints, labels: np.ndarray, clock: float
    ) -> None:
        """Update the outcomes of nodes that are about to get other labels (-1: none)."""
        if len(self.overall.support) <= len(graph.classes):
            self._grow(len(graph.classes))
        _score(self.overall, self.log, served.arrays, (nodes, labels, graph.label), clock)

    def add_delays(
        self,
        graph: Graph,
        served: ServedPredictions,
        nodes: Ints,
        labels: np.ndarray,
        came: float,
        timed: bool,
    ) -> None:
        """Note how long the nodes' first labels took: until their label times or, if it is later, until `came`.

        Unless the labels are `timed`, only nodes that got a prediction count.
        """
        columns = graph.label, graph.sent, graph.time, graph.label_time, served.predicted
        _add_delays(self.log.delays, self.log.delayed, nodes, labels, columns, came, timed)

    def review(self, graph: Graph, recall: Callable[[], dict[int, float]], quiet: bool) -> None:
        """Update each class's best held-back recall, from which its forgetting is measured later.

        `recall` is `Learner.recall`. It is called in a `quiet` moment, and otherwise only once in many labels.
        """
        totals = self.log.totals
        if quiet or graph.labels_taught >= totals[_REVIEWED] + _LABELS_PER_REVIEW:
            totals[_REVIEWED] = graph.labels_taught
            self.best_recall = self._best_recall_with(graph, recall())

    def merge_class(self, graph: Graph, served: ServedPredictions, old: int, new: int | None) -> None:
        """Move the outcomes of class `old` to `new` or, with None, to the row of the classes that are gone."""
        self._grow(len(graph.classes))
        source, target = old + 1, 0 if new is None else new + 1
        if new is not None:  # taking one of the two classes for the other is no longer a mistake
            for predicted, label in ((old, new), (new, old)):
                nodes = np.flatnonzero((served.predicted == predicted) & ~served.hindsight)
                confidences = served.confidence[nodes[graph.label[nodes] == label]]
                now_right = np.bincount(np.searchsorted(BOUNDS, confidences), minlength=BINS)
                self.overall.counts[predicted + 1] += now_right[:, None] * [-1, 1]
            self.best_recall[new] = np.nan
        for table in self.overall:
            table[target] += table[source]
            table[source] = 0
        self.best_recall[old] = np.nan
        self.choice[:] = -1, 0, 0

        recent = self.log.recent
        classes = recent[:, _PREDICTED : _LABEL + 1]
        if new is None:  # row 0 stands for many classes, so it can't tell which outcomes were right
            recent[(classes == source).any(axis=1)] = -1
        classes[classes == source] = target
        recent[recent[:, _RANKED] == source, _RANKED] = target

    def report(self, graph: Graph, recall: dict[int, float]) -> QualityReport:
        """Return the recent and the overall figures. `recall` is the learner's present held-back recall."""
        classes = graph.classes
        in_use = np.flatnonzero(classes.stored_sizes)
        filled = self.log.recent[:, _LABEL] >= 0
        overall, recent = self.overall.grown(len(classes)), _no_outcomes(len(classes))
        outcomes = self.log.recent[filled]
        _count_all(recent, outcomes)
        positive = positive_class(graph)
        positive_first = in_use[np.argsort(in_use != positive, kind="stable")]
        best = self._best_recall_with(graph, recall)
        report: dict[str, Any] = {
            "positive": classes.label(positive),
            "label_delay": _delay_quantiles(self.log.delays[: self.log.delayed[0]]),
            "classes": [
                {"label": classes.labels[c], "held_back": recall.get(c), "best_held_back": number(best[c])}
                for c in in_use.tolist()
            ],
            "thresholds": thresholds(recent.counts, recent.ranks, positive_first + 1),
            "confusions": [
                {"label": classes.label(label - 1), "predicted": classes.label(predicted - 1), "count": count}
                for label, predicted, count in confusions(outcomes[:, _LABEL], outcomes[:, _PREDICTED])
            ],
        }
        for window, (counts, ranks, support) in {"recent": recent, "overall": overall}.items():
            report[window] = figures(counts, ranks, support, positive_first + 1)
            for entry, figure in zip(report["classes"], shares(counts, support, in_use + 1), strict=True):
                entry[window] = figure
        return cast(QualityReport, report)

    def history(self) -> AccuracyHistory:
        """Return the accuracy over the graph's whole life, in points of equally many outcomes."""
        history = self.log.history
        times, scored, right = history[history[:, _OUTCOMES] > 0].T
        columns = zip(times.tolist(), scored.cumsum().tolist(), (right / scored).tolist(), strict=True)
        points = [HistoryPoint(time=time, scored=int(n), accuracy=share) for time, n, share in columns]
        return AccuracyHistory(arrived=int(self.log.totals[_ARRIVED]), points=points)

    def state_dict(self) -> dict[str, np.ndarray]:
        return {
            **self.overall._asdict(),
            **self.log._asdict(),
            "arrivals": self.arrivals,
            "choice": self.choice,
            "best": self.best_recall,
        }

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        """Resume from stored arrays. Raise `ValueError` if they would lead a kernel out of bounds."""
        rows = len(state["support"])
        state = {"delayed": state["totals"][[_SCORED]], **state}  # without it, each outcome had one delay
        self._grow(rows - 1)
        self.best_recall = state["best"].copy()
        arrived, scored, stride, _ = state["totals"].tolist()
        fits = (
            all(state[name].shape == array.shape for name, array in self.state_dict().items())
            and (state["recent"][:, _PREDICTED:] < [rows, rows, BINS, rows, len(SHARE_BOUNDS)]).all()
            and (state["recent"] >= -1).all()
            and min(arrived, state["delayed"][0]) >= 0
            and stride > 0
            and 0 <= scored <= stride * _POINTS
        )
        if not fits:
            raise ValueError("the figures of quality don't fit together")
        self.overall = OutcomeCounts(*(state[name].copy() for name in OutcomeCounts._fields))
        self.log = OutcomeLog(*(state[name].copy() for name in OutcomeLog._fields))
        self.arrivals = state["arrivals"].copy()
        self.choice = state["choice"].copy()

    def _grow(self, classes: int) -> None:
        self.overall = self.overall.grown(classes)
        self.best_recall = grown(self.best_recall, classes, np.nan)

    def _best_recall_with(self, graph: Graph, recall: dict[int, float]) -> np.ndarray:
        """Return each class's best recall, counting the present one where the class is large enough."""
        best = grown(self.best_recall, len(graph.classes), np.nan)
        large = np.flatnonzero(graph.classes.learned_sizes >= _MIN_LABELS_FOR_BEST).tolist()
        counted = [c for c in large if c in recall]
        best[counted] = np.fmax(best[counted], [recall[c] for c in counted])
        return best


def positive_class(graph: Graph) -> int:
    """Return the class whose ranking is reported: the watched or the rare one, or -1 while there are under two."""
    classes = graph.classes
    in_use = np.flatnonzero(classes.stored_sizes)
    if len(in_use) < 2:
        return -1
    if (watched := _watched_class(graph)) >= 0:
        return watched
    return int(in_use[rare_class([classes.labels[c] for c in in_use], classes.stored_sizes[in_use])])


def _watched_class(graph: Graph) -> int:
    """Return the class of the setting `watch`, or -1 if there is none or no node has its label."""
    if graph.watched is None:
        return -1
    classes = graph.classes
    watched = classes.find(graph.watched)
    return watched if watched >= 0 and classes.stored_sizes[watched] else -1


def _delay_quantiles(delays: np.ndarray) -> dict[str, float] | None:
    if not len(delays):
        return None
    median, p90 = np.quantile(delays.astype(np.float64), (0.5, 0.9)).round(3).tolist()
    return {"median": median, "p90": p90}


@kernel
def _add_arrivals(ring: np.ndarray, totals: Ints, nodes: Ints, arriving: np.ndarray) -> None:
    for i in range(len(nodes)):
        if arriving[i]:
            ring[totals[_ARRIVED] % len(ring)] = nodes[i]
            totals[_ARRIVED] += 1


@kernel
def _add_delays(
    ring: Floats,
    count: Ints,
    nodes: Ints,
    labels: np.ndarray,
    columns: tuple[np.ndarray, ...],
    came: float,
    timed: bool,
) -> None:
    old_labels, sent, times, label_times, predicted = columns
    for i, node in enumerate(nodes):
        if labels[i] >= 0 and old_labels[node] < 0 and sent[node] and (timed or predicted[node] >= 0):
            ring[count[0] % WINDOW] = max(max(label_times[node], came) - times[node], 0)
            count[0] += 1


@kernel
def _count(tables: OutcomeCounts, outcome: np.ndarray, sign: int) -> None:
    """Add an outcome to the tables or, with a `sign` of -1, take it out."""
    counts, ranks, support = tables
    predicted, label, ranked = outcome[_PREDICTED], outcome[_LABEL], outcome[_RANKED]
    counts[predicted, outcome[_BIN], int(label == predicted)] += sign
    support[label] += sign
    if ranked > 0:
        ranks[ranked, outcome[_RANKED_BIN], int(label == ranked)] += sign


@kernel
def _count_all(tables: OutcomeCounts, outcomes: np.ndarray) -> None:
    for outcome in outcomes:
        _count(tables, outcome, 1)


@kernel
def _score(
    tables: OutcomeCounts,
    log: OutcomeLog,
    served: ServedArrays,
    changes: tuple[np.ndarray, ...],
    clock: float,
) -> None:
    """Replace each node's outcome under its old label, if it had one, with the outcome under its new label.

    `changes` holds the nodes and their new labels, then the graph's column of labels.
    """
    nodes, new_labels, old_labels = changes
    recent, history, totals = log.recent, log.history, log.totals
    outcome = np.empty(recent.shape[1], recent.dtype)
    for i, node in enumerate(nodes):
        # These are rows of the tables, so 0 stands for no class.
        predicted = served.predicted[node] + 1
        old, new = old_labels[node] + 1, new_labels[i] + 1
        if not predicted or served.hindsight[node]:
            continue
        outcome[_NODE], outcome[_PREDICTED] = node, predicted
        outcome[_BIN] = np.searchsorted(BOUNDS, served.confidence[node])  # NaN goes to the last bin
        outcome[_RANKED] = served.ranked[node] + 1
        outcome[_RANKED_BIN] = np.searchsorted(SHARE_BOUNDS[:-1], served.ranked_share[node])
        for row, sign in ((old, -1), (new, 1)):
            outcome[_LABEL] = row if row else -1
            if row:
                _count(tables, outcome, sign)

        if old:  # the outcome keeps its place, since moving corrected ones up would bias the recent figures
            position = _position_of(recent, totals[_SCORED], node)
            if position < 0:
                continue
        else:
            position = totals[_SCORED]
            totals[_SCORED] += 1
            if position == totals[_STRIDE] * _POINTS:
                _merge_points(history)
                totals[_STRIDE] *= 2
            history[position // totals[_STRIDE], _TIME] = clock
        recent[position % WINDOW] = outcome
        point = history[position // totals[_STRIDE]]
        point[_OUTCOMES] += int(new > 0) - int(old > 0)
        right = point[_RIGHT] + int(new == predicted) - int(old == predicted)
        point[_RIGHT] = min(max(right, 0), point[_OUTCOMES])


@kernel
def _position_of(recent: np.ndarray, scored: int, node: int) -> int:
    """Return how many outcomes came before the node's latest one, or -1 if that is no longer recent."""
    for position in range(scored - 1, max(scored - WINDOW, 0) - 1, -1):
        if recent[position % WINDOW, _NODE] == node:
            return position
    return -1


@kernel
def _merge_points(history: np.ndarray) -> None:
    """Merge each pair of points into one, which frees the second half of the history."""
    for point in range(_POINTS // 2):
        first, second = 2 * point, 2 * point + 1
        history[point, _TIME] = history[second, _TIME]
        for column in (_OUTCOMES, _RIGHT):
            history[point, column] = history[second, column] + history[first, column]
    for point in range(_POINTS // 2, _POINTS):
        for column in (_TIME, _OUTCOMES, _RIGHT):
            history[point, column] = 0
