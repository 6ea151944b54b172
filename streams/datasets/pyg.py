"""Reads a PyTorch Geometric (PyG) graph as a `Dataset`, from memory or from a file that `torch.save` wrote."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data import Dataset as PygDataset
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import BaseStorage, EdgeStorage, GlobalStorage, NodeStorage
from torch_geometric.utils import is_sparse, to_edge_index

from ocgl.schema.errors import Refused, quoted
from ocgl.streams.datasets.dataset import Dataset, numbered_classes, simple_edges

# What a file may hold beside tensors and plain values. These are containers, and loading one only sets its attributes.
# The parts of a `HeteroData` are among them so that it is refused for what it is.
_ALLOWED: list[Any] = [
    *(Data, DataEdgeAttr, DataTensorAttr, GlobalStorage),
    *(HeteroData, BaseStorage, NodeStorage, EdgeStorage),
]
_READ = {"x", "y", "time", "edge_index", "adj_t"}
_SAVE_AGAIN = "torch.save(Data(x=data.x, edge_index=data.edge_index, y=data.y), path)"


def read_pt(path: Path) -> Dataset:
    """Returns the graph in a saved `Data`, or in the `processed/data.pt` of a PyG data set. No code in it is run."""
    with torch.serialization.safe_globals(_ALLOWED), torch.sparse.check_sparse_tensor_invariants():
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
        except OSError as error:
            raise Refused(f"Can't read {path}: {error.strerror}.") from None
        except Exception:  # what a damaged file raises depends on where it is damaged
            raise _unreadable(path) from None
    match saved:
        # A data set is saved as its graphs joined into one, and the places where each of them starts.
        case (graph, None | dict() as slices, *_):
            _require_one_graph(len(next(iter(slices.values()))) - 1 if slices else 1, path.name)
            saved = graph
        case [Data() as graph, *_]:
            _require_one_graph(len(saved), path.name)
            saved = graph
    if isinstance(saved, dict) and ("y" in saved or "_global_store" in saved):
        saved = (HeteroData if "_global_store" in saved else Data).from_dict(saved)
    return from_pyg(
        saved, path.resolve().parent.parent.name if path.parent.name == "processed" else path.stem
    )


def _unreadable(path: Path) -> Refused:
    """Returns the refusal of a file that didn't load, which names any objects in it that are not allowed."""
    others = []
    with suppress(Exception):
        others = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    if not others:
        return Refused(f"{path} is damaged, or holds more than a PyG Data; save one with {_SAVE_AGAIN}.")
    if others == ["torch_geometric.data.storage.AttrType"]:  # the keys of a defaultdict, which torch refuses
        return Refused(
            f"{path} holds the cache that a PyG transform leaves in a graph, which torch can't load safely; "
            "save the graph without it: torch.save(data.to_dict(), path)."
        )
    return Refused(
        f"{path} holds pickled objects that could run code, such as {quoted(others[0])}, so it is not loaded. "
        f"If you trust it, load it yourself and save only its tensors: {_SAVE_AGAIN}."
    )


def from_pyg(data: Any, name: str = "Data") -> Dataset:
    """Returns a `Data`, or a PyG data set of one graph, with its classes numbered from 0.

    It reads `x`, `y`, `edge_index` or `adj_t`, and the nodes' `time`. A label that is negative or NaN means none.
    The masks are not read, since a `Stream` makes its own split.
    """
    if isinstance(data, PygDataset):
        name = str(getattr(data, "name", type(data).__name__))
        _require_one_graph(len(data), name)
        data = data[0]
    if isinstance(data, HeteroData):
        raise Refused(
            f"{name} is a HeteroData, and the protocols need one type of node; use its to_homogeneous()."
        )
    if not isinstance(data, Data):
        raise Refused(
            f"The type {type(data).__name__} can't be evaluated; give a PyG Data, a data frame, a file or a name."
        )
    labels = _labels(data, name)
    count, time = len(labels), data.time
    has_times = isinstance(time, Tensor) and time.numel() == count  # PyG uses this name for edges' times too
    times = _array(time).reshape(-1).astype(np.float64) if has_times else None
    unread = [
        key
        for key, value in data.to_dict().items()
        if isinstance(value, Tensor) and not key.endswith("_mask") and key not in _READ
    ]
    if unread:
        warnings.warn(f"These attributes of {name} are not read: {', '.join(unread)}.", stacklevel=1)
    indices, classes = numbered_classes(labels)
    if classes < 2:
        raise Refused(f"{name} needs labels of two classes or more in y.")
    return Dataset(name, _rows(data, count, name), indices, range(classes), _edges(data, count, name), times)


def _require_one_graph(count: int, name: str) -> None:
    if count != 1:
        raise Refused(f"{name} has {count:,} graphs, and ocgl classifies the nodes of one; give dataset[0].")


def _array(tensor: Any) -> np.ndarray:
    return torch.as_tensor(tensor).numpy(force=True)


def _labels(data: Data, name: str) -> np.ndarray:
    if data.y is None:
        raise Refused(f"{name} has no y; give it each node's class.")
    try:
        labels = _array(torch.as_tensor(data.y, dtype=torch.float64, device="cpu"))
    except (TypeError, ValueError):
        raise Refused(f"The y of {name} must hold numbers; number the classes with integers.") from None
    count = len(data.x) if data.x is not None else data.to_dict().get("num_nodes", labels.size)
    if labels.shape not in ((count,), (count, 1)):
        raise Refused(
            f"The y of {name} has the shape {list(labels.shape)}, but each of its {count:,} nodes takes one class; "
            "if it is one-hot, use y.argmax(1)."
        )
    if (labels % 1 > 0).any():
        raise Refused(f"The y of {name} has fractions, but ocgl predicts classes; number them with integers.")
    return labels.reshape(-1)


def _rows(data: Data, count: int, name: str) -> Any:
    """Returns `x` as a dense or a CSR matrix, or None if there is none."""
    if data.x is None:
        return None
    x = torch.as_tensor(data.x).float()
    if x.layout == torch.strided:
        rows = values = _array(x).reshape(count, -1)
    else:
        x = x.to_sparse_coo().coalesce()
        values = _array(x.values())
        rows = sparse.csr_array((values, tuple(_array(x.indices()))), x.shape)
    if not np.isfinite(values).all():
        raise Refused(f"The x of {name} has NaN or infinite values; replace them, as with x.nan_to_num().")
    return rows


def _edges(data: Data, count: int, name: str) -> np.ndarray:
    """Returns the edges of `edge_index` or else of `adj_t`, either of which may be a sparse adjacency matrix."""
    ends = getattr(data, "adj_t", ()) if data.edge_index is None else data.edge_index
    ends = _array(to_edge_index(ends)[0] if is_sparse(ends) else ends)
    if not ends.size:
        return np.empty((0, 2), np.int32)
    if (
        ends.ndim != 2
        or len(ends) != 2
        or ends.dtype.kind not in "iu"
        or ((ends < 0) | (ends >= count)).any()
    ):
        raise Refused(f"The edge_index of {name} must be [2, edges], with integers from 0 to {count - 1:,}.")
    return simple_edges(ends.T, count)
