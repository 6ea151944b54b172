"""Loads the graph that a DATASET argument names: a generated one, a saved one or a public one."""

import os
from pathlib import Path

from ocgl.schema.errors import Refused, quoted
from ocgl.streams.datasets.dataset import Dataset
from ocgl.streams.datasets.downloads import SOURCES, download
from ocgl.streams.datasets.npz import read_npz
from ocgl.streams.datasets.synthetic import parse_sizes, synthetic

# Reddit has 41 classes. The OCGL paper keeps 40, which make 20 tasks of two.
_CLASSES_KEPT = {"reddit": 40}
_TORCH_SUFFIXES = (".pt", ".pth")


def load(dataset: str) -> Dataset:
    """Returns a graph by its name. A public graph is downloaded on first use.

    Args:
        dataset: `synthetic`, perhaps with sizes as in `synthetic:nodes=100000,features=128`; the path of an
            `.npz` file or of a saved PyG graph; or the name of a public graph, such as `cora`. Public graphs are
            kept in the folder `OCGL_DATA`, or in `~/.cache/ocgl` if that is unset.

    Raises:
        Refused: The name is unknown, or the file can't be downloaded or read.

    Example:
        >>> graph = load("synthetic:nodes=500,classes=3")
        >>> len(graph), list(graph.classes)
        (500, [0, 1, 2])
    """
    name, _, sizes = dataset.partition(":")
    if name == "synthetic":
        return synthetic(**parse_sizes(sizes))
    if dataset.endswith(".npz"):
        path = Path(dataset)
        return read_npz(path, path.stem, _CLASSES_KEPT.get(path.stem))
    if dataset.endswith(_TORCH_SUFFIXES):
        from ocgl.streams.datasets.pyg import read_pt  # only now, since it brings in torch

        return read_pt(Path(dataset))
    if dataset not in SOURCES:
        raise Refused(
            f"There is no data set {quoted(dataset)}; give a file, synthetic, or one of {', '.join(SOURCES)}."
        )
    folder = Path(os.environ.get("OCGL_DATA") or Path.home() / ".cache" / "ocgl")
    path = folder / f"{dataset.replace('-', '_')}.npz"
    if not path.exists():
        download(dataset, path)
    return read_npz(path, dataset, _CLASSES_KEPT.get(dataset))


def is_table(dataset: str) -> bool:
    """Whether a DATASET argument is a user's own table, which `streams.tables` reads in place of `load`."""
    is_saved_graph = dataset.endswith((".npz", *_TORCH_SUFFIXES))
    known = dataset.partition(":")[0] == "synthetic" or is_saved_graph or dataset in SOURCES
    return not known and (dataset == "-" or "." in dataset or Path(dataset).exists())
