"""The worker's second thread. It renews the leases however long a slice takes, and pulls records."""

import asyncio
import logging
import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from ocgl.schema.archive import FORMAT
from ocgl.schema.errors import Refused
from ocgl.service import memory
from ocgl.service.placement import place
from ocgl.store import leases, mail
from ocgl.store.catalog import Catalog
from ocgl.store.checkpoints import Checkpoints
from ocgl.store.log import Log
from ocgl.store.server import Server

if TYPE_CHECKING:
    from ocgl.service.worker import Worker

log = logging.getLogger(__name__)
T = TypeVar("T")
_GRAPH_BYTES = 512 * 2**20  # what the largest model may need


class Heartbeat:
    def __init__(self, worker: "Worker") -> None:
        self.worker, self.main = worker, asyncio.get_running_loop()
        self.server = Server(worker.server.url)
        self.server.addresses = list(worker.server.addresses)
        self.catalog = Catalog(self.server)
        self.loop, self.woken = asyncio.new_event_loop(), asyncio.Event()
        threading.Thread(target=self.loop.run_forever, name="heartbeat", daemon=True).start()

    def submit(self, work: Coroutine[Any, Any, T]) -> "asyncio.Future[T]":
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.loop))

    def pull(self, graph: str, names: list[bytes]) -> list[bytes]:
        """Blocks the worker's own thread, which is in the middle of a forward pass."""
        return asyncio.run_coroutine_threadsafe(
            Checkpoints(Log(self.server, graph)).pull(names), self.loop
        ).result()

    def wake(self) -> None:
        self.loop.call_soon_threadsafe(self.woken.set)

    async def run(self) -> None:
        while True:
            self.woken.clear()
            with suppress(Refused):  # Redis is away: the leases run out by themselves
                await self._beat()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.woken.wait(), leases.RENEWAL)

    async def _beat(self) -> None:
        worker, me = self.worker, self.worker.mail.name
        # Each by itself, so that one shard's failure doesn't cost the graphs on the others their leases.
        await asyncio.gather(*map(self._renew, list(worker.followers)), return_exceptions=True)
        if worker.leaving:
            await self.catalog.retire(me)
        room = memory.used() + _GRAPH_BYTES < worker.memory
        listed = await self.catalog.workers(None if worker.leaving else me, room)
        running = [name for name in listed if name == me or await mail.listens(self.server, name)]
        born, copies = {}, {}
        for name in await self.catalog.listed():
            first, version, replicas = await Log(self.server, name).fields("born", "format", "replicas")
            if first and int(version) <= FORMAT:
                born[name], copies[name] = first, 1 + int(replicas)
        self.main.call_soon_threadsafe(worker.placed, place(copies, running), born)

    async def _renew(self, name: str) -> None:
        follower, began = self.worker.followers[name], time.monotonic()
        seen = position, _ = follower.position, follower.saved
        reader = self.worker.mail.name
        lease = await leases.renew(
            Log(self.server, name),
            reader,
            follower.born,
            position.offset,
            position.weight,
            follower.caught_up,
        )
        self.main.call_soon_threadsafe(self.worker.renewed, follower, lease, began + leases.LIFETIME, seen)
