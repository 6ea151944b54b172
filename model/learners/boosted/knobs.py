"""Tuned constants."""

from typing import Any

text, values, links, pairs, tiles, hints, ranges = 3.0, 1.0, 1.0, 1.0, 2.0, 1.2, 2.0
grids, dims, wlo, whi = 48, 5, 6, 14
K, power, due = 6, 0.25, 0.15
trees, lr, leaves, ff, mdl, l2, init = 150, 0.08, 24, 0.3, 40, 3.0, 0.7
extra: Any = {"min_gain_to_split": 2, "extra_trees": True}
every = 0
greedy: Any = {"extra_trees": False, "min_gain_to_split": 10}
random: Any = {"extra_trees": True, "min_gain_to_split": 2}
