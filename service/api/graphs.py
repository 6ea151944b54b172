"""What users do with graphs, whichever protocol they came by."""

import asyncio
import math
from collections.abc import AsyncIterable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import orjson

from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.graph_schema import GraphSchema
from ocgl.schema.settings import Settings
from ocgl.service.api.log_writer import LogWriter, Settle
from ocgl.service.api.worker_calls import NO_WORKER, Answer, WorkerCalls, no_graph, unpacked
from ocgl.store import transfer
from ocgl.store.client import RedisClient
from ocgl.store.log import GraphLog

QUERIES = ("predict", "what-if")
WRITE_SECONDS = 30.0
_LOAD_SECONDS = 3_600  # for a worker to load an import, which takes minutes for the largest graphs


class Graphs:
    def __init__(self, server: RedisClient, backlog: int, wait_replicas: int) -> None:
        self.server, self.wait_replicas = server, wait_replicas
        self.exchange = WorkerCalls(server)
        self.writer = LogWriter(self.exchange, backlog, wait_replicas)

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
            if reply := await self.exchange.call_worker(worker, check, 30):
                return settings.model_copy(update=reply)
        raise Refused(NO_WORKER, 503)

    async def create(self, graph: str, given: dict[str, Any]) -> tuple[int, Settings]:
        settings = await self._checked(Settings().changed(given))

        async def settle(shape: GraphSchema | None) -> Settings:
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

        async def settle(shape: GraphSchema | None) -> Settings:
            if shape is None:
                raise no_graph(graph)
            settled.append(await self._checked(shape.settings.changed(changes)))
            return settled[-1]

        status, body = await self._configure(graph, settle)
        return status, orjson.loads(body) | {"settings": settled[-1].model_dump()}

    async def status(self, graph: str) -> dict[str, Any]:
        status = unpacked(await self.exchange.ask(graph, Event("status")))
        head, holders, *_ = await GraphLog(self.server, graph).log_status() or (status["applied"], {})
        return status | {"offset": head, "workers": len(holders)}

    async def delete(self, graph: str) -> None:
        if not (known := await self.writer.read(graph)):
            raise no_graph(graph)
        _, holders, *_ = await known[0].log_status() or (0, {})
        await known[0].delete(self.wait_replicas)
        self.writer.forget(graph)
        await self.exchange.catalog.unregister(graph)
        await self._drop(holders, graph=graph)

    async def export(self, graph: str) -> AsyncIterable[bytes]:
        if (await self.perform(graph, Event("save"), timeout=math.inf))[0] != 200:
            raise Refused(NO_WORKER, 503)
        return transfer.export(GraphLog(self.server, graph))

    async def preview(self, graph: str, changes: dict[str, Any]) -> dict[str, Any]:
        """Return the settings that `change` would store, and what they would do to the nodes."""
        if not (found := await GraphLog(self.server, graph).read_schema()):
            raise no_graph(graph)
        settings = {"settings": (await self._checked(found[0].settings.changed(changes))).model_dump()}
        return unpacked(await self.exchange.ask(graph, Event("preview", args=settings))) | settings

    async def restore(self, graph: str, chunks: AsyncIterable[bytes], replace: bool = False) -> int:
        """Make a graph of an export file. Nothing changes until a worker has shown that the file loads."""
        if not replace and await self.writer.read(graph):
            raise Refused(transfer.EXISTS, 409)
        upload = transfer.Upload(self.server, graph)
        try:
            await upload.receive(chunks)
            await self._checked(upload.shape.settings)
            await self.writer.make_room(graph)
            await self._try_loading(upload)
            return await self._adopt(upload, replace)
        finally:
            await upload.discard()

    async def _try_loading(self, upload: transfer.Upload) -> None:
        if not (workers := await self.exchange.catalog.workers()):
            raise Refused(NO_WORKER, 503)
        worker = max(workers, key=workers.__getitem__)  # one with room, if there is any
        args = {"graph": upload.log.name, "upload": upload.token, "manifest": asdict(upload.manifest)}
        trial = asyncio.create_task(
            self.exchange.call_worker(worker, Event("try-import", args=args), _LOAD_SECONDS)
        )
        try:
            while not (await asyncio.wait([trial], timeout=1))[0]:
                await upload.keep()
                if worker not in await self.exchange.catalog.workers():
                    raise Refused(NO_WORKER, 503)
            if not trial.result():
                raise Refused(NO_WORKER, 503)
        finally:
            trial.cancel()

    async def _adopt(self, upload: transfer.Upload, replace: bool) -> int:
        """Swap the upload in, and wait until a worker serves it. Returns the offset of its first entry."""
        graph, exchange = upload.log.name, self.exchange
        waiter = exchange.expect(graph, _LOAD_SECONDS, query=False)
        try:
            tag = f"{exchange.mail.name} {waiter.number}".encode()
            waiter.offset, old_workers = await upload.adopt(tag, replace, self.wait_replicas)
            self.writer.forget(graph)
            with suppress(Refused):  # the graph is stored all the same, and the workers find it by themselves
                await self._drop(old_workers, graph=graph, unless_born=upload.token)
                await exchange.announce(graph)
            waiter.needed, waiter.saving = set(), True
            waiter.settle()
            await waiter.done
            return waiter.offset
        finally:
            exchange.forget(waiter)

    async def _drop(self, workers: Iterable[str], **which: str) -> None:
        """Have workers let go of a graph that is no longer stored, so that no later query reaches it."""
        await asyncio.gather(
            *(self.exchange.call_worker(worker, Event("drop", args=which)) for worker in workers)
        )
