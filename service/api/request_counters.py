"""Counts the API's requests, in a memory-mapped table that the processes behind one port share.

Each process writes its own row and reads all rows. So a scrape gets the same totals whichever process answers
it, and a process that is restarted carries on from its row. prometheus-client's own multiprocess mode is not
used, because it takes a lock and a system call for each count.

A row is float64 cells: the process's id, and then for each route a count for each status, a count for each
bucket of the duration histogram, and the sum of the durations.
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
# The histogram's bounds in seconds, from a single prediction to a write's default timeout.
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)
_STATUSES = 600  # a status is its own index
# A route has a cell for each status and each bucket, one for longer requests, and one for the sum of the times.
_CELLS = _STATUSES + len(_BUCKETS) + 2
_ROUTES = 64  # there is room for this many, since the table is made before the routes are known
_ROW = 1 + _ROUTES * _CELLS
# These statuses are shown from a route's first request on, even at 0. Alerts watch them, and Prometheus sees
# no increase in a series that begins at 1.
_ALERTED_STATUSES = (429, 500, 503, 507)


def shared_table(processes: int) -> int:
    """Create the table for this many processes, and return its file descriptor, for them to inherit."""
    with tempfile.TemporaryFile() as file:
        file.truncate(8 * _ROW * processes)
        return os.dup(file.fileno())


class RequestCounters:
    """One API process's view of the table. It is also a Prometheus collector, of the totals of all rows.

    Args:
        routes: The names of the HTTP routes, in the same order in every process.
        ops: The names of the routes that a WebSocket frame may have.
        file: The descriptor of a `shared_table`, or None for a table that only this process has.
        row: This process's row.
    """

    def __init__(self, routes: Iterable[str], ops: Iterable[str], file: int | None, row: int) -> None:
        self.memory = mmap.mmap(-1, 8 * _ROW) if file is None else mmap.mmap(file, 0)
        self.cells = memoryview(self.memory).cast("d")
        self.cells[row * _ROW] = os.getpid()
        self.routes = [*product(["http"], [OTHER, *routes]), *product(["websocket"], [OTHER, *ops])]
        assert len(self.routes) <= _ROUTES
        self.starts = {route: row * _ROW + 1 + place * _CELLS for place, route in enumerate(self.routes)}

    def count(self, transport: str, route: str, status: int, began: float) -> None:
        """Count a request that is being answered now. `began` is the `perf_counter` at its start."""
        seconds, cells = perf_counter() - began, self.cells
        start = self.starts.get((transport, route)) or self.starts[transport, OTHER]
        cells[start + status] += 1
        cells[start + _STATUSES + bisect_left(_BUCKETS, seconds)] += 1
        cells[start + _CELLS - 1] += seconds

    def collect(self) -> Iterator[Metric]:
        """Return the metrics of the routes that have had requests, and of each API process."""
        table, families = np.frombuffer(self.memory).reshape(-1, _ROW), MetricFamilies()
        totals = table[:, 1:].sum(axis=0).reshape(_ROUTES, _CELLS)
        for (transport, route), cells in zip(self.routes, totals, strict=False):
            if cells.any():
                labels = {"transport": transport, "route": route}
                for status in np.union1d(np.flatnonzero(cells[:_STATUSES]), _ALERTED_STATUSES):
                    families.add("requests_total", cells[status], labels | {"status": str(status)})
                families.histogram("request_duration_seconds", _BUCKETS, cells[_STATUSES:].tolist(), labels)
        for row, pid in enumerate(table[:, 0]):
            with suppress(psutil.Error):
                if pid:
                    families.process("api", psutil.Process(int(pid)), {"process": str(row)})
        return families.collect()
