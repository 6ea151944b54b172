"""Runs a long call into a library on a thread, so that the engine can answer queries meanwhile.

That helps only with a call that releases the interpreter's lock, as those of LightGBM and torch do.
"""

from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
_WAIT_SECONDS = 0.0005  # for the thread, between two chances to answer queries


def started(function: Callable[[], T], name: str) -> Future[T]:
    """Call a function on a new thread, which doesn't keep the process from ending."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, name=name, daemon=True).start()
    return future


def awaited(future: Future[T]) -> Generator[None, None, T]:
    """Wait for a thread's result, and yield meanwhile. How often it yields depends on timing."""
    while wait([future], _WAIT_SECONDS).not_done:
        yield
    return future.result()
