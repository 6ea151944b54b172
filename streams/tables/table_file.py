"""Opens a user's file, which may be gzipped or piped, and recognises its format."""

import gzip
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.csv_header import CsvRow
from ocgl.streams.tables.parsers import csv_chunks, json_chunks, parquet_chunks

_PREVIEW_LINES = 50  # enough for a title, the header, and rows that show the delimiter

# The first bytes of each binary format:
_GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx, which is a zip archive, and .xls


class TableFile:
    """An opened file that `Table` and `EdgeFile` can read several times, and that words their errors.

    Standard input (the path `-`) and pipes can be read only once, so they are copied to a temporary file.

    Attributes:
        name: What messages call the file.
        format: `CSV`, `JSON Lines` or `Parquet`.
        preview: A text file's first lines, among which `csv_header` looks for the header.
    """

    def __init__(self, path: str, encoding: str) -> None:
        self.name = "standard input" if path == "-" else path
        self.preview: list[str] = []
        self._path, self._encoding = path, encoding
        with self._read_errors():
            if path == "-":
                self._copy_to_temporary_file(sys.stdin.buffer)
            elif not Path(path).is_file():
                with open(path, "rb") as pipe:
                    self._copy_to_temporary_file(pipe)
            with open(self._path, "rb") as raw:
                self._open: Callable[..., Any] = gzip.open if raw.read(2) == _GZIP else open
            self.format = self._find_format()

    def _find_format(self) -> str:
        """Recognises the format by the file's content, and fills `preview`."""
        with self._open(self._path, "rb") as file:
            magic = file.read(4)
            if magic in _WORKBOOKS:
                raise Refused(f"{self.name} is a workbook or a zip archive; save the table as CSV.")
            if magic == _PARQUET:
                if self._open is gzip.open:  # Parquet is read out of order, so unpack it first
                    file.seek(0)
                    self._copy_to_temporary_file(file)
                return "Parquet"
        with self._open_text() as text:
            self.preview = list(islice(text, _PREVIEW_LINES))
        start = "".join(self.preview).lstrip()
        if re.match(r"\[\s*\{", start):
            raise Refused(f"{self.name} is one JSON array; write one object a line (jq -c '.[]').")
        named_json = {".jsonl", ".ndjson"}.intersection(Path(self.name).suffixes)
        return "JSON Lines" if start.startswith("{") or named_json else "CSV"

    def _copy_to_temporary_file(self, source: IO[bytes]) -> None:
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
        """Reads the file from its start. Only CSV uses `header`."""
        with self._read_errors():
            if self.format == "Parquet":
                yield from parquet_chunks(self._path, self.name, self.error_at)
                return
            with self._open_text() as text:
                if self.format == "CSV":
                    yield from csv_chunks(text, header, self.error_at)
                else:
                    yield from json_chunks(text, self.error_at)

    def error_at(self, line: int, cause: str) -> Refused:
        """Returns a refusal that names the file and the line."""
        return Refused(f"{self.name}, {'row' if self.format == 'Parquet' else 'line'} {line}: {cause}")

    def ids(self, chunk: Chunk, name: str) -> list[str]:
        """Returns a column of ids, and refuses an empty or overlong one."""
        ids = chunk.columns.get(name, [""])
        if "" in ids:
            line = chunk.lines[ids.index("")]
            raise self.error_at(line, f"{quoted(name)} is empty; give it an id or remove the row.")
        self.check_lengths(chunk, name)
        return ids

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
