"""The pipeline's feature store: what was known about each row's entities when that row arrived.

A row's columns come only from earlier rows, and from labels that had been sent before its request.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

import numba
import numpy as np
import pandas as pd

from benchmarks.tables.table import Table

HOUR, DAY = 3_600, 86_400
WINDOWS = (HOUR, DAY, 30 * DAY)
ENTITY_FADES = (0.97, 0.7)  # what an entity's earlier labels keep of their weight with each new one
STREAM_FADES = (0.999, 0.99, 0.9)  # the same for the whole stream's
MOVING_FADES = (0.5 ** (1 / 2), 0.5 ** (1 / 30))  # the moving averages have half-lives of 2 and 30 rows
PRIOR_LABELS = 2  # an entity's class shares are smoothed by this many labels with the stream's shares
# A table with so few numbers also gets their ratios, such as a price from value and quantity.
MOST_FOR_RATIOS = 3


@dataclass
class Columns:
    """The columns that trees read."""

    own: np.ndarray  # [rows, columns]: the categories' codes, and then the numbers
    categories: int
    common: list[np.ndarray]  # each [rows]
    by_class: list[np.ndarray]  # each [rows, classes]


@numba.njit
def running_sums(keys: np.ndarray, values: np.ndarray, fade: float) -> np.ndarray:
    """Returns the faded sums of the values so far, [events, columns], which start again with each new key."""
    sums = values.copy()
    for event in range(1, len(keys)):
        if keys[event] == keys[event - 1]:
            for column in range(sums.shape[1]):
                sums[event, column] += fade * sums[event - 1, column]
    return sums


class History:
    """Events by key, such as the labels of each card's orders, which each row reads as of its own arrival.

    Args:
        asked: The key that each row asks about, or -1 for none, [rows].
        keys: Each event's key, or -1 for none. The events are in the order in which they became known.
        known_from: The first row that knows each event.
        times: Each event's time.
    """

    def __init__(
        self, asked: np.ndarray, keys: np.ndarray, known_from: np.ndarray, times: np.ndarray
    ) -> None:
        self.order = np.argsort(keys, kind="stable")[np.count_nonzero(keys < 0) :]
        self.asked, self.keys, self.times = asked, keys[self.order], times[self.order]
        # Each row knows the events from `first` up to `end`, in this order.
        span = len(asked) + 1
        self.first = np.searchsorted(self.keys, asked)
        places = self.keys * span + known_from[self.order]
        self.end = np.searchsorted(places, asked * span + np.arange(len(asked)), "right")

    def sums(self, values: np.ndarray, fade: float = 1) -> np.ndarray:
        """Returns each row's sums of `values`, which are [events, columns], faded with each event."""
        return self._sums_before(self.end, values, fade)

    def sums_since(self, values: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Returns each row's sums over the events from its entry in `times` on."""
        # Complex numbers sort by their real part first.
        start = np.searchsorted(self.keys + 1j * self.times, self.asked + 1j * times)
        return self.sums(values) - self._sums_before(np.minimum(start, self.end), values, 1)

    def means(self, values: np.ndarray, fade: float = 1) -> np.ndarray:
        """Returns each row's means of the values that aren't NaN, or NaN where there are none."""
        weights = self.sums(np.isfinite(values), fade)
        return self.sums(np.nan_to_num(values), fade) / np.where(weights > 1e-6, weights, np.nan)

    def last_times(self) -> np.ndarray:
        """Returns the time of the last event that each row knows, or NaN."""
        return np.where(self.end > self.first, np.append(self.times, np.nan)[self.end - 1], np.nan)

    def _sums_before(self, ends: np.ndarray, values: np.ndarray, fade: float) -> np.ndarray:
        sums, any_before = np.zeros((len(ends), values.shape[1])), ends > self.first
        running = running_sums(self.keys, np.ascontiguousarray(values[self.order], float), float(fade))
        sums[any_before] = running[ends[any_before] - 1]
        return sums


def entity_keys(table: Table) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields, for each history of an entity, the key that each row reads and the key that it is counted under.

    They differ where two columns name one kind of entity: a rater also has a history of being rated.
    """
    for asking, counted in product(table.links, repeat=2):
        if table.links[asking] == table.links[counted]:
            yield tuple(
                pd.factorize(pd.concat([table.frame[asking], table.frame[counted]]))[0].reshape(2, -1)
            )


def pair_keys(table: Table) -> Iterator[np.ndarray]:
    """Yields, for each two link columns, a key for each row's pair of values."""
    for one, other in combinations(table.links, 2):
        yield pd.factorize(table.frame[one] + "\0" + table.frame[other])[0]


def neighbor_labels(table: Table, labels: np.ndarray) -> list[np.ndarray]:
    """Returns the known labels at the other ends of the edges that came with each row, by type and direction."""
    ids, counts = pd.Index(table.frame.id), []
    for (_, edges), (near, far) in product(
        table.edges.groupby("type"), [("source", "target"), ("target", "source")]
    ):
        rows, others = edges.row.to_numpy(), ids.get_indexer(edges[far])
        known = (ids.get_indexer(edges[near]) == rows) & (others >= 0) & (table.known_from[others] <= rows)
        counts.append(np.zeros((len(table), labels.max() + 1), np.float32))
        np.add.at(counts[-1], (rows[known], labels[others[known]]), 1)
    return counts


def columns(table: Table, labels: np.ndarray) -> Columns:
    """Returns each row's own columns and counters. `labels` has each row's class number, or -1."""
    features, times, sent = table.frame[table.features], table.frame.time.to_numpy(float), table.label_order
    numbers = features.select_dtypes(["number", "bool"])
    codes = [pd.factorize(features[name])[0] for name in features if name not in numbers]
    own = np.column_stack([*codes, numbers.to_numpy(float)])
    scaled, common = np.arcsinh(numbers.to_numpy(float)), []
    if scaled.shape[1] <= MOST_FOR_RATIOS:
        common += [one - other for one, other in combinations(scaled.T, 2)]
        scaled = np.column_stack([scaled, *common])
    one_hot, ones = np.eye(labels.max() + 1)[labels[sent]], np.ones((len(table), 1))

    def histories(asked: np.ndarray, keys: np.ndarray) -> tuple[History, History]:
        return (
            History(asked, keys, np.arange(len(table)) + 1, times),
            History(asked, keys[sent], table.known_from[sent], table.frame.label_time.to_numpy(float)[sent]),
        )

    stream = histories(*np.zeros((2, len(table)), int))
    totals = stream[1].sums(one_hot)
    prior = totals / totals.sum(1, keepdims=True).clip(1)
    by_class = [prior.astype(np.float32)]

    def add_shares(counts: np.ndarray) -> None:
        shares = (counts + PRIOR_LABELS * prior) / (counts.sum(1, keepdims=True) + PRIOR_LABELS)
        by_class.append(shares.astype(np.float32))

    def add_totals(rows: History, labelled: History) -> None:
        add_shares(counts := labelled.sums(one_hot))
        common.extend([rows.sums(ones)[:, 0], counts.sum(1)])

    def add_recent(rows: History, labelled: History, fades: tuple[float, ...]) -> None:
        common.append(times - rows.last_times())
        for fade in fades:
            add_shares(labelled.sums(one_hot, fade))
        for window in WINDOWS:
            common.append(rows.sums_since(ones, times - window)[:, 0])
            add_shares(labelled.sums_since(one_hot, times - window))

    for asked, keys in entity_keys(table):
        add_totals(*(entity := histories(asked, keys)))
        mean = entity[0].means(scaled)
        spread = np.sqrt((entity[0].means(scaled**2) - mean**2).clip(0))
        common += [*(scaled - mean).T, *((scaled - mean) / (spread + 0.1)).T]
        if table.timed:
            add_recent(*entity, ENTITY_FADES)
    for keys in pair_keys(table):
        add_totals(*histories(keys, keys))
    if table.timed:
        add_recent(*stream, STREAM_FADES)
        common += [times % DAY, times // DAY % 7]
        common += [column for fade in MOVING_FADES for column in (scaled - stream[0].means(scaled, fade)).T]
    for counts in neighbor_labels(table, labels):
        common.append(counts.sum(1))
        add_shares(counts)
    return Columns(own, len(codes), common, by_class)
