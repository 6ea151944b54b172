"""Finds where to read the history of each of a node's links, as of the time that the node arrived.

A *visit* is the reading of one timeline (see `graph/timelines.py`) for one node. The plan's *routes* say which links
lead to which visits, and into which *group* of columns each visit goes. A group has the means over its visits. In a
timed graph, every node also visits the whole stream.

A training row knows only the labels from before its node's time. A row that is asked for now also knows the later
labels at its links, but never the node's own.
"""

from typing import NamedTuple

import numpy as np

from ocgl.model.arrays import Ints, kernel
from ocgl.model.graph.links import NodeLinks
from ocgl.model.graph.timelines import STREAM, Timeline, class_at, first_from, member_at, stretch, time_at

ANY = -1  # in a route: any sort of other end, or the history of the link's own relation
UNREAD = -2  # in place of a sort: the link leads to no visit
BEFORE_ALL, _AFTER_ALL = np.iinfo(np.int64).min, np.iinfo(np.int64).max  # hashes that break a tie in time

# For a stored node, "recent" reaches this many labels past its arrival. That is all that a card ever gets, while a
# hub is still seen as it was at about that time.
_LATER_LABELS = 16
WINDOWS = (3_600.0, 86_400.0, 7 * 86_400.0)  # an hour, a day and a week, in seconds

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
    "end_recent",  # with hindsight, a few labels later
    "end_long",  # with hindsight, the timeline's end
)
VISIT = np.dtype(
    [("time", np.float64), ("known_until", np.float64), *((name, np.int64) for name in _VISIT_INDICES)]
)


class Moment(NamedTuple):
    """The nodes whose rows are wanted, and the time as of which each is seen."""

    nodes: Ints
    times: np.ndarray
    # The time of the last labels that each could know on arrival, which may be before its own.
    known_until: np.ndarray
    hindsight: bool  # whether the later labels count too


@kernel
def request_times(times: np.ndarray, keys: Ints, request_size: int, arrivals: Timeline) -> np.ndarray:
    """Return when the request of each node would have begun, if nodes with these times and hashes came in such sizes.

    A request's nodes know no label that comes while it is being filled. Training rows must be as far behind, or the
    trees would rely on labels that, live, are not there yet.
    """
    began, (first, end) = times.copy(), stretch(arrivals, STREAM, 0)
    for row, time in enumerate(times):
        index = first_from(arrivals, STREAM, first, end, time, BEFORE_ALL) - keys[row] % request_size
        if first <= index < end:
            began[row] = min(time, time_at(arrivals, STREAM, index))
    return began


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
                    known = moment.hindsight or labels.times[other] <= moment.known_until[row]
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
    time = moment.times[row]
    visit.row, visit.other, visit.time, visit.known_until = row, other, time, moment.known_until[row]
    first, end = stretch(arrivals, other, relation)
    visit.first_member, visit.end_member = first, first_from(arrivals, other, first, end, time, BEFORE_ALL)
    first, end = stretch(labels, other, relation)
    index = first_from(labels, other, first, end, visit.known_until, _AFTER_ALL)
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
