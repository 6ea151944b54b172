"""`ocgl predict`: prints the predictions for stored nodes as CSV."""

import csv
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ocgl.cli.display import note, progress, short_list
from ocgl.cli.options import URL, Graph, Url, connect
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.client import Prediction
    from ocgl.schema.labels import Label


def predict(
    ids: Annotated[
        list[str] | None, Argument(metavar="[ID]...", help="The ids of the nodes to predict.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Predict every node of the graph.")] = False,
    ids_from: Annotated[
        str | None,
        Option(help="Predict the ids in this table, in any format of `ocgl load`. Use - for standard input."),
    ] = None,
    id_column: Annotated[str, Option(help="The column with the ids, for --ids-from.")] = "id",
    encoding: Annotated[str, Option(help="The text encoding, for --ids-from.")] = TableOptions.encoding,
    probability_of: Annotated[str | None, Option(help="Add a column with this label's probability.")] = None,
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

    The columns are id, label and confidence. Give some ids, --all or --ids-from.
    """
    from ocgl.cli.stored_nodes import id_pages
    from ocgl.schema.labels import class_name
    from ocgl.streams.tables import prediction_sheet

    if bool(ids) + everything + bool(ids_from) != 1:
        raise Refused("Say which nodes to predict: give ids, --all or --ids-from FILE.")
    with connect(url, graph) as client:
        status = client.status()
        header = ["id", prediction_sheet.PREDICTED, prediction_sheet.CONFIDENCE]
        wanted = None if probability_of is None else class_name(probability_of)
        top_k = None
        if wanted is not None:
            classes = list(map(class_name, status["classes"]))
            if wanted not in classes:
                known = short_list(map(quoted, classes), 10)
                raise Refused(f"The graph has no class {quoted(wanted)}; it has {known}.")
            header.append(prediction_sheet.PROBABILITY_OF + wanted)
            top_k = len(classes) + 1  # all classes, even if one is added meanwhile
        batches: Iterable[list[str]]
        if ids_from:
            batches = _ids_of_table(ids_from, TableOptions(id_column, encoding=encoding), status["classes"])
        else:
            batches = [ids] if ids else id_pages(client)
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow([*header, prediction_sheet.CORRECTION] if for_review else header)
        total = status["nodes"] if everything else None
        unknown, warning = 0, None
        with progress("Predicting", total, shown=not sys.stdout.isatty()) as advance:
            for batch in batches:
                reply = client.predict(batch, top_k=top_k)
                warning = reply.get("warning")
                for prediction in reply["predictions"] or ():
                    row = [
                        prediction_sheet.escaped(prediction["id"]),
                        prediction_sheet.escaped(prediction["label"]),
                        prediction["confidence"],
                    ]
                    if wanted is not None:
                        row.append(_probability(prediction, wanted))
                    writer.writerow([*row, ""] if for_review else row)
                    unknown += "error" in prediction
                advance(len(batch))
    if warning:
        note(warning)
    if unknown and not everything:
        note(f"ocgl: the graph doesn't have {unknown:,} of these ids; their rows are empty.")
        raise Exit(1)


def _ids_of_table(path: str, options: TableOptions, classes: Iterable["Label"]) -> Iterable[list[str]]:
    """Returns a table's ids a chunk at a time. Those of an earlier sheet of predictions are unescaped."""
    from ocgl.streams.tables import prediction_sheet
    from ocgl.streams.tables.table import Table

    table = Table(path, options)
    batches = map(table.ids, table.chunks())
    if prediction_sheet.telltale_column(table.column_names(), classes):
        return (list(map(prediction_sheet.unescaped, batch)) for batch in batches)
    return batches


def _probability(prediction: "Prediction", name: str) -> float | None:
    """Returns the probability of the class `name`, or None for a node that got no prediction."""
    from ocgl.schema.labels import class_name

    probabilities = (
        top["probability"] for top in prediction.get("top", ()) if class_name(top["label"]) == name
    )
    return None if prediction["confidence"] is None else next(probabilities, 0.0)
