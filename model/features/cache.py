"""A bounded cache of encoded feature rows, on the model's device."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgl.model.arrays import Ints, distinct, grown, kernel
from ocgl.model.device.dirty_nodes import ChangeListeners
from ocgl.model.device.transfer import upload
from ocgl.model.features.records import FeatureRecords
from ocgl.model.features.vectors import FeatureVectors, vectors
from ocgl.schema.layout import FeatureLayout

Slots = NDArray[np.int32]
_ENCODED_AT_ONCE = 2**22  # values, were the rows dense
_BOOKKEEPING = 16  # bytes a slot


class FeatureCache:
    """Grows up to its budget, then replaces its oldest rows. It always holds one whole look-up.

    Slot 0, all zeros, is that of padding and of nodes without features.
    """

    def __init__(
        self,
        records: FeatureRecords,
        layout: FeatureLayout,
        encode: Callable[[FeatureVectors], Tensor],
        device: torch.device,
        budget: int,
    ) -> None:
        self.source, self.layout, self.encode, self.budget = records, layout, encode, budget
        self.device, self.changed = device, ChangeListeners()  # told of each node that gets or loses a slot
        self.rows = torch.zeros_like(encode(vectors([b""], layout)), device=device)  # [slots, encoded width]
        self.waiting: tuple[Ints, Tensor] | None = None  # the slots and rows that the next `send` writes
        self.slots: Slots = np.empty(0, np.int32)  # each node's; 0 for none, negated until its row is there
        self.nodes = np.zeros(1, np.int64)  # each slot's
        self.needed = np.zeros(1, np.int64)  # the last load that each slot was needed beside
        self.spare = np.zeros(1, np.int64)  # how many slots were given up, and then those slots
        self.records: dict[int, bytes] | None = None  # each slot's, once a learner has asked for any
        self.size, self.hand, self.loads, self.record_bytes = 1, 0, 0, 0
        self.reads = self.misses = 0

    def locate(self, nodes: Ints) -> Ints:
        """The slots of nodes in an array of any shape, padded with -1. They hold until the next call."""
        version, flat = self.source.graph.version, nodes.ravel()
        if len(self.slots) < len(version):
            self.slots = grown(self.slots, len(version), 0)
        slots, missing, reads = _locate(flat, self.slots, version)
        self.reads += reads
        if len(missing):
            self._load(distinct(missing), slots)
            slots = _locate(flat, self.slots, version)[0]
        return slots.reshape(nodes.shape)

    def send(self, *arrays: np.ndarray | Tensor) -> list[Tensor]:
        """The arrays on the device. The latest rows travel with them, so `rows` is whole only after this."""
        if not self.waiting:
            return upload(self.device, *arrays)
        slots, rows, *tensors = upload(self.device, *self.waiting, *arrays)
        self.rows.index_copy_(0, slots, rows)
        self.waiting = None
        return tensors

    def features(self, nodes: Ints) -> FeatureVectors:
        if self.records is None:
            self.records = {0: b""}
            self.drop(np.arange(len(self.slots)))
        slots = self.locate(nodes).tolist()
        return vectors([self.records[slot] for slot in slots], self.layout)

    def drop(self, nodes: Ints) -> None:
        """Forget nodes whose features have changed."""
        _drop(self.slots, nodes, self.spare)
        self.changed.note(nodes)

    def _load(self, nodes: Ints, in_use: Ints) -> None:
        records = self.source.read(nodes)
        slots = self._assign(nodes, in_use)
        step = _ENCODED_AT_ONCE // max(self.layout.width, 1_024)
        for start in range(0, len(nodes), step):
            self.send()
            rows = self.encode(vectors(records[start : start + step], self.layout))
            self.waiting = slots[start : start + step], rows.cpu()
        if self.records is not None:
            for slot, record in zip(slots.tolist(), records, strict=True):
                self.record_bytes += len(record) - len(self.records.get(slot, b""))
                self.records[slot] = record
        self.slots[nodes] = slots
        self.changed.note(nodes)
        self.misses += len(nodes)

    def _assign(self, nodes: Ints, in_use: Ints) -> Ints:
        row_bytes = self.rows.shape[1] * self.rows.element_size() + _BOOKKEEPING
        affordable = self.budget // (row_bytes + self.record_bytes // self.size)
        limit = max(affordable, int(np.count_nonzero(in_use)) + len(nodes) + 1)
        if len(self.nodes) < (wanted := min(self.size + len(nodes) - int(self.spare[0]), limit)):
            room = max(wanted, min(2 * self.size + 1_024, limit))
            rows = self.rows.new_empty(room, self.rows.shape[1])
            rows[: self.size] = self.rows[: self.size]
            self.rows, self.nodes, self.needed = rows, grown(self.nodes, room, 0), grown(self.needed, room, 0)
            self.spare = grown(self.spare, room, 0)
        self.loads += 1
        slots, evicted, self.size, self.hand = _assign(
            nodes, in_use, self.slots, self.nodes, self.needed, self.spare, self.loads, self.size, limit, self.hand
        )  # fmt: skip
        self.changed.note(evicted)
        return slots


@kernel
def _locate(nodes: Ints, slot_of: Slots, version: Ints) -> tuple[Ints, Ints, int]:
    slots, missing, n, reads = np.zeros(len(nodes), np.int64), np.empty(len(nodes), np.int64), 0, 0
    for i, node in enumerate(nodes):
        if node >= 0:
            if slot_of[node] > 0:
                slots[i] = slot_of[node]
                reads += 1
            elif version[node] != 0:
                missing[n] = node
                n += 1
    return slots, missing[:n], reads + n


@kernel
def _drop(slot_of: Slots, nodes: Ints, spare: Ints) -> None:
    for node in nodes:
        if node < len(slot_of) and slot_of[node]:
            spare[0] += 1
            spare[spare[0]], slot_of[node] = abs(slot_of[node]), 0


@kernel
def _assign(
    nodes: Ints, in_use: Ints, slot_of: Slots, node_of: Ints, needed: Ints, spare: Ints,
    load: int, size: int, limit: int, hand: int
) -> tuple[Ints, Ints, int, int]:  # fmt: skip
    """Each node's own slot, a spare one, a new one, or the next that this look-up doesn't need; and who lost theirs."""
    slots, evicted, n = np.empty(len(nodes), np.int64), np.empty(len(nodes), np.int64), 0
    needed[0] = load
    for slot in in_use:
        needed[slot] = load
    for node in nodes:
        needed[-slot_of[node]] = load
    for i, node in enumerate(nodes):
        if slot_of[node]:
            slots[i] = -slot_of[node]
        elif spare[0]:
            slots[i] = spare[spare[0]]
            spare[0] -= 1
        elif size < limit:
            slots[i], size = size, size + 1
        else:
            while needed[hand] == load:
                hand = (hand + 1) % size
            evicted[n], n = node_of[hand], n + 1
            slots[i], slot_of[node_of[hand]], hand = hand, 0, (hand + 1) % size
        slot_of[node], node_of[slots[i]], needed[slots[i]] = -slots[i], node, load
    return slots, evicted[:n], size, hand
