"""Finds the graph that a DATASET argument names."""

import os
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from scipy import sparse

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.datasets.dataset import UNLABELLED, Dataset, simple_edges
from ocgl.streams.datasets.downloads import SOURCES, download
from ocgl.streams.datasets.synthetic import synthetic

_CLASSES_KEPT = {"reddit": 40}  # of 41, for the OCGL paper's 20 tasks of two
_SYNTHETIC = {
    "nodes": (1, 20_000_000),
    "features": (1, limits.FEATURES),
    "edges": (0, 100),
    "classes": (1, limits.CLASSES),
    "seed": (0, 2**32 - 1),
}


def is_table(dataset: str) -> bool:
    """Whether a DATASET argument is a user's own table, which `load` doesn't read."""
    known = dataset.partition(":")[0] == "synthetic" or dataset.endswith(".npz") or dataset in SOURCES
    return not known and (dataset == "-" or "." in dataset or Path(dataset).exists())


def load(dataset: str) -> Dataset:
    """An `.npz` file, a public graph's name, `synthetic`, or `synthetic:nodes=100000,features=128`."""
    name, _, sizes = dataset.partition(":")
    if name == "synthetic":
        return synthetic(**dict(map(_size, filter(None, sizes.split(",")))))
    if dataset.endswith(".npz"):
        return _from_file(Path(dataset), Path(dataset).stem)
    if dataset not in SOURCES:
        raise Refused(
            f"There is no data set {quoted(dataset)}; give a file, synthetic, or one of {', '.join(SOURCES)}."
        )
    folder = Path(os.environ.get("OCGL_DATA") or Path.home() / ".cache" / "ocgl")
    file = folder / f"{dataset.replace('-', '_')}.npz"
    if not file.exists():
        download(dataset, file)
    return _from_file(file, dataset)


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if name not in _SYNTHETIC:
        raise Refused(f"synthetic takes {', '.join(_SYNTHETIC)}, as in synthetic:nodes=50000,features=32.")
    least, most = _SYNTHETIC[name]
    if not (value.isdecimal() and least <= int(value) <= most):
        raise Refused(f"synthetic takes {name} from {least:,} to {most:,}, not {quoted(value)}.")
    return name, int(value)


def _from_file(path: Path, name: str) -> Dataset:
    try:
        with np.load(path) as file:

            def matrix(part: str) -> sparse.csr_array:
                arrays = tuple(file[f"{part}_{array}"] for array in ("data", "indices", "indptr"))
                result = sparse.csr_array(arrays, tuple(file[f"{part}_shape"]))
                result.check_format()
                return result

            rows = file["attr_matrix"] if "attr_matrix" in file else matrix("attr")
            pairs = np.stack(matrix("adj").nonzero(), axis=1)
            return _assembled(name, rows, file["labels"], pairs, file.get("timestamps"))
    except OSError as error:
        raise Refused(f"Can't read {path}: {error.strerror}.") from None
    except (KeyError, ValueError, TypeError, EOFError, BadZipFile, zlib.error) as error:
        raise Refused(f"{path} is not a graph with adj_*, attr_* and labels arrays: {error}") from None


def _assembled(name: str, rows: Any, labels: np.ndarray, pairs: np.ndarray, times: Any) -> Dataset:
    count = len(labels)
    lengths = {rows.shape[0], count if times is None else len(times)}
    if not count or labels.ndim != 1 or rows.ndim != 2 or lengths != {count} or pairs.max(initial=0) >= count:
        raise ValueError("they don't have one row for each node")
    if name in _CLASSES_KEPT:
        kept = labels < _CLASSES_KEPT[name]
        pairs = (np.cumsum(kept) - 1)[pairs[kept[pairs].all(axis=1)]]
        rows, labels, times = rows[kept], labels[kept], None if times is None else times[kept]
    if sparse.issparse(rows):
        rows.sum_duplicates()
    known = labels >= 0 if labels.dtype.kind in "if" else np.ones(len(labels), bool)
    indices = np.full(len(labels), UNLABELLED)
    classes, indices[known] = np.unique(labels[known], return_inverse=True)
    times = None if times is None else times.astype(np.float64)
    return Dataset(name, rows, indices, range(len(classes)), simple_edges(pairs, len(labels)), times)
