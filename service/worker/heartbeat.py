"""Keeps the worker in touch with Redis from its main thread, however long the graphs' threads compute.

It renews the leases, keeps the worker listed in the catalog, and works out the placement of the graphs. It also
fetches feature records for a graph's thread, which can't use its own event loop in the middle of a forward pass.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from ocgl.schema.archive import FORMAT
from ocgl.schema.errors import Refused
from ocgl.service.process import memory
from ocgl.service.worker.follower import Follower, FollowerProgress
from ocgl.service.worker.placement import place
from ocgl.store import leases, rpc
from ocgl.store.catalog import Catalog
from ocgl.store.checkpoints import Checkpoints
from ocgl.store.client import RedisClient
from ocgl.store.leases import Lease
from ocgl.store.log import INCARNATION, GraphLog

# The free memory that counts as room for another graph: what the largest model may need.
_NEW_GRAPH_BYTES = 2**30
# The timeout for records, which is longer than a lease because a batch of them may be large.
_FETCH_SECONDS = 10


class Heartbeat:
    """Runs on the worker's event loop, and reports to the worker through two callbacks.

    Each lease, the worker's registration and the placement have a task of their own, so that a shard of Redis that
    hangs holds up only its own graphs. One timer wakes them all, because waking is most of what an idle process
    costs. `beat_now` and `fetch_records` may be called from other threads.
    """

    def __init__(
        self,
        server: RedisClient,
        worker_name: str,
        memory_limit: int,
        followers: Mapping[str, Follower],
        on_lease: Callable[[Follower, Lease | None, float, FollowerProgress], None],
        on_placement: Callable[[dict[str, list[str]], dict[str, bytes]], None],
    ) -> None:
        """Set up a heartbeat. This needs a running event loop.

        Args:
            server: The Redis to use. The heartbeat opens its own connections to it.
            worker_name: The name of the worker's inbox, under which it holds its leases.
            memory_limit: The bytes within which the worker takes new graphs.
            followers: The worker's own dict of followers by graph. It is only read here.
            on_lease: Gets a follower, its renewed lease (None if its graph is gone), the time until which that is
                valid, and the follower's progress from before the renewal.
            on_placement: Gets the workers that should follow each graph, and each graph's incarnation.
        """
        self.leaving = False  # the worker sets this when it stops, and is then left out of the placement
        self._name = worker_name
        self._memory_limit = memory_limit
        self._followers = followers
        self._on_lease = on_lease
        self._on_placement = on_placement

        self._server = server.clone(leases.LIFETIME)
        self._record_server = server.clone(_FETCH_SECONDS)
        self._catalog = Catalog(self._server)
        self._lease_tasks: dict[str, asyncio.Task[None]] = {}
        self._graphs: dict[str, list[Any]] = {}  # each graph's incarnation, format and replicas, as last read
        self._next_beat = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    async def run(self) -> None:
        """Beat until cancelled."""
        await asyncio.gather(
            self._run_timer(), self._on_every_beat(self._register), self._on_every_beat(self._place_graphs)
        )

    def beat_now(self) -> None:
        """Beat without waiting for the timer. A new follower gets its lease, and a dropped one's is released."""
        self._loop.call_soon_threadsafe(self._beat)

    def fetch_records(
        self, graph: str, incarnation: bytes, names: list[bytes], upload: str = ""
    ) -> list[bytes]:
        """Return feature records from the store, blocking the calling thread until they come."""
        checkpoints = Checkpoints(GraphLog(self._record_server, graph, upload))
        return asyncio.run_coroutine_threadsafe(
            checkpoints.fetch_records(names, incarnation), self._loop
        ).result()

    async def sign_off(self) -> None:
        """Wait until the leases are released and the worker is out of the catalog. It must have no followers."""
        unregistering = self._catalog.unregister_worker(self._name)
        await asyncio.gather(*self._lease_tasks.values(), unregistering, return_exceptions=True)

    async def _run_timer(self) -> None:
        while True:
            await asyncio.sleep(leases.RENEWAL)
            self._beat()

    def _beat(self) -> None:
        """Wake every task that waits for the next beat, and start a lease task for each new follower."""
        this_beat, self._next_beat = self._next_beat, asyncio.Event()
        this_beat.set()
        for graph in set(self._followers) - self._lease_tasks.keys():
            self._lease_tasks[graph] = self._loop.create_task(self._hold_lease(graph))

    async def _on_every_beat(self, work: Callable[[], Awaitable[None]]) -> None:
        while True:
            await self._run_until_next_beat(work())

    async def _run_until_next_beat(self, work: Awaitable[None]) -> None:
        """Do the work, and then wait for the next beat unless one has come in the meantime."""
        next_beat = self._next_beat
        with suppress(Refused):  # while Redis is not available, the leases expire by themselves
            await work
        await next_beat.wait()

    async def _hold_lease(self, graph: str) -> None:
        """Renew a graph's lease while it has a follower, and then release it.

        One task does both, so a release can never overtake a renewal, even if the graph is at once followed again.
        """
        log = GraphLog(self._server, graph)
        while True:
            while follower := self._followers.get(graph):
                await self._run_until_next_beat(self._renew(log, follower))
            with suppress(Refused):
                await leases.release(log, self._name)
            if graph not in self._followers:
                del self._lease_tasks[graph]
                return

    async def _renew(self, log: GraphLog, follower: Follower) -> None:
        # Counted from before the request, the lease ends here no later than it does in Redis.
        valid_until = time.monotonic() + leases.LIFETIME
        progress = follower.progress()
        applied = progress.applied
        lease = await leases.renew(
            log, self._name, follower.incarnation, applied.offset, applied.weight, progress.loaded
        )
        self._on_lease(follower, lease, valid_until, progress)

    async def _register(self) -> None:
        """Renew the worker's entry in the catalog, which tells the API whether it has room for another graph."""
        if self.leaving:
            await self._catalog.unregister_worker(self._name)
        else:
            # A worker's only graph may always grow, however little memory the worker was given.
            has_room = len(self._followers) < 2 or memory.used() + _NEW_GRAPH_BYTES < self._memory_limit
            await self._catalog.register_worker(self._name, has_room)

    async def _place_graphs(self) -> None:
        """Work out which workers should follow each graph, and tell the worker."""
        workers = await self._running_workers()
        names = await self._catalog.listed()
        self._graphs = dict(zip(names, await asyncio.gather(*map(self._look_up, names)), strict=True))
        incarnations, copies = {}, {}
        for graph, (incarnation, stored_format, replicas) in self._graphs.items():
            if incarnation and int(stored_format) <= FORMAT:  # a later version's graph is left to its workers
                incarnations[graph] = incarnation
                copies[graph] = 1 + int(replicas)
        self._on_placement(place(copies, workers), incarnations)

    async def _running_workers(self) -> list[str]:
        """Return the listed workers without those that are known to have died, and without this one if it leaves."""
        others = [name for name in await self._catalog.workers() if name != self._name]
        checks = (rpc.is_subscribed(self._server, name) for name in others)
        subscribed = await asyncio.gather(*checks, return_exceptions=True)
        # An error counts as true here: a worker whose inbox can't be reached just now keeps its graphs.
        running = [name for name, alive in zip(others, subscribed, strict=True) if alive]
        return running if self.leaving else [*running, self._name]

    async def _look_up(self, graph: str) -> list[Any]:
        """Return a graph's incarnation, format and replicas, or the last known ones if its shard doesn't answer."""
        try:
            return await GraphLog(self._server, graph).fields(INCARNATION, "format", "replicas")
        except Refused:
            return self._graphs.get(graph, [None] * 3)
