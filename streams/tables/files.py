"""A user's file, perhaps gzipped or piped: its format, its chunks, and errors that name its lines."""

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
from ocgl.streams.tables.formats import csv_chunks, json_chunks, parquet_chunks
from ocgl.streams.tables.headers import Row

_PREVIEW = 50  # lines among which the header is looked for
_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class TableFile:
    """Can be read several times: standard input (`-`) and pipes are copied to a temporary file."""

    def __init__(self, path: str, encoding: str) -> None:
        self.name = "standard input" if path == "-" else path
        self.preview: list[str] = []
        self._path, self._encoding = path, encoding
        with self._errors():
            if path == "-":
                self._copy(sys.stdin.buffer)
            elif not Path(path).is_file():
                with open(path, "rb") as pipe:
                    self._copy(pipe)
            with open(self._path, "rb") as raw:
                self._open: Callable[..., Any] = gzip.open if raw.read(2) == _GZIP else open
            self.format = self._find_format()

    def _find_format(self) -> str:
        with self._open(self._path, "rb") as file:
            magic = file.read(4)
            if magic in _WORKBOOKS:
                raise Refused(f"{self.name} is a workbook or a zip archive; save the table as CSV.")
            if magic == _PARQUET:
                if self._open is gzip.open:
                    file.seek(0)
                    self._copy(file)
                return "Parquet"
        with self._text() as text:
            self.preview = list(islice(text, _PREVIEW))
        start = "".join(self.preview).lstrip()
        if re.match(r"\[\s*\{", start):
            raise Refused(f"{self.name} is one JSON array; write one object a line (jq -c '.[]').")
        named_json = {".jsonl", ".ndjson"}.intersection(Path(self.name).suffixes)
        return "JSON Lines" if start.startswith("{") or named_json else "CSV"

    def _copy(self, source: IO[bytes]) -> None:
        copy = NamedTemporaryFile(prefix="ocgl-")  # noqa: SIM115 - it lives as long as this object
        shutil.copyfileobj(source, copy)
        copy.flush()
        self._kept, self._path = copy, copy.name

    def _text(self) -> IO[str]:
        return self._open(self._path, "rt", encoding=self._encoding, newline="")

    @contextmanager
    def _errors(self) -> Iterator[None]:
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

    def chunks(self, header: Row) -> Iterator[Chunk]:
        """Only CSV has a use for the header."""
        with self._errors():
            if self.format == "Parquet":
                yield from parquet_chunks(self._path, self.name, self.fault)
                return
            with self._text() as text:
                if self.format == "CSV":
                    yield from csv_chunks(text, header, self.fault)
                else:
                    yield from json_chunks(text, self.fault)

    def fault(self, line: int, cause: str) -> Refused:
        return Refused(f"{self.name}, {'row' if self.format == 'Parquet' else 'line'} {line}: {cause}")

    def ids(self, chunk: Chunk, name: str) -> list[str]:
        ids = chunk.columns.get(name, [""])
        if "" in ids:
            line = chunk.lines[ids.index("")]
            raise self.fault(line, f"{quoted(name)} is empty; give it an id or remove the row.")
        self.check_lengths(chunk, name)
        return ids

    def check_lengths(self, chunk: Chunk, name: str, prefix: str = "") -> None:
        """Each cell, after the prefix, must be short enough for an id or a label."""
        texts, most = chunk.columns[name], limits.TEXT_BYTES - len(prefix.encode())
        if 4 * max(map(len, texts)) <= most:  # a character takes 4 bytes at most
            return
        for line, text in zip(chunk.lines, texts, strict=True):
            if len(text.encode()) > most:
                raise self.fault(line, f"{quoted(name)} takes at most {most} bytes; shorten {quoted(text)}.")
