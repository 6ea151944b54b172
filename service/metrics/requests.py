"""Counts the API's requests, in a table that the processes behind one port share.

Each process writes its own row and reads all, so a scrape gets the same totals whichever of them answers,
and one that is started again carries on from its row. prometheus-client's own multiprocess mode takes a
lock and a system call for each count.
"""

import mmap
import os
import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import product
from time import perf_counter

import numpy as np
import psutil
from prometheus_client.core import Metric

from ocgl.service.metrics.families import MetricFamilies

OTHER = "other"  # a request that matched no route, or was refused before it could
SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)
_STATUSES = 600  # a route's cells are a count for each status, one for each bucket, and the sum of seconds
_CELLS = _STATUSES + len(SECONDS) + 2
_ROUTES = 64
_ROW = 1 + _ROUTES * _CELLS  # the process's id comes first
# Shown from a route's first request on: Prometheus sees no increase in a series that begins at 1.
_WATCHED = (429, 500, 503, 507)


def shared_table(processes: int) -> int:
    """The descriptor of a file without a name, for child processes to inherit."""
    with tempfile.TemporaryFile() as file:
        file.truncate(8 * _ROW * processes)
        return os.dup(file.fileno())


class RequestCounters:
    def __init__(self, routes: Iterable[str], ops: Iterable[str], file: int | None, row: int) -> None:
        """`ops` are the WebSocket's routes. `file` is the descriptor of a `shared_table`."""
        self.memory = mmap.mmap(-1, 8 * _ROW) if file is None else mmap.mmap(file, 0)
        self.cells = memoryview(self.memory).cast("d")
        self.cells[row * _ROW] = os.getpid()
        self.routes = [*product(["http"], [OTHER, *routes]), *product(["websocket"], [OTHER, *ops])]
        assert len(self.routes) <= _ROUTES
        self.starts = {route: row * _ROW + 1 + place * _CELLS for place, route in enumerate(self.routes)}

    def count(self, transport: str, route: str, status: int, began: float) -> None:
        seconds, cells = perf_counter() - began, self.cells
        start = self.starts.get((transport, route)) or self.starts[transport, OTHER]
        cells[start + status] += 1
        cells[start + _STATUSES + bisect_left(SECONDS, seconds)] += 1
        cells[start + _CELLS - 1] += seconds

    def collect(self) -> Iterator[Metric]:
        table, families = np.frombuffer(self.memory).reshape(-1, _ROW), MetricFamilies()
        totals = table[:, 1:].sum(axis=0).reshape(_ROUTES, _CELLS)
        for (transport, route), cells in zip(self.routes, totals, strict=False):
            if cells.any():
                labels = {"transport": transport, "route": route}
                for status in np.union1d(np.flatnonzero(cells[:_STATUSES]), _WATCHED):
                    families.add("requests_total", cells[status], labels | {"status": str(status)})
                families.histogram("request_duration_seconds", SECONDS, cells[_STATUSES:].tolist(), labels)
        for row, pid in enumerate(table[:, 0]):
            with suppress(psutil.Error):
                if pid:
                    families.process("api", psutil.Process(int(pid)), {"process": str(row)})
        return families.collect()
