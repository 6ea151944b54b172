"""`ocgl label`: compares a file's labels with the stored ones, and sends them. `ocgl revert` undoes that."""

import difflib
import secrets
import shlex
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import compress
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from ocgl.cli.confirmation import Yes, confirm, confirm_on_terminal, destructive_option
from ocgl.cli.display import counted, note, progress, short_list
from ocgl.cli.options import URL, Graph, NotPredictions, TablePath, Url, connect, table_option
from ocgl.schema.errors import Refused, printable, quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.cli.label_changes import LabelChanges
    from ocgl.schema.labels import Label


def label(
    file: TablePath,
    id_column: Annotated[str, table_option("id_column")] = TableOptions.id_column,
    label_column: Annotated[
        str | None,
        Option(help="The column with the labels.  [default: label; correction on a sheet of predictions]"),
    ] = None,
    label_time_column: Annotated[
        str | None,
        Option(
            "--label-time-column",
            "--time-column",
            help="The column with the times at which the labels became known.",
        ),
    ] = None,
    source: Annotated[
        str | None,
        destructive_option(
            help="The name under which `ocgl revert` finds these labels.  [default: a new name]"
        ),
    ] = None,
    many_classes: Annotated[bool, table_option("many_classes")] = False,
    sheet: Annotated[str | None, table_option("sheet")] = None,
    decimal: Annotated[Literal[".", ","] | None, table_option("decimal")] = None,
    date_order: Annotated[Literal["day", "month"] | None, table_option("date_order")] = None,
    encoding: Annotated[str, table_option("encoding")] = TableOptions.encoding,
    create: Annotated[
        bool, destructive_option("--create", help="Create a node for each id that the graph doesn't have.")
    ] = False,
    withdraw_empty: Annotated[
        bool,
        destructive_option(
            "--withdraw-empty", help="Withdraw the stored label of each node whose cell is empty."
        ),
    ] = False,
    not_predictions: NotPredictions = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would change, and send nothing.")] = False,
    yes: Yes = False,
    url: Url = URL,
    graph: Graph = "default",
) -> None:
    """Send the labels of a file, and nothing else.

    From a sheet that was printed with --for-review, only the corrections are sent. The command then says how often
    the sheet's predictions were right.
    """
    from ocgl.cli.label_changes import LabelChanges
    from ocgl.cli.sheet_accuracy import accuracy_lines
    from ocgl.cli.sheet_edits import check_unedited
    from ocgl.cli.stored_nodes import StoredNodes
    from ocgl.schema.labels import class_name
    from ocgl.streams.tables.column_names import loose_name
    from ocgl.streams.tables.label_file import read_labels
    from ocgl.streams.tables.prediction_sheet import PREDICTED, telltale_column
    from ocgl.streams.tables.table import Table

    with connect(url, graph) as client:
        status = client.status()
        options = TableOptions(
            id_column,
            label_column,
            many_classes,
            label_time_column=label_time_column,
            encoding=encoding,
            sheet=sheet,
            decimal=decimal,
            date_order=date_order,
        )
        table = Table(file, options)
        found = read_labels(table, status["classes"], may_be_sheet=not not_predictions)
        if found.is_sheet and withdraw_empty:
            raise Refused(
                "On a sheet of predictions, an empty cell means no correction; drop --withdraw-empty."
            )
        labels: dict[str, Label | None] = (
            dict.fromkeys(found.unlabelled if withdraw_empty else ()) | found.labels
        )
        check_unedited(client, table.file.name, found, yes or dry_run)
        if not labels:
            cure = " Write the right labels there; the model's own are never sent." * found.is_sheet
            raise Refused(f"{table.file.name} has no labels in its column {quoted(found.column)}.{cure}")
        stored = StoredNodes(client, status)
        changes = LabelChanges(stored)
        with progress("Comparing"):
            unknown = list(compress(labels, [not there for there in stored.has(list(labels))]))
            skipped = [node for node in unknown if not create or labels[node] is None]
            for node in skipped:
                del labels[node]
            changes.count(list(labels), list(labels.values()))
        given = dict.fromkeys(class_name(label) for label in labels.values() if label is not None)
        new_classes = [name for name in given if name not in stored.class_sizes]
        if labels and not dry_run:
            is_sheet = bool(telltale_column(table.column_names(), status["classes"]))
            consequences = changes.consequences(
                may_be_guesses=is_sheet and loose_name(found.column) == PREDICTED
            )
            # A graph that is still getting its first two classes has none that a label could misspell.
            if new_classes and len(stored.class_sizes) > 1:
                described = (
                    f"{quoted(name)} in {table.file.place(found.first_lines[name])}"
                    + _suggestion(name, stored.class_sizes)
                    for name in new_classes
                )
                consequences.append(f"add classes that the graph doesn't have: {short_list(described)}")
            if consequences:
                confirm(f"{table.file.name} would {' and '.join(consequences)}.", yes)
            source = source or f"file-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
            times = list(map(found.times.get, labels)) if found.times else None
            with progress("Sending"):
                client.label(list(labels), list(labels.values()), times=times, source=source)
    print(
        f"{'Would send' if dry_run else 'Sent'} {counted(len(labels), 'label')} from {quoted(found.column)}:"
    )
    created = len(unknown) - len(skipped)
    left_empty = 0 if withdraw_empty else len(found.unlabelled)
    for line in _summary_lines(changes, new_classes, created, left_empty):
        print(f"  {printable(line)}")
    for line in accuracy_lines(found.guesses, found.labels):
        print(line)
    if source and labels and not dry_run:
        address = [] if url == URL else ["--url", url]
        command = shlex.join(
            ["ocgl", "revert", f"--graph={graph}", *address, *["--"] * source.startswith("-"), source]
        )
        print(printable(f"Their source is {quoted(source)}. To take them back, run: {command}"))
    if skipped:
        note(
            f"ocgl: the graph doesn't have {len(skipped):,} of these ids ({short_list(map(quoted, skipped), 3)}), "
            "so their labels were left out; --create makes nodes for them."
        )
        raise Exit(1)


def revert(
    source: Annotated[str, Argument(help="The labels' source, as `ocgl label` printed it.")],
    yes: Yes = False,
    url: Url = URL,
    graph: Graph = "default",
) -> None:
    """Take back the labels of one source.

    Each node whose present label is from that source gets the label that it had before.
    """
    with connect(url, graph) as client:
        confirm_on_terminal(f"The labels of the source {quoted(source)} will be taken back.", yes)
        if reverted := client.revert(source)["reverted"]:
            with progress("Learning"):
                client.flush()  # so that the wrong labels leave the model at once
    if not reverted:
        raise Refused(f"No node of the graph {quoted(graph)} has a label from the source {quoted(source)}.")
    print(f"Took back {counted(reverted, 'label')} of the source {quoted(source)}.")


def _suggestion(name: str, classes: Iterable[str]) -> str:
    """Returns a question about the class that a new one may be a misspelling of, or nothing if none is close."""
    by_folded = {known.casefold(): known for known in classes}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f" (did you mean {quoted(by_folded[close[0]])}?)" if close else ""


def _summary_lines(changes: "LabelChanges", new_classes: list[str], created: int, empty: int) -> list[str]:
    lines = [f"{changes.added:,} for nodes that had none", f"{changes.kept:,} the same as before"]
    if changes.overwritten:
        lines.append(f"in place of {changes.describe_overwritten()}")
    if new_classes:
        lines.append(f"new classes: {short_list(map(quoted, new_classes))}")
    if created:
        lines.append(f"new nodes: {created:,}")
    if empty:
        lines.append(f"left as they are, for an empty cell: {empty:,}")
    return lines
