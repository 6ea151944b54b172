"""The worker: follows the graphs placed on it, and answers their queries."""

import asyncio
import gc
import logging
import signal
import socket
import time
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import orjson
import torch

from ocgl.model.engine.engine import Engine
from ocgl.model.engine.warm_up import warm_up
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.settings import Settings
from ocgl.service.access import Access
from ocgl.service.metrics.worker import worker_metrics
from ocgl.service.process.memory import cap, give_back
from ocgl.service.process.startup_gate import StartupGate
from ocgl.service.worker.busy_poller import BusyPoller
from ocgl.service.worker.checks import checked_options, try_loading
from ocgl.service.worker.follower import Diverged, Follower, Position
from ocgl.service.worker.health_port import open_port
from ocgl.service.worker.heartbeat import Heartbeat
from ocgl.store.checkpoints import GarbageCollected, Manifest, Replaced
from ocgl.store.client import RedisClient, RedisUnavailable
from ocgl.store.leases import Lease
from ocgl.store.log import GraphLog
from ocgl.store.preflight import Vet
from ocgl.store.rpc import NOT_MINE, Message, RpcChannel

log = logging.getLogger(__name__)
_HANDOVER = 20  # seconds that a stopping worker goes on serving while others load its graphs
_RETRY = 60  # the most seconds before a graph that could not be followed is tried again
_ONE_PASS = 2**16  # bytes of queries that share a forward pass, beyond the first


class _Failure(NamedTuple):
    offset: int
    pause: int
    retry_at: float


class Worker:
    def __init__(self, server: RedisClient, device: torch.device, memory: int, cache_bytes: int) -> None:
        self.server, self.device, self.memory, self.cache_bytes = server, device, memory, cache_bytes
        self.mail = RpcChannel(server, self._receive)
        self.busy_poller = BusyPoller()
        self.followers: dict[str, Follower] = {}
        self.heartbeat = Heartbeat(self)
        self.ready = self.leaving = False
        self.family = ""  # under `ocgl serve`, whose API shows this worker's metrics
        self.gate: StartupGate | None = None  # likewise: it opens once this worker is ready
        self._tried: set[str] = set()  # the graphs whose first load didn't end in serving them
        self._failed: dict[bytes, _Failure] = {}
        self._collecting: asyncio.TimerHandle | None = None
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._chores: set[asyncio.Future[Any]] = set()

    async def run(self, stop: asyncio.Event) -> None:
        working: list[asyncio.Future[Any]] = [asyncio.create_task(self.mail.listen())]
        working.append(self.heartbeat.submit(self.heartbeat.run()))
        stopping = asyncio.ensure_future(stop.wait())
        for ended in (await asyncio.wait([*working, stopping], return_when="FIRST_COMPLETED"))[0]:
            ended.result()
        self.leaving, deadline = True, time.monotonic() + _HANDOVER
        while any(follower.serving for follower in self.followers.values()) and time.monotonic() < deadline:
            self.heartbeat.wake()  # `placed` drops each graph once its new workers answer, if it has any
            await asyncio.sleep(0.1)
        for name in list(self.followers):
            self._drop(name)
        await self.heartbeat.submit(self.heartbeat.leave())
        await self.mail.sent()
        for task in working:
            task.cancel()

    def placed(self, placement: dict[str, list[str]], incarnation: dict[str, bytes]) -> None:
        me, now = self.mail.name, time.monotonic()
        for name, follower in list(self.followers.items()):
            # A graph that has moved is served from here until its new workers have caught up.
            wanted, lease = set(placement.get(name, [me])), follower.lease
            if me not in wanted and (not (lease and follower.serving) or lease.answering >= wanted):
                self._drop(name)
        self._failed = {first: self._failed[first] for first in incarnation.values() if first in self._failed}
        for name, workers in placement.items():
            due = incarnation[name] not in self._failed or self._failed[incarnation[name]].retry_at < now
            if me in workers and name not in self.followers and due and not self.leaving:
                self._follow(name, incarnation[name])
        for follower in self.followers.values():
            follower.engine.models.budget(self.cache_bytes // len(self.followers))
        # A graph that fails again and again must not keep the worker from ever being ready.
        loaded = (follower.serving or name in self._tried for name, follower in self.followers.items())
        if not self.ready and self.mail.listening.is_set() and all(loaded):
            self.ready = True
            if self.gate:
                self.gate.open()

    def renewed(
        self, follower: Follower, lease: Lease | None, until: float, seen: tuple[Position, Position]
    ) -> None:
        name = follower.log.name
        if self.followers.get(name) is not follower:
            return
        if lease is None:
            self._drop(name)
            return
        try:
            follower.renewed(lease, until, seen)
        except Diverged:
            self._reload(name)

    def _follow(self, name: str, incarnation: bytes) -> None:
        engine = Engine(
            device=self.device,
            fetch=partial(self.heartbeat.pull, name, incarnation),
            cache_bytes=self.cache_bytes,
        )
        follower = Follower(GraphLog(self.server, name), incarnation, engine, self.mail, self.busy_poller)
        self.followers[name] = follower
        self._tasks[name] = asyncio.create_task(self._run_follower(name, follower))
        self.heartbeat.wake()

    async def _run_follower(self, name: str, follower: Follower) -> None:
        try:
            await follower.run(self.heartbeat.wake)
        except (Diverged, RedisUnavailable, Replaced):
            self._reload(name)
        except Exception as error:
            last, offset = self._failed.get(follower.incarnation), follower.position.offset
            again = last is not None and last.offset >= offset
            pause = min(2 * last.pause, _RETRY) if last and again else 1
            self._failed[follower.incarnation] = _Failure(offset, pause, time.monotonic() + pause)
            if (
                isinstance(error, GarbageCollected) and not again
            ):  # the lease had lapsed, or the graph is deleted
                self._reload(name)
                return
            log.exception("The graph %r can't be followed; trying again in %d s", name, pause)
            cause = f"{type(error).__name__}: {str(error)[:200]}"
            self._chore(follower.log.report_failure(follower.incarnation, cause))
            self._drop(name)

    def _reload(self, name: str) -> None:
        log.warning("The graph %r is no longer what this worker holds; loading it again", name)
        self._drop(name)

    def _drop(self, name: str) -> None:
        if self.followers.pop(name, None):
            if not self.ready:
                self._tried.add(name)
            self._tasks.pop(name).cancel()
            self.heartbeat.wake()
            self._collect_soon()

    def _collect_soon(self) -> None:
        """Free the memory of an engine that is no longer used."""
        if self._collecting:
            self._collecting.cancel()
        self._collecting = asyncio.get_running_loop().call_later(0.2, give_back)

    def _chore(self, work: Any) -> None:
        self._chores.add(chore := asyncio.gather(work, return_exceptions=True))
        chore.add_done_callback(self._chores.discard)

    def _receive(self, sender: str, messages: list[Message]) -> None:
        passes, size = defaultdict(list), 0
        for message in messages:
            if message.graph:
                passes[message.graph, size // _ONE_PASS].append(message)
                size += len(message.body)
            else:
                self._chore(self._handle_command(sender, message))
        for (name, _), asked in passes.items():
            with self.busy_poller:
                for message, reply in zip(asked, self._answer(name, asked), strict=True):
                    self._reply(sender, message, reply)

    def _answer(self, name: str, messages: list[Message]) -> list[Any]:
        follower = self.followers.get(name)
        if not (follower and follower.serving):
            return [Refused("", NOT_MINE)] * len(messages)
        try:
            return follower.engine.answer([Event.from_bytes(message.body) for message in messages])
        except Replaced:
            return [Refused("", NOT_MINE)] * len(messages)
        except ConnectionError:
            cause = "The store didn't return the nodes' features; try again shortly."
        except Exception as error:
            if len(messages) > 1:  # keep one query's fault from the others
                return [reply for message in messages for reply in self._answer(name, [message])]
            log.exception("A query of %r failed", name)
            cause = f"The learner failed on this query ({type(error).__name__}); see the worker's log."
        return [Refused(cause, 503)] * len(messages)

    def _reply(self, to: str, message: Message, reply: dict[str, Any] | Refused) -> None:
        status, body = reply.answer if isinstance(reply, Refused) else (200, orjson.dumps(reply))
        self.mail.send(to, Message(message.number, status, "", body))

    async def _try_import(
        self, graph: str, upload: str, manifest: dict[str, Any]
    ) -> dict[str, Any] | Refused:
        fetch = partial(self.heartbeat.pull, graph, b"", upload=upload)
        engine = Engine(device=self.device, fetch=fetch, cache_bytes=0)
        try:
            return await try_loading(engine, GraphLog(self.server, graph, upload), Manifest(**manifest))
        finally:
            self._collect_soon()

    async def _handle_command(self, sender: str, message: Message) -> None:
        """A request that is for the worker itself, not for one of its graphs."""
        request = Event.from_bytes(message.body)
        reply: dict[str, Any] | Refused = {}
        match request.op:
            case "ready":
                reply = {"ready": self.ready and not self.leaving}
            case "metrics" if request.args["family"] == self.family:
                reply = {"text": (await worker_metrics(self)).decode()}
            case "look":
                self.heartbeat.wake()
            case "drop":
                follower = self.followers.get(request.args["graph"])
                if follower and follower.incarnation.decode() != request.args.get("unless_born"):
                    self._drop(request.args["graph"])
            case "try-import":
                reply = await self._try_import(**request.args)
            case "check":
                reply = await asyncio.to_thread(checked_options, Settings(**request.args["settings"]))
        self._reply(sender, message, reply)


async def run_worker(
    url: str,
    device: torch.device,
    memory: int,
    cache_bytes: int,
    vet: Vet,
    family: str,
    gate: StartupGate | None,
    metrics: tuple[socket.socket, Access] | None,
) -> None:
    server, stop = RedisClient(url), asyncio.Event()
    await vet(server)
    warm_up(device)
    gc.collect()
    gc.freeze()
    if device.type == "cpu":  # CUDA maps far more than it uses
        cap()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    worker = Worker(server, device, memory, cache_bytes)
    log.info("The worker %s is running on %s", worker.mail.name, device)
    worker.family, worker.gate = family, gate
    if metrics:
        await open_port(worker, *metrics)
    await worker.run(stop)
