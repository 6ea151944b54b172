"""CSV, JSON Lines and Parquet as chunks, in constant memory."""

import csv
import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import IO, Any

from pydantic_core import from_json

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.headers import Row

Fault = Callable[[int, str], Refused]  # of a line and a cause

_CELLS = 400_000  # in one chunk
_JSON_CHARACTERS = 10 * _CELLS
_LIST_CELLS = 500  # what a list in Parquet counts as


def _chunk_rows(width: int) -> int:
    return max(1, min(limits.NODES, _CELLS // width))


def _check_distinct(names: Sequence[str], line: int, fault: Fault) -> None:
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise fault(line, f"two columns are named {quoted(name)}; rename one.")


def csv_chunks(text: IO[str], header: Row, fault: Fault) -> Iterator[Chunk]:
    """The rows below the header, without the empty ones and the header's repeats."""
    names, delimiter, line = header.cells, header.delimiter, header.last
    _check_distinct(names, line, fault)
    reader = csv.reader(islice(text, line, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    width = max(place for place, name in enumerate(names, 1) if name)
    size = _chunk_rows(len(names))
    lines: list[int] = []
    rows: list[list[str]] = []

    def chunk() -> Chunk:
        columns = zip(names, zip(*rows, strict=False), strict=False)
        return Chunk(lines, {name: list(map(str.strip, cells)) for name, cells in columns if name})

    try:
        for row in reader:
            first, line = line + 1, header.last + reader.line_num
            if len(row) != width or not row[0] or row[0] == names[0]:  # most rows need no closer look
                cells = [cell.strip() for cell in row]
                if not any(cells) or cells == names:
                    continue
                if len(row) < width or any(cells[width:]):
                    cause = f"the header has {width} columns and this row {len(row)}"
                    raise fault(first, f"{cause}; complete it, or quote cells that hold {delimiter!r}.")
            lines.append(first)
            rows.append(row)
            if len(rows) == size:
                yield chunk()
                lines, rows = [], []
    except csv.Error as error:
        raise fault(line + 1, f"{error}; check the quotes in this row.") from None
    if rows:
        yield chunk()


def json_chunks(text: IO[str], fault: Fault) -> Iterator[Chunk]:
    rows: dict[int, dict[str, Any]] = {}  # by line
    size = 0

    def chunk() -> Chunk:
        result = Chunk(list(rows))
        result.add_objects(list(rows.values()))
        return result

    for line, source in enumerate(text, 1):
        if source.isspace():
            continue
        try:
            row = from_json(source, cache_strings="keys")  # orjson would refuse NaN, and round a long id
        except ValueError as error:
            raise fault(line, f"this is not one JSON object ({str(error).partition(' at ')[0]}).") from None
        if type(row) is not dict:
            raise fault(line, "this is not a JSON object.")
        rows[line] = row
        size += len(source)
        if len(rows) == limits.NODES or size > _JSON_CHARACTERS:
            yield chunk()
            rows, size = {}, 0
    if rows:
        yield chunk()


def parquet_chunks(path: str, file_name: str, fault: Fault) -> Iterator[Chunk]:
    import duckdb

    source, paths = "FROM read_parquet(?, hive_partitioning = false)", [glob.escape(os.path.abspath(path))]
    try:
        with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
            database.execute("SET TimeZone = 'UTC'")
            described = database.execute(f"DESCRIBE {source}", paths).fetchall()
            _check_distinct([name.strip() for name, *_ in described], 1, fault)
            kinds = {name.strip(): kind for name, kind, *_ in described}
            strings = {name for name, kind in kinds.items() if kind == "VARCHAR"}
            nested = [name for name, kind in kinds.items() if re.search(r"^(STRUCT|MAP)|]$", kind)]
            selected = (
                f"#{place}" if name in nested else f"coalesce(trim(#{place}::VARCHAR), '')"
                for place, name in enumerate(kinds, 1)
            )
            table = database.execute(f"SELECT {', '.join(selected)} {source}", paths)
            first = 1
            while rows := table.fetchmany(_chunk_rows(len(kinds) + _LIST_CELLS * len(nested))):
                columns = dict(zip(kinds, map(list, zip(*rows, strict=True)), strict=True))
                lists = {name: columns.pop(name) for name in nested}
                yield Chunk(range(first, first + len(rows)), columns, set(strings), lists)
                first += len(rows)
    except duckdb.Error as error:
        raise Refused(f"Can't read {file_name} as Parquet: {str(error).splitlines()[0]}") from None
