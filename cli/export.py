"""`ocgl export` and `ocgl import`."""

from pathlib import Path
from typing import Annotated

from ocgl.cli.consent import Yes, confirm_on_terminal, typed_option
from ocgl.cli.display import held_nodes, note, progress
from ocgl.cli.options import URL, Graph, Url, connect
from ocgl.schema.errors import quoted


def export(
    file: Path,
    replace: Annotated[bool, typed_option("--replace", help="Replace even a much larger export.")] = False,
    url: Url = URL,
    graph: Graph = "default",
) -> None:
    """Write a graph with its model to one file."""
    with connect(url, graph) as client, progress("Exporting"):
        client.save(file, replace=replace)
    note(f"Wrote the graph {quoted(graph)} to {file} ({file.stat().st_size:,} bytes).")


def restore(
    file: Path,
    replace: Annotated[
        bool, typed_option("--replace", help="Swap the graph, if it exists, for the file's.")
    ] = False,
    yes: Yes = False,
    url: Url = URL,
    graph: Graph = "default",
) -> None:
    """Create a graph from a file that `export` wrote."""
    with connect(url, graph) as client:
        if exists := replace and graph in client.graphs():
            confirm_on_terminal(
                f"The graph {quoted(graph)} will be lost, and {file} will take its place.", yes
            )
        with progress("Importing"):
            client.restore(file, replace=replace)
        status = client.status()
    note(
        f"{'Replaced' if exists else 'Made'} the graph {quoted(graph)} from {file}: {status['nodes']:,} nodes."
    )
    if status["held"]:
        note(f"Held: {held_nodes(status['held'], graph)}.")
