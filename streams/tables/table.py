"""Drives the pipeline for a table of nodes: one pass checks every row, and another turns them into events."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from math import isnan
from typing import Any

import numpy as np

from ocgl.schema import limits, values
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.schema.labels import Label, class_name
from ocgl.schema.layout import FeatureLayout
from ocgl.streams.tables import api_nodes
from ocgl.streams.tables.cells import BOOLEANS, LETTERS, parse_label
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.column_names import find_column, loose_name, matching_columns
from ocgl.streams.tables.column_types import CATEGORY, DECLARED_CATEGORY, ColumnType
from ocgl.streams.tables.csv_header import NO_HEADER
from ocgl.streams.tables.edge_file import EdgeFile
from ocgl.streams.tables.feature_columns import FeatureColumns
from ocgl.streams.tables.label_checks import refuse_quantity
from ocgl.streams.tables.links import link_cells, with_links
from ocgl.streams.tables.list_columns import holds_plain_lists, written_vectors
from ocgl.streams.tables.options import TableOptions
from ocgl.streams.tables.roles import ONE_VALUE_ROLES, ColumnRole, ColumnRoles, with_label_times
from ocgl.streams.tables.table_file import TableFile
from ocgl.streams.tables.type_inference import TypeInference

# The "ids" of a spreadsheet's last row, as `loose_name` gives them.
_TOTALS = ("total", "totals", "grandtotal", "sum")


class Table:
    """A user's table with one node in each row, and perhaps a file of edges beside it.

    Call `check` once, and then `event` on each of the `chunks`. `column_names`, `chunks` and `ids` also work
    without the check, for commands that don't care what the other columns hold.

    Args:
        path: The file, or `-` for standard input.
        options: What the columns are for.
        stored_types: The type of each named feature that the graph has already, and of each text under its
            `values.text_key`. A column that matches one takes its name and, where it can, its type.
        classes: The classes that the graph has already.

    Attributes, which `check` fills in:
        rows: The number of rows.
        label_counts: The number of rows with each label. None counts the rows without one.
        types: The type of each column of features or times that has any value, apart from those of lists.
        features: The columns that are sent as named features and texts.
        link_types: The types of the links and of the edge file's edges.
        layout: The width and encoding of the rows' vectors, if they have any.
        edge_warnings: Warnings of likely mistakes in the edge file.
    """

    def __init__(
        self,
        path: str,
        options: TableOptions,
        stored_types: Mapping[str, str] | None = None,
        classes: Collection[Label] = (),
    ) -> None:
        if path == options.edges == "-":
            raise Refused("Only one of the two files can come from standard input.")
        if options.kind and options.kind_column:
            raise Refused("Give --kind or --kind-column, not both.")
        self.file = TableFile(path, options.encoding, options.sheet, "--sheet", [options.id_column])
        self.edge_file = EdgeFile(options.edges, options) if options.edges else None
        self._stored_types, self._classes = stored_types or {}, classes
        self._header = NO_HEADER
        self._has_whole_nodes = False
        self._flattened: set[str] = set()
        if self.file.has_header:
            headers = self.file.possible_headers(options.id_column)
            if not headers:
                raise Refused(f"{self.file.name} has no header with a column {quoted(options.id_column)}.")
            self._header = headers[0]
            options = with_label_times(options, self._header.cells, self._stored_types)
        elif first := next(self.file.chunks(NO_HEADER), None):
            if api_nodes.has_whole_nodes(first) and not any(
                map(self._was_flattened, api_nodes.OBJECT_FIELDS)
            ):
                self._has_whole_nodes, options = True, api_nodes.with_node_fields(options, first)
            options = with_label_times(options, list(first.columns), self._stored_types)
        self.options = options
        self.roles = ColumnRoles(options, self.file.name)
        self.inference = TypeInference(self.file, self.roles, options)
        self.features = FeatureColumns(self.file, self.roles, self._stored_types)
        self.rows = 0
        self.label_counts: Counter[Label | None] = Counter()
        self.types: dict[str, ColumnType] = {}
        self.link_types: set[str] = set()
        self.layout = FeatureLayout()
        self.edge_warnings: list[str] = []
        self._labels_are_letters = False  # whether the labels are booleans, written as `t` and `f`
        self._are_flags: dict[str, bool] = {}  # whether each link column has had only booleans
        if self.file.has_header:
            self.roles.require_named_columns(self._header.cells)

    # Reading, which needs no check.

    def chunks(self) -> Iterator[Chunk]:
        """Reads the table from its start. Objects are flattened, unless they have a role as a whole."""
        for chunk in self.file.chunks(self._header):
            if self.file.has_header:
                self._parse_vectors(chunk)
            whole: set[str] = set()
            while names := [name for name in chunk.nested if name not in whole]:
                for name in names:
                    if self._stays_whole(chunk, name):
                        whole.add(name)
                    else:
                        chunk.flatten(name)
            yield chunk

    def _parse_vectors(self, chunk: Chunk) -> None:
        """Makes lists of the features that a CSV file or a workbook has as cells such as `[0.1, -0.4]`."""
        for name, texts in list(chunk.columns.items()):
            if (
                (vectors := written_vectors(texts))
                and not self.roles.is_named(name, chunk.names)
                and not self.roles.declared_type(name)
                and self.features.stored_type(name) in (None, "vector")
            ):
                chunk.nested[name] = vectors
                del chunk.columns[name]

    def _stays_whole(self, chunk: Chunk, name: str) -> bool:
        """Whether a nested column has a role, or holds tags or vectors."""
        cells, declared = chunk.nested[name], self.roles.declared_type(name)
        if self._was_flattened(name) and not declared and not self.roles.is_named(name, chunk.names):
            return False
        if self.roles.assign_nested(name, cells, chunk.names):
            return True
        if self._has_whole_nodes and name in api_nodes.OBJECT_FIELDS:
            self.roles[name] = ColumnRole.NODE_FIELD
            return True
        if name in self.features.lists or declared:
            return True
        if name != "features" and name not in self._flattened and holds_plain_lists(cells):
            return True
        if any(cells):  # a chunk without any value leaves the choice open
            self._flattened.add(name)
        return False

    def _was_flattened(self, name: str) -> bool:
        """Whether the graph has this column's parts as features, such as `sizes.0`. Then it stays that way."""
        return (
            any(stored.startswith(f"{name}.") for stored in self._stored_types)
            and name not in self._stored_types
        )

    def column_names(self) -> list[str]:
        """Returns the names in the header. In JSON Lines and Parquet, they are those of the first chunk."""
        if self.file.has_header:
            return [name for name in self._header.cells if name]
        return next((chunk.names for chunk in self.chunks()), [])

    def refuse_nested(self, chunk: Chunk, name: str, what: str) -> None:
        """Refuses lists and objects in a column of labels, ids or times. `what` says which."""
        for column in matching_columns(name, chunk.names):
            for line, cell in zip(chunk.lines, chunk.nested.get(column, ()), strict=False):
                if isinstance(cell, list | tuple | dict):
                    cause = (
                        f"{quoted(column)} holds {quoted(str(cell))}, but a node has one {what}; choose one."
                    )
                    raise self.file.error_at(line, cause)

    def ids(self, chunk: Chunk) -> list[str]:
        """Returns each row's id, and refuses a cell that is no id."""
        name = self.roles.column(ColumnRole.ID)
        self.refuse_nested(chunk, name or self.options.id_column, "id")
        name = name or find_column(self.options.id_column, chunk.columns, self.file.name, "--id-column")
        return self.file.ids(chunk, name)

    # The first pass: checking.

    def check(self, advance: Callable[[int], object] = lambda rows: None) -> None:
        """Reads every row of both files, decides each column's role and type, and refuses the first mistake.

        `advance` is called with the number of rows in each chunk, for a progress bar.
        """
        for chunk in self.chunks():
            for name in [name for name in chunk.names if name not in self.roles]:
                self.roles.assign(name, chunk.names)
            for name in [name for name in chunk.columns if name not in self.inference]:
                self.inference.add_column(name, self.features.stored_type(name))
            ids = self.ids(chunk)
            self._check_chunk(chunk, ids)
            self.rows += len(ids)
            advance(len(ids))
        if not self.rows:
            raise Refused(f"{self.file.name} has no rows.")
        if loose_name(ids[-1]) in _TOTALS:
            cause = "the last row seems to be a total; remove it, or move it up."
            raise self.file.error_at(chunk.lines[-1], cause)
        self.roles.require_named_columns(self.roles.keys())
        self.types = self.inference.final_types(self._header.delimiter)
        self.features.finish(self.types)
        self._check_labels()
        self._check_vector_column()
        for name in filter(self._are_flags.get, self._are_flags):
            raise Refused(f"{quoted(name)} holds only true and false, which name no nodes; drop its --link.")
        if self.edge_file:
            self.edge_warnings = self.edge_file.check(advance)
            self.link_types.update(self.edge_file.link_types)
        if len(self.link_types) > limits.LINK_TYPES:
            raise Refused(
                f"A graph takes at most {limits.LINK_TYPES} link types, not {len(self.link_types)}."
            )

    def check_label_times(self) -> None:
        """Checks only the column of label times, if there is one, after which `times` can read it."""
        if not (wanted := self.options.label_time_column):
            return
        columns = set(self._header.cells)
        for chunk in self.chunks():
            columns.update(chunk.names)
            self.refuse_nested(chunk, wanted, ColumnRole.LABEL_TIME)
            for name in matching_columns(wanted, chunk.columns)[:1]:
                if name not in self.inference:
                    self.roles[name] = ColumnRole.LABEL_TIME
                    self.inference.add_column(name, None)
                self.inference.observe(chunk, name, self.ids(chunk))
        find_column(wanted, sorted(columns), self.file.name, "--label-time-column")
        self.types = self.inference.final_types(self._header.delimiter)

    def _check_chunk(self, chunk: Chunk, ids: list[str]) -> None:
        fields = self._node_fields(chunk, ids)
        try:
            self.layout = self.layout.extended(fields)
        except Refused as refusal:
            raise Refused(f"{self.file.name}: {refusal.detail}") from None
        self.link_types.update(fields.link_types)
        if self.edge_file:
            self.edge_file.observe_table_ids(ids)
        for name in chunk.names:
            role = self.roles[name]
            if role in ONE_VALUE_ROLES:
                self.refuse_nested(chunk, name, role)
            if role in (ColumnRole.LABEL, ColumnRole.KIND) and name in chunk.columns:
                self.file.check_lengths(chunk, name)
            elif role == ColumnRole.LINK:
                self._check_links(chunk, name)
            elif role == ColumnRole.FEATURE:
                self.features.observe(chunk, name)
            if name in self.inference and name in chunk.columns:
                self.inference.observe(chunk, name, ids)
        self.label_counts.update(self.labels(chunk))
        if len(self.label_counts.keys() - {None}) > limits.CLASSES:
            self._check_labels()
            column = quoted(self.roles.column(ColumnRole.LABEL))
            raise Refused(f"{column} has over {limits.CLASSES:,} labels; a graph takes no more.")

    def _check_links(self, chunk: Chunk, name: str) -> None:
        for line, cell in zip(chunk.lines, chunk.nested.get(name, ()), strict=False):
            if any(isinstance(item, dict | list) for item in (cell if isinstance(cell, list) else [cell])):
                cause = f"--link takes ids or lists of ids, and {quoted(name)} holds {quoted(str(cell))}."
                raise self.file.error_at(line, cause)
        rows, texts = link_cells(chunk, name)
        if texts:
            link = self.roles.links[name]
            cells = Chunk(np.array(chunk.lines)[rows].tolist(), {name: texts})  # one row for each link
            self.file.check_lengths(cells, name, link.prefix)
            self.file.check_digits(cells, name, texts)
            self.link_types.add(link.type)
            are_flags = name not in chunk.declared_text and BOOLEANS.keys() >= set(texts)
            self._are_flags[name] = self._are_flags.get(name, True) and are_flags

    def _check_labels(self) -> None:
        """Refuses labels that look like a quantity, and finds out whether they are `t` and `f` for booleans."""
        name = self.roles.column(ColumnRole.LABEL)
        if name is None or self.roles.declared_type(name):
            return
        if not self.options.many_classes:
            refuse_quantity(name, self.label_counts, self._classes)
        given, known = self.label_counts.keys() - {None}, set(map(class_name, self._classes))
        if given and given <= LETTERS.keys() and known <= {"true", "false"}:
            self._labels_are_letters = True
            self.label_counts = Counter(
                {LETTERS.get(str(label)): rows for label, rows in self.label_counts.items()}
            )

    def _check_vector_column(self) -> None:
        name = self.roles.column(ColumnRole.VECTOR)
        if name and not self.layout.size:
            raise Refused(f"{quoted(name)} must hold lists of numbers, in JSON Lines or Parquet.")
        if name and self.features.types:
            other = quoted(min(self.features.types))
            raise Refused(f"A graph takes vectors or named features, not both; --ignore {other}.")

    # The second pass: converting.

    def event(self, chunk: Chunk) -> Event:
        """Returns the event that writes a chunk's nodes, with their features, texts, links, labels, kinds and times."""
        event = with_links(self._node_fields(chunk, self.ids(chunk)), chunk, self.roles.links)
        labels = self.labels(chunk)
        times, label_times = (
            [None if isnan(time) else time for time in self.times(chunk, role).tolist()] if wanted else []
            for role, wanted in (
                (ColumnRole.TIME, self.options.time_column),
                (ColumnRole.LABEL_TIME, self.options.label_time_column),
            )
        )
        return replace(
            event,
            features=self.features.of_chunk(chunk, event.features),
            labels=labels,
            kinds=self.kinds(chunk),
            times=times,
            label_times=[
                None if label is None else time for label, time in zip(labels, label_times, strict=False)
            ],
        )

    def labels(self, chunk: Chunk) -> Sequence[Label | None]:
        """Returns each row's label, or None where it has none."""
        name = self.roles.column(ColumnRole.LABEL)
        if name is None or name not in chunk.columns:
            return [None] * len(chunk.lines)
        missing = chunk.missing(
            name, (DECLARED_CATEGORY if self.roles.declared_type(name) else CATEGORY).missing
        )
        parse: Callable[[str], Any] = LETTERS.get if self._labels_are_letters else parse_label
        labels = {
            text: parse(text) for text in set(chunk.columns[name]) if values.normalized(text) not in missing
        }
        return list(map(labels.get, chunk.columns[name]))

    def times(self, chunk: Chunk, role: ColumnRole) -> np.ndarray:
        """Returns each row's time or label time in Unix seconds, with NaN where it has none."""
        name = self.roles.column(role)
        if name is None or name not in chunk.columns or name not in self.types:
            return np.full(len(chunk.lines), np.nan)
        return np.array(self.types[name].values(chunk.columns[name]), float)

    def kinds(self, chunk: Chunk) -> Sequence[str | None]:
        """Returns each row's kind of entity, or an empty column if the table gives none."""
        if self.options.kind:
            return [self.options.kind] * len(chunk.lines)
        name = self.roles.column(ColumnRole.KIND)
        return CATEGORY.values(chunk.columns[name]) if name in chunk.columns else []

    def _node_fields(self, chunk: Chunk, ids: list[str]) -> Event:
        """Returns an event with the chunk's ids, its vectors, and its `neighbors`, `links` and `text`."""
        fields = {}
        for name, cells in chunk.nested.items():
            if self.roles.get(name) == ColumnRole.VECTOR:
                fields["features"] = cells
            elif self.roles.get(name) == ColumnRole.NODE_FIELD:
                fields[name] = api_nodes.without_nulls(cells)
        return api_nodes.parse_fields(ids, fields, self.file.name)
