"""Defines `Dataset`, the one form that public graphs, generated graphs and users' tables are replayed from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ocgl.schema.features import Features, dense_features, sparse_features
from ocgl.schema.labels import Label, class_name

Nodes = NDArray[np.integer]  # nodes' numbers, or one integer for each node
UNLABELLED = -1
_NO_CLASS = -2  # a prediction that is wrong for every node, even an unlabelled one


@dataclass(frozen=True, eq=False)
class Dataset:
    """A whole graph with its features and labels, which a `Stream` replays. Nodes are numbered from 0.

    Attributes:
        name: What reports call it.
        rows: The features. `rows[nodes]` is a dense or CSR matrix, [nodes, width]. A user's table has its
            encoded `Features` here instead, and a graph without features has None.
        labels: Each node's index into `classes`, or UNLABELLED, [nodes].
        classes: The label of each class.
        edges: Each edge that has no type and no direction, once, [edges, 2].
        times: When each node arrives, [nodes], if the graph has an order in time.
        label_times: When each node's label became known, or NaN where the data doesn't say, [nodes].
        names: Each node's id, [nodes + hubs]. Without them, a node's id is its number.
        kinds: The kind of each node that is an entity, and None for the others, [nodes].
        hubs: The number of nodes that only edges mention, such as the cards that orders link to. They have no
            features or labels, don't count in `len`, and are numbered after the other nodes.
        history: Whether this is a user's own past, whose times are real. In time order, such a graph isn't
            split: every node is scored on arrival, and every label is sent once it was known.
        links: Each typed edge as its source, its target and its index into `link_types`, [links, 3].
        link_types: The name of each type of link.
        defaulted: Whether each node's label is a default that its table's row didn't have, [nodes].
        amounts: How much is at stake in each node, such as an order's value, [nodes].
    """

    name: str
    rows: Any
    labels: Nodes
    classes: Sequence[Label]
    edges: NDArray[np.int32]
    times: NDArray[np.float64] | None = None
    label_times: NDArray[np.float64] | None = None
    names: NDArray[np.object_] | None = None
    kinds: NDArray[np.object_] | None = None
    hubs: int = 0
    history: bool = False
    links: NDArray[np.int32] = field(default_factory=lambda: np.empty((0, 3), np.int32))
    link_types: Sequence[str] = ()
    defaulted: NDArray[np.bool_] | None = None
    amounts: NDArray[np.float64] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def from_table(self) -> bool:
        """Whether the graph was read from a user's table."""
        return isinstance(self.rows, Features)

    @property
    def neighbor_pairs(self) -> NDArray[np.int32]:
        """The two ends of every edge, typed or not, [edges + links, 2]. A pair may repeat."""
        return np.concatenate([self.edges, self.links[:, :2]]) if len(self.links) else self.edges

    def ids(self, nodes: Nodes) -> list[str]:
        """Returns the ids under which these nodes are sent."""
        return list(map(str, nodes.tolist())) if self.names is None else self.names[nodes].tolist()

    def features(self, nodes: Nodes) -> Features:
        """Returns these nodes' features, encoded for an event."""
        if isinstance(self.rows, Features):
            return replace(self.rows, records=[self.rows.records[node] for node in nodes.tolist()])
        if self.rows is None:
            return Features("named", 0, [None] * len(nodes))
        rows = self.rows[nodes]
        if sparse.issparse(rows):
            return sparse_features(rows.shape[1], rows.indptr, rows.indices, rows.data)
        return dense_features(rows)

    def labels_of(self, nodes: Nodes) -> list[Label | None]:
        """Returns these nodes' true labels, with None for a node that has none."""
        return [None if index < 0 else self.classes[index] for index in self.labels[nodes].tolist()]

    def indices_of(self, labels: Sequence[Label | None]) -> Nodes:
        """Converts predicted labels into indices into `classes`, so that they can be compared with `labels`."""
        known = self._class_indices
        indices = [
            _NO_CLASS if label is None else known.get(class_name(label), _NO_CLASS) for label in labels
        ]
        return np.array(indices, int)

    @cached_property
    def _class_indices(self) -> dict[str, int]:
        return {class_name(label): index for index, label in enumerate(self.classes)}


def simple_edges(pairs: Nodes, count: int) -> NDArray[np.int32]:
    """Returns pairs among `count` nodes as undirected edges, [edges, 2], without self-loops or repeats."""
    low, high = pairs.min(axis=1).astype(np.int64), pairs.max(axis=1).astype(np.int64)
    keys = np.sort((high * count + low)[low != high])  # one integer for each edge
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return np.stack(np.divmod(keys, count), axis=1).astype(np.int32)


def numbered_classes(labels: np.ndarray) -> tuple[Nodes, int]:
    """Returns each node's index among the sorted distinct labels, or UNLABELLED, and the number of classes."""
    labelled = labels >= 0 if labels.dtype.kind in "if" else np.ones(len(labels), bool)
    indices = np.full(len(labels), UNLABELLED)
    classes, indices[labelled] = np.unique(labels[labelled], return_inverse=True)
    return indices, len(classes)
