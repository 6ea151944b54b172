"""Turns PyTorch Geometric's graphs into events. Neither PyG nor torch is imported for that."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from ocgl.client.columns import as_list
from ocgl.client.frames import shortest_digits
from ocgl.schema.errors import Refused, quoted

_NODE_ATTRIBUTES = {"x", "y", "time", "n_id"}
_EDGE_ATTRIBUTES = {"edge_index", "adj_t"}
# What PyG's loaders add for their own use. Like a mask, it is no data, so nobody misses it.
_BOOKKEEPING = {"batch", "ptr", "e_id", "input_id"}
_REVERSE = "rev_"  # how `ToUndirected` names the reverse of a relation

EdgeType = tuple[str, str, str]  # the type of the sources, the relation, and the type of the targets


@dataclass(frozen=True)
class Homogeneous:
    """The columns of a PyG `Data`, in the forms that `add` takes."""

    ids: np.ndarray
    features: Any
    labels: list[Any] | None
    times: Any
    edges: np.ndarray  # [edges, 2], ids


def is_pyg(value: Any) -> bool:
    """Whether a value is one of PyG's graphs, or of a class derived from one."""
    return hasattr(type(value), "stores_as")  # every PyG graph inherits this method from `BaseData`


def is_heterogeneous(data: Any) -> bool:
    """Whether a PyG graph is a `HeteroData`, or a batch of them."""
    return hasattr(type(data), "node_types")


def read_homogeneous(data: Any, with_labels: bool) -> Homogeneous:
    """Read a `Data`. Its `y` is read only if `with_labels` is true."""
    if any(base.__name__ == "TemporalData" for base in type(data).__mro__):
        raise Refused(
            "A TemporalData holds events, not nodes; make a frame with a row for each event and the columns id, "
            "time, label, src and dst, and add it with links={'src': 'node', 'dst': 'node'}."
        )
    ids = _numbers(data)
    _warn_of(list(_left_out(data, _read_attributes(data) | _EDGE_ATTRIBUTES)))
    labels = _labels(data, len(ids)) if with_labels else None
    return Homogeneous(ids, data.x, labels, _times(data), ids[_edge_ends(data)])


def read_heterogeneous(data: Any) -> tuple[list[dict[str, Any]], np.ndarray, list[str]]:
    """Read a `HeteroData` as node dicts, its edges as pairs of indices into them, and each edge's link type.

    The node type that has a `y` gives ordinary nodes, and every other type is a kind. A type's `x` is a vector
    that is named after the type, so the types' widths may differ. The entities come first, so that they are
    stored by the time that the ordinary nodes are predicted.
    """
    labelled = [name for name in data.node_types if "y" in data[name]]
    if len(labelled) > 1:
        raise Refused(
            f"A graph classifies one type of node, but {quoted(labelled[0])} and {quoted(labelled[1])} both have "
            "a y; delete it from all but one."
        )
    nodes: list[dict[str, Any]] = []
    starts, left_out = {}, list(_left_out(data.stores[0], set()))
    for name in sorted(data.node_types, key=labelled.__contains__):
        starts[name] = len(nodes)
        nodes += _typed_nodes(name, data[name], is_entity=bool(labelled) and name not in labelled)
        left_out += (f"{name}.{key}" for key in _left_out(data[name], _read_attributes(data[name])))
    for edge_type in data.edge_types:
        left_out += (f"{edge_type[1]}.{key}" for key in _left_out(data[edge_type], _EDGE_ATTRIBUTES))
    _warn_of(left_out)

    relations = _forward_relations(data)
    uses = Counter(relation for _, relation, _ in relations)
    ends, types = [np.empty((0, 2), np.int64)], []
    for edge_type, pairs in relations.items():
        source, relation, target = edge_type
        if not {source, target} <= starts.keys():
            raise Refused(
                f"The relation {quoted(relation)} joins a type without nodes; set that type's num_nodes."
            )
        ends.append(pairs + np.array([starts[source], starts[target]]))
        types += [relation if uses[relation] == 1 else "_".join(edge_type)] * len(pairs)
    return nodes, np.concatenate(ends), types


def _typed_nodes(name: str, store: Any, is_entity: bool) -> list[dict[str, Any]]:
    """Return the nodes of one type of a `HeteroData`, whose ids are like `paper:17`."""
    numbers = _numbers(store).tolist()
    columns: dict[str, Any] = {"id": [f"{name}:{number}" for number in numbers]}
    if "x" in store:
        rows = store["x"].detach().cpu().to_dense().float().numpy()
        columns["features"] = [{name: row} for row in shortest_digits(rows)]
    columns |= {"label": _labels(store, len(numbers)), "time": _times(store)}
    columns["kind"] = [name] * len(numbers) if is_entity else None
    given = {field: column for field, column in columns.items() if column is not None}
    return [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]


def _forward_relations(data: Any) -> dict[EdgeType, np.ndarray]:
    """Return each relation's edges, without the relations that are there only to pass messages backwards.

    Here a link makes neighbours of both its ends, so a reverse relation would store each link twice. The edges of
    `rev_writes` are turned round and join `writes`, since a sampled subgraph has different edges in the two.
    """
    relations = {edge_type: _edge_ends(data[edge_type]) for edge_type in data.edge_types}
    for edge_type in reversed(data.edge_types):
        source, relation, target = edge_type
        forward, turned = (target, relation.removeprefix(_REVERSE), source), relations[edge_type][:, ::-1]
        if forward == edge_type or forward not in relations:
            continue
        both = np.unique(np.concatenate([relations[forward], turned]), axis=0)
        if relation.startswith(_REVERSE) or len(both) == len(turned) == len(relations[forward]):
            relations[forward] = both
            del relations[edge_type]
    return relations


def _numbers(store: Any) -> np.ndarray:
    """Return the nodes' numbers: those in the whole graph if this is a sample of it, and otherwise 0, 1, 2, ..."""
    return np.array(store["n_id"].tolist() if "n_id" in store else range(store.num_nodes or 0), np.int64)


def _labels(store: Any, count: int) -> list[Any] | None:
    """Return the labels in the `train_mask`, or in the first of several masks. A negative label means none."""
    if "y" not in store:
        return None
    labels = as_list(store["y"].reshape(-1))
    if len(labels) != count:
        raise Refused(
            f"y has the shape {list(store['y'].shape)}, but each of the {count:,} nodes takes one label; "
            "give one class for each node, or delete y."
        )
    sent = store["train_mask"].reshape(count, -1)[:, 0].tolist() if "train_mask" in store else repeat(True)
    return [label if given and label >= 0 else None for label, given in zip(labels, sent, strict=False)]


def _times(store: Any) -> list[Any] | None:
    """Return the nodes' times. PyG also uses the name `time` for the times of edges, or of a whole graph."""
    if "time" not in store:
        return None
    times = as_list(store["time"].reshape(-1) if hasattr(store["time"], "reshape") else store["time"])
    return times if len(times) == store.num_nodes else None


def _edge_ends(store: Any) -> np.ndarray:
    """Return the source and the target of each edge, [edges, 2], from `edge_index` or else from `adj_t`."""
    if "edge_index" in store:
        return store["edge_index"].cpu().numpy().T
    if "adj_t" not in store:
        return np.empty((0, 2), np.int64)
    adjacency = store["adj_t"]
    # `ToSparseTensor` gives torch_sparse's own type where that package is installed.
    ends = (
        adjacency.coo()[:2] if hasattr(adjacency, "coo") else adjacency.to_sparse_coo().coalesce().indices()
    )
    targets, sources = (end.cpu().numpy() for end in ends)
    return np.stack([sources, targets], axis=1)


def _read_attributes(store: Any) -> set[str]:
    """Return the names of the nodes' attributes that are sent."""
    return _NODE_ATTRIBUTES - ({"time"} if _times(store) is None else set())


def _left_out(store: Any, read: set[str]) -> Iterator[str]:
    """Yield the names of the tensors and arrays that hold data and are not sent."""
    for name, value in store.to_dict().items():
        if hasattr(value, "shape") and name not in read | _BOOKKEEPING and not name.endswith("_mask"):
            yield name


def _warn_of(left_out: list[str]) -> None:
    if left_out:
        warnings.warn(
            f"These attributes of the PyG graph are not sent: {', '.join(dict.fromkeys(left_out))}. "
            "To use an attribute of the nodes, join it to x.",
            stacklevel=1,
        )
