"""The nodes' feature records: recent ones in memory, the rest in the store.

A record is named by the offset that wrote it and its node, and never changes. So the store can take
records at any time, and a replay of the log finds the ones that the first run saw.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np
import orjson

from ocgl.model.arrays import Ints, hashes
from ocgl.model.graph.graph import Graph
from ocgl.schema import limits
from ocgl.schema.archive import record_names, written_at
from ocgl.schema.features import merged

Fetch = Callable[[list[bytes]], list[bytes]]
WHAT_IF = -1  # the version of features that are being scored and not stored
_READ_AT_ONCE = 1_024  # records, in a pass over all of them


def _feature_names(records: Sequence[bytes]) -> Iterator[str]:
    return chain.from_iterable(map(orjson.loads, records))


class FeatureRecords:
    def __init__(self, graph: Graph, fetch: Fetch | None) -> None:
        self.graph = graph
        self.fetch = fetch  # None without a store: then nothing is ever folded
        self.unfolded: dict[bytes, bytes] = {}
        self.replaced: list[tuple[int, bytes]] = []  # an offset, and the names that it made obsolete
        self.named = False  # whether the records hold named features
        self.feature_counts: Counter[str] = Counter()  # the nodes that have each named feature, if any do

    def read(self, nodes: Ints) -> list[bytes]:
        """The records of nodes that have features, with at most one round trip."""
        names = record_names(self.graph.version[nodes], nodes)
        records = list(map(self.unfolded.get, names))
        if missing := [place for place, record in enumerate(records) if record is None]:
            assert self.fetch
            for place, record in zip(missing, self.fetch([names[place] for place in missing]), strict=True):
                records[place] = record
        return records  # type: ignore[return-value]

    def write(self, offset: int, nodes: Ints, records: Sequence[bytes]) -> Ints:
        """Store the records that differ. Returns their nodes."""
        graph, digests = self.graph, hashes(records)
        places = np.flatnonzero((graph.digest[nodes] != digests) | (graph.version[nodes] == 0))
        nodes = nodes[places]
        self.drop(offset, nodes)
        graph.version[nodes], graph.digest[nodes] = offset, digests[places]
        graph.featured += len(nodes)
        names = record_names(graph.version[nodes], nodes)
        records = [records[place] for place in places.tolist()]
        self.unfolded.update(zip(names, records, strict=True))
        if self.named:
            self.feature_counts.update(_feature_names(records))
        return nodes

    def merge(self, offset: int, nodes: Ints, updates: Sequence[bytes | None]) -> tuple[Ints, list[int]]:
        """Merge named features into the stored ones, in the order given.

        Returns the nodes that changed, and those left as they were since no request could hold the result.
        """
        given = [(node, update) for node, update in zip(nodes.tolist(), updates, strict=True) if update]
        featured = np.array(sorted({node for node, _ in given if self.graph.version[node]}), np.int64)
        records: dict[int, bytes | None] = dict(zip(featured.tolist(), self.read(featured), strict=True))
        too_large = []
        for node, update in given:
            record = merged(records.get(node), update)
            if len(record or b"") <= limits.BODY_BYTES:
                records[node] = record
            else:
                too_large.append(node)
        emptied = np.array([node for node in featured.tolist() if records[node] is None], np.int64)
        self.drop(offset, emptied)
        kept = {node: record for node, record in records.items() if record is not None}
        written = self.write(offset, np.array(list(kept), np.int64), list(kept.values()))
        return np.append(written, emptied), too_large

    def drop(self, offset: int, nodes: Ints) -> None:
        graph = self.graph
        if len(nodes := nodes[graph.version[nodes] != 0]):
            if self.named:
                for feature, count in Counter(_feature_names(self.read(nodes))).items():
                    self.feature_counts[feature] -= count
                    if self.feature_counts[feature] <= 0:
                        del self.feature_counts[feature]
            names = record_names(graph.version[nodes], nodes)
            for name in names:
                self.unfolded.pop(name, None)
            if self.fetch:
                self.replaced.append((offset, b"".join(names)))
            graph.version[nodes] = 0
            graph.featured -= len(nodes)

    def count_features(self) -> Iterator[None]:
        """Read every record, in slices, for the counts that a checkpoint of format 1 lacks."""
        nodes = np.flatnonzero(self.graph.version)
        for start in range(0, len(nodes), _READ_AT_ONCE):
            self.feature_counts.update(_feature_names(self.read(nodes[start : start + _READ_AT_ONCE])))
            yield

    def folded(self, offset: int) -> None:
        """The store now holds every record written up to this offset."""
        self.unfolded = {name: record for name, record in self.unfolded.items() if written_at(name) > offset}
        self.replaced = [(at, names) for at, names in self.replaced if at > offset]
