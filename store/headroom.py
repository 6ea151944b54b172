"""Keeps the last fifth of a Redis server's memory free for checkpoints and deletions.

A script can't read the memory use on every kind of server, and asking before each write would cost a round
trip. So a process asks now and then, and in between it spends only a small share of the room that it saw.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

_USABLE = 0.8  # the share of `maxmemory` that writes may fill
# The share of the free room that one process spends before it asks again. Sixteen processes can therefore write
# at full speed without passing the limit.
_SHARE_PER_PROCESS = 1 / 16
_FRESH_SECONDS = 0.25  # a reading expires, because checkpoints and other programs take memory too


class Headroom:
    """One process's estimate of how much it may still write to one server. `RedisClient` has one per server."""

    def __init__(self, measure: Callable[[], Awaitable[tuple[int, int]]]) -> None:
        """`measure` returns the bytes that the server uses and its limit, which is 0 if it has none."""
        self._measure = measure
        self._measuring = asyncio.Lock()
        self._allowance = 0.0  # bytes that may be written before the next reading
        self._fresh_until = 0.0
        self.in_flight = 0  # bytes of the writes that were allowed, and that a reading may not show yet

    async def allows(self, size: int) -> bool:
        """Return whether a write of this many bytes may be sent, and count it if so."""
        if not self._covers(size):
            async with self._measuring:  # writes that come together share one reading
                if not self._covers(size) and not await self._renew_allowance():
                    return False
        self._allowance -= size
        return True

    def _covers(self, size: int) -> bool:
        return size < self._allowance and time.monotonic() <= self._fresh_until

    async def _renew_allowance(self) -> bool:
        """Read the server's memory use, and return whether there is any room."""
        used, limit = await self._measure()
        room = _USABLE * limit - used - self.in_flight if limit else math.inf
        self._allowance = _SHARE_PER_PROCESS * room
        self._fresh_until = time.monotonic() + _FRESH_SECONDS
        return room > 0
