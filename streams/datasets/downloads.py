"""Downloads a public graph once, and stores it in the `.npz` layout that `npz.read_npz` reads.

The publishers' files are read as plain arrays and text, so nothing that was downloaded is ever
unpickled. The result gets its name only when it is complete, so a broken download leaves nothing
that a later run could mistake for the graph.
"""

import gzip
import os
import shutil
import zlib
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.request import urlopen
from zipfile import BadZipFile, ZipFile

import numpy as np
from scipy import sparse

from ocgl.schema.errors import Refused

Arrays = dict[str, Any]  # by their names in the `.npz` file

_CSR_PARTS = ("data", "indices", "indptr", "shape")
_SILENCE_SECONDS = 60  # without any data, after which a download counts as broken
_CAUSE_CHARACTERS = 200  # of a library's error, so that the message stays one readable line
# The papers number Cora's classes as Planetoid does. These are its numbers, from the smallest class to the largest.
_CORA_CLASSES_BY_SIZE = (6, 1, 5, 0, 2, 4, 3)


def _adjacency(sources: np.ndarray, targets: np.ndarray, nodes: int) -> Arrays:
    matrix = sparse.csr_array((np.ones(len(sources), bool), (sources, targets)), (nodes, nodes))
    return {f"adj_{part}": getattr(matrix, part) for part in _CSR_PARTS}


def _read_gnn_benchmark(path: Path) -> Arrays:
    """Reads a file that has our layout already. Its other arrays are pickles, and are left unread."""
    names = ["labels", *(f"{matrix}_{part}" for matrix in ("adj", "attr") for part in _CSR_PARTS)]
    with np.load(path) as file:
        return {name: file[name] for name in names}


def _read_cora(path: Path) -> Arrays:
    """Renumbers the classes, because their numbers decide which of them form a task."""
    arrays = _read_gnn_benchmark(path)
    size_ranks = np.bincount(arrays["labels"]).argsort().argsort()
    return arrays | {"labels": np.take(_CORA_CLASSES_BY_SIZE, size_ranks[arrays["labels"]])}


def _read_arxiv(path: Path) -> Arrays:
    """Reads the Open Graph Benchmark's archive, which holds gzipped CSV files without headers."""

    def read_csv(name: str, dtype: type) -> np.ndarray:
        with ZipFile(path) as archive, gzip.open(archive.open(f"arxiv/raw/{name}.csv.gz"), "rt") as text:
            return np.loadtxt(text, dtype, delimiter=",", ndmin=2)

    labels, edges = read_csv("node-label", np.int64).ravel(), read_csv("edge", np.int64)
    return _adjacency(edges[:, 0], edges[:, 1], len(labels)) | {
        "attr_matrix": read_csv("node-feat", np.float32),
        "labels": labels,
        "timestamps": read_csv("node_year", np.int64).ravel(),
    }


def _read_reddit(path: Path) -> Arrays:
    """Reads the Deep Graph Library's archive, which holds one `.npz` file of nodes and one of edges."""
    with ZipFile(path) as archive:
        edges = sparse.load_npz(archive.extract("reddit_graph.npz", path.parent)).tocoo()
        with np.load(archive.extract("reddit_data.npz", path.parent)) as nodes:
            rows, labels = nodes["feature"].astype(np.float32), nodes["label"]
    return _adjacency(edges.row, edges.col, len(labels)) | {"attr_matrix": rows, "labels": labels}


class Publication(NamedTuple):
    """Where a public graph is published, and the function that reads the file found there."""

    url: str
    read: Callable[[Path], Arrays]


_GNN_BENCHMARK = "https://github.com/shchur/gnn-benchmark/raw/master/data/npz"
SOURCES = {
    "amazon-computers": Publication(
        f"{_GNN_BENCHMARK}/amazon_electronics_computers.npz", _read_gnn_benchmark
    ),
    "corafull": Publication(
        "https://github.com/abojchevski/graph2gauss/raw/master/data/cora.npz", _read_gnn_benchmark
    ),
    "arxiv": Publication("https://snap.stanford.edu/ogb/data/nodeproppred/arxiv.zip", _read_arxiv),
    "reddit": Publication("https://data.dgl.ai/dataset/reddit.zip", _read_reddit),
    "cora": Publication(f"{_GNN_BENCHMARK}/cora.npz", _read_cora),
    "coauthor-cs": Publication(f"{_GNN_BENCHMARK}/ms_academic_cs.npz", _read_gnn_benchmark),
}


def download(name: str, destination: Path) -> None:
    """Fetches one of the `SOURCES`, and writes it to `destination` completely or not at all."""
    source = SOURCES[name]
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="downloading-", dir=destination.parent) as folder:
            published, converted = Path(folder) / "published", Path(folder) / "converted"
            _fetch(source.url, published)
            with converted.open("wb") as file:
                np.savez(file, **source.read(published))
                file.flush()
                os.fsync(file.fileno())
            converted.replace(destination)
    except (HTTPException, OSError, EOFError, KeyError, ValueError, BadZipFile, zlib.error) as error:
        cause = " ".join(str(error).split())[:_CAUSE_CHARACTERS]
        raise Refused(f"Can't download {name} ({cause}); try again, or give an .npz file.") from None


def _fetch(url: str, path: Path) -> None:
    """Saves a URL's content. Every source is a zip archive, so one that was cut short fails when it is read."""
    with urlopen(url, timeout=_SILENCE_SECONDS) as response, path.open("wb") as file:
        shutil.copyfileobj(response, file)
