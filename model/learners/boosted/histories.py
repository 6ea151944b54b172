"""Turns visits (see `visits.py`) into columns that say what had happened at the other ends of a node's links.

Each function returns the mean over a group's visits, and NaN where a group has nothing to tell. Counts and lengths of
time are on a log scale. Columns that only grow with the age of the graph are avoided, since trees take them for a date.
"""

import numpy as np

from ocgl.model.arrays import Floats, Ints, at, kernel, summing_kernel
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
_ALL_CLASSES = -1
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
def _weigh_labels(ages: np.ndarray, found: int, weights: Floats) -> None:
    """Write the weight of each label in each window into the last rows of `weights`, [recent shares, labels]."""
    for place, window in enumerate(WINDOWS):
        for i in range(found):
            weights[len(_FADES) + place, i] = weight_in_window(ages[i], window)


@summing_kernel
def _total_weight(weights: Floats, place: int, classes: Ints, found: int, label: int) -> float:
    """Add up one row of `weights` over the labels of one class or, with `_ALL_CLASSES`, of all."""
    total = np.float32(0)
    for i in range(found):
        total += weights[at(place), i] * np.float32((classes[i] == label) | (label == _ALL_CLASSES))
    return float(total)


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
    recent, ages = np.empty(_RECENT_LABELS, np.int64), np.empty(_RECENT_LABELS)
    weights, of_all = np.empty((_RECENT_SHARES, _RECENT_LABELS), np.float32), np.empty(_RECENT_SHARES)
    weights[: len(_FADES)] = _FADED
    for visit in visits:
        node, own = moment.nodes[visit.row], candidates[visit.row]
        kept = (visit.other * groups + visit.group) % places
        _count_labels(visit, labels, counted[kept], by_class[kept])
        own_class = _own_class(node, labels, counted[kept])
        labelled, found = counted[kept, 2] - counted[kept, 1] - (own_class >= 0), 0
        if timed:
            found = latest_labels(visit, node, labels, recent, ages)
            _weigh_labels(ages, found, weights)
            for place in range(_RECENT_SHARES):
                of_all[place] = _total_weight(weights, place, recent, found, _ALL_CLASSES)
        for slot, candidate in enumerate(own):
            total, count = sums[visit.row, slot, visit.group], counts[visit.row, slot, visit.group]
            pull = SMOOTHING * priors[candidate]
            share = (by_class[kept, candidate] - (own_class == candidate) + pull) / (labelled + SMOOTHING)
            _add(total, count, _SHARE, share)
            total[_HIGHEST_SHARE], count[_HIGHEST_SHARE] = max(total[_HIGHEST_SHARE], share), 1
            if visit.other_class >= 0:
                _add(total, count, OWN_LABEL, 1.0 * (visit.other_class == candidate))
            for place in range(_RECENT_SHARES if timed else 0):
                share = (_total_weight(weights, place, recent, found, candidate) + pull) / (
                    of_all[place] + SMOOTHING
                )
                _add(total, count, _FIRST_RECENT_SHARE + place, share)
            if found:
                _add(total, count, _LAST_LABEL, 1.0 * (recent[0] == candidate))
            for i in range(found):
                if recent[i] == candidate:
                    _add(total, count, _SINCE_CLASS, np.log1p(ages[i]))
                    break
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


@summing_kernel
def _faded_sums(value: float, others: Floats, count: int) -> tuple[float, float, float, float, float]:
    """Add up a value's differences from the first `count` others, of which a NaN has no weight.

    Returns the total weight under each of the two `_FADES`, the two weighted sums, and the second's sum of squares.
    """
    fast_weight = slow_weight = fast_sum = slow_sum = squares = 0.0
    for back in range(count):
        present = not np.isnan(others[back])
        difference = value - others[back] if present else np.float32(0)
        fast, slow = _FADED[0, back] * present, _FADED[1, back] * present
        fast_weight, slow_weight = fast_weight + fast, slow_weight + slow
        fast_sum, slow_sum = fast_sum + fast * difference, slow_sum + slow * difference
        squares += slow * difference * difference
    return fast_weight, slow_weight, fast_sum, slow_sum, squares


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
    starts, flat = np.empty(_RECENT_MEMBERS, np.uint64), table.ravel()
    others = np.empty(_RECENT_MEMBERS, np.float32)
    for place, visit in enumerate(visits):
        total, count, members = sums[visit.row, visit.group], counts[visit.row, visit.group], 0
        for slot in slots[place]:
            starts[at(members)] = slot * table.shape[1]
            members += slot != 0
        for i, value in enumerate(own[visit.row]):
            if np.isnan(value):
                continue
            column, less = columns[i, 0], columns[i, 1]
            for back in range(members):
                others[back] = flat[starts[back] + at(column)]
            for back in range(0 if less < 0 else members):
                others[back] -= flat[starts[back] + at(less)]
            fast_weight, slow_weight, fast_sum, slow_sum, squares = _faded_sums(value, others, members)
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
