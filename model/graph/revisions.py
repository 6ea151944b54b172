"""Tells which inputs arriving nodes really have, which ones they get only afterwards, and how many arrive together.

The store keeps a node's latest features, and edges have no times. So a feature such as `refunded`, or a link to a
case that investigators opened, looks as if it had been known on arrival. A learner that trained on it would be blind
on arrivals. An *input* is a named feature or a sort of link, and it is *unreliable* in two cases:

- Arrivals don't have it: they never did, or they have stopped. That ends with the next arrival that has it, or when
  the user deletes those that lacked it.
- It is often changed afterwards, for the nodes of some class.

Filling in an input for the nodes from before it was first sent is a backfill, which counts as neither.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from ocgl.model.arrays import Ints

_MOST_INPUTS = 8_192  # that are followed; twice the feature names that a graph takes
# Arrivals have stopped having an input after a gap of this many, if it is also so many times the mean gap and the
# longest one before. So an input that is rare, or comes in bursts, isn't given up.
_LEAST_GAP, _MEAN_GAPS, _LONGEST_GAPS = 32, 20, 4
_LOAD_SIZE = 100  # arrivals in a request from which it is taken for part of a load, and not for live traffic
_SIZE_STEP = 0.1  # so the mean size of live requests follows about the last ten
_KEPT_NODES = 128  # of those whose input was changed, which is enough to see their classes
# A written-back feature's nodes have a class at this many times its usual odds. A backfill has about 1.
_WRITTEN_BACK_ODDS = 10
_LEAST_REVISED = 8  # nodes of a class among those
# Corrections stay below this share of a class's nodes, and an outcome that is written back doesn't.
_REVISED_SHARE = 0.1


@lru_cache(maxsize=_MOST_INPUTS)
def feature_input(name: str) -> int:
    """Return the number that stands for a named feature or text. It keeps no text in a checkpoint."""
    return xxh3_64_intdigest(name.encode()) >> 2 | 1 << 62


def link_inputs(relations: Ints, sorts: Ints) -> Ints:
    """Return the numbers that stand for links with these relations, and these `Graph.sorts` at their other ends."""
    return relations << 32 | sorts


@dataclass
class _InputRecord:
    """What is known of one input. Positions count the graph's arrivals."""

    first: int  # the position at which it was first seen on arrival or, until then, first added afterwards
    last: int
    arrivals: int = 0  # that had it
    longest_gap: int = 0
    since: float | None = None  # the time of the earliest node that had it on arrival
    revisions: int = 0  # of nodes from that time on, or of any while there is no such time
    revised: list[int] = field(default_factory=list)  # the latest of those nodes
    offset: int | None = None  # of the entry that brought the last arrival that had it


class Revisions:
    """A record for each input of a graph with named features or links. `Graph` owns one."""

    def __init__(self, stored: Mapping[str, Any] | None = None) -> None:
        self.arrivals: int = stored["arrivals"] if stored else 0
        self.request_size: float = stored["request_size"] if stored else 1.0  # a fading mean, loads aside
        self.comebacks: int = stored.get("comebacks", 0) if stored else 0  # of inputs that had stopped
        self._records = {key: _InputRecord(**record) for key, record in (stored["inputs"] if stored else ())}

    def stored(self) -> dict[str, Any]:
        return {
            "arrivals": self.arrivals,
            "request_size": self.request_size,
            "comebacks": self.comebacks,
            "inputs": [(key, asdict(each)) for key, each in self._records.items()],
        }

    def add_arrivals(
        self, count: int, earliest: float, inputs: Iterable[tuple[int, int]], offset: int
    ) -> None:
        """Note an entry's arrivals: their number, their earliest time, and how many of them had each input."""
        before, self.arrivals = self.arrivals, self.arrivals + count
        if count < _LOAD_SIZE:
            self.request_size += _SIZE_STEP * (count - self.request_size)
        for key, having in inputs:
            if record := self._record(key, before):
                if record.since is None:
                    record.first, record.last, record.since = before, before, earliest
                    record.revisions, record.revised = 0, []  # those so far were a backfill
                elif before - record.last >= _LEAST_GAP:
                    self.comebacks += self._is_absent(record, before)
                record.longest_gap, record.offset = max(record.longest_gap, before - record.last), offset
                record.last, record.arrivals = self.arrivals, record.arrivals + min(having, count)

    def take_back(self, offsets: Ints) -> None:
        """Take deleted nodes, which arrived at these offsets, out of the gap since each input was last seen."""
        offsets = np.sort(offsets)
        for record in self._records.values():
            if record.offset is not None and record.last < self.arrivals:
                was_absent = self._is_absent(record, self.arrivals)
                later = len(offsets) - int(offsets.searchsorted(record.offset, "right"))
                record.last = min(record.last + later, self.arrivals)
                self.comebacks += was_absent and not self._is_absent(record, self.arrivals)

    def add_revision(self, key: int, nodes: Ints, times: np.ndarray) -> None:
        """Note that an input was added to, or changed for, nodes that arrived earlier and have these times."""
        record = self._record(key, self.arrivals)
        if record:
            nodes = nodes if record.since is None else nodes[times >= record.since]
            record.revisions += len(nodes)
            record.revised = (record.revised + nodes[-_KEPT_NODES:].tolist())[-_KEPT_NODES:]

    def unreliable(self, labels: np.ndarray, class_sizes: Ints) -> list[int]:
        """Return the unreliable inputs in ascending order, given each node's class and each class's size."""
        records = self._records.items()
        return sorted(
            key
            for key, each in records
            if self._is_absent(each, self.arrivals) or self._is_revised(each, labels, class_sizes)
        )

    def written_back(self, names: Iterable[str], labels: np.ndarray, class_sizes: Ints) -> list[str]:
        """Return those of some features that are changed afterwards far more often for one class than for the rest."""
        records = ((name, self._records.get(feature_input(name))) for name in names)
        return sorted(
            name for name, each in records if each and self._is_written_back(each, labels, class_sizes)
        )

    def _record(self, key: int, position: int) -> _InputRecord | None:
        if key not in self._records and len(self._records) < _MOST_INPUTS:
            self._records[key] = _InputRecord(position, position)
        return self._records.get(key)

    def _is_absent(self, record: _InputRecord, position: int) -> bool:
        gap = position - record.last
        if not record.arrivals:  # until the next arrival, it may be a backfill
            return gap > 0
        mean_gap = record.last / record.arrivals
        return gap >= max(_LEAST_GAP, _MEAN_GAPS * mean_gap, _LONGEST_GAPS * record.longest_gap)

    def _revised_shares(self, record: _InputRecord, labels: np.ndarray, class_sizes: Ints) -> np.ndarray:
        """Return for which share of each class's nodes an input has been changed, or 0 where too few are known."""
        found = labels[record.revised]
        counts = np.bincount(found[found >= 0], minlength=len(class_sizes))
        of_arrivals = (
            counts / len(found) * record.revisions / max(self.arrivals - record.first, record.revisions)
        )
        return np.where(counts >= _LEAST_REVISED, of_arrivals * class_sizes.sum() / class_sizes.clip(1), 0)

    def _is_revised(self, record: _InputRecord, labels: np.ndarray, class_sizes: Ints) -> bool:
        if record.since is None or len(record.revised) < _LEAST_REVISED:
            return False
        return bool((self._revised_shares(record, labels, class_sizes) > _REVISED_SHARE).any())

    def _is_written_back(self, record: _InputRecord, labels: np.ndarray, class_sizes: Ints) -> bool:
        if len(record.revised) < _LEAST_REVISED:
            return False
        shares, found = self._revised_shares(record, labels, class_sizes), labels[record.revised]
        label = int(shares.argmax())
        own, others = np.count_nonzero(found == label), np.count_nonzero((found >= 0) & (found != label))
        odds = class_sizes[label] / max(class_sizes.sum() - class_sizes[label], 1)
        return bool(shares[label] > _REVISED_SHARE and own > _WRITTEN_BACK_ODDS * odds * (others + 1))
