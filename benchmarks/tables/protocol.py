"""Sends a table to a graph under the protocol that `table.py` defines. There is no flush."""

from typing import Any

import pandas as pd

from benchmarks.tables.graphs import Graph
from benchmarks.tables.scores import Prediction
from benchmarks.tables.table import Table


def nodes_of(table: Table, as_neighbors: bool = False) -> list[dict[str, Any]]:
    """Returns the rows as nodes without labels. With `as_neighbors`, their links have no types."""
    nodes, features = [], table.features
    for cells in table.frame.to_dict("records"):
        row = {column: value for column, value in cells.items() if pd.notna(value)}
        links = {column: f"{kind}:{row[column]}" for column, kind in table.links.items() if column in row}
        node = {
            "id": row["id"],
            "features": {column: row[column] for column in features if column in row},
            "text": {column: row[column] for column in table.texts if column in row},
        }
        node |= {"neighbors": list(links.values())} if as_neighbors else {"links": links}
        nodes.append(node | {"time": row["time"]} if table.timed else node)
    return nodes


def send(
    graph: Graph, table: Table, start: int = 0, end: int | None = None, as_neighbors: bool = False
) -> list[Prediction]:
    """Sends a range of rows, with the labels that are due meanwhile, and returns the predictions on arrival."""
    nodes, predictions = nodes_of(table, as_neighbors), []
    ids, labels, times = (table.frame[column].to_numpy() for column in ("id", "label", "label_time"))
    for due, rows in table.requests(start, len(table) if end is None else end):
        if len(due):
            graph.label(
                ids[due].tolist(), labels[due].tolist(), times=times[due].tolist() if table.timed else None
            )
        reply = graph.add(nodes[rows], edges=table.edges_of(rows).to_numpy().tolist())
        predictions += [(each["label"], each["confidence"] or 0) for each in reply["predictions"]]
    return predictions
