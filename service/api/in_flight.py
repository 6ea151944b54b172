"""Bounds on what clients can make one API process hold."""

from ocgl.schema.errors import Refused

_IN_FLIGHT = 256 * 2**20  # bytes of requests
_OVERHEAD = 64 * 2**10  # counted for each request


class InFlightBytes:
    """The bytes of the requests in flight. Queries are bounded apart, so that writes can't shut them out."""

    def __init__(self) -> None:
        self.bytes = {"queries": 0, "writes": 0}


class Reservation:
    """One request's part of the load. Bytes count as they arrive, so a stalled body holds no one up."""

    def __init__(self, load: InFlightBytes, query: bool, size: int = 0) -> None:
        self.bytes, self.kind, self.size = load.bytes, "queries" if query else "writes", 0
        self.take(_OVERHEAD + size)

    def take(self, size: int) -> None:
        if self.bytes[self.kind] > _IN_FLIGHT:
            raise Refused("Too many requests are in flight; slow down and try again.", 429)
        self.bytes[self.kind] += size
        self.size += size

    def give_back(self) -> None:
        self.bytes[self.kind] -= self.size
