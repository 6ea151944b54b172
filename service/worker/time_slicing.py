"""Runs the engine's long computations on the event loop without holding up the queries."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Generator
from typing import TypeVar

from ocgl.service.worker.turns import Turn

T = TypeVar("T")

_SLICE_SECONDS = 0.002  # a longer slice delays the queries, and a shorter one spends more time on switching
_LOOP_TURNS = 4  # a query takes a few turns of the event loop to be read, answered and sent


async def run_in_slices(
    work: Generator[None, None, T], give_way: Callable[[], Awaitable[None]] | None = None
) -> T:
    """Run a generator to its end and return its result. The graph's queries get to run where it yields.

    `give_way` is awaited after each slice, and may give them more time.
    """
    while True:
        with Turn():
            ends_at = time.monotonic() + _SLICE_SECONDS
            try:
                next(work)
                while time.monotonic() < ends_at:
                    next(work)
            except StopIteration as stop:
                return stop.value
        for _ in range(_LOOP_TURNS):
            await asyncio.sleep(0)
        if give_way:
            await give_way()
