"""The worker: starts a thread for each graph that is placed on it, and carries out the commands in its inbox."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from functools import partial
from typing import Any, NamedTuple

import orjson
import torch
import uvloop

from ocgl.model.engine.engine import Engine
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.operations import Op
from ocgl.schema.settings import Settings
from ocgl.service.process import memory
from ocgl.service.process.startup_gate import StartupGate
from ocgl.service.worker.checks import check_learner_options, check_upload
from ocgl.service.worker.follower import Diverged, Follower, FollowerProgress
from ocgl.service.worker.graph_thread import GraphThread
from ocgl.service.worker.heartbeat import Heartbeat
from ocgl.service.worker.metrics import worker_metrics
from ocgl.store.checkpoints import GarbageCollected, Manifest, Replaced
from ocgl.store.client import RedisClient, RedisUnavailable
from ocgl.store.leases import Lease
from ocgl.store.log import GraphLog
from ocgl.store.rpc import Message, RpcChannel

logger = logging.getLogger(__name__)

# A stopping worker goes on serving for at most this long while others load its graphs. It must end before the
# 30 seconds after which the supervisor kills it.
_HANDOVER_SECONDS = 20
_HANDOVER_POLL_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 60  # the pause before a failing graph is loaded again doubles from 1 second up to this
_RELEASE_MEMORY_SECONDS = 0.2  # after a graph's thread has ended, so that its task has let go of the engine
_CAUSE_CHARACTERS = 200  # of an error's text, which users see in a refusal


class _Backoff(NamedTuple):
    """The latest failure to follow a graph, and when to try again."""

    offset: int  # how far the follower got
    seconds: int
    retry_at: float


class Worker:
    """Holds a `GraphThread` for each graph that is placed on this process, and serves the commands in its inbox.

    The heartbeat calls back with renewed leases and with the placement, and the worker starts and drops graphs
    accordingly. All methods run on the main thread, which never computes for long.
    """

    def __init__(
        self,
        server: RedisClient,
        device: torch.device,
        memory_limit: int,
        cache_bytes: int,
        family: str = "",
        gate: StartupGate | None = None,
    ) -> None:
        """Set up a worker. This needs a running event loop.

        Args:
            server: The Redis that holds the graphs.
            device: Where the models run.
            memory_limit: The bytes within which it takes new graphs.
            cache_bytes: The budget for feature caches, which its graphs share equally.
            family: Identifies the `ocgl serve` that started it. Only that service's API gets its metrics.
            gate: Opened once the worker is ready, so that the API of `ocgl serve` begins to take requests.
        """
        self._server = server
        self._device = device
        self._cache_bytes = cache_bytes
        self._family = family
        self._gate = gate

        self.rpc = RpcChannel(server, self._receive)
        self.name = self.rpc.name
        self._followers: dict[str, Follower] = {}
        self._threads: dict[str, GraphThread] = {}
        self._heartbeat = Heartbeat(
            server, self.name, memory_limit, self._followers, self._on_lease, self._on_placement
        )

        self._started = False  # true once the graphs that it found at its start have been loaded
        self._dropped_at_start: set[str] = set()
        self._backoffs: dict[bytes, _Backoff] = {}  # by incarnation
        self._memory_release: asyncio.TimerHandle | None = None
        self._background_tasks: set[asyncio.Future[Any]] = set()

    def is_ready(self) -> bool:
        """Return whether the worker has loaded its graphs and is not handing them over."""
        return self._started and not self._heartbeat.leaving

    async def metrics(self) -> bytes:
        """Return the worker's metrics in Prometheus's text format."""
        return await worker_metrics(self._threads, self._device)

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop` is set, then hand the graphs over to the other workers and return."""
        tasks = [asyncio.create_task(self.rpc.listen()), asyncio.create_task(self._heartbeat.run())]
        stopping = asyncio.ensure_future(stop.wait())
        ended, _ = await asyncio.wait([*tasks, stopping], return_when=asyncio.FIRST_COMPLETED)
        for task in ended:
            task.result()  # raises the error of a task that has crashed
        await self._hand_over()
        for task in tasks:
            task.cancel()

    async def _hand_over(self) -> None:
        """Leave the placement, and serve each graph until its new workers do or the time is up."""
        self._heartbeat.leaving = True
        deadline = time.monotonic() + _HANDOVER_SECONDS
        while any(follower.serving for follower in self._followers.values()) and time.monotonic() < deadline:
            self._heartbeat.beat_now()  # `_on_placement` drops the graphs that no longer need this worker
            await asyncio.sleep(_HANDOVER_POLL_SECONDS)
        for graph in list(self._followers):
            self._drop(graph)
        await self._heartbeat.sign_off()
        await asyncio.gather(*self._background_tasks)  # the graphs' threads among them
        await self.rpc.drain()

    # Starting and dropping followers.

    def _on_placement(self, placement: dict[str, list[str]], incarnations: dict[str, bytes]) -> None:
        """Drop the graphs that have moved to other workers, and follow those that are newly placed here."""
        for graph, follower in list(self._followers.items()):
            if graph in placement and self._has_moved(follower, set(placement[graph])):
                self._drop(graph)

        existing = set(incarnations.values())
        self._backoffs = {key: backoff for key, backoff in self._backoffs.items() if key in existing}
        for graph, workers in placement.items():
            if self.name in workers and graph not in self._followers and not self._heartbeat.leaving:
                backoff = self._backoffs.get(incarnations[graph])
                if backoff is None or backoff.retry_at < time.monotonic():
                    self._follow(graph, incarnations[graph])

        if not self._started and self._has_loaded_graphs():
            self._started = True
            if self._gate:
                self._gate.open()

    def _has_moved(self, follower: Follower, workers: set[str]) -> bool:
        """Return whether a graph belongs on other workers, and need not be served from here until they catch up."""
        if self.name in workers:
            return False
        return not (follower.lease and follower.serving) or follower.lease.answering >= workers

    def _has_loaded_graphs(self) -> bool:
        # A graph that fails again and again must not keep the worker from ever being ready.
        return self.rpc.listening.is_set() and all(
            follower.serving or graph in self._dropped_at_start for graph, follower in self._followers.items()
        )

    def _on_lease(
        self, follower: Follower, lease: Lease | None, valid_until: float, before: FollowerProgress
    ) -> None:
        """Pass a renewed lease to its follower's thread, or drop the follower if its graph is gone."""
        graph = follower.log.name
        if self._followers.get(graph) is not follower:
            return  # it was dropped during the renewal
        if lease is None:
            self._drop(graph)
        else:
            cache_bytes = self._cache_bytes // len(self._followers)
            self._threads[graph].accept_lease(lease, valid_until, before, cache_bytes)

    def _follow(self, graph: str, incarnation: bytes) -> None:
        fetch = partial(self._heartbeat.fetch_records, graph, incarnation)
        engine = Engine(device=self._device, fetch=fetch, cache_bytes=self._cache_bytes)
        thread = self._threads[graph] = GraphThread(self._server, self.name, graph, incarnation, engine)
        self._followers[graph] = thread.follower
        self._run_in_background(self._run_thread(graph, thread))
        self._heartbeat.beat_now()

    async def _run_thread(self, graph: str, thread: GraphThread) -> None:
        """Run a graph's thread until it is stopped or fails. The next placement starts a new one, after any backoff."""
        try:
            await thread.start(self._heartbeat.beat_now)
        except Exception as error:
            if self._threads.get(graph) is thread:  # a thread that was dropped may fail in its last step
                self._on_failure(graph, thread.follower, error)
        self._release_memory_soon()

    def _on_failure(self, graph: str, follower: Follower, error: Exception) -> None:
        """Drop a graph whose follower has failed. Unless a reload is likely to cure that, report it and back off."""
        if isinstance(error, Diverged | RedisUnavailable | Replaced):
            self._reload(graph)
            return
        offset = follower.position.offset
        previous = self._backoffs.get(follower.incarnation)
        repeated = previous is not None and previous.offset >= offset  # it got no further than last time
        seconds = min(2 * previous.seconds, _MAX_BACKOFF_SECONDS) if previous and repeated else 1
        self._backoffs[follower.incarnation] = _Backoff(offset, seconds, time.monotonic() + seconds)
        # The first time, this only means that the lease had lapsed or that the graph was deleted.
        if isinstance(error, GarbageCollected) and not repeated:
            self._reload(graph)
            return
        logger.error("The graph %r can't be followed; trying again in %d s", graph, seconds, exc_info=error)
        cause = f"{type(error).__name__}: {str(error)[:_CAUSE_CHARACTERS]}"
        self._run_in_background(GraphLog(self._server, graph).report_failure(follower.incarnation, cause))
        self._drop(graph)

    def _reload(self, graph: str) -> None:
        """Drop a graph whose engine no longer matches the store. The next placement loads it again."""
        logger.warning("The graph %r is no longer what this worker holds; loading it again", graph)
        self._drop(graph)

    def _drop(self, graph: str) -> None:
        """Stop following a graph, release its lease and free its engine."""
        if self._followers.pop(graph, None):
            if not self._started:
                self._dropped_at_start.add(graph)
            self._threads.pop(graph).stop()
            self._heartbeat.beat_now()

    def _release_memory_soon(self) -> None:
        if self._memory_release:
            self._memory_release.cancel()
        self._memory_release = asyncio.get_running_loop().call_later(
            _RELEASE_MEMORY_SECONDS, memory.release_unused
        )

    def _run_in_background(self, work: Awaitable[Any]) -> None:
        """Run work that no one waits for. Its errors are ignored."""
        task = asyncio.gather(work, return_exceptions=True)
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)

    # Commands.

    def _receive(self, sender: str, messages: list[Message]) -> None:
        for message in messages:
            self._run_in_background(self._handle_command(sender, message))

    async def _handle_command(self, sender: str, message: Message) -> None:
        try:
            status, body = 200, orjson.dumps(await self._run_command(Event.from_bytes(message.body)))
        except Refused as refusal:
            status, body = refusal.answer
        self.rpc.send(sender, Message(message.number, status, "", body))

    async def _run_command(self, command: Event) -> dict[str, Any]:
        """Carry out a request that is for the worker itself and not for an engine, and return its reply."""
        args = command.args
        match command.op:
            case Op.READY:
                return {"ready": self.is_ready()}
            case Op.METRICS if args["family"] == self._family:
                return {"text": (await self.metrics()).decode()}
            case Op.LOOK:
                self._heartbeat.beat_now()
            case Op.DROP:
                # After an import, a worker that already follows the new incarnation keeps it.
                follower = self._followers.get(args["graph"])
                if follower and follower.incarnation.decode() != args.get("unless_born"):
                    self._drop(args["graph"])
            case Op.TRY_IMPORT:
                return await self._try_import(args["graph"], args["upload"], Manifest(**args["manifest"]))
            case Op.CHECK:
                # The first use of a learner imports its module, which would block the event loop.
                return await asyncio.to_thread(check_learner_options, Settings(**args["settings"]))
        return {}

    async def _try_import(self, graph: str, upload: str, manifest: Manifest) -> dict[str, Any]:
        """Load an uploaded export file into a temporary engine, on a thread, and refuse it if that fails."""
        fetch = partial(self._heartbeat.fetch_records, graph, b"", upload=upload)

        async def check() -> dict[str, Any]:
            server = self._server.clone(self._server.timeout)
            engine = Engine(device=self._device, fetch=fetch, cache_bytes=0)
            try:
                return await check_upload(engine, GraphLog(server, graph, upload), manifest)
            finally:
                await server.close()

        try:
            return await asyncio.to_thread(uvloop.run, check())
        finally:
            self._release_memory_soon()
