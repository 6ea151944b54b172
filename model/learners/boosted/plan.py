"""Chooses which features and links the rows of one fit are made of.

A plan is made from a sample of the labelled nodes, so an input that none of them has is not read at all. Nor is one
that arriving nodes can't be relied on to have. A plan holds only JSON values, and is stored as it is.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.graph.columns import check_indices
from ocgl.model.graph.links import RELATIONS, NodeLinks
from ocgl.model.graph.revisions import feature_input, link_inputs
from ocgl.model.graph.timelines import Timelines
from ocgl.model.learners.boosted.routes import LEAST_NODES, routes_for
from ocgl.model.learners.boosted.visits import UNREAD
from ocgl.model.view import GraphView
from ocgl.schema.layout import FeatureLayout

# Each of these bounds the work for a node, and the size of a fit.
CACHED_NUMBERS = 256  # the first numeric columns, which the trees may read. The linear model reads all
_READ_NUMBERS = 128  # those of them that say most about the class
_COMPARED_NUMBERS = 12  # those that are compared with the earlier nodes' at each link
_END_NUMBERS = 8  # that are read of each link's other end
_MEASURED_NUMBERS = 32  # in the distance between two nodes
_RATIOS = 3  # the pairs of numbers whose ratio is read as a further number
_CATEGORIES = 32  # the categorical features that the trees read. The linear model reads all
_VALUES = 63  # the commonest values of each of those, which the trees can tell apart
QUANTILES = 32  # of each number, by which the linear model's terms cut it into ranges

# A sort of link counts as an input if the sample has one for this share of its nodes. Where ids begin with many
# different words, the rarer sorts come and go all the time, and each such change would start a fit.
_WATCHED_SHARE = 0.03
_LEAST_DISTINCT = 5  # values of a number, for its difference from a mean to say more than it does itself
# A ratio is read if its variance is below this share of what unrelated numbers would give.
_RATIO_VARIANCE = 0.8
_FARTHEST = 4.0  # spreads from the mean, so that one wild number doesn't make the whole distance
_FAMILIAR_NODES = 8  # entities in the sample, or one node in so many, for the trees to judge entities too


@dataclass(frozen=True)
class Plan:
    """What the rows and the linear model's terms are made of."""

    timed: bool  # whether the nodes' times count
    request_size: int  # as in `GraphView`
    inputs: list[int]  # those that the sample has, as in `graph/revisions.py`
    unread: list[int]  # those of them that are unreliable
    unread_columns: list[int]  # the numeric columns of the unread features
    # Each number that is read: a cached column that varies, and one to subtract from it or -1. On the asinh scale, a
    # difference is the log of a ratio. Ratios come first, and then the columns that say most about the class.
    numbers: list[list[int]]
    quantiles: list[list[float]]  # of each of those
    compared: list[int]  # places in `numbers`
    dates: list[int]  # places in `numbers`
    # The numbers by which the distance between two nodes is measured: a place in `numbers`, its mean and its scale.
    measured: list[list[float]]
    end_numbers: list[int]  # the cached columns that vary among the links' other ends
    categories: dict[str, list[str]]  # the commonest values of each category that the trees read
    termed: list[str]  # the categories, tags and texts that the linear model reads
    wide: bool  # whether there are numbers beyond the cached ones
    knows_entities: bool  # whether entities, such as cards, are among the labelled nodes
    routes: list[list[int]]  # as `find_visits` takes them
    groups: int  # of columns for links; the stream's follows them

    @property
    def all_groups(self) -> int:
        return self.groups + self.timed

    @cached_property
    def route_table(self) -> Ints:
        return np.array(self.routes, np.int64).reshape(-1, 4)

    @cached_property
    def number_columns(self) -> Ints:
        return np.array(self.numbers, np.int64).reshape(-1, 2)

    @cached_property
    def quantile_table(self) -> Floats:
        return np.array(self.quantiles, np.float32).reshape(len(self.numbers), QUANTILES - 1)

    @cached_property
    def codes(self) -> dict[str, dict[str, int]]:
        """For each category that the trees read, the number of each of its commonest values."""
        return {
            name: {value: code for code, value in enumerate(values)}
            for name, values in self.categories.items()
        }

    def points(self, numbers: Floats) -> Floats:
        """Return the `measured` ones among some nodes' numbers, scaled. A missing one counts as the mean."""
        places, means, scales = np.array(self.measured).T
        points = (numbers[:, places.astype(np.int64)] - means) / scales
        return np.nan_to_num(points).clip(-_FARTHEST, _FARTHEST).astype(np.float32, order="C")

    def check(self, cached_numbers: int) -> None:
        """Raise `ValueError` unless the indices of a stored plan are in range, which the kernels rely on."""
        check_indices(self.number_columns, cached_numbers, "a number's column")
        check_indices(self.number_columns[:, 0], cached_numbers, "a number's column", lowest=0)
        check_indices(self.route_table[:, 2], self.groups, "a link's group", lowest=0)
        check_indices(self.route_table[:, 3], RELATIONS, "a link's relation")


def planned(graph: GraphView, timelines: Timelines, sample: Ints) -> Plan:
    """Make the plan for a sample of labelled nodes."""
    layout, links = graph.layout, timelines.links_of(sample)
    inputs = {
        *map(feature_input, layout.names),
        *_common(link_inputs(links.relations, graph.sorts(links.others)), _WATCHED_SHARE * len(sample)),
    }
    unread = sorted(inputs.intersection(graph.unreliable_inputs()))
    unread_names = {name for name in layout.names if feature_input(name) in unread}
    unread_columns = _columns_of(layout, unread_names)
    sorts = readable_sorts(graph, links, unread)
    routes, groups = routes_for(graph, timelines, links, sorts)

    values = own_numbers(graph, sample)
    distinct = _varying(values, unread_columns)
    explained = _explained_variances(values[:, list(distinct)], graph.labels(sample))
    distinct = dict(
        list(distinct.items())[place] for place in np.argsort(-explained, kind="stable")[:_READ_NUMBERS]
    )
    smooth = [column for column, count in distinct.items() if count >= _LEAST_DISTINCT]
    numbers = _ratios(values, smooth) + [[column, -1] for column in distinct]
    values = selected(values, np.array(numbers, np.int64).reshape(-1, 2))
    dates = {layout.columns[name] for name, kind in layout.names.items() if kind == "date"}
    ends = np.unique(links.others[sorts > 0])
    ends = ends[np.argsort(graph.keys(ends))[: len(sample)]]

    names = {
        name for name, kind in layout.names.items() if kind in ("category", "tags", "text")
    } - unread_names
    rows = graph.named(sample) if names else []
    termed = sorted(names.intersection(name for row in rows for name in row))
    categories = [name for name in termed if layout.names[name] == "category"][:_CATEGORIES]
    fractions, entities = np.arange(1, QUANTILES) / QUANTILES, int(np.count_nonzero(~graph.arrived(sample)))
    return Plan(
        timed=timelines.timed,
        request_size=graph.request_size,
        inputs=sorted(inputs),
        unread=unread,
        unread_columns=unread_columns,
        numbers=numbers,
        quantiles=[np.nanquantile(column, fractions, method="lower").tolist() for column in values.T],
        compared=[place for place, (column, _) in enumerate(numbers) if column in smooth][:_COMPARED_NUMBERS],
        dates=[place for place, (column, less) in enumerate(numbers) if column in dates and less < 0],
        measured=_measured(values, graph.labels(sample)),
        end_numbers=list(_varying(own_numbers(graph, ends), unread_columns))[:_END_NUMBERS],
        categories={name: _commonest([row.get(name) for row in rows]) for name in categories},
        termed=termed,
        wide=layout.numeric > CACHED_NUMBERS or any(block.type == "vector" for block in layout.blocks),
        knows_entities=entities >= min(_FAMILIAR_NODES, len(sample) / _FAMILIAR_NODES),
        routes=routes,
        groups=groups,
    )


def readable_sorts(graph: GraphView, links: NodeLinks, unread: list[int]) -> Ints:
    """Return the sort of each link's other end, or `UNREAD` for a link that is among these inputs."""
    sorts = graph.sorts(links.others)
    return np.where(np.isin(link_inputs(links.relations, sorts), unread), UNREAD, sorts) if unread else sorts


def own_numbers(graph: GraphView, nodes: Ints) -> Floats:
    """Return the nodes' cached numbers, which are on an asinh scale, with NaN for a missing one."""
    table, slots = graph.table(nodes)
    values = table.numpy()[slots]
    values[slots == 0] = np.nan
    return values


@kernel
def selected(values: Floats, numbers: Ints) -> Floats:
    """Return the `Plan.numbers` of nodes that have these cached numbers."""
    result = np.empty((len(values), len(numbers)), np.float32)
    for row in range(len(values)):
        for place in range(len(numbers)):
            column, less = numbers[place, 0], numbers[place, 1]
            result[row, place] = values[row, column] - (values[row, less] if less >= 0 else np.float32(0))
    return result


def _common(values: Ints, least: float) -> list[int]:
    found, counts = np.unique(values, return_counts=True)
    return found[counts >= max(least, LEAST_NODES)].tolist()


def _commonest(values: list[object]) -> list[str]:
    counts = Counter(value for value in values if type(value) is str)
    ranked = sorted(counts, key=lambda value: (-counts[value], value))[:_VALUES]
    return [value for value in ranked if counts[value] >= LEAST_NODES]


def _columns_of(layout: FeatureLayout, names: set[str]) -> list[int]:
    """Return the columns of these features' numbers, wide vectors included."""
    columns = [column for name in names for column in layout.numeric_columns.get(name, ())]
    for block in layout.blocks:
        if block.type == "vector" and block.names[0] in names:
            columns += range(block.start, block.start + block.width)
    return sorted(columns)


def _varying(values: Floats, unread: list[int]) -> dict[int, int]:
    """Return the number of distinct values in each column that has several. Missing counts as a value."""
    present = np.flatnonzero(np.count_nonzero(~np.isnan(values), axis=0) >= LEAST_NODES).tolist()
    counts = {column: len(np.unique(values[:, column])) for column in sorted(set(present).difference(unread))}
    return {column: count for column, count in counts.items() if count > 1}


def _explained_variances(values: Floats, labels: Ints) -> np.ndarray:
    """Return the share of each column's variance that lies between the classes, less what chance alone would give.

    A missing value counts as a spread below the mean, since being missing may tell as much as a value.
    """
    sizes, shares = np.bincount(labels), np.zeros(values.shape[1])
    for place, column in enumerate(values.T.astype(float)):
        column = np.nan_to_num(column - np.nanmean(column), nan=-(np.nanstd(column) or 1))
        column -= column.mean()
        if variance := column.var():
            between = (np.bincount(labels, column) ** 2 / sizes.clip(1)).sum() / variance
            shares[place] = (between - np.count_nonzero(sizes)) / len(labels)
    return shares


def _ratios(values: Floats, columns: list[int]) -> list[list[int]]:
    """Return the pairs of these columns that go together most closely, such as a value and a quantity.

    Trees can't divide one number by another, and it is in such a ratio that an odd node stands out.
    """
    found = []
    for a, b in combinations(columns[:_COMPARED_NUMBERS], 2):
        both = values[:, [a, b]][~np.isnan(values[:, a] + values[:, b])].astype(float)
        if len(both) >= len(values) / 2 and both.var(0).all():
            found.append(((both[:, 0] - both[:, 1]).var() / both.var(0).sum(), a, b))
    return [[a, b] for share, a, b in sorted(found)[:_RATIOS] if 0 < share < _RATIO_VARIANCE]


def _measured(values: Floats, labels: Ints) -> list[list[float]]:
    """Return `Plan.measured`. A number counts for more in a distance the better it tells the classes apart.

    Its squared difference is weighed by the square root of its share in `_explained_variances`.
    """
    explained, found = _explained_variances(values, labels), []
    for place in np.argsort(-explained, kind="stable")[:_MEASURED_NUMBERS].tolist():
        column = values[:, place].astype(float)
        if explained[place] > 0 and (spread := np.nanstd(column)):
            found.append([place, float(np.nanmean(column)), float(spread / explained[place] ** 0.25)])
    return found
