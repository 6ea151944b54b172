"""Reads a graph from an `.npz` file in the layout of the gnn-benchmark collection (Shchur et al., 2018).

The file has these arrays. A CSR matrix is four of them: `*_data`, `*_indices`, `*_indptr` and `*_shape`.

- `adj_*`: the adjacency matrix, in CSR.
- `attr_*` or `attr_matrix`: the features, in CSR or dense, [nodes, width].
- `labels`: [nodes], with a negative number for a node without a label.
- `timestamps`: [nodes], which may be left out.
"""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from scipy import sparse

from ocgl.schema.errors import Refused
from ocgl.streams.datasets.dataset import Dataset, numbered_classes, simple_edges


def read_npz(path: Path, name: str, classes_kept: int | None = None) -> Dataset:
    """Returns the file's graph, with its classes numbered from 0.

    With `classes_kept`, the nodes whose label is that number or higher are left out, with their edges.
    """
    try:
        with np.load(path) as file:
            return _dataset(file, name, classes_kept)
    except OSError as error:
        raise Refused(f"Can't read {path}: {error.strerror}.") from None
    except (KeyError, ValueError, TypeError, EOFError, BadZipFile, zlib.error) as error:
        raise Refused(f"{path} is not a graph with adj_*, attr_* and labels arrays: {error}") from None


def _dataset(file: Mapping[str, Any], name: str, classes_kept: int | None) -> Dataset:
    rows = file["attr_matrix"] if "attr_matrix" in file else _csr_matrix(file, "attr")
    pairs = np.stack(_csr_matrix(file, "adj").nonzero(), axis=1)  # [edges, 2]
    labels, times = file["labels"], file.get("timestamps")
    count = len(labels)
    lengths = {rows.shape[0], count if times is None else len(times)}
    if not count or labels.ndim != 1 or rows.ndim != 2 or lengths != {count} or pairs.max(initial=0) >= count:
        raise ValueError("they don't have one row for each node")
    if classes_kept is not None:
        kept = labels < classes_kept
        new_numbers = np.cumsum(kept) - 1
        pairs = new_numbers[pairs[kept[pairs].all(axis=1)]]
        rows, labels = rows[kept], labels[kept]
        times = None if times is None else times[kept]
    if sparse.issparse(rows):
        rows.sum_duplicates()
    indices, class_count = numbered_classes(labels)
    times = None if times is None else times.astype(np.float64)
    return Dataset(name, rows, indices, range(class_count), simple_edges(pairs, len(labels)), times)


def _csr_matrix(file: Mapping[str, Any], prefix: str) -> sparse.csr_array:
    arrays = tuple(file[f"{prefix}_{part}"] for part in ("data", "indices", "indptr"))
    matrix = sparse.csr_array(arrays, tuple(file[f"{prefix}_shape"]))
    matrix.check_format()
    return matrix
