"""`Graphs`, which carries out users' operations, whether they came by HTTP or by WebSocket."""

import asyncio
import math
import time
from collections.abc import AsyncIterable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from ocgl.schema.arguments import DropArgs, SettingsArgs, TryImportArgs
from ocgl.schema.drafts import Draft
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.graph_schema import GraphSchema
from ocgl.schema.operations import Op
from ocgl.schema.settings import AUTO, Settings
from ocgl.service.api.group_commit import GroupCommit, WriteOptions
from ocgl.service.api.log_writer import LogWriter
from ocgl.service.api.worker_calls import NO_WORKER, Answer, WorkerCalls, decoded_reply, no_graph
from ocgl.store import transfer
from ocgl.store.client import RedisClient
from ocgl.store.log import GraphLog

WRITE_SECONDS = 30  # by default, a write that no worker has applied by then is answered with 202
_CHECK_SECONDS = 30  # for a worker to check settings, for which it may have to import a learner
_ALERT_POLL_SECONDS = 0.1  # between two questions to a worker, while a request waits for an alert
_KNOWN_LEARNERS = AUTO, "closed-form"  # without options, these need no worker to check them
_LOAD_SECONDS = 3_600  # for a worker to load an import, which takes minutes for the largest graphs


class Graphs:
    """All the graphs of a service, as one API process reaches them: through Redis and the workers.

    Args:
        server: The connection to Redis.
        backlog: How far a worker may be behind on a graph, in bytes, before writes get 429.
        wait_replicas: How many Redis replicas must have a write before it is acknowledged.
    """

    def __init__(self, server: RedisClient, backlog: int, wait_replicas: int) -> None:
        self.server, self.wait_replicas = server, wait_replicas
        self.calls = WorkerCalls(server)
        self.writer = LogWriter(self.calls, backlog, wait_replicas)
        self._group_commit = GroupCommit(self.writer)
        self._is_stopping = False

    async def perform(
        self, graph: str, event: Event | Draft, wait: bool = True, timeout: float | None = None
    ) -> Answer:
        """Carry out a write or a query, and return its answer. The arguments are those of `begin`."""
        return await (await self.begin(graph, event, wait, timeout))

    async def begin(
        self, graph: str, event: Event | Draft, wait: bool, timeout: float | None
    ) -> Coroutine[Any, Any, Answer]:
        """Start a write or a query, and return a coroutine that waits for its answer.

        A write is in the log by the time this returns, so a WebSocket can keep its writes in order without
        waiting for each answer. The answer is 202 if `wait` is false, or if `timeout` seconds pass first.
        """
        operation = event.operation
        if operation.is_query and isinstance(event, Event):
            return self.calls.ask(graph, event)
        if timeout is None:
            timeout = math.inf if operation.waits_for_checkpoint else WRITE_SECONDS
        return await self._group_commit.begin(graph, event, WriteOptions(wait and timeout > 0, timeout))

    async def status(self, graph: str) -> dict[str, Any]:
        """Return a worker's status of the graph, with the log's last offset and the number of its workers."""
        status = decoded_reply(await self.calls.ask(graph, Event(Op.STATUS)))
        log = await GraphLog(self.server, graph).log_status()
        if not log:  # the graph has just been deleted
            return status | {"offset": status["applied"], "workers": 0}
        return status | {"offset": log.head, "workers": len(log.holders)}

    async def alerts(self, graph: str, query: Event) -> Answer:
        """Ask for a page of alerts until it has any, the query's `wait` is over, or the API stops."""
        deadline = time.monotonic() + query.args["wait"]
        while True:
            answer = await self.calls.ask(graph, query)
            if self._is_stopping or time.monotonic() >= deadline or decoded_reply(answer)["alerts"]:
                return answer
            await asyncio.sleep(_ALERT_POLL_SECONDS)

    def end_waits(self) -> None:
        """Answer the requests that wait for an alert, which would otherwise hold up the API's shutdown."""
        self._is_stopping = True

    async def create(self, graph: str, given: dict[str, Any]) -> tuple[int, Settings]:
        """Create a graph. Returns the status, 201 or 200 if it exists with these settings, and the settings."""
        settings = Settings()

        async def choose(schema: GraphSchema | None) -> Settings | None:
            nonlocal settings
            # A graph may have been created when another learner was the default.
            defaults = (
                Settings(learner=schema.settings.learner) if schema and "learner" not in given else Settings()
            )
            settings = await self._check_learner(defaults.changed(given))
            if schema is None:
                return settings
            if schema.settings == settings:
                return None
            raise Refused(
                "This graph exists with other settings; change them with PATCH, or delete it first.", 409
            )

        stored = await self.writer.store_settings(graph, choose, WRITE_SECONDS)
        if stored is None:
            return 200, settings
        await self.writer.answer(stored)
        return 201, settings

    async def change(self, graph: str, changes: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        """Change some of a graph's settings. Returns the status, 200 or 202, and a reply with all of them."""

        async def choose(schema: GraphSchema | None) -> Settings:
            if schema is None:
                raise no_graph(graph)
            return await self._check_learner(schema.settings.changed(changes))

        stored = await self.writer.store_settings(graph, choose, WRITE_SECONDS)
        assert stored
        answer = await self.writer.answer(stored)
        return answer[0], decoded_reply(answer) | {"settings": stored.event.args["settings"]}

    async def preview(self, graph: str, changes: dict[str, Any]) -> dict[str, Any]:
        """Return the settings that `change` would store, and what they would do to the nodes."""
        found = await GraphLog(self.server, graph).read_schema()
        if not found:
            raise no_graph(graph)
        schema, _ = found
        settings = await self._check_learner(schema.settings.changed(changes))
        args = dict(SettingsArgs(settings=settings.model_dump()))
        return decoded_reply(await self.calls.ask(graph, Event(Op.PREVIEW, args=args))) | args

    async def _check_learner(self, settings: Settings) -> Settings:
        """Have a worker check the learner and its options, since the API imports no learners.

        Returns the settings without the options that are at their defaults.
        """
        if settings.learner in _KNOWN_LEARNERS and not (settings.options or settings.challenger):
            return settings
        check = Event(Op.CHECK, args=dict(SettingsArgs(settings=settings.model_dump())))
        for worker in await self.calls.catalog.workers():
            if reply := await self.calls.call_worker(worker, check, _CHECK_SECONDS):
                return Settings(**settings.model_dump() | reply)
        raise Refused(NO_WORKER, 503)

    async def delete(self, graph: str) -> None:
        """Delete a graph from the store, and have its workers unload it."""
        known = await self.writer.read_schema(graph)
        if not known:
            raise no_graph(graph)
        status = await known.log.log_status()
        await known.log.delete(self.wait_replicas)
        self.writer.forget(graph)
        await self.calls.catalog.unregister(graph)
        await self._unload(status.holders if status else (), DropArgs(graph=graph))

    async def export(self, graph: str) -> AsyncIterable[bytes]:
        """Have a checkpoint written, and return it as the chunks of an export file."""
        status, _ = await self.perform(graph, Event(Op.SAVE))
        if status != 200:
            raise Refused(NO_WORKER, 503)
        return transfer.export(GraphLog(self.server, graph))

    async def restore(self, graph: str, chunks: AsyncIterable[bytes], replace: bool = False) -> int:
        """Create or replace a graph from an export file, and return the offset of its first log entry.

        Nothing changes until a worker has shown that the file loads.
        """
        if not replace and await self.writer.read_schema(graph):
            raise Refused(transfer.EXISTS, 409)
        upload = transfer.Upload(self.server, graph)
        try:
            await upload.receive(chunks)
            await self._check_learner(upload.schema.settings)
            await self.writer.register(graph)
            await self._try_loading(upload)
            return await self._adopt(upload, replace)
        finally:
            await upload.discard()

    async def _try_loading(self, upload: transfer.Upload) -> None:
        """Have one worker load the upload, and keep the upload from expiring meanwhile."""
        catalog = self.calls.catalog
        has_room = await catalog.workers()
        if not has_room:
            raise Refused(NO_WORKER, 503)
        worker = max(has_room, key=has_room.__getitem__)  # one with free memory, if there is any
        args = TryImportArgs(graph=upload.log.name, upload=upload.token, manifest=asdict(upload.manifest))
        trial = asyncio.create_task(
            self.calls.call_worker(worker, Event(Op.TRY_IMPORT, args=dict(args)), _LOAD_SECONDS)
        )
        try:
            await asyncio.wait([trial], timeout=1)
            while not trial.done():
                await upload.renew_expiry()
                if worker not in await catalog.workers():
                    raise Refused(NO_WORKER, 503)
                await asyncio.wait([trial], timeout=1)
            if not trial.result():
                raise Refused(NO_WORKER, 503)
        finally:
            trial.cancel()

    async def _adopt(self, upload: transfer.Upload, replace: bool) -> int:
        """Make the upload the graph, and wait until a worker serves it. Returns its first entry's offset."""
        graph, calls = upload.log.name, self.calls
        call = calls.expect(graph, _LOAD_SECONDS, is_query=False)
        try:
            call.offset, old_workers = await upload.adopt(calls.reply_tag(call), replace, self.wait_replicas)
            self.writer.forget(graph)
            with suppress(Refused):  # the graph is stored all the same, and the workers find it by themselves
                await self._unload(old_workers, DropArgs(graph=graph, unless_born=upload.token))
                await calls.announce(graph)
            call.mark_stored(call.offset, workers=(), waits_for_checkpoint=True)
            await call.done
            return call.offset
        finally:
            calls.forget(call)

    async def _unload(self, workers: Iterable[str], args: DropArgs) -> None:
        """Have workers unload a graph that is no longer stored, so that no later query reaches it."""
        command = Event(Op.DROP, args=dict(args))
        await asyncio.gather(*(self.calls.call_worker(worker, command) for worker in workers))
