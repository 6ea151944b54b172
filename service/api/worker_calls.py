"""The API's requests to workers, and the replies that it waits for. No request waits for ever."""

import asyncio
import itertools
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.store.catalog import Catalog
from ocgl.store.client import RedisClient
from ocgl.store.leases import LIFETIME
from ocgl.store.log import GraphLog, LeaseHolders
from ocgl.store.rpc import NOT_MINE, REQUEST, Message, RpcChannel

Answer = tuple[int, bytes]  # an HTTP status and a JSON body
NO_WORKER = "No worker is answering; try again shortly."
_REPLACED = "An import replaced the graph while this write was waiting, so it is not in the graph."
QUERY_SECONDS = 10
_PATIENCE = 1.5  # seconds that a query looks for a worker
_SILENT = 1.3  # seconds without a renewal after which a worker is taken to be away
_IN_THE_MAIL = 3
_WATCH = 0.2
_ASKED = 300_000  # ids in the queries in flight; it bounds their wait, and the worker's memory


@dataclass(slots=True)
class PendingCall:
    number: int
    graph: str
    deadline: float
    done: "asyncio.Future[Answer | None]"  # None: no answer will come
    query: bool
    needed: set[str] | None = None  # the workers that have yet to answer; None until that is known
    offset: int = 0  # of a write, once it is stored
    saving: bool = False  # it is answered only after a checkpoint
    answered: tuple[str, ...] = ()
    answer: Answer | None = None

    def settle(self) -> None:
        if self.answer and self.needed is not None and self.needed.issubset(self.answered):
            self.finish(self.answer)

    def finish(self, answer: Answer | None) -> None:
        if not self.done.done():
            self.done.set_result(answer)

    def refuse(self, refusal: Refused) -> None:
        if not self.done.done():
            self.done.set_exception(refusal)


def no_graph(name: str) -> Refused:
    return Refused(f"There is no graph {quoted(name)}; its first write creates it.", 404)


class WorkerCalls:
    def __init__(self, server: RedisClient) -> None:
        self.server, self.catalog = server, Catalog(server)
        self.mail = RpcChannel(server, self._receive, self._lost)
        self._numbers = itertools.count(1)
        self._waiters: dict[int, PendingCall] = {}
        self._asked = 0
        self._routes: dict[str, list[str]] = {}  # each graph's workers, as of the last moment

    def expect(self, graph: str, seconds: float, query: bool) -> PendingCall:
        done = asyncio.get_running_loop().create_future()
        waiter = PendingCall(next(self._numbers), graph, time.monotonic() + seconds, done, query)
        self._waiters[waiter.number] = waiter
        return waiter

    def forget(self, waiter: PendingCall) -> None:
        self._waiters.pop(waiter.number, None)

    async def _request(self, worker: str, graph: str, body: bytes, seconds: float) -> Answer | None:
        waiter = self.expect(graph, seconds, query=True)
        waiter.needed = {worker}
        self.mail.send(worker, Message(waiter.number, REQUEST, graph, body))
        try:
            return await waiter.done
        finally:
            self.forget(waiter)

    async def ask(self, graph: str, query: Event) -> Answer:
        """A query's answer from one of the graph's workers, in turn."""
        if self._asked > _ASKED:
            raise Refused("Too many queries are waiting; slow down and try again.", 429)
        args = query.args
        size = 64 + len(query.ids) * args.get("top_k", 1) + len(query.edges) + 32 * args.get("limit", 0)
        self._asked += size
        try:
            return await self._ask(graph, query)
        finally:
            self._asked -= size

    async def _ask(self, graph: str, query: Event) -> Answer:
        body, deadline = query.to_bytes(), time.monotonic() + _PATIENCE
        while True:
            workers = self._routes.get(graph) or await self._route(graph)
            if workers:
                workers.append(workers.pop(0))
                answer = await self._request(worker := workers[-1], graph, body, QUERY_SECONDS)
                if answer and answer[0] != NOT_MINE:
                    return answer
                with suppress(ValueError):
                    workers.remove(worker)
            if time.monotonic() > deadline:
                raise Refused(NO_WORKER, 503)
            if not workers:
                await asyncio.sleep(0.02)

    async def _route(self, graph: str) -> list[str]:
        if not (found := await GraphLog(self.server, graph).log_status()):
            raise no_graph(graph)
        if found.failure and not found.holders:
            raise Refused(f"No worker can follow this graph ({found.failure}); see the worker's log.", 503)
        self._routes[graph] = _present(found.holders)
        return self._routes[graph]

    async def call_worker(self, worker: str, request: Event, seconds: float = _PATIENCE) -> Any:
        """What a worker says to a request that is not about one graph, or None if it says nothing."""
        if answer := await self._request(worker, "", request.to_bytes(), seconds):
            return unpacked(answer)
        return None

    async def call_all_workers(self, request: Event, seconds: float = _PATIENCE) -> list[Any]:
        return await asyncio.gather(
            *(self.call_worker(name, request, seconds) for name in await self.catalog.workers())
        )

    async def announce(self, graph: str) -> None:
        """Have the workers look for a graph that none of them serves."""
        await self.catalog.keep(graph)
        for worker in await self.catalog.workers():
            self.mail.send(worker, Message(0, REQUEST, "", Event("look").to_bytes()))

    def _receive(self, sender: str, messages: list[Message]) -> None:
        for message in messages:
            if waiter := self._waiters.get(message.number):
                waiter.answered += (sender,)
                waiter.answer = message.status, message.body
                waiter.settle()

    def _lost(self, messages: list[Message] | None) -> None:
        numbers = list(self._waiters) if messages is None else [message.number for message in messages]
        for number in numbers:
            if waiter := self._waiters.get(number):
                waiter.finish(None)

    async def watch(self) -> None:
        """Ends the waits that are overdue, and those for workers that have gone."""
        while True:
            before = list(self._waiters.values())
            await asyncio.sleep(_WATCH)
            self._routes.clear()
            slow: dict[str, list[PendingCall]] = {}
            for waiter in before:
                if time.monotonic() > waiter.deadline:
                    waiter.finish(None)
                elif waiter.graph and waiter.needed is not None and waiter.number in self._waiters:
                    slow.setdefault(waiter.graph, []).append(waiter)
            await asyncio.gather(*itertools.starmap(self._review, slow.items()))

    async def _review(self, graph: str, waiters: list[PendingCall]) -> None:
        found = None
        with suppress(Refused, TimeoutError):
            found = await asyncio.wait_for(GraphLog(self.server, graph).log_status(), _PATIENCE)
        # A write waits a little for a worker that is just taking the graph on, but not when none is running.
        hopeless = not found or not (found.holders or (not found.failure and await self._any_worker()))
        for waiter in waiters:
            assert waiter.needed is not None
            if found and 0 < waiter.offset < found.imported:
                waiter.refuse(Refused(_REPLACED, 409))
            elif (
                not found or hopeless or (waiter.query and waiter.needed.isdisjoint(_present(found.holders)))
            ):
                waiter.finish(None)
            else:
                waiter.needed &= found.holders.keys()
                waiter.settle()
                # Once an entry is done, or gone from the log, its replies are on their way or lost.
                done = found.settled if waiter.saving else found.applied
                if not waiter.query and not done < waiter.offset <= found.head:
                    waiter.deadline = min(waiter.deadline, time.monotonic() + _IN_THE_MAIL)

    async def _any_worker(self) -> bool:
        try:
            return bool(await self.catalog.workers())
        except Refused:
            return False


def _present(holders: LeaseHolders) -> list[str]:
    return [worker for worker, left in holders.items() if left > LIFETIME - _SILENT]


def unpacked(answer: Answer) -> Any:
    body = orjson.loads(answer[1])
    if answer[0] >= 400:
        raise Refused(body["detail"], answer[0])
    return body
