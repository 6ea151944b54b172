"""Serves one graph on a thread of its own, so that its long work and its waits hold up no other graph.

The thread has its own event loop, connections to Redis and inbox. A query or a write is therefore read, carried out
and answered without passing from one thread to another, and only this thread ever touches the graph's engine.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread
from time import monotonic
from typing import Any, TypeVar

import uvloop

from ocgl.model.engine.engine import Engine
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.results import as_json, status_of
from ocgl.service.worker.busy_poller import BusyPoller
from ocgl.service.worker.follower import Diverged, Follower, FollowerProgress
from ocgl.service.worker.turns import Turn
from ocgl.store.checkpoints import Replaced
from ocgl.store.client import RedisClient
from ocgl.store.leases import Lease
from ocgl.store.log import GraphLog
from ocgl.store.rpc import NOT_MINE, Message, RpcChannel

logger = logging.getLogger(__name__)
T = TypeVar("T")

# Queries that wait together share a forward pass up to this size, which bounds its memory.
_BATCH_BYTES = 2**16
# The pause between two batches, as a share of the first one's time. An exchange with Redis takes several rounds of the
# event loop, so with only one round between long batches it would time out.
_PAUSE_SHARE = 0.02
_NOT_SERVING = NOT_MINE, b""  # the status and body that make the API ask another worker


class GraphThread:
    """Runs a graph's `Follower`, and answers the queries in the graph's inbox on this worker.

    The methods without an underscore are for the worker's main thread.
    """

    def __init__(
        self, server: RedisClient, worker_name: str, graph: str, incarnation: bytes, engine: Engine
    ) -> None:
        self._server = server.clone(server.timeout)
        self._rpc = RpcChannel(self._server, self._receive, name=worker_name, graph=graph)
        self._busy_poller = BusyPoller()
        log = GraphLog(self._server, graph)
        self.follower = Follower(log, incarnation, engine, self._rpc, self._busy_poller)

        self._loop = uvloop.new_event_loop()
        self._stopped = False
        self._ending: asyncio.Future[None] = self._loop.create_future()
        self._waiting: deque[tuple[str, Message]] = deque()  # queries, each with its sender
        self._answering = False  # whether `_answer_batch` is scheduled

    def start(self, renew_lease_now: Callable[[], None]) -> "asyncio.Future[None]":
        """Start the thread. The future ends with it: after `stop`, or with the error that ended the follower."""
        ended: Future[None] = Future()
        work = self._serve(renew_lease_now)
        Thread(target=self._run, args=(work, ended), name=self.follower.log.name, daemon=True).start()
        return asyncio.wrap_future(ended)

    def stop(self) -> None:
        """Begin no further query from now on, and have the thread end after its present step."""
        self._stopped = True
        self._call_soon(self._ending.cancel)

    def accept_lease(
        self, lease: Lease, valid_until: float, before: FollowerProgress, cache_bytes: int
    ) -> None:
        """Pass a renewed lease to the follower, and the graph's present share of the cache to the engine."""

        def accept() -> None:
            self.follower.engine.set_cache_budget(cache_bytes)
            try:
                self.follower.accept_lease(lease, valid_until, before)
            except Diverged as error:
                self._stopped = True
                if not self._ending.done():
                    self._ending.set_exception(error)

        self._call_soon(accept)

    def call(self, function: Callable[[], T]) -> "asyncio.Future[T]":
        """Call a function on the thread, between two steps of its work. If the thread ends first, no result comes."""
        result: Future[T] = Future()

        def run() -> None:
            if result.set_running_or_notify_cancel():
                _complete(result, function)

        self._call_soon(run)
        return asyncio.wrap_future(result)

    def _call_soon(self, function: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the thread has ended, and closed its loop
            self._loop.call_soon_threadsafe(function)

    # Everything below runs on the graph's thread.

    def _run(self, work: Coroutine[Any, Any, None], ended: "Future[None]") -> None:
        """Run the thread's event loop until the work ends, and report its end or its error in `ended`."""

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(work)

        ended.set_running_or_notify_cancel()
        _complete(ended, run)

    async def _serve(self, renew_lease_now: Callable[[], None]) -> None:
        """Answer queries and follow the log until either fails or `stop` is called, then send the last replies."""

        async def follow() -> None:
            await self._rpc.listening.wait()  # queries come as soon as the lease says that it serves
            await self.follower.run(renew_lease_now)

        listening, following = asyncio.create_task(self._rpc.listen()), asyncio.create_task(follow())
        tasks = [listening, following, self._ending]
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        self._stopped = True
        following.cancel()
        await self._rpc.unsubscribe()
        listening.cancel()
        while self._answering:  # each sender is told to ask another worker
            await asyncio.sleep(0)
        await self._rpc.drain()
        await self._server.close()
        for task in ended:
            if not task.cancelled():
                task.result()

    def _receive(self, sender: str, messages: list[Message]) -> None:
        """Queue queries. They are answered after the rest of what has arrived, which may include a renewed lease."""
        self._waiting += [(sender, message) for message in messages]
        if not self._answering:
            self._answering = True
            self._loop.call_soon(self._answer_batch)

    def _answer_batch(self) -> None:
        """Answer the next queries, and then let the loop run, so that replies leave and leases and writes arrive."""
        batch = [self._waiting.popleft()]
        size = len(batch[0][1].body)
        while self._waiting and (size := size + len(self._waiting[0][1].body)) <= _BATCH_BYTES:
            batch.append(self._waiting.popleft())
        with Turn(), self._busy_poller:
            began, answers = monotonic(), self._answer([query for _, query in batch])
            for (sender, query), (status, body) in zip(batch, answers, strict=True):
                self._rpc.send(sender, Message(query.number, status, "", body))
        self._answering = bool(self._waiting)
        if self._answering:
            self._loop.call_later(_PAUSE_SHARE * (monotonic() - began), self._answer_batch)

    def _answer(self, queries: list[Message]) -> list[tuple[int, bytes]]:
        """Return the status and the body of the reply to each query."""
        if self._stopped or not self.follower.serving:
            return [_NOT_SERVING] * len(queries)
        try:
            results = self.follower.engine.answer([Event.from_bytes(query.body) for query in queries])
            return [
                one.answer if isinstance(one, Refused) else (status_of(one), as_json(one)) for one in results
            ]
        except Replaced:
            return [_NOT_SERVING] * len(queries)
        except ConnectionError:
            cause = "The store didn't return the nodes' features; try again shortly."
        except Exception as error:
            if len(queries) > 1:  # answer them one by one, so that only the query that causes the error fails
                return [self._answer([query])[0] for query in queries]
            logger.exception("A query of %r failed", self.follower.log.name)
            cause = f"The learner failed on this query ({type(error).__name__}); see the worker's log."
        return [Refused(cause, 503).answer] * len(queries)


def _complete(future: "Future[T]", function: Callable[[], T]) -> None:
    """Give a future the result or the error of a call."""
    try:
        future.set_result(function())
    except Exception as error:
        future.set_exception(error)
