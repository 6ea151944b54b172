"""Finds a numeric column that has changed its unit, and has made the predictions worse.

More errors alone prove little, since real streams have bad days. So they only prompt a look at the features. A
column's *level* in some nodes is the mean logarithm of its magnitude, to which a change of unit adds a constant. The
level must have jumped by more than it used to wander, and in two classes alike. A class that changes by itself, or
other shares of the classes, can't cause that.

A column is *steady* if its level differs between stretches of the stream by no more than chance, as an order's amount
does. Others, such as the weather or the day of the week, leap by themselves. They must jump much further, and keep
their spread.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.drift.outcomes import LASTING_LABELS, Outcomes, log_likelihood
from ocgl.model.graph.graph import Graph

_EVIDENCE = 10.0  # the log likelihood ratio for a rise of the error rate, at which the features are read
_HARM = 0.05  # the least loss of accuracy, plain or averaged over the classes, that is worth the old labels
SMALLEST_JUMP = np.log(1.5)  # the level's, which is just below that from miles to kilometres
SMALLEST_UNSTEADY_JUMP = np.log(20)  # more than most weather, and less than from hours to minutes
_CHANCE_RANGE = 6.0  # standard errors; the levels of a steady column's stretches hardly ever span more
# An unsteady column's spread may seem to change by this factor. A new unit doesn't change it at all.
_SPREAD_RATIO = 3.0
_EARLIER_LABELS = 384  # the fewest before a change, since fewer don't show how far a column wanders
_MARGIN = 64  # labels on either side of the errors' rise that aren't read, since its position is an estimate
_STRETCHES = 8  # of a class's earlier labels, whose levels show how far a column wanders
_STRETCH_LABELS = 24  # the most that are read of each; with the next, this bounds a look at about 900 records
_LATER_LABELS = 48  # the most that are read of a class after the change, in two halves that must agree
_OLD_STRETCH_NODES = 512  # that are searched for the labels of each stretch from before the latest labels
_CONSTANT = 1e-10  # a smaller variance is a rounding error
_FEWEST_VALUES = 3  # from which a level is computed

Columns = Callable[[Ints], Floats]  # returns the numeric columns of some nodes, [nodes, columns]


class UnitChange(NamedTuple):
    """A column whose values were multiplied by about `factor` at a position in the order of the labels."""

    position: int
    column: int
    factor: float
    version: int  # the offset from which nodes' features have the new unit


def find_unit_change(
    outcomes: Outcomes, graph: Graph, recall: Mapping[int, float], read: Columns
) -> UnitChange | None:
    """Return the change of unit that the outcomes show, if there is one and it has lasted.

    `recall` is the model's own estimate for each class, which stands in for the nodes that got no prediction.
    """
    start = _start_of_harm(outcomes, recall) if len(outcomes.nodes) else -1
    if start < _EARLIER_LABELS or not outcomes.has_lasted(outcomes.positions[start]):
        return None
    nodes, labels = outcomes.nodes, outcomes.labels
    earlier, later = slice(start - _MARGIN), slice(start + _MARGIN, None)
    sizes = np.minimum(
        np.bincount(labels[earlier], minlength=labels.max() + 1) // _STRETCHES,
        np.bincount(labels[later], minlength=labels.max() + 1) // 2,
    )
    commonest = np.argsort(-sizes, kind="stable")[:2]
    if len(commonest) < 2 or sizes[commonest[1]] < _FEWEST_VALUES:
        return None

    levels, jumps = [], []
    for c in commonest:
        level, jump = _jumps(nodes[earlier][labels[earlier] == c], nodes[later][labels[later] == c], read)
        if jump.any():
            jump[_had_it_before(_old_stretches(graph, c, outcomes.positions[0]), level, jump, read)] = 0
        if not jump.any():
            return None
        levels.append(level)
        jumps.append(jump)
    agreement = jumps[0] * jumps[1]
    column = int(agreement.argmax())
    if agreement[column] <= 0:
        return None

    # The column itself, read in the order of the nodes' arrival, gives a more exact position than the errors do.
    jump = (jumps[0][column] + jumps[1][column]) / 2
    rows = np.flatnonzero(np.isin(labels, commonest))
    rows = rows[np.argsort(graph.version[nodes[rows]], kind="stable")]
    old_level = np.where(labels[rows] == commonest[0], levels[0][column], levels[1][column])
    moves = _magnitudes(read(nodes[rows])[:, column]) - old_level
    first = np.nancumsum(np.sign(moves / jump - 0.5)[::-1])[::-1].argmax()
    position, version = int(outcomes.positions[rows[first:]].min()), int(graph.version[nodes[rows[first]]])
    if (
        np.count_nonzero((outcomes.positions >= position) & (graph.version[nodes] >= version))
        < LASTING_LABELS
    ):
        return None
    return UnitChange(position, column, float(np.exp(np.nanmean(moves[first:]))), version)


def _start_of_harm(outcomes: Outcomes, recall: Mapping[int, float]) -> int:
    """Return the index of the outcome from which the errors have clearly risen, or -1."""
    labels, predicted = outcomes.labels, outcomes.predicted
    sizes = np.bincount(labels)
    expected = np.array([1 - recall.get(c, np.nan) for c in range(len(sizes))])
    errors = np.where(predicted < 0, expected[labels], predicted != labels)
    classes = np.flatnonzero(sizes)
    rises = [_rise(errors, _HARM)]
    if _HARM * len(classes) < 1:
        rises += [_rise(np.where(labels == c, errors, np.nan), _HARM * len(classes)) for c in classes]
    evidence, start = max(rises)
    return start if evidence >= _EVIDENCE else -1


def _jumps(earlier: Ints, later: Ints, read: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's earlier level in one class's nodes, and its jump since, or 0 if it made none."""
    groups = [stretch[:_STRETCH_LABELS] for stretch in np.array_split(earlier, _STRETCHES)]
    groups += [half[-_LATER_LABELS // 2 :] for half in np.array_split(later, 2)]
    counts, levels, variances = _summaries(groups, read)
    old, new = slice(_STRETCHES), slice(_STRETCHES, None)
    level, wander = levels[old].mean(0), np.ptp(levels[old], axis=0)
    chance = _CHANCE_RANGE * np.sqrt((variances[old] / np.maximum(counts[old] - 1, 1)).mean(0))
    steady = (wander <= chance) & (variances[old] > _CONSTANT).all(0)
    old_spread, new_spread = (np.sqrt(variances[part].mean(0) + levels[part].var(0)) for part in (old, new))
    same_spread = (new_spread < _SPREAD_RATIO * old_spread) & (old_spread < _SPREAD_RATIO * new_spread)
    moves = levels[new] - level
    needed = np.maximum(wander, np.where(steady, SMALLEST_JUMP, SMALLEST_UNSTEADY_JUMP))
    jumped = ((moves > needed).all(0) | (moves < -needed).all(0)) & (steady | same_spread)
    return level, np.where(jumped & (counts >= _FEWEST_VALUES).all(0), moves.mean(0), 0)


def _old_stretches(graph: Graph, label: int, before: int) -> list[Ints]:
    """Return runs of a class's nodes from all over the graph, whose labels came before a position."""
    stretches = []
    for start in np.linspace(0, len(graph.ids), _STRETCHES, endpoint=False, dtype=np.int64):
        nodes = np.arange(start, min(start + _OLD_STRETCH_NODES, len(graph.ids)))
        nodes = nodes[(graph.learned_label[nodes] == label) & (graph.label_sequence[nodes] < before)]
        stretches.append(nodes[:_STRETCH_LABELS])
    return [stretch for stretch in stretches if len(stretch) >= _STRETCH_LABELS // 2]


def _had_it_before(stretches: list[Ints], level: np.ndarray, jump: np.ndarray, read: Columns) -> np.ndarray:
    """Return which columns have been near their new level in one of these stretches, so that it is nothing new."""
    if not stretches:
        return np.zeros(len(level), np.bool_)
    counts, levels, _ = _summaries(stretches, read)
    return ((np.abs(levels - level - jump) < np.abs(jump) / 3) & (counts >= _FEWEST_VALUES)).any(0)


def _summaries(groups: list[Ints], read: Columns) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the number, mean and variance of each column's magnitudes in groups of nodes, [groups, columns]."""
    magnitudes = _magnitudes(read(np.concatenate(groups)))
    starts = np.cumsum([0, *map(len, groups[:-1])])
    counts = np.add.reduceat(~np.isnan(magnitudes), starts, dtype=np.int64)
    means, squares = (
        np.add.reduceat(np.nan_to_num(magnitudes) ** power, starts) / np.maximum(counts, 1)
        for power in (1, 2)
    )
    return counts, means, np.maximum(squares - means**2, 0)


def _magnitudes(values: Floats) -> np.ndarray:
    """Return the logarithm of each value's size. It is NaN for a missing value and for 0, which has no unit."""
    return np.log(np.abs(np.where(values == 0, np.nan, values), dtype=np.float64))


@kernel
def _rise(errors: np.ndarray, least: float) -> tuple[float, int]:
    """Return the evidence that the error rate rose by at least so much, and the index at which that is likeliest.

    An error that is NaN doesn't count.
    """
    rows = np.flatnonzero(~np.isnan(errors))
    total, count = errors[rows].sum(), len(rows)
    steady, best, start, before = log_likelihood(total, count), 0.0, -1, 0.0
    for place in range(1, count):
        before += errors[rows[place - 1]]
        if errors[rows[place]] > 0 and (total - before) / (count - place) - before / place >= least:
            evidence = log_likelihood(before, place) + log_likelihood(total - before, count - place) - steady
            if evidence > best:
                best, start = evidence, rows[place]
    return best, start
