"""Sends the API's queries and commands to workers, and waits for their answers to those and to writes.

Messages between processes can be lost, and workers can die, so `WorkerCalls.watch` reviews every call that is
slow. No call waits for ever.
"""

import asyncio
import itertools
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from ocgl.schema.errors import Refused, quoted
from ocgl.schema.event import Event
from ocgl.schema.operations import Op
from ocgl.service.api.offloading import offloaded
from ocgl.store.catalog import Catalog
from ocgl.store.client import RedisClient
from ocgl.store.leases import LIFETIME
from ocgl.store.log import GraphLog, LeaseHolders, LogStatus
from ocgl.store.rpc import NOT_MINE, REQUEST, Message, RpcChannel

Answer = tuple[int, bytes]  # an HTTP status and a JSON body
NO_WORKER = "No worker is answering; try again shortly."
_REPLACED = "An import replaced the graph while this write was waiting, so it is not in the graph."

# These trade how soon a client hears of a failure against giving up on a worker that is only busy.
_QUERY_SECONDS = 10  # for a worker to answer a query
_SHORT_SECONDS = 1.5  # for a query to find a worker, and for a quick command or look at Redis
_SILENT_SECONDS = 1.3  # a worker that hasn't renewed its lease for this long gets no queries
_IN_TRANSIT_SECONDS = 3  # for the answer to arrive once a write is known to be applied
_WATCH_SECONDS = 0.2  # between two reviews of the slow calls; also how long a graph's workers are cached
_LOOKUP_PAUSE_SECONDS = 0.02  # between two looks for the worker of a graph that has none

# A graph's queries in flight are bounded by their cost, which is counted in predicted ids. That bounds both their
# wait and the worker's memory.
_MAX_QUERY_COST = 300_000
# A query may take this much longer than `_QUERY_SECONDS` for each unit of its own cost and of those ahead of it.
_SECONDS_PER_COST = 0.0003
_COST_OF_A_QUERY = 64  # however small it is
_COST_OF_A_LISTED_NODE = 32  # which comes with its features and neighbours


@dataclass(slots=True)
class PendingCall:
    """A request whose answer the API is waiting for. `done` gives the answer, or None if none will come.

    A write is done when every worker that follows the graph has answered, so that a later query sees it
    whichever of them it reaches.
    """

    number: int  # the answer carries it too
    graph: str  # empty for a command
    deadline: float  # in monotonic seconds
    done: "asyncio.Future[Answer | None]"
    is_query: bool  # it was sent to one worker, and not through the log
    needed: set[str] | None = None  # the workers that must answer; None until a write is stored
    offset: int = 0  # of a write, once it is stored
    waits_for_checkpoint: bool = False
    answered: tuple[str, ...] = ()  # the workers that have answered
    answer: Answer | None = None

    def mark_stored(self, offset: int, workers: Iterable[str], waits_for_checkpoint: bool) -> None:
        """Record a write's place in the log, and who must answer. Without workers, any one answer will do."""
        self.offset, self.needed, self.waits_for_checkpoint = offset, set(workers), waits_for_checkpoint
        self.finish_if_answered()  # an answer can arrive before Redis's reply to the append

    def finish_if_answered(self) -> None:
        if self.answer and self.needed is not None and self.needed.issubset(self.answered):
            self.finish(self.answer)

    def finish(self, answer: Answer | None) -> None:
        if not self.done.done():
            self.done.set_result(answer)

    def refuse(self, refusal: Refused) -> None:
        if not self.done.done():
            self.done.set_exception(refusal)


def no_graph(name: str) -> Refused:
    """Return the 404 for a graph that doesn't exist."""
    return Refused(f"There is no graph {quoted(name)}; its first write creates it.", 404)


def decoded_reply(answer: Answer) -> Any:
    """Return the decoded reply of a successful answer, and raise the refusal of any other."""
    status, body = answer
    if status >= 400:
        raise Refused.from_answer(status, body)
    return orjson.loads(body)


class WorkerCalls:
    """One API process's channel to the workers, and its calls that are waiting for an answer.

    The process must keep `rpc.listen()` and `watch()` running.
    """

    def __init__(self, server: RedisClient) -> None:
        self.server, self.catalog = server, Catalog(server)
        self.rpc = RpcChannel(server, self._on_answers, self._on_lost)
        self._numbers = itertools.count(1)
        self._pending: dict[int, PendingCall] = {}
        self._query_costs: dict[str, int] = {}  # of the queries in flight, by graph
        self._graph_workers: dict[str, list[str]] = {}  # cached until the next round of `watch`

    def expect(self, graph: str, seconds: float, is_query: bool) -> PendingCall:
        """Register a call that may wait for `seconds`. The caller must `forget` it in the end."""
        done = asyncio.get_running_loop().create_future()
        call = PendingCall(next(self._numbers), graph, time.monotonic() + seconds, done, is_query)
        self._pending[call.number] = call
        return call

    def forget(self, call: PendingCall) -> None:
        self._pending.pop(call.number, None)

    def reply_tag(self, call: PendingCall) -> bytes:
        """Return the tag of a write's log entry, which tells the workers where to send their answers."""
        return f"{self.rpc.name} {call.number}".encode()

    async def ask(self, graph: str, query: Event) -> Answer:
        """Return the answer to a query from one of the graph's workers, which take turns."""
        costs, cost = self._query_costs, _cost(query)
        ahead = costs.get(graph, 0)
        if ahead > _MAX_QUERY_COST:
            raise Refused("Too many queries of this graph are waiting; slow down and try again.", 429)
        query.release_rows()
        costs[graph] = ahead + cost
        try:
            body = await offloaded(graph, query.is_large, query.to_bytes)
            seconds = _QUERY_SECONDS + _SECONDS_PER_COST * min(ahead + cost, _MAX_QUERY_COST)
            return await self._ask_until_answered(graph, body, seconds)
        finally:
            costs[graph] -= cost
            if not costs[graph]:
                del costs[graph]

    async def _ask_until_answered(self, graph: str, body: bytes, seconds: float) -> Answer:
        """Try the graph's workers in turn, and wait a little for one if it has none."""
        deadline = time.monotonic() + _SHORT_SECONDS
        while True:
            workers = self._graph_workers.get(graph) or await self._find_workers(graph)
            if workers:
                worker = workers.pop(0)
                workers.append(worker)
                answer = await self._request(worker, graph, body, seconds)
                if answer and answer[0] != NOT_MINE:
                    return answer
                with suppress(ValueError):  # another query may have removed it
                    workers.remove(worker)
            if time.monotonic() > deadline:
                raise Refused(NO_WORKER, 503)
            if not workers:
                await asyncio.sleep(_LOOKUP_PAUSE_SECONDS)

    async def _find_workers(self, graph: str) -> list[str]:
        """Read from Redis which workers serve a graph, and cache them."""
        status = await GraphLog(self.server, graph).log_status()
        if not status:
            raise no_graph(graph)
        if status.failure and not status.holders:
            raise Refused(f"No worker can follow this graph ({status.failure}); see the worker's log.", 503)
        self._graph_workers[graph] = _responsive(status.holders)
        return self._graph_workers[graph]

    async def _request(self, worker: str, graph: str, body: bytes, seconds: float) -> Answer | None:
        """Send one message to one worker, and return its answer, or None if none comes."""
        call = self.expect(graph, seconds, is_query=True)
        call.needed = {worker}
        self.rpc.send(worker, Message(call.number, REQUEST, graph, body))
        try:
            return await call.done
        finally:
            self.forget(call)

    async def call_worker(self, worker: str, command: Event, seconds: float = _SHORT_SECONDS) -> Any:
        """Return a worker's decoded reply to a command, or None if none comes within `seconds`."""
        if answer := await self._request(worker, "", command.to_bytes(), seconds):
            return decoded_reply(answer)
        return None

    async def call_all_workers(self, command: Event, seconds: float = _SHORT_SECONDS) -> list[Any]:
        """Return what `call_worker` gives for each running worker."""
        return await asyncio.gather(
            *(self.call_worker(name, command, seconds) for name in await self.catalog.workers())
        )

    async def announce(self, graph: str) -> None:
        """Have the workers look for a graph that none of them serves."""
        await self.catalog.ensure_listed(graph)
        for worker in await self.catalog.workers():
            self.rpc.send(worker, Message(0, REQUEST, "", Event(Op.LOOK).to_bytes()))

    def _on_answers(self, sender: str, messages: list[Message]) -> None:
        for message in messages:
            if call := self._pending.get(message.number):
                call.answered += (sender,)
                call.answer = message.status, message.body
                call.finish_if_answered()

    def _on_lost(self, messages: list[Message] | None) -> None:
        """End the calls whose messages reached nobody or, for None, all calls: any answer may be lost."""
        numbers = list(self._pending) if messages is None else [message.number for message in messages]
        for number in numbers:
            if call := self._pending.get(number):
                call.finish(None)

    async def watch(self) -> None:
        """Run for ever, ending the calls that are overdue and those whose workers have gone."""
        while True:
            calls = list(self._pending.values())
            await asyncio.sleep(_WATCH_SECONDS)
            self._graph_workers.clear()
            slow: dict[str, list[PendingCall]] = {}
            for call in calls:
                if time.monotonic() > call.deadline:
                    call.finish(None)
                elif call.graph and call.needed is not None and call.number in self._pending:
                    slow.setdefault(call.graph, []).append(call)
            await asyncio.gather(*itertools.starmap(self._review, slow.items()))

    async def _review(self, graph: str, calls: list[PendingCall]) -> None:
        """Read the state of a graph's log and workers, and decide whether its slow calls should wait on."""
        status = None
        with suppress(Refused, TimeoutError):
            status = await asyncio.wait_for(GraphLog(self.server, graph).log_status(), _SHORT_SECONDS)
        if not status:
            for call in calls:
                call.finish(None)
            return
        # A write waits a little for a worker that is just taking the graph on, but not when none is running.
        may_be_served = bool(status.holders) or (not status.failure and await self._any_worker())
        for call in calls:
            _review_call(call, status, may_be_served)

    async def _any_worker(self) -> bool:
        try:
            return bool(await self.catalog.workers())
        except Refused:
            return False


def _review_call(call: PendingCall, status: LogStatus, may_be_served: bool) -> None:
    """End a slow call that can't be answered any more, or stop it from waiting for workers that have gone."""
    assert call.needed is not None
    if 0 < call.offset < status.imported:
        call.refuse(Refused(_REPLACED, 409))
    elif not may_be_served or (call.is_query and call.needed.isdisjoint(_responsive(status.holders))):
        call.finish(None)
    else:
        call.needed &= status.holders.keys()
        call.finish_if_answered()
        # Once an entry is done, or gone from the log, its answers are on their way or lost.
        done_up_to = status.finished if call.waits_for_checkpoint else status.applied
        if not call.is_query and not done_up_to < call.offset <= status.head:
            call.deadline = min(call.deadline, time.monotonic() + _IN_TRANSIT_SECONDS)


def _responsive(holders: LeaseHolders) -> list[str]:
    """Return the workers that have renewed their leases recently."""
    return [worker for worker, seconds_left in holders.items() if seconds_left > LIFETIME - _SILENT_SECONDS]


def _cost(query: Event) -> int:
    predicted = len(query.ids) * query.args.get("top_k", 1)
    listed = query.args.get("limit", 0)
    return _COST_OF_A_QUERY + predicted + len(query.edges) + _COST_OF_A_LISTED_NODE * listed
