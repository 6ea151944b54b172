"""Turns visits (see `visits.py`) into columns that say what had happened at the other ends of a node's links.

Each function returns the mean over a group's visits, and NaN where a group has nothing to tell. Counts and lengths of
time are on a log scale. Columns that only grow with the age of the graph are avoided, since trees take them for a date.
"""

import numpy as np

from ocgl.model.arrays import Floats, Ints, at, kernel
from ocgl.model.graph.timelines import STREAM, Timeline, class_at, first_from, member_at, time_at
from ocgl.model.learners.boosted.visits import BEFORE_ALL, WINDOWS, Moment, latest_labels, weight_in_window

# The latest labels and members of a timeline that are read. They bound the work at a hub.
LONG_LABELS, _RECENT_LABELS, _RECENT_MEMBERS = 1_024, 96, 64
_COUNTED_TIMELINES = 509  # whose counts are kept within a batch; a prime, so that the hubs seldom collide
SMOOTHING = 2.0  # labels' worth by which a share is pulled towards the class's share of all labels
_FADES = (0.7, 0.97)  # with each older label or member: one follows the last few, and one the last thirty
_GAPS = (1, 4, 16)  # the time back to each of these members tells the pace at any scale
_COUNTED_WINDOWS = WINDOWS[:2]
_DELAYS = 8  # the latest labels whose delay is averaged
_LEAST_SPREAD = 1e-3  # relative to the mean difference; below it, the spread is only rounding

# The columns of a group that are the same for all classes. A graph without times has only the first three.
LINKS, _MEMBERS, _LABELS = range(UNTIMED_SHARED_COLUMNS := 3)
# The time since the last label, how long the latest labels took, the members that have no label yet, and whether the
# last member is one of them. A label that is overdue may be news by itself.
_SINCE_LABEL, _DELAY, PENDING, LAST_PENDING, _FIRST_GAP = range(3, 8)
_FIRST_COUNT = _FIRST_GAP + len(_GAPS)  # of the members in each window
SHARED_COLUMNS = _FIRST_COUNT + len(_COUNTED_WINDOWS)

# The columns of a group for one candidate class. A graph without times has only the first three.
_SHARE, _HIGHEST_SHARE, OWN_LABEL = range(UNTIMED_CLASS_COLUMNS := 3)
_SINCE_CLASS, _LAST_LABEL, _FIRST_RECENT_SHARE = range(3, 6)
_RECENT_SHARES = len(_FADES) + len(WINDOWS)
CLASS_COLUMNS = _FIRST_RECENT_SHARE + _RECENT_SHARES
_FADED = np.array([fade ** np.arange(_RECENT_LABELS) for fade in _FADES])


@kernel
def _add(sums: Floats, counts: Floats, column: int, value: float) -> None:
    sums[column] += value
    counts[column] += 1


@kernel
def _divide(sums: Floats, counts: Floats) -> None:
    """Turn flat sums into means, in place."""
    for i, count in enumerate(counts):
        sums[i] /= count


@kernel
def shared_columns(
    moment: Moment, visits: np.ndarray, groups: int, arrivals: Timeline, labels: Timeline, timed: bool
) -> Floats:
    """Return [nodes, groups, columns]: how many members and labels there had been, and how recently."""
    sums = np.zeros((len(moment.nodes), groups, SHARED_COLUMNS), np.float32)
    counts = np.zeros(sums.shape, np.float32)
    for visit in visits:
        total, count = sums[visit.row, visit.group], counts[visit.row, visit.group]
        node, time, other, end = moment.nodes[visit.row], visit.time, visit.other, visit.end_member
        members, labelled = end - visit.first_member, visit.end_label - visit.first_label
        total[LINKS], count[LINKS] = total[LINKS] + 1, 1
        if not timed and moment.hindsight and visit.direct:  # the node itself is among them
            members, labelled = members - (arrivals.times[node] >= 0), labelled - (labels.times[node] >= 0)
        if other != STREAM:
            _add(total, count, _MEMBERS, np.log1p(max(members, 0)))
            _add(total, count, _LABELS, np.log1p(max(labelled, 0)))
        if not timed:
            continue
        for place, back in enumerate(_GAPS):
            if members >= back:
                _add(total, count, _FIRST_GAP + place, np.log1p(time - time_at(arrivals, other, end - back)))
        for place, window in enumerate(_COUNTED_WINDOWS):
            first = first_from(arrivals, other, visit.first_member, end, time - window, BEFORE_ALL)
            _add(total, count, _FIRST_COUNT + place, np.log1p(end - first))
        if labelled:
            _add(total, count, _SINCE_LABEL, np.log1p(time - time_at(labels, other, visit.end_label - 1)))
            delays = 0.0
            for back in range(min(labelled, _DELAYS)):
                member = member_at(labels, other, visit.end_label - 1 - back)
                delays += labels.times[member] - arrivals.times[member]
            _add(total, count, _DELAY, np.log1p(delays / min(labelled, _DELAYS)))
        if members:
            last_is_pending = not labels.times[member_at(arrivals, other, end - 1)] <= visit.known_until
            _add(total, count, PENDING, np.log1p(max(members - labelled, 0)))
            _add(total, count, LAST_PENDING, 1.0 * last_is_pending)
    _divide(sums.ravel(), counts.ravel())
    return sums


@kernel
def _count_labels(visit: np.record, labels: Timeline, counted: Ints, by_class: Ints) -> None:
    """Make `by_class` say how many of a visit's latest labels each class has.

    It holds the counts of an earlier visit, for which `counted` has the other end and the range of indices. A batch
    visits a hub again and again, and each time only the few labels at the ends of the range differ.
    """
    other, first, end = visit.other, max(visit.first_label, visit.end_long - LONG_LABELS), visit.end_long
    old_first, old_end = counted[1], counted[2]
    if counted[0] != other or abs(first - old_first) + abs(end - old_end) >= end - first:
        old_first = old_end = first
        for c in range(len(by_class)):
            by_class[c] = 0
    for index in range(min(end, old_end), max(end, old_end)):
        by_class[at(class_at(labels, other, index))] += 1 if end > old_end else -1
    for index in range(min(first, old_first), max(first, old_first)):
        by_class[at(class_at(labels, other, index))] += 1 if first < old_first else -1
    counted[0], counted[1], counted[2] = other, first, end


@kernel
def _own_class(node: int, labels: Timeline, counted: Ints) -> int:
    """Return the class of a node's own label if that is among the `counted` ones, and otherwise -1."""
    other, first, end = counted[0], counted[1], counted[2]
    if np.isnan(labels.times[node]):
        return -1
    index = first_from(labels, other, first, end, labels.times[node], labels.keys[node])
    return class_at(labels, other, index) if index < end and member_at(labels, other, index) == node else -1


@kernel
def _weigh_labels(
    classes: Ints,
    ages: np.ndarray,
    slots: Ints,
    by_label: np.ndarray,
    weights: np.ndarray,
    youngest: np.ndarray,
) -> None:
    """Add up the recent labels of each candidate, and note the age of its youngest (NaN: none).

    `slots` has each class's row in the results. `weights` is [candidates + 2, recent shares], where the last two
    rows are for the other classes and for all classes together. `by_label`, [recent shares, labels], begins with the
    rows of `_FADED`, and has room for the others.
    """
    for slot in range(len(weights)):
        youngest[slot] = np.nan
        for place in range(_RECENT_SHARES):
            weights[slot, place] = 0
    for place, window in enumerate(WINDOWS):  # in a loop of its own, the divisions are vectorised
        for i in range(len(classes)):
            by_label[len(_FADES) + place, i] = weight_in_window(ages[i], window)
    for i in range(len(classes) - 1, -1, -1):
        row = at(slots[at(classes[at(i)])])
        youngest[row] = ages[at(i)]
        for place in range(_RECENT_SHARES):
            weights[row, place] += by_label[place, at(i)]
    for slot in range(len(weights) - 1):
        for place in range(_RECENT_SHARES):
            weights[-1, place] += weights[slot, place]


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
    """Return [nodes, candidates, groups, columns]: each candidate class's share of the labels, in all and recently.

    `priors` has each class's share of all labels.
    """
    width = candidates.shape[1]
    sums = np.zeros((len(candidates), width, groups, CLASS_COLUMNS), np.float32)
    counts = np.zeros(sums.shape, np.float32)
    places = min(len(visits), _COUNTED_TIMELINES)
    counted, by_class = np.full((places, 3), STREAM - 1), np.empty((places, len(priors)), np.int64)
    slots = np.empty(len(priors), np.int64)
    recent, ages = np.empty(_RECENT_LABELS, np.int64), np.empty(_RECENT_LABELS)
    weights, youngest = np.empty((width + 2, _RECENT_SHARES)), np.empty(width + 2)
    by_label = np.empty((_RECENT_SHARES, _RECENT_LABELS))
    by_label[: len(_FADES)] = _FADED
    for visit in visits:
        node, own = moment.nodes[visit.row], candidates[visit.row]
        kept = (visit.other * groups + visit.group) % places
        _count_labels(visit, labels, counted[kept], by_class[kept])
        own_class = _own_class(node, labels, counted[kept])
        labelled, found = counted[kept, 2] - counted[kept, 1] - (own_class >= 0), 0
        if timed:
            for c in range(len(slots)):
                slots[c] = width
            for slot, candidate in enumerate(own):
                slots[candidate] = slot
            found = latest_labels(visit, node, labels, recent, ages)
            _weigh_labels(recent[:found], ages, slots, by_label, weights, youngest)
        for slot, candidate in enumerate(own):
            total, count = sums[visit.row, slot, visit.group], counts[visit.row, slot, visit.group]
            pull = SMOOTHING * priors[candidate]
            share = (by_class[kept, candidate] - (own_class == candidate) + pull) / (labelled + SMOOTHING)
            _add(total, count, _SHARE, share)
            total[_HIGHEST_SHARE], count[_HIGHEST_SHARE] = max(total[_HIGHEST_SHARE], share), 1
            if visit.other_class >= 0:
                _add(total, count, OWN_LABEL, 1.0 * (visit.other_class == candidate))
            for place in range(_RECENT_SHARES if timed else 0):
                share = (weights[slots[candidate], place] + pull) / (weights[-1, place] + SMOOTHING)
                _add(total, count, _FIRST_RECENT_SHARE + place, share)
            if found:
                _add(total, count, _LAST_LABEL, 1.0 * (recent[0] == candidate))
                if not np.isnan(youngest[slots[candidate]]):
                    _add(total, count, _SINCE_CLASS, np.log1p(youngest[slots[candidate]]))
    _divide(sums.ravel(), counts.ravel())
    return sums


@kernel
def recent_members(moment: Moment, visits: np.ndarray, arrivals: Timeline) -> Ints:
    """Return each visit's latest members, newest first, [visits, `_RECENT_MEMBERS`], padded with -1."""
    found = np.empty((len(visits), _RECENT_MEMBERS), np.int64)
    for place, visit in enumerate(visits):
        index, n, node = visit.end_member - 1, 0, moment.nodes[visit.row]
        while n < _RECENT_MEMBERS:
            found[place, n] = member_at(arrivals, visit.other, index) if index >= visit.first_member else -1
            n += found[place, n] != node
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
        slots: The slots of the `recent_members`.
        own: [nodes, numbers]: the nodes' values.
        columns: Where those numbers are in the table, as in `Plan.numbers`.

    Returns:
        [nodes, groups, 3, numbers]: each number less its mean under each of the two `_FADES`, and that second
        difference divided by the members' spread.
    """
    sums = np.zeros((len(own), groups, 3, len(columns)), np.float32)
    counts = np.zeros(sums.shape, np.float32)
    starts, flat = np.empty(_RECENT_MEMBERS, np.int64), table.ravel()
    for place, visit in enumerate(visits):
        total, count, members = sums[visit.row, visit.group], counts[visit.row, visit.group], 0
        for slot in slots[place]:
            starts[members] = slot * table.shape[1]
            members += slot != 0
        for i, value in enumerate(own[visit.row]):
            column, less = columns[i, 0], columns[i, 1]
            fast_weight = slow_weight = fast_sum = slow_sum = squares = 0.0
            for back in range(0 if np.isnan(value) else members):
                other = flat[at(starts[back] + column)]
                difference = value - (other if less < 0 else other - flat[at(starts[back] + less)])
                if not np.isnan(difference):
                    fast, slow = _FADED[0, back], _FADED[1, back]
                    fast_weight, slow_weight = fast_weight + fast, slow_weight + slow
                    fast_sum, slow_sum = fast_sum + fast * difference, slow_sum + slow * difference
                    squares += slow * difference * difference
            if slow_weight:
                mean = slow_sum / slow_weight
                spread = np.sqrt(max(squares / slow_weight - mean * mean, 0.0))
                _add(total[0], count[0], i, fast_sum / fast_weight)
                _add(total[1], count[1], i, mean)
                if spread > _LEAST_SPREAD * abs(mean):
                    _add(total[2], count[2], i, mean / spread)
    _divide(sums.ravel(), counts.ravel())
    return sums


@kernel
def end_columns(visits: np.ndarray, nodes: int, groups: int, values: Floats) -> Floats:
    """Return [nodes, groups, numbers]: the other ends' own numbers, which are given as [visits, numbers]."""
    sums = np.zeros((nodes, groups, values.shape[1]), np.float32)
    counts = np.zeros(sums.shape, np.float32)
    for place, visit in enumerate(visits):
        for column, value in enumerate(values[place]):
            if visit.direct and not np.isnan(value):
                _add(sums[visit.row, visit.group], counts[visit.row, visit.group], column, np.float64(value))
    _divide(sums.ravel(), counts.ravel())
    return sums
