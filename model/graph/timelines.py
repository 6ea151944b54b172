"""An index that tells what had happened at each node by any moment: who had linked to it, and with which labels.

A *member* is a node that arrives and may get a label, such as an order, as opposed to an entity such as a card. Each
node has two timelines for each relation (see `links.py`): the members that are linked to it, in order of their times,
and those of them that have labels, in order of their labels' times. The whole *stream* has such a pair too.

The index is a function of what the graph holds now. So it is never stored, and a deleted node, a corrected label or a
node that comes out of order needs no special care. It follows the graph lazily, when `update` is called. On a large
graph the first such call would take long, so `build` can do its work beforehand, a part at a time.

Where users gave no times, the order of arrival is no evidence. A hash of each id then stands in for its time.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from ocgl.model.arrays import NO_NODES, Ints, grown, kernel
from ocgl.model.dirty_nodes import DirtyNodes
from ocgl.model.graph.adjacency import (
    PackedArrays,
    PackedLists,
    append,
    bisect,
    clear,
    entry_at,
    insert_at,
    key_of,
    make_entry,
    remove_at,
    run_end,
    size_of,
    value_at,
    value_of,
)
from ocgl.model.graph.graph import Graph
from ocgl.model.graph.links import NodeLinks

STREAM = -1  # stands for the whole stream where a node is expected. Its relation is 0
_CLASS_BITS = 16  # an entry's key is its relation, followed by this many bits for its label's class
_NODES_PER_SLICE = 2_048  # that are indexed between two yields, which takes a few milliseconds
_HASH_BITS = 52  # of an id's hash that make its stand-in time, since a float64 holds that many


class Timeline(NamedTuple):
    """One of the two kinds of timeline, for all nodes. The list of node n is number n + 1, after the stream's."""

    lists: PackedArrays  # each is sorted by relation, then by time, then by the hash of the member's id
    times: np.ndarray  # [nodes]: the time by which each member is sorted; NaN for a node that isn't listed
    keys: Ints  # [nodes]: the hash of each listed member's id


class _Changes(NamedTuple):
    """Entries to add to one kind of timeline or to take out of it, with the number of each one's list."""

    owners: Ints
    entries: Ints


class Timelines:
    """The timelines of one graph. They may be read after an `update`, until the graph changes again.

    Args:
        graph: The graph to follow.
        fanout: The most links of each relation under which a member is listed, which bounds the work for it.
        timed: Whether the nodes' own times count. Otherwise the stream has no timelines.
    """

    def __init__(self, graph: Graph, fanout: int, timed: bool) -> None:
        self._graph, self.fanout, self.timed = graph, fanout, timed
        self._links = PackedLists()  # each member's (relation, other end) under which it is listed
        self._arrivals, self._labels = PackedLists(), PackedLists()
        self._times, self._label_times = np.empty(0), np.empty(0)
        self._keys, self.classes = np.empty(0, np.int64), np.empty(0, np.int64)
        self._dirty = DirtyNodes()
        graph.changed.add(self._dirty)
        members = np.flatnonzero(self._are_members(slice(len(graph.ids))))
        # The members from before the index that `build` has yet to reach. In this order, their entries are appended.
        self._backlog = members[np.argsort(self.times_of(members))]

    @classmethod
    def shared(cls, graph: Graph, fanout: int, timed: bool) -> Self:
        """Return the graph's timelines with these arguments, which are new only if nobody else holds them."""
        if not (timelines := graph.timelines.get((fanout, timed))):
            timelines = graph.timelines[fanout, timed] = cls(graph, fanout, timed)
        return timelines

    @property
    def arrivals(self) -> Timeline:
        return Timeline(self._arrivals.arrays, self._times, self._keys)

    @property
    def labels(self) -> Timeline:
        return Timeline(self._labels.arrays, self._label_times, self._keys)

    def times_of(self, nodes: Ints) -> np.ndarray:
        """Return the nodes' times or, in an index that isn't timed, the numbers from 0 to 1 that stand in for them."""
        graph = self._graph
        return graph.time[nodes] if self.timed else _stand_in_times(graph.key[nodes])

    def label_times_of(self, nodes: Ints) -> np.ndarray:
        """Return when the labels of labelled nodes became known, which is always after the nodes' own times."""
        just_after = np.nextafter(self.times_of(nodes), np.inf)
        return np.fmax(self._graph.label_time[nodes], just_after) if self.timed else just_after

    def links_of(self, nodes: Ints) -> NodeLinks:
        """Return the links of any nodes, up to the fan-out for each relation."""
        return self._graph.links.of_each_relation(nodes, self.fanout, self._graph.key)

    def update(self) -> Iterator[None]:
        """Take over all that the index lacks, in slices. Another call may begin between two of them."""
        return self.build(len(self._backlog))

    def build(self, count: int) -> Iterator[None]:
        """Take over the graph's changes, and up to `count` more of the members that it had before the index."""
        if len(self._backlog):
            self._dirty.note(self._backlog[:count][::-1].copy())  # they are taken from the end
            self._backlog = self._backlog[count:] if count < len(self._backlog) else NO_NODES
        self._reserve(self._graph.capacity)
        while len(self._dirty):
            nodes = self._dirty.last(_NODES_PER_SLICE).copy()
            self._dirty.drop_last(len(nodes))
            self._update(nodes)
            if len(self._dirty):
                yield
                self._reserve(self._graph.capacity)

    def _are_members(self, nodes: Ints | slice) -> np.ndarray:
        graph = self._graph
        return (graph.sent[nodes] & (graph.kind[nodes] == 0)) | (graph.learned_label[nodes] >= 0)

    def _reserve(self, capacity: int) -> None:
        if capacity > len(self._times):
            self._times, self._label_times = (
                grown(each, capacity, np.nan) for each in (self._times, self._label_times)
            )
            self._keys, self.classes = grown(self._keys, capacity, 0), grown(self.classes, capacity, -1)
            for lists in (self._links, self._arrivals, self._labels):
                lists.grow(capacity + 1)

    def _update(self, nodes: Ints) -> None:
        """List the nodes anew wherever the graph differs from what is listed."""
        graph, is_member = self._graph, self._are_members(nodes)
        concerned = is_member | ~np.isnan(self._times[nodes])
        nodes, is_member = nodes[concerned], is_member[concerned]
        if not len(nodes):
            return
        classes, keys = graph.learned_label[nodes].astype(np.int64), graph.key[nodes]
        times = np.where(is_member, self.times_of(nodes), np.nan)
        label_times = np.where((classes >= 0) & ~np.isnan(times), self.label_times_of(nodes), np.nan)
        links = self.links_of(nodes)
        moved, relabelled = _differences(
            self._links.arrays,
            self.arrivals,
            self.labels,
            self.classes,
            nodes,
            links,
            (times, label_times),
            keys,
            classes,
        )
        _unlist(self.arrivals, self._links.arrays, self.classes, nodes[moved], False, self.timed)
        _unlist(self.labels, self._links.arrays, self.classes, nodes[relabelled], True, self.timed)

        self._times[nodes], self._label_times[nodes] = times, label_times
        self._keys[nodes], self.classes[nodes] = keys, classes
        if moved.any():
            owners, entries = _replaced_links(self._links.arrays, nodes, links, moved, times)
            self._links.reserve(owners)
            append(self._links.arrays, owners, entries)
            self._list(nodes[moved], labels=False)
        if relabelled.any():
            self._list(nodes[relabelled], labels=True)

    def _list(self, nodes: Ints, labels: bool) -> None:
        """Enter members into one kind of timeline."""
        timeline = self.labels if labels else self.arrivals
        changes = _entries_of(timeline, self._links.arrays, self.classes, nodes, labels, self.timed)
        (self._labels if labels else self._arrivals).reserve(changes.owners)
        _change(self.labels if labels else self.arrivals, changes, True)


# Reading, for other kernels. `node` is the node whose timeline it is, or `STREAM`.


@kernel
def stretch(timeline: Timeline, node: int, relation: int) -> tuple[int, int]:
    """Return the indices at which a node's timeline for one relation begins and ends."""
    lists, owner = timeline.lists, node + 1
    low, high = make_entry(relation << _CLASS_BITS, 0), make_entry((relation + 1) << _CLASS_BITS, 0)
    size = size_of(lists, owner)
    if size and low <= entry_at(lists, owner, 0) and entry_at(lists, owner, size - 1) < high:
        return 0, size  # most nodes have a single relation
    return bisect(lists, owner, low), bisect(lists, owner, high)


@kernel
def member_at(timeline: Timeline, node: int, index: int) -> int:
    return value_at(timeline.lists, node + 1, index)


@kernel
def class_at(timeline: Timeline, node: int, index: int) -> int:
    return key_of(entry_at(timeline.lists, node + 1, index)) & ((1 << _CLASS_BITS) - 1)


@kernel
def time_at(timeline: Timeline, node: int, index: int) -> float:
    return timeline.times[member_at(timeline, node, index)]


@kernel
def first_from(timeline: Timeline, node: int, first: int, end: int, time: float, key: int) -> int:
    """Return the first index from `first` up to `end` whose member doesn't come before this time and hash."""
    middle = end - 1  # most searches are for the present, so the last entry is tried first
    while first < end:
        member = member_at(timeline, node, middle)
        if timeline.times[member] < time or (timeline.times[member] == time and timeline.keys[member] < key):
            first = middle + 1
        else:
            end = middle
        middle = (first + end) >> 1
    return first


@kernel
def relations_at(timeline: Timeline, nodes: Ints, limit: int) -> np.ndarray:
    """Return how many members each node's timelines have, [nodes, relations below the limit]."""
    counts = np.zeros((len(nodes), limit), np.int64)
    for row, node in enumerate(nodes):
        index = 0
        while index < size_of(timeline.lists, node + 1):
            relation = key_of(entry_at(timeline.lists, node + 1, index)) >> _CLASS_BITS
            index, end = stretch(timeline, node, relation)
            counts[row, relation], index = end - index, end
    return counts


# Changing


def _stand_in_times(keys: Ints) -> np.ndarray:
    return ((keys >> 11) & ((1 << _HASH_BITS) - 1)) / float(1 << _HASH_BITS)


@kernel
def _same(a: float, b: float) -> bool:
    return a == b or (np.isnan(a) and np.isnan(b))


@kernel
def _differences(
    listed: PackedArrays,
    arrivals: Timeline,
    labels: Timeline,
    listed_classes: Ints,
    nodes: Ints,
    links: NodeLinks,
    both_times: tuple[np.ndarray, np.ndarray],
    keys: Ints,
    classes: Ints,
) -> tuple[np.ndarray, np.ndarray]:
    """Return which nodes must be listed anew among the arrivals, and which among the labels."""
    moved, relabelled = np.empty(len(nodes), np.bool_), np.empty(len(nodes), np.bool_)
    for row, node in enumerate(nodes):
        first, count = links.starts[row], links.starts[row + 1] - links.starts[row]
        same = _same(arrivals.times[node], both_times[0][row]) and arrivals.keys[node] == keys[row]
        same = same and size_of(listed, node) == count
        for i in range(count if same else 0):
            same &= entry_at(listed, node, i) == make_entry(
                links.relations[first + i], links.others[first + i]
            )
        moved[row] = not same
        same = same and _same(labels.times[node], both_times[1][row])
        relabelled[row] = not (same and listed_classes[node] == classes[row])
    return moved, relabelled


@kernel
def _replaced_links(
    listed: PackedArrays, nodes: Ints, links: NodeLinks, moved: np.ndarray, times: np.ndarray
) -> tuple[Ints, Ints]:
    """Clear the listed links of the nodes that have moved, and return the owners and entries of their new ones."""
    owners, entries, n = np.empty_like(links.others), np.empty_like(links.others), 0
    for row in np.flatnonzero(moved):
        clear(listed, nodes[row])
        for i in range(links.starts[row], links.starts[row + 1]):
            owners[n], entries[n] = nodes[row], make_entry(links.relations[i], links.others[i])
            n += not np.isnan(times[row])
    return owners[:n], entries[:n]


@kernel
def _entries_of(
    timeline: Timeline, listed: PackedArrays, classes: Ints, nodes: Ints, labels: bool, timed: bool
) -> _Changes:
    """Return the entries that these nodes have in one kind of timeline, in the order of the lists."""
    nodes = nodes[~np.isnan(timeline.times[nodes])]
    nodes = nodes[np.argsort(timeline.keys[nodes], kind="mergesort")]
    nodes = nodes[np.argsort(timeline.times[nodes], kind="mergesort")]
    count = timed * len(nodes)
    for node in nodes:
        count += size_of(listed, node)
    places, entries, n = np.empty(count, np.int64), np.empty(count, np.int64), 0
    for node in nodes:
        for i in range(-timed, size_of(listed, node)):
            link = entry_at(listed, node, i) if i >= 0 else 0
            owner = value_of(link) + 1 if i >= 0 else 0
            places[n] = owner << _CLASS_BITS | key_of(link)
            entries[n] = make_entry(key_of(link) << _CLASS_BITS | (classes[node] if labels else 0), node)
            n += 1
    order = np.argsort(places, kind="mergesort")
    return _Changes(places[order] >> _CLASS_BITS, entries[order])


@kernel
def _change(timeline: Timeline, changes: _Changes, add: bool) -> None:
    """Add entries for which there is room, or take out entries that are there."""
    owners, entries = changes
    indices, first = np.empty_like(entries), 0
    while first < len(owners):
        end, node = run_end(owners, first), owners[first] - 1
        for i in range(first, end):
            low, high = stretch(timeline, node, key_of(entries[i]) >> _CLASS_BITS)
            member = value_of(entries[i])
            indices[i] = first_from(timeline, node, low, high, timeline.times[member], timeline.keys[member])
        if add:
            insert_at(timeline.lists, node + 1, indices[first:end], entries[first:end])
        else:
            remove_at(timeline.lists, node + 1, indices[first:end])
        first = end


@kernel
def _unlist(
    timeline: Timeline, listed: PackedArrays, classes: Ints, nodes: Ints, labels: bool, timed: bool
) -> None:
    _change(timeline, _entries_of(timeline, listed, classes, nodes, labels, timed), np.bool_(False))
