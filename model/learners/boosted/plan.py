"""Chooses which features and links the rows of one fit are made of.

A plan is made from a sample of the labelled nodes, so an input that none of them has is not read at all. It holds
only JSON values, and is stored as it is.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from ocgl.model.arrays import Floats, Ints
from ocgl.model.graph.columns import check_indices
from ocgl.model.graph.links import UNTYPED, NodeLinks
from ocgl.model.graph.timelines import Timelines, relations_at
from ocgl.model.learners.boosted import knobs as K
from ocgl.model.learners.boosted.histories import ANY
from ocgl.model.view import GraphView

# Each of these bounds the work for a node, and the size of a fit.
CACHED_NUMBERS = 256  # the first numeric columns, which the trees may read. The linear model reads all
_COMPARED_NUMBERS = 12  # those of them that are compared with the earlier nodes' at each link
_CATEGORIES = 32  # the categorical features that the trees read. The linear model reads all
_VALUES = 63  # the commonest values of each of those, which the trees can tell apart
_GROUPS = 16  # of columns for links

_MEASURED_NUMBERS = 32
_RATIOS, _RATIO_VARIANCE = 3, 0.8
_FAMILIAR_NODES = 8  # entities in the sample, or one node in so many, for the trees to judge entities too
_FARTHEST = 4.0  # spreads from the mean, so that one wild number does not make the whole distance
_LEAST_NODES = 3  # in the sample that have a category's value or a sort of link; fewer could teach nothing
_LEAST_DISTINCT = 5  # values of a number, for its difference from a mean to say more than it does itself
_OTHER_ROLE_SHARE = 0.2  # of a group's other ends that have another relation, for that history to be read too
_RELATIONS = 2 * 33  # two directions of 32 types, and the untyped edges
QUANTILES = 32  # of each number, by which the linear model's terms cut it into ranges

_ARRIVED, UNREAD = 0, -2  # sorts of other ends (see `sorts_of`)


@dataclass(frozen=True)
class Plan:
    """What the rows and the linear model's terms are made of."""

    timed: bool  # whether the nodes' times count
    # Each number that is read: a cached column that varies, and one to subtract from it or -1. On the asinh scale, a
    # difference is the log of a ratio.
    numbers: list[list[int]]
    quantiles: list[list[float]]  # of each of those
    compared: list[int]  # places in `numbers`
    measured: list[
        list[float]
    ]  # for the distances between nodes: a place in `numbers`, its mean and its spread
    dates: list[int]  # places in `numbers`
    categories: dict[str, list[str]]  # the commonest values of each category that the trees read
    termed: list[str]  # the categories, tags and texts that the linear model reads
    wide: bool  # whether there are numbers beyond the cached ones
    knows_entities: bool  # whether entities, such as cards, are among the labelled nodes
    routes: list[list[int]]  # as `histories.find_visits` takes them
    groups: int  # for links; the stream's follows them

    @property
    def all_groups(self) -> int:
        return self.groups + self.timed

    def check(self, cached_numbers: int) -> None:
        """Raise `ValueError` unless the indices of a stored plan are in range, which the kernels rely on."""
        check_indices(self.number_columns, cached_numbers, "a number's column")
        check_indices(self.number_columns[:, 0], cached_numbers, "a number's column", lowest=0)
        check_indices(self.route_table[:, 2], self.groups, "a link's group", lowest=0)
        check_indices(self.route_table[:, 3], _RELATIONS, "a link's relation")

    def points(self, numbers: Floats) -> Floats:
        """Return the `measured` ones among nodes' numbers, standardised. A missing one counts as the mean."""
        places, means, spreads = self._measures
        points = (numbers[:, places.astype(np.int64)] - means) / spreads
        return np.nan_to_num(points).clip(-_FARTHEST, _FARTHEST).astype(np.float32, order="C")

    @cached_property
    def _measures(self) -> np.ndarray:
        return np.array(self.measured).T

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


def sorts_of(graph: GraphView, links: NodeLinks) -> Ints:
    """Return the *sort* of each link's other end, which tells untyped edges to cards from those to devices.

    It is 0 for a node that arrived, and otherwise one more than the hash of its id's prefix.
    """
    return np.where(graph.arrived(links.others), _ARRIVED, 1 + graph.prefixes(links.others))


def planned(graph: GraphView, timelines: Timelines, sample: Ints) -> Plan:
    """Make the plan for a sample of labelled nodes."""
    layout = graph.layout
    values = own_numbers(graph, sample)
    distinct = [len(np.unique(column[~np.isnan(column)])) for column in values.T]
    varying = [
        column
        for column, count in enumerate(distinct)
        if count + (count and np.isnan(values[:, column]).any()) > 1
    ]
    numbers = _ratios(values, [column for column in varying if distinct[column] >= _LEAST_DISTINCT])
    compared = list(range(len(numbers)))
    compared += [
        len(numbers) + place for place, column in enumerate(varying) if distinct[column] >= _LEAST_DISTINCT
    ]
    numbers += [[column, -1] for column in varying]
    values = selected(values, np.array(numbers, np.int64).reshape(-1, 2))
    fractions = np.arange(1, QUANTILES) / QUANTILES
    dates = {layout.columns[name] for name, kind in layout.names.items() if kind == "date"}

    names = [name for name, kind in layout.names.items() if kind in ("category", "tags", "text")]
    rows = graph.named(sample) if names else []
    termed = sorted(set(names).intersection(name for row in rows for name in row))
    categories = {}
    for name in [name for name in termed if layout.names[name] == "category"][:_CATEGORIES]:
        counts = Counter(row[name] for row in rows if type(row.get(name)) is str)
        commonest = sorted(counts, key=lambda value: (-counts[value], value))[:_VALUES]
        categories[name] = [value for value in commonest if counts[value] >= _LEAST_NODES]

    routes, groups = _routes(graph, timelines, sample)
    return Plan(
        timed=timelines.timed,
        numbers=numbers,
        quantiles=[np.nanquantile(column, fractions, method="lower").tolist() for column in values.T],
        compared=compared[:_COMPARED_NUMBERS],
        measured=_measured(values, graph.labels(sample)),
        dates=[place for place, (column, less) in enumerate(numbers) if column in dates and less < 0],
        categories=categories,
        termed=termed,
        wide=layout.numeric > CACHED_NUMBERS or any(block.type == "vector" for block in layout.blocks),
        knows_entities=bool(
            np.count_nonzero(~graph.arrived(sample)) >= min(_FAMILIAR_NODES, len(sample) / _FAMILIAR_NODES)
        ),
        routes=routes,
        groups=groups,
    )


def own_numbers(graph: GraphView, nodes: Ints) -> Floats:
    """Return the nodes' cached numbers, which are on an asinh scale, with NaN for a missing one."""
    table, slots = graph.table(nodes)
    values = table.numpy()[slots]
    values[slots == 0] = np.nan
    return values


def selected(values: Floats, numbers: Ints) -> Floats:
    """Return the `Plan.numbers` of nodes that have these cached numbers."""
    return np.ascontiguousarray(
        values[:, numbers[:, 0]] - np.where(numbers[:, 1] < 0, 0, values[:, numbers[:, 1]])
    )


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
    """Return `Plan.measured`. A number counts for more in a distance the better it tells the classes apart."""
    sizes, found = np.bincount(labels), []
    for place, column in enumerate(values.T.astype(float)):
        centered = np.nan_to_num(column - np.nanmean(column))
        if variance := centered.var():
            between = (np.bincount(labels, centered) ** 2 / sizes.clip(1)).sum() / len(labels) / variance
            between -= np.count_nonzero(sizes) / len(labels)  # what chance alone would give
            if between > 0:
                found.append(
                    (-between, place, float(np.nanmean(column)), float(np.sqrt(variance) / between**K.power))
                )
    return [list(each[1:]) for each in sorted(found)[:_MEASURED_NUMBERS]]


def _routes(graph: GraphView, timelines: Timelines, sample: Ints) -> tuple[list[list[int]], int]:
    """Return the routes for the commonest sorts of link, and the number of groups that they lead to.

    Each type and direction has a group, and so has each sort of untyped edge. But an untyped edge to `card:7` joins
    the group of the one type that points at such ids, if there is one.
    """
    links = timelines.links_of(sample)
    sorts, types = sorts_of(graph, links), graph.link_types
    ends: dict[tuple[int, int], Ints] = {}  # by relation and sort
    typed_sorts: dict[int, set[int]] = {}  # the relations that lead to each sort of entity
    for relation in np.unique(links.relations).tolist():
        having = links.relations == relation
        if relation == UNTYPED:
            ends |= {
                (relation, sort): links.others[having & (sorts == sort)] for sort in _common(sorts[having])
            }
        elif np.count_nonzero(having) >= _LEAST_NODES and types[relation >> 1] not in graph.ignored:
            ends[relation, ANY] = links.others[having]
            for sort in _common(sorts[having & (sorts > 1)]):
                typed_sorts.setdefault(sort, set()).add(relation)
    joining = {sort: min(relations) for sort, relations in typed_sorts.items() if len(relations) == 1}

    def order(key: tuple[int, int]) -> tuple[int, str, int, int]:
        return -len(ends[key]), types[key[0] >> 1] or "", key[0] & 1, key[1]

    kept = sorted((key for key in ends if key[0] != UNTYPED or key[1] not in joining), key=order)[:_GROUPS]
    routes = [[relation, sort, group, ANY] for group, (relation, sort) in enumerate(kept)]
    routes += [
        [UNTYPED, sort, kept.index((relation, ANY)), ANY]
        for sort, relation in sorted(joining.items())
        if (relation, ANY) in kept
    ]
    groups = len(kept)
    for relation, sort in kept:
        shares = (relations_at(timelines.arrivals, ends[relation, sort], _RELATIONS) > 0).mean(0)
        other = max(
            (each for each, _ in kept if each != relation and each != UNTYPED),
            key=shares.__getitem__,
            default=None,
        )
        if other is not None and shares[other] >= _OTHER_ROLE_SHARE and groups < _GROUPS:
            routes.append([relation, sort, groups, other])
            groups += 1
    return routes, groups


def _common(sorts: Ints) -> list[int]:
    values, counts = np.unique(sorts, return_counts=True)
    return values[counts >= _LEAST_NODES].tolist()
