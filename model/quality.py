"""How good the predictions were that nodes got on arrival, judged when their labels come.

A corrected label changes its verdict and a withdrawn one takes it back. A deleted node's verdict stays.
"""

from typing import Any

import numpy as np

from ocgl.model.adjacency import Ints, kernel
from ocgl.model.figures import BINS, BOUNDS, figures, number, shares
from ocgl.model.graph import Graph, grown
from ocgl.model.learner import Learner

WINDOW = 5_000  # the recent verdicts, and the recent arrivals
_POINTS = 128  # of the history; when they are used up, pairs become one
_REVIEW = 256  # labels between two looks at the learner's held-back accuracy
_LEAST_LABELS = 50  # a smaller class's best held-back accuracy would be luck
_NODE, _SERVED, _LABEL, _BIN = range(4)
_ARRIVED, _SCORED, _STRIDE, _REVIEWED = range(4)


class Quality:
    """Class `c` is row `c + 1` of `counts` and `support`. Row 0 keeps the verdicts of classes that are gone."""

    def __init__(self) -> None:
        self.counts = np.zeros((1, BINS, 2), np.int64)  # [served class, confidence, (wrong, right)]
        self.support = np.zeros(1, np.int64)  # by true class
        self.best = np.zeros(0)  # each class's highest held-back accuracy, or NaN
        self.recent = np.full((WINDOW, 4), -1, np.int32)  # a ring of verdicts, with classes as rows
        self.delays = np.zeros(WINDOW, np.float32)  # from each of those nodes' time to its label
        self.arrivals = np.full(WINDOW, -1, np.int32)  # a ring of nodes
        self.history = np.zeros((_POINTS, 3))  # (last time, verdicts, right ones) for each stride of verdicts
        self.totals = np.array([0, 0, 16, 0])

    def arrived(self, nodes: Ints, new: np.ndarray) -> None:
        _arrive(self.arrivals, self.totals, nodes, new)

    def relabel(self, graph: Graph, nodes: Ints, new: np.ndarray, clock: float) -> None:
        """These nodes are about to get another label (-1: none)."""
        if len(self.support) <= len(graph.classes.labels):
            self._grow(len(graph.classes))
        _relabel(
            self.counts, self.support, self.recent, self.delays, self.history, self.totals,
            graph.served, graph.confidence, graph.label, graph.time, nodes, new, clock,
        )  # fmt: skip

    def _grow(self, classes: int) -> None:
        self.counts, self.support = grown(self.counts, classes + 1, 0), grown(self.support, classes + 1, 0)
        self.best = grown(self.best, classes, np.nan)

    def review(self, graph: Graph, learner: Learner, quiet: bool) -> None:
        """Keep each class's best held-back accuracy, to tell later how much of it was forgotten."""
        if quiet or graph.labels_taught >= self.totals[_REVIEWED] + _REVIEW:
            self.totals[_REVIEWED] = graph.labels_taught
            self.best = self._best(graph, learner.recall())

    def _best(self, graph: Graph, now: dict[int, float]) -> np.ndarray:
        best = grown(self.best, len(graph.classes), np.nan)
        counted = [c for c in np.flatnonzero(graph.classes.taught >= _LEAST_LABELS).tolist() if c in now]
        best[counted] = np.fmax(best[counted], [now[c] for c in counted])
        return best

    def merge(self, graph: Graph, old: int, new: int | None) -> None:
        """Class `old` is about to become part of `new`, or to go."""
        self._grow(len(graph.classes))
        source, target = old + 1, 0 if new is None else new + 1
        if new is not None:  # taking one of the two for the other is no longer a mistake
            for served, label in ((old, new), (new, old)):
                confidences = graph.confidence[(graph.served == served) & (graph.label == label)]
                mended = np.bincount(np.searchsorted(BOUNDS, confidences), minlength=BINS)
                self.counts[served + 1] += mended[:, None] * [-1, 1]
            self.best[new] = np.nan
        for table in (self.counts, self.support):
            table[target] += table[source]
            table[source] = 0
        self.best[old] = np.nan
        classes = self.recent[:, _SERVED : _LABEL + 1]
        if new is None:  # row 0 stands for many classes, so it can't say which verdicts were right
            self.recent[(classes == source).any(axis=1)] = -1
        classes[classes == source] = target

    def latest(self) -> Ints:
        """The recent arrivals, oldest first. A number may be free again, or come twice."""
        nodes = np.roll(self.arrivals, -int(self.totals[_ARRIVED]))
        return nodes[nodes >= 0].astype(np.int64)

    def report(self, graph: Graph, learner: Learner | None) -> dict[str, Any]:
        classes, rows = graph.classes, len(graph.classes) + 1
        live, held = np.flatnonzero(classes.stored), self.recent[:, _LABEL] >= 0
        _, served, labels, bins = self.recent[held].T
        recent = np.zeros((rows, BINS, 2), np.int64)
        np.add.at(recent, (served, bins, (served == labels).astype(np.int64)), 1)
        tables = {
            "recent": (recent, np.bincount(labels, minlength=rows)),
            "overall": (grown(self.counts, rows, 0), grown(self.support, rows, 0)),
        }
        rarest_first = live[np.argsort(tables["overall"][1][live + 1], kind="stable")]
        now = learner.recall() if learner else {}
        best = self._best(graph, now)
        quality: dict[str, Any] = {
            "positive": classes.labels[rarest_first[0]] if len(live) == 2 else None,
            "label_delay": _delays(self.delays[held]),
            "classes": [
                {"label": classes.labels[c], "held_back": now.get(c), "best_held_back": number(best[c])}
                for c in live.tolist()
            ],
        }
        for window, (counts, support) in tables.items():
            quality[window] = figures(counts, support, rarest_first + 1)
            for entry, figure in zip(quality["classes"], shares(counts, support, live + 1), strict=True):
                entry[window] = figure
        return {"accuracy": quality["overall"]["accuracy"], "quality": quality}

    def course(self) -> dict[str, Any]:
        times, scored, right = self.history[self.history[:, 1] > 0].T
        points = zip(times.tolist(), scored.cumsum().tolist(), (right / scored).tolist(), strict=True)
        return {
            "arrived": int(self.totals[_ARRIVED]),
            "points": [{"time": time, "scored": int(n), "accuracy": share} for time, n, share in points],
        }

    def state_dict(self) -> dict[str, np.ndarray]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        """The kernels don't check their indices, so this does."""
        self._grow(len(state["support"]) - 1)
        self.best = state["best"]
        arrived, scored, stride, _ = state["totals"].tolist()
        shaped = all(state[name].shape == array.shape for name, array in vars(self).items())
        if not (shaped and arrived >= 0 and stride > 0 and 0 <= scored <= stride * _POINTS):
            raise ValueError("the figures of quality don't fit together")
        for name in vars(self):
            setattr(self, name, state[name].copy())


def _delays(delays: np.ndarray) -> dict[str, float] | None:
    if not len(delays):
        return None
    return dict(zip(("median", "p90"), np.quantile(delays, (0.5, 0.9)).tolist(), strict=True))


@kernel
def _arrive(ring: np.ndarray, totals: Ints, nodes: Ints, new: np.ndarray) -> None:
    for i in range(len(nodes)):
        if new[i]:
            ring[totals[_ARRIVED] % len(ring)] = nodes[i]
            totals[_ARRIVED] += 1


@kernel
def _relabel(
    counts: Ints, support: Ints, recent: np.ndarray, delays: np.ndarray, history: np.ndarray, totals: Ints,
    served: np.ndarray, confidence: np.ndarray, label: np.ndarray, time: np.ndarray,
    nodes: Ints, labels: np.ndarray, clock: float,
) -> None:  # fmt: skip
    for i in range(len(nodes)):
        node = nodes[i]
        guess, old, new = served[node] + 1, label[node] + 1, labels[i] + 1
        if not guess:
            continue
        level = 0
        while level < len(BOUNDS) and not confidence[node] <= BOUNDS[level]:
            level += 1
        for row, sign in ((old, -1), (new, 1)):
            if row:
                counts[guess, level, int(row == guess)] += sign
                support[row] += sign

        serial = totals[_SCORED]
        if old:  # the verdict keeps its place: moving the corrected ones up would bias the window
            oldest = max(serial - len(recent), 0)
            serial -= 1
            while serial >= oldest and recent[serial % WINDOW, _NODE] != node:
                serial -= 1
            if serial < oldest:
                continue
        else:
            totals[_SCORED] += 1
            if serial == totals[_STRIDE] * _POINTS:
                _halve(history)
                totals[_STRIDE] *= 2
            history[serial // totals[_STRIDE], 0] = clock
            delays[serial % WINDOW] = max(clock - time[node], 0)
        point, verdict = history[serial // totals[_STRIDE]], recent[serial % WINDOW]
        point[1] += int(new > 0) - int(old > 0)
        point[2] = min(max(point[2] + int(new == guess) - int(old == guess), 0), point[1])
        verdict[_NODE], verdict[_SERVED], verdict[_BIN] = node, guess, level
        verdict[_LABEL] = new if new else -1


@kernel
def _halve(history: np.ndarray) -> None:
    for point in range(_POINTS):
        for column in range(3):
            total = 0.0
            if point < _POINTS // 2:
                total = history[2 * point + 1, column] + (history[2 * point, column] if column else 0)
            history[point, column] = total
