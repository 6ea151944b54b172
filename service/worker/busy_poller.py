"""Keeps a worker from sleeping between requests that follow each other closely.

A process that has slept takes a while to wake and then runs on cold caches, which makes a small request take
twice as long. A worker that gets requests less often sleeps as usual, and wastes no processor time.
"""

import asyncio
import os
from time import monotonic
from typing import ClassVar

# Long enough for a client that sends one request after another to send its next. Longer would waste more time.
_POLL_SECONDS = 0.0012


class BusyPoller:
    """A context manager that a graph's thread enters for each request.

    If a request began within `_POLL_SECONDS` of the end of the one before, the event loop polls for that long after
    it and doesn't sleep. It stops when another graph gets a request, whose thread then needs the interpreter's lock.
    """

    _latest: ClassVar["BusyPoller | None"] = None  # the one that was entered last, on any thread

    def __init__(self) -> None:
        self._deadline = 0.0
        self._followed_closely = False
        self._polling = False

    def __enter__(self) -> None:
        BusyPoller._latest = self
        self._followed_closely = monotonic() < self._deadline

    def __exit__(self, *error: object) -> None:
        self._deadline = monotonic() + _POLL_SECONDS
        if self._followed_closely and not self._polling:
            self._polling = True
            asyncio.get_running_loop().call_soon(self._poll)

    def _poll(self) -> None:
        """Reschedule itself until the deadline. With a callback due, the event loop polls its sockets at once."""
        self._polling = BusyPoller._latest is self and monotonic() < self._deadline
        if self._polling:
            os.sched_yield()  # any other process that wants this core may have it
            asyncio.get_running_loop().call_soon(self._poll)
