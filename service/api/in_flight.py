"""Bounds the memory that unanswered requests take in one API process. Past the bound, requests get 429."""

from ocgl.schema import limits
from ocgl.schema.errors import Refused

_LIMIT_BYTES = 256 * 2**20  # for queries, and again for writes: eight bodies of the largest size
# Past the limit, a graph may still hold its equal share, so that one graph can't shut the others out. Requests may name
# any number of graphs, so twice the limit ends that too.
_SHARE_BYTES = _LIMIT_BYTES // limits.GRAPHS
_OVERHEAD_BYTES = 64 * 2**10  # counted for each request, so that the number of small ones is bounded too


class InFlightBytes:
    """The bytes of the unanswered requests. Queries are counted apart, so that writes can't shut them out."""

    def __init__(self) -> None:
        self.totals = [0, 0]  # of the writes and of the queries
        self.by_graph: dict[tuple[str, bool], int] = {}  # also by whether they are queries


class Reservation:
    """One request's part of `InFlightBytes`, which its handler must release when it is answered.

    Bytes are counted as they arrive and not as they are announced, so a stalled body blocks nobody else.
    """

    def __init__(self, in_flight: InFlightBytes, graph: str, is_query: bool, size: int = 0) -> None:
        self._totals, self._by_graph = in_flight.totals, in_flight.by_graph
        self._is_query, self._key = is_query, (graph, is_query)
        self._size = 0
        self.add(_OVERHEAD_BYTES + size)

    def add(self, size: int) -> None:
        """Count `size` more bytes, or refuse the request if the process already holds too many."""
        total, own = self._totals[self._is_query], self._by_graph.get(self._key, 0)
        if total > _LIMIT_BYTES and (own > _SHARE_BYTES or total > 2 * _LIMIT_BYTES):
            raise Refused("Too many requests are in flight; slow down and try again.", 429)
        self._totals[self._is_query] += size
        self._by_graph[self._key] = own + size
        self._size += size

    def release(self) -> None:
        self._totals[self._is_query] -= self._size
        self._by_graph[self._key] -= self._size
        if not self._by_graph[self._key]:
            del self._by_graph[self._key]
