"""Checks a write against its graph's schema, appends it to the log, and waits for a worker's answer.

Several API processes may write to one graph, and they take no lock. Each checks a write against the schema
that it last read, and Redis appends the write only if the stored schema is still that one. If it isn't, the
process reads the schema again and repeats the check.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import orjson

from ocgl.schema.errors import Refused, SchemaConflict
from ocgl.schema.event import Event
from ocgl.schema.graph_schema import GraphSchema, admit, resolved
from ocgl.schema.operations import Op
from ocgl.schema.settings import Settings
from ocgl.schema.shared_entries import SEPARATOR, request_count
from ocgl.service.api.offloading import offloaded
from ocgl.service.api.worker_calls import Answer, PendingCall, WorkerCalls, decoded_reply, no_graph
from ocgl.store.log import BacklogFull, GraphLog, StoredSchema

# Given a graph's schema, or None if there is no such graph, returns the settings to store, or None for none.
ChooseSettings = Callable[[GraphSchema | None], Awaitable[Settings | None]]

_TRIES = 50  # of an append that other writers' changes of the schema keep getting ahead of
_TOO_MANY_TRIES = "The graph's classes or features are changing too fast; try again."
_SHED_SECONDS = 0.25  # after a 429, further writes get one unread for this long; well below Retry-After
# A write that is respelled to fit the stored schema has a worker confirm that those names are still in use. A stream
# of such writes asks only this often, and waits only this long for a busy worker.
_CONFIRMED_SECONDS, _CONFIRMATION_SECONDS = 1.0, 0.25
_MODEL_SIZE_STEP = 2**20  # features × classes; the workers' memory is checked once for each such step


class KnownSchema(NamedTuple):
    """A graph's schema as this process last saw it. Redis compares the digest with that of the stored one."""

    log: GraphLog
    schema: GraphSchema
    digest: str


class _SchemaInUse(NamedTuple):
    """A worker's schema, which lacks the features, classes and link types that no node has any more."""

    schema: GraphSchema
    offset: int  # that it is true for; an append that relies on it must find the log still ending there


@dataclass(frozen=True)
class StoredWrite:
    """A write that is on disk, and the call on which its answer will come."""

    event: Event
    offset: int
    call: PendingCall


def _model_size(schema: GraphSchema) -> int:
    """Return the size of a graph's model in coarse steps. The first step is that it has features at all."""
    return bool(schema.layout.width) + schema.layout.width * len(schema.classes) // _MODEL_SIZE_STEP


def _admitted(schema: GraphSchema, sent: Event) -> tuple[Event, GraphSchema]:
    """Return a write as the graph spells it, and the schema after it."""
    event = resolved(schema, sent)
    return event, admit(schema, event)


class LogWriter:
    """Appends the writes of one API process to the graphs' logs. Its arguments are those of `Graphs`."""

    def __init__(self, calls: WorkerCalls, backlog: int, wait_replicas: int) -> None:
        self.calls, self.server = calls, calls.server
        self.backlog, self.wait_replicas = backlog, wait_replicas
        self._schemas: dict[str, KnownSchema] = {}
        self._shed_until: dict[str, float] = {}  # in monotonic seconds, for graphs whose backlog is full
        self._confirmed_until: dict[str, float] = {}  # in monotonic seconds; see `_CONFIRMED_SECONDS`

    def shed_load(self, graph: str) -> None:
        """Refuse a write before its body is parsed, if the graph's backlog was full a moment ago.

        Parsing all the writes of an overload, only to refuse them, would starve the queries.
        """
        if graph in self._shed_until:
            if time.monotonic() < self._shed_until[graph]:
                raise BacklogFull
            del self._shed_until[graph]

    def forget(self, graph: str) -> None:
        """Drop what this process remembers of a graph that was deleted or replaced."""
        self._schemas.pop(graph, None)
        self._shed_until.pop(graph, None)
        self._confirmed_until.pop(graph, None)

    async def read_schema(self, graph: str) -> KnownSchema | None:
        """Read a graph's schema from Redis, and cache it. Returns None if there is no such graph."""
        log = GraphLog(self.server, graph)
        if found := await log.read_schema():
            self._schemas[graph] = KnownSchema(log, *found)
        else:
            self._schemas.pop(graph, None)
        return self._schemas.get(graph)

    def fits_as_it_is(self, graph: str, event: Event) -> bool:
        """Return whether the cached schema admits a write, and would stay as it is."""
        known = self._schemas.get(graph)
        if not known or not known.schema.link_types.issuperset(event.link_types):
            return False
        try:
            return admit(known.schema, resolved(known.schema, event)) is known.schema
        except Refused:
            return False

    async def store(self, graph: str, event: Event, timeout: float) -> StoredWrite:
        """Append a write to the log. The caller must pass the result to `answer` within `timeout` seconds."""
        call = self.calls.expect(graph, timeout, is_query=False)
        try:
            if cached := self._schemas.get(graph):
                try:
                    if stored := await self._try_append(cached, event, call, is_cached=True):
                        return stored
                except Refused as refusal:
                    if refusal.status not in (409, 422):  # the cached schema may be out of date
                        raise
            for _ in range(_TRIES):
                if stored := await self._try_append(await self.read_schema(graph), event, call):
                    return stored
            raise Refused(_TOO_MANY_TRIES, 429)
        except BaseException:
            self.calls.forget(call)
            raise

    async def store_settings(self, graph: str, choose: ChooseSettings, timeout: float) -> StoredWrite | None:
        """Append the settings that `choose` derives from the present schema, as `store` appends a write.

        `choose` is called again if another writer changes the schema first. If it returns None, so does this.
        """
        call, stored = self.calls.expect(graph, timeout, is_query=False), None
        try:
            for _ in range(_TRIES):
                known = await self.read_schema(graph)
                settings = await choose(known.schema if known else None)
                if settings is None:
                    return None
                event = Event(Op.SETTINGS, args={"settings": settings.model_dump()})
                if stored := await self._try_append(known, event, call):
                    return stored
            raise Refused(_TOO_MANY_TRIES, 429)
        finally:
            if not stored:
                self.calls.forget(call)

    async def answer(self, stored: StoredWrite, wait: bool = True) -> Answer:
        """Return the workers' answer to a write, or 202 and its offset if none comes or `wait` is false."""
        try:
            answer = await stored.call.done if wait else None
        finally:
            self.calls.forget(stored.call)
        if answer is not None:
            return answer
        reply: dict[str, Any] = {"offset": stored.offset}
        if stored.event.op == Op.NODES:
            reply["predictions"] = None
        return 202, SEPARATOR.join([orjson.dumps(reply)] * request_count(stored.event))

    async def _try_append(
        self, known: KnownSchema | None, event: Event, call: PendingCall, is_cached: bool = False
    ) -> StoredWrite | None:
        """Admit a write and append it, once. Returns None if the stored schema is no longer the known one.

        `known` is None if the graph doesn't exist. `is_cached` says that it was not read for this write.
        """
        graph, operation = call.graph, event.operation
        log, schema, digest = known or KnownSchema(GraphLog(self.server, graph), GraphSchema(), "")
        if not known:
            if not (operation.creates_graph and event.args.get("create", True)):
                raise no_graph(graph)
            if "settings" not in event.args:  # a log's first entry brings the graph's settings
                event = replace(event, args=event.args | {"settings": schema.settings.model_dump()})
        sent, head = event, None
        in_use: _SchemaInUse | None
        try:
            event, extended = await offloaded(graph, sent.is_large, _admitted, schema, sent)
        except SchemaConflict as conflict:
            if is_cached or not known:
                raise
            try:
                in_use = await self._schema_in_use(graph)
            except Refused:
                raise conflict from None  # without a worker, the stored schema decides
        else:
            is_respelled = event.features is not sent.features or event.link_types is not sent.link_types
            in_use = await self._schema_if_outdated(log, schema) if known and is_respelled else None
        if in_use:
            used, head = replace(in_use.schema, settings=schema.settings), in_use.offset
            event, extended = await offloaded(graph, sent.is_large, _admitted, used, sent)
        sent.release_rows()
        event.release_rows()

        # Memory is checked as a model grows too, or many graphs could be made empty and then all be filled.
        if not known:
            await self.register(graph)
        elif extended is not schema and _model_size(extended) > _model_size(schema):
            await self._check_memory()

        new_schema = None if extended is schema else StoredSchema(extended)
        try:
            appended = await log.append(
                event,
                self.calls.reply_tag(call),
                expected=digest,
                schema=new_schema,
                head=head,
                backlog=self.backlog,
                wait_for=self.wait_replicas,
            )
        except BacklogFull:
            self._shed_until[graph] = time.monotonic() + _SHED_SECONDS
            raise
        if not appended:
            return None
        offset, workers = appended
        if event.op == Op.DELETE:
            self._confirmed_until.pop(graph, None)
        if new_schema:
            self._schemas[graph] = KnownSchema(log, extended, new_schema.digest)
        if not workers:
            with suppress(Refused):  # the write is stored all the same
                await self.calls.announce(graph)
        call.mark_stored(offset, workers, operation.waits_for_checkpoint)
        return StoredWrite(event, offset, call)

    async def _schema_in_use(self, graph: str) -> _SchemaInUse:
        reply = decoded_reply(await self.calls.ask(graph, Event(Op.SCHEMA)))
        return _SchemaInUse(GraphSchema.from_bytes(reply["shape"]), reply["offset"])

    async def _schema_if_outdated(self, log: GraphLog, stored: GraphSchema) -> _SchemaInUse | None:
        """Return the schema in use if the stored one has names that are free again, and otherwise None.

        Such a name must not capture a write, as the category of deleted nodes would turn the number 12 into "12".
        If no worker is up to date, the stored schema decides.
        """
        if time.monotonic() < self._confirmed_until.get(log.name, 0):
            return None
        with suppress(Refused, TimeoutError):
            async with asyncio.timeout(_CONFIRMATION_SECONDS):
                in_use = await self._schema_in_use(log.name)
            names, link_types = in_use.schema.layout.names, in_use.schema.link_types
            if (names, link_types) != (stored.layout.names, stored.link_types):
                status = await log.log_status()
                if status and status.head == in_use.offset:
                    return in_use
        self._confirmed_until[log.name] = time.monotonic() + _CONFIRMED_SECONDS
        return None

    async def _check_memory(self) -> None:
        """Refuse, with 507, if workers are running and none of them has memory to spare."""
        has_room = await self.calls.catalog.workers()
        if has_room and not any(has_room.values()):
            raise Refused(
                "No worker has the memory for another model of this size; delete a graph, or add a worker.",
                507,
            )

    async def register(self, graph: str) -> None:
        """Enter a new graph in the catalog, if the service has room for it."""
        await self._check_memory()
        await self.calls.catalog.register(graph, wait_for=self.wait_replicas)
