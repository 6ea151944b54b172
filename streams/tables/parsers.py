"""Parses CSV, JSON Lines and Parquet into chunks. Memory doesn't grow with the size of the file."""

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
from ocgl.streams.tables.csv_header import CsvRow

ErrorAt = Callable[[int, str], Refused]  # makes the error for a line's number and a cause

# Every cell is a Python string, so this bounds a chunk's memory at some tens of megabytes.
_CELLS_PER_CHUNK = 400_000
_JSON_CHARACTERS_PER_CHUNK = 10 * _CELLS_PER_CHUNK  # about as much, at ten characters a cell
_CELLS_PER_LIST = 500  # Parquet's schema doesn't give a list's length, so assume an embedding's


def _rows_per_chunk(width: int) -> int:
    """A chunk is sent as one request, so it also keeps to a request's limit on nodes."""
    return max(1, min(limits.NODES, _CELLS_PER_CHUNK // width))


def _check_distinct(names: Sequence[str], line: int, error_at: ErrorAt) -> None:
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise error_at(line, f"two columns are named {quoted(name)}; rename one.")


def csv_chunks(text: IO[str], header: CsvRow, error_at: ErrorAt) -> Iterator[Chunk]:
    """Yields the rows below the header. It skips empty rows, and repeats of the header in joined files."""
    names, delimiter, line = header.cells, header.delimiter, header.last_line
    _check_distinct(names, line, error_at)
    reader = csv.reader(islice(text, line, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    width = max(place for place, name in enumerate(names, 1) if name)  # up to the last named column
    size = _rows_per_chunk(len(names))
    lines: list[int] = []
    rows: list[list[str]] = []

    def chunk() -> Chunk:
        columns = zip(names, zip(*rows, strict=False), strict=False)
        return Chunk(lines, {name: list(map(str.strip, cells)) for name, cells in columns if name})

    try:
        for row in reader:
            first_line, line = line + 1, header.last_line + reader.line_num
            if len(row) != width or not row[0] or row[0] == names[0]:  # most rows need no closer look
                cells = [cell.strip() for cell in row]
                if not any(cells) or cells == names:
                    continue
                if len(row) < width or any(cells[width:]):
                    cause = f"the header has {width} columns and this row {len(row)}"
                    raise error_at(
                        first_line, f"{cause}; complete it, or quote cells that hold {delimiter!r}."
                    )
            lines.append(first_line)
            rows.append(row)
            if len(rows) == size:
                yield chunk()
                lines, rows = [], []
    except csv.Error as error:
        raise error_at(line + 1, f"{error}; check the quotes in this row.") from None
    if rows:
        yield chunk()


def json_chunks(text: IO[str], error_at: ErrorAt) -> Iterator[Chunk]:
    """Yields the objects of a JSON Lines file. A chunk has a column for each key that its own rows have."""
    rows: dict[int, dict[str, Any]] = {}  # by line
    characters = 0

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
            raise error_at(
                line, f"this is not one JSON object ({str(error).partition(' at ')[0]})."
            ) from None
        if type(row) is not dict:
            raise error_at(line, "this is not a JSON object.")
        rows[line] = row
        characters += len(source)
        if len(rows) == limits.NODES or characters > _JSON_CHARACTERS_PER_CHUNK:
            yield chunk()
            rows, characters = {}, 0
    if rows:
        yield chunk()


def parquet_chunks(path: str, file_name: str, error_at: ErrorAt) -> Iterator[Chunk]:
    """Yields a Parquet file's rows through DuckDB, which turns all but the nested columns into text."""
    import duckdb

    # DuckDB would take `*` in a path as a pattern, and a folder named `a=1` as a column.
    source = "FROM read_parquet(?, hive_partitioning = false)"
    paths = [glob.escape(os.path.abspath(path))]
    try:
        with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
            database.execute("SET TimeZone = 'UTC'")
            described = database.execute(f"DESCRIBE {source}", paths).fetchall()
            _check_distinct([name.strip() for name, *_ in described], 1, error_at)
            sql_types = {name.strip(): sql_type for name, sql_type, *_ in described}
            declared_text = {name for name, sql_type in sql_types.items() if sql_type == "VARCHAR"}
            nested = [
                name for name, sql_type in sql_types.items() if re.search(r"^(STRUCT|MAP)|]$", sql_type)
            ]
            selected = (
                f"#{place}" if name in nested else f"coalesce(trim(#{place}::VARCHAR), '')"
                for place, name in enumerate(sql_types, 1)
            )
            table = database.execute(f"SELECT {', '.join(selected)} {source}", paths)
            first_row = 1
            while rows := table.fetchmany(_rows_per_chunk(len(sql_types) + _CELLS_PER_LIST * len(nested))):
                columns = dict(zip(sql_types, map(list, zip(*rows, strict=True)), strict=True))
                lists = {name: columns.pop(name) for name in nested}
                yield Chunk(range(first_row, first_row + len(rows)), columns, set(declared_text), lists)
                first_row += len(rows)
    except duckdb.Error as error:
        raise Refused(f"Can't read {file_name} as Parquet: {str(error).splitlines()[0]}") from None
