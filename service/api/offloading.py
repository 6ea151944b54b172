"""Keeps the work on large requests away from the API's event loop, which serves every graph."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

# A lock for each graph that has such work. It disappears with its last user.
_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def offloaded(graph: str, is_large: bool, function: Callable[..., T], *args: Any) -> T:
    """Return `function(*args)`, which runs on a thread if the request is large.

    A graph gets one thread at a time, so that its requests can't take them all.
    """
    if not is_large:
        return function(*args)
    async with _locks.setdefault(graph, asyncio.Lock()):
        return await asyncio.to_thread(function, *args)
