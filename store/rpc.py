"""Queries and replies between processes, over sharded pub/sub. A message may be lost.

Each process has one inbox. Letters for the same inbox that wait together travel as one message.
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

log = logging.getLogger(__name__)
REQUEST = 0  # the status of a letter that is not a reply
NOT_MINE = 421  # of a reply from a worker that doesn't serve the graph just now
_HEAD = struct.Struct("<QHBI")
_NAME = 16  # characters of an inbox's name
_TRIES = 3  # the first may go to a server that has since failed over; a letter that comes twice does no harm
_CHECK = 1.0  # seconds between two checks that the subscription still holds
_MESSAGE = 4 * 2**20  # Redis disconnects a subscriber at 32 MiB, so more than this is parked in a key


class Message(NamedTuple):
    number: int  # pairs a reply with its request
    status: int
    graph: str
    body: bytes


def random_name() -> str:
    return secrets.token_hex(_NAME // 2)


def channel(name: str) -> str:
    return f"ocgl:inbox:{{{name}}}"


async def is_subscribed(server: RedisClient, name: str) -> bool:
    """False as soon as the process has died."""
    # A cluster's replicas take pub/sub commands too, and each node counts only its own subscribers.
    # A command with a key is sent on to the primary, and `server` remembers the way.
    address = channel(name)
    await server.call(address, "EXISTS", address)
    return bool(await server.call(address, "SPUBLISH", address, b""))


class RpcChannel:
    def __init__(
        self,
        server: RedisClient,
        receive: Callable[[str, list[Message]], None],
        lost: Callable[[list[Message] | None], None] = lambda messages: None,
    ) -> None:
        """`lost` gets the letters that reached no one, or None when incoming ones may have been missed."""
        self.server, self.receive, self.lost = server, receive, lost
        self.name = random_name()
        self.listening = asyncio.Event()
        self._waiting: dict[str, list[Message]] = {}
        self._senders: set[asyncio.Task[None]] = set()

    def send(self, to: str, message: Message) -> None:
        if to in self._waiting:
            self._waiting[to].append(message)
        else:
            self._waiting[to] = [message]
            self._start(self._deliver(to))

    async def sent(self) -> None:
        await asyncio.gather(*self._senders)

    async def _deliver(self, to: str) -> None:
        sender = self.name.encode()
        while messages := self._waiting[to]:
            self._waiting[to] = []
            parts = [sender]
            for number, status, graph, body in messages:
                parts += _HEAD.pack(number, status, len(graph), len(body)), graph.encode(), body
            message, received = b"".join(parts), False
            for _ in range(_TRIES):
                with suppress(Refused):
                    received = await self._publish(to, message)
                    break
            if not received:
                self.lost(messages)
        del self._waiting[to]

    async def _publish(self, to: str, message: bytes) -> bool:
        address = channel(to)
        if len(message) > _MESSAGE:
            if not await is_subscribed(self.server, to):
                return False
            await self.server.script("park", [key := f"{address}:{random_name()}"], message)
            message = key.encode()
        received = await self.server.call(address, "SPUBLISH", address, message)
        return bool(received) or await is_subscribed(self.server, to)  # a replica passes a message on

    async def listen(self) -> None:
        address = channel(self.name)
        for attempt in itertools.count():
            with suppress(Refused):
                await self.server.call(address, "EXISTS", address)  # as in `is_subscribed`
                wire, _ = await self.server.hold(address, "SSUBSCRIBE", address)
                wire.on_message = partial(self._hear, wire)
                self.listening.set()
                if attempt:
                    self.lost(None)  # again, for the replies to what was sent during this attempt
                try:
                    # Nothing closes the connection to a server that hangs or has become a replica.
                    while not wire.closed.is_set() and await is_subscribed(self.server, self.name):
                        with suppress(TimeoutError):
                            await asyncio.wait_for(wire.closed.wait(), _CHECK)
                finally:
                    wire.close()
            if self.listening.is_set():
                log.warning("The connection to Redis is lost; reconnecting")
                self.listening.clear()
            self.lost(None)
            await asyncio.sleep(0.1)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._senders.add(task := asyncio.create_task(work))
        task.add_done_callback(self._senders.discard)

    def _hear(self, wire: RedisConnection, pushed: list[Any]) -> None:
        if pushed[0] != b"smessage":
            wire.close()  # the inbox has moved to another shard
        elif pushed[2].startswith(b"ocgl:"):
            self._start(self._collect(pushed[2]))
        else:
            self._open(pushed[2])

    async def _collect(self, key: bytes) -> None:
        with suppress(Refused):
            self._open(await self.server.call(channel(self.name), "GETDEL", key))

    def _open(self, message: bytes | None) -> None:
        if message:
            self.receive(message[:_NAME].decode(), list(_letters(message)))


def _letters(message: bytes) -> Iterator[Message]:
    at = _NAME
    while at < len(message):
        number, status, name, size = _HEAD.unpack_from(message, at)
        body = at + _HEAD.size + name
        yield Message(
            number, status, message[body - name : body].decode(), message[body : (at := body + size)]
        )
