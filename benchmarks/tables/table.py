"""Reads a table, and defines the protocol: which rows and labels each request brings.

A folder of tables has `tables.json`, and `NAME.csv.gz` for each table, in order of arrival. A table has the columns
`id`, `label` (empty if it is never known) and, if it has times, `time` and `label_time` in Unix seconds. Under each
name, `tables.json` may have `links`, which maps a column to the kind of entity that it names; `text`, the columns of
free text; and `edges`, a file of `source,target,type`. Every other column is a feature.

Rows arrive 20 a request. A label is sent before the first request that begins at or after its `label_time`, or, in a
table without times, 100 rows after its own. An edge arrives with the later of its ends that are rows.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

REQUEST = 20  # rows
UNTIMED_DELAY = 100  # rows


@dataclass(frozen=True, eq=False)
class Table:
    """A table's rows, and the roles of its columns. Without times of its own, a row's `time` is its position."""

    name: str
    frame: pd.DataFrame
    timed: bool
    links: dict[str, str]
    texts: list[str]
    edges: pd.DataFrame  # `source`, `target`, `type`, and the `row` that each arrives with, in that order

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def features(self) -> list[str]:
        roles = {"id", "label", "time", "label_time", *self.links, *self.texts}
        return [column for column in self.frame if column not in roles]

    @property
    def half(self) -> int:
        """The first row of the second half, at which a request begins."""
        return len(self) // 2 // REQUEST * REQUEST

    @cached_property
    def known_from(self) -> np.ndarray:
        """For each row, the first row that is scored after its label was sent, or the table's length for none."""
        starts = np.arange(0, len(self), REQUEST)
        begin = np.maximum.accumulate(self.frame.time.to_numpy()[starts])
        due = np.searchsorted(begin, self.frame.label_time.fillna(np.inf).to_numpy())
        request = np.maximum(due, np.arange(len(self)) // REQUEST + 1)
        return np.where(self.frame.label.isna(), len(self), np.minimum(request * REQUEST, len(self)))

    @cached_property
    def label_order(self) -> np.ndarray:
        """The rows whose labels are ever sent, in the order of sending."""
        order = np.lexsort((self.frame.label_time, self.known_from))
        return order[self.known_from[order] < len(self)]

    def requests(self, start: int, end: int) -> Iterator[tuple[np.ndarray, slice]]:
        """Yields, for each request in this range of rows, the rows whose labels precede it, and its own rows."""
        sent_at = self.known_from[self.label_order]
        for first in range(start, end, REQUEST):
            low, high = np.searchsorted(sent_at, [first, first + 1])
            yield self.label_order[low:high], slice(first, min(first + REQUEST, end))

    def edges_of(self, rows: slice) -> pd.DataFrame:
        """Returns the source, target and type of the edges that arrive with these rows."""
        low, high = self.edges.row.searchsorted([rows.start, rows.stop])
        return self.edges.iloc[low:high, :3]

    def part(self, start: int, end: int) -> "Table":
        """Returns these rows as a table of their own."""
        edges = self.edges[self.edges.row.between(start, end - 1)]
        frame = self.frame.iloc[start:end].reset_index(drop=True)
        return replace(self, frame=frame, edges=edges.assign(row=edges.row - start))

    def with_labels_of(self, rows: np.ndarray) -> "Table":
        """Returns the table with the labels of only these rows."""
        kept = self.frame.index.isin(rows)
        hidden = {column: self.frame[column].where(kept) for column in ("label", "label_time")}
        return replace(self, frame=self.frame.assign(**hidden))


def read_tables(folder: Path, names: list[str]) -> Iterator[Table]:
    """Yields the named tables, or all of the folder's if there are no names."""
    roles = json.loads((folder / "tables.json").read_text())
    for name in names or roles:
        links, texts = roles[name].get("links", {}), roles[name].get("text", [])
        strings = dict.fromkeys(["id", "label", *links, *texts], str)
        frame = pd.read_csv(folder / f"{name}.csv.gz", dtype=strings, keep_default_na=False, na_values=[""])
        if not (timed := "time" in frame):
            frame = frame.assign(time=frame.index, label_time=frame.index + UNTIMED_DELAY)
        edges = pd.DataFrame(columns=["source", "target", "type"])
        if "edges" in roles[name]:
            edges = pd.read_csv(folder / roles[name]["edges"], dtype=str, keep_default_na=False)
        ids = pd.Index(frame.id)
        edges["row"] = np.maximum(ids.get_indexer(edges.source), ids.get_indexer(edges.target)).clip(0)
        yield Table(name, frame, timed, links, texts, edges.sort_values("row", kind="stable"))
