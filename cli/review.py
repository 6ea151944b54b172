"""`ocgl review`: prints the review queue."""

import json
from typing import Annotated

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
    url: Url = URL,
    graph: Graph = "default",
    as_json: Json = False,
) -> None:
    """List the nodes that a person should look at first."""
    with connect(url, graph) as client:
        queue = client.review(order, label=label, weight=weight, limit=limit)
    if as_json:
        print(json.dumps(queue))
        return
    rows: list[list[object]] = [["id", "priority", "label", "predicted", "confidence"]]
    for node in queue["nodes"]:
        prediction = node["prediction"]
        predicted, confidence = (
            (prediction["label"], prediction["confidence"]) if prediction else (None, None)
        )
        cells = node["label"], predicted, None if confidence is None else f"{confidence:.1%}"
        rows.append(
            [node["id"], f"{node['priority']:.3f}", *("" if cell is None else cell for cell in cells)]
        )
    print_table(rows)
