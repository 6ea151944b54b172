"""The nodes' feature records. The recent ones are in memory, and the rest are fetched from the store.

A record is one node's features as bytes (see `schema/features.py`). It is named by its node and by the offset of the
entry that wrote it, and it never changes. So the store can take records at any time, and a replay of the log finds
the same records that the first run saw.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import numpy as np

from ocgl.model.arrays import Ints, hashes
from ocgl.model.features.decoder import RecordDecoder
from ocgl.model.graph.graph import Graph
from ocgl.model.graph.revisions import feature_input
from ocgl.schema import limits
from ocgl.schema.archive import record_names, written_at
from ocgl.schema.features import Row, named_features
from ocgl.schema.values import is_text_key

Fetch = Callable[[list[bytes]], list[bytes]]  # returns the stored records that have these names
_RECORDS_PER_SLICE = 1_024  # in a pass over all records; with more, it would keep queries waiting longer


class FeatureRecords:
    """Reads and writes the features of a graph's nodes, and counts how many nodes have each named feature."""

    def __init__(self, graph: Graph, fetch: Fetch | None) -> None:
        self.graph = graph
        self.fetch = fetch  # None without a store, in which case all records stay in memory
        self.decoder = RecordDecoder()
        self.unsaved: dict[bytes, bytes] = {}  # the records that the store doesn't hold yet, by name
        self.named = False  # whether the records hold named features
        self.feature_counts: Counter[str] = Counter()  # has only the names that some node has
        self._obsolete: list[tuple[int, bytes]] = []  # an offset, and the joined names that it replaced

    def read(self, nodes: Ints) -> list[bytes]:
        """Return the records of nodes that have features, with at most one fetch from the store."""
        names = self._names(nodes)
        records = list(map(self.unsaved.get, names))
        if missing := [place for place, record in enumerate(records) if record is None]:
            assert self.fetch
            for place, record in zip(missing, self.fetch([names[place] for place in missing]), strict=True):
                records[place] = record
        return records  # type: ignore[return-value]

    def write(self, nodes: Ints, records: Sequence[bytes]) -> Ints:
        """Store the records that differ from their nodes' present ones, and return those nodes."""
        graph, digests = self.graph, hashes(records)
        places = np.flatnonzero((graph.digest[nodes] != digests) | (graph.version[nodes] == 0))
        nodes, records = nodes[places], [records[place] for place in places.tolist()]
        if self.named and graph.version[nodes].any():
            self._note_revisions(nodes, records)
        self.drop(nodes)
        graph.set_features(nodes, digests[places])
        self.unsaved.update(zip(self._names(nodes), records, strict=True))
        if self.named:
            self.feature_counts.update(self._feature_names(records))
        return nodes

    def completed(self, nodes: Ints, records: Sequence[bytes | None]) -> Sequence[bytes | None]:
        """Return a request's records, each with its node's present text or features if it brings only the other.

        A node may occur several times. Its later records then build on its earlier ones.
        """
        if not (self.named and len(records)):
            return records
        numbers = nodes[: len(records)].tolist()
        if not self.graph.version[numbers].any() and len(set(numbers)) == len(numbers):
            return records
        rows = [self.decoder.decode(record) if record else {} for record in records]
        if not any(map(is_text_key, set(self.feature_counts).union(*rows))):
            return records
        partial = {node for node, row in zip(numbers, rows, strict=True) if len(_halves(row)) == 1}
        stored = np.array([node for node in partial if self.graph.version[node]], np.int64)
        present = dict(zip(stored.tolist(), map(self.decoder.decode, self.read(stored)), strict=True))
        result = list(records)
        for place, (node, row) in enumerate(zip(numbers, rows, strict=True)):
            if row and node in partial:
                given = _halves(row)
                old = present.get(node, {})
                kept = {name: value for name, value in old.items() if is_text_key(name) not in given}
                present[node] = row | kept
                if kept:
                    result[place] = named_features([present[node]]).records[0]
        return result

    def merge(self, nodes: Ints, updates: Sequence[bytes | None]) -> tuple[Ints, list[int]]:
        """Merge named features into the stored ones, in the order given. A node may occur several times.

        Returns the nodes that changed, and those that were left alone because no request could hold the result.
        """
        given = [(node, update) for node, update in zip(nodes.tolist(), updates, strict=True) if update]
        featured = np.array(sorted({node for node, _ in given if self.graph.version[node]}), np.int64)
        records: dict[int, bytes | None] = dict(zip(featured.tolist(), self.read(featured), strict=True))
        too_large = []
        for node, update in given:
            record = self._merged(records.get(node), update)
            if len(record or b"") <= limits.BODY_BYTES:
                records[node] = record
            else:
                too_large.append(node)
        emptied = np.array([node for node in featured.tolist() if records[node] is None], np.int64)
        self.drop(emptied)
        kept = {node: record for node, record in records.items() if record is not None}
        written = self.write(np.array(list(kept), np.int64), list(kept.values()))
        return np.append(written, emptied), too_large

    def drop(self, nodes: Ints) -> None:
        """Remove the features of those of the nodes that have any."""
        graph = self.graph
        nodes = nodes[graph.version[nodes] != 0]
        if not len(nodes):
            return
        if self.named:
            for feature, count in Counter(self._feature_names(self.read(nodes))).items():
                self.feature_counts[feature] -= count
                if self.feature_counts[feature] <= 0:
                    del self.feature_counts[feature]
        names = self._names(nodes)
        for name in names:
            self.unsaved.pop(name, None)
        if self.fetch:
            self._obsolete.append((graph.entry_offset, b"".join(names)))
        graph.clear_features(nodes)

    @contextmanager
    def temporary(self, nodes: Ints, records: Sequence[bytes]) -> Iterator[None]:
        """Give nodes these records for the length of a `with` block, as a what-if query does."""
        with self.graph.temporary_features(nodes):
            names = self._names(nodes)
            self.unsaved.update(zip(names, records, strict=True))
            try:
                yield
            finally:
                for name in names:
                    del self.unsaved[name]

    def count_features(self) -> Iterator[None]:
        """Compute `feature_counts` by reading every record, in slices."""
        nodes = np.flatnonzero(self.graph.version)
        for start in range(0, len(nodes), _RECORDS_PER_SLICE):
            records = self.read(nodes[start : start + _RECORDS_PER_SLICE])
            self.feature_counts.update(self._feature_names(records))
            yield

    def obsolete_names(self) -> bytes:
        """Return the joined names of the records that were replaced or deleted since the last checkpoint."""
        return b"".join(names for _, names in self._obsolete)

    def release_saved(self, offset: int) -> None:
        """Release the records written up to this offset, which the store now holds."""
        self.unsaved = {name: record for name, record in self.unsaved.items() if written_at(name) > offset}
        self._obsolete = [(at, names) for at, names in self._obsolete if at > offset]

    def _note_revisions(self, nodes: Ints, records: Sequence[bytes]) -> None:
        """Tell the graph which named features these records add, change or remove at nodes that have some."""
        graph, decode, revised = self.graph, self.decoder.decode, defaultdict(list)
        places = np.flatnonzero(graph.version[nodes])
        for place, stored in zip(places.tolist(), self.read(nodes[places]), strict=True):
            old, new = decode(stored), decode(records[place])
            for name in old | new:
                if old.get(name) != new.get(name):
                    revised[name].append(place)
        for name, own in revised.items():
            graph.revisions.add_revision(feature_input(name), nodes[own], graph.time[nodes[own]])

    def _names(self, nodes: Ints) -> list[bytes]:
        return record_names(self.graph.version[nodes], nodes)

    def _feature_names(self, records: Sequence[bytes]) -> Iterator[str]:
        return chain.from_iterable(map(self.decoder.decode, records))

    def _merged(self, stored: bytes | None, update: bytes) -> bytes | None:
        """Return a record after an update, in which null removes a feature, or None if no feature is left."""
        old = self.decoder.decode(stored) if stored else {}
        new = {
            name: value for name, value in (old | self.decoder.decode(update)).items() if value is not None
        }
        if new == old:
            return stored
        if not stored and len(new) == len(self.decoder.decode(update)):
            return update  # as for each row of a first load, which so needs no second encoding
        merged = named_features([new], cache_rows=True)
        self.decoder.add_entry(merged)
        return merged.records[0]


def _halves(row: Row) -> set[bool]:
    """Return which halves of a record a row has: True for text, and False for features."""
    return set(map(is_text_key, row))
