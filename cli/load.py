"""`ocgl load`: a user's own files into a graph."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ocgl.cli.consent import Yes, typed_option
from ocgl.cli.display import held_nodes, note, print_table, progress, some
from ocgl.cli.options import (
    URL,
    Graph,
    NotPredictions,
    TableFile,
    Url,
    connect,
    reads_tables,
    status_if_there,
)
from ocgl.cli.tables import checked_table, described, warn
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.client import Client
    from ocgl.schema.event import Event
    from ocgl.streams.tables.table import Table

_EXPIRED_NAMED = 3  # ids, as examples


@reads_tables
def load(
    nodes: TableFile,
    reading: TableOptions,
    url: Url = URL,
    graph: Graph = "default",
    dry_run: Annotated[bool, Option("--dry-run", help="Check the files, and show how they read.")] = False,
    replace_features: Annotated[
        bool, typed_option("--replace-features", help="Drop the stored features that a row doesn't give.")
    ] = False,
    not_predictions: NotPredictions = False,
    yes: Yes = False,
) -> None:
    """Send a table of nodes, and perhaps one of edges, to a service."""
    from ocgl.cli.overwrites import check_overwrites

    with connect(url, graph) as client:
        status = None if dry_run else status_if_there(client)
        features, classes = (status["features"], status["classes"]) if status else (None, [])
        types, width = (features, 0) if isinstance(features, dict) else ({}, features or 0)
        table = checked_table(nodes, reading, types, None if not_predictions else classes)
        print_table(described(table))
        warn(table, classes, graph)
        if dry_run:
            return
        _check_fit(table, types, width, graph)
        merge = not replace_features
        changes = check_overwrites(client, status, table, merge, yes) if status and status["nodes"] else None
        expired, examples = _send_table(client, table, merge)
        with progress("Learning"):
            client.flush()
        status = client.status()
    print(
        f"Loaded {table.rows:,} rows. The graph {quoted(graph)} has {status['nodes']:,} nodes "
        f"({status['featureless']:,} without features), {status['edges']:,} edges and {status['labelled']:,} labels."
    )
    if changes and changes.overwritten:
        note(f"Overwrote {changes.describe_overwritten()}.")
    if expired:
        note(
            f"Warning: {expired:,} rows were already past the retention, such as {some(map(quoted, examples))}."
        )
    if status["held"]:
        note(f"Held: {held_nodes(status['held'], graph)}.")
    if len(status["classes"]) < 2:
        note("Predictions need two classes; see --label-column, or `ocgl graphs set --default-label`.")


def _send_table(client: "Client", table: "Table", merge: bool) -> tuple[int, list[str]]:
    """Sends both files. Returns how many rows were already past the retention, and the first of their ids."""
    edge_file, expired, examples = table.edge_file, 0, list[str]()
    events = (replace(table.event(chunk), args={"merge": True} if merge else {}) for chunk in table.chunks())
    with progress("Sending", table.rows + (edge_file.count if edge_file else 0)) as advance:
        # Edges go first, so that each label is learned with its neighbourhood.
        for event, _ in _sent(client, edge_file.events() if edge_file else ()):
            advance(len(event.edges))
        for event, reply in _sent(client, events):
            expired += len(ids := reply.get("expired", ()))
            examples += ids[: _EXPIRED_NAMED - len(examples)]
            advance(len(event.ids))
    return expired, examples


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


def _sent(client: "Client", events: Iterable["Event"]) -> Iterator[tuple["Event", dict[str, Any]]]:
    """Yields each event with its reply. The next is read while the service works on the one before."""
    with ThreadPoolExecutor(1) as sender:
        previous = None
        for event in events:
            if previous:
                yield previous[0], previous[1].result()
            previous = event, sender.submit(client.send, event)
        if previous:
            yield previous[0], previous[1].result()
