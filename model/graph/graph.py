"""The graph in arrays. A node is a small number, which is used again after the node is deleted."""

import heapq
import re
from collections.abc import Sequence
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from ocgl.model.arrays import NO_NODES, Ints, grown, hashes
from ocgl.model.graph.adjacency import LOW, SIZE
from ocgl.model.graph.classes import Classes, recount
from ocgl.model.graph.edges import Edges
from ocgl.model.graph.kinds import Kinds
from ocgl.model.quality.counters import WorkCounters

BLOCK = 1_024  # nodes that are stored together
# What comes before an id's first colon (`card:x7`), or the word before its last part (`card-7`, `card_x7`).
_PREFIX = re.compile(rb"[^:]{1,64}(?=:)|[A-Za-z_]{1,64}(?=[-_][^-_]*$)")

# Where a node's label, or its lack of one, comes from. WITHDRAWN keeps the default label away.
SENT, DEFAULTED, WITHDRAWN = range(3)

# The columns that are stored: their type, and their value in a free place.
COLUMNS: dict[str, tuple[Any, float]] = {
    "version": (np.int64, 0),
    "digest": (np.int64, 0),
    "label": (np.int16, -1),
    "learned_label": (np.int16, -1),
    "label_sequence": (np.int64, 0),
    "sent": (np.bool_, False),
    "time": (np.float64, np.nan),
    "served": (np.int16, -1),
    "confidence": (np.float32, np.nan),
    "raw_confidence": (np.float32, np.nan),
    "runner_up": (np.int16, -1),
    "runner_up_share": (np.float32, np.nan),
    "kind": (np.int16, 0),
    "held": (np.bool_, False),
    "untimed": (np.bool_, False),
    "label_origin": (np.int8, SENT),
}


class Graph:
    version: Ints  # the offset at which the features were written; 0 without any
    digest: Ints  # a hash of the features
    label: NDArray[np.int16]  # as stored
    learned_label: NDArray[
        np.int16
    ]  # the label once the node has features or edges: the one that learners see
    label_sequence: Ints  # how many labels had been taught before this one
    sent: NDArray[np.bool_]  # it came as a node, and wasn't only mentioned
    time: NDArray[np.float64]  # its own time or, if only mentioned, that of its latest edge or label
    served: NDArray[np.int16]  # the class predicted on arrival
    confidence: NDArray[np.float32]  # of that prediction
    raw_confidence: NDArray[np.float32]  # the same before the live calibration lowered it
    runner_up: NDArray[np.int16]  # the class in second place
    runner_up_share: NDArray[np.float32]  # its probability
    kind: NDArray[np.int16]  # an entity's kind, by its number in `kinds`; 0 for an ordinary node
    held: NDArray[np.bool_]  # it is kept from expiring until the user resumes
    untimed: NDArray[np.bool_]  # it was never sent a time, so `time` is when its features last changed
    label_origin: NDArray[np.int8]

    def __init__(self) -> None:
        self.ids: list[str | None] = []
        self.numbers: dict[str, int] = {}
        self.free: list[int] = []  # a heap: taking the lowest doesn't depend on the order of deletion
        self.classes = Classes([])
        self.kinds = Kinds([None], NO_NODES)
        self.edges = Edges()
        self.counters = WorkCounters()
        self.labels_taught = 0
        self.featured = 0
        self.key = NO_NODES  # a hash of each id
        self.prefix = np.empty(0, np.int32)  # a hash of each id's prefix; 0 without one
        self.changed_at = NO_NODES  # the offset that last changed each block
        for name, (dtype, _) in COLUMNS.items():
            setattr(self, name, np.empty(0, dtype))
        self.reserve(BLOCK)

    def reserve(self, size: int) -> None:
        if size > len(self.key):
            size = -(-max(size, len(self.key) * 3 // 2) // BLOCK) * BLOCK
            for name, (_, blank) in COLUMNS.items():
                setattr(self, name, grown(getattr(self, name), size, blank))
            self.key, self.changed_at = grown(self.key, size, 0), grown(self.changed_at, size // BLOCK, 0)
            self.prefix = grown(self.prefix, size, 0)
            for lists in (self.edges.neighbors, self.edges.tallies):
                lists.heads = grown(lists.heads, size, 0)

    def find(self, ids: Sequence[str]) -> Ints:
        """Each id's node, or -1."""
        get = self.numbers.get
        return np.array([get(name, -1) for name in ids], np.int64)

    def add(self, ids: Sequence[str]) -> tuple[Ints, list[int]]:
        """Each id's node, and the nodes that this created."""
        numbers, created = self.numbers, []
        nodes = list(map(numbers.get, ids))
        if None in nodes:
            for place in [place for place, node in enumerate(nodes) if node is None]:
                name = ids[place]
                if name not in numbers:
                    if self.free:
                        self.ids[node := heapq.heappop(self.free)] = name
                    else:
                        node = len(self.ids)
                        self.ids.append(name)
                    numbers[name] = node
                    created.append(node)
                nodes[place] = numbers[name]
            self.reserve(len(self.ids))
            self.hash_ids(created, [str(self.ids[node]) for node in created])
        return np.array(nodes, np.int64), created

    def hash_ids(self, nodes: Ints | list[int], ids: Sequence[str]) -> None:
        """Fill in `key` and `prefix` for new nodes."""
        encoded = [name.encode() for name in ids]
        self.key[nodes] = hashes(encoded)
        self.prefix[nodes] = [crc32(found[0]) >> 1 if found else 0 for found in map(_PREFIX.match, encoded)]

    def release(self, nodes: Ints) -> None:
        """Free nodes that have no edges, features or label."""
        for node in nodes.tolist():
            del self.numbers[self.ids[node]]
            self.ids[node] = None
            heapq.heappush(self.free, node)
        self.kinds.remove(self.kind[nodes])
        for name, (_, blank) in COLUMNS.items():
            getattr(self, name)[nodes] = blank

    def set_kinds(self, nodes: Ints, names: Sequence[str]) -> None:
        self.kinds.remove(self.kind[nodes])
        self.kind[nodes] = self.kinds.add(names)
        self.edges.changed.note(nodes)

    def linked_entities(self, nodes: Ints) -> NDArray[np.bool_]:
        """Which nodes have edges, and either a kind or were only mentioned. They don't expire."""
        return ((self.kind[nodes] != 0) | ~self.sent[nodes]) & (self.degrees(nodes) > 0)

    def degrees(self, nodes: Ints) -> Ints:
        return self.edges.neighbors.heads[nodes, SIZE]

    def neighbors(self, node: int, limit: int | None = None) -> Ints:
        return self.edges.neighbors[node][:limit] & LOW

    def link(self, a: Ints, b: Ints) -> tuple[Ints, Ints]:
        return self.edges.change(a, b, self.key, self.learned_label, add=True)

    def unlink(self, a: Ints, b: Ints) -> tuple[Ints, Ints]:
        return self.edges.change(a, b, self.key, self.learned_label, add=False)

    def set_labels(self, nodes: Ints, labels: np.ndarray) -> None:
        recount(self.classes.stored_sizes, self.label[nodes], labels)
        self.label[nodes] = labels

    def set_learned_labels(self, nodes: Ints, labels: np.ndarray) -> None:
        old = self.learned_label[nodes]
        recount(self.classes.learned_sizes, old, labels)
        self.edges.vote(nodes, old, labels)
        self.learned_label[nodes] = labels

    def changed(self, nodes: Ints, offset: int) -> None:
        self.changed_at[nodes // BLOCK] = offset
