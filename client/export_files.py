"""Writes an export file safely: it appears only once it is complete, and never replaces something else."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ocgl.schema import archive
from ocgl.schema.errors import Refused

# An export this many times smaller than the file that it would replace is likely of the wrong graph.
_SUSPICIOUS_SHRINKAGE = 4


@contextmanager
def writing_export(path: Path, replace: bool) -> Iterator[BinaryIO]:
    """Yield a temporary file to write an export to. It is then verified, synced and moved to `path`.

    With `replace`, it may take the place of an export that is much larger.
    """
    if path.exists() and not _is_replaceable(path):
        raise Refused(f"{path} exists and is not an export; choose another name.", 409)
    partial = path.with_name(f"{path.name}.{os.urandom(4).hex()}.part")
    try:
        with partial.open("w+b") as file:
            yield file
            _verify(file)
            os.fsync(file.fileno())
        if not replace:
            _check_not_much_smaller(partial, path)
        partial.replace(path)
    except OSError as error:  # name the user's file, and not the temporary one
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def _is_replaceable(path: Path) -> bool:
    """Whether the path is an earlier export, or an empty file such as `mktemp` makes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(archive.MAGIC)) in (archive.MAGIC, b"")


def _verify(export: BinaryIO) -> None:
    """Read the whole file back, and refuse it if a checksum is wrong or its end is missing."""
    export.seek(0)
    reader = archive.ArchiveReader()
    while chunk := export.read(archive.PIECE):
        list(reader.feed(chunk))
    reader.close()


def _check_not_much_smaller(export: Path, earlier: Path) -> None:
    new = export.stat().st_size
    old = earlier.stat().st_size if earlier.exists() else 0
    if new * _SUSPICIOUS_SHRINKAGE < old:
        raise Refused(
            f"{earlier} holds {old:,} bytes and this graph only {new:,}, so the file was kept. Check the "
            "graph's name, choose another file, or pass --replace (replace=True in Python).",
            409,
        )
