"""Opens a user's file, which may be gzipped, piped or a folder of parts, and recognises its format."""

import gzip
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.values import without_zero_fraction
from ocgl.streams.tables.cells import SPREADSHEET_ERRORS, first_rounded_id
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.csv_header import PREVIEW_LINES, CsvRow, possible_headers
from ocgl.streams.tables.parquet_folder import PARQUET_MAGIC, parquet_parts
from ocgl.streams.tables.parsers import csv_chunks, json_chunks, parquet_chunks, sheet_chunks
from ocgl.streams.tables.workbook import Sheet

# The first bytes of each binary format:
_GZIP = b"\x1f\x8b"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx, which is a zip archive, and .xls


class TableFile:
    """An opened file that `Table` and `EdgeFile` can read several times, and that words their errors.

    Standard input (the path `-`) and pipes can be read only once, so they are copied to a temporary file.

    Args:
        path: A file, a folder of Parquet files, or `-`.
        encoding: That of a text file.
        sheet: The name of a workbook's sheet. `sheet_option` gives it, and `key_columns` help to find it.

    Attributes:
        name: What messages call the file.
        format: `CSV`, `JSON Lines`, `Parquet` or `workbook`.
    """

    def __init__(
        self, path: str, encoding: str, sheet: str | None, sheet_option: str, key_columns: Sequence[str]
    ) -> None:
        self.name = "standard input" if path == "-" else path
        self._preview: list[str] = []  # a text file's first lines
        self._path, self._encoding = path, encoding
        with self._read_errors():
            if path != "-" and Path(path).is_dir():
                self.format, self._parts = "Parquet", parquet_parts(path)
            else:
                self.format = self._open_file()
                self._parts = {str(Path(self._path).absolute()): {}}
            if self.format == "workbook":
                self._sheet = Sheet(self._path, self.name, sheet, key_columns, sheet_option)
            elif sheet:
                raise Refused(f"{self.name} is not a workbook; leave out {sheet_option}.")

    @property
    def has_header(self) -> bool:
        """Whether the columns' names are in a row of the table, as opposed to its keys or its schema."""
        return self.format in ("CSV", "workbook")

    def possible_headers(self, key_column: str | None) -> list[CsvRow]:
        """Returns the rows that could be the header, from the top down. It should have `key_column`."""
        if self.format == "workbook":
            return self._sheet.possible_headers(key_column)
        return possible_headers(self._preview, key_column)

    def _open_file(self) -> str:
        """Makes the file ready to be read, and returns its format, which it recognises by the content."""
        if self._path == "-":
            self._copy_to_temporary_file(sys.stdin.buffer)
        elif not Path(self._path).is_file():
            with open(self._path, "rb") as pipe:
                self._copy_to_temporary_file(pipe)
        with open(self._path, "rb") as raw:
            self._open: Callable[..., Any] = gzip.open if raw.read(2) == _GZIP else open
        with self._open(self._path, "rb") as file:
            magic = file.read(4)
            if magic == PARQUET_MAGIC or magic in _WORKBOOKS:
                if self._open is gzip.open:  # these are read out of order, so unpack them first
                    file.seek(0)
                    self._copy_to_temporary_file(file)
                return "Parquet" if magic == PARQUET_MAGIC else "workbook"
        with self._open_text() as text:
            self._preview = list(islice(text, PREVIEW_LINES))
        start = "".join(self._preview).lstrip()
        if re.match(r"\[\s*\{", start):
            raise Refused(f"{self.name} is one JSON array; write one object a line (jq -c '.[]').")
        named_json = {".jsonl", ".ndjson"}.intersection(Path(self.name).suffixes)
        return "JSON Lines" if start.startswith("{") or named_json else "CSV"

    def _copy_to_temporary_file(self, source: IO[bytes] | gzip.GzipFile) -> None:
        copy = NamedTemporaryFile(prefix="ocgl-")  # noqa: SIM115 - it lives as long as this object
        shutil.copyfileobj(source, copy)
        copy.flush()
        self._temporary_file, self._path = copy, copy.name

    def _open_text(self) -> IO[str]:
        return self._open(self._path, "rt", encoding=self._encoding, newline="")

    @contextmanager
    def _read_errors(self) -> Iterator[None]:
        """Turns a failure to read or decode the file into a refusal that says what to do."""
        try:
            yield
        except UnicodeError:
            raise Refused(
                f"{self.name} is not {self._encoding.removesuffix('-sig')} text; save it as UTF-8, or give its "
                "encoding, such as --encoding cp1252 or --encoding utf-16."
            ) from None
        except LookupError:
            raise Refused(f"There is no encoding {quoted(self._encoding)}.") from None
        except (OSError, EOFError, zlib.error) as error:
            raise Refused(f"Can't read {self.name}: {getattr(error, 'strerror', None) or error}.") from None

    def chunks(self, header: CsvRow) -> Iterator[Chunk]:
        """Reads the file from its start. Only CSV and workbooks use `header`."""
        with self._read_errors():
            if self.format == "Parquet":
                yield from parquet_chunks(self._parts, self.name, self.error_at)
                return
            if self.format == "workbook":
                yield from sheet_chunks(self._sheet, header, self.error_at)
                return
            with self._open_text() as text:
                if self.format == "CSV":
                    yield from csv_chunks(text, header, self.error_at)
                else:
                    yield from json_chunks(text, self.error_at)

    def error_at(self, line: int, cause: str) -> Refused:
        """Returns a refusal that names the file and the line."""
        return Refused(f"{self.name}, {self.place(line)}: {cause}")

    def place(self, line: int) -> str:
        """Returns what the file's format calls a line, such as `line 3` or `row 3`."""
        return f"{'row' if self.format in ('Parquet', 'workbook') else 'line'} {line}"

    def ids(self, chunk: Chunk, name: str) -> list[str]:
        """Returns a column of ids, and refuses one that is no id. What is stored as the number 17.0 is `17`."""
        ids = chunk.columns.get(name, [""])
        if "" in ids:
            line = chunk.lines[ids.index("")]
            raise self.error_at(line, f"{quoted(name)} is empty; give it an id or remove the row.")
        if not SPREADSHEET_ERRORS.isdisjoint(ids):  # as an edge's end, it would join unrelated nodes
            row = next(row for row, node in enumerate(ids) if node in SPREADSHEET_ERRORS)
            cause = f"{quoted(name)} has the spreadsheet's error {ids[row]}; give it an id or remove the row."
            raise self.error_at(chunk.lines[row], cause)
        self.check_lengths(chunk, name)
        self.check_digits(chunk, name, ids)
        return list(map(without_zero_fraction, ids)) if name in chunk.declared_numbers else ids

    def check_digits(self, chunk: Chunk, name: str, ids: Sequence[str]) -> None:
        """Refuses ids that went through a floating-point number, since different ones may have become equal."""
        if rounded := first_rounded_id(ids):
            raise self.error_at(
                chunk.lines[ids.index(rounded)],
                f"{quoted(rounded)} in {quoted(name)} is an id that has lost digits, so different ids may have "
                "become one; export the column again as text.",
            )

    def check_lengths(self, chunk: Chunk, name: str, prefix: str = "") -> None:
        """Refuses a cell that is too long for an id or a label, once `prefix` is put in front of it."""
        texts, max_bytes = chunk.columns[name], limits.TEXT_BYTES - len(prefix.encode())
        if 4 * max(map(len, texts)) <= max_bytes:  # a character takes 4 bytes at most
            return
        for line, text in zip(chunk.lines, texts, strict=True):
            if len(text.encode()) > max_bytes:
                raise self.error_at(
                    line, f"{quoted(name)} takes at most {max_bytes} bytes; shorten {quoted(text)}."
                )
