"""A user's table of nodes. All of it is checked before any of it is sent."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import compress

import numpy as np

from ocgl.schema import limits
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import NO_EDGES, TIMES, Event
from ocgl.schema.features import named_features
from ocgl.schema.labels import Label
from ocgl.streams import cells
from ocgl.streams.columns import CATEGORY, CODE, BadCell, Column, Guess
from ocgl.streams.edge_file import EdgeFile
from ocgl.streams.files import Chunk, File, loose
from ocgl.streams.reading import Reading

_TIMES = ("time", "label time")
_SERIALS = (32_874, 54_789)  # the years 1990 to 2050, as a spreadsheet counts days


class Table:
    """`types` are those of the features that the graph already has; a column keeps to them."""

    def __init__(self, path: str, reading: Reading, types: Mapping[str, str] | None = None) -> None:
        if path == reading.edges == "-":
            raise Refused("Only one of the two files can come from standard input.")
        self.file, self.reading, self._types = File(path, reading.encoding), reading, types or {}
        self.edge_file = EdgeFile(reading.edges, reading) if reading.edges else None
        self.rows, self._last = 0, (0, "")  # the last row's line and id
        self.labels: Counter[Label | None] = Counter()
        self.roles: dict[
            str, str
        ] = {}  # for each column: id, label, time, label time, link, left out, feature
        self.guesses: dict[str, Guess] = {}  # for the features and the times
        self.columns: dict[str, Column] = {}  # likewise, once settled
        options: list[tuple[str, str, Sequence[str | None] | None]] = [
            ("id", "--id-column", [reading.id_column]),
            ("label", "--label-column", [reading.label_column]),
            ("time", "--time-column", [reading.time_column]),
            ("label time", "--label-time-column", [reading.label_time_column]),
            ("left out", "--ignore", reading.ignore),
            ("link", "--link", reading.link),
            ("feature", "--category", reading.category),
        ]
        self._asked = [
            (role, option, name) for role, option, names in options for name in names or () if name
        ]
        self._header: tuple[list[str], int] = [], 0
        if self.file.format == "CSV":
            if not (rows := self.file.first_rows(reading.id_column)):
                raise Refused(f"{self.file.name} has no header with a column {quoted(reading.id_column)}.")
            self._header = rows[0][1], rows[0][0]
            self._require(self._asked, self._header[0])

    def _require(self, asked: Iterable[tuple[str, str, str]], names: Iterable[str]) -> None:
        names = list(filter(None, names))
        for _, option, name in asked:
            if loose(name) not in map(loose, names):
                known = ", ".join(map(quoted, names[:20])) + ", ..." * (len(names) > 20)
                raise Refused(f"{self.file.name} has no column {quoted(name)}; give {option} one of {known}.")

    def column(self, role: str) -> str | None:
        return next((name for name, its in self.roles.items() if its == role), None)

    def chunks(self) -> Iterator[Chunk]:
        return self.file.chunks(*self._header)

    def ids(self) -> Iterator[list[str]]:
        """The ids alone, whatever the other columns hold."""
        for chunk in self.chunks():
            self._require(self._asked[:1], chunk.columns)
            name = next(name for name in chunk.columns if loose(name) == loose(self.reading.id_column))
            yield self.file.ids(chunk, name)

    def check(self, advance: Callable[[int], object] = int) -> None:
        """Read every row of both files, and settle what each column is."""
        for chunk in self.chunks():
            for name in [name for name in chunk.columns if name not in self.roles]:
                self._adopt(name, chunk)
            self._require(self._asked[:1], self.roles)
            self._check(chunk)
            self.rows += len(chunk.lines)
            advance(len(chunk.lines))
        if not self.rows:
            raise Refused(f"{self.file.name} has no rows.")
        if loose(self._last[1]) in ("total", "totals", "grandtotal", "sum"):
            raise self.file.fault(
                self._last[0], "the last row seems to be a total; remove it, or move it up."
            )
        self._require(self._asked, self.roles)
        self._settle()
        for event in self.edge_file.events() if self.edge_file else ():
            advance(len(event.edges))

    def _adopt(self, name: str, chunk: Chunk) -> None:
        reading = self.reading
        asked = [
            role
            for role, _, given in self._asked
            if given == name or (loose(given) == loose(name) and given not in chunk.columns)
        ]
        unasked = "label" if loose(name) == "label" and not reading.label_column else "feature"
        role = self.roles[name] = unasked if asked in ([], ["feature"]) else asked[0]
        if role in ("id", "label", *_TIMES) and self.column(role) != name:
            raise Refused(
                f"{self.file.name} has two {role} columns, {quoted(self.column(role))} and {quoted(name)}."
            )
        styles = (reading.decimal, reading.date_order)
        if role == "feature" and "feature" in asked:
            self.guesses[name] = Guess([CODE])
        elif role == "feature" and self._types.get(self.feature_name(name)) == "category":
            self.guesses[name] = Guess([CATEGORY])
        elif role == "feature" or role in _TIMES:
            self.guesses[name] = Guess(styles=styles)

    def feature_name(self, name: str) -> str:
        if name in self._types:
            return name
        return next(
            (known for known in self._types if known not in self.roles and loose(known) == loose(name)), name
        )

    def _check(self, chunk: Chunk) -> None:
        ids = self.file.ids(chunk, str(self.column("id")))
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
                if role in _TIMES:
                    self._check_times(chunk, name, np.array(values, float))
        self._last = chunk.lines[-1], ids[-1]
        self.labels.update(self._labels(chunk))
        if len(self.labels.keys() - {None}) > limits.CLASSES:
            raise Refused(
                f"{quoted(self.column('label'))} has over {limits.CLASSES:,} labels; a graph takes no more."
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
            if self.roles[name] in _TIMES and readings and readings[0].kind not in ("number", "date"):
                raise Refused(f"{quoted(name)} must hold dates or Unix seconds, not {quoted(guess.example)}.")
            if readings:
                self.columns[name] = readings[0]

    def prefix(self, name: str) -> str:
        return (
            next(given for role, _, given in self._asked if role == "link" and loose(given) == loose(name))
            + ":"
        )

    def _labels(self, chunk: Chunk) -> Sequence[Label | None]:
        name = self.column("label") or ""
        if name not in chunk.columns:
            return [None] * len(chunk.lines)
        missing = (CODE if loose(name) in map(loose, self.reading.category or ()) else CATEGORY).missing
        labels = {text: cells.label(text) for text in set(chunk.columns[name]) - missing}
        return list(map(labels.get, chunk.columns[name]))

    def times(self, chunk: Chunk, role: str) -> np.ndarray:
        """Unix seconds, and NaN where there is none."""
        name = self.column(role) or ""
        if name not in chunk.columns or name not in self.columns:
            return np.full(len(chunk.lines), np.nan)
        return np.array(self.columns[name].values(chunk.columns[name]), float)

    def event(self, chunk: Chunk) -> Event:
        """A checked chunk's nodes, with their features, labels, times and links."""
        ids = chunk.columns[str(self.column("id"))]
        values = {
            self.feature_name(name): column.values(chunk.columns[name])
            for name, column in self.columns.items()
            if self.roles[name] == "feature" and name in chunk.columns
        }
        features = named_features(
            [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
        )
        rows, others = [], []
        for name, texts in chunk.columns.items():
            if self.roles[name] == "link":
                given, prefix = [text not in cells.MISSING for text in texts], self.prefix(name)
                rows.append(np.flatnonzero(given))
                others += [
                    prefix + (cells.whole(text) if text[-1] == "0" else text)
                    for text in compress(texts, given)
                ]
        edges = NO_EDGES
        if others:
            edges = np.stack(
                [np.concatenate(rows), len(ids) + np.arange(len(others))], axis=1, dtype=np.int32
            )
        times = self.times(chunk, "time").tolist() if self.reading.time_column else []
        times = [time if time == time else None for time in times]
        return Event("nodes", ids, features if values else None, self._labels(chunk), times, others, edges)
