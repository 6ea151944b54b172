"""A user's file of edges, with or without a header."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.streams.cells import whole
from ocgl.streams.chunks import loose
from ocgl.streams.files import File
from ocgl.streams.reading import Reading

_ABOVE = 2  # a title and a header
_USUAL = (("source", "target"), ("src", "dst"), ("from", "to"))


def _bare(node: str) -> str:
    """The same for the ids that a spreadsheet or a data frame makes of one: `007`, `7` and `7.0`."""
    return whole(node).lstrip("0").casefold()


class EdgeFile:
    def __init__(self, path: str, reading: Reading) -> None:
        self.file = File(path, reading.encoding)
        self.count = 0
        self.ends: list[str] = []  # the two columns, once a row was read
        self._asked = [reading.source_column, reading.target_column]
        self._key = reading.source_column or reading.target_column
        self._first = self.file.first_rows(self._key)[: _ABOVE + 1] if self.file.format == "CSV" else []
        self._nodes: set[str] = set()
        self._rows: Sequence[str] = []  # the first rows' ids

    def notice(self, ids: Sequence[str]) -> None:
        """The nodes' ids show which of the first rows are edges already, and which a header."""
        self._nodes |= {cell for _, cells in self._first for cell in cells[:2]}.intersection(ids)
        self._rows = self._rows or ids

    def check(self, advance: Callable[[int], object]) -> str | None:
        """Reads every edge. Returns a warning if the ends seem to miss the rows that they mean."""
        rows, ends, touched = set(self._rows), list[str](), False
        for event in self.events():
            ends = ends or list(event.others)
            touched = touched or not rows.isdisjoint(event.others)
            advance(len(event.edges))
        alike = {_bare(row): row for row in rows}
        for end in ends:
            if end not in rows and (row := alike.get(_bare(end))):
                return (
                    f"{self.file.name} has the id {quoted(end)} where the table has {quoted(row)}. "
                    "Those are two nodes; write the ids alike to join them."
                )
        if touched or not ends:
            return None
        return (
            f"No edge of {self.file.name} touches the table's first {len(self._rows):,} rows: it has ids "
            f"such as {quoted(ends[0])}, and they such as {quoted(self._rows[0])}. "
            "Check --id-column, --source-column and --target-column."
        )

    def _header(self) -> tuple[list[str], int]:
        if not self._first:
            if self.file.format == "CSV":
                raise Refused(f"{self.file.name} has no two columns for the ends of its edges.")
            return [], 0
        data = [
            bool(self._nodes & {*cells[:2]}) or "".join(cells[:2]).isdecimal() for _, cells in self._first
        ]
        if self._key or not any(data):
            line, cells = self._first[0]
        elif data[0]:
            line, cells = self._first[0]
            above = line - 1 - "".join(cells).count("\n")
            return [f"column {place}" for place in range(1, len(cells) + 1)], above
        else:
            line, cells = self._first[data.index(True) - 1]
        return cells, line

    def _ends(self, names: list[str]) -> list[str]:
        found = {loose(name): name for name in names}
        for pair in () if self._key else _USUAL:
            if found.keys() >= set(pair):
                return [found[name] for name in pair]
        for name in filter(None, self._asked):
            if loose(name) not in found:
                known = ", ".join(map(quoted, names[:20]))
                raise Refused(f"{self.file.name} has no column {quoted(name)}; it has {known}.")
        named = [name and found[loose(name)] for name in self._asked]
        rest = iter([name for name in names if name not in named])
        if not all(ends := [name or next(rest, "") for name in named]):
            raise Refused(f"{self.file.name} has no two columns for the ends of its edges.")
        return ends

    def events(self) -> Iterator[Event]:
        self.count = 0
        for chunk in self.file.chunks(*self._header()):
            self.ends = self.ends or self._ends(list(chunk.columns))
            sources, targets = (self.file.ids(chunk, name) for name in self.ends)
            self.count += len(sources)
            edges = np.arange(2 * len(sources), dtype=np.int32).reshape(2, -1).T
            yield Event("edges", others=sources + targets, edges=edges)
