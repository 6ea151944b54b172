"""Commands to a Redis server or cluster, on redis-py's connections.

redis-py's clients would send a command again after a lost connection, can't keep `WAIT` on the
connection that wrote, and cost more than a prediction. So the routing is here: a slot's home is
learned from the cluster's redirections, and nothing that may have been carried out is sent twice.
"""

import asyncio
import hashlib
from collections import defaultdict
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from redis import exceptions
from redis.asyncio.connection import Connection, parse_url
from redis.crc import key_slot

from ocgl.schema.errors import Refused

Address = tuple[str, int] | None  # None: the one in the URL
FULL = "The store is full; delete nodes or graphs, or give Redis more memory."
_slot = lru_cache(4_096)(lambda key: key_slot(key.encode()))


class Away(Refused, ConnectionError):
    """Redis can't be reached or can't serve. A write may or may not have been stored."""

    def __init__(self, cause: str) -> None:
        Refused.__init__(self, f"Redis is not available ({cause}); try again shortly.", 503)


@cache
def _script(name: str, oom: bool) -> tuple[str, str]:
    folder = files(__package__) / "lua"
    text = "#!lua flags=allow-oom\n" if oom else "#!lua\n"
    text += (folder / "prelude.lua").read_text() + (folder / f"{name}.lua").read_text()
    return hashlib.sha1(text.encode()).hexdigest(), text


class Server:
    """For use in one event loop."""

    def __init__(self, url: str, timeout: float = 10) -> None:
        try:
            options: dict[str, Any] = dict(parse_url(url))
        except ValueError:
            raise Refused(
                "--redis-url must look like redis://host:6379, rediss://host:6379 or unix:///path."
            ) from None
        self._connection = options.pop("connection_class", Connection)
        self._options = options | {"protocol": 2, "socket_timeout": None, "socket_read_size": 2**20}
        self._idle: dict[Address, list[Connection]] = defaultdict(list)
        self._homes: dict[int, Address] = {}
        self.addresses: list[Address] = [None]  # the first is asked about a slot without a known home
        self.url, self.timeout = url, timeout

    async def call(self, key: str, *command: Any, wait_for: int = 0) -> Any:
        """Run a command where `key` lives, and wait until that many of its replicas have it."""
        connection, reply = await self.hold(key, *command, wait_for=wait_for)
        self._idle[connection.home].append(connection)
        return reply

    async def script(
        self, name: str, keys: list[str], *args: Any, oom: bool = True, wait_for: int = 0
    ) -> Any:
        """With `oom`, a script runs even when Redis is out of memory."""
        digest, text = _script(name, oom)
        try:
            return await self.call(keys[0], "EVALSHA", digest, len(keys), *keys, *args, wait_for=wait_for)
        except exceptions.NoScriptError:
            return await self.call(keys[0], "EVAL", text, len(keys), *keys, *args, wait_for=wait_for)

    async def hold(self, key: str, *command: Any, wait_for: int = 0) -> tuple[Any, Any]:
        """Like `call`, but the caller keeps the connection."""
        slot, asking = _slot(key), False
        address = self._homes.get(slot, self.addresses[0])
        for _ in range(8):
            try:
                return await self.at(address, *command, asking=asking, wait_for=wait_for)
            except exceptions.AskError as moved:
                address, asking = (moved.host, moved.port), not isinstance(moved, exceptions.MovedError)
                if not asking:
                    self._homes[slot] = address
        raise Away("the cluster keeps redirecting")

    async def at(
        self, address: Address, *command: Any, asking: bool = False, wait_for: int = 0
    ) -> tuple[Any, Any]:
        """Run a command on one server."""
        connection = None
        try:
            async with asyncio.timeout(self.timeout):
                connection = await self._connect(address)
                if asking:
                    await _exchange(connection, "ASKING")
                reply = await _exchange(connection, *command)
                if wait_for and await _exchange(connection, "WAIT", wait_for, 2_000) < wait_for:
                    raise exceptions.TryAgainError("too few replicas confirmed the write")
                return connection, reply
        except exceptions.AuthenticationError:
            raise Refused("Redis refused the user or password in --redis-url.", 503) from None
        except (exceptions.ConnectionError, exceptions.TimeoutError, OSError) as error:
            self._homes = {slot: home for slot, home in self._homes.items() if home != address}
            self.addresses.sort(key=lambda known: known == address)
            loading = isinstance(error, exceptions.BusyLoadingError)
            raise Away("it is loading its data" if loading else "no connection") from None
        except exceptions.ResponseError as error:
            self._idle[address].append(connection)
            if isinstance(error, exceptions.AskError | exceptions.NoScriptError):
                raise
            if isinstance(error, exceptions.OutOfMemoryError):
                raise Refused(FULL, 507) from None
            raise Away(str(error)[:120]) from None

    async def _connect(self, address: Address) -> Any:
        idle = self._idle[address]
        while idle:
            connection = idle.pop()
            try:
                if not await connection.can_read():
                    return connection
            except (exceptions.ConnectionError, OSError):
                pass  # closed by the server while it was idle
            await connection.disconnect(nowait=True)
        fresh = self._connection(
            **self._options | ({"host": address[0], "port": address[1]} if address else {})
        )
        fresh.home = address
        await fresh.connect()
        return fresh

    async def close(self) -> None:
        for idle in self._idle.values():
            while idle:
                await idle.pop().disconnect(nowait=True)


async def _exchange(connection: Any, *command: Any) -> Any:
    await connection.send_command(*command, check_health=False)
    return await connection.read_response()
