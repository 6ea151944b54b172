"""`ocgl predict`: prints the predictions for stored nodes as CSV."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ocgl.cli.display import note, progress, short_list
from ocgl.cli.options import URL, Graph, Url, connect, table_option
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.schema.labels import Label


def predict(
    ids: Annotated[
        list[str] | None, Argument(metavar="[ID]...", help="The ids of the nodes to predict.")
    ] = None,
    everything: Annotated[
        bool, Option("--all", help="Predict every node of the graph, apart from entities.")
    ] = False,
    unlabelled: Annotated[
        bool, Option("--unlabelled", help="Like --all, but only the nodes that have no label.")
    ] = False,
    entities: Annotated[
        bool, Option("--entities", help="With --all or --unlabelled, also predict entities, such as cards.")
    ] = False,
    ids_from: Annotated[
        str | None,
        Option(help="Predict the ids in this table, in any format of `ocgl load`. Use - for standard input."),
    ] = None,
    sample: Annotated[
        int | None,
        Option(min=1, help="Predict only this many, drawn at random.  [default: from the unlabelled nodes]"),
    ] = None,
    below: Annotated[
        float | None, Option(min=0, max=1, help="Print only the rows whose confidence is below this.")
    ] = None,
    accept_from: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            help="Print a finished sheet: a stored label replaces the prediction, and the column status says "
            "labelled, accepted from this confidence on, or to review.",
        ),
    ] = None,
    id_column: Annotated[str, Option(help="The column with the ids, for --ids-from.")] = "id",
    encoding: Annotated[str, table_option("encoding")] = TableOptions.encoding,
    sheet: Annotated[str | None, table_option("sheet")] = None,
    top_k: Annotated[
        int, Option(min=1, help="Show this many classes, as label, label_2, label_3 and so on.")
    ] = 1,
    probability_of: Annotated[
        list[str] | None, Option(help="Add a column with this label's probability. May be repeated.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(
            help="Add this column of --ids-from, or this stored feature, text or link, or label. May be repeated."
        ),
    ] = None,
    explain: Annotated[
        bool,
        Option(
            "--explain",
            help="Add the runner-up, and the five strongest reasons. Negative ones come last, and speak for it.",
        ),
    ] = False,
    for_review: Annotated[
        bool,
        Option(
            "--for-review", help="Add an empty column named correction, to fill in and give to `ocgl label`."
        ),
    ] = False,
    url: Url = URL,
    graph: Graph = "default",
) -> None:
    """Print the predictions for stored nodes as CSV.

    The columns are id, label and confidence. Give some ids, --all, --unlabelled, --sample or --ids-from.
    """
    from ocgl.cli.predicted_nodes import PredictedNodes, less_confident, sampled
    from ocgl.cli.sheet_printer import SheetPrinter
    from ocgl.cli.stored_nodes import StoredNodes
    from ocgl.streams.tables.table import Table

    if sample and not (ids or everything or ids_from):
        unlabelled = True
    listed = everything or unlabelled
    if bool(ids) + listed + bool(ids_from) != 1:
        raise Refused("Say which nodes to predict: give ids, --all, --unlabelled or --ids-from FILE.")
    with connect(url, graph) as client:
        status = client.status()
        classes = status["classes"]
        wanted = _class_names(probability_of or (), classes)
        top_k = min(top_k, max(len(classes), 1))
        # For --probability-of, all classes are asked for, even if one is added meanwhile.
        asked = len(classes) + 1 if wanted else top_k if top_k > 1 else None
        table = Table(ids_from, TableOptions(id_column, encoding=encoding, sheet=sheet)) if ids_from else None
        nodes = PredictedNodes(client, status, table, keep or ())
        batches = (
            nodes.of_graph(unlabelled, entities) if listed else nodes.of_ids(ids) if ids else nodes.of_table()
        )
        if below is not None:
            batches = less_confident(client, batches, below)
        if sample:
            batches = sampled(batches, sample)
        stored = StoredNodes(client, status)
        printer = SheetPrinter(nodes.kept_columns, for_review, explain, top_k, wanted, accept_from)
        printer.print_header()
        unknown, warning = 0, None
        with progress("Predicting", shown=not sys.stdout.isatty()) as advance:
            for batch, kept_rows in batches:
                reply = client.predict(batch, top_k=asked, explain=explain)
                warning = reply.get("warning")
                labels = [None] * len(batch) if accept_from is None else stored.classes(batch)
                for prediction, kept, label in zip(
                    reply["predictions"] or (), kept_rows, labels, strict=False
                ):
                    printer.print_row(prediction, kept, label)
                    unknown += "error" in prediction
                advance(len(batch))
    if warning:
        note(warning)
    if unknown and not listed:
        note(f"ocgl: the graph doesn't have {unknown:,} of these ids; their rows are empty.")
        raise Exit(1)


def _class_names(typed: Sequence[str], classes: Sequence["Label"]) -> list[str]:
    """Returns the names of the classes that the user typed, each once, and refuses one that the graph lacks."""
    from ocgl.schema.labels import class_name
    from ocgl.streams.tables.label_file import LabelReader

    reader, known = LabelReader(classes), list(map(class_name, classes))
    names = [text if (label := reader.label(text)) is None else class_name(label) for text in typed]
    for name in names:
        if name not in known:
            raise Refused(
                f"The graph has no class {quoted(name)}; it has {short_list(map(quoted, known), 10)}."
            )
    return list(dict.fromkeys(names))
