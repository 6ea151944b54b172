"""What users do with graphs, whichever protocol they came by."""

import asyncio
import math
from collections.abc import AsyncIterable, Coroutine
from typing import Any

import orjson

from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.settings import Settings
from ocgl.schema.shape import Shape
from ocgl.service.exchange import NO_WORKER, Answer, Exchange, no_graph, unpacked
from ocgl.service.writer import Settle, Writer
from ocgl.store import transfer
from ocgl.store.log import Log
from ocgl.store.server import Server

QUERIES = ("predict", "what-if")
WRITE_SECONDS = 30.0


class Graphs:
    def __init__(self, server: Server, backlog: int, wait_replicas: int) -> None:
        self.server, self.wait_replicas = server, wait_replicas
        self.exchange = Exchange(server)
        self.writer = Writer(self.exchange, backlog, wait_replicas)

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
        return self.writer.answer(await self.writer.store(graph, event, timeout), wait and timeout > 0)

    async def _configure(self, graph: str, settle: Settle) -> Answer:
        return await self.writer.answer(
            await self.writer.store(graph, Event("settings"), WRITE_SECONDS, settle)
        )

    async def _checked(self, settings: Settings) -> Settings:
        """Only a worker knows the learners. It also drops the options that are at their defaults."""
        if settings.learner == Settings().learner and not settings.options:
            return settings
        check = Event("check", args={"settings": settings.model_dump()})
        for worker in await self.exchange.catalog.workers():
            if reply := await self.exchange.errand(worker, check, 30):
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
            await self._configure(graph, settle)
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

        status, body = await self._configure(graph, settle)
        return status, orjson.loads(body) | {"settings": settled[-1].model_dump()}

    async def status(self, graph: str) -> dict[str, Any]:
        status = unpacked(await self.exchange.ask(graph, Event("status")))
        head, holders, *_ = await Log(self.server, graph).standing() or (status["applied"], {})
        return status | {"offset": head, "workers": len(holders)}

    async def delete(self, graph: str) -> None:
        if not (known := await self.writer.read(graph)):
            raise no_graph(graph)
        _, holders, *_ = await known[0].standing() or (0, {})
        await known[0].delete(self.wait_replicas)
        self.writer.forget(graph)
        await self.exchange.catalog.strike_off(graph)
        await asyncio.gather(
            *(self.exchange.errand(worker, Event("drop", args={"graph": graph})) for worker in holders)
        )

    async def export(self, graph: str) -> AsyncIterable[bytes]:
        if (await self.perform(graph, Event("save"), timeout=math.inf))[0] != 200:
            raise Refused(NO_WORKER, 503)
        return transfer.export(Log(self.server, graph))

    async def restore(self, graph: str, chunks: AsyncIterable[bytes]) -> int:
        if await self.writer.read(graph):
            raise Refused(transfer.EXISTS, 409)

        async def accept(shape: Shape) -> None:
            await self._checked(shape.settings)
            await self.writer.make_room(graph)

        log = Log(self.server, graph)
        offset = await transfer.restore(log, chunks, accept, self.wait_replicas)
        await self.perform(graph, Event("save"), timeout=600)  # answered once a worker has the graph loaded
        if (found := await log.standing()) and found.failure:
            await self.delete(graph)
            raise Refused(transfer.DAMAGED)
        return offset
