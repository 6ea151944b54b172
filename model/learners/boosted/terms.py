"""Turns a node into the hashed *terms* that the linear model reads, each with a value.

| Source | Terms |
|---|---|
| Values | Each category and tag, each number's rank, and the range into which it falls |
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
from ocgl.model.learners.boosted.plan import QUANTILES, Plan
from ocgl.model.learners.boosted.visits import WINDOWS, Moment, latest_labels, weight_in_window
from ocgl.model.view import GraphView
from ocgl.schema.features import Row
from ocgl.schema.values import is_text_key

SOURCES = 6
VALUES, LINKS, PAIRS, TILES, TEXT, HINTS = range(SOURCES)
# The length of all terms of one sort together, which sets how fast they are learned. That of a category, a set of tags
# or a group of links is 1. These were chosen on the first halves of fourteen tables, and matter little within a
# factor of two.
_TEXT_LENGTH, _NUMBERS_LENGTH, _TILES_LENGTH, _HINTS_LENGTH = 3.0, 2.0, 2.0, 0.7

_RANKS_PER_RANGE = 4  # so a number has eight ranges
# Only the first numbers make tiles, or a term for being missing. The others would add more noise than sense.
LEADING_NUMBERS = 24
_GRIDS = 48  # or fewer, where there are only a few numbers to combine
_MOST_DIMENSIONS = 5  # of a grid
# A cell's width lies between these, plus one for each dimension, so that no cell is too empty.
_CELL_RANKS = 6, 14
PAIRED = 12  # categories and links whose pairs are terms; their number grows with its square
_COUNTED_PAIRS = 28  # which `LabelCounts` gets: those of the first eight
_LATEST = 6  # labels of each history that are hints
# Each group has a kind of hint for the other end's label, one for its latest labels, and one for each window.
HINT_KINDS = 2 + len(WINDOWS)
_LEAST_WEIGHT = 0.1  # in a window, for a label to make a hint
# A wide vector's values are cut at this many times their geometric mean, so that none takes the whole length.
_OUTLIER_RATIO = 8
_SIGNED = 2**63  # turns an unsigned hash into an int64

# `hinted` is the class that a hint names, or -1, and `shared` the hash of the weight that it then adds to that class.
TERM = np.dtype(
    [
        ("hash", np.int64),
        ("shared", np.int64),
        ("value", np.float32),
        ("source", np.int16),
        ("hinted", np.int16),
    ]
)
Matrix = tuple[Ints, Ints, Floats]  # the starts, hashes and values of compressed rows


class Terms(NamedTuple):
    """Some nodes' terms as compressed rows."""

    starts: Ints  # [nodes + 1]
    entries: np.ndarray  # of the type `TERM`
    counted: Ints  # [nodes, keys]: the hashes of the categories and of the first pairs; 0 for none


class _Features(NamedTuple):
    """Some nodes' own features, as the kernel takes them."""

    # The terms of texts, tags and wide vectors are ready. They are several matrices, whose entries are joined.
    starts: Ints  # [matrices, nodes + 1], each counted from its matrix's first entry
    sources: Ints  # [matrices]
    hashes: Ints
    values: Floats
    categories: Ints  # [nodes, `Plan.categories`]: the hashes of their values; 0 for a missing one
    numbers: Floats
    quantiles: Floats
    grids: Ints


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
    categories = np.empty((count, len(plan.categories)), np.int64)
    for place, name in enumerate(plan.categories):
        categories[:, place] = [_hash(f"{name}\0{value}") if (value := row.get(name)) else 0 for row in rows]
    ready = [
        (TEXT, _texts(name, rows)) if is_text_key(name) else (VALUES, _tags(name, rows))
        for name in plan.termed
        if name not in plan.categories
    ]
    if plan.wide:
        ready.append((TEXT, wide_terms(graph, plan, moment.nodes)))
    features = _Features(
        starts=np.array([matrix[0] for _, matrix in ready], np.int64).reshape(len(ready), count + 1),
        sources=np.array([source for source, _ in ready], np.int64),
        hashes=np.concatenate([np.empty(0, np.int64), *(matrix[1] for _, matrix in ready)]),
        values=np.concatenate([np.empty(0, np.float32), *(matrix[2] for _, matrix in ready)]),
        categories=categories,
        numbers=numbers,
        quantiles=plan.quantile_table,
        grids=grids_for(min(len(plan.numbers), LEADING_NUMBERS)),
    )
    keys = graph.keys(visits["other"])
    return Terms(*_all_terms(moment.nodes, features, visits, keys, plan.groups, labels, plan.timed))


def _hash(text: str) -> int:
    return xxh3_64_intdigest(text.encode()) - _SIGNED


def _texts(name: str, rows: list[Row]) -> Matrix:
    starts, hashes, values = text_terms([row.get(name) or "" for row in rows])
    return starts, hashes + _hash(name), values * np.float32(_TEXT_LENGTH)


def _tags(name: str, rows: list[Row]) -> Matrix:
    """Return the terms of sets of tags, each at unit length. A category counts as a set of one."""
    sets = [value if type(value := row.get(name, [])) is list else [value] for row in rows]
    sizes = np.array(list(map(len, sets)), np.int64)
    hashes = np.array([_hash(f"{name}\0{tag}") for tags in sets for tag in tags], np.int64)
    return np.append(0, sizes.cumsum()), hashes, (sizes.repeat(sizes) ** -0.5).astype(np.float32)


def wide_terms(graph: GraphView, plan: Plan, nodes: Ints) -> Matrix:
    """Return the terms of feature vectors, with each value x as sign(x)·log(1 + |x|), scaled as a text is."""
    vectors = graph.features(nodes)
    values = np.where(np.isin(vectors.columns, plan.unread_columns), np.float32(0), vectors.values)
    scaled = np.nan_to_num(np.sign(values) * np.log1p(np.abs(values)), posinf=0, neginf=0)
    kept = np.flatnonzero(scaled)
    starts, scaled = np.searchsorted(kept, vectors.starts), scaled[kept].astype(np.float64)
    owners = np.arange(len(starts) - 1).repeat(np.diff(starts))
    usual = np.exp(np.bincount(owners, np.log(np.abs(scaled)))[owners] / np.diff(starts)[owners])
    scaled = scaled.clip(-_OUTLIER_RATIO * usual, _OUTLIER_RATIO * usual)
    lengths = np.sqrt(np.bincount(owners, scaled**2))
    return starts, vectors.columns[kept], (_TEXT_LENGTH * scaled / lengths[owners]).astype(np.float32)


@cache
def grids_for(numbers: int) -> Ints:
    """Return [grids, dimensions, 3]: the number that each cuts (-1: none), its cells' width, and their offset."""
    rng = np.random.default_rng(0)
    grids = np.full((min(_GRIDS, 2 * numbers * (numbers - 1)), _MOST_DIMENSIONS, 3), -1)
    for grid in grids:
        used = rng.choice(numbers, min(int(rng.integers(2, _MOST_DIMENSIONS + 1)), numbers), replace=False)
        widths = rng.integers(*_CELL_RANKS, len(used)) + len(used)
        grid[: len(used)] = np.column_stack([used, widths, rng.integers(widths)])
    return grids


@kernel
def mixed(a: int, b: int) -> int:
    """Return a hash of two numbers."""
    x = (np.uint64(a) ^ (np.uint64(a) >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(b)
    return np.int64((x ^ (x >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9))  # type: ignore[return-value]


# Each of the next kernels writes terms into `entries` from place n on, and returns the place after its last.


@kernel
def _put(entries: np.ndarray, n: int, source: int, key: int, value: float) -> int:
    term = entries[n]
    term.hash, term.value, term.source, term.hinted = mixed(key, source), value, source, -1
    return n + 1


@kernel
def _put_hint(entries: np.ndarray, n: int, kind: int, hinted: int, value: float) -> int:
    _put(entries, n, HINTS, mixed(kind, hinted), value)
    entries[n].hinted, entries[n].shared = hinted, mixed(kind, -1)
    return n + 1


@kernel
def _put_numbers(
    entries: np.ndarray, n: int, numbers: Floats, quantiles: Floats, grids: Ints, ranks: Ints
) -> int:
    """Write the terms of one node's numbers. A rank counts the quantiles below a number, and half of its ties."""
    count = 0
    for column, number in enumerate(numbers):
        count += column < LEADING_NUMBERS or not np.isnan(number)
    for column, number in enumerate(numbers):
        if column >= LEADING_NUMBERS and np.isnan(number):
            continue
        twice, value = 0, _NUMBERS_LENGTH / np.sqrt(count)
        for i in range(quantiles.shape[1]):
            twice += int(number > quantiles[column, i]) + int(number >= quantiles[column, i])
        rank = ranks[column] = -QUANTILES if np.isnan(number) else twice // 2
        n = _put(entries, n, VALUES, mixed(column, rank // _RANKS_PER_RANGE), value)
        if rank >= 0:  # from -2 to 2, which has about unit variance
            n = _put(entries, n, VALUES, mixed(column, QUANTILES), value * (4 * rank / QUANTILES - 2))
    for grid in range(len(grids)):
        cell = grid
        for i in range(_MOST_DIMENSIONS):
            if grids[grid, i, 0] >= 0:  # unsigned 32-bit numbers divide fastest
                shifted = np.uint32(ranks[grids[grid, i, 0]] + grids[grid, i, 2] + QUANTILES)
                cell = cell * QUANTILES + int(shifted // np.uint32(grids[grid, i, 1]))
        n = _put(entries, n, TILES, mixed(grid, cell), _TILES_LENGTH / np.sqrt(len(grids)))
    return n


@kernel
def _put_history(
    entries: np.ndarray, n: int, kind: int, classes: Ints, ages: np.ndarray, value: float, timed: bool
) -> int:
    """Write the hints for a history's latest labels, given their classes and ages: one of each kind for a class."""
    for i, hinted in enumerate(classes):
        earlier = count = 0
        for j, other in enumerate(classes):
            earlier, count = earlier + (other == hinted and j < i), count + (other == hinted)
        if earlier:
            continue
        n = _put_hint(entries, n, kind, hinted, value * count)
        for number in range(len(WINDOWS) if timed else 0):
            weight = 0.0
            for j in range(i, len(classes)):
                weight += weight_in_window(ages[j], WINDOWS[number]) * (classes[j] == hinted)
            if weight > _LEAST_WEIGHT:
                n = _put_hint(entries, n, kind + 1 + number, hinted, value * weight)
    return n


@kernel
def _put_pairs(entries: np.ndarray, n: int, keys: Ints, counted: Ints) -> int:
    """Write the terms for the pairs of one node's keys, of which 0 is none, and the first ones' hashes to `counted`."""
    column = 0
    for a in range(len(keys)):
        for b in range(a):
            if keys[a] and keys[b]:
                n = _put(entries, n, PAIRS, mixed(keys[a], keys[b]), 1 / np.sqrt(len(keys)))
                if column < len(counted):
                    counted[column] = entries[n - 1].hash
            column += 1
    return n


@kernel
def _all_terms(
    nodes: Ints,
    features: _Features,
    visits: np.ndarray,
    keys: Ints,
    groups: int,
    labels: Timeline,
    timed: bool,
) -> tuple[Ints, np.ndarray, Ints]:
    """Return the parts of `Terms`. `keys` has the hash of the id at each visit's other end."""
    categories, numbers = features.categories.shape[1], features.numbers.shape[1]
    paired = min(groups + categories, PAIRED)
    pairs = paired * (paired - 1) // 2
    most = len(features.hashes) + len(visits) * (2 + _LATEST * HINT_KINDS)
    most += len(nodes) * (1 + categories + pairs + 2 * numbers + len(features.grids))
    starts, entries = np.zeros(len(nodes) + 1, np.int64), np.empty(most, TERM)
    counted = np.zeros((len(nodes), categories + min(pairs, _COUNTED_PAIRS)), np.int64)
    single_keys, sizes = np.empty(groups + categories, np.int64), np.empty(groups + 1, np.int64)
    ranks, latest, ages = np.empty(numbers, np.int64), np.empty(_LATEST, np.int64), np.empty(_LATEST)
    n = first = 0
    for row, node in enumerate(nodes):
        n, base = _put(entries, n, VALUES, 0, 1.0), 0  # the intercept
        for part, source in enumerate(features.sources):
            for entry in range(base + features.starts[part, row], base + features.starts[part, row + 1]):
                n = _put(entries, n, source, features.hashes[entry], features.values[entry])
            base += features.starts[part, -1]
        n = _put_numbers(entries, n, features.numbers[row], features.quantiles, features.grids, ranks)
        for column, key in enumerate(features.categories[row]):
            counted[row, column] = single_keys[groups + column] = key
            n = _put(entries, n, VALUES, key, 1.0) if key else n

        end, sizes[:], single_keys[:groups] = first, 0, 0
        while end < len(visits) and visits[end].row == row:
            sizes[visits[end].group] += 1
            end += 1
        for place in range(first, end):
            visit = visits[place]
            size, kind = sizes[visit.group], HINT_KINDS * visit.group
            if visit.direct and visit.other != STREAM:
                key = mixed(keys[place], visit.group)
                n = _put(entries, n, LINKS, key, 1 / np.sqrt(size))
                single_keys[visit.group] = key if size == 1 else 0
            if visit.other_class >= 0:
                n = _put_hint(entries, n, kind, visit.other_class, _HINTS_LENGTH / size)
            found = latest_labels(visit, node, labels, latest, ages)
            value = _HINTS_LENGTH / (size * (found + 1))
            n = _put_history(entries, n, kind + 1, latest[:found], ages, value, timed)
        first = end
        n = starts[row + 1] = _put_pairs(entries, n, single_keys[:paired], counted[row, categories:])
    return starts, entries[:n], counted
