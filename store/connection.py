"""One connection to Redis, made of the hiredis parser and a bare asyncio protocol.

redis-py only parses the URL and supplies the TLS context and the error classes. Its own connections take several
turns of the event loop for each command, which together cost more than a prediction does.
"""

import asyncio
from collections.abc import Callable
from typing import Any

import hiredis
from redis.asyncio.connection import DefaultParser

Address = tuple[str, int] | None  # a host and a port, or None for the server in the URL


class RedisConnection(asyncio.Protocol):
    """A connection that carries one command at a time. Once it is lost, every command raises ConnectionError."""

    transport: asyncio.Transport

    def __init__(self, address: Address, timeout: float) -> None:
        self.address = address
        self.timeout = timeout
        self.loop = asyncio.get_running_loop()
        # What Redis pushes to a subscriber. It may come in one packet with the reply to the subscription.
        self._early_pushes: list[list[Any]] = []
        self._on_push: Callable[[list[Any]], None] = self._early_pushes.append
        self.closed = asyncio.Event()
        self._reader = hiredis.Reader(replyError=DefaultParser.parse_error)
        self._reply: asyncio.Future[Any] | None = None

    @classmethod
    async def open(cls, url: Any, address: Address, timeout: float) -> "RedisConnection":
        """Connect and log in. `url` is an unconnected redis-py connection, which holds the URL's settings."""
        connection, loop = cls(address, timeout), asyncio.get_running_loop()
        async with asyncio.timeout(timeout):
            if hasattr(url, "path"):
                await loop.create_unix_connection(lambda: connection, url.path)
            else:
                tls = url.ssl_context.get() if hasattr(url, "ssl_context") else None
                await loop.create_connection(lambda: connection, *(address or (url.host, url.port)), ssl=tls)
        try:
            if url.username or url.password:
                await connection.exchange("AUTH", url.username or "default", url.password or "")
            if url.db:
                await connection.exchange("SELECT", url.db)
        except BaseException:
            connection.close()
            raise
        return connection

    async def exchange(self, *command: Any) -> Any:
        """Send a command and return its reply. The connection is closed if none comes within the timeout."""
        if self.transport.is_closing():
            raise ConnectionError
        self._reply = reply = self.loop.create_future()
        self.transport.write(hiredis.pack_command(command))
        timer = self.loop.call_later(self.timeout, self.close)
        try:
            return await reply
        except asyncio.CancelledError:
            self.close()  # otherwise the reply would be taken for that of the next command
            raise
        finally:
            timer.cancel()

    def pass_pushes_to(self, receive: Callable[[list[Any]], None]) -> None:
        """Have a function called with all that Redis has pushed to this subscriber, and all that it will."""
        self._on_push = receive
        while self._early_pushes:
            receive(self._early_pushes.pop(0))

    def send(self, *command: Any) -> None:
        """Send a subscriber's command, whose reply is pushed after all earlier messages."""
        if not self.transport.is_closing():
            self.transport.write(hiredis.pack_command(command))

    def close(self) -> None:
        self.transport.abort()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        while (parsed := self._reader.gets()) is not False:
            reply, self._reply = self._reply, None
            if reply is None:
                self._on_push(parsed)
            elif reply.done():
                pass  # the caller was cancelled
            elif isinstance(parsed, Exception):
                reply.set_exception(parsed)
            else:
                reply.set_result(parsed)

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()
        if self._reply and not self._reply.done():
            self._reply.set_exception(ConnectionError())
