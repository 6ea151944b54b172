"""The worker's second thread. It renews the leases however long a slice takes, and pulls records."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import uvloop

from ocgl.schema.archive import FORMAT
from ocgl.schema.errors import Refused
from ocgl.service.process import memory
from ocgl.service.worker.follower import Follower
from ocgl.service.worker.placement import place
from ocgl.store import leases, rpc
from ocgl.store.catalog import Catalog
from ocgl.store.checkpoints import Checkpoints
from ocgl.store.log import GraphLog

if TYPE_CHECKING:
    from ocgl.service.worker.worker import Worker

T = TypeVar("T")
_GRAPH_BYTES = 2**30  # what the largest model may need
_PULL_SECONDS = 10


class Heartbeat:
    """Each lease, the announcement and the placement have a loop of their own, since a shard may hang.

    One pulse wakes them all: most of what an idle process costs is the waking.
    """

    def __init__(self, worker: "Worker") -> None:
        self.worker, self.name, self.main = worker, worker.mail.name, asyncio.get_running_loop()
        self.server, self.puller = worker.server.twin(leases.LIFETIME), worker.server.twin(_PULL_SECONDS)
        self.catalog = Catalog(self.server)
        self.loop, self._woken = uvloop.new_event_loop(), asyncio.Event()
        self._holding: dict[str, asyncio.Task[None]] = {}
        self._graphs: dict[str, list[Any]] = {}  # as last seen
        threading.Thread(target=self.loop.run_forever, name="heartbeat", daemon=True).start()

    def submit(self, work: Coroutine[Any, Any, T]) -> "asyncio.Future[T]":
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.loop))

    def pull(self, graph: str, incarnation: bytes, names: list[bytes], upload: str = "") -> list[bytes]:
        """Blocks the worker's own thread, which is in the middle of a forward pass."""
        store = Checkpoints(GraphLog(self.puller, graph, upload))
        return asyncio.run_coroutine_threadsafe(store.pull(names, incarnation), self.loop).result()

    def wake(self) -> None:
        """Beat now. A lease is taken or released for each follower that has come or gone."""
        self.loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        woken, self._woken = self._woken, asyncio.Event()
        woken.set()
        for name in set(self.worker.followers) - self._holding.keys():
            self._holding[name] = self.loop.create_task(self._hold(name))

    async def run(self) -> None:
        await asyncio.gather(self._pulse(), self._repeat(self._announce), self._repeat(self._place))

    async def leave(self) -> None:
        """Once the worker has no followers."""
        await asyncio.gather(*self._holding.values(), self.catalog.retire(self.name), return_exceptions=True)

    async def _pulse(self) -> None:
        while True:
            await asyncio.sleep(leases.RENEWAL)
            self._wake()

    async def _repeat(self, beat: Callable[[], Awaitable[None]]) -> None:
        while True:
            await self._beat(beat())

    async def _beat(self, work: Awaitable[None]) -> None:
        woken = self._woken
        with suppress(Refused):  # Redis is away: the leases run out by themselves
            await work
        await woken.wait()

    async def _hold(self, name: str) -> None:
        """Renewals and the release are in one loop, so that they never cross."""
        source, followers = GraphLog(self.server, name), self.worker.followers
        while True:
            while follower := followers.get(name):
                await self._beat(self._renew(source, follower))
            with suppress(Refused):
                await leases.release(source, self.name)
            if name not in followers:
                del self._holding[name]
                return

    async def _renew(self, source: GraphLog, follower: Follower) -> None:
        loaded, until = follower.loaded, time.monotonic() + leases.LIFETIME
        position, saved = follower.position, follower.saved
        lease = await leases.renew(
            source, self.name, follower.incarnation, position.offset, position.weight, loaded
        )
        self.main.call_soon_threadsafe(self.worker.renewed, follower, lease, until, (position, saved))

    async def _announce(self) -> None:
        worker = self.worker
        if worker.leaving:
            await self.catalog.retire(self.name)
        else:
            # A lone graph may always grow, however little memory the worker was given.
            room = len(worker.followers) < 2 or memory.used() + _GRAPH_BYTES < worker.memory
            await self.catalog.workers(self.name, room)

    async def _place(self) -> None:
        others = await self.catalog.workers()
        others.pop(self.name, None)
        alive = await asyncio.gather(
            *(rpc.is_subscribed(self.server, o) for o in others), return_exceptions=True
        )
        # A worker whose inbox can't be reached just now keeps its graphs.
        running = [other for other, listens in zip(others, alive, strict=True) if listens]
        if not self.worker.leaving:
            running.append(self.name)
        names = await self.catalog.listed()
        self._graphs = dict(zip(names, await asyncio.gather(*map(self._look_up, names)), strict=True))
        incarnation, copies = {}, {}
        for name, (first_tag, version, replicas) in self._graphs.items():
            if first_tag and int(version) <= FORMAT:
                incarnation[name], copies[name] = first_tag, 1 + int(replicas)
        self.main.call_soon_threadsafe(self.worker.placed, place(copies, running), incarnation)

    async def _look_up(self, name: str) -> list[Any]:
        try:
            return await GraphLog(self.server, name).fields("born", "format", "replicas")
        except Refused:
            return self._graphs.get(name, [None] * 3)
