"""Turns a node into the hashed *terms* that the linear model reads, each with a value.

| Source | Terms |
|---|---|
| Values | Each category and tag, and the range into which each number falls |
| Links | The id at the other end of each link |
| Pairs | Each two of the categories and links, which tells a card on its usual device from one on another |
| Tiles | The cells that the numbers fall into in random coarse grids (tile coding), for their interactions |
| Text | Words, pairs of words and letter n-grams, and the values of wide vectors |
| Hints | The label at the other end of each link, and the latest labels in its history |

A hint also names a class, whose score it raises by a weight that all classes share. So a new class is found through
its nodes' links from its first label on.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.features.text import text_terms
from ocgl.model.graph.timelines import STREAM, Timeline
from ocgl.model.learners.boosted import knobs as K
from ocgl.model.learners.boosted.histories import WINDOWS, Moment, latest_labels, weight_in_window
from ocgl.model.learners.boosted.plan import QUANTILES, Plan
from ocgl.model.view import GraphView
from ocgl.schema.features import Row
from ocgl.schema.values import is_text_key

SOURCES = 6
_VALUES, _LINKS, _PAIRS, _TILES, _TEXT, _HINTS = range(SOURCES)
_PAIRED = 12  # categories and links whose pairs are terms; their number grows with its square
_COUNTED_PAIRS = 28  # those of the first eight
_LATEST = 6  # labels of each history that are hints
_HINT_KINDS = 2 + len(
    WINDOWS
)  # for each group: the other end's label, its latest labels, and those in each window
_LEAST_WEIGHT = 0.1  # in a window, for a label to make a term
_SIGNED = 2**63  # turns an unsigned hash into an int64

Matrix = tuple[Ints, Ints, Floats]  # the starts, hashes and values of compressed rows


class Terms(NamedTuple):
    """Some nodes' terms as compressed rows."""

    starts: Ints  # [nodes + 1]
    hashes: Ints
    values: Floats
    sources: Ints
    hinted: Ints  # the class that a hint names, or -1. A hint's weight for that class has the hash `shared`
    shared: Ints
    counted: (
        Ints  # [nodes, keys]: the hashes of the categories and the first pairs, for `LabelCounts`; 0 for none
    )


def terms_of(
    graph: GraphView,
    plan: Plan,
    moment: Moment,
    visits: np.ndarray,
    labels: Timeline,
    numbers: Floats,
    rows: list[Row],
) -> Terms:
    """Return the terms of some nodes, given their visits, their `plan.numbers` and their named features."""
    count = len(moment.nodes)
    levels = np.zeros((count, len(plan.categories)), np.int64)
    parts = [(_TEXT, _empty(count))]
    for name in plan.termed:
        found = [row.get(name) for row in rows]
        if is_text_key(name):
            starts, hashes, values = text_terms([text or "" for text in found])
            parts.append((_TEXT, (starts, hashes + _hash(name), values * np.float32(K.text))))
        elif name in plan.categories:
            place = list(plan.categories).index(name)
            levels[:, place] = [_hash(f"{name}\0{value}") if type(value) is str else 0 for value in found]
        else:
            parts.append((_VALUES, _tags(name, found)))
    if plan.wide:
        vectors = graph.features(moment.nodes)
        read = np.where(np.isin(vectors.columns, plan.unread_columns), np.float32(0), vectors.values)
        parts.append((_TEXT, _wide(vectors.starts, vectors.columns, read, K.text)))
    starts, hashes, values = (
        np.concatenate(each) for each in zip(*(matrix for _, matrix in parts), strict=True)
    )
    given = starts.reshape(len(parts), -1), np.array([source for source, _ in parts]), hashes, values
    ranks = _ranks(numbers, plan.quantile_table)
    keys = graph.keys(visits["other"])
    scales = np.array([K.values, K.links, K.pairs, K.tiles, K.hints, K.ranges])
    return _joined(
        moment,
        given,
        levels,
        ranks,
        _grids(len(plan.numbers)),
        visits,
        keys,
        plan.groups,
        labels,
        scales,
        plan.timed,
    )


def _hash(text: str) -> int:
    return xxh3_64_intdigest(text.encode()) - _SIGNED


def _empty(count: int) -> Matrix:
    return np.zeros(count + 1, np.int64), np.empty(0, np.int64), np.empty(0, np.float32)


def _tags(name: str, found: list[object]) -> Matrix:
    """Return the terms of sets of tags, each at unit length. A category counts as a set of one."""
    sets = [value if type(value) is list else [value] * (type(value) is str) for value in found]
    sizes = np.array(list(map(len, sets)), np.int64)
    hashes = np.array([_hash(f"{name}\0{tag}") for tags in sets for tag in tags], np.int64)
    return np.append(0, sizes.cumsum()), hashes, (sizes.repeat(sizes) ** -0.5).astype(np.float32)


@cache
def _grids(numbers: int) -> Ints:
    """Return [grids, dimensions, 3]: which number each dimension cuts, its cells' width in ranks, and their offset."""
    rng = np.random.default_rng(0)
    count = min(K.grids, 4 * (numbers - 1) ** 2) if numbers else 0
    grids = np.zeros((count, K.dims, 3), np.int64)
    grids[:, :, 1] = 2 * QUANTILES  # a dimension that cuts nothing
    for grid in grids:
        used = rng.choice(numbers, min(int(rng.integers(2, K.dims + 1)), numbers), replace=False)
        widths = rng.integers(K.wlo, K.whi, len(used)) + len(used)
        grid[: len(used)] = np.column_stack([used, widths, rng.integers(widths)])
    return grids


@kernel
def _mixed(a: int, b: int) -> int:
    """Return a hash of two numbers."""
    x = (np.uint64(a) ^ (np.uint64(a) >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(b)
    return np.int64((x ^ (x >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9))  # type: ignore[return-value]


@kernel
def _ranks(numbers: Floats, quantiles: Floats) -> Ints:
    """Return how many of its quantiles each number is above, counting ties half. A missing one gets -`QUANTILES`."""
    ranks = np.empty(numbers.shape, np.int64)
    for row in range(len(numbers)):
        for column, value in enumerate(numbers[row]):
            twice = 0
            for quantile in quantiles[column]:
                twice += int(value > quantile) + int(value >= quantile)
            ranks[row, column] = -QUANTILES if np.isnan(value) else twice // 2
    return ranks


@kernel
def _wide(starts: Ints, columns: Ints, values: Floats, length: float) -> Matrix:
    """Return feature vectors with each value x as sign(x)·log(1 + |x|), and each vector at this length."""
    scaled = np.nan_to_num(np.sign(values) * np.log1p(np.abs(values)))
    for row in range(len(starts) - 1):
        own = scaled[starts[row] : starts[row + 1]]
        own *= length / max(np.sqrt((own * own).sum()), 1e-30)
    kept = np.flatnonzero(scaled)
    return np.searchsorted(kept, starts), columns[kept], scaled[kept]


@kernel
def _put(terms: Terms, n: int, source: int, key: int, value: float) -> int:
    terms.hashes[n], terms.values[n], terms.sources[n], terms.hinted[n] = (
        _mixed(key, source),
        value,
        source,
        -1,
    )
    return n + 1


@kernel
def _put_hint(terms: Terms, n: int, kind: int, hinted: int, value: float) -> int:
    _put(terms, n, _HINTS, _mixed(kind, hinted), value)
    terms.hinted[n], terms.shared[n] = hinted, _mixed(kind, -1)
    return n + 1


@kernel
def _joined(
    moment: Moment,
    given: tuple[Ints, Ints, Ints, Floats],
    levels: Ints,
    ranks: Ints,
    grids: Ints,
    visits: np.ndarray,
    keys: Ints,
    groups: int,
    labels: Timeline,
    scales: np.ndarray,
    timed: bool,
) -> Terms:
    """Put together the terms that are `given` as joined matrices, and those of the categories, numbers and visits."""
    part_starts, part_sources, hashes, values = given
    count, numbers = ranks.shape
    most = len(hashes) + len(visits) * (2 + _LATEST * _HINT_KINDS)
    most += count * (1 + levels.shape[1] + _PAIRED**2 // 2 + 2 * numbers + len(grids))
    empty, width = np.empty(most, np.int64), min(levels.shape[1] + groups, _PAIRED)
    counted = np.zeros((count, levels.shape[1] + min(width * (width - 1) // 2, _COUNTED_PAIRS)), np.int64)
    terms = Terms(
        np.zeros(count + 1, np.int64),
        empty,
        np.empty(most, np.float32),
        empty.copy(),
        empty.copy(),
        empty.copy(),
        counted,
    )
    paired, latest = np.empty(levels.shape[1] + groups, np.int64), np.empty(_LATEST, np.int64)
    sizes, ages = np.empty(groups + 1, np.int64), np.empty(_LATEST)
    n = first = 0
    for row in range(count):
        n = _put(terms, n, _VALUES, 0, 1.0)
        base = 0
        for part, starts in enumerate(part_starts):
            for entry in range(base + starts[row], base + starts[row + 1]):
                n = _put(terms, n, part_sources[part], hashes[entry], values[entry])
            base += starts[-1]

        for column, rank in enumerate(ranks[row]):
            value = scales[5] / np.sqrt(numbers)
            n = _put(terms, n, _VALUES, _mixed(column, rank // 4), value)
            if rank >= 0:
                n = _put(terms, n, _VALUES, _mixed(column, QUANTILES), value * (4 * rank / QUANTILES - 2))
        for place, grid in enumerate(grids):
            cell = place
            for column, cell_width, offset in grid:
                cell = _mixed(cell, (ranks[row, column] + offset) // cell_width)
            n = _put(terms, n, _TILES, cell, scales[3] / np.sqrt(len(grids)))

        end, sizes[:] = first, 0
        while end < len(visits) and visits[end].row == row:
            sizes[visits[end].group] += 1
            end += 1
        paired[:groups], paired[groups:] = 0, levels[row]
        for place in range(first, end):
            visit = visits[place]
            size = sizes[visit.group]
            if visit.direct and visit.other != STREAM:
                key = _mixed(keys[place], visit.group)
                n = _put(terms, n, _LINKS, key, scales[1] / np.sqrt(size))
                paired[visit.group] = key if size == 1 else 0
            kind = _HINT_KINDS * visit.group
            if visit.other_class >= 0:
                n = _put_hint(terms, n, kind, visit.other_class, scales[4] / size)
            found = latest_labels(visit, moment.nodes[row], labels, latest, ages)
            for i in range(found):
                value = scales[4] / (size * (found + 1))
                n = _put_hint(terms, n, kind + 1, latest[i], value)
                for number, window in enumerate(WINDOWS):
                    weight = weight_in_window(ages[i], window) if timed else 0.0
                    if weight > _LEAST_WEIGHT:
                        n = _put_hint(terms, n, kind + 2 + number, latest[i], value * weight)
        first = end

        for column, level in enumerate(levels[row]):
            counted[row, column] = level
            if level:
                n = _put(terms, n, _VALUES, level, scales[0])
        column = levels.shape[1]
        for a in range(width):
            for b in range(a):
                if paired[a] and paired[b]:
                    n = _put(terms, n, _PAIRS, _mixed(paired[a], paired[b]), scales[2] / np.sqrt(width))
                    if column < counted.shape[1]:
                        counted[row, column] = terms.hashes[n - 1]
                column += 1
        terms.starts[row + 1] = n
    return terms
