"""Checks the files that `ocgl evaluate` is to write, before its runs take their time."""

from collections.abc import Mapping
from pathlib import Path

from ocgl.schema.errors import Refused, quoted


def check_output(path: Path, option: str, what: str, openings: Mapping[str, str]) -> None:
    """Refuses a path that can't be written, or that holds anything but an earlier file of the same kind.

    Args:
        path: The file to write.
        option: The option that names it.
        what: What is written, such as "an HTML page".
        openings: For each suffix that the name may have, the text with which such a file starts.
    """
    if path.is_dir() or not path.parent.is_dir():
        raise Refused(f"{option} needs a file in a folder that exists, not {quoted(path)}.")
    if (opening := openings.get(path.suffix.lower())) is None:
        suffixes = " or ".join(filter(None, openings))
        raise Refused(
            f"{option} writes {what}, not a {quoted(path.suffix)} file; end its name in {suffixes}."
        )
    if path.exists() and not _is_empty_or_starts_with(path, opening.encode()):
        raise Refused(f"{path} exists and is not an earlier {option[2:]} file; give {option} another name.")


def _is_empty_or_starts_with(path: Path, opening: bytes) -> bool:
    if not path.is_file():  # reading a device or a pipe could block
        return False
    with path.open("rb") as file:
        return file.read(len(opening)) in (opening, b"")
