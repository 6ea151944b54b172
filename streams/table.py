"""A user's table of nodes. All of it is checked before any of it is sent."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import orjson

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import TIMES, Event
from ocgl.schema.features import named_features
from ocgl.schema.labels import Label
from ocgl.schema.requests import parse
from ocgl.schema.shape import Layout
from ocgl.streams import cells
from ocgl.streams.chunks import Chunk, check_name_count, loose
from ocgl.streams.columns import CATEGORY, CODE, BadCell, Column, Guess
from ocgl.streams.edge_file import EdgeFile
from ocgl.streams.files import File
from ocgl.streams.reading import Reading
from ocgl.streams.roles import TIMED, Roles

_SERIALS = (32_874, 54_789)  # the years 1990 to 2050, as a spreadsheet counts days


class Table:
    """`types` are those of the features that the graph already has; a column keeps to them."""

    def __init__(self, path: str, reading: Reading, types: Mapping[str, str] | None = None) -> None:
        if path == reading.edges == "-":
            raise Refused("Only one of the two files can come from standard input.")
        self.file, self.reading, self._types = File(path, reading.encoding), reading, types or {}
        self.edge_file = EdgeFile(reading.edges, reading) if reading.edges else None
        self.rows, self._last = 0, (0, "")  # the last row's line and id
        self.layout = Layout()  # of the vectors, if it has any
        self.labels: Counter[Label | None] = Counter()
        self.roles = Roles(reading, self.file.name)
        self.guesses: dict[str, Guess] = {}  # for the features and the times
        self.columns: dict[str, Column] = {}  # likewise, once settled
        self.warning: str | None = None  # about the edges
        self._header: tuple[list[str], int] = [], 0
        if self.file.format == "CSV":
            if not (rows := self.file.first_rows(reading.id_column)):
                raise Refused(f"{self.file.name} has no header with a column {quoted(reading.id_column)}.")
            self._header = rows[0][1], rows[0][0]
            self.roles.require(self._header[0])

    def chunks(self) -> Iterator[Chunk]:
        for chunk in self.file.chunks(*self._header):
            for name, values in list(chunk.nested.items()):
                if role := self.roles.of_nested(name, values):
                    self.roles[name] = role
                else:
                    chunk.flatten(name)
            yield chunk

    def _lists(self, chunk: Chunk, ids: list[str]) -> Event:
        """The chunk's nodes with their vectors and neighbours."""
        fields = {
            "features" if self.roles[name] == "vector" else name: values
            for name, values in chunk.nested.items()
            if self.roles[name] != "left out"
        }
        if not fields:
            return Event("nodes", ids)
        nodes = [
            dict(zip(["id", *fields], row, strict=True)) for row in zip(ids, *fields.values(), strict=True)
        ]
        try:
            event = parse("nodes", orjson.dumps({"nodes": nodes}, float))
            self.layout = self.layout.extended(event)
        except Refused as refusal:
            raise Refused(f"{self.file.name}: {refusal.detail}") from None
        return event

    def ids(self) -> Iterator[list[str]]:
        """The ids alone, whatever the other columns hold."""
        for chunk in self.chunks():
            self.roles.require(chunk.columns, "id")
            name = next(name for name in chunk.columns if loose(name) == loose(self.reading.id_column))
            yield self.file.ids(chunk, name)

    def check(self, advance: Callable[[int], object] = int) -> None:
        """Read every row of both files, and settle what each column is."""
        for chunk in self.chunks():
            for name in [name for name in chunk.columns if name not in self.roles]:
                self._adopt(name, chunk)
            self.roles.require(self.roles, "id")
            self._check(chunk)
            self.rows += len(chunk.lines)
            advance(len(chunk.lines))
        if not self.rows:
            raise Refused(f"{self.file.name} has no rows.")
        if loose(self._last[1]) in ("total", "totals", "grandtotal", "sum"):
            raise self.file.fault(
                self._last[0], "the last row seems to be a total; remove it, or move it up."
            )
        self.roles.require(self.roles)
        self._settle()
        self.warning = self.edge_file.check(advance) if self.edge_file else None

    def _adopt(self, name: str, chunk: Chunk) -> None:
        role = self.roles.adopt(name, chunk.columns)
        if role == "feature" and self.roles.asked("code", name):
            self.guesses[name] = Guess([CODE])
        elif role == "feature" and self._types.get(self.feature_name(name)) == "category":
            self.guesses[name] = Guess([CATEGORY])
        elif role in ("feature", *TIMED):
            new = role == "feature" and self.feature_name(name) not in self._types
            self.guesses[name] = Guess(
                styles=(self.reading.decimal, self.reading.date_order), may_be_codes=new
            )

    def feature_name(self, name: str) -> str:
        if name in self._types:
            return name
        return next(
            (known for known in self._types if known not in self.roles and loose(known) == loose(name)), name
        )

    def _check(self, chunk: Chunk) -> None:
        ids = self.file.ids(chunk, str(self.roles.column("id")))
        self._lists(chunk, ids)
        if self.edge_file:
            self.edge_file.notice(ids)
        for name, texts in chunk.columns.items():
            role = self.roles[name]
            if role in ("label", "link"):
                self.file.check_lengths(chunk, name, len(self.prefix(name).encode()) if role == "link" else 0)
            if guess := self.guesses.get(name):
                try:
                    values = guess.see(texts, chunk.lines, name in chunk.strings and role == "feature")
                except BadCell as bad:
                    cure = f", or pass --category {quoted(name)}" * (role == "feature")
                    raise self.file.fault(
                        chunk.lines[bad.row], f"{quoted(name)} {bad.cause}; fix it{cure}."
                    ) from None
                if role in TIMED:
                    self._check_times(chunk, name, np.array(values, float))
        self._last = chunk.lines[-1], ids[-1]
        self.labels.update(self._labels(chunk))
        if len(self.labels.keys() - {None}) > limits.CLASSES:
            raise Refused(
                f"{quoted(self.roles.column('label'))} has over {limits.CLASSES:,} labels; a graph takes no more."
            )

    def _check_times(self, chunk: Chunk, name: str, times: np.ndarray) -> None:
        for row in np.flatnonzero((times < TIMES[0]) | (times >= TIMES[1]))[:1]:
            raise self.file.fault(
                chunk.lines[row], f"{quoted(name)} is past the year 9999; use seconds or dates."
            )
        times = times[~np.isnan(times)]
        if not self.rows and len(times) and _SERIALS[0] < times.min() <= times.max() < _SERIALS[1]:
            raise Refused(f"{quoted(name)} seems to hold a spreadsheet's day numbers; save them as dates.")

    def _settle(self) -> None:
        """A column that fits two readings follows the file's other columns."""
        shown = {guess.readings[0].style for guess in self.guesses.values() if len(guess.readings) == 1}
        for name, guess in self.guesses.items():
            readings = guess.readings
            if guess.dispute:
                line, text = guess.dispute
                usual = (
                    {"."} if "," not in text and self.file.delimiter != ";" and "," not in shown else set()
                )
                if len(readings := [each for each in readings if each.style in shown | usual]) != 1:
                    cure = (
                        "--date-order day or month"
                        if guess.readings[0].kind == "date"
                        else "--decimal . or ,"
                    )
                    raise self.file.fault(
                        line, f"{quoted(text)} in {quoted(name)} has two readings; pass {cure}"
                    )
            if self.roles[name] in TIMED and readings and readings[0].kind not in ("number", "date"):
                raise Refused(f"{quoted(name)} must hold dates or Unix seconds, not {quoted(guess.example)}.")
            if readings:
                self.columns[name] = readings[0]
        check_name_count(len(self.features))
        if (vector := self.roles.column("vector")) and not self.layout.size:
            raise Refused(f"{quoted(vector)} must hold lists of numbers, in JSON Lines or Parquet.")
        if vector and self.features:
            raise Refused(
                f"A graph takes vectors or named features, not both; --ignore {quoted(min(self.features))}."
            )

    @property
    def features(self) -> dict[str, Column]:
        return {name: column for name, column in self.columns.items() if self.roles[name] == "feature"}

    def prefix(self, name: str) -> str:
        return f"{self.roles.asked('link', name)}:"

    def _labels(self, chunk: Chunk) -> Sequence[Label | None]:
        name = self.roles.column("label") or ""
        if name not in chunk.columns:
            return [None] * len(chunk.lines)
        missing = (CODE if self.roles.asked("code", name) else CATEGORY).missing
        labels = {text: cells.label(text) for text in set(chunk.columns[name]) - missing}
        return list(map(labels.get, chunk.columns[name]))

    def times(self, chunk: Chunk, role: str) -> np.ndarray:
        """Unix seconds, and NaN where there is none."""
        name = self.roles.column(role) or ""
        if name not in chunk.columns or name not in self.columns:
            return np.full(len(chunk.lines), np.nan)
        return np.array(self.columns[name].values(chunk.columns[name]), float)

    def event(self, chunk: Chunk) -> Event:
        """A checked chunk's nodes, with their features, labels, times and links."""
        event = self._lists(chunk, ids := chunk.columns[str(self.roles.column("id"))])
        if values := {
            self.feature_name(name): column.values(chunk.columns[name])
            for name, column in self.features.items()
            if name in chunk.columns
        }:
            rows = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
            event = replace(event, features=named_features(rows))
        edges, others = [event.edges], list(event.others)
        for name, texts in chunk.columns.items():
            if self.roles[name] == "link":
                given, prefix = [text not in cells.MISSING for text in texts], self.prefix(name)
                linked = np.flatnonzero(given)
                edges.append(np.stack([linked, len(ids) + len(others) + np.arange(len(linked))], axis=1))
                others += [
                    prefix + (cells.whole(text) if text[-1] == "0" else text)
                    for text in compress(texts, given)
                ]
        times = self.times(chunk, "time").tolist() if self.reading.time_column else []
        times = [time if time == time else None for time in times]
        return replace(
            event,
            labels=self._labels(chunk),
            times=times,
            others=others,
            edges=np.concatenate(edges, dtype=np.int32),
        )
