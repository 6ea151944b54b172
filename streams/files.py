"""A CSV, TSV, JSON Lines or Parquet file as chunks of text columns, in constant memory."""

import csv
import glob
import gzip
import json
import os
import re
import shutil
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import dropwhile, islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any, NamedTuple, cast

import orjson

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.chunks import Chunk, loose, transposed

_CELLS = 400_000  # in one chunk
_PREVIEW = 50  # lines among which the header is looked for
_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class _Record(NamedTuple):
    line: int  # its last
    lines: int  # a quoted cell may span several
    cells: list[str]
    filled: int


def _records(lines: list[str], delimiter: str) -> Iterator[_Record]:
    reader = csv.reader((line[:100_000] for line in lines), delimiter=delimiter, skipinitialspace=True)
    done = 0
    with suppress(csv.Error):  # reported with its line once the file is read in earnest
        for row in reader:
            cells = [cell.strip() for cell in row]
            yield _Record(reader.line_num, reader.line_num - done, cells, sum(map(bool, cells)))
            done = reader.line_num


class File:
    """Can be read several times: standard input (`-`) and pipes are copied to a temporary file."""

    def __init__(self, path: str, encoding: str = "utf-8-sig") -> None:
        self.name, self.encoding = "standard input" if path == "-" else path, encoding
        self.delimiter = ","
        self._path = path
        with self._errors():
            if path == "-":
                self._copy(sys.stdin.buffer)
            elif not Path(path).is_file():
                with open(path, "rb") as pipe:
                    self._copy(pipe)
            with open(self._path, "rb") as raw:
                self._open: Callable[..., Any] = gzip.open if raw.read(2) == _GZIP else open
            with self._open(self._path, "rb") as file:
                magic = file.read(4)
                if magic == _PARQUET and self._open is gzip.open:
                    file.seek(0)
                    self._copy(file)
            if magic in _WORKBOOKS:
                raise Refused(f"{self.name} is a workbook or a zip archive; save the table as CSV.")
            self._preview: list[str] = []
            if magic != _PARQUET:
                with self._text() as text:
                    self._preview = list(islice(text, _PREVIEW))
        start = "".join(self._preview).lstrip()
        if re.match(r"\[\s*\{", start):
            raise Refused(f"{self.name} is one JSON array; write one object a line (jq -c '.[]').")
        lines = start[:1] == "{" or {".jsonl", ".ndjson"}.intersection(Path(path).suffixes)
        self.format = "Parquet" if magic == _PARQUET else "JSON Lines" if lines else "CSV"

    def _copy(self, source: IO[bytes] | gzip.GzipFile) -> None:
        copy = NamedTemporaryFile(prefix="ocgl-")  # noqa: SIM115 - it lives as long as this object
        shutil.copyfileobj(source, copy)
        copy.flush()
        self._kept, self._path = copy, copy.name

    def _text(self) -> IO[str]:
        return cast(IO[str], self._open(self._path, "rt", encoding=self.encoding, newline=""))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise Refused(
                f"{self.name} is not {self.encoding.removesuffix('-sig')} text; save it as UTF-8, or give its "
                "encoding, such as --encoding cp1252 or --encoding utf-16."
            ) from None
        except LookupError:
            raise Refused(f"There is no encoding {quoted(self.encoding)}.") from None
        except (OSError, EOFError, zlib.error) as error:
            raise Refused(f"Can't read {self.name}: {getattr(error, 'strerror', None) or error}.") from None

    def fault(self, line: int, cause: str) -> Refused:
        return Refused(f"{self.name}, {'row' if self.format == 'Parquet' else 'line'} {line}: {cause}")

    def ids(self, chunk: Chunk, name: str) -> list[str]:
        ids = chunk.columns.get(name, [""])
        if "" in ids:
            raise self.fault(
                chunk.lines[ids.index("")], f"{quoted(name)} is empty; give it an id or remove the row."
            )
        self.check_lengths(chunk, name)
        return ids

    def check_lengths(self, chunk: Chunk, name: str, spent: int = 0) -> None:
        texts, most = chunk.columns[name], limits.TEXT_BYTES - spent
        if 4 * max(map(len, texts)) > most:
            for line, text in zip(chunk.lines, texts, strict=True):
                if len(text.encode()) > most:
                    raise self.fault(
                        line, f"{quoted(name)} takes at most {most} bytes; shorten {quoted(text)}."
                    )

    def first_rows(self, key: str | None = None) -> list[tuple[int, list[str]]]:
        """
        The first rows of a CSV file that could be its header, with their last lines. This also picks the
        delimiter: the one that shows the column `key`, and then cuts the most lines alike.
        """

        def cut(delimiter: str) -> tuple[tuple[bool, int, int], list[tuple[int, list[str]]]]:
            rows = list(_records(self._preview, delimiter))
            full = [row for row in rows if row.filled > 1 and not row.cells[0].startswith("#")]
            spans = Counter(len(row.cells) for row in reversed(full) for _ in range(row.lines))
            width, count = (spans.most_common(1) or [(0, 0)])[0]
            fitting = [row for row in full if len(row.cells) == width]
            keyed = [row for row in rows if key and loose(key) in map(loose, row.cells)]
            # Below a row that is as full, `ID` is a value such as Idaho, and not a column's name.
            keyed = [
                row
                for row in keyed
                if not any(above.line < row.line and 2 < above.filled >= row.filled for above in fitting)
            ]
            keyed = [row for row in keyed if row in fitting] or keyed
            most = max((row.filled for row in fitting), default=0)
            untitled = dropwhile(lambda row: 2 * row.filled <= most, fitting)
            return (bool(keyed), count, width), [(row.line, row.cells) for row in keyed or untitled]

        self.delimiter = max(",;\t|", key=lambda delimiter: cut(delimiter)[0])
        if not key and not cut(self.delimiter)[1]:
            self.delimiter = " "
        return cut(self.delimiter)[1]

    def chunks(self, header: Sequence[str] = (), after: int = 0) -> Iterator[Chunk]:
        """A CSV file's rows after the line `after`, under the names in `header`; all rows of the others."""
        with self._errors():
            if self.format == "Parquet":
                yield from self._parquet()
            else:
                with self._text() as text:
                    yield from (
                        self._csv(text, list(header), after) if self.format == "CSV" else self._json(text)
                    )

    def _csv(self, text: IO[str], header: list[str], after: int) -> Iterator[Chunk]:
        if twice := [name for name, count in Counter(filter(None, header)).items() if count > 1]:
            raise self.fault(after, f"two columns are named {quoted(twice[0])}; rename one.")
        reader = csv.reader(
            islice(text, after, None), delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        width, size, line = len(header), _chunk_rows(len(header)), after
        least = max(place for place, name in enumerate(header, 1) if name)
        lines: list[int] = []
        rows: list[list[str]] = []

        def chunk() -> Chunk:
            columns = zip(header, zip(*rows, strict=False), strict=False)
            return Chunk(lines, {name: list(map(str.strip, cells)) for name, cells in columns if name})

        try:
            for row in reader:
                first, line = line + 1, after + reader.line_num
                if len(row) != width or not row[0] or row[0] == header[0] or least < width:
                    cells = [cell.strip() for cell in row]
                    if not any(cells) or cells == header:
                        continue
                    if len(row) < least or any(cells[least:]):
                        cause = f"the header has {least} columns and this row {len(row)}"
                        raise self.fault(
                            first, f"{cause}; complete it, or quote cells that hold {self.delimiter!r}."
                        )
                lines.append(first)
                rows.append(row)
                if len(rows) == size:
                    yield chunk()
                    lines, rows = [], []
        except csv.Error as error:
            raise self.fault(line + 1, f"{error}; check the quotes in this row.") from None
        if rows:
            yield chunk()

    def _json(self, text: IO[str]) -> Iterator[Chunk]:
        lines: list[int] = []
        rows, size = [], 0
        for line, source in enumerate(text, 1):
            if source.isspace():
                continue
            try:
                row = json.loads(source) if "NaN" in source else orjson.loads(source)  # as Python writes it
            except json.JSONDecodeError as error:
                raise self.fault(line, f"this is not one JSON object ({error.msg}).") from None
            if type(row) is not dict:
                raise self.fault(line, "this is not a JSON object.")
            lines.append(line)
            rows.append(row)
            size += len(source)
            if len(rows) == limits.NODES or size > 10 * _CELLS:
                yield Chunk(lines, {}).add(transposed(rows))
                lines, rows, size = [], [], 0
        if rows:
            yield Chunk(lines, {}).add(transposed(rows))

    def _parquet(self) -> Iterator[Chunk]:
        import duckdb

        try:
            with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
                database.execute("SET TimeZone = 'UTC'")
                path = [glob.escape(os.path.abspath(self._path))]
                source = "FROM read_parquet(?, hive_partitioning = false)"
                described = database.execute(f"DESCRIBE {source}", path).fetchall()
                kinds = [(name.strip(), kind) for name, kind, *_ in described]
                nested = {name for name, kind in kinds if re.search(r"^(STRUCT|MAP)|]$", kind)}
                texts = (
                    f"#{place}" if name in nested else f"coalesce(trim(#{place}::VARCHAR), '')"
                    for place, (name, _) in enumerate(kinds, 1)
                )
                table = database.execute(f"SELECT {', '.join(texts)} {source}", path)
                done = 0
                while rows := table.fetchmany(_chunk_rows(len(kinds) + 500 * len(nested))):
                    lines = range(done + 1, (done := done + len(rows)) + 1)
                    columns = {
                        name: list(cells)
                        for (name, _), cells in zip(kinds, zip(*rows, strict=True), strict=True)
                    }
                    strings = {name for name, kind in kinds if kind == "VARCHAR"}
                    lists = {name: columns.pop(name) for name, _ in kinds if name in nested}
                    yield Chunk(lines, columns, strings, lists)
        except duckdb.Error as error:
            raise Refused(f"Can't read {self.name} as Parquet: {str(error).splitlines()[0]}") from None


def _chunk_rows(width: int) -> int:
    return max(1, min(limits.NODES, _CELLS // width))
