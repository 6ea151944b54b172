"""Orders a table's events so that each label is sent when it became known, among the nodes of that time.

Nodes go in batches, and the labels that have become due go between the batches. So a label may be up to a batch
late, but it is never early: it waits until no row that is older than it remains to be sent. In a file that is in
order of time, only the labels that are still outstanding are in memory.
"""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from ocgl.schema import limits
from ocgl.schema.event import Event
from ocgl.schema.labels import Label
from ocgl.schema.operations import Op
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.roles import ColumnRole
from ocgl.streams.tables.table import Table

_BATCHES = 100  # so a label is late by a hundredth of the history at most
_MIN_BATCH_ROWS = 100  # below this, the fixed cost of a request would outweigh that of its rows


def scheduled_events(table: Table, select: Callable[[Chunk], Chunk] = lambda chunk: chunk) -> Iterator[Event]:
    """Yields the events of a checked table's nodes and labels. `select` returns the rows of a chunk to send."""
    if not (table.options.time_column and table.options.label_time_column):
        yield from (table.event(chunk) for chunk in map(select, table.chunks()) if chunk.lines)
        return
    batch_rows = max(_MIN_BATCH_ROWS, table.rows // _BATCHES)
    chunk_starts = np.array([_times(table, chunk).min() for chunk in table.chunks()])
    waiting = _WaitingLabels()
    for chunk, later in zip(map(select, table.chunks()), _earliest_from(chunk_starts)[1:], strict=True):
        earliest = np.minimum(_earliest_from(_times(table, chunk)), later)  # among this row and all below it
        for start in range(0, len(chunk.lines), batch_rows):
            yield from waiting.known_before(earliest[start])
            yield waiting.take_from(table.event(chunk.slice(start, start + batch_rows)))
    yield from waiting.known_before(np.inf)


def _times(table: Table, chunk: Chunk) -> np.ndarray:
    """Returns the rows' times. A row without one arrives now, which is after every label."""
    return np.nan_to_num(table.times(chunk, ColumnRole.TIME), nan=np.inf)


def _earliest_from(times: np.ndarray) -> np.ndarray:
    """Returns for each position the least time from there on, and infinity for the position past the end."""
    return np.minimum.accumulate(np.append(times, np.inf)[::-1])[::-1]


class _WaitingLabels:
    """The labels whose nodes were sent, and whose own time hasn't come yet."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, str, Label]] = []  # time, position in the file, id, label
        self._positions = count()

    def take_from(self, event: Event) -> Event:
        """Keeps the event's labels that have a time, and returns the event without them."""
        labels = list(event.labels)
        for row, time in enumerate(event.label_times):
            if time is not None and (label := labels[row]) is not None:
                heapq.heappush(self._heap, (time, next(self._positions), event.ids[row], label))
                labels[row] = None
        return replace(event, labels=labels, label_times=())

    def known_before(self, time: float) -> Iterator[Event]:
        """Yields the labels that were known before this time, oldest first, and forgets them."""
        heap = self._heap
        while heap and heap[0][0] < time:
            due: list[Any] = []
            while heap and heap[0][0] < time and len(due) < limits.NODES:
                due.append(heapq.heappop(heap))
            times, _, ids, labels = map(list, zip(*due, strict=True))
            yield Event(Op.LABELS, ids, labels=labels, label_times=times)
