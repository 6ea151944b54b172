"""Carries requests and replies between the API's processes and the workers, over Redis's sharded pub/sub.

Each process subscribes to a channel, its *inbox*, under a random name. A worker has a further inbox for each of its
graphs, which gets the queries about that graph. Messages that are waiting for the same inbox are published together
as one *payload*: the sender's name, and then each message's header, graph and body.
Delivery is not guaranteed, so callers have timeouts and are told of the losses that can be detected.
"""

import asyncio
import itertools
import logging
import secrets
import struct
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ocgl.schema.errors import Refused
from ocgl.store.client import RedisClient
from ocgl.store.connection import RedisConnection
from ocgl.store.large_values import PIECE_BYTES, LargeValue

logger = logging.getLogger(__name__)
REQUEST = 0  # the status of a message that is not a reply
# The status of a reply from a worker that doesn't serve the graph just now; the caller asks another.
NOT_MINE = 421
# A message's number and status, and the lengths of its graph's name and its body.
_HEADER = struct.Struct("<QHBI")
_NAME_LENGTH = 16  # characters in the name of an inbox
_TRIES = 3  # the first may go to a server that has since failed over; a message that comes twice does no harm
_CHECK_SECONDS = 1.0  # between checks that the subscription still works; each costs two commands
_RECONNECT_SECONDS = 0.1


class Message(NamedTuple):
    """A request to a worker, or a worker's reply."""

    number: int  # chosen by the requester, and repeated in the reply
    status: int  # `REQUEST`, or a reply's HTTP status
    graph: str  # the graph that a query is about; empty in replies, and in commands for the worker itself
    body: bytes  # a request's event, or a reply's JSON


def random_name() -> str:
    """Return a name that is unique for all practical purposes, for an inbox or a log entry's tag."""
    return secrets.token_hex(_NAME_LENGTH // 2)


def _channel_of(name: str, graph: str = "") -> str:
    return f"ocgl:inbox:{{{name}}}{graph}"


async def _find_primary(server: RedisClient, channel: str) -> None:
    """Make sure that the client's next command for this channel goes to a primary.

    A cluster's replicas take pub/sub commands too, and each node counts only its own subscribers. A command with
    a key is redirected to the primary, and the client remembers that.
    """
    await server.call(channel, "EXISTS", channel)


async def is_subscribed(server: RedisClient, name: str, graph: str = "") -> bool:
    """Return whether a process listens to this inbox. Unlike a lease, this shows a process's death at once."""
    channel = _channel_of(name, graph)
    await _find_primary(server, channel)
    return bool(await server.call(channel, "SPUBLISH", channel, b""))


class RpcChannel:
    """One inbox, and its owner's way of sending to other inboxes. `listen` must be running for it to receive."""

    def __init__(
        self,
        server: RedisClient,
        receive: Callable[[str, list[Message]], None],
        lost: Callable[[list[Message] | None], None] = lambda messages: None,
        name: str = "",
        graph: str = "",
    ) -> None:
        """Set up an inbox.

        Args:
            server: The Redis to go through.
            receive: Called with the sender's name and the messages of each payload that arrives.
            lost: Called with sent messages that reached no one, or with None when incoming ones may have been
                missed.
            name: The name of the process, which is random by default.
            graph: If given, this is the process's inbox for the messages about that graph.
        """
        self.server = server
        self.receive = receive
        self.lost = lost
        self.name, self._graph = name or random_name(), graph
        self.listening = asyncio.Event()
        # The queued messages by receiver and graph. An inbox has an entry for as long as a task is delivering to it.
        self._outbox: dict[tuple[str, str], list[Message]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._subscription: RedisConnection | None = None

    def send(self, to: str, message: Message) -> None:
        """Queue a message for a process, and return at once. One about a graph goes to its inbox for that graph."""
        inbox = to, message.graph
        if inbox in self._outbox:
            self._outbox[inbox].append(message)
        else:
            self._outbox[inbox] = [message]
            self._start(self._deliver(inbox))

    async def unsubscribe(self) -> None:
        """Receive what Redis has already accepted for the inbox, and no more. `listen` must be cancelled right after.

        Senders take an accepted message for delivered, so they would wait for its answer until their timeout.
        """
        if connection := self._subscription:
            connection.send("SUNSUBSCRIBE")
            with suppress(TimeoutError):
                await asyncio.wait_for(connection.closed.wait(), _CHECK_SECONDS)

    async def drain(self) -> None:
        """Wait until the queued messages have been published or reported as lost."""
        await asyncio.gather(*self._tasks)

    async def _deliver(self, inbox: tuple[str, str]) -> None:
        """Publish what is queued for one inbox until nothing is left."""
        while messages := self._outbox[inbox]:
            self._outbox[inbox] = []
            parts, received = _pack(self.name, messages), False
            for _ in range(_TRIES):
                with suppress(Refused):
                    received = await self._publish(*inbox, parts)
                    break
            if not received:
                self.lost(messages)
        del self._outbox[inbox]

    async def _publish(self, to: str, graph: str, parts: list[bytes]) -> bool:
        """Publish the payload that has these parts, and return whether anyone was listening."""
        channel, size = _channel_of(to, graph), sum(map(len, parts))
        if size > PIECE_BYTES:  # besides, Redis disconnects a subscriber that is 32 MiB behind
            if not await is_subscribed(self.server, to, graph):
                return False
            large = LargeValue.at(f"{channel}:{random_name()}", size)
            await large.store(self.server.script, parts)
            parts = [large.to_bytes()]
        publish = partial(self.server.call, channel, "SPUBLISH", channel, b"".join(parts))
        if await publish():
            return True
        # A replica doesn't count the primary's subscribers. Only the primary can say that a payload reached no one.
        await _find_primary(self.server, channel)
        return bool(await publish())

    async def listen(self) -> None:
        """Stay subscribed to the inbox until cancelled, and reconnect whenever the subscription is lost."""
        channel = _channel_of(self.name, self._graph)
        for attempt in itertools.count():
            with suppress(Refused):
                await _find_primary(self.server, channel)
                connection, _ = await self.server.call_and_hold(channel, "SSUBSCRIBE", channel)
                connection.pass_pushes_to(partial(self._on_push, connection))
                self._subscription = connection
                self.listening.set()
                if attempt:
                    self.lost(None)  # replies to what was sent while reconnecting may have been missed too
                try:
                    await self._wait_until_broken(connection)
                finally:
                    connection.close()
            if self.listening.is_set() and not self._graph:  # once for each process
                logger.warning("The connection to Redis is lost; reconnecting")
            self.listening.clear()
            self.lost(None)
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _wait_until_broken(self, connection: RedisConnection) -> None:
        # The connection stays open when its server hangs or becomes a replica, so the subscription is tested too.
        while not connection.closed.is_set() and await is_subscribed(self.server, self.name, self._graph):
            with suppress(TimeoutError):
                await asyncio.wait_for(connection.closed.wait(), _CHECK_SECONDS)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _on_push(self, connection: RedisConnection, pushed: list[Any]) -> None:
        """Handle what Redis pushes to a subscriber: a list of its kind, the channel and the payload."""
        if pushed[0] != b"smessage":
            connection.close()  # the subscription has ended, on request or because the inbox moved to another shard
        elif large := LargeValue.referred_to(pushed[2]):
            self._start(self._fetch_stored(large))
        else:
            self._dispatch(pushed[2])

    async def _fetch_stored(self, large: LargeValue) -> None:
        with suppress(Refused):
            payload = await large.read(self.server)
            await large.discard(self.server)
            self._dispatch(payload)

    def _dispatch(self, payload: bytes | None) -> None:
        if payload:  # `is_subscribed` publishes empty ones
            self.receive(payload[:_NAME_LENGTH].decode(), list(_unpack(payload)))


def _pack(sender: str, messages: list[Message]) -> list[bytes]:
    parts = [sender.encode()]
    for number, status, graph, body in messages:
        parts += _HEADER.pack(number, status, len(graph), len(body)), graph.encode(), body
    return parts


def _unpack(payload: bytes) -> Iterator[Message]:
    start = _NAME_LENGTH
    while start < len(payload):
        number, status, graph_length, body_length = _HEADER.unpack_from(payload, start)
        graph_start = start + _HEADER.size
        body_start = graph_start + graph_length
        start = body_start + body_length
        yield Message(number, status, payload[graph_start:body_start].decode(), payload[body_start:start])
