"""A user's table of nodes. All of it is checked before any of it is sent."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from math import isnan
from typing import Any

import numpy as np
import orjson

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.schema.features import named_features
from ocgl.schema.labels import Label
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.requests import parse
from ocgl.streams.tables import cells
from ocgl.streams.tables.chunks import Chunk, check_name_count
from ocgl.streams.tables.columns import CATEGORY, CODE, Column
from ocgl.streams.tables.edge_file import EdgeFile
from ocgl.streams.tables.files import TableFile
from ocgl.streams.tables.guesses import Guesses
from ocgl.streams.tables.headers import NO_HEADER, find_column, loose, meant, possible_headers
from ocgl.streams.tables.options import TableOptions
from ocgl.streams.tables.roles import Roles
from ocgl.streams.tables.sheets import HOW_TO_CORRECT

_TOTALS = ("total", "totals", "grandtotal", "sum")


class Table:
    """`types` are those of the features that the graph already has; a column keeps to them."""

    def __init__(self, path: str, reading: TableOptions, types: Mapping[str, str] | None = None) -> None:
        if path == reading.edges == "-":
            raise Refused("Only one of the two files can come from standard input.")
        if reading.kind and reading.kind_column:
            raise Refused("Give --kind or --kind-column, not both.")
        self.file, self.reading, self._types = TableFile(path, reading.encoding), reading, types or {}
        self.edge_file = EdgeFile(reading.edges, reading) if reading.edges else None
        self.roles = Roles(reading, self.file.name)
        self.guesses = Guesses(self.file, self.roles, reading)
        # What `check` finds:
        self.rows = 0
        self.labels: Counter[Label | None] = Counter()
        self.columns: dict[str, Column] = {}  # of the features and the times
        self.layout = FeatureLayout()  # of the vectors, if it has any
        self.warning: str | None = None  # about the edges
        self._header = NO_HEADER
        if self.file.format == "CSV":
            if not (rows := possible_headers(self.file.preview, reading.id_column)):
                raise Refused(f"{self.file.name} has no header with a column {quoted(reading.id_column)}.")
            self._header = rows[0]
            self.roles.require(self._header.cells)

    @property
    def features(self) -> dict[str, Column]:
        return {name: column for name, column in self.columns.items() if self.roles[name] == "feature"}

    def feature_name(self, name: str) -> str:
        """As the graph spells it, unless that is another column's name."""
        found = meant(name, self._types)
        return next((known for known in found if known not in self.roles), name)

    def chunks(self) -> Iterator[Chunk]:
        for chunk in self.file.chunks(self._header):
            for name, values in list(chunk.nested.items()):
                if not self.roles.adopt_nested(name, values):
                    chunk.flatten(name)
            yield chunk

    def column_names(self) -> list[str]:
        """Needs no `check`. JSON Lines has no header, so there the names are those in the first chunk."""
        if self.file.format == "CSV":
            return [name for name in self._header.cells if name]
        return next((list(chunk.columns) for chunk in self.chunks()), [])

    def sheet_refusal(self, column: str) -> Refused:
        """The error for a sheet of predictions, which this column gave away."""
        return Refused(
            f"{self.file.name} has a column {quoted(column)}, so it seems to hold predictions, which would "
            f"overwrite true labels. {HOW_TO_CORRECT} If it holds none, pass --not-predictions."
        )

    def ids(self, chunk: Chunk) -> list[str]:
        """Needs no `check`, so the other columns may hold anything."""
        name = self.roles.column("id")
        name = name or find_column(self.reading.id_column, chunk.columns, self.file.name, "--id-column")
        return self.file.ids(chunk, name)

    def check(self, advance: Callable[[int], object] = lambda rows: None) -> None:
        """Read every row of both files, and settle what each column is."""
        for chunk in self.chunks():
            for name in [name for name in chunk.columns if name not in self.roles]:
                self.roles.adopt(name, chunk.columns)
                self.guesses.adopt(name, self._types.get(self.feature_name(name)))
            ids = self.ids(chunk)
            self._check_chunk(chunk, ids)
            self.rows += len(ids)
            advance(len(ids))
        if not self.rows:
            raise Refused(f"{self.file.name} has no rows.")
        if loose(ids[-1]) in _TOTALS:
            cause = "the last row seems to be a total; remove it, or move it up."
            raise self.file.fault(chunk.lines[-1], cause)
        self.roles.require(self.roles)
        self.columns = self.guesses.settled(self._header.delimiter)
        check_name_count(len(self.features))
        if vector := self.roles.column("vector"):
            if not self.layout.size:
                raise Refused(f"{quoted(vector)} must hold lists of numbers, in JSON Lines or Parquet.")
            if self.features:
                other = quoted(min(self.features))
                raise Refused(f"A graph takes vectors or named features, not both; --ignore {other}.")
        if self.edge_file:
            self.warning = self.edge_file.check(advance)

    def _check_chunk(self, chunk: Chunk, ids: list[str]) -> None:
        self._with_lists(chunk, ids)
        if self.edge_file:
            self.edge_file.notice(ids)
        for name in chunk.columns:
            if self.roles[name] in ("label", "kind"):
                self.file.check_lengths(chunk, name)
            elif self.roles[name] == "link":
                self.file.check_lengths(chunk, name, self.roles.link_prefix(name))
            elif name in self.guesses:
                self.guesses.see(chunk, name, ids)
        self.labels.update(self.labels_of(chunk))
        if len(self.labels.keys() - {None}) > limits.CLASSES:
            column = quoted(self.roles.column("label"))
            raise Refused(f"{column} has over {limits.CLASSES:,} labels; a graph takes no more.")

    def _with_lists(self, chunk: Chunk, ids: list[str]) -> Event:
        """The chunk's nodes with their vectors and neighbours, checked as a request is."""
        fields = {
            "features" if self.roles[name] == "vector" else name: values
            for name, values in chunk.nested.items()
            if self.roles[name] != "left out"
        }
        if not fields:
            return Event("nodes", ids)
        try:
            event = parse("nodes", orjson.dumps({"nodes": _rows({"id": ids} | fields)}, float))
            self.layout = self.layout.extended(event)
        except Refused as refusal:
            raise Refused(f"{self.file.name}: {refusal.detail}") from None
        except orjson.JSONEncodeError as error:
            raise Refused(f"{self.file.name} has a list that can't be sent: {error}.") from None
        return event

    def labels_of(self, chunk: Chunk) -> Sequence[Label | None]:
        """Each row's label, or None where it has none."""
        name = self.roles.column("label")
        if name is None or name not in chunk.columns:
            return [None] * len(chunk.lines)
        missing = (CODE if self.roles.asked("code", name) else CATEGORY).missing
        labels = {text: cells.label(text) for text in set(chunk.columns[name]) if text.strip() not in missing}
        return list(map(labels.get, chunk.columns[name]))

    def _kinds(self, chunk: Chunk) -> Sequence[str | None]:
        if self.reading.kind:
            return [self.reading.kind] * len(chunk.lines)
        return CATEGORY.values(chunk.columns.get(self.roles.column("kind") or "", ()))

    def times(self, chunk: Chunk, role: str) -> np.ndarray:
        """Unix seconds, and NaN where there is none."""
        name = self.roles.column(role)
        if name is None or name not in chunk.columns or name not in self.columns:
            return np.full(len(chunk.lines), np.nan)
        return np.array(self.columns[name].values(chunk.columns[name]), float)

    def event(self, chunk: Chunk) -> Event:
        """A checked chunk's nodes, with their features, labels, times and links."""
        event = self._with_links(chunk, self._with_lists(chunk, self.ids(chunk)))
        features = {
            self.feature_name(name): column.values(chunk.columns[name])
            for name, column in self.features.items()
            if name in chunk.columns
        }
        times = self.times(chunk, "time").tolist() if self.reading.time_column else []
        return replace(
            event,
            features=named_features(_rows(features)) if features else event.features,
            labels=self.labels_of(chunk),
            kinds=self._kinds(chunk),
            times=[None if isnan(time) else time for time in times],
        )

    def _with_links(self, chunk: Chunk, event: Event) -> Event:
        edges, others = [event.edges], list(event.others)
        for name, texts in chunk.columns.items():
            if self.roles[name] == "link":
                given, prefix = [text not in cells.MISSING for text in texts], self.roles.link_prefix(name)
                rows = np.flatnonzero(given)
                edges.append(np.stack([rows, len(event.ids) + len(others) + np.arange(len(rows))], axis=1))
                others += [
                    prefix + (cells.whole(text) if text[-1] == "0" else text)  # spares most cells the call
                    for text in compress(texts, given)
                ]
        return replace(event, others=others, edges=np.concatenate(edges, dtype=np.int32))


def _rows(columns: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
