"""A user's file of edges, with or without a header."""

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.streams.tables.cells import whole
from ocgl.streams.tables.files import TableFile
from ocgl.streams.tables.headers import NO_HEADER, Row, find_column, meant, possible_headers
from ocgl.streams.tables.options import TableOptions

_TOP = 3  # rows: a title, a header and an edge
_USUAL = (("source", "target"), ("src", "dst"), ("from", "to"))


def _bare(node: str) -> str:
    """The same for the ids that a spreadsheet or a data frame makes of one: `007`, `7` and `7.0`."""
    return whole(node).lstrip("0").casefold()


class EdgeFile:
    def __init__(self, path: str, reading: TableOptions) -> None:
        self.file = TableFile(path, reading.encoding)
        self.count = 0
        self.ends: list[str] = []  # the two columns, once a row was read
        self._asked = {"--source-column": reading.source_column, "--target-column": reading.target_column}
        self._key = reading.source_column or reading.target_column
        self._top = possible_headers(self.file.preview, self._key)[:_TOP] if self.file.format == "CSV" else []
        self._top_nodes: set[str] = set()  # the cells of those rows that are ids in the table
        self._first_ids: Sequence[str] = []  # of the table

    def notice(self, ids: Sequence[str]) -> None:
        """The table's ids show which of the top rows are edges already, and which a header."""
        self._top_nodes |= {cell for row in self._top for cell in row.cells[:2]}.intersection(ids)
        self._first_ids = self._first_ids or ids

    def check(self, advance: Callable[[int], object]) -> str | None:
        """Reads every edge. Returns a warning if the ends seem to miss the rows that they mean."""
        ids, first_ends, touched = set(self._first_ids), list[str](), False
        for event in self.events():
            first_ends = first_ends or list(event.others)
            touched = touched or not ids.isdisjoint(event.others)
            self.count += len(event.edges)
            advance(len(event.edges))
        alike = {_bare(node): node for node in ids}
        for end in first_ends:
            if end not in ids and (node := alike.get(_bare(end))):
                return (
                    f"{self.file.name} has the id {quoted(end)} where the table has {quoted(node)}. "
                    "Those are two nodes; write the ids alike to join them."
                )
        if touched or not first_ends:
            return None
        return (
            f"No edge of {self.file.name} touches the table's first {len(self._first_ids):,} rows: it has ids "
            f"such as {quoted(first_ends[0])}, and they such as {quoted(self._first_ids[0])}. "
            "Check --id-column, --source-column and --target-column."
        )

    def events(self) -> Iterator[Event]:
        for chunk in self.file.chunks(self._header()):
            self.ends = self.ends or self._find_ends(chunk.columns)
            sources, targets = (self.file.ids(chunk, name) for name in self.ends)
            edges = np.arange(2 * len(sources), dtype=np.int32).reshape(2, -1).T
            yield Event("edges", others=sources + targets, edges=edges)

    def _header(self) -> Row:
        """The row above the first edge. Where there is none, one is made up."""
        if self.file.format != "CSV":
            return NO_HEADER
        if not self._top:
            raise self._no_ends()
        top, is_edge = self._top[0], list(map(self._is_edge, self._top))
        if self._key or not any(is_edge):
            return top
        if not is_edge[0]:
            return self._top[is_edge.index(True) - 1]
        return top._replace(cells=[f"column {place + 1}" for place in range(len(top.cells))], last=top.above)

    def _is_edge(self, row: Row) -> bool:
        return not self._top_nodes.isdisjoint(row.cells[:2]) or "".join(row.cells[:2]).isdecimal()

    def _find_ends(self, columns: Collection[str]) -> list[str]:
        for pair in () if self._key else _USUAL:
            sources, targets = (meant(name, columns) for name in pair)
            if sources and targets:
                return [sources[0], targets[0]]
        named = [
            name and find_column(name, columns, self.file.name, option)
            for option, name in self._asked.items()
        ]
        rest = (name for name in columns if name not in named)
        if not all(ends := [name or next(rest, "") for name in named]):
            raise self._no_ends()
        return ends

    def _no_ends(self) -> Refused:
        return Refused(f"{self.file.name} has no two columns for the ends of its edges.")
