"""How good the predictions were that nodes got on arrival, judged when their labels come.

A corrected label changes its verdict and a withdrawn one takes it back. A deleted node's verdict stays.
"""

from typing import Any

import numpy as np

from ocgl.model.arrays import Ints, grown, kernel
from ocgl.model.graph.graph import Graph
from ocgl.model.learner import Learner
from ocgl.model.quality.figures import BINS, BOUNDS, figures, number, shares

WINDOW = 5_000  # the recent verdicts, and the recent arrivals
_POINTS = 128  # of the history; when they are used up, pairs become one
_REVIEW = 256  # labels between two looks at the learner's held-back accuracy
_LEAST_LABELS = 50  # a smaller class's best held-back accuracy would be luck
_RANKED_LABELS = 20  # a class with fewer is more likely a mistyped label than the one to watch
_NODE, _SERVED, _LABEL, _BIN, _RUNNER_UP, _RUNNER_UP_BIN = range(6)
_ARRIVED, _SCORED, _STRIDE, _REVIEWED = range(4)


class LiveQuality:
    """Class `c` is row `c + 1` of `counts` and `support`. Row 0 keeps the verdicts of classes that are gone."""

    def __init__(self) -> None:
        self.counts = np.zeros((1, BINS, 2), np.int64)  # [served class, confidence, (wrong, right)]
        self.runners_up = np.zeros((1, BINS, 2), np.int64)  # as `figures.py` describes it
        self.support = np.zeros(1, np.int64)  # by true class
        self.best = np.zeros(0)  # each class's highest held-back accuracy, or NaN
        self.recent = np.full((WINDOW, 6), -1, np.int32)  # a ring of verdicts, with classes as rows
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
            self.counts, self.runners_up, self.support, self.recent, self.delays, self.history, self.totals,
            graph.served, graph.confidence, graph.runner_up, graph.runner_up_share, graph.label, graph.time,
            nodes, new, clock,
        )  # fmt: skip

    def _grow(self, classes: int) -> None:
        self.counts, self.support = grown(self.counts, classes + 1, 0), grown(self.support, classes + 1, 0)
        self.runners_up, self.best = grown(self.runners_up, classes + 1, 0), grown(self.best, classes, np.nan)

    def review(self, graph: Graph, learner: Learner, quiet: bool) -> None:
        """Keep each class's best held-back accuracy, to tell later how much of it was forgotten."""
        if quiet or graph.labels_taught >= self.totals[_REVIEWED] + _REVIEW:
            self.totals[_REVIEWED] = graph.labels_taught
            self.best = self._best(graph, learner.recall())

    def _best(self, graph: Graph, now: dict[int, float]) -> np.ndarray:
        best = grown(self.best, len(graph.classes), np.nan)
        counted = [
            c for c in np.flatnonzero(graph.classes.learned_sizes >= _LEAST_LABELS).tolist() if c in now
        ]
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
        for table in (self.counts, self.runners_up, self.support):
            table[target] += table[source]
            table[source] = 0
        self.best[old] = np.nan
        classes = self.recent[:, _SERVED : _LABEL + 1]
        if new is None:  # row 0 stands for many classes, so it can't say which verdicts were right
            self.recent[(classes == source).any(axis=1)] = -1
        classes[classes == source] = target
        self.recent[self.recent[:, _RUNNER_UP] == source, _RUNNER_UP] = target

    def latest(self) -> Ints:
        """The recent arrivals, oldest first. A number may be free again, or come twice."""
        nodes = np.roll(self.arrivals, -int(self.totals[_ARRIVED]))
        return nodes[nodes >= 0].astype(np.int64)

    def report(self, graph: Graph, learner: Learner | None) -> dict[str, Any]:
        classes, rows = graph.classes, len(graph.classes) + 1
        live, held = np.flatnonzero(classes.stored_sizes), self.recent[:, _LABEL] >= 0
        overall = tuple(grown(table, rows, 0) for table in (self.counts, self.runners_up, self.support))
        tables = {"recent": tuple(map(np.zeros_like, overall)), "overall": overall}
        _count_all(*tables["recent"], self.recent[held])
        rarest_first = _positive_first(graph, live, overall[2][live + 1])
        now = learner.recall() if learner else {}
        best = self._best(graph, now)
        quality: dict[str, Any] = {
            "positive": classes.labels[rarest_first[0]] if len(live) > 1 else None,
            "label_delay": _delays(self.delays[held]),
            "classes": [
                {"label": classes.labels[c], "held_back": now.get(c), "best_held_back": number(best[c])}
                for c in live.tolist()
            ],
        }
        for window, (counts, runners_up, support) in tables.items():
            quality[window] = figures(counts, runners_up, support, rarest_first + 1)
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
        state = state if "runners_up" in state else _upgraded(state)
        self._grow(len(state["support"]) - 1)
        self.best = state["best"]
        arrived, scored, stride, _ = state["totals"].tolist()
        shaped = all(state[name].shape == array.shape for name, array in vars(self).items())
        rows = len(self.support)
        shaped = shaped and bool((state["recent"][:, 1:] < [rows, rows, BINS, rows, BINS]).all())
        shaped = shaped and bool((state["recent"] >= -1).all())
        if not (shaped and arrived >= 0 and stride > 0 and 0 <= scored <= stride * _POINTS):
            raise ValueError("the figures of quality don't fit together")
        for name in vars(self):
            setattr(self, name, state[name].copy())


def _upgraded(state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Stored format 1 knew no runners-up, so each of its wrong predictions counts as missing the class altogether."""
    runners_up = np.zeros_like(state["counts"])
    runners_up[:, -1, 1] = state["support"] - state["counts"][:, :, 1].sum(axis=1)
    return state | {"runners_up": runners_up, "recent": np.pad(state["recent"], ((0, 0), (0, 2)))}


def _positive_first(graph: Graph, classes: Ints, scored: Ints) -> Ints:
    """The classes from the rarest to the commonest, but with the likely typing errors of labels last.

    Those are the classes beyond the two largest that have few labels, or differ from a larger one only in case.
    """
    sizes = graph.classes.stored_sizes[classes]
    commonest_first = np.lexsort((-classes, -sizes, -scored))
    spellings, strays = set[str](), np.zeros(len(classes), bool)
    for place in commonest_first.tolist():
        spelling = str(graph.classes.labels[classes[place]]).casefold()
        strays[place] = spelling in spellings or (len(spellings) > 1 and sizes[place] < _RANKED_LABELS)
        spellings.add(spelling)
    rarest_first = commonest_first[::-1]
    return classes[rarest_first[np.argsort(strays[rarest_first] & (len(classes) > 2), kind="stable")]]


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
def _count(counts: Ints, runners_up: Ints, support: Ints, verdict: np.ndarray, sign: int) -> None:
    """Add a verdict, a row as in `LiveQuality.recent`, to the tables. With a `sign` of -1, take it out."""
    guess, label, second = verdict[_SERVED], verdict[_LABEL], verdict[_RUNNER_UP]
    counts[guess, verdict[_BIN], int(label == guess)] += sign
    support[label] += sign
    if verdict[_BIN] < len(BOUNDS):
        if second > 0 and second != guess:
            runners_up[second, verdict[_RUNNER_UP_BIN], int(label == second)] += sign
        if label != guess and label != second:
            runners_up[label, -1, 1] += sign


@kernel
def _count_all(counts: Ints, runners_up: Ints, support: Ints, verdicts: np.ndarray) -> None:
    for verdict in verdicts:
        _count(counts, runners_up, support, verdict, 1)


@kernel
def _relabel(
    counts: Ints, runners_up: Ints, support: Ints, recent: np.ndarray, delays: np.ndarray, history: np.ndarray,
    totals: Ints, served: np.ndarray, confidence: np.ndarray, runner_up: np.ndarray, runner_up_share: np.ndarray,
    label: np.ndarray, time: np.ndarray, nodes: Ints, labels: np.ndarray, clock: float,
) -> None:  # fmt: skip
    verdict = np.empty(recent.shape[1], recent.dtype)
    for i in range(len(nodes)):
        node = nodes[i]
        guess, old, new = served[node] + 1, label[node] + 1, labels[i] + 1
        if not guess:
            continue
        verdict[_NODE], verdict[_SERVED], verdict[_RUNNER_UP] = node, guess, runner_up[node] + 1
        verdict[_BIN] = np.searchsorted(BOUNDS, confidence[node])  # the last for NaN
        verdict[_RUNNER_UP_BIN] = np.searchsorted(BOUNDS, np.float32(1) - runner_up_share[node])
        for row, sign in ((old, -1), (new, 1)):
            verdict[_LABEL] = row if row else -1
            if row:
                _count(counts, runners_up, support, verdict, sign)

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
        point, recent[serial % WINDOW] = history[serial // totals[_STRIDE]], verdict
        point[1] += int(new > 0) - int(old > 0)
        point[2] = min(max(point[2] + int(new == guess) - int(old == guess), 0), point[1])


@kernel
def _halve(history: np.ndarray) -> None:
    for point in range(_POINTS):
        for column in range(3):
            total = 0.0
            if point < _POINTS // 2:
                total = history[2 * point + 1, column] + (history[2 * point, column] if column else 0)
            history[point, column] = total
