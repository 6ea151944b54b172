"""`ocgl predict`: stored nodes' predictions as CSV."""

import csv
import re
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ocgl.cli.display import note, progress, some
from ocgl.cli.options import URL, Graph, Url, connect
from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.reading import Reading

if TYPE_CHECKING:
    from ocgl.client import Client, Prediction

_FORMULA = re.compile(r"[\t\r\n]|\s*[=@]|\s*[-+](?!\d+(\.\d+)?$)")


def predict(
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...")] = None,
    everything: Annotated[bool, Option("--all", help="Every node of the graph.")] = False,
    ids_from: Annotated[str | None, Option(help="The ids of a table, as for `load`; - for stdin.")] = None,
    id_column: Annotated[str, Option(help="That table's column of ids.")] = "id",
    encoding: Annotated[str, Option(help="That table's text encoding.")] = Reading.encoding,
    probability_of: Annotated[str | None, Option(help="Add a column with this label's probability.")] = None,
    url: Url = URL,
    graph: Graph = "default",
) -> None:
    """Print predictions as CSV, with the columns id, label and confidence."""
    from ocgl.schema.labels import class_name

    if bool(ids) + everything + bool(ids_from) != 1:
        raise Refused("Say which nodes to predict: give ids, --all or --ids-from FILE.")
    with connect(url, graph) as client:
        status, header, top_k = client.status(), ["id", "label", "confidence"], None
        wanted = None if probability_of is None else class_name(probability_of)
        if wanted is not None:
            classes = list(map(class_name, status["classes"]))
            if wanted not in classes:
                known = some(map(quoted, classes), 10)
                raise Refused(f"The graph has no class {quoted(wanted)}; it has {known}.")
            header.append(f"probability_of_{wanted}")
            top_k = len(classes) + 1  # one may be added meanwhile
        batches: Iterable[list[str]] = [ids] if ids else _pages(client)
        if ids_from:
            from ocgl.streams.table import Table

            table = Table(ids_from, Reading(id_column, encoding=encoding))
            batches = map(table.ids, table.chunks())
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(header)
        total, unknown, warning = status["nodes"] if everything else None, 0, None
        with progress("Predicting", total, shown=not sys.stdout.isatty()) as advance:
            for batch in batches:
                reply = client.predict(batch, top_k=top_k)
                warning = reply.get("warning")
                for each in reply["predictions"] or ():
                    row = [_inert(each["id"]), _inert(each["label"]), each["confidence"]]
                    writer.writerow(row if wanted is None else [*row, _probability(each, wanted)])
                    unknown += "error" in each
                advance(len(batch))
    if warning:
        note(warning)
    if unknown and not everything:
        note(f"ocgl: the graph doesn't have {unknown:,} of these ids; their rows are empty.")
        raise Exit(1)


def _pages(client: "Client") -> Iterator[list[str]]:
    cursor: str | None = "0"
    while cursor is not None:
        page = client.page(cursor=cursor, limit=limits.NODES, ids_only=True)
        cursor = page["cursor"]
        yield [node["id"] for node in page["nodes"]]


def _probability(prediction: "Prediction", name: str) -> float | None:
    from ocgl.schema.labels import class_name

    shares = (top["probability"] for top in prediction.get("top", ()) if class_name(top["label"]) == name)
    return None if prediction["confidence"] is None else next(shares, 0.0)


def _inert(value: object) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe as text, and doesn't run it."""
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return "'" + text if _FORMULA.match(text) else text
