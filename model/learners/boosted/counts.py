"""Counts the labels of each category and of each pair of links and categories, which is known as target encoding.

The timelines have the history of each single link. These counts add what a pair tells, such as a card together with a
device. They are kept in one hashed table, as the linear model's weights are.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ocgl.model.arrays import Floats, Ints, at, kernel
from ocgl.model.learners.boosted.histories import SMOOTHING
from ocgl.model.learners.boosted.linear import SCORING, Steps, check_table, new_table, place_of


@dataclass(frozen=True)
class LabelCounts:
    """For each key, the number of its labels, followed by the number for each output."""

    table: Floats

    @classmethod
    def empty(cls, places: int) -> Self:
        return cls(new_table(places))

    def run(self, keys: Ints, steps: Steps, candidates: Ints, priors: np.ndarray) -> tuple[Floats, Floats]:
        """Take the same steps as `LinearModel.run`, for nodes with these keys, [nodes, keys]. 0 is no key.

        Returns each key's number of labels, [scoring steps, keys], and each candidate's smoothed share of them,
        [scoring steps, candidates, keys].
        """
        check_table(self.table, len(priors) + 1)
        return _run(self.table, keys, steps, candidates, priors)


@kernel
def _run(
    table: Floats, keys: Ints, steps: Steps, candidates: Ints, priors: np.ndarray
) -> tuple[Floats, Floats]:
    totals = np.full((len(candidates), keys.shape[1]), np.nan, np.float32)
    shares = np.full((*candidates.shape, keys.shape[1]), np.nan, np.float32)
    scored = 0
    for step, row in enumerate(steps.rows):
        label = steps.labels[step]
        for column, key in enumerate(keys[row]):
            place = place_of(table, key)
            if key and label != SCORING:
                table[at(place)] += steps.weights[step]
                table[at(place + 1 + label)] += steps.weights[step]
            elif key:
                total = totals[scored, column] = table[at(place)]
                for slot, output in enumerate(candidates[scored]):
                    hits = min(table[at(place + 1 + output)], total)  # more can only come from another key
                    shares[scored, slot, column] = (hits + SMOOTHING * priors[output]) / (total + SMOOTHING)
        scored += label == SCORING
    return totals, shares
