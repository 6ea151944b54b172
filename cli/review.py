"""`ocgl review`: prints the review queue."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ocgl.cli.display import print_table
from ocgl.cli.options import URL, Graph, Json, Url, connect
from ocgl.schema.errors import Refused

if TYPE_CHECKING:
    from ocgl.client import Client


def review(
    order: Annotated[
        str,
        Option(
            help="margin: the closest calls. risk: the likeliest to have --label. suspect: the labels that look wrong."
        ),
    ] = "margin",
    label: Annotated[
        str | None,
        Option(help="The class that the list is about.  [default: all, or for risk the watched or rarest]"),
    ] = None,
    weight: Annotated[str | None, Option(help="A numeric feature by which the risk is multiplied.")] = None,
    limit: Annotated[int, Option(help="How many nodes to list.")] = 20,
    explain: Annotated[bool, Option("--explain", help="Add each prediction's strongest reason.")] = False,
    for_review: Annotated[
        bool,
        Option(
            "--for-review",
            help="Print CSV with an empty column correction, to fill in and give to `ocgl label`.",
        ),
    ] = False,
    keep: Annotated[
        list[str] | None,
        Option(help="With --for-review, add this stored feature, text or link, or label. May be repeated."),
    ] = None,
    url: Url = URL,
    graph: Graph = "default",
    as_json: Json = False,
) -> None:
    """List the nodes that a person should look at first."""
    if keep and not for_review:
        raise Refused("--keep adds a column to a sheet; pass --for-review too.")
    if for_review and as_json:
        raise Refused("--for-review prints CSV; pass either it or --json.")
    if for_review and explain and order == "suspect":
        raise Refused(
            "A sheet of suspects shows predictions without their labels, which have no reasons; drop --explain."
        )
    with connect(url, graph) as client:
        queue = client.review(order, label=label, weight=weight, limit=limit)
        predictions = [node["prediction"] for node in queue["nodes"] if node["prediction"]]
        explained_labels = {}  # a suspect's reasons are for another prediction than the queue's
        if explain and predictions:
            explained = client.predict([each["id"] for each in predictions], explain=True)["predictions"]
            for each, present in zip(predictions, explained or (), strict=False):
                each["explanation"] = present.get("explanation")
                explained_labels[each["id"]] = present["label"]
        if for_review:
            _print_sheet(client, queue["nodes"], keep or (), explain)
            return
    if as_json:
        print(json.dumps(queue))
        return
    titles = ["predicted", "confidence", "reason"]
    if order == "suspect":
        titles = ["predicted without it", "confidence", "reason, with the label learned"]
    rows: list[list[object]] = [["id", "priority", "label", *titles[: 2 + explain]]]
    for node in queue["nodes"]:
        prediction = node["prediction"]
        predicted, confidence = (
            (prediction["label"], prediction["confidence"]) if prediction else (None, None)
        )
        cells = node["label"], predicted, None if confidence is None else f"{confidence:.1%}"
        rows.append(
            [node["id"], f"{node['priority']:.3f}", *("" if cell is None else cell for cell in cells)]
        )
        if explain:
            rows[-1].append(_strongest_reason(prediction or {}, explained_labels.get(node["id"])))
    print_table(rows)


def _print_sheet(
    client: "Client", queue: Sequence[Mapping[str, Any]], keep: Sequence[str], explain: bool
) -> None:
    """Prints the queue's nodes as `ocgl predict --for-review` would."""
    from ocgl.cli.predicted_nodes import PredictedNodes
    from ocgl.cli.sheet_printer import SheetPrinter

    nodes = PredictedNodes(client, client.status(), None, keep)
    printer = SheetPrinter(nodes.kept_columns, for_review=True, explain=explain)
    printer.print_header()
    if queue:
        ((_, kept_rows),) = nodes.of_ids([node["id"] for node in queue])
        for node, kept in zip(queue, kept_rows, strict=True):
            printer.print_row(
                node["prediction"] or {"id": node["id"], "label": None, "confidence": None}, kept
            )


def _strongest_reason(prediction: Mapping[str, Any], explained_label: object) -> str:
    """Returns the sentence of a prediction's first reason, and which class that speaks for."""
    explanation = prediction.get("explanation") or {}
    for reason in explanation.get("reasons", ()):
        favoured = explained_label if reason["score"] > 0 else explanation["against"]
        return f"for {favoured}: {reason['sentence']}"
    return ""
