"""A whole labelled graph in memory, to be replayed as a stream."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ocgl.schema.features import Features, dense_features, sparse_features
from ocgl.schema.labels import Label, class_name

Nodes = NDArray[np.integer]
UNLABELLED = -1


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    rows: Any  # `rows[nodes]` is a dense or CSR matrix [nodes, width]; a user's table has `Features` instead
    labels: Nodes  # [nodes], into `classes`, or UNLABELLED
    classes: Sequence[Label]
    edges: NDArray[np.int32]  # [edges, 2], each once, in either direction
    times: NDArray[np.float64] | None = None  # [nodes], the order of arrival
    label_times: NDArray[np.float64] | None = None  # [nodes], when each label became known
    names: NDArray[np.object_] | None = None  # the ids, where they aren't the nodes' numbers
    kinds: NDArray[np.object_] | None = None  # [nodes], the kind of each entity, and None for the others
    hubs: int = 0  # featureless nodes that only edges mention, numbered from len(self)
    history: bool = False  # a user's own past: the times are real, and every label is sent once it was known

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def from_table(self) -> bool:
        return isinstance(self.rows, Features)

    def ids(self, nodes: Nodes) -> list[str]:
        return list(map(str, nodes.tolist())) if self.names is None else self.names[nodes].tolist()

    def features(self, nodes: Nodes) -> Features:
        if isinstance(self.rows, Features):
            return replace(self.rows, records=[self.rows.records[node] for node in nodes.tolist()])
        rows = self.rows[nodes]
        if sparse.issparse(rows):
            return sparse_features(rows.shape[1], rows.indptr, rows.indices, rows.data)
        return dense_features(rows)

    def labels_of(self, nodes: Nodes) -> list[Label | None]:
        return [None if index < 0 else self.classes[index] for index in self.labels[nodes].tolist()]

    def indices_of(self, labels: Sequence[Label | None]) -> Nodes:
        """Predicted labels as indices into `classes`, to compare with `labels`. -2 matches no node's."""
        known = self._indices
        return np.array([-2 if label is None else known.get(class_name(label), -2) for label in labels], int)

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {class_name(label): index for index, label in enumerate(self.classes)}


def simple_edges(pairs: Nodes, count: int) -> NDArray[np.int32]:
    """[edges, 2] without self-loops or repeats, among `count` nodes."""
    low, high = pairs.min(axis=1).astype(np.int64), pairs.max(axis=1).astype(np.int64)
    keys = np.sort((high * count + low)[low != high])
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return np.stack(np.divmod(keys, count), axis=1).astype(np.int32)
