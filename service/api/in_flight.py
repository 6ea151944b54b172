"""Bounds the memory that unanswered requests take in one API process. Past the bound, requests get 429."""

from ocgl.schema.errors import Refused

_LIMIT_BYTES = 256 * 2**20  # for queries, and again for writes: eight bodies of the largest size
_OVERHEAD_BYTES = 64 * 2**10  # counted for each request, so that the number of small ones is bounded too


class InFlightBytes:
    """The bytes of the unanswered requests. Queries are counted apart, so that writes can't shut them out."""

    def __init__(self) -> None:
        self.bytes = {"queries": 0, "writes": 0}


class Reservation:
    """One request's part of `InFlightBytes`, which its handler must release when it is answered.

    Bytes are counted as they arrive and not as they are announced, so a stalled body blocks nobody else.
    """

    def __init__(self, in_flight: InFlightBytes, is_query: bool, size: int = 0) -> None:
        self._totals = in_flight.bytes
        self._kind = "queries" if is_query else "writes"
        self._size = 0
        self.add(_OVERHEAD_BYTES + size)

    def add(self, size: int) -> None:
        """Count `size` more bytes, or refuse the request if the process already holds too many."""
        if self._totals[self._kind] > _LIMIT_BYTES:
            raise Refused("Too many requests are in flight; slow down and try again.", 429)
        self._totals[self._kind] += size
        self._size += size

    def release(self) -> None:
        self._totals[self._kind] -= self._size
