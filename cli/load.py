"""`ocgl load`: checks a user's files of nodes and edges, and sends them to a graph."""

import gc
import shlex
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ocgl.cli.confirmation import Yes, destructive_option
from ocgl.cli.display import counted, describe_held_nodes, note, print_table, progress, short_list
from ocgl.cli.options import (
    URL,
    Graph,
    NotPredictions,
    TablePath,
    Url,
    connect,
    option_groups,
    status_if_exists,
)
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.cli.expired_rows import ExpiredRows
    from ocgl.client import Client, Status
    from ocgl.schema.event import Event
    from ocgl.schema.labels import Label
    from ocgl.streams.tables.table import Table

# The requests that may be stored ahead of the worker. It then seldom waits for the next, and the reply that the
# command does wait for still comes within seconds.
_IN_FLIGHT = 8
# Allocations between two runs of the cycle collector. Rows hold no cycles, and at Python's default threshold
# the search for them takes a quarter of the time.
_GC_THRESHOLD = 100_000


@option_groups
def load(
    nodes: TablePath,
    table_options: TableOptions,
    url: Url = URL,
    graph: Graph = "default",
    dry_run: Annotated[
        bool,
        Option("--dry-run", help="Check the files and show how each column is read. This needs no service."),
    ] = False,
    replace_features: Annotated[
        bool,
        destructive_option(
            "--replace-features",
            help="Drop a stored node's features that its row doesn't have, instead of keeping them.",
        ),
    ] = False,
    not_predictions: NotPredictions = False,
    yes: Yes = False,
) -> None:
    """Send a table of nodes, and perhaps one of edges, to a service.

    Every row is checked before any is sent. A row whose id the graph has already updates that node.
    """
    from ocgl.cli.expired_rows import ExpiredRows
    from ocgl.cli.overwrite_check import check_overwrites
    from ocgl.cli.stored_nodes import stored_types
    from ocgl.cli.table_summary import summary_rows, time_hint
    from ocgl.streams.tables.likely_mistakes import likely_mistakes
    from ocgl.streams.tables.table import Table

    gc.set_threshold(_GC_THRESHOLD)
    with connect(url, graph) as client:
        status = None if dry_run else status_if_exists(client)
        classes = status["classes"] if status else []
        types = stored_types(status)
        table = Table(nodes, table_options, types, classes)
        if (dry_run or (status and status["nodes"])) and not not_predictions:
            _refuse_predictions(table, classes)
        with progress("Checking") as advance:
            table.check(advance)
        print_table(summary_rows(table))
        for mistake in likely_mistakes(table, classes, graph):
            note(f"Warning: {mistake}")
        if hint := time_hint(table):
            note(hint)
        if dry_run:
            return
        if status:
            _check_fits(table, status, types, graph)
        merge = not replace_features
        changes = None
        if status and status["nodes"]:
            changes = check_overwrites(client, status, table, merge, yes)
        expired = ExpiredRows(client, status, table)
        _send_table(client, table, merge, expired)
        with progress("Learning"):
            client.flush()
        status = client.status()
    print(
        f"Loaded {counted(table.rows, 'row')}. The graph {quoted(graph)} has {counted(status['nodes'], 'node')} "
        f"({status['featureless']:,} without features), {counted(status['edges'], 'edge')} and "
        f"{counted(status['labelled'], 'label')}."
    )
    if changes and changes.overwritten:
        note(f"Overwrote {changes.describe_overwritten()}.")
    if expired.count:
        examples = short_list(map(quoted, expired.examples))
        rows = counted(expired.count, "row was", "rows were")
        note(f"Warning: {rows} already past the retention, such as {examples}.")
    if status["held"]:
        note(f"Held: {describe_held_nodes(status['held'], graph)}.")
    if len(status["classes"]) < 2:
        note(
            "Predictions need two classes. Label some nodes in the console (the service's address, in a browser), or "
            "on the sheet of `ocgl review --for-review`. See also --label-column and `ocgl graphs set --default-label`."
        )


def _refuse_predictions(table: "Table", classes: Iterable["Label"]) -> None:
    """Refuses a sheet that `ocgl predict` printed, whose labels would overwrite the graph's true ones."""
    from ocgl.streams.tables.prediction_sheet import refusal, telltale_column

    if telltale := telltale_column(table.column_names(), classes, table.options.label_column):
        raise refusal(table.file.name, telltale)


def _send_table(client: "Client", table: "Table", merge: bool, expired: "ExpiredRows") -> None:
    """Sends both files, and counts the rows that were already past the retention in `expired`."""
    from ocgl.schema.operations import Op
    from ocgl.streams.tables.label_schedule import scheduled_events

    edge_file = table.edge_file
    node_args = {"history": True, "merge": True} if merge else {"history": True}
    # A label may be sent long after its node. If that has expired meanwhile, the label must not bring it back.
    label_args = {"history": True, "create": False}
    events = (
        replace(event, args=event.args | (node_args if event.op == Op.NODES else label_args))
        for event in scheduled_events(table, expired.leave_out)
    )
    with progress("Sending", table.rows + (edge_file.count if edge_file else 0)) as advance:
        # Edges go first, so that each label is learned with its neighbourhood.
        for event, _ in _send_events(client, edge_file.events() if edge_file else (), _IN_FLIGHT):
            advance(len(event.edges))
        for event, reply in _send_events(client, events, 1 if expired.are_possible else _IN_FLIGHT):
            if event.op == Op.NODES:
                expired.add(reply.get("expired", ()))
                advance(len(event.ids))


def _check_fits(table: "Table", status: "Status", types: Mapping[str, str], graph: str) -> None:
    """Refuses a table whose features or links don't fit the graph's. `types` are those of its named features."""
    from ocgl.schema import limits
    from ocgl.schema.spellings import unstored_link_types

    features, size = status["features"], table.layout.size
    width = features if isinstance(features, int) else 0
    is_named = table.features.types or table.layout.spelling == "named"
    if (types and size) or (width and (is_named or size not in (0, width))):
        taken = f"vectors of {counted(width, 'value')}" if width else "named features"
        raise Refused(f"The graph {quoted(graph)} takes {taken}, unlike this file; give --graph a new name.")
    for name, sent_type in table.features.types.items():
        stored_type = types.get(table.features.keys[name], sent_type)
        if stored_type != sent_type and {stored_type, sent_type} != {"number", "date"}:
            raise Refused(
                f"{quoted(name)} has the type {stored_type} in the graph {quoted(graph)} and {sent_type} here; "
                "rename the column, leave it out with --ignore, or give --graph a new name."
            )
    inferred = [name for name in table.features.types if not table.roles.declared_type(name)]
    for name in unstored_link_types(inferred, status["links"], types):
        raise Refused(
            f"{quoted(name)} is a type of link in the graph {quoted(graph)}, and a feature here; pass "
            f"--link {shlex.quote(name)}, or --category or --ignore if it is no link."
        )
    if len(table.link_types.union(status["links"])) > limits.LINK_TYPES:
        raise Refused(
            f"With this file, the graph {quoted(graph)} would have over {limits.LINK_TYPES} link types, "
            "which is the most that a graph takes; link fewer columns."
        )


def _send_events(
    client: "Client", events: Iterable["Event"], in_flight: int
) -> Iterator[tuple["Event", dict[str, Any]]]:
    """Sends the events in order, and yields each with its reply. It reads one while the service takes another.

    Of every `in_flight` events, it waits until the last is applied. The replies of the others only say that they are
    stored.
    """
    with ThreadPoolExecutor(1) as sender:
        previous = None
        for number, event in enumerate(events, 1):
            if previous:
                yield previous[0], previous[1].result()
            previous = event, sender.submit(client.send, event, wait=number % in_flight == 0)
        if previous:
            yield previous[0], previous[1].result()
