"""Parses CSV, JSON Lines, Parquet and the rows of a workbook's sheet into chunks, one at a time."""

import csv
import glob
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import IO, Any

from pydantic_core import from_json

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.csv_header import CsvRow
from ocgl.streams.tables.parquet_folder import Partition
from ocgl.streams.tables.workbook import NumberCell, Sheet

ErrorAt = Callable[[int, str], Refused]  # makes the error for a line's number and a cause

# Every cell is a Python string, so this bounds a chunk's memory at some tens of megabytes.
_CELLS_PER_CHUNK = 400_000
_JSON_CHARACTERS_PER_CHUNK = 10 * _CELLS_PER_CHUNK  # about as much, at ten characters a cell
_CELLS_PER_LIST = 500  # Parquet's schema doesn't give a list's length, so assume an embedding's
_PATH_COLUMN = "ocgl: path"  # in which DuckDB gives each row's file; it must differ from the user's columns


def _rows_per_chunk(width: int) -> int:
    """A chunk is sent as one request, so it also keeps to a request's limit on nodes."""
    return max(1, min(limits.NODES, _CELLS_PER_CHUNK // width))


def _check_distinct(names: Sequence[str], line: int, error_at: ErrorAt) -> None:
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise error_at(line, f"two columns are named {quoted(name)}; rename one.")


def csv_chunks(text: IO[str], header: CsvRow, error_at: ErrorAt) -> Iterator[Chunk]:
    """Yields the rows below the header."""
    lines = islice(text, header.last_line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)

    def numbered_rows() -> Iterator[tuple[int, list[str]]]:
        line = header.last_line + 1
        try:
            for row in reader:
                yield line, row
                line = header.last_line + reader.line_num + 1
        except csv.Error as error:
            raise error_at(line, f"{error}; check the quotes in this row.") from None

    cure = f"complete it, or quote cells that hold {header.delimiter!r}"
    for numbers, columns in _columns(numbered_rows(), header, error_at, cure):
        yield Chunk(numbers).add_cells(columns)


def sheet_chunks(sheet: Sheet, header: CsvRow, error_at: ErrorAt) -> Iterator[Chunk]:
    """Yields the rows of a workbook's sheet below the header."""
    rows = sheet.rows_below(header)
    for numbers, columns in _columns(rows, header, error_at, "name the other columns, or clear them"):
        numeric = {
            name for name, cells in columns.items() if set(map(type, filter(None, cells))) == {NumberCell}
        }
        texts = {name: list(map(str, cells)) for name, cells in columns.items()}
        yield Chunk(numbers, declared_numbers=numeric).add_cells(texts)


def _columns(
    numbered_rows: Iterable[tuple[int, list[str]]], header: CsvRow, error_at: ErrorAt, cure: str
) -> Iterator[tuple[list[int], dict[str, Sequence[str]]]]:
    """Yields each chunk's lines and columns. It skips empty rows, and repeats of the header in joined files."""
    names = header.cells
    _check_distinct(names, header.last_line, error_at)
    width = max(place for place, name in enumerate(names, 1) if name)  # up to the last named column

    def data_rows() -> Iterator[tuple[int, list[str]]]:
        for line, row in numbered_rows:
            if len(row) != width or not row[0] or row[0] == names[0]:  # most rows need no closer look
                cells = [cell.strip() for cell in row]
                if not any(cells) or cells == names:
                    continue
                if len(row) < width or any(cells[width:]):
                    raise error_at(line, f"the header has {width} columns and this row {len(row)}; {cure}.")
            yield line, row

    remaining = data_rows()
    while part := list(islice(remaining, _rows_per_chunk(len(names)))):
        lines, rows = zip(*part, strict=True)
        columns = zip(names, zip(*rows, strict=False), strict=False)
        yield list(lines), {name: cells for name, cells in columns if name}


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


def parquet_chunks(parts: Mapping[str, Partition], file_name: str, error_at: ErrorAt) -> Iterator[Chunk]:
    """Yields the rows of Parquet files through DuckDB, which turns all but the nested columns into text.

    `parts` has each file's partition by its absolute path. A file may lack columns that another has.
    """
    import duckdb

    # DuckDB would take `*` in a path as a pattern, and even a folder named `a=1` above the table as a column.
    source = (
        f"FROM read_parquet(?, hive_partitioning = false, union_by_name = true, filename = '{_PATH_COLUMN}')"
    )
    paths = [list(map(glob.escape, parts))]
    partition_columns = dict.fromkeys(name for partition in parts.values() for name in partition)
    try:
        with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
            database.execute("SET TimeZone = 'UTC'")
            described = database.execute(f"DESCRIBE {source}", paths).fetchall()
            _check_distinct([name.strip() for name, *_ in described], 1, error_at)
            sql_types = {name.strip(): sql_type for name, sql_type, *_ in described}
            declared_text = {name for name, sql_type in sql_types.items() if sql_type == "VARCHAR"}
            numeric = {
                name for name, sql_type in sql_types.items() if re.match("DOUBLE|FLOAT|DECIMAL", sql_type)
            }
            nested = [
                name for name, sql_type in sql_types.items() if re.search(r"^(STRUCT|MAP)|]$", sql_type)
            ]
            selected = (
                f"#{place}" if name in nested else f"coalesce(#{place}::VARCHAR, '')"
                for place, name in enumerate(sql_types, 1)
            )
            table = database.execute(f"SELECT {', '.join(selected)} {source}", paths)
            first_row = 1
            while rows := table.fetchmany(_rows_per_chunk(len(sql_types) + _CELLS_PER_LIST * len(nested))):
                columns = dict(zip(sql_types, map(list, zip(*rows, strict=True)), strict=True))
                lists = {name: columns.pop(name) for name in nested}
                files = columns.pop(_PATH_COLUMN)
                for name in partition_columns:
                    columns.setdefault(name, [parts[file].get(name, "") for file in files])
                numbers = range(first_row, first_row + len(rows))
                yield Chunk(numbers, {}, set(declared_text), lists, set(numeric)).add_cells(columns)
                first_row += len(rows)
    except duckdb.Error as error:
        raise Refused(f"Can't read {file_name} as Parquet: {str(error).splitlines()[0]}") from None
