"""Remembers the numbers of each class's latest labelled nodes, and measures how near a node lies to them.

One forest for all classes has little room for any one class's boundaries. The distance to a class's nearest examples
gives it that, and it follows each label at once. A class keeps its examples until newer ones of its own replace them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ocgl.model.arrays import Floats, Ints, grown, kernel
from ocgl.model.learners.boosted.linear import SCORING, Steps

_EXAMPLES = 512  # of each class; the work for a node grows with it
_NEAREST = 5  # examples whose distances are averaged, which is steadier than the nearest alone
_LEAST_DISTANCE = np.float32(1e-3)  # added to each, so that an exact copy has a logarithm
COLUMNS = 4


@dataclass
class NearestExamples:
    """Each output's latest examples, which `run` reads and adds to."""

    examples: Floats  # [outputs, numbers, `_EXAMPLES`]
    counts: Ints  # [outputs]: how many examples each has ever been given

    @classmethod
    def empty(cls, numbers: int) -> Self:
        return cls(np.zeros((0, numbers, _EXAMPLES), np.float32), np.zeros(0, np.int64))

    def check(self, numbers: int) -> None:
        """Raise `ValueError` unless stored arrays have the shapes that the kernel relies on."""
        if self.examples.shape != (len(self.counts), numbers, _EXAMPLES) or (self.counts < 0).any():
            raise ValueError("the examples have the wrong shape")

    def run(self, points: Floats, steps: Steps, candidates: Ints, outputs: int) -> Floats:
        """Take the same steps as `LinearModel.run`, with `points` in place of terms.

        Returns [scoring steps, candidates, `COLUMNS`]: the log distance to each candidate's nearest example and the
        mean of that over its few nearest, and by how much each of the two is above the best other candidate's.
        """
        if outputs > len(self.counts):
            self.examples, self.counts = grown(self.examples, outputs, 0), grown(self.counts, outputs, 0)
        return _run(self.examples, self.counts, points, steps.rows, steps.labels, candidates)

    def leads(self, point: Floats, output: int, rival: int) -> np.ndarray:
        """Return how much nearer a point is to an output's nearest example than to a rival's, along each number."""
        squares = [
            (self.examples[each, :, : self.counts[each]] - point[:, None]) ** 2 for each in (output, rival)
        ]
        if not all(each.size for each in squares):
            return np.zeros(len(point))
        own, other = (each[:, each.sum(0).argmin()] for each in squares)
        return other - own


@kernel
def _run(
    examples: Floats, counts: Ints, points: Floats, rows: Ints, labels: Ints, candidates: Ints
) -> Floats:
    columns = np.full((*candidates.shape, COLUMNS), np.nan, np.float32)
    distances, nearest, scored = np.empty(_EXAMPLES, np.float32), np.empty(_NEAREST, np.float32), 0
    for row, label in zip(rows, labels):  # noqa: B905 (Numba knows no `strict`)
        if label != SCORING:
            examples[label, :, counts[label] % _EXAMPLES] = points[row]
            counts[label] += 1
            continue
        found = columns[scored]
        for slot, output in enumerate(candidates[scored]):
            size = min(counts[output], _EXAMPLES)
            distances[:], nearest[:] = 0, np.inf
            for number, value in enumerate(points[row]):
                own = examples[output, number]
                for i in range(size):
                    distances[i] += (own[i] - value) * (own[i] - value)
            for distance in distances[:size]:
                if distance < nearest[-1]:
                    for i in range(_NEAREST):
                        nearest[i], distance = min(nearest[i], distance), max(nearest[i], distance)
            if size:
                logs = np.log(nearest[: min(size, _NEAREST)] + _LEAST_DISTANCE)
                found[slot, 0], found[slot, 1] = logs[0], logs.mean()
        for slot in range(len(found)):
            for column in range(2):
                best = np.inf
                for other in range(len(found)):
                    if other != slot and found[other, column] < best:
                        best = found[other, column]
                found[slot, 2 + column] = found[slot, column] - best if best < np.inf else np.nan
        scored += 1
    return columns
