"""The worker: follows the graphs placed on it, and answers their queries."""

import asyncio
import gc
import logging
import signal
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Any

import orjson
import torch

from ocgl.model.engine import Engine
from ocgl.model.learners import learner_class, learner_options
from ocgl.model.rehearsal import rehearse
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.settings import Settings
from ocgl.service.follower import Diverged, Follower, Position
from ocgl.service.heartbeat import Heartbeat
from ocgl.store import leases
from ocgl.store.catalog import Catalog
from ocgl.store.leases import Lease
from ocgl.store.log import Log
from ocgl.store.mail import NOT_MINE, Letter, Mail
from ocgl.store.server import Server
from ocgl.store.vetting import vet

log = logging.getLogger(__name__)
_HANDOVER = 20  # seconds that a stopping worker goes on serving while others load its graphs
_RETRY = 60  # seconds before a graph that could not be followed is tried again


class Worker:
    def __init__(self, server: Server, device: torch.device, memory: int, cache_bytes: int) -> None:
        self.server, self.device, self.memory, self.cache_bytes = server, device, memory, cache_bytes
        self.mail = Mail(server, self._receive)
        self.followers: dict[str, Follower] = {}
        self.heartbeat = Heartbeat(self)
        self.ready = self.leaving = False
        self._failed: dict[bytes, float] = {}  # when to try each failed graph again
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._chores: set[asyncio.Future[Any]] = set()

    async def run(self, stop: asyncio.Event) -> None:
        listening = asyncio.create_task(self.mail.listen())
        await self.mail.listening.wait()
        beating = self.heartbeat.submit(self.heartbeat.run())
        stopping = asyncio.ensure_future(stop.wait())
        for ended in (await asyncio.wait([listening, beating, stopping], return_when="FIRST_COMPLETED"))[0]:
            ended.result()
        self.leaving, deadline = True, time.monotonic() + _HANDOVER
        with suppress(Refused):
            others = set(await Catalog(self.server).workers()) - {self.mail.name}
            while others and self.followers and time.monotonic() < deadline:
                self.heartbeat.wake()
                await asyncio.sleep(0.1)
            beating.cancel()
            for name in list(self.followers):
                self._drop(name)
            await Catalog(self.server).retire(self.mail.name)
            await asyncio.gather(*self._chores, self.mail.sent(), return_exceptions=True)
        listening.cancel()

    def placed(self, placement: dict[str, list[str]], born: dict[str, bytes]) -> None:
        me = self.mail.name
        for name, follower in list(self.followers.items()):
            wanted, holders = placement.get(name), follower.lease.holders if follower.lease else {}
            # A graph that has moved is served from here until its new workers have caught up.
            if (
                wanted is not None
                and me not in wanted
                and (not follower.serving or holders.keys() >= set(wanted))
            ):
                self._drop(name)
        for name, workers in placement.items():
            if (
                me in workers
                and name not in self.followers
                and self._failed.get(born[name], 0) < time.monotonic()
            ):
                self._follow(name, born[name])
        for follower in self.followers.values():
            follower.engine.models.budget(self.cache_bytes // len(self.followers))
        self.ready |= all(follower.serving for follower in self.followers.values())

    def renewed(
        self, follower: Follower, lease: Lease | None, until: float, seen: tuple[Position, Position]
    ) -> None:
        name = follower.log.name
        if self.followers.get(name) is not follower:
            if name not in self.followers:
                self._release(name)  # this renewal crossed with the release
        elif lease is None:
            self._drop(name)
        else:
            try:
                follower.renewed(lease, until, seen)
            except Diverged:
                self._reload(name)

    def _follow(self, name: str, born: bytes) -> None:
        engine = Engine(
            device=self.device, fetch=partial(self.heartbeat.pull, name), cache_bytes=self.cache_bytes
        )
        self.followers[name] = follower = Follower(Log(self.server, name), born, engine, self.mail)
        self._tasks[name] = asyncio.create_task(self._run_follower(name, follower))
        self.heartbeat.wake()

    async def _run_follower(self, name: str, follower: Follower) -> None:
        try:
            await follower.run(self.heartbeat.wake)
        except (Diverged, ConnectionError):
            self._reload(name)
        except Exception:
            log.exception("The graph %r can't be followed; trying again in %d s", name, _RETRY)
            self._failed[follower.born] = time.monotonic() + _RETRY
            self._drop(name)

    def _reload(self, name: str) -> None:
        log.warning("The graph %r is no longer what this worker holds; loading it again", name)
        self._drop(name)

    def _drop(self, name: str) -> None:
        if self.followers.pop(name, None):
            self._tasks.pop(name).cancel()
            self._release(name)
            asyncio.get_running_loop().call_later(0.1, gc.collect)  # an engine refers to itself

    def _release(self, name: str) -> None:
        self._chore(leases.release(Log(self.server, name), self.mail.name))

    def _chore(self, work: Any) -> None:
        self._chores.add(chore := asyncio.gather(work, return_exceptions=True))
        chore.add_done_callback(self._chores.discard)

    def _receive(self, sender: str, letters: list[Letter]) -> None:
        by_graph = defaultdict(list)
        for letter in letters:
            by_graph[letter.graph].append(letter)
        for letter in by_graph.pop("", ()):
            self._chore(self._errand(sender, letter))
        for name, asked in by_graph.items():
            for letter, reply in zip(asked, self._answer(name, asked), strict=True):
                self._reply(sender, letter, reply)

    def _answer(self, name: str, letters: list[Letter]) -> list[Any]:
        follower = self.followers.get(name)
        if not (follower and follower.serving):
            return [Refused("", NOT_MINE)] * len(letters)
        try:
            return follower.engine.answer([Event.from_bytes(letter.body) for letter in letters])
        except ConnectionError:
            return [Refused("The store didn't return the nodes' features; try again shortly.", 503)] * len(
                letters
            )
        except Exception as error:
            if len(letters) > 1:  # keep one query's fault from the others
                return [reply for letter in letters for reply in self._answer(name, [letter])]
            log.exception("A query of %r failed", name)
            return [
                Refused(
                    f"The learner failed on this query ({type(error).__name__}); see the worker's log.", 503
                )
            ]

    def _reply(self, to: str, letter: Letter, reply: dict[str, Any] | Refused) -> None:
        status, body = (
            (reply.status, {"detail": reply.detail}) if isinstance(reply, Refused) else (200, reply)
        )
        self.mail.send(to, Letter(letter.number, status, "", orjson.dumps(body)))

    async def _errand(self, sender: str, letter: Letter) -> None:
        """A request that is for the worker itself, not for one of its graphs."""
        request = Event.from_bytes(letter.body)
        reply: dict[str, Any] | Refused = {}
        match request.op:
            case "ready":
                reply = {"ready": self.ready and not self.leaving}
            case "look":
                self.heartbeat.wake()
            case "drop":
                self._drop(request.args["graph"])
            case "check":
                reply = await asyncio.to_thread(_checked_options, Settings(**request.args["settings"]))
        self._reply(sender, letter, reply)


def _checked_options(settings: Settings) -> dict[str, Any] | Refused:
    """In a thread, since the first use of a learner imports it."""
    try:
        options = learner_options(learner_class(settings.learner), settings)
    except Refused as refusal:
        return refusal
    return {"options": options.model_dump(mode="json", exclude_defaults=True)}


async def run_worker(
    url: str, device: torch.device, memory: int, cache_bytes: int, accept_data_loss: bool
) -> None:
    server, stop = Server(url), asyncio.Event()
    await vet(server, accept_data_loss)
    rehearse(device)
    gc.collect()
    gc.freeze()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    log.info("The worker is running on %s", device)
    await Worker(server, device, memory, cache_bytes).run(stop)
