"""What users do with graphs, whichever protocol they came by."""

import asyncio
import math
import time
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import orjson

from ocgl.schema.errors import Refused
from ocgl.schema.event import SAVING, Event
from ocgl.schema.labels import class_name
from ocgl.schema.settings import Settings
from ocgl.schema.shape import Shape, TooManyClasses, admit
from ocgl.service.exchange import NO_WORKER, Answer, Exchange, Waiter, no_graph, unpacked
from ocgl.store import transfer
from ocgl.store.log import Behind, Log, StoredShape
from ocgl.store.server import Server

QUERIES = ("predict", "what-if")
WRITE_SECONDS = 30.0
_CREATING = ("nodes", "labels", "edges", "settings")
_TRIES = 50
_SHED = 0.25  # seconds after a 429 in which further writes get one without being read


@dataclass(frozen=True)
class Stored:
    """A write that is on disk."""

    event: Event
    offset: int
    waiter: Waiter


def _model_size(shape: Shape) -> int:
    """In coarse steps. Without it, many graphs could be made while empty and then all be filled."""
    return bool(shape.layout.width) + shape.layout.width * len(shape.classes) // 2**20


class Graphs:
    def __init__(self, server: Server, backlog: int, wait_replicas: int) -> None:
        self.server, self.backlog, self.wait_replicas = server, backlog, wait_replicas
        self.exchange = Exchange(server)
        self._known: dict[str, tuple[Log, Shape, str]] = {}  # a guess at each shape; the append checks it
        self._behind: dict[str, float] = {}  # until when

    def shed(self, graph: str) -> None:
        """Parsing all the writes of an overload, only to refuse them, would starve the queries."""
        if graph in self._behind:
            if time.monotonic() < self._behind[graph]:
                raise Behind
            del self._behind[graph]

    async def perform(
        self, graph: str, event: Event, wait: bool = True, timeout: float | None = None
    ) -> Answer:
        return await (await self.begin(graph, event, wait, timeout))

    async def begin(
        self, graph: str, event: Event, wait: bool, timeout: float | None
    ) -> Coroutine[Any, Any, Answer]:
        """Returns once a write is stored, with the wait for its answer."""
        if event.op in QUERIES:
            return self.exchange.ask(graph, event)
        if timeout is None:
            timeout = math.inf if event.op == "flush" else WRITE_SECONDS
        return self._answer(await self._store(graph, event, timeout), wait and timeout > 0)

    async def _answer(self, stored: Stored, wait: bool = True) -> Answer:
        try:
            answer = await stored.waiter.done if wait else None
        finally:
            self.exchange.forget(stored.waiter)
        if answer is None:
            return 202, orjson.dumps(
                {"offset": stored.offset} | ({"predictions": None} if stored.event.op == "nodes" else {})
            )
        return 202 if answer[1].endswith(b'"predictions":null}') else 200, answer[1]

    async def _store(
        self,
        graph: str,
        event: Event,
        timeout: float,
        settle: Callable[[Shape | None], Awaitable[Settings]] | None = None,
    ) -> Stored:
        """Admit and append. `settle` gives the settings that the entry brings, from the shape that it meets."""
        waiter = self.exchange.expect(graph, timeout, query=False)
        tag = f"{self.exchange.mail.name} {waiter.number}".encode()
        try:
            for attempt in range(_TRIES):
                guessed = attempt == 0 and graph in self._known and not settle
                known = self._known[graph] if guessed else await self._read(graph)
                try:
                    result = await self._append(graph, known, event, tag, settle)
                except Behind:
                    self._behind[graph] = time.monotonic() + _SHED
                    raise
                except Refused as refusal:
                    if guessed and refusal.status == 422:
                        continue  # the guess may be of a graph that has been deleted since
                    raise
                if result:
                    waiter.offset, waiter.needed = result[0], set(result[1])
                    waiter.saving = event.op in SAVING
                    waiter.settle()
                    return Stored(event, result[0], waiter)
            raise Refused("The graph's classes or features are changing too fast; try again.", 429)
        except BaseException:
            self.exchange.forget(waiter)
            raise

    async def _read(self, graph: str) -> tuple[Log, Shape, str] | None:
        log = Log(self.server, graph)
        if found := await log.read_shape():
            self._known[graph] = log, *found
        else:
            self._known.pop(graph, None)
        return self._known.get(graph)

    async def _append(
        self,
        graph: str,
        known: tuple[Log, Shape, str] | None,
        event: Event,
        tag: bytes,
        settle: Callable[[Shape | None], Awaitable[Settings]] | None,
    ) -> Any:
        if not known and event.op not in _CREATING:
            raise no_graph(graph)
        log, shape, digest = known or (Log(self.server, graph), Shape(), "")
        if settle or not known:
            settings = await settle(shape if known else None) if settle else shape.settings
            event = replace(event, args=event.args | {"settings": settings.model_dump()})
        head = None
        try:
            new = admit(shape, event)
        except TooManyClasses:
            if not known:
                raise
            status = unpacked(await self.exchange.ask(graph, Event("status")))
            new = admit(replace(shape, classes=frozenset(map(class_name, status["classes"]))), event)
            head = status["applied"]  # these are the classes only if nothing has been written since
        if not known:
            await self._make_room(graph)
        elif new is not shape and _model_size(new) > _model_size(shape):
            await self._check_room()
        stored = None if new is shape else StoredShape(new)
        result = await log.append(
            event,
            tag,
            expected=digest,
            shape=stored,
            head=head,
            backlog=self.backlog,
            wait_for=self.wait_replicas,
        )
        if result and stored:
            self._known[graph] = log, new, stored.digest
        if result and not result[1]:
            with suppress(Refused):  # the write is stored all the same
                await self.exchange.announce(graph)
        return result

    async def _check_room(self) -> None:
        workers = await self.exchange.catalog.workers()
        if workers and not any(workers.values()):
            raise Refused(
                "No worker has the memory for another model of this size; delete a graph, or add a worker.",
                507,
            )

    async def _make_room(self, graph: str) -> None:
        await self._check_room()
        await self.exchange.catalog.enlist(graph, wait_for=self.wait_replicas)

    async def _checked(self, settings: Settings) -> Settings:
        """Only a worker knows the learners. It also drops the options that are at their defaults."""
        if settings.learner == Settings().learner and not settings.options:
            return settings
        for worker in await self.exchange.catalog.workers():
            if reply := await self.exchange.errand(
                worker, Event("check", args={"settings": settings.model_dump()}), 30
            ):
                return settings.model_copy(update=reply)
        raise Refused(NO_WORKER, 503)

    async def create(self, graph: str, given: dict[str, Any]) -> tuple[int, Settings]:
        settings = await self._checked(Settings().changed(given))

        async def settle(shape: Shape | None) -> Settings:
            if shape is None:
                return settings
            if shape.settings == settings:
                raise Refused("", 200)
            raise Refused(
                "This graph exists with other settings; change them with PATCH, or delete it first.", 409
            )

        try:
            await self._answer(await self._store(graph, Event("settings"), WRITE_SECONDS, settle))
        except Refused as refusal:
            if refusal.status != 200:
                raise
            return 200, settings
        return 201, settings

    async def change(self, graph: str, changes: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        settled = []

        async def settle(shape: Shape | None) -> Settings:
            if shape is None:
                raise no_graph(graph)
            settled.append(await self._checked(shape.settings.changed(changes)))
            return settled[-1]

        status, body = await self._answer(await self._store(graph, Event("settings"), WRITE_SECONDS, settle))
        return status, orjson.loads(body) | {"settings": settled[-1].model_dump()}

    async def status(self, graph: str) -> dict[str, Any]:
        status = unpacked(await self.exchange.ask(graph, Event("status")))
        head, holders, *_ = await Log(self.server, graph).standing() or (status["applied"], {})
        return status | {"offset": head, "workers": len(holders)}

    async def delete(self, graph: str) -> None:
        if not (known := await self._read(graph)):
            raise no_graph(graph)
        _, holders, *_ = await known[0].standing() or (0, {})
        await known[0].delete(self.wait_replicas)
        self._known.pop(graph, None)
        self._behind.pop(graph, None)
        await self.exchange.catalog.strike_off(graph)
        await asyncio.gather(
            *(self.exchange.errand(worker, Event("drop", args={"graph": graph})) for worker in holders)
        )

    async def export(self, graph: str) -> AsyncIterable[bytes]:
        if (await self.perform(graph, Event("save"), timeout=math.inf))[0] != 200:
            raise Refused(NO_WORKER, 503)
        return transfer.export(Log(self.server, graph))

    async def restore(self, graph: str, chunks: AsyncIterable[bytes]) -> int:
        if await self._read(graph):
            raise Refused(transfer.EXISTS, 409)

        async def accept(shape: Shape) -> None:
            await self._checked(shape.settings)
            await self._make_room(graph)

        log = Log(self.server, graph)
        offset = await transfer.restore(log, chunks, accept, self.wait_replicas)
        await self.perform(graph, Event("save"), timeout=600)  # answered once a worker has the graph loaded
        if (found := await log.standing()) and found.failure:
            await self.delete(graph)
            raise Refused(transfer.DAMAGED)
        return offset
