"""`ocgl review`: prints the review queue."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from typer import Option

from ocgl.cli.display import print_table
from ocgl.cli.options import URL, Graph, Json, Url, connect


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
    url: Url = URL,
    graph: Graph = "default",
    as_json: Json = False,
) -> None:
    """List the nodes that a person should look at first."""
    with connect(url, graph) as client:
        queue = client.review(order, label=label, weight=weight, limit=limit)
        predictions = [node["prediction"] for node in queue["nodes"] if node["prediction"]]
        if explain and predictions:
            explained = client.predict([each["id"] for each in predictions], explain=True)["predictions"]
            for each, present in zip(predictions, explained or (), strict=False):
                each["explanation"] = present.get("explanation")
    if as_json:
        print(json.dumps(queue))
        return
    rows: list[list[object]] = [["id", "priority", "label", "predicted", "confidence", *["reason"] * explain]]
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
            rows[-1].append(_strongest_reason(prediction or {}))
    print_table(rows)


def _strongest_reason(prediction: Mapping[str, Any]) -> str:
    """Returns the sentence of a prediction's first reason, and which class that speaks for."""
    explanation = prediction.get("explanation") or {}
    for reason in explanation.get("reasons", ()):
        favoured = prediction["label"] if reason["score"] > 0 else explanation["against"]
        return f"for {favoured}: {reason['sentence']}"
    return ""
