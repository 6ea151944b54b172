"""A graph's nodes, edges and labels, held in arrays.

Inside the model, a node is a small number that indexes those arrays. The number of a deleted node is used again.
"""

import heapq
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar
from zlib import crc32

import numpy as np
import orjson
from numpy.typing import NDArray

from ocgl.model.arrays import NO_NODES, Ints, grown, hashes
from ocgl.model.counters import WorkCounters
from ocgl.model.graph.classes import Classes, recount
from ocgl.model.graph.columns import NodeColumn, NodeColumns, check_indices
from ocgl.model.graph.edges import Edges
from ocgl.model.graph.kinds import Kinds

# An id's prefix is what comes before its first colon (`card:x7`), or the word before its last part (`card-7`).
_PREFIX = re.compile(rb"[^:]{1,64}(?=:)|[A-Za-z_]{1,64}(?=[-_][^-_]*$)")
_LABELS_PER_SLICE = 32_768  # in a restore; with more it is faster, but keeps other graphs waiting longer
_WHAT_IF_VERSION = -1  # the version of features that are being scored but not stored

# Where a node's label, or its lack of one, comes from. WITHDRAWN keeps the default label away.
SENT, DEFAULTED, WITHDRAWN = range(3)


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
        "label_origin": NodeColumn(np.int8, SENT),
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
    label_origin: NDArray[np.int8]  # SENT, DEFAULTED or WITHDRAWN
    sent: NDArray[np.bool_]  # whether it was sent as a node, and not only mentioned in an edge or a label
    time: NDArray[np.float64]  # its own time or, if it was only mentioned, that of its latest edge or label
    untimed: NDArray[np.bool_]  # whether it was sent without a time, so `time` is when its features changed
    kind: NDArray[np.int16]  # an entity's kind, as a number in `kinds`; 0 for an ordinary node
    held: NDArray[np.bool_]  # whether it is kept from expiring until the user resumes

    def __init__(self) -> None:
        self.ids: list[str | None] = []  # each number's id; None where the number is free
        self.numbers: dict[str, int] = {}  # each id's number
        self.classes = Classes([])
        self.kinds = Kinds([None], NO_NODES)
        self.edges = Edges()
        self.counters = WorkCounters()
        self.labels_taught = 0  # how many labels the learners have been given so far
        self.featured = 0  # how many nodes have features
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

    def linked_entities(self, nodes: Ints) -> NDArray[np.bool_]:
        """Return which nodes have edges and either have a kind or were only mentioned. They don't expire."""
        return ((self.kind[nodes] != 0) | ~self.sent[nodes]) & (self.degrees(nodes) > 0)

    def learnable_labels(self, nodes: Ints) -> NDArray[np.int16]:
        """Return the labels that learners should see: -1 for a node with neither features nor edges."""
        return np.where((self.version[nodes] != 0) | (self.degrees(nodes) > 0), self.label[nodes], -1)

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

    def link(self, a: Ints, b: Ints) -> Ints:
        """Add an edge between each `a` and `b`, which may repeat. Return both ends of each new edge."""
        return self._change_edges(a, b, add=True)

    def unlink(self, a: Ints, b: Ints) -> Ints:
        """Remove the edge between each `a` and `b`, which may repeat. Return both ends of each removed edge."""
        return self._change_edges(a, b, add=False)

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
        self.kinds.remove(self.kind[nodes])
        self.kind[nodes] = self.kinds.add(names)
        self.edges.changed.note(nodes)
        self._mark(nodes)

    def set_held(self, nodes: Ints, held: bool) -> None:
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

    def set_label_origin(self, nodes: Ints, origin: int) -> None:
        nodes = nodes[self.label_origin[nodes] != origin]
        if len(nodes):
            self.label_origin[nodes] = origin
            self._mark(nodes)

    def set_learned_labels(self, nodes: Ints, labels: np.ndarray) -> None:
        """Show labels (-1: none) to the learners, and number the new ones in `label_sequence`."""
        if not len(nodes):
            return
        fresh = nodes[(labels >= 0) & (labels != self.learned_label[nodes])]
        self.label_sequence[fresh] = np.arange(self.labels_taught, self.labels_taught + len(fresh))
        self.labels_taught += len(fresh)
        self._replace_learned_labels(nodes, labels)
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
    def temporary_nodes(self, ids: Sequence[str], edges: np.ndarray) -> Iterator[Ints]:
        """Add nodes and edges for the length of a `with` block, and yield each id's node.

        `edges` is [edges, 2], as places in `ids`. The graph depends only on what it holds, and not on how it came
        to hold it, so taking them out again leaves no trace.
        """
        size = len(self.ids)
        nodes, created = self._add(ids)
        a, b = nodes[edges].T
        added = self.edges.change(a, b, self.key, self.learned_label, add=True)
        try:
            yield nodes
        finally:
            self.edges.change(*added, self.key, self.learned_label, add=False)
            self._remove(created)
            if len(self.ids) > size:  # the numbers beyond the old end must not stay behind as free ones
                del self.ids[size:]
                self._free = sorted(node for node in self._free if node < size)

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
        return arrays

    def restore(
        self,
        blocks: Iterable[Mapping[str, np.ndarray]],
        size: int,
        classes: Classes,
        kinds: list[str | None],
        labels_taught: int,
    ) -> Iterator[None]:
        """Fill an empty graph, in slices, from the stored blocks of `size` node numbers.

        Raises `ValueError` if an index in them is out of range.
        """
        self.classes, self.labels_taught = classes, labels_taught
        self.reserve(size)
        edges = []
        for arrays in blocks:
            edges.append(self._restore_block(arrays))
            yield
        # Labels are counted at their nodes' neighbours, so they are taken out, and set again after the edges.
        labels, learned = self.label, self.learned_label
        self.label, self.learned_label = np.full_like(labels, -1), np.full_like(learned, -1)
        yield from self.edges.fill(edges, self.key)
        for start in range(0, len(self.ids), _LABELS_PER_SLICE):
            nodes = np.arange(start, min(start + _LABELS_PER_SLICE, len(self.ids)))
            self.set_labels(nodes, labels[nodes])
            self._replace_learned_labels(nodes, learned[nodes])
            yield
        self.numbers.pop(None, None)  # type: ignore[call-overload]  # the free numbers were entered under None
        self._free = [node for node, name in enumerate(self.ids) if name is None]
        self.featured = int(np.count_nonzero(self.version))
        check_indices(self.kind, len(kinds), "a node's kind", lowest=0)
        check_indices(np.array(list(classes.former.values())), len(classes), "a renamed class", lowest=0)
        self.kinds = Kinds(kinds, self.kind)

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
        higher = nodes.astype(np.int32).repeat(arrays["edge_counts"])
        lower = arrays["edges"].astype(np.int32)
        if higher.shape != lower.shape or not ((lower >= 0) & (lower < higher)).all():
            raise ValueError("an edge leads to no node")
        return higher, lower

    def _grow(self, capacity: int) -> None:
        super()._grow(capacity)
        self.key, self.prefix = grown(self.key, capacity, 0), grown(self.prefix, capacity, 0)
        self.edges.grow(capacity)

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
        self.prefix[nodes] = [crc32(found[0]) >> 1 if found else 0 for found in map(_PREFIX.match, encoded)]

    def _remove(self, nodes: Ints) -> None:
        for node in nodes.tolist():
            del self.numbers[self.ids[node]]
            self.ids[node] = None
            heapq.heappush(self._free, node)
        self.kinds.remove(self.kind[nodes])
        self._blank(nodes)

    def _change_edges(self, a: Ints, b: Ints, add: bool) -> Ints:
        ends, other_ends = self.edges.change(a, b, self.key, self.learned_label, add)
        if len(ends):
            self._mark(np.maximum(ends, other_ends))  # an edge is stored with its higher-numbered node
        return ends

    def _replace_learned_labels(self, nodes: Ints, labels: np.ndarray) -> None:
        old = self.learned_label[nodes]
        recount(self.classes.learned_sizes, old, labels)
        self.edges.vote(nodes, old, labels)
        self.learned_label[nodes] = labels
