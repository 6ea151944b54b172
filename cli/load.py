"""`ocgl load`: a user's own files into a graph."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ocgl.cli.display import note, print_table, progress
from ocgl.cli.options import URL, Graph, Url, connect, reads_tables, status_if_there
from ocgl.cli.tables import checked_table, described, warn
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.reading import Reading

if TYPE_CHECKING:
    from ocgl.client import Client
    from ocgl.schema.event import Event
    from ocgl.streams.table import Table


@reads_tables
def load(
    nodes: Annotated[str, Argument(help="CSV, TSV, Parquet or JSON Lines, also gzipped; - for stdin.")],
    reading: Reading,
    url: Url = URL,
    graph: Graph = "default",
    dry_run: Annotated[bool, Option("--dry-run", help="Check the files, and show how they read.")] = False,
) -> None:
    """Send a table of nodes, and perhaps one of edges, to a service."""
    with connect(url, graph) as client:
        status = None if dry_run else status_if_there(client)
        features = status["features"] if status else None
        types, width = (features, 0) if isinstance(features, dict) else ({}, features or 0)
        table = checked_table(nodes, reading, types)
        print_table(described(table))
        warn(table, status["classes"] if status else (), graph)
        if dry_run:
            return
        _check_fit(table, types, width, graph)
        edge_file = table.edge_file
        with progress("Sending", table.rows + (edge_file.count if edge_file else 0)) as advance:
            # Edges go first, so that each label is learned with its neighbourhood.
            for event in _sent(client, edge_file.events() if edge_file else ()):
                advance(len(event.edges))
            for event in _sent(client, map(table.event, table.chunks())):
                advance(len(event.ids))
        with progress("Learning"):
            client.flush()
        status = client.status()
    print(
        f"Loaded {table.rows:,} rows. The graph {quoted(graph)} has {status['nodes']:,} nodes "
        f"({status['featureless']:,} without features), {status['edges']:,} edges and {status['labelled']:,} labels."
    )
    if len(status["classes"]) < 2:
        note("Predictions need two classes; see --label-column, or `ocgl graphs set --default-label`.")


def _check_fit(table: "Table", types: Mapping[str, str], width: int, graph: str) -> None:
    """The graph has named features of these `types`, vectors of this `width`, or neither yet."""
    size = table.layout.size
    if (types and size) or (width and (table.features or size not in (0, width))):
        taken = f"vectors of {width:,} values" if width else "named features"
        raise Refused(f"The graph {quoted(graph)} takes {taken}, unlike this file; give --graph a new name.")
    for name, column in table.features.items():
        kind = "number" if column.kind == "date" else column.kind
        if (known := types.get(table.feature_name(name), kind)) != kind:
            raise Refused(
                f"{quoted(name)} is a {known} in the graph {quoted(graph)} and a {kind} here; "
                "rename the column, leave it out with --ignore, or give --graph a new name."
            )


def _sent(client: "Client", events: Iterable["Event"]) -> Iterator["Event"]:
    """Reads the next event while the service works on the one before."""
    with ThreadPoolExecutor(1) as sender:
        sending = None
        for event in events:
            if sending:
                sending.result()
            sending = sender.submit(client.send, event)
            yield event
        if sending:
            sending.result()
