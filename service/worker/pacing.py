"""Makes a graph's background work give way to its queries.

A query that comes during a slice of work waits for the rest of that slice. However short the slices are, work that
never stops delays every query. So while queries are coming, the work rests for most of the time, and most queries
find the worker idle. It still ends, only later.
"""

from asyncio import sleep
from collections.abc import Awaitable, Callable
from time import monotonic

from ocgl.model.counters import WorkCounters
from ocgl.schema.operations import Op

# The rest, as a multiple of the work before it. Only a quarter of the queries then wait, so the median doesn't.
_REST_PER_WORK = 3
_LONGEST_REST = 0.02  # seconds, since a write that comes meanwhile waits for it
_QUERIES_ENDED_SECONDS = 0.25  # after this long without a query, the work goes at full speed again
# Only these count. A client that polls the status is usually waiting for the work itself.
_URGENT_QUERIES = (Op.PREDICT, Op.WHAT_IF)


class Pacer:
    """Decides when one graph's background work rests.

    Args:
        counters: The engine's counters, which show whether it has answered queries.
        writes_wait: Returns whether the log has entries that wait for the work. It then doesn't rest.
    """

    def __init__(self, counters: WorkCounters, writes_wait: Callable[[], Awaitable[bool]]) -> None:
        self._counters, self._writes_wait = counters, writes_wait
        self._queries = 0
        self._looked_at = 0.0  # when `_queries` was counted
        self._queried_at = 0.0  # the latest query is no older than this
        self._resumed_at = 0.0

    async def give_way(self) -> None:
        """Rest, if queries are coming, in proportion to the time since the last call. Call it between two slices."""
        now, queries = monotonic(), sum(map(self._counters.events, _URGENT_QUERIES))
        if queries != self._queries:
            self._queried_at = self._looked_at
        self._queries, self._looked_at = queries, now
        if now - self._queried_at < _QUERIES_ENDED_SECONDS and not await self._writes_wait():
            await sleep(min(_REST_PER_WORK * (now - self._resumed_at), _LONGEST_REST))
        self._resumed_at = monotonic()
