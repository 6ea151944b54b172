"""`ocgl export` and `ocgl import`."""

from pathlib import Path

from ocgl.cli.display import note, progress
from ocgl.cli.options import URL, Graph, Url, connect
from ocgl.schema.errors import quoted


def export(file: Path, url: Url = URL, graph: Graph = "default") -> None:
    """Write a graph with its model to one file."""
    with connect(url, graph) as client, progress("Exporting"):
        client.save(file)
    note(f"Wrote the graph {quoted(graph)} to {file} ({file.stat().st_size:,} bytes).")


def restore(file: Path, url: Url = URL, graph: Graph = "default") -> None:
    """Create a graph from a file that `export` wrote."""
    with connect(url, graph) as client, progress("Importing"):
        client.restore(file)
    note(f"Made the graph {quoted(graph)} from {file}.")
