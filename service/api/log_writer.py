"""Admits a write against the graph's shape, appends it to the log, and waits for its answer."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import orjson

from ocgl.schema.errors import Refused, SchemaConflict
from ocgl.schema.event import SAVING, Event
from ocgl.schema.graph_schema import GraphSchema, admit, resolved
from ocgl.schema.settings import Settings
from ocgl.service.api.worker_calls import Answer, PendingCall, WorkerCalls, no_graph, unpacked
from ocgl.store.log import BacklogFull, GraphLog, StoredSchema

Settle = Callable[
    [GraphSchema | None], Awaitable[Settings]
]  # an entry's settings, from the shape that it meets
_CREATING = ("nodes", "labels", "edges", "settings")
_TRIES = 50
_SHED = 0.25  # seconds after a 429 in which further writes get one without being read


@dataclass(frozen=True)
class StoredWrite:
    """A write that is on disk."""

    event: Event
    offset: int
    waiter: PendingCall


def _model_size(shape: GraphSchema) -> int:
    """In coarse steps. Without it, many graphs could be made while empty and then all be filled."""
    return bool(shape.layout.width) + shape.layout.width * len(shape.classes) // 2**20


class LogWriter:
    def __init__(self, exchange: WorkerCalls, backlog: int, wait_replicas: int) -> None:
        self.exchange, self.server = exchange, exchange.server
        self.backlog, self.wait_replicas = backlog, wait_replicas
        self._known: dict[
            str, tuple[GraphLog, GraphSchema, str]
        ] = {}  # a guess at each shape; the append checks it
        self._behind: dict[str, float] = {}  # until when

    def shed(self, graph: str) -> None:
        """Parsing all the writes of an overload, only to refuse them, would starve the queries."""
        if graph in self._behind:
            if time.monotonic() < self._behind[graph]:
                raise BacklogFull
            del self._behind[graph]

    def forget(self, graph: str) -> None:
        self._known.pop(graph, None)
        self._behind.pop(graph, None)

    async def answer(self, stored: StoredWrite, wait: bool = True) -> Answer:
        try:
            answer = await stored.waiter.done if wait else None
        finally:
            self.exchange.forget(stored.waiter)
        if answer is None:
            unknown = {"predictions": None} if stored.event.op == "nodes" else {}
            return 202, orjson.dumps({"offset": stored.offset} | unknown)
        return 202 if answer[1].endswith(b'"predictions":null}') else 200, answer[1]

    async def store(
        self, graph: str, event: Event, timeout: float, settle: Settle | None = None
    ) -> StoredWrite:
        waiter = self.exchange.expect(graph, timeout, query=False)
        tag = f"{self.exchange.mail.name} {waiter.number}".encode()
        try:
            for attempt in range(_TRIES):
                guessed = attempt == 0 and graph in self._known and not settle
                known = self._known[graph] if guessed else await self.read(graph)
                try:
                    result = await self._append(graph, known, event, tag, settle, guessed)
                except BacklogFull:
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
                    return StoredWrite(event, result[0], waiter)
            raise Refused("The graph's classes or features are changing too fast; try again.", 429)
        except BaseException:
            self.exchange.forget(waiter)
            raise

    async def read(self, graph: str) -> tuple[GraphLog, GraphSchema, str] | None:
        log = GraphLog(self.server, graph)
        if found := await log.read_schema():
            self._known[graph] = log, *found
        else:
            self._known.pop(graph, None)
        return self._known.get(graph)

    async def _append(
        self,
        graph: str,
        known: tuple[GraphLog, GraphSchema, str] | None,
        event: Event,
        tag: bytes,
        settle: Settle | None,
        guessed: bool,
    ) -> Any:
        if not known and event.op not in _CREATING:
            raise no_graph(graph)
        log, shape, digest = known or (GraphLog(self.server, graph), GraphSchema(), "")
        if settle or not known:
            settings = await settle(shape if known else None) if settle else shape.settings
            event = replace(event, args=event.args | {"settings": settings.model_dump()})
        event, head = resolved(shape, event), None
        try:
            new = admit(shape, event)
        except SchemaConflict as misfit:
            if guessed or not known:
                raise
            in_use, head = await self._shape_in_use(graph, misfit)
            new = admit(replace(in_use, settings=shape.settings), event)
        if not known:
            await self.make_room(graph)
        elif new is not shape and _model_size(new) > _model_size(shape):
            await self._check_room()
        stored = None if new is shape else StoredSchema(new)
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

    async def _shape_in_use(self, graph: str, misfit: SchemaConflict) -> tuple[GraphSchema, int]:
        """The shape of what the graph holds, and the offset at which the log must still end for it to be so."""
        try:
            reply = unpacked(await self.exchange.ask(graph, Event("shape")))
        except Refused:
            raise misfit from None  # without a worker, the stored shape decides
        return GraphSchema.from_bytes(reply["shape"]), reply["offset"]

    async def _check_room(self) -> None:
        workers = await self.exchange.catalog.workers()
        if workers and not any(workers.values()):
            raise Refused(
                "No worker has the memory for another model of this size; delete a graph, or add a worker.",
                507,
            )

    async def make_room(self, graph: str) -> None:
        await self._check_room()
        await self.exchange.catalog.register(graph, wait_for=self.wait_replicas)
