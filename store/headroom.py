"""Keeps the last fifth of a Redis server's memory for checkpoints and deletions.

A script can't look at the memory on every server, and asking before each write would cost a round trip. So
a process asks now and then, and in between spends only a small part of the room that it saw.
"""

import math
import time
from collections.abc import Awaitable, Callable

_USABLE = 0.8  # of maxmemory
_SHARE = 1 / 16  # of the room, for one process: that many can write at full speed without passing the limit
_FRESH_SECONDS = 0.25  # for which a reading is used, since checkpoints and other programs take memory too


class Headroom:
    """What one process knows of the free memory of one server."""

    def __init__(self, measure: Callable[[], Awaitable[tuple[int, int]]]) -> None:
        """`measure` returns the bytes that the server uses, and its limit or 0."""
        self._measure = measure
        self._allowance = self._fresh_until = 0.0
        self.in_flight = 0  # bytes of the writes that were allowed, and that a reading may not show yet

    async def allows(self, size: int) -> bool:
        """Return whether a write of this many bytes may be sent, and count it if so."""
        if size >= self._allowance or time.monotonic() > self._fresh_until:
            used, limit = await self._measure()
            room = _USABLE * limit - used - self.in_flight if limit else math.inf
            self._allowance, self._fresh_until = _SHARE * room, time.monotonic() + _FRESH_SECONDS
            if room <= 0:
                return False
        self._allowance -= size
        return True
