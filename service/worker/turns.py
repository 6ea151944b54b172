"""Lets the graphs' threads take turns for their short steps, while no long step can keep the others waiting.

Threads that compute at the same time pass the interpreter's lock to and fro at every kernel and system call, which
makes a query several times as dear. So a thread first waits for the one that is computing, but only briefly.
"""

from threading import Lock
from time import monotonic

# A slice of work or a batch of small queries ends within this time. A step that takes longer is not waited for.
_TURN_SECONDS = 0.005


class Turn:
    """A context manager for one step of a graph's work. It must not span an `await`."""

    _lock = Lock()
    _ends_at = 0.0  # when the present turn is no longer waited for

    def __enter__(self) -> None:
        self._has_lock = self._lock.acquire(timeout=max(Turn._ends_at - monotonic(), 0))
        if self._has_lock:
            Turn._ends_at = monotonic() + _TURN_SECONDS

    def __exit__(self, *error: object) -> None:
        if self._has_lock:
            self._lock.release()
