"""One connection to Redis: hiredis on a bare asyncio protocol.

redis-py reads the URL and supplies the TLS context and the errors. Its own connections take several
turns of the event loop for each command, which together cost more than a prediction.
"""

import asyncio
from collections.abc import Callable
from typing import Any

import hiredis
from redis.asyncio.connection import DefaultParser

Address = tuple[str, int] | None  # None: the one in the URL


class RedisConnection(asyncio.Protocol):
    """Carries one command at a time. Once it is lost, every wait on it raises ConnectionError."""

    transport: asyncio.Transport

    def __init__(self, home: Address, timeout: float) -> None:
        self.home, self.timeout, self.loop = home, timeout, asyncio.get_running_loop()
        self.on_message: Callable[[list[Any]], None] | None = None  # for what comes unasked, once subscribed
        self.closed = asyncio.Event()
        self._reader = hiredis.Reader(replyError=DefaultParser.parse_error)
        self._reply: asyncio.Future[Any] | None = None

    @classmethod
    async def open(cls, url: Any, home: Address, timeout: float) -> "RedisConnection":
        """`url` is redis-py's unconnected connection for the URL."""
        wire, loop = cls(home, timeout), asyncio.get_running_loop()
        async with asyncio.timeout(timeout):
            if hasattr(url, "path"):
                await loop.create_unix_connection(lambda: wire, url.path)
            else:
                tls = url.ssl_context.get() if hasattr(url, "ssl_context") else None
                await loop.create_connection(lambda: wire, *(home or (url.host, url.port)), ssl=tls)
        try:
            if url.username or url.password:
                await wire.exchange("AUTH", url.username or "default", url.password or "")
            if url.db:
                await wire.exchange("SELECT", url.db)
        except BaseException:
            wire.close()
            raise
        return wire

    async def exchange(self, *command: Any) -> Any:
        if self.transport.is_closing():
            raise ConnectionError
        self._reply = reply = self.loop.create_future()
        self.transport.write(hiredis.pack_command(command))
        timer = self.loop.call_later(self.timeout, self.close)
        try:
            return await reply
        except asyncio.CancelledError:
            self.close()  # or its reply would be taken for the next command's
            raise
        finally:
            timer.cancel()

    def close(self) -> None:
        self.transport.abort()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        while (found := self._reader.gets()) is not False:
            reply, self._reply = self._reply, None
            if reply is None:
                if self.on_message:
                    self.on_message(found)
            elif not reply.done():
                (reply.set_exception if isinstance(found, Exception) else reply.set_result)(found)

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()
        if self._reply and not self._reply.done():
            self._reply.set_exception(ConnectionError())
