"""Lists the nodes that `ocgl predict` is asked about, each with the cells of its `--keep` columns."""

import heapq
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import compress
from typing import Any

import orjson

from ocgl.cli.stored_nodes import node_pages, stored_types
from ocgl.client import Client, Status
from ocgl.schema import values
from ocgl.streams.tables import prediction_sheet
from ocgl.streams.tables.column_names import find_column, matching_columns
from ocgl.streams.tables.table import Table

Batch = tuple[list[str], list[list[Any]]]  # some ids, and the kept cells of each
_LABEL = "label"  # the name under which a node's stored label is kept


class PredictedNodes:
    """Gives the ids to predict in batches, from the graph, from a list or from a table.

    A kept column comes from the table if that has it, and otherwise from the stored nodes: their feature or text
    of that name, the ids that their links of that type point at, or their label.

    Attributes:
        kept_columns: The names in `keep`, as the table or the graph spells them.
    """

    def __init__(self, client: Client, status: Status, table: Table | None, keep: Sequence[str]) -> None:
        self._client, self._table, self._classes = client, table, status["classes"]
        self._table_columns = table.column_names() if table else []
        self._types = stored_types(status)
        # The key of each stored feature and text, by its name. If both have one name, it means the text.
        self._keys = {name: name for name in self._types if not values.is_text_key(name)}
        self._keys |= {values.text_name(key): key for key in self._types if values.is_text_key(key)}
        self._link_types = list(status["links"])
        self.kept_columns = list(dict.fromkeys(map(self._find, keep)))
        self._reads_nodes = not set(self.kept_columns).issubset(self._table_columns)

    def _find(self, name: str) -> str:
        if found := matching_columns(name, self._table_columns):
            return found[0]
        known = dict.fromkeys([*self._table_columns, *self._keys, *self._link_types, _LABEL])
        return find_column(name, known, "The graph or the table" if self._table else "The graph", "--keep")

    def of_graph(self, unlabelled: bool, entities: bool) -> Iterator[Batch]:
        """Yields the graph's nodes, a page at a time."""
        for nodes in node_pages(
            self._client, not self._reads_nodes, unlabelled=unlabelled, entities=entities
        ):
            if nodes:
                yield [node["id"] for node in nodes], [self._cells(node, {}) for node in nodes]

    def of_ids(self, ids: list[str]) -> Iterator[Batch]:
        """Yields these nodes."""
        yield ids, [self._cells(node, {}) for node in self._stored(ids)]

    def of_table(self) -> Iterator[Batch]:
        """Yields the table's rows, a chunk at a time. The cells of an earlier sheet of predictions are unescaped."""
        assert self._table
        is_sheet = prediction_sheet.telltale_column(self._table_columns, self._classes)
        original = prediction_sheet.unescaped if is_sheet else str
        for chunk in self._table.chunks():
            ids = list(map(original, self._table.ids(chunk)))
            columns = {name: list(map(original, chunk.columns.get(name, ()))) for name in self.kept_columns}
            columns |= {name: chunk.nested[name] for name in self.kept_columns if name in chunk.nested}
            rows = ({name: cells[row] for name, cells in columns.items() if cells} for row in range(len(ids)))
            yield ids, list(map(self._cells, self._stored(ids), rows))

    def _stored(self, ids: list[str]) -> list[Mapping[str, Any]]:
        """Returns each id's stored node, or an empty one if there is none or no kept column needs it."""
        nodes: dict[str, Mapping[str, Any]] = {}
        if self._reads_nodes:
            known = ["error" not in each for each in self._client.predict(ids)["predictions"] or ()]
            nodes = {node: self._client.node(node) for node in compress(ids, known)}
        return [nodes.get(node, {}) for node in ids]

    def _cells(self, node: Mapping[str, Any], row: Mapping[str, Any]) -> list[Any]:
        return [
            _readable(row.get(name) if name in self._table_columns else self._stored_value(node, name))
            for name in self.kept_columns
        ]

    def _stored_value(self, node: Mapping[str, Any], name: str) -> Any:
        if name not in self._keys:
            return (node.get("links") or {}).get(name) if name in self._link_types else node.get(_LABEL)
        key = self._keys[name]
        value = (node.get("text" if values.is_text_key(key) else "features") or {}).get(name)
        if self._types[key] == "date" and isinstance(value, int | float):
            return datetime.fromtimestamp(value, UTC).isoformat().replace("+00:00", "Z")
        return value


def less_confident(client: Client, batches: Iterable[Batch], confidence: float) -> Iterator[Batch]:
    """Yields the nodes whose prediction has less than this confidence, or none."""
    for ids, cells in batches:
        chosen = [(each["confidence"] or 0) < confidence for each in client.predict(ids)["predictions"] or ()]
        if any(chosen):
            yield list(compress(ids, chosen)), list(compress(cells, chosen))


def sampled(batches: Iterable[Batch], count: int) -> Iterator[Batch]:
    """Yields a uniform sample of the nodes in a random order, so that its first rows are such a sample too."""
    rows = (row for batch in batches for row in zip(*batch, strict=True))
    if chosen := heapq.nsmallest(count, rows, key=lambda row: random.random()):
        yield [node for node, _ in chosen], [cells for _, cells in chosen]


def _readable(value: Any) -> Any:
    """Returns tags in the form that `--tags` reads, a vector as JSON, and any other value as it is."""
    if not isinstance(value, list | tuple):
        return value
    if all(isinstance(item, str) for item in value):
        return "|".join(value)
    return orjson.dumps(value, default=str).decode()
