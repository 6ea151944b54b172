"""Finds where a large JSON text can be cut into pieces that are decoded one at a time.

A decoder keeps the interpreter's lock for as long as it runs, and its result takes up to forty times the memory of the
text. So a large text is decoded as an *outline*, which is the text with its long lists emptied, and then as *runs* of
those lists' items. Nothing is validated here: a fault stays in one of the pieces, where the decoder finds it.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import orjson

from ocgl.schema import limits
from ocgl.schema.errors import Refused

LARGE_BYTES = 2**18  # up to this size, a text takes at most about 10 ms to become an event, so it stays whole
RUN_BYTES = 2**16  # a longer run is a single item
_LONG_LIST_BYTES = 2**12  # a shorter list stays in the outline
_DEEPEST_PATH = 2  # as in a node's ("links", "card")

Path = tuple[str, ...]  # the keys that lead to a value

_OBJECT = re.compile(rb"\s*+\{")
_CONTAINER_MEMBER = re.compile(rb'\s*+("(?:[^"\\]|\\.)*+")\s*+:\s*+([\[{])')
_BLANK = re.compile(rb"\s*+")
_QUOTE, _COMMA = b'",'
_DEPTH_CHANGES = np.zeros(256, np.int8)
_DEPTH_CHANGES[list(b"[{]}")] = 1, 1, -1, -1


@dataclass(frozen=True, slots=True)
class Outline:
    """A JSON object with some of its lists emptied, and where the items of those lists are in `data`."""

    data: bytes
    text: bytes
    lists: dict[Path, list[slice]]  # the runs of each list


def outline(data: bytes, span: slice, is_wanted: Callable[[Path], bool]) -> Outline:
    """Return the outline of the object in `data[span]`, without the long lists whose paths are wanted."""
    lists: dict[Path, list[slice]] = {}

    def find_lists(opening: int, path: Path) -> None:
        for run in _runs(data, opening, span.stop, _LONG_LIST_BYTES):
            is_long = run.stop - run.start > _LONG_LIST_BYTES
            if is_long and (member := _CONTAINER_MEMBER.match(data, run.start, run.start + RUN_BYTES)):
                with suppress(orjson.JSONDecodeError):
                    inner = (*path, orjson.loads(member[1]))
                    if member[2] == b"[" and is_wanted(inner):
                        lists[inner] = _runs(data, member.start(2), run.stop, RUN_BYTES)
                    elif member[2] == b"{" and len(inner) < _DEEPEST_PATH:
                        find_lists(member.start(2), inner)

    if opening := _OBJECT.match(data, span.start, span.stop):
        find_lists(opening.end() - 1, ())
    holes = sorted(end for runs in lists.values() for end in (runs[0].start, runs[-1].stop))
    ends = [span.start, *holes, span.stop]
    kept = [data[start:stop] for start, stop in zip(ends[::2], ends[1::2], strict=True)]
    return Outline(data, b"".join(kept), lists)


def bounded(text: bytes) -> bytes:
    """Return a text that is about to be decoded in one piece, or refuse it for having too many values."""
    if len(text) > limits.VALUES:
        count = 0
        for window in _windows(text, 0, len(text), RUN_BYTES):
            codes = np.frombuffer(window.text, np.uint8)
            starts = np.flatnonzero((codes == _COMMA) | (_DEPTH_CHANGES[codes] > 0))
            count += int(np.count_nonzero(~window.in_string[window.marks.searchsorted(starts)]))
            if count > limits.VALUES:
                raise Refused(
                    f"A node or a field takes at most {limits.VALUES:,} values, apart from a request's nodes and "
                    "edges; send fewer.",
                    413,
                )
    return text


class _Window(NamedTuple):
    """A stretch of a text. Its *marks*, which are the quotes and brackets, divide it into segments."""

    start: int
    text: bytes  # with its escaped quotes overwritten
    marks: np.ndarray  # their positions in `text`
    in_string: np.ndarray  # [segments]
    depths: np.ndarray  # [segments]: how many brackets have been opened and not closed


def _windows(data: bytes, start: int, stop: int, size: int) -> Iterator[_Window]:
    """Yield consecutive windows from a position outside strings. The first has `size` bytes."""
    in_string, depth = False, 0
    while start < stop:
        text = data[start : min(start + size, stop)]
        if b"\\" in text:
            text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            text = text.removesuffix(b"\\") or text  # an escape that is cut in two goes to the next window
        codes = np.frombuffer(text, np.uint8)
        braces = codes | 0x20  # which turns brackets into braces
        marks = np.flatnonzero((codes == _QUOTE) | (braces == ord("{")) | (braces == ord("}")))
        kinds = codes[marks]
        strings = np.logical_xor.accumulate(np.append(in_string, kinds == _QUOTE))
        depths = np.append(depth, _DEPTH_CHANGES[kinds] * ~strings[1:]).cumsum()
        yield _Window(start, text, marks, strings, depths)
        start, size, in_string, depth = start + len(text), RUN_BYTES, strings[-1], depths[-1]


def _runs(data: bytes, opening: int, stop: int, size: int) -> list[slice]:
    """Cut what follows an opening bracket, up to its closing one or `stop`, at the commas between its members.

    A run has at most `size` bytes, or else a single member.
    """
    runs: list[slice] = []
    start = opening + 1
    while True:
        end = _end_of_run(data, start, stop, size)
        is_last = end == stop or data[end] != _COMMA
        if not _BLANK.fullmatch(data, start, end) or (is_last and not runs):
            runs.append(slice(start, end))
        else:  # a stray comma stays in the run, so that the decoder refuses it
            runs.append(slice(start - 1, end) if is_last else slice(start, end + 1))
        if is_last:
            return runs
        start = end + 1


def _end_of_run(data: bytes, start: int, stop: int, size: int) -> int:
    """Return the closing bracket or else the last comma within `size` bytes or, failing that, the next of either."""
    for window in _windows(data, start, stop, size):
        is_first, marks = window.start == start, window.marks
        closed = np.flatnonzero(window.depths < 0)[:1].tolist()
        if not (is_first and closed):
            between_members = ((window.depths == 0) & ~window.in_string)[: closed[0] if closed else None]
            for segment in np.flatnonzero(between_members)[:: -1 if is_first else 1].tolist():
                left = marks[segment - 1] if segment else 0
                right = marks[segment] if segment < len(marks) else None
                if (comma := (window.text.rfind if is_first else window.text.find)(b",", left, right)) >= 0:
                    return window.start + comma
        if closed:
            return window.start + int(marks[closed[0] - 1])
    return stop
