"""Compares the inputs of the recent arrivals with those of earlier ones, which needs no labels.

An *input* is a named feature, a text or a link type. Arrivals are summed up in *windows*. For each input, a window
counts the values in each of a few *buckets*, and has their *level*: the mean logarithm of a number's magnitude, or of
the length of a text or a list. A new unit adds a constant to the level.

The latest full window is compared with the older half of those that are kept. The drift score is the largest distance
of a share or of the level from its median there, as a multiple of the distance that counts as clear. That is beyond
both chance and the input's usual wandering, so an hour of the day or the weather doesn't drift by running its course.
As in `units.py`, a level that leaps by itself must jump much further. Its buckets aren't scored, and nor is a
bucket whose share leaps. Whether an input is present is always scored.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from ocgl.model.drift.units import SMALLEST_JUMP, SMALLEST_UNSTEADY_JUMP
from ocgl.model.graph.revisions import feature_input
from ocgl.schema.features import Row
from ocgl.schema.values import is_text_key

WINDOW = 250  # arrivals, so a change fills a whole window within 500 of them
_WINDOWS = 32  # that are kept; a lasting change becomes the norm after a little over half of them
_FEWEST_EARLIER = 2  # windows, from which inputs are scored
_MOST_INPUTS = 1_024  # that are followed, which bounds a checkpoint's part at 1.5 MB
# A category's bucket is a hash of it. A number is zero, positive or negative, and all else goes to the first bucket.
_BUCKETS = 8
# After the buckets, a window has the number, the sum and the sum of squares of the logarithms.
_SIZED, _SUM, _SQUARES = range(_BUCKETS, _BUCKETS + 3)
_COLUMNS = _SQUARES + 1

_CHANCE = 6.0  # standard errors, which chance passes about twice in a billion comparisons
# An input's usual wandering is the distance from the median that this share of the earlier windows stay within. So a
# short outage among them doesn't hide the next one. A clear distance is so many times as large.
_USUAL_SHARE, _WANDERINGS = 0.8, 4.0
_ROUNDING_ERROR = 1e-3  # of a level or its standard error, since full windows are kept as float32
_FEWEST_VALUES = 20  # from which a window has a level; with fewer, its standard error is itself too uncertain


class InputFigures(NamedTuple):
    """One input's shares of missing values, and its drift score. A score of 1 or more is a clear change."""

    missing: float | None
    earlier_missing: float | None
    drift: float | None


def link_type_input(name: str) -> int:
    """Return the number that stands for a link type, which differs from that of a feature with the same name."""
    return -feature_input(name)


class InputWindows:
    """The windows of one graph, by the inputs' numbers. They keep no text from the nodes. `GraphState` owns one."""

    def __init__(self) -> None:
        self._filled = 0  # the arrivals in the open window
        self._open: dict[int, list[float]] = {}  # each input's columns in the open window
        self._keys: list[int] = []  # the inputs that occur in the full windows
        self._full = np.zeros((0, 0, _COLUMNS), np.float32)  # [inputs, windows from the oldest, columns]

    @property
    def earlier(self) -> int:
        """The number of windows that the latest is compared with."""
        count = self._full.shape[1] // 2
        return count if count >= _FEWEST_EARLIER else 0

    def add(self, count: int, rows: Sequence[Row | None] = (), links: Sequence[Iterable[int]] = ()) -> None:
        """Add arrivals, with the named features and the `link_type_input`s of each. Either may be empty."""
        start = 0
        while start < count:
            end = min(start + WINDOW - self._filled, count)
            for row in filter(None, rows[start:end]):
                self._add_row(row)
            for keys in links[start:end]:
                for key in keys:
                    (self._open.get(key) or self._opened(key))[0] += 1
            self._filled, start = self._filled + end - start, end
            if self._filled == WINDOW:
                self._close_window()

    def figures(self, keys: Iterable[int]) -> list[InputFigures]:
        """Return the figures of some inputs. They are None until there are enough arrivals."""
        found, absent = {}, InputFigures(None, None, None)
        if self._full.shape[1]:
            # The last row stands for an input that no window has.
            windows = np.concatenate([self._full, np.zeros((1, *self._full.shape[1:]))])
            missing = 1 - windows[:, :, :_BUCKETS].sum(axis=2) / WINDOW
            columns = [missing[:, -1]]
            if self.earlier:
                columns += [missing[:, : self.earlier].mean(axis=1), _drift_scores(windows, self.earlier)]
            rows = [InputFigures(*(*row, None, None)[:3]) for row in np.round(columns, 4).T.tolist()]
            found = dict(zip(self._keys, rows, strict=False))
            absent = rows[-1] if len(self._keys) < _MOST_INPUTS else absent
        return [found.get(key, absent) for key in keys]

    def state_dict(self) -> dict[str, np.ndarray]:
        return {
            "filled": np.array([self._filled]),
            "open_keys": np.array(list(self._open), np.int64),
            "open": np.array(list(self._open.values()), np.float64).reshape(-1, _COLUMNS),
            "keys": np.array(self._keys, np.int64),
            "full": self._full,
        }

    def load_state_dict(self, state: Mapping[str, np.ndarray]) -> None:
        """Resume from stored arrays. Raise `ValueError` if they don't fit together."""
        self._filled, self._keys, self._full = (
            int(state["filled"][0]),
            state["keys"].tolist(),
            state["full"].copy(),
        )
        self._open = dict(zip(state["open_keys"].tolist(), state["open"].tolist(), strict=True))
        shapes = self._full.shape[::2], state["open"].shape[1:]
        if not 0 <= self._filled < WINDOW or shapes != ((len(self._keys), _COLUMNS), (_COLUMNS,)):
            raise ValueError("the windows of the inputs don't fit together")

    def _opened(self, key: int) -> list[float]:
        columns = self._open[key] = [0.0] * _COLUMNS
        return columns

    def _add_row(self, row: Mapping[str, Any]) -> None:
        opened, log = self._open.get, math.log
        for name, value in row.items():
            if value is None:
                continue
            key, kind = feature_input(name), type(value)
            columns = opened(key) or self._opened(key)
            if kind is str and not is_text_key(name):
                columns[crc32(value.encode()) % _BUCKETS] += 1
                continue
            if kind is str or kind is list:
                bucket, size = 0, len(value)
            else:
                bucket, size = (1, value) if value > 0 else (2 if value else 0, -value)
            columns[bucket] += 1
            if size:
                logarithm = log(size)
                columns[_SIZED] += 1
                columns[_SUM] += logarithm
                columns[_SQUARES] += logarithm * logarithm

    def _close_window(self) -> None:
        """Make the open window the latest full one, and drop the oldest and the inputs that only it had."""
        kept, known = self._full[:, 1 - _WINDOWS :], set(self._keys)
        keys = (self._keys + [key for key in self._open if key not in known])[:_MOST_INPUTS]
        full = np.zeros((len(keys), kept.shape[1] + 1, _COLUMNS), np.float32)
        full[: len(kept), :-1] = kept
        for place, key in enumerate(keys):
            full[place, -1] = self._open.get(key, 0)
        occurring = full.any(axis=(1, 2))
        self._keys, self._full = np.array(keys, np.int64)[occurring].tolist(), full[occurring]
        self._filled, self._open = 0, {}


def _drift_scores(windows: np.ndarray, earlier: int) -> np.ndarray:
    """Return each input's score from its windows, [inputs, windows, columns], of which the first are the earlier."""
    compared = windows[:, [*range(earlier), -1]]
    chance = _CHANCE * math.sqrt(1 + math.pi / 2 / earlier)  # the median has an error of its own
    counts = compared[:, :, :_BUCKETS]
    counts = np.dstack([counts, counts.sum(axis=2)])
    # After Anscombe's transform, every share has about the same standard error.
    shares = 2 * np.arcsin(np.sqrt((counts + 3 / 8) / (WINDOW + 3 / 4)))
    by_chance = chance / math.sqrt(WINDOW)
    moves, usual, widest = _deviations(shares)
    of_shares = moves / np.maximum(_WANDERINGS * usual, by_chance)
    of_buckets = np.where(widest <= by_chance, of_shares, 0)[:, :-1].max(axis=1)

    sized = compared[:, :, _SIZED].clip(1)
    levels = compared[:, :, _SUM] / sized
    errors = np.sqrt((compared[:, :, _SQUARES] / sized - levels**2).clip(0) / sized)
    earlier_error, has_level = np.median(errors[:, :-1], axis=1), sized >= _FEWEST_VALUES
    had_level = has_level[:, :-1].mean(axis=1) >= _USUAL_SHARE
    moves, usual, widest = _deviations(levels)
    # A constant counts as unsteady, since it is often a cap or a period that the stream has yet to leave.
    steady = (widest <= chance * earlier_error) & (earlier_error > _ROUNDING_ERROR)
    least = np.where(steady, SMALLEST_JUMP, SMALLEST_UNSTEADY_JUMP)
    clear = np.max([least, _WANDERINGS * usual, chance * np.maximum(errors[:, -1], earlier_error)], axis=0)
    of_level = np.where(had_level & has_level[:, -1], moves / clear, 0)
    leaps = had_level & (widest > chance * earlier_error + _ROUNDING_ERROR)
    return np.max([of_shares[:, -1], np.where(leaps, 0, of_buckets), of_level], axis=0)


def _deviations(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return three distances from the median of all but the last value on axis 1: the last's, the usual, the widest."""
    distances = np.abs(values - np.median(values[:, :-1], axis=1, keepdims=True))
    return (
        distances[:, -1],
        np.quantile(distances[:, :-1], _USUAL_SHARE, axis=1),
        distances[:, :-1].max(axis=1),
    )
