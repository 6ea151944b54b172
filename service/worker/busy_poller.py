"""Keeps a worker awake between requests that follow each other closely.

A process that has slept takes a while to wake, and then runs on cold caches, which makes a small request
take twice as long. A worker that is asked less often sleeps as usual, and wastes nothing.
"""

import asyncio
import os
from time import monotonic

_SECONDS = 0.0012


class BusyPoller:
    """Entered for each request."""

    def __init__(self) -> None:
        self._until = 0.0  # a request before then follows the last closely
        self._close = self._polling = False

    def __enter__(self) -> None:
        self._close = monotonic() < self._until

    def __exit__(self, *error: object) -> None:
        self._until = monotonic() + _SECONDS
        if self._close and not self._polling:
            self._polling = True
            asyncio.get_running_loop().call_soon(self._poll)

    def _poll(self) -> None:
        """While a callback is due, the event loop looks at its sockets without sleeping."""
        self._polling = monotonic() < self._until
        if self._polling:
            os.sched_yield()  # to any process that wants this core
            asyncio.get_running_loop().call_soon(self._poll)
