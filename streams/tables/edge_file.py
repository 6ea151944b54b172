"""Reads a user's file of edges, which may or may not have a header."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import UNTYPED, Event
from ocgl.schema.operations import Op
from ocgl.schema.values import normalized, without_zero_fraction
from ocgl.streams.tables.cells import MISSING, parse_each
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.column_names import find_column, matching_columns
from ocgl.streams.tables.csv_header import NO_HEADER, CsvRow
from ocgl.streams.tables.options import TableOptions
from ocgl.streams.tables.table_file import TableFile

_TOP_ROWS = 3  # enough for a title, a header and the first edge
_USUAL_END_COLUMNS = (("source", "target"), ("src", "dst"), ("from", "to"))


class EdgeFile:
    """The file that `--edges` names. `Table` shows it the nodes' ids, and then has it `check` itself.

    Attributes:
        count: The number of edges, after `check`.
        end_columns: The names of the source's and the target's column, once a row was read.
        type_column: The name of the column with the edges' types, if there is one, after `check`.
        link_types: The types that the edges have, after `check`.
    """

    def __init__(self, path: str, options: TableOptions) -> None:
        named = options.source_column or options.target_column
        key_columns = [named] if named else [source for source, _ in _USUAL_END_COLUMNS]
        self.file = TableFile(path, options.encoding, options.edge_sheet, "--edge-sheet", key_columns)
        self.type_column: str | None = None
        self.link_types: dict[str, int] = {}  # each one's number
        self.count = 0
        self.end_columns: list[str] = []
        self._options = options
        self._named_column = named
        self._top_rows: list[CsvRow] = []
        if self.file.has_header:
            self._top_rows = self.file.possible_headers(named)[:_TOP_ROWS]
        self._ids_in_top_rows: set[str] = set()
        self._first_table_ids: Sequence[str] = []  # those of the table's first chunk

    def observe_table_ids(self, ids: Sequence[str]) -> None:
        """Takes in a chunk of the table's ids. A top row that has one of them is an edge, and not a header."""
        self._ids_in_top_rows |= {cell for row in self._top_rows for cell in row.cells[:2]}.intersection(ids)
        self._first_table_ids = self._first_table_ids or ids

    def check(self, advance: Callable[[int], object]) -> list[str]:
        """Reads and counts every edge, and finds their types. Returns warnings of likely mistakes."""
        table_ids = set(self._first_table_ids)
        first_ends: list[str] = []
        touches_table = False
        columns: dict[str, None] = {}  # an ordered set
        for chunk in self.file.chunks(self._header()):
            ends = self._ends(chunk)
            first_ends = first_ends or ends
            touches_table = touches_table or not table_ids.isdisjoint(ends)
            columns |= dict.fromkeys(chunk.columns)
            self._observe_types(chunk)
            self.count += len(chunk.lines)
            advance(len(chunk.lines))
        if self._options.type_column:
            find_column(self._options.type_column, columns, self.file.name, "--type-column")
        warnings = [self._limit_types(), self._missed_rows(table_ids, first_ends, touches_table)]
        return list(filter(None, warnings))

    def _observe_types(self, chunk: Chunk) -> None:
        others = [name for name in chunk.columns if name not in self.end_columns]
        found = matching_columns(self._options.type_column or "type", others)
        if found and len(self.link_types) <= limits.LINK_TYPES:
            self.type_column = found[0]
            self.file.check_lengths(chunk, found[0])
            for name in filter(None, map(_link_type, dict.fromkeys(chunk.columns[found[0]]))):
                self.link_types.setdefault(name, len(self.link_types))

    def _limit_types(self) -> str | None:
        """Leaves the edges untyped, with a warning, if a column that no option names has too many values."""
        if len(self.link_types) <= limits.LINK_TYPES:
            return None
        cause = f"{quoted(self.type_column)} in {self.file.name} has over {limits.LINK_TYPES} values"
        if self._options.type_column:
            raise Refused(f"{cause}, and a graph takes no more link types; merge the rare ones.")
        self.type_column, self.link_types = None, {}
        return f"{cause}, which is too many for link types, so the edges get none."

    def _missed_rows(self, table_ids: set[str], first_ends: list[str], touches_table: bool) -> str | None:
        """Returns a warning if the edges' ends seem to miss the table's rows."""
        by_plain_form = {_plain_form(node): node for node in table_ids}
        for end in first_ends:
            if end not in table_ids and (node := by_plain_form.get(_plain_form(end))):
                return (
                    f"{self.file.name} has the id {quoted(end)} where the table has {quoted(node)}. "
                    "Those are two nodes; write the ids alike to join them."
                )
        if touches_table or not (first_ends and table_ids):
            return None
        return (
            f"No edge of {self.file.name} touches the table's first {len(self._first_table_ids):,} rows: it has "
            f"ids such as {quoted(first_ends[0])}, and they such as {quoted(self._first_table_ids[0])}. "
            "Check --id-column, --source-column and --target-column."
        )

    def events(self) -> Iterator[Event]:
        """Reads the checked file from its start, and yields an event with the edges of each chunk."""
        for chunk in self.file.chunks(self._header()):
            ends = self._ends(chunk)
            edges = np.arange(len(ends), dtype=np.int32).reshape(2, -1).T  # [edges, 2], into `others`
            event = Event(Op.EDGES, others=ends, edges=edges)
            if self.link_types and self.type_column in chunk.columns:
                cells = chunk.columns[self.type_column]
                numbers = {cell: self.link_types.get(_link_type(cell), UNTYPED) for cell in set(cells)}
                types = np.array([numbers[cell] for cell in cells], np.int8)
                event = replace(event, link_types=list(self.link_types), edge_types=types)
            yield event

    def _ends(self, chunk: Chunk) -> list[str]:
        """Returns the ids of a chunk's sources, followed by those of its targets."""
        self.end_columns = self.end_columns or self._find_end_columns(chunk.columns)
        sources, targets = (self.file.ids(chunk, name) for name in self.end_columns)
        return sources + targets

    def _header(self) -> CsvRow:
        """Returns the row above the first edge. If the file starts with an edge, a header is made up."""
        if not self.file.has_header:
            return NO_HEADER
        if not self._top_rows:
            raise self._no_end_columns()
        top = self._top_rows[0]
        is_edge = list(map(self._is_edge, self._top_rows))
        if self._named_column or not any(is_edge):
            return top
        if not is_edge[0]:
            return self._top_rows[is_edge.index(True) - 1]
        names = [f"column {place + 1}" for place in range(len(top.cells))]
        return top._replace(cells=names, last_line=top.lines_above)

    def _is_edge(self, row: CsvRow) -> bool:
        """Whether one of the top rows begins with ids: one of the table's, or numbers such as `7` or `7.0`."""
        ends = row.cells[:2]
        return not self._ids_in_top_rows.isdisjoint(ends) or None not in parse_each(float, ends)

    def _find_end_columns(self, columns: Collection[str]) -> list[str]:
        """Prefers the columns that the options name, then those with the usual names, then the first ones."""
        if not self._named_column:
            for pair in _USUAL_END_COLUMNS:
                sources, targets = (matching_columns(name, columns) for name in pair)
                if sources and targets:
                    return [sources[0], targets[0]]
        typed = {
            "--source-column": self._options.source_column,
            "--target-column": self._options.target_column,
        }
        named = [
            name and find_column(name, columns, self.file.name, option) for option, name in typed.items()
        ]
        remaining = (name for name in columns if name not in named)
        ends = [name or next(remaining, "") for name in named]
        if not all(ends):
            raise self._no_end_columns()
        return ends

    def _no_end_columns(self) -> Refused:
        return Refused(f"{self.file.name} has no two columns for the ends of its edges.")


def _link_type(cell: str) -> str:
    """Returns the link type that a cell names, or an empty string for an untyped edge."""
    return "" if cell in MISSING else without_zero_fraction(normalized(cell))


def _plain_form(node: str) -> str:
    """Returns one form for `007`, `7` and `7.0`, which a spreadsheet or a data frame may make of the same id."""
    return without_zero_fraction(node).lstrip("0").casefold()
