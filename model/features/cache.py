"""A bounded cache of the nodes' encoded features, kept on the model's device."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgl.model.arrays import Ints, distinct, grown, kernel
from ocgl.model.dirty_nodes import ChangeListeners
from ocgl.model.features.records import FeatureRecords
from ocgl.model.features.vectors import FeatureVectors, vectors
from ocgl.model.transfer import upload
from ocgl.schema.features import Row
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.values import name_key, text_name

Slots = NDArray[np.int32]
# Missing rows are encoded in batches of this many values, counted as if the rows were dense and at least
# `_MIN_WIDTH` wide. That bounds the temporary memory, also for a learner that widens narrow rows.
_VALUES_PER_BATCH, _MIN_WIDTH = 2**22, 1_024
_BOOKKEEPING_BYTES = 16  # charged to the budget for each slot, on top of its row
_MIN_GROWTH = 1_024  # slots that are added beyond doubling, so that a small cache is seldom copied


class _SlotTable(NamedTuple):
    """What the cache knows about each of its slots."""

    nodes: Ints  # the node whose row is in each slot
    needed_by: Ints  # the last load during which each slot was needed, and so couldn't be evicted
    free: Ints  # a stack: the number of slots that were given up, followed by those slots


class FeatureCache:
    """Holds the output of one learner's `encode` for the nodes that were read recently.

    A *slot* is a row of the tensor `rows`. Slot 0 is all zeros, and serves for padding and for nodes without
    features. The cache grows up to its budget in bytes, and then evicts its oldest rows. It exceeds the budget if
    that is what it takes to hold all the nodes of a single look-up.
    """

    def __init__(
        self,
        records: FeatureRecords,
        layout: FeatureLayout,
        encode: Callable[[FeatureVectors], Tensor],
        device: torch.device,
        budget: int,
        ignored: frozenset[str],
        with_terms: bool,
    ) -> None:
        self.ignored = ignored  # the `name_key` of each feature and text that counts as missing
        self._with_terms = with_terms  # whether the vectors include the categories, tags and texts
        self.layout, self.budget, self.device = layout, budget, device
        self._source, self._encode = records, encode
        self.rows = torch.zeros_like(encode(self._vectors([b""])), device=device)  # [slots, encoded width]
        self.slots: Slots = np.empty(0, np.int32)  # each node's; 0 for none, and negated while it is loading
        self.changed = ChangeListeners()  # told of each node that gets or loses a slot
        self.reads = 0  # look-ups of nodes with features
        self.misses = 0  # rows that had to be loaded
        self._table = _SlotTable(np.zeros(1, np.int64), np.zeros(1, np.int64), np.zeros(1, np.int64))
        self.size = 1  # the slots that have been given out so far
        self._next_evicted = 0  # eviction goes round the slots, and continues at this one
        self._loads = 0
        self._unsent: tuple[Ints, Tensor] | None = None  # the slots and rows that the next `send` writes
        # Each slot's record, once `features` has been called. An array of objects is read faster than a list is.
        self._records: NDArray[np.object_] | None = None
        self._record_bytes = 0
        # Hashing text and parsing long lists is slow, so a graph that has them keeps packed vectors for records.
        self._packs = bool(layout.blocks) and with_terms

    def locate(self, nodes: Ints) -> Ints:
        """Return the slots of nodes, in an array of any shape that is padded with -1, and load what is missing.

        The slots are valid until the next call.
        """
        version, flat = self._source.graph.version, nodes.ravel()
        if len(self.slots) < len(version):
            self.slots = grown(self.slots, len(version), 0)
        slots, missing, reads = _locate(flat, self.slots, version)
        self.reads += reads
        if len(missing):
            self._load(distinct(missing), slots)
            slots = _locate(flat, self.slots, version)[0]
        return slots.reshape(nodes.shape)

    def send(self, *arrays: np.ndarray | Tensor) -> list[Tensor]:
        """Copy arrays to the device, and return them as tensors.

        The rows that were loaded last travel in the same transfer, so `rows` is complete only after this call.
        """
        if not self._unsent:
            return upload(self.device, *arrays)
        slots, rows, *tensors = upload(self.device, *self._unsent, *arrays)
        self.rows.index_copy_(0, slots, rows)
        self._unsent = None
        return tensors

    def features(self, nodes: Ints) -> FeatureVectors:
        """Return the nodes' features before encoding. From the first call on, the cache keeps records too."""
        kept = self._kept(nodes)
        return FeatureVectors.unpacked(kept, self.layout.width) if self._packs else self._vectors(kept)

    def uncached_features(self, nodes: Ints) -> FeatureVectors:
        """Return what `features` does, for nodes that have some, straight from their records."""
        return self._vectors(self._source.read(nodes))

    def named(self, nodes: Ints) -> list[Row]:
        """Return the nodes' named features. The cache must have been made without terms, so that it packs nothing."""
        return [self._decode(record) if record else {} for record in self._kept(nodes)]

    def uncached_named(self, nodes: Ints) -> list[Row]:
        """Return the named features of nodes that have some, straight from their records."""
        return list(map(self._decode, self._source.read(nodes)))

    def drop(self, nodes: Ints) -> None:
        """Forget the rows of nodes whose features have changed."""
        _drop(self.slots, nodes, self._table.free)
        self.changed.note(nodes)

    def _kept(self, nodes: Ints) -> list[bytes]:
        if self._records is None:
            self._records = np.full(len(self._table.nodes), b"", object)
            self.drop(np.arange(len(self.slots)))
        slots = self.locate(nodes)  # which may replace the array
        return self._records[slots].tolist()

    def _vectors(self, records: Sequence[bytes]) -> FeatureVectors:
        return vectors(records, self.layout, self._decode, self._with_terms)

    def _decode(self, record: bytes) -> Row:
        row = self._source.decoder.decode(record)
        if not self.ignored:
            return row
        return {key: value for key, value in row.items() if name_key(text_name(key)) not in self.ignored}

    def _load(self, nodes: Ints, in_use: Ints) -> None:
        """Read and encode the nodes' features, without evicting the slots `in_use`."""
        records = self._source.read(nodes)
        slots = self._assign(nodes, in_use)
        step = _VALUES_PER_BATCH // max(self.layout.width, _MIN_WIDTH)
        for start in range(0, len(nodes), step):
            self.send()
            features = self._vectors(records[start : start + step])
            if self._packs and self._records is not None:
                records[start : start + step] = features.packed()
            self._unsent = slots[start : start + step], self._encode(features).cpu()
        if self._records is not None:
            for slot, record in zip(slots.tolist(), records, strict=True):
                self._record_bytes += len(record) - len(self._records[slot])
                self._records[slot] = record
        self.slots[nodes] = slots
        self.changed.note(nodes)
        self.misses += len(nodes)

    def _assign(self, nodes: Ints, in_use: Ints) -> Ints:
        """Return a slot for each node. The cache grows as far as its budget allows before it evicts."""
        row_bytes = self.rows.shape[1] * self.rows.element_size() + _BOOKKEEPING_BYTES
        affordable = self.budget // (row_bytes + self._record_bytes // self.size)
        limit = max(affordable, int(np.count_nonzero(in_use)) + len(nodes) + 1)
        wanted = min(self.size + len(nodes) - int(self._table.free[0]), limit)
        if len(self._table.nodes) < wanted:
            # Growing copies every row, while queries wait. So a cache that starts on a large graph grows only once.
            expected = max(2 * self.size + _MIN_GROWTH, self._source.graph.featured + 1)
            self._grow(max(wanted, min(expected, limit)))
        self._loads += 1
        slots, evicted, self.size, self._next_evicted = _assign(
            nodes, in_use, self.slots, self._table, self._loads, (self.size, limit, self._next_evicted)
        )
        self.changed.note(evicted)
        return slots

    def _grow(self, capacity: int) -> None:
        rows = self.rows.new_empty(capacity, self.rows.shape[1])
        rows[: self.size] = self.rows[: self.size]
        self.rows = rows
        self._table = _SlotTable(*(grown(array, capacity, 0) for array in self._table))
        if self._records is not None:
            self._records = np.append(self._records, np.full(capacity - len(self._records), b"", object))


@kernel
def _locate(nodes: Ints, slot_of: Slots, version: Ints) -> tuple[Ints, Ints, int]:
    """Return the nodes' slots (0: none), the nodes whose rows are missing, and how many nodes have features."""
    slots, hits = np.zeros(len(nodes), np.int64), 0
    missing, misses = np.empty(len(nodes), np.int64), 0
    for i, node in enumerate(nodes):
        if node >= 0:
            if slot_of[node] > 0:
                slots[i] = slot_of[node]
                hits += 1
            elif version[node] != 0:
                missing[misses] = node
                misses += 1
    return slots, missing[:misses], hits + misses


@kernel
def _drop(slot_of: Slots, nodes: Ints, free: Ints) -> None:
    for node in nodes:
        if node < len(slot_of) and slot_of[node]:
            free[0] += 1
            free[free[0]] = abs(slot_of[node])
            slot_of[node] = 0


@kernel
def _assign(
    nodes: Ints, in_use: Ints, slot_of: Slots, table: _SlotTable, load: int, extent: tuple[int, int, int]
) -> tuple[Ints, Ints, int, int]:
    """Reserve a slot for each node. `extent` is the cache's size, its limit, and the next slot to evict.

    Returns the slots, the nodes that were evicted, the new size and the next slot to evict.
    """
    node_of, needed_by, free = table
    size, limit, victim = extent
    needed_by[0] = load
    for slot in in_use:
        needed_by[slot] = load
    for node in nodes:
        needed_by[-slot_of[node]] = load

    slots = np.empty(len(nodes), np.int64)
    evicted, evictions = np.empty(len(nodes), np.int64), 0
    for i, node in enumerate(nodes):
        if slot_of[node]:  # it was reserved by an earlier load that failed
            slots[i] = -slot_of[node]
        elif free[0]:
            slots[i] = free[free[0]]
            free[0] -= 1
        elif size < limit:
            slots[i] = size
            size += 1
        else:
            while needed_by[victim] == load:
                victim = (victim + 1) % size
            evicted[evictions] = node_of[victim]
            evictions += 1
            slot_of[node_of[victim]] = 0
            slots[i] = victim
            victim = (victim + 1) % size
        slot_of[node] = -slots[i]
        node_of[slots[i]] = node
        needed_by[slots[i]] = load
    return slots, evicted[:evictions], size, victim
