"""`ocgl export` and `ocgl import`: save one graph with its model to a file, and restore it."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from ocgl.cli.confirmation import Yes, confirm_on_terminal, destructive_option
from ocgl.cli.display import counted, describe_held_nodes, note, progress
from ocgl.cli.options import URL, Graph, Url, connect
from ocgl.schema.errors import quoted


def export(
    file: Annotated[Path, Argument(help="The file to write.")],
    replace: Annotated[
        bool,
        destructive_option(
            "--replace", help="Replace an earlier export even if it is much larger than this one."
        ),
    ] = False,
    url: Url = URL,
    graph: Graph = "default",
) -> None:
    """Write a graph with its model to one file.

    The graph stays in service. An earlier export is replaced only once the new one is complete.
    """
    with connect(url, graph) as client, progress("Exporting"):
        client.save(file, replace=replace)
    note(f"Wrote the graph {quoted(graph)} to {file} ({file.stat().st_size:,} bytes).")


def restore(
    file: Annotated[Path, Argument(help="A file that `ocgl export` wrote.")],
    replace: Annotated[
        bool,
        destructive_option("--replace", help="If the graph exists, replace it with the one in the file."),
    ] = False,
    yes: Yes = False,
    url: Url = URL,
    graph: Graph = "default",
) -> None:
    """Create a graph from a file that `export` wrote."""
    with connect(url, graph) as client:
        replaces = replace and graph in client.graphs()
        if replaces:
            confirm_on_terminal(
                f"The graph {quoted(graph)} will be lost, and {file} will take its place.", yes
            )
        with progress("Importing"):
            client.restore(file, replace=replace)
        status = client.status()
    nodes = counted(status["nodes"], "node")
    note(f"{'Replaced' if replaces else 'Made'} the graph {quoted(graph)} from {file}: {nodes}.")
    if status["held"]:
        note(f"Held: {describe_held_nodes(status['held'], graph)}.")
