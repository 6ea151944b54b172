"""A graph's nodes, edges and labels, held in arrays.

Inside the model, a node is a small number that indexes those arrays. The number of a deleted node is used again.
"""

import heapq
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar
from weakref import WeakValueDictionary
from zlib import crc32

import numpy as np
import orjson
from numpy.typing import NDArray

from ocgl.model.arrays import NO_NODES, Ints, grown, hashes, kernel
from ocgl.model.counters import WorkCounters
from ocgl.model.dirty_nodes import ChangeListeners
from ocgl.model.graph.classes import Classes, recount
from ocgl.model.graph.columns import NodeColumn, NodeColumns, check_indices
from ocgl.model.graph.edges import Edges
from ocgl.model.graph.label_history import (
    DEFAULT_SOURCE,
    DEFAULTED,
    JUST_AFTER,
    SENT,
    DatedLabels,
    LabelHistory,
)
from ocgl.model.graph.links import NO_LINKS, Links
from ocgl.model.graph.names import NameTable
from ocgl.model.graph.narrowed import NarrowedEdges
from ocgl.model.graph.revisions import Revisions
from ocgl.schema.labels import Label

# An id's prefix is what comes before its first colon (`card:x7`), or the word before its last part (`card-7`).
ID_PREFIX = re.compile(rb"[^:]{1,64}(?=:)|[A-Za-z_]{1,64}(?=[-_][^-_]*$)")
_LABELS_PER_SLICE = 32_768  # in a restore; with more it is faster, but keeps other graphs waiting longer
# Drift is looked for in this many of the latest labels, which include 40 of a class that has one label in a hundred.
_LATEST_LABELS = 4_096
_WHAT_IF_VERSION = -1  # the version of features that are being scored but not stored


class Graph(NodeColumns):
    """The ids, edges, labels and other per-node values of one graph. The features are in `FeatureRecords`.

    The engine reads the arrays directly, and learners read them through `GraphView`. Only this class's methods
    change them. They keep the class sizes and the neighbours' label counts in step, and note which blocks the next
    checkpoint must store.
    """

    COLUMNS: ClassVar = {
        "version": NodeColumn(np.int64, 0),
        "digest": NodeColumn(np.int64, 0),
        "label": NodeColumn(np.int16, -1),
        "learned_label": NodeColumn(np.int16, -1, stored_as="taught"),
        "label_sequence": NodeColumn(np.int64, 0, stored_as="serial"),
        "set_aside": NodeColumn(np.int32, 0),
        "label_origin": NodeColumn(np.int8, SENT),
        "label_time": NodeColumn(np.float64, np.nan),
        "sent": NodeColumn(np.bool_, False),
        "time": NodeColumn(np.float64, np.nan),
        "untimed": NodeColumn(np.bool_, False),
        "kind": NodeColumn(np.int16, 0),
        "held": NodeColumn(np.bool_, False),
    }

    version: Ints  # the offset of the entry that wrote the node's features; 0 if it has none
    digest: Ints  # a hash of the features, which shows whether a node is sent again unchanged
    label: NDArray[np.int16]  # the class that the node was given, or -1
    learned_label: NDArray[np.int16]  # the label that learners see: -1 until there are features or edges
    label_sequence: Ints  # how many labels the learners had been given before this one
    set_aside: NDArray[np.int32]  # the number of the change that hides the label from learners, or 0
    label_origin: NDArray[np.int8]  # SENT, DEFAULTED or WITHDRAWN
    label_time: NDArray[np.float64]  # when its label, or the withdrawal of one, became known
    sent: NDArray[np.bool_]  # whether it was sent as a node, and not only mentioned in an edge or a label
    time: NDArray[np.float64]  # its own time or, if it was only mentioned, that of its latest edge or label
    untimed: NDArray[np.bool_]  # whether it was sent without a time, so `time` is when its features changed
    kind: NDArray[np.int16]  # an entity's kind, as a number in `kinds`; 0 for an ordinary node
    held: NDArray[np.bool_]  # whether it is kept from expiring until the user resumes

    def __init__(self) -> None:
        self.ids: list[str | None] = []  # each number's id; None where the number is free
        self.numbers: dict[str, int] = {}  # each id's number
        self.classes = Classes([])
        self.kinds = NameTable()
        self.edges = Edges()
        self.links = Links(self.edges)
        self._narrowed: WeakValueDictionary[frozenset[str], NarrowedEdges] = WeakValueDictionary()
        # The `Timelines` that are in use, by their fan-out and whether they are timed, for `Timelines.shared`.
        self.timelines: WeakValueDictionary[tuple[int, bool], Any] = WeakValueDictionary()
        self.label_history: LabelHistory | None = None
        self.revisions = Revisions()
        self.counters = WorkCounters()
        self.labels_taught = 0  # how many labels the learners have been given so far
        self._latest_labelled = np.zeros(_LATEST_LABELS, np.int64)  # a ring of nodes, by `label_sequence`
        # How many labels each of a class's learned ones stands for, since drift set others aside; empty if none did.
        self.class_weights = np.empty(0)
        # For each change of a unit: its number, and the first and the end of the versions that have the old unit.
        self.outdated_versions: list[tuple[int, int, int]] = []
        self.default_age, self.defaulted_until = 0.0, np.inf  # as in `GraphView`; each write sets them
        self.watched: Label | None = None  # the label in the setting `watch`, for which quality is reported
        self.featured = 0  # how many nodes have features
        self.changed = ChangeListeners()  # told of every change to a node or its edges, even a temporary one
        self.key = NO_NODES  # a hash of each id
        self.prefix = np.empty(0, np.int32)  # a hash of each id's prefix; 0 without one
        self._free: list[int] = []  # a heap, so the next number doesn't depend on the order of deletion
        super().__init__()

    # Reading

    def find(self, ids: Sequence[str]) -> Ints:
        """Return each id's node, or -1 for an id that the graph doesn't have."""
        get = self.numbers.get
        return np.array([get(name, -1) for name in ids], np.int64)

    def degrees(self, nodes: Ints) -> Ints:
        return self.edges.degrees(nodes)

    def neighbors(self, node: int, limit: int | None = None) -> Ints:
        """Return a node's neighbours in sampling order: all of them, or the first `limit`."""
        return self.edges.neighbors_of(node, limit)

    def in_use(self, nodes: Ints) -> NDArray[np.bool_]:
        """Return which of these numbers belong to a node."""
        in_use = ~np.isnan(self.time[nodes])  # only a node that a write is still creating has no time
        in_use[~in_use] = [self.ids[node] is not None for node in nodes[~in_use].tolist()]
        return in_use

    def entities(self, nodes: Ints) -> NDArray[np.bool_]:
        """Return which nodes either have a kind or were only mentioned."""
        return (self.kind[nodes] != 0) | ~self.sent[nodes]

    def sorts(self, nodes: Ints) -> Ints:
        """Return each node's *sort*: for an entity, one more than the hash of its id's prefix, and 0 for any other."""
        return np.where(self.entities(nodes), self.prefix[nodes].astype(np.int64) + 1, 0)

    def linked_entities(self, nodes: Ints) -> NDArray[np.bool_]:
        """Return which nodes are entities that have edges. They don't expire."""
        return self.entities(nodes) & (self.degrees(nodes) > 0)

    def latest_time(self, nodes: Ints, given_only: bool = False) -> float:
        """Return the latest time of the nodes that aren't entities, or -inf. `given_only` skips the untimed."""
        return _latest_time(nodes, self.time, self.sent, self.kind, self.untimed, given_only)

    def label_source(self, node: int) -> str | None:
        """Return the source of a node's label, or of its withdrawal."""
        if self.label_origin[node] == DEFAULTED:
            return DEFAULT_SOURCE
        history = self.label_history
        return history.sources.names[history.source[node]] if history else None

    def labelled_by(self, source: str) -> Ints:
        """Return the nodes whose label, or its withdrawal, is from this source."""
        found = (self.label_origin == DEFAULTED) & (source == DEFAULT_SOURCE)
        history = self.label_history
        if history and source in history.sources.numbers:
            found |= history.source[: self.capacity] == history.sources.numbers[source]
        return np.flatnonzero(found)

    def outdated(self, nodes: Ints, times: np.ndarray) -> NDArray[np.bool_]:
        """Return which nodes have been sent a label that is later than one with this time (NaN: none)."""
        later = self.label_time[nodes] > times
        if self.label_history:
            later |= self.label_history.overruled_time[nodes] >= times
        return later & (self.label_origin[nodes] != DEFAULTED)

    def earlier_labels(self) -> list[Label]:
        """Return the distinct labels that a revert could bring back."""
        return self.label_history.earlier_labels() if self.label_history else []

    def learnable_labels(self, nodes: Ints) -> NDArray[np.int16]:
        """Return the labels that learners should see: -1 if it is set aside, or without features and edges."""
        described = (self.version[nodes] != 0) | (self.degrees(nodes) > 0)
        return np.where(described & (self.set_aside[nodes] == 0), self.label[nodes], -1)

    def latest_labelled(self) -> Ints:
        """Return the nodes of the last few thousand labels, if learners still see those, in the labels' order."""
        positions = np.arange(max(self.labels_taught - _LATEST_LABELS, 0), self.labels_taught)
        nodes = self._latest_labelled[positions % _LATEST_LABELS]
        return nodes[(self.label_sequence[nodes] == positions) & (self.learned_label[nodes] >= 0)]

    def edges_without(self, ignored: frozenset[str]) -> Edges:
        """Return the edges without the link types that have these `name_key`s. See `NarrowedEdges` before reading."""
        if not ignored:
            return self.edges
        if not (edges := self._narrowed.get(ignored)):
            edges = self._narrowed[ignored] = NarrowedEdges(self.edges, self.links, ignored, len(self.ids))
            edges.grow(len(self.key))
        return edges

    # Nodes and edges

    def add(self, ids: Sequence[str]) -> tuple[Ints, Ints]:
        """Create a node for each new id. Return each id's node, and the nodes created. Ids may repeat."""
        nodes, created = self._add(ids)
        if len(created):
            self._mark(created)
        return nodes, created

    def remove(self, nodes: Ints) -> None:
        """Free the numbers of nodes that no longer have edges, features or a label."""
        self._remove(nodes)
        self._mark(nodes)

    def link(self, a: Ints, b: Ints, types: Ints | None = None) -> Ints:
        """Add an edge from each `a` to `b`, which may repeat. Return both ends of each new edge.

        `types` has numbers from `links.types`. Without it the edges are untyped. Afterwards, the caller frees the
        types that got no link.
        """
        ends, other_ends, rows = self._link(a, b, types)
        return self._mark_edges(ends, other_ends, rows)

    def unlink(self, a: Ints, b: Ints, types: Ints | None = None) -> Ints:
        """Remove the link of each type from `a` to `b`, and return both ends of each removed edge.

        Without `types`, or where the type is `UNTYPED`, all the edges between the two are removed.
        """
        rows, parted, other_parted = self.links.remove(a, b, types, self.key)
        ends = self.edges.change(parted, other_parted, self.key, self.learned_label, add=False)
        self._narrow(a, b)
        return self._mark_edges(*ends, rows)

    def set_sent(self, nodes: Ints, time: float) -> None:
        """Note that the nodes have been sent for the first time. They have this time until `set_times`."""
        self.sent[nodes] = True
        self.time[nodes] = time
        self.untimed[nodes] = True
        self._mark(nodes)

    def set_times(self, nodes: Ints, times: Sequence[float]) -> None:
        """Give nodes the times that the user sent."""
        self.time[nodes] = times
        self.untimed[nodes] = False
        self._mark(nodes)

    def renew_untimed(self, nodes: Ints, time: float) -> None:
        """Give this time to those of the nodes that were never sent one."""
        self.time[nodes[self.untimed[nodes]]] = time
        self._mark(nodes)

    def renew_mentioned(self, nodes: Ints, time: float) -> None:
        """Move the time of nodes that were only mentioned forward to this one, but never back."""
        self.time[nodes] = np.fmax(self.time[nodes], time)
        self._mark(nodes)

    def set_kinds(self, nodes: Ints, names: Sequence[str]) -> None:
        """Make nodes entities of these kinds."""
        self.kinds.remove(self.kind[nodes])
        self.kind[nodes] = self.kinds.add(names)
        for edges in self._all_edges():
            edges.changed.note(nodes)
        self._mark(nodes)

    def set_held(self, nodes: Ints, held: bool) -> None:
        """Keep nodes from expiring, or let them expire again."""
        self.held[nodes] = held
        self._mark(nodes)

    # Features

    def set_features(self, nodes: Ints, digests: Ints) -> None:
        """Note that the present entry gives features with these hashes to nodes that have none."""
        self.version[nodes] = self.entry_offset
        self.digest[nodes] = digests
        self.featured += len(nodes)
        self._mark(nodes)

    def clear_features(self, nodes: Ints) -> None:
        """Note that nodes with features have lost them."""
        self.version[nodes] = 0
        self.featured -= len(nodes)
        self._mark(nodes)

    # Labels

    def set_labels(self, nodes: Ints, labels: np.ndarray) -> None:
        """Store labels (-1: none). Learners don't see them before `set_learned_labels`."""
        recount(self.classes.stored_sizes, self.label[nodes], labels)
        self.label[nodes] = labels
        self._mark(nodes)

    def replace_labels(self, nodes: Ints, labels: np.ndarray) -> None:
        """Store labels that differ from the nodes' present ones.

        They are new, so a change hides them only if they come late for nodes whose features have an outdated unit.
        """
        self.set_aside[nodes] = 0
        self.set_labels(nodes, labels)
        for change, first, end in self.outdated_versions:
            late = nodes[(labels >= 0) & (self.version[nodes] >= first) & (self.version[nodes] < end)]
            self.set_aside[late] = change
            self._number_labels(late)

    def set_label_origin(self, nodes: Ints, origin: int) -> None:
        """Note where the nodes' labels come from: `SENT`, `DEFAULTED` or `WITHDRAWN`."""
        nodes = nodes[self.label_origin[nodes] != origin]
        if len(nodes):
            self.label_origin[nodes] = origin
            self._mark(nodes)

    def keep_label_history(self) -> LabelHistory:
        """Return the labels' history, which begins now if there is none."""
        if not self.label_history:
            self.label_history = LabelHistory()
            self.label_history.reserve(self.capacity)
        return self.label_history

    def set_label_times(self, nodes: Ints, times: np.ndarray) -> None:
        """Note when the nodes' labels became known."""
        self.label_time[nodes] = times
        self._mark(nodes)

    def step_labels(self, nodes: Ints, times: np.ndarray, source: str | None) -> None:
        """Date the labels that distinct nodes are about to get, and remember what those replace."""
        if self.label_history or source is not None:
            labels = [self.classes.label(number) for number in self.label[nodes].tolist()]
            replaced = DatedLabels(labels, self.label_origin[nodes], self.label_time[nodes])
            self.keep_label_history().step(nodes, replaced, times, source)
        self.set_label_times(nodes, times)

    def step_labels_back(self, nodes: Ints) -> list[Label | None]:
        """Give distinct nodes the origin, time and source of their earlier labels, and return those labels."""
        if self.label_history:
            labels, origins, times = self.label_history.step_back(nodes)
        else:  # only default labels can be reverted then, and they replace no label
            labels = [None] * len(nodes)
            origins, times = np.zeros(len(nodes), np.int8), np.full(len(nodes), np.nan)
        barred = (origins == DEFAULTED) & (self.kind[nodes] != 0)  # it has become an entity since
        self.label_origin[nodes] = np.where(barred, SENT, origins)
        self.set_label_times(nodes, np.where(barred, np.nan, times))
        return [None if no_default else label for label, no_default in zip(labels, barred, strict=True)]

    def rename_earlier_labels(self, renamed: Callable[[Label], Label]) -> None:
        """Replace each label that a revert could bring back by what `renamed` makes of it."""
        if self.label_history:
            self._mark(self.label_history.rename(renamed))

    def set_learned_labels(self, nodes: Ints, labels: np.ndarray) -> None:
        """Show labels (-1: none) to the learners, and number the new ones in `label_sequence`."""
        if not len(nodes):
            return
        self._number_labels(nodes[(labels >= 0) & (labels != self.learned_label[nodes])])
        self._replace_learned_labels(nodes, labels)
        self._mark(nodes)

    def set_labels_aside(self, nodes: Ints, change: int) -> None:
        """Hide labels from the learners for a change or, with 0, show them again in their old positions."""
        self.set_aside[nodes] = change
        self._replace_learned_labels(nodes, self.learnable_labels(nodes))
        self._mark(nodes)

    def merge_class(self, old: int, new: int | None) -> None:
        """Move the nodes of class `old` to `new`, and free its number. With None, it must have no nodes."""
        if new is not None:
            nodes = np.flatnonzero(self.label == old)
            self.set_labels(nodes, np.full(len(nodes), new, np.int16))
            learned = np.where(self.learned_label[nodes] < 0, -1, new).astype(np.int16)
            self._replace_learned_labels(nodes, learned)
        self.classes.merge(old, new)

    # What-if queries

    @contextmanager
    def temporary_nodes(self, slices: Iterable[Sequence[str]]) -> Iterator[Ints]:
        """Add nodes for the length of a `with` block, and yield each id's node.

        The graph depends only on what it holds, and not on how it came to hold it, so taking them out again leaves
        no trace.
        """
        size = len(self.ids)
        nodes, created = map(np.concatenate, zip((NO_NODES, NO_NODES), *map(self._add, slices), strict=True))
        try:
            yield nodes
        finally:
            self._remove(created)
            if len(self.ids) > size:  # the numbers beyond the old end must not stay behind as free ones
                del self.ids[size:]
                self._free = sorted(node for node in self._free if node < size)

    @contextmanager
    def temporary_edges(self, a: Ints, b: Ints, types: Ints | None) -> Iterator[None]:
        """Add edges, as `link` does, for the length of a `with` block. Their types must have links already."""
        ends, other_ends, rows = self._link(a, b, types)
        self.changed.note(a, b)
        try:
            yield
        finally:
            self.changed.note(a, b)
            self.links.change(rows, self.key, add=False)
            self.edges.change(ends, other_ends, self.key, self.learned_label, add=False)
            self._narrow(a, b)

    @contextmanager
    def temporary_times(self, nodes: Ints, times: np.ndarray, now: float) -> Iterator[None]:
        """Treat nodes as sent with these times (NaN: none) at the time `now`, for the length of a `with` block."""
        before = self.sent[nodes], self.time[nodes], self.untimed[nodes]
        new, given = nodes[~self.sent[nodes]], ~np.isnan(times)
        self.sent[new], self.time[new], self.untimed[new] = True, now, True
        self.time[nodes[given]], self.untimed[nodes[given]] = times[given], False
        self.changed.note(nodes)
        try:
            yield
        finally:
            self.sent[nodes], self.time[nodes], self.untimed[nodes] = before
            self.changed.note(nodes)

    @contextmanager
    def temporary_features(self, nodes: Ints) -> Iterator[None]:
        """Give nodes a version of features that no entry has, for the length of a `with` block."""
        versions = self.version[nodes]
        self.version[nodes] = _WHAT_IF_VERSION
        try:
            yield
        finally:
            self.version[nodes] = versions

    # Checkpoints

    def stored_block(self, start: int, end: int) -> dict[str, np.ndarray]:
        """Return the ids, columns and edges that a checkpoint stores for the nodes from `start` up to `end`."""
        arrays = self.stored_columns(start, end)
        arrays["ids"] = np.frombuffer(orjson.dumps(self.ids[start:end]), np.uint8)
        arrays["edge_counts"], arrays["edges"] = self.edges.lower_neighbors(start, end)
        if self.links and len(rows := self.links.stored(start, end)):
            arrays["links"] = rows
        if self.label_history:
            arrays |= self.label_history.stored_columns(start, end)
        return arrays

    def stored_names(self) -> dict[str, list[str | None]]:
        """Return the names whose numbers the stored blocks hold."""
        names = {"kinds": self.kinds.names, "link_types": self.links.types.names}
        if history := self.label_history:
            names |= {"label_sources": history.sources.names, "earlier_labels": history.labels.names}
        return names

    def restore(
        self,
        blocks: Iterable[Mapping[str, np.ndarray]],
        size: int,
        classes: Classes,
        names: Mapping[str, Any],
        labels_taught: int,
    ) -> Iterator[None]:
        """Fill an empty graph, in slices, from the stored blocks of `size` node numbers, and the `stored_names`.

        Raises `ValueError` if an index in them is out of range.
        """
        self.classes, self.labels_taught = classes, labels_taught
        self.reserve(size)
        history = self.keep_label_history() if "label_sources" in names else None
        edges, links = [], []
        for arrays in blocks:
            edges.append(self._restore_block(arrays))
            if "links" in arrays:
                links.append(arrays["links"])
            yield
        # Labels are counted at their nodes' neighbours, so they are taken out, and set again after the edges.
        labels, learned = self.label, self.learned_label
        self.label, self.learned_label = np.full_like(labels, -1), np.full_like(learned, -1)
        yield from self.edges.fill(edges, self.key)
        yield from self.links.fill(links, names["link_types"], self.key)
        for start in range(0, len(self.ids), _LABELS_PER_SLICE):
            nodes = np.arange(start, min(start + _LABELS_PER_SLICE, len(self.ids)))
            self.set_labels(nodes, labels[nodes])
            self._replace_learned_labels(nodes, learned[nodes])
            yield
        latest = (learned >= 0) | (self.set_aside != 0)
        latest = np.flatnonzero(latest & (self.label_sequence >= labels_taught - _LATEST_LABELS))
        self._latest_labelled[self.label_sequence[latest] % _LATEST_LABELS] = latest
        self.numbers.pop(None, None)  # type: ignore[call-overload]  # the free numbers were entered under None
        self._free = [node for node, name in enumerate(self.ids) if name is None]
        self.featured = int(np.count_nonzero(self.version))
        check_indices(np.array(list(classes.former.values())), len(classes), "a renamed class", lowest=0)
        self.kinds = NameTable(names["kinds"], self.kind)
        if history:
            history.restore_names(names["label_sources"], names["earlier_labels"])

    def _restore_block(self, arrays: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Append the nodes of one stored block, and return the two ends of its edges."""
        ids = orjson.loads(arrays["ids"].tobytes())
        nodes = np.arange(len(self.ids), len(self.ids) + len(ids))
        self.ids += ids
        self.numbers.update(zip(ids, nodes.tolist(), strict=True))
        self._hash_ids(nodes, [name or "" for name in ids])
        for name in ("label", "taught"):
            check_indices(arrays[name], len(self.classes), "a node's class")
        self._restore_columns(nodes, arrays)
        if "label_time" not in arrays:  # labels that were stored without times are dated by their nodes
            self.label_time[nodes] = np.where(self.label[nodes] < 0, np.nan, self.time[nodes] + JUST_AFTER)
        if self.label_history:
            self.label_history.restore_block(nodes, arrays)
        higher = nodes.astype(np.int32).repeat(arrays["edge_counts"])
        lower = arrays["edges"].astype(np.int32)
        if higher.shape != lower.shape or not ((lower >= 0) & (lower < higher)).all():
            raise ValueError("an edge leads to no node")
        return higher, lower

    def _grow(self, capacity: int) -> None:
        super()._grow(capacity)
        self.key, self.prefix = grown(self.key, capacity, 0), grown(self.prefix, capacity, 0)
        for edges in self._all_edges():
            edges.grow(capacity)
        self.links.grow(capacity)
        if self.label_history:
            self.label_history.reserve(capacity)

    def _mark(self, nodes: Ints) -> None:
        super()._mark(nodes)
        self.changed.note(nodes)

    def _add(self, ids: Sequence[str]) -> tuple[Ints, Ints]:
        numbers = self.numbers
        nodes = list(map(numbers.get, ids))
        if None not in nodes:
            return np.array(nodes, np.int64), NO_NODES
        new_nodes, new_ids = [], []
        for place in [place for place, node in enumerate(nodes) if node is None]:
            name = ids[place]
            if name not in numbers:
                if self._free:
                    node = heapq.heappop(self._free)
                    self.ids[node] = name
                else:
                    node = len(self.ids)
                    self.ids.append(name)
                numbers[name] = node
                new_nodes.append(node)
                new_ids.append(name)
            nodes[place] = numbers[name]
        self.reserve(len(self.ids))
        created = np.array(new_nodes, np.int64)
        self._hash_ids(created, new_ids)
        return np.array(nodes, np.int64), created

    def _hash_ids(self, nodes: Ints, ids: Sequence[str]) -> None:
        encoded = [name.encode() for name in ids]
        self.key[nodes] = hashes(encoded)
        self.prefix[nodes] = [crc32(found[0]) >> 1 if found else 0 for found in map(ID_PREFIX.match, encoded)]

    def _remove(self, nodes: Ints) -> None:
        for node in nodes.tolist():
            del self.numbers[self.ids[node]]
            self.ids[node] = None
            heapq.heappush(self._free, node)
        self.kinds.remove(self.kind[nodes])
        if self.label_history:
            self.label_history.forget(nodes)
        self._blank(nodes)

    def _link(self, a: Ints, b: Ints, types: Ints | None) -> tuple[Ints, Ints, Ints]:
        """Add edges. Return the two ends of the new pairs of neighbours, and the new rows of `links`."""
        rows = self.links.add(a, b, types, self.key) if self.links else NO_LINKS
        ends = self.edges.change(a, b, self.key, self.learned_label, add=True)
        self._narrow(a, b)
        return *ends, rows

    def _all_edges(self) -> list[Edges]:
        return [self.edges, *self._narrowed.values()] if self._narrowed else [self.edges]

    def _narrow(self, a: Ints, b: Ints) -> None:
        """Pass a change between each `a` and `b` on to the narrowed copies of the edges."""
        if self._narrowed:
            for edges in self._narrowed.values():
                edges.follow(a, b, self.key, self.learned_label)

    def _mark_edges(self, ends: Ints, other_ends: Ints, rows: Ints) -> Ints:
        """Note that these pairs of neighbours and rows of `links` have changed, and return all their ends."""
        if len(rows):
            ends = np.concatenate([ends, rows[:, 0], rows[:, 1]])
            other_ends = np.concatenate([other_ends, rows[:, 1], rows[:, 0]])
        if len(ends):
            self._mark(np.maximum(ends, other_ends))  # an edge is stored with its higher-numbered node
            self.changed.note(ends)
        return ends

    def _number_labels(self, nodes: Ints) -> None:
        """Give the nodes' labels the next positions in the order of the labels."""
        positions = np.arange(self.labels_taught, self.labels_taught + len(nodes))
        self.label_sequence[nodes] = positions
        self._latest_labelled[positions % _LATEST_LABELS] = nodes
        self.labels_taught += len(nodes)

    def _replace_learned_labels(self, nodes: Ints, labels: np.ndarray) -> None:
        old = self.learned_label[nodes]
        recount(self.classes.learned_sizes, old, labels)
        for edges in self._all_edges():
            edges.vote(nodes, old, labels)
        self.learned_label[nodes] = labels


@kernel
def _latest_time(
    nodes: Ints, times: np.ndarray, sent: np.ndarray, kinds: np.ndarray, untimed: np.ndarray, given_only: bool
) -> float:
    latest = -np.inf
    for node in nodes:
        if sent[node] and kinds[node] == 0 and not (given_only and untimed[node]):
            latest = max(latest, times[node])
    return latest
