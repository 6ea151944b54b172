"""A bounded cache of encoded feature rows, on the model's device."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgl.model.adjacency import Ints, kernel
from ocgl.model.graph import grown
from ocgl.model.records import Records
from ocgl.model.sparse import Sparse, vectors
from ocgl.schema.shape import Layout

EMPTY = 0  # the slot, all zeros, of padding and of nodes without features
_ABSENT = -1
_ENCODED_AT_ONCE = 2**22  # values, were the rows dense


class Cache:
    """Grows up to its budget, then replaces its oldest rows. It always holds one whole look-up."""

    def __init__(
        self, records: Records, layout: Layout, encode: Callable[[Sparse], Tensor], budget: int
    ) -> None:
        self.source, self.layout, self.encode, self.budget = records, layout, encode, budget
        self.rows = torch.zeros_like(encode(vectors([b""], layout)))  # [slots, encoded width]
        self.records = [b""]  # each slot's
        self.nodes = np.full(1, -1, np.int64)  # each slot's, or -1
        self.slots = np.empty(0, np.int32)  # each node's
        self.vacant: list[int] = []
        self.bytes = self.hand = self.reads = self.misses = 0

    def locate(self, nodes: Ints) -> Ints:
        """The slots of nodes in an array of any shape, padded with -1. They hold until the next call."""
        version, flat = self.source.graph.version, nodes.ravel()
        if len(self.slots) < len(version):
            self.slots = grown(self.slots, len(version), _ABSENT)
        slots, missing, reads = _locate(flat, self.slots, version)
        self.reads += reads
        if len(missing):
            self._load(np.unique(missing) if len(missing) > 1 else missing, slots)
            slots = _locate(flat, self.slots, version)[0]
        return slots.reshape(nodes.shape)

    def drop(self, nodes: Ints) -> None:
        """Forget nodes whose features have changed."""
        nodes = nodes[nodes < len(self.slots)]
        slots = self.slots[nodes]
        self.slots[nodes] = _ABSENT
        for slot in slots[slots > EMPTY].tolist():
            self.bytes -= len(self.records[slot])
            self.records[slot], self.nodes[slot] = b"", -1
            self.vacant.append(slot)

    def _load(self, nodes: Ints, in_use: Ints) -> None:
        records = self.source.read(nodes)
        step = _ENCODED_AT_ONCE // max(self.layout.width, 1_024)
        for start in range(0, len(nodes), step):
            part = records[start : start + step]
            rows = self.encode(vectors(part, self.layout))
            slots = self._take(len(part), in_use if start == 0 else np.append(in_use, self.slots[nodes]))
            self.rows[torch.from_numpy(slots).to(rows.device)] = rows
            self.nodes[slots], self.slots[nodes[start : start + step]] = nodes[start : start + step], slots
            for slot, record in zip(slots.tolist(), part, strict=True):
                self.records[slot] = record
            self.bytes += sum(map(len, part))
        self.misses += len(nodes)

    def _take(self, count: int, in_use: Ints) -> Ints:
        row_bytes = self.rows.shape[1] * self.rows.element_size() + 64
        if self.bytes + (len(self.records) + count) * row_bytes > self.budget and len(self.vacant) < count:
            kept = np.unique(in_use)
            size = len(self.records)
            ring = (self.hand + np.arange(min(count + len(kept) + len(self.vacant) + 1, size))) % size
            victims = ring[(self.nodes[ring] >= 0) & ~np.isin(ring, kept)][: count - len(self.vacant)]
            if len(victims):
                self.hand = int(victims[-1]) + 1
                self.drop(self.nodes[victims])
        slots = [self.vacant.pop() for _ in range(min(count, len(self.vacant)))]
        size, more = len(self.records), count - len(slots)
        if size + more > len(self.rows):
            room = max(size + more, min(2 * size + 1_024, self.budget // row_bytes))
            rows = self.rows.new_empty(room, self.rows.shape[1])
            rows[:size] = self.rows[:size]
            self.rows, self.nodes = rows, grown(self.nodes, room, -1)
        self.records += [b""] * more
        return np.array([*slots, *range(size, size + more)], np.int64)


@kernel
def _locate(nodes: Ints, slot_of: NDArray[np.int32], version: Ints) -> tuple[Ints, Ints, int]:
    slots, missing, n, reads = np.zeros(len(nodes), np.int64), np.empty(len(nodes), np.int64), 0, 0
    for i, node in enumerate(nodes):
        if node >= 0:
            if slot_of[node] != _ABSENT:
                slots[i] = slot_of[node]
                reads += 1
            elif version[node] != 0:
                missing[n] = node
                n += 1
    return slots, missing[:n], reads + n
