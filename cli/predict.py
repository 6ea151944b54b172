"""`ocgl predict`: stored nodes' predictions as CSV."""

import csv
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ocgl.cli.display import note, progress, some
from ocgl.cli.options import URL, Graph, Url, connect
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.options import TableOptions

if TYPE_CHECKING:
    from ocgl.client import Prediction


def predict(
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...")] = None,
    everything: Annotated[bool, Option("--all", help="Every node of the graph.")] = False,
    ids_from: Annotated[str | None, Option(help="The ids of a table, as for `load`; - for stdin.")] = None,
    id_column: Annotated[str, Option(help="That table's column of ids.")] = "id",
    encoding: Annotated[str, Option(help="That table's text encoding.")] = TableOptions.encoding,
    probability_of: Annotated[str | None, Option(help="Add a column with this label's probability.")] = None,
    for_review: Annotated[
        bool, Option("--for-review", help="Add an empty column correction, to fill in for `ocgl label`.")
    ] = False,
    url: Url = URL,
    graph: Graph = "default",
) -> None:
    """Print predictions as CSV, with the columns id, label and confidence."""
    from ocgl.cli.stored import id_pages
    from ocgl.schema.labels import class_name
    from ocgl.streams.tables import sheets

    if bool(ids) + everything + bool(ids_from) != 1:
        raise Refused("Say which nodes to predict: give ids, --all or --ids-from FILE.")
    with connect(url, graph) as client:
        status, header, top_k = client.status(), ["id", sheets.PREDICTED, sheets.CONFIDENCE], None
        wanted = None if probability_of is None else class_name(probability_of)
        if wanted is not None:
            classes = list(map(class_name, status["classes"]))
            if wanted not in classes:
                known = some(map(quoted, classes), 10)
                raise Refused(f"The graph has no class {quoted(wanted)}; it has {known}.")
            header.append(sheets.PROBABILITY_OF + wanted)
            top_k = len(classes) + 1  # one may be added meanwhile
        batches: Iterable[list[str]] = [ids] if ids else id_pages(client)
        if ids_from:
            from ocgl.streams.tables.table import Table

            table = Table(ids_from, TableOptions(id_column, encoding=encoding))
            batches = map(table.ids, table.chunks())
            if sheets.prediction_column(table.column_names(), status["classes"]):
                batches = (list(map(sheets.unescaped, batch)) for batch in batches)
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow([*header, sheets.CORRECTION] if for_review else header)
        total, unknown, warning = status["nodes"] if everything else None, 0, None
        with progress("Predicting", total, shown=not sys.stdout.isatty()) as advance:
            for batch in batches:
                reply = client.predict(batch, top_k=top_k)
                warning = reply.get("warning")
                for each in reply["predictions"] or ():
                    row = [sheets.escaped(each["id"]), sheets.escaped(each["label"]), each["confidence"]]
                    if wanted is not None:
                        row.append(_probability(each, wanted))
                    writer.writerow([*row, ""] if for_review else row)
                    unknown += "error" in each
                advance(len(batch))
    if warning:
        note(warning)
    if unknown and not everything:
        note(f"ocgl: the graph doesn't have {unknown:,} of these ids; their rows are empty.")
        raise Exit(1)


def _probability(prediction: "Prediction", name: str) -> float | None:
    from ocgl.schema.labels import class_name

    shares = (top["probability"] for top in prediction.get("top", ()) if class_name(top["label"]) == name)
    return None if prediction["confidence"] is None else next(shares, 0.0)
