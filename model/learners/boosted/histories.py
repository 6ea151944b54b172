"""Summarises what had happened at the other end of each of a node's links by the time that the node arrived.

A *visit* is the reading of one timeline (see `graph/timelines.py`) for one node. The plan's *routes* say which links
lead to which visits, and into which *group* of columns each visit goes. A group has the means over its visits. In a
timed graph, every node also visits the whole stream.

A training row knows only the labels from before its node's time. A row that is asked for now also knows the later
labels at its links, but never the node's own.
"""

from typing import NamedTuple

import numpy as np

from ocgl.model.arrays import Floats, Ints, at, kernel
from ocgl.model.graph.links import NodeLinks
from ocgl.model.graph.timelines import STREAM, Timeline, class_at, first_from, member_at, stretch, time_at

ANY = -1  # in a route: any sort of other end, or the history of the link's own relation
UNREAD = -2  # in place of a sort: the link leads to no visit
_BEFORE_ALL, _AFTER_ALL = np.iinfo(np.int64).min, np.iinfo(np.int64).max  # hashes that break a tie in time

# The latest labels and members of a timeline that are read. They bound the work at a hub.
_LONG_LABELS, _RECENT_LABELS, _RECENT_MEMBERS = 1_024, 96, 64
# For a stored node, "recent" reaches this many labels past its arrival. That is all that a card ever gets, while a
# hub is still seen as it was at about that time.
_LATER_LABELS = 16
SMOOTHING = 2.0  # labels' worth by which a share is pulled towards the class's share of all labels
FADES = (0.7, 0.97)  # with each older label or member: one follows the last few, and one the last thirty
WINDOWS = (3_600.0, 86_400.0, 7 * 86_400.0)  # an hour, a day and a week, in seconds
_GAPS = (1, 4, 16)  # the time back to each of these members tells the pace at any scale

# The columns of a group that are the same for all classes. The first three need no times.
SHARED_COLUMNS = (
    "links", "members", "labels", "gap 1", "gap 4", "gap 16", "hour", "day",
    "since label", "pending", "last pending", "delay",
)  # fmt: skip
UNTIMED_SHARED_COLUMNS = 3
# The columns of a group for one candidate class. The first three need no times.
CLASS_COLUMNS = (
    "share", "highest share", "own label", "fast share", "slow share", "hour share", "day share", "week share",
    "since class", "last label",
)  # fmt: skip
UNTIMED_CLASS_COLUMNS = 3
_SHARED, _BY_CLASS = len(SHARED_COLUMNS), len(CLASS_COLUMNS)

_VISIT_INDICES = (
    "row",
    "group",
    "other",  # the node whose timeline is read, or `STREAM`
    "direct",  # whether the timeline is that of the link's own relation
    "other_class",  # the other end's own label if it is known, or -1
    "first_member",  # indices into the timeline of arrivals
    "end_member",
    "first_label",  # indices into the timeline of labels
    "end_label",  # as of the visit's time
    "end_recent",
    "end_long",
)
VISIT = np.dtype([("time", np.float64), *((name, np.int64) for name in _VISIT_INDICES)])


class Moment(NamedTuple):
    """The nodes whose rows are wanted, and the time as of which each is seen."""

    nodes: Ints
    times: np.ndarray
    stream_times: np.ndarray  # the same for the whole stream; they differ only for some nodes of a replay
    hindsight: bool  # whether the labels from after that time count too


@kernel
def find_visits(
    moment: Moment,
    links: NodeLinks,
    sorts: Ints,
    routes: Ints,
    stream_group: int,
    arrivals: Timeline,
    labels: Timeline,
    classes: Ints,
) -> np.ndarray:
    """Return the visits of some nodes, in the order of the nodes.

    Args:
        moment: The nodes and their times.
        links: Their links.
        sorts: The sort of each link's other end (see `GraphView.sorts`), or `UNREAD`.
        routes: [routes, 4]: a link's relation and sort, and the group and relation of the visit that it leads to.
        stream_group: The group of the visit to the stream, or -1 for none.
        arrivals: The timelines of members.
        labels: The timelines of labels.
        classes: Each node's class.
    """
    most = len(moment.nodes)
    for route in routes:
        for relation in links.relations:
            most += relation == route[0]
    visits, n = np.empty(most, VISIT), 0
    for row in range(len(moment.nodes)):
        if stream_group >= 0:
            _visit(visits[n], moment, row, STREAM, 0, arrivals, labels)
            visits[n].group, visits[n].direct, visits[n].other_class = stream_group, True, -1
            n += 1
        for link in range(links.starts[row], links.starts[row + 1]):
            other, relation = links.others[link], links.relations[link]
            for route in routes:
                if route[0] == relation and sorts[link] >= 0 and (route[1] == ANY or route[1] == sorts[link]):
                    direct = route[3] == ANY
                    _visit(visits[n], moment, row, other, relation if direct else route[3], arrivals, labels)
                    known = moment.hindsight or labels.times[other] <= moment.times[row]
                    visits[n].group, visits[n].direct = route[2], direct
                    visits[n].other_class = classes[other] if known and direct else -1
                    n += 1
    return visits[:n]


@kernel
def _visit(
    visit: np.record,
    moment: Moment,
    row: int,
    other: int,
    relation: int,
    arrivals: Timeline,
    labels: Timeline,
) -> None:
    """Fill in where one timeline is to be read."""
    time = moment.stream_times[row] if other == STREAM else moment.times[row]
    visit.row, visit.other, visit.time = row, other, time
    first, end = stretch(arrivals, other, relation)
    visit.first_member, visit.end_member = first, first_from(arrivals, other, first, end, time, _BEFORE_ALL)
    first, end = stretch(labels, other, relation)
    index = first_from(labels, other, first, end, time, _AFTER_ALL)
    visit.first_label, visit.end_label, visit.end_long = first, index, index
    if moment.hindsight and other != STREAM:
        visit.end_long, later = end, 0
        while index < end and later < _LATER_LABELS:
            later += member_at(labels, other, index) != moment.nodes[row]
            index += 1
    visit.end_recent = index


@kernel
def latest_labels(visit: np.record, node: int, labels: Timeline, classes: Ints, ages: np.ndarray) -> int:
    """Write the classes and ages of a visit's latest labels, newest first and without the node's. Return how many.

    A label from after the visit's time is as new as can be.
    """
    index, count = visit.end_recent - 1, 0
    while index >= visit.first_label and count < len(classes):
        classes[count] = class_at(labels, visit.other, index)
        ages[count] = max(visit.time - time_at(labels, visit.other, index), 0.0)
        count += member_at(labels, visit.other, index) != node
        index -= 1
    return count


@kernel
def weight_in_window(age: float, window: float) -> float:
    """Return how much a label of this age counts in a window with a soft end: 1 when new, and a third at the end."""
    return window / (window + age * (1 + age / window))


@kernel
def _add(sums: Floats, counts: Floats, column: int, value: float) -> None:
    sums[column] += value
    counts[column] += 1


@kernel
def shared_columns(
    moment: Moment, visits: np.ndarray, groups: int, arrivals: Timeline, labels: Timeline, timed: bool
) -> Floats:
    """Return [nodes, groups, `SHARED_COLUMNS`], with NaN where a group has nothing to tell."""
    sums = np.zeros((len(moment.nodes), groups, _SHARED), np.float32)
    counts = np.zeros_like(sums)
    for visit in visits:
        total, count = sums[visit.row, visit.group], counts[visit.row, visit.group]
        node, time, other = moment.nodes[visit.row], visit.time, visit.other
        members, labelled = visit.end_member - visit.first_member, visit.end_label - visit.first_label
        total[0] += 1
        if not timed and moment.hindsight and visit.direct:  # the node itself is among them
            members, labelled = members - (arrivals.times[node] >= 0), labelled - (labels.times[node] >= 0)
        if other != STREAM:  # the stream's totals would only tell the time
            _add(total, count, 1, np.log1p(max(members, 0)))
            _add(total, count, 2, np.log1p(max(labelled, 0)))
        if not timed:
            continue
        for place, back in enumerate(_GAPS):
            if members >= back:
                _add(
                    total,
                    count,
                    3 + place,
                    np.log1p(time - time_at(arrivals, other, visit.end_member - back)),
                )
        for place, window in enumerate(WINDOWS[:2]):
            first = first_from(
                arrivals, other, visit.first_member, visit.end_member, time - window, _BEFORE_ALL
            )
            _add(total, count, 6 + place, np.log1p(visit.end_member - first))
        if labelled:
            _add(total, count, 8, np.log1p(time - time_at(labels, other, visit.end_label - 1)))
            delay = weight = 0.0
            for back in range(min(labelled, _LATER_LABELS)):
                member = member_at(labels, other, visit.end_label - 1 - back)
                delay += 0.85**back * np.log1p(labels.times[member] - arrivals.times[member])
                weight += 0.85**back
            _add(total, count, 11, delay / weight)
        if members:
            _add(total, count, 9, np.log1p(max(members - labelled, 0)))
            _add(total, count, 10, not labels.times[member_at(arrivals, other, visit.end_member - 1)] <= time)
    counts[:, :, 0] = 1
    return sums / counts


@kernel
def class_columns(
    moment: Moment,
    visits: np.ndarray,
    groups: int,
    labels: Timeline,
    candidates: Ints,
    priors: np.ndarray,
    timed: bool,
) -> Floats:
    """Return [nodes, candidates, groups, `CLASS_COLUMNS`] for each node's `candidates`, which are classes.

    `priors` has each class's share of all labels.
    """
    sums = np.zeros((*candidates.shape, groups, _BY_CLASS), np.float32)
    counts = np.zeros_like(sums)
    by_class = np.zeros(len(priors), np.int64)
    recent, ages = np.empty(_RECENT_LABELS, np.int64), np.empty(_RECENT_LABELS)
    # For each recent label, its weight under each fade and then in each window.
    weights = np.empty((len(FADES) + len(WINDOWS), _RECENT_LABELS), np.float32)
    for place, fade in enumerate(FADES):
        weights[place] = fade ** np.arange(_RECENT_LABELS)
    for visit in visits:
        node, other = moment.nodes[visit.row], visit.other
        by_class[:], labelled = 0, 0
        for index in range(max(visit.first_label, visit.end_long - _LONG_LABELS), visit.end_long):
            counted = member_at(labels, other, index) != node
            by_class[at(class_at(labels, other, index))] += counted
            labelled += counted
        n = latest_labels(visit, node, labels, recent, ages) if timed else 0
        for place, window in enumerate(WINDOWS):
            for i in range(n):
                weights[len(FADES) + place, i] = weight_in_window(ages[i], window)

        for slot, candidate in enumerate(candidates[visit.row]):
            total, count = sums[visit.row, slot, visit.group], counts[visit.row, slot, visit.group]
            pull = SMOOTHING * priors[candidate]
            share = (by_class[candidate] + pull) / (labelled + SMOOTHING)
            _add(total, count, 0, share)
            total[1], count[1] = max(total[1], share), 1
            if visit.other_class >= 0:
                _add(total, count, 2, visit.other_class == candidate)
            for place in range(len(weights) if timed else 0):
                hits = weight = np.float32(0)
                for i in range(n):
                    hits += weights[place, i] * np.float32(recent[i] == candidate)
                    weight += weights[place, i]
                _add(total, count, 3 + place, (hits + pull) / (weight + SMOOTHING))
            for i in range(n):
                if recent[i] == candidate:
                    _add(total, count, 8, np.log1p(ages[i]))
                    break
            if n:
                _add(total, count, 9, recent[0] == candidate)
    return sums / counts


@kernel
def recent_members(moment: Moment, visits: np.ndarray, arrivals: Timeline) -> Ints:
    """Return each visit's latest members, newest first, [visits, `_RECENT_MEMBERS`], padded with -1."""
    found = np.full((len(visits), _RECENT_MEMBERS), -1)
    for place, visit in enumerate(visits):
        index, n = visit.end_member - 1, 0
        while index >= visit.first_member and n < _RECENT_MEMBERS:
            member = member_at(arrivals, visit.other, index)
            if member != moment.nodes[visit.row]:
                found[place, n] = member
                n += 1
            index -= 1
    return found


@kernel
def number_columns(
    visits: np.ndarray, groups: int, table: Floats, slots: Ints, own: Floats, columns: Ints
) -> Floats:
    """Compare some of the nodes' numbers with those of the earlier members at their links.

    Args:
        visits: The nodes' visits.
        groups: The number of groups.
        table: The feature cache, whose slot 0 stands for no features.
        slots: The slots of what `recent_members` returned.
        own: [nodes, numbers]: the nodes' values.
        columns: Where those numbers are in the table.

    Returns:
        [nodes, groups, 3, numbers]: each number less its mean under each of the two `FADES`, and that second
        difference divided by the members' spread.
    """
    sums = np.zeros((len(own), groups, 3, len(columns)), np.float32)
    counts = np.zeros_like(sums)
    state = np.empty(
        (5, len(columns)), np.float32
    )  # the sums of weights and of differences, and that of squares
    for place, visit in enumerate(visits):
        total, count, values = sums[visit.row, visit.group], counts[visit.row, visit.group], own[visit.row]
        state[:] = 0
        fast = slow = np.float32(1)
        for slot in slots[place]:
            if slot:
                for i in range(len(columns)):
                    difference = values[i] - _number(table, slot, columns[i, 0], columns[i, 1])
                    if difference == difference:
                        state[0, i] += fast
                        state[1, i] += slow
                        state[2, i] += fast * difference
                        state[3, i] += slow * difference
                        state[4, i] += slow * difference * difference
                fast, slow = fast * np.float32(FADES[0]), slow * np.float32(FADES[1])
        for i in range(len(columns)):
            if state[1, i] > 0:
                mean = state[3, i] / state[1, i]
                spread = np.sqrt(max(state[4, i] / state[1, i] - mean * mean, 0.0))
                _add(total[0], count[0], i, state[2, i] / state[0, i])
                _add(total[1], count[1], i, mean)
                if spread > 1e-3 * abs(mean):
                    _add(total[2], count[2], i, mean / spread)
    return sums / counts


@kernel
def _number(table: Floats, slot: int, column: int, less: int) -> np.float32:
    value = table[at(slot), at(column)]
    return value if less < 0 else value - table[at(slot), at(less)]


@kernel
def end_columns(visits: np.ndarray, nodes: int, groups: int, values: Floats) -> Floats:
    """Return [nodes, groups, numbers]: the means of the other ends' own numbers, given as [visits, numbers]."""
    sums = np.zeros((nodes, groups, values.shape[1]), np.float32)
    counts = np.zeros_like(sums)
    for place, visit in enumerate(visits):
        for column, value in enumerate(values[place]):
            if visit.direct and not np.isnan(value):
                _add(sums[visit.row, visit.group], counts[visit.row, visit.group], column, value)
    return sums / counts
