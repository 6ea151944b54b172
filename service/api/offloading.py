"""Keeps large requests, and floods of smaller ones, from holding up the event loop that serves every graph."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_TURN_BYTES = 2**13  # a body of up to this size is parsed in about the time that serving any request takes

# A lock for each graph that has such work. It disappears with its last user.
_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
_turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()  # likewise, for each queue


async def offloaded(graph: str, is_large: bool, function: Callable[..., T], *args: Any) -> T:
    """Return `function(*args)`, which runs on a thread if the request is large.

    A graph gets one thread at a time, so that its requests can't take them all.
    """
    if not is_large:
        return function(*args)
    async with _locks.setdefault(graph, asyncio.Lock()):
        return await asyncio.to_thread(function, *args)


def parsing_turn(queue: Hashable, size: int) -> AbstractAsyncContextManager[None]:
    """Return the context in which to parse a body of `size` bytes. Those with the same `queue` take turns.

    The event loop serves its sockets between two turns. Otherwise it would parse every body that had arrived
    before it did anything else. In an overload, still more would arrive meanwhile, and each round would take
    longer than the last.
    """
    return _turn(queue) if size > _TURN_BYTES else nullcontext()


@asynccontextmanager
async def _turn(queue: Hashable) -> AsyncIterator[None]:
    async with _turns.setdefault(queue, asyncio.Lock()):
        try:
            yield
        finally:  # a body that is refused has taken its time too
            await asyncio.sleep(0)
