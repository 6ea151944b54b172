"""Turns a table's columns of features, texts, tags and vectors into the records of named features."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ocgl.schema import limits, values
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.features import Features, named_features
from ocgl.streams.tables.cells import split_tags
from ocgl.streams.tables.chunks import Chunk, as_rows, check_feature_count
from ocgl.streams.tables.column_names import matching_feature
from ocgl.streams.tables.column_types import BadCell, ColumnType
from ocgl.streams.tables.list_columns import ListColumn, as_strings
from ocgl.streams.tables.roles import ColumnRole, ColumnRoles
from ocgl.streams.tables.table_file import TableFile


class FeatureColumns:
    """The columns of a table that have no other role. `Table.check` has it `observe` them, and then `finish`.

    Attributes:
        lists: The columns that hold lists.
        types: The name of each column's type, after `finish`. A column without any value is left out.
        keys: The key under which each of those columns is sent, after `finish`.
    """

    def __init__(self, file: TableFile, roles: ColumnRoles, stored_types: Mapping[str, str]) -> None:
        self._file, self._roles, self._stored_types = file, roles, stored_types
        self._stored_texts = [values.text_name(key) for key in stored_types if values.is_text_key(key)]
        self._stored_features = dict.fromkeys(key for key in stored_types if not values.is_text_key(key))
        self._plain_types: dict[str, ColumnType] = {}
        # For each column, the first line whose cell is too long for a text.
        self._too_long: dict[str, int] = {}
        self.lists: dict[str, ListColumn] = {}
        self.types: dict[str, str] = {}
        self.keys: dict[str, str] = {}

    def stored_type(self, name: str) -> str | None:
        """Returns the type of the graph's text or feature that a column matches, if there is one."""
        return self._stored_types.get(self._key(name, True)) or self._stored_types.get(self._key(name, False))

    def _key(self, name: str, is_text: bool) -> str:
        """Returns a column's key, spelled as in the graph unless another column has exactly that spelling."""
        stored = matching_feature(name, self._stored_texts if is_text else self._stored_features)
        spelled = stored if stored and stored not in self._roles else name
        return values.text_key(spelled) if is_text else spelled

    def observe(self, chunk: Chunk, name: str) -> None:
        """Checks what `TypeInference` doesn't: a chunk's lists, and the sizes of its texts and tags."""
        declared = self._roles.declared_type(name)
        if name in chunk.nested:
            if declared in ("text", "category"):
                raise Refused(f"{quoted(name)} holds lists, so --{declared} can't name it; use --tags.")
            if name not in self.lists:
                self.lists[name] = ListColumn(declared == "tags", self.stored_type(name))
        try:
            if name in self.lists:
                self.lists[name].observe(self._list_cells(chunk, name))
            kind = self.lists[name].name if name in self.lists else declared or self.stored_type(name)
            if kind == "tags":
                _check_tags(self._list_cells(chunk, name))
        except BadCell as bad:
            cause = f"{quoted(name)} {bad.cause}; fix it, or pass --ignore {quoted(name)}."
            raise self._file.error_at(chunk.lines[bad.row], cause) from None
        texts = chunk.as_written.get(name) or chunk.columns.get(name, [""])
        if 4 * max(map(len, texts)) > limits.FREE_TEXT_BYTES:  # a character takes 4 bytes at most
            for line, text in zip(chunk.lines, texts, strict=True):
                if len(text.encode()) > limits.FREE_TEXT_BYTES:
                    self._too_long.setdefault(name, line)

    def _list_cells(self, chunk: Chunk, name: str) -> list[Any]:
        """Returns a column of lists. In a chunk where it has no list, it is among the plain columns."""
        return chunk.nested[name] if name in chunk.nested else chunk.columns[name]

    def finish(self, types: Mapping[str, ColumnType]) -> None:
        """Takes the final `types` of the plain columns, and refuses features that no graph could take."""
        plain = {name: types[name] for name in types if self._roles[name] == ColumnRole.FEATURE}
        for name in plain.keys() & self.lists.keys():
            if plain.pop(name).name not in ("category", "tags") or self.lists[name].name == "vector":
                raise Refused(
                    f"{quoted(name)} has lists in some rows and single values in others; use one form."
                )
        self._plain_types = plain
        self.types = {name: column.name for name, column in plain.items()}
        self.types |= {name: column.name for name, column in self.lists.items() if column.has_values}
        self.keys = {name: self._key(name, kind == "text") for name, kind in self.types.items()}
        check_feature_count(len(self.types))
        texts = [name for name, kind in self.types.items() if kind == "text"]
        if len(texts) > limits.TEXTS:
            raise Refused(
                f"A graph takes at most {limits.TEXTS} texts; --ignore {quoted(texts[-1])}, or join some."
            )
        for name in filter(self._too_long.__contains__, texts):
            cause = (
                f"the text {quoted(name)} takes at most {limits.FREE_TEXT_BYTES // 2**10} KiB; shorten it."
            )
            raise self._file.error_at(self._too_long[name], cause)
        first_by_form: dict[str, str] = {}
        for name, key in self.keys.items():
            first = first_by_form.setdefault(values.name_key(key), name)
            if first != name and not self._stored_types.keys() >= {key, self.keys[first]}:
                raise Refused(
                    f"{quoted(first)} and {quoted(name)} would be one feature; rename or --ignore one."
                )

    def of_chunk(self, chunk: Chunk, given: Features | None) -> Features | None:
        """Returns a chunk's features, together with those that are `given`: its vectors, or its `text` objects."""
        columns, dates = {}, []
        for name in self.types.keys() & chunk.names:
            key = self.keys[name]
            if name in self.lists:
                columns[key] = self.lists[name].values(self._list_cells(chunk, name))
                continue
            column_type = self._plain_types[name]
            if column_type.name in ("category", "text"):
                column_type = replace(column_type, missing=chunk.missing(name, column_type.missing))
            columns[key] = column_type.values(chunk.columns[name])
            if self.types[name] == "text" and name in chunk.as_written:
                pairs = zip(columns[key], chunk.as_written[name], strict=True)
                columns[key] = [text and written for text, written in pairs]
            if self.types[name] == "date" and self._stored_types.get(key) != "number":
                spelled = {time: values.date_text(time) for time in set(columns[key]) - {None}}
                columns[key] = list(map(spelled.get, columns[key]))
                dates.append(key)
        if not columns:
            return given
        rows = as_rows(columns)
        for row, texts in zip(rows, given.rows if given else (), strict=False):
            row.update(texts or ())
        return named_features(rows, dates=dates)


def _check_tags(cells: list[Any]) -> None:
    for row, cell in enumerate(cells):
        tags = split_tags(cell) if type(cell) is str else as_strings(cell)
        if len(tags) > limits.TAGS or any(len(tag.encode()) > limits.TEXT_BYTES for tag in tags):
            raise BadCell(
                row, f"takes at most {limits.TAGS:,} tags, each of at most {limits.TEXT_BYTES} bytes"
            )
