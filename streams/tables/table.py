"""Drives the pipeline for a table of nodes: one pass checks every row, and another turns them into events."""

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
from ocgl.schema.operations import Op
from ocgl.schema.requests import parse
from ocgl.streams.tables.cells import MISSING, parse_label, without_zero_fraction
from ocgl.streams.tables.chunks import Chunk, check_feature_count
from ocgl.streams.tables.column_names import find_column, matching_columns, normalized
from ocgl.streams.tables.column_types import CATEGORY, DECLARED_CATEGORY, ColumnType
from ocgl.streams.tables.csv_header import NO_HEADER, possible_headers
from ocgl.streams.tables.edge_file import EdgeFile
from ocgl.streams.tables.options import TableOptions
from ocgl.streams.tables.roles import ColumnRole, ColumnRoles
from ocgl.streams.tables.table_file import TableFile
from ocgl.streams.tables.type_inference import TypeInference

_TOTALS = ("total", "totals", "grandtotal", "sum")  # the "ids" of a spreadsheet's last row, normalized


class Table:
    """A user's table with one node in each row, and perhaps a file of edges beside it.

    Call `check` once, and then `event` on each of the `chunks`. `column_names`, `chunks` and `ids` also work
    without the check, for commands that don't care what the other columns hold.

    Args:
        path: The file, or `-` for standard input.
        options: What the columns are for.
        stored_types: The type of each named feature that the graph has already. A column that matches such a
            feature takes its name, and stays a category if the feature is one.

    Attributes, which `check` fills in:
        rows: The number of rows.
        label_counts: The number of rows with each label. None counts the rows without one.
        types: The type of each column of features or times that has any value.
        layout: The width and encoding of the rows' vectors, if they have any.
        edge_warning: A warning if the edge file seems to use other ids than the table.
    """

    def __init__(
        self, path: str, options: TableOptions, stored_types: Mapping[str, str] | None = None
    ) -> None:
        if path == options.edges == "-":
            raise Refused("Only one of the two files can come from standard input.")
        if options.kind and options.kind_column:
            raise Refused("Give --kind or --kind-column, not both.")
        self.options = options
        self.file = TableFile(path, options.encoding)
        self.edge_file = EdgeFile(options.edges, options) if options.edges else None
        self.roles = ColumnRoles(options, self.file.name)
        self.inference = TypeInference(self.file, self.roles, options)
        self.rows = 0
        self.label_counts: Counter[Label | None] = Counter()
        self.types: dict[str, ColumnType] = {}
        self.layout = FeatureLayout()
        self.edge_warning: str | None = None
        self._stored_types = stored_types or {}
        self._header = NO_HEADER
        if self.file.format == "CSV":
            headers = possible_headers(self.file.preview, options.id_column)
            if not headers:
                raise Refused(f"{self.file.name} has no header with a column {quoted(options.id_column)}.")
            self._header = headers[0]
            self.roles.require_named_columns(self._header.cells)

    # Reading, which needs no check.

    def chunks(self) -> Iterator[Chunk]:
        """Reads the table from its start. Nested columns are flattened, unless they have a role as a whole."""
        for chunk in self.file.chunks(self._header):
            for name, values in list(chunk.nested.items()):
                if not self.roles.assign_nested(name, values):
                    chunk.flatten(name)
            yield chunk

    def column_names(self) -> list[str]:
        """Returns the names in a CSV file's header. For the other formats, they are those of the first chunk."""
        if self.file.format == "CSV":
            return [name for name in self._header.cells if name]
        return next((list(chunk.columns) for chunk in self.chunks()), [])

    def ids(self, chunk: Chunk) -> list[str]:
        """Returns each row's id, and refuses an empty or overlong one."""
        name = self.roles.column(ColumnRole.ID)
        name = name or find_column(self.options.id_column, chunk.columns, self.file.name, "--id-column")
        return self.file.ids(chunk, name)

    # The first pass: checking.

    def check(self, advance: Callable[[int], object] = lambda rows: None) -> None:
        """Reads every row of both files, decides each column's role and type, and refuses the first mistake.

        `advance` is called with the number of rows in each chunk, for a progress bar.
        """
        for chunk in self.chunks():
            for name in [name for name in chunk.columns if name not in self.roles]:
                self.roles.assign(name, chunk.columns)
                self.inference.add_column(name, self._stored_types.get(self.feature_name(name)))
            ids = self.ids(chunk)
            self._check_chunk(chunk, ids)
            self.rows += len(ids)
            advance(len(ids))
        if not self.rows:
            raise Refused(f"{self.file.name} has no rows.")
        if normalized(ids[-1]) in _TOTALS:
            cause = "the last row seems to be a total; remove it, or move it up."
            raise self.file.error_at(chunk.lines[-1], cause)
        self.roles.require_named_columns(self.roles.keys())
        self.types = self.inference.final_types(self._header.delimiter)
        check_feature_count(len(self.feature_types))
        self._check_vector_column()
        if self.edge_file:
            self.edge_warning = self.edge_file.check(advance)

    def _check_chunk(self, chunk: Chunk, ids: list[str]) -> None:
        self._parse_nested(chunk, ids)
        if self.edge_file:
            self.edge_file.observe_table_ids(ids)
        for name in chunk.columns:
            if self.roles[name] in (ColumnRole.LABEL, ColumnRole.KIND):
                self.file.check_lengths(chunk, name)
            elif self.roles[name] == ColumnRole.LINK:
                self.file.check_lengths(chunk, name, self.roles.link_prefix(name))
            elif name in self.inference:
                self.inference.observe(chunk, name, ids)
        self.label_counts.update(self.labels(chunk))
        if len(self.label_counts.keys() - {None}) > limits.CLASSES:
            column = quoted(self.roles.column(ColumnRole.LABEL))
            raise Refused(f"{column} has over {limits.CLASSES:,} labels; a graph takes no more.")

    def _check_vector_column(self) -> None:
        name = self.roles.column(ColumnRole.VECTOR)
        if name and not self.layout.size:
            raise Refused(f"{quoted(name)} must hold lists of numbers, in JSON Lines or Parquet.")
        if name and self.feature_types:
            other = quoted(min(self.feature_types))
            raise Refused(f"A graph takes vectors or named features, not both; --ignore {other}.")

    # The second pass: converting.

    @property
    def feature_types(self) -> dict[str, ColumnType]:
        """The type of each column that is sent as a named feature."""
        return {name: self.types[name] for name in self.types if self.roles[name] == ColumnRole.FEATURE}

    def feature_name(self, name: str) -> str:
        """Returns the name under which a column is sent: that of the graph's matching feature, if it has one.

        The column keeps its own name if another column has exactly the feature's.
        """
        stored_names = matching_columns(name, self._stored_types)
        return next((stored for stored in stored_names if stored not in self.roles), name)

    def event(self, chunk: Chunk) -> Event:
        """Returns the event that writes a chunk's nodes, with their features, labels, kinds, times and links."""
        event = self._add_links(chunk, self._parse_nested(chunk, self.ids(chunk)))
        features = {
            self.feature_name(name): column_type.values(chunk.columns[name])
            for name, column_type in self.feature_types.items()
            if name in chunk.columns
        }
        times = self.times(chunk, ColumnRole.TIME).tolist() if self.options.time_column else []
        return replace(
            event,
            features=named_features(_as_rows(features)) if features else event.features,
            labels=self.labels(chunk),
            kinds=self.kinds(chunk),
            times=[None if isnan(time) else time for time in times],
        )

    def labels(self, chunk: Chunk) -> Sequence[Label | None]:
        """Returns each row's label, or None where it has none."""
        name = self.roles.column(ColumnRole.LABEL)
        if name is None or name not in chunk.columns:
            return [None] * len(chunk.lines)
        missing = (DECLARED_CATEGORY if self.roles.is_declared_category(name) else CATEGORY).missing
        labels = {text: parse_label(text) for text in set(chunk.columns[name]) if text.strip() not in missing}
        return list(map(labels.get, chunk.columns[name]))

    def times(self, chunk: Chunk, role: ColumnRole) -> np.ndarray:
        """Returns each row's time or label time in Unix seconds, with NaN where it has none."""
        name = self.roles.column(role)
        if name is None or name not in chunk.columns or name not in self.types:
            return np.full(len(chunk.lines), np.nan)
        return np.array(self.types[name].values(chunk.columns[name]), float)

    def kinds(self, chunk: Chunk) -> Sequence[str | None]:
        if self.options.kind:
            return [self.options.kind] * len(chunk.lines)
        name = self.roles.column(ColumnRole.KIND)
        return CATEGORY.values(chunk.columns[name]) if name in chunk.columns else []

    def _parse_nested(self, chunk: Chunk, ids: list[str]) -> Event:
        """Returns an event with the chunk's ids, vectors and neighbours, and extends `layout` by the vectors.

        They go through the HTTP API's own parser, so a file is held to the same rules as a request.
        """
        fields = {
            "features" if self.roles[name] == ColumnRole.VECTOR else name: values
            for name, values in chunk.nested.items()
            if self.roles[name] != ColumnRole.IGNORED
        }
        if not fields:
            return Event(Op.NODES, ids)
        try:
            body = orjson.dumps({"nodes": _as_rows({"id": ids} | fields)}, default=float)  # for decimals
            event = parse(Op.NODES, body)
            self.layout = self.layout.extended(event)
        except Refused as refusal:
            raise Refused(f"{self.file.name}: {refusal.detail}") from None
        except orjson.JSONEncodeError as error:
            raise Refused(f"{self.file.name} has a list that can't be sent: {error}.") from None
        return event

    def _add_links(self, chunk: Chunk, event: Event) -> Event:
        """Returns the event with an edge from each row to the node, such as `card:17`, of each of its links."""
        edges, others = [event.edges], list(event.others)
        for name, texts in chunk.columns.items():
            if self.roles[name] != ColumnRole.LINK:
                continue
            prefix = self.roles.link_prefix(name)
            has_link = [text not in MISSING for text in texts]
            rows = np.flatnonzero(has_link)
            # An edge's ends index into the event's `ids` followed by its `others`.
            targets = len(event.ids) + len(others) + np.arange(len(rows))
            edges.append(np.stack([rows, targets], axis=1))
            others += [
                prefix + (without_zero_fraction(text) if text[-1] == "0" else text)  # most skip the regex
                for text in compress(texts, has_link)
            ]
        return replace(event, others=others, edges=np.concatenate(edges, dtype=np.int32))


def _as_rows(columns: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
