"""Commands to a Redis server or cluster.

redis-py's clients would send a command again after a lost connection, and can't keep `WAIT` on the
connection that wrote. So the routing is here: a slot's home is learned from the cluster's
redirections, and nothing that may have been carried out is sent twice.
"""

import asyncio
import hashlib
import math
import ssl
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from importlib.resources import files
from typing import Any

from redis import exceptions
from redis.asyncio.connection import Connection, parse_url
from redis.crc import key_slot

from ocgl.schema.errors import Refused
from ocgl.store.connection import Address, RedisConnection
from ocgl.store.headroom import Headroom

FULL = "The store is full; delete nodes or graphs, or give Redis more memory."
ONE_IF_ANY = -1  # as `wait_for`: wait for one replica, unless the server has none
_WAIT_MILLISECONDS = 2_000  # for replicas to confirm a write
_REPLICAS_SECONDS = 0.25  # for which it is remembered whether a server has a replica
_BAD_URL = "--redis-url must look like redis://host:6379, rediss://host:6379 or unix:///path."
_WIRES = 256  # in use at once, to one server
_slot = lru_cache(4_096)(lambda key: key_slot(key.encode()))


class RedisUnavailable(Refused, ConnectionError):
    """Redis can't be reached or can't serve. A write may or may not have been stored."""

    def __init__(self, cause: str) -> None:
        Refused.__init__(self, f"Redis is not available ({cause}); try again shortly.", 503)
        self.cause = cause


class CommandRejected(RedisUnavailable):
    """Redis answered with an error, for instance because it doesn't allow the command."""


class RedisLoading(RedisUnavailable):
    def __init__(self) -> None:
        super().__init__("it is loading its data")


def pairs(flat: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """Of a reply that is a name, its value, a name, and so on."""
    return zip(flat[::2], flat[1::2], strict=True)


@cache
def _script(name: str, oom: bool) -> tuple[str, str]:
    folder = files(__package__) / "lua"
    text = "#!lua flags=allow-oom\n" if oom else "#!lua\n"
    text += (folder / "prelude.lua").read_text() + (folder / f"{name}.lua").read_text()
    return hashlib.sha1(text.encode()).hexdigest(), text


class RedisClient:
    """For use in one event loop."""

    def __init__(self, url: str, timeout: float = 10) -> None:
        try:
            options: dict[str, Any] = dict(parse_url(url))
            self._url = options.pop("connection_class", Connection)(**options)
        except (ValueError, TypeError):
            raise Refused(_BAD_URL) from None
        self._idle: dict[Address, list[RedisConnection]] = defaultdict(list)
        self._turns: dict[Address, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_WIRES))
        self._homes: dict[int, Address] = {}
        self._headrooms: dict[Address, Headroom] = {}
        self._replicas: dict[Address, tuple[float, bool]] = {}
        self.addresses: list[Address] = [None]  # the first is asked about a slot without a known home
        self.url, self.timeout = url, timeout

    def twin(self, timeout: float) -> "RedisClient":
        """The same servers, for another event loop or with another timeout."""
        twin = RedisClient(self.url, timeout)
        twin.addresses = list(self.addresses)
        return twin

    async def call(self, key: str, *command: Any, wait_for: int = 0) -> Any:
        """Run a command where `key` lives, and wait until that many of its replicas have it."""
        wire, reply = await self.hold(key, *command, wait_for=wait_for)
        self._idle[wire.home].append(wire)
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

    async def add(self, name: str, keys: list[str], *args: Any, wait_for: int = 0) -> Any:
        """Run a script that stores the bytes among its arguments, unless the server is nearly full."""
        headroom, size = self.headroom(keys[0]), sum(len(arg) for arg in args if isinstance(arg, bytes))
        if not await headroom.allows(size):
            raise Refused(FULL, 507)
        headroom.in_flight += size
        try:
            return await self.script(name, keys, *args, oom=False, wait_for=wait_for)
        finally:
            headroom.in_flight -= size

    def headroom(self, key: str) -> Headroom:
        """Return the free memory of the server where `key` was last found."""
        address = self._homes.get(_slot(key), self.addresses[0])
        if address not in self._headrooms:
            self._headrooms[address] = Headroom(partial(self.memory, address))
        return self._headrooms[address]

    async def ask(self, address: Address, *command: str) -> Any:
        """Run a command that has no key on one server."""
        wire, reply = await self.at(address, *command)
        self._idle[address].append(wire)
        return reply

    async def info(self, address: Address, *sections: str) -> dict[str, str]:
        """Return the fields of INFO. Managed servers leave out some of them."""
        lines = (await self.ask(address, "INFO", *sections)).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    async def memory(self, address: Address) -> tuple[int, int]:
        """Return the bytes that a server uses, and its limit. Either is 0 where it doesn't tell."""
        info = await self.info(address, "memory")
        return int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))

    def node(self, host: str | None, port: int, named_by: Address) -> tuple[str, int]:
        """Return a cluster node's address. One that is given no host shares that of the server that named it."""
        own_host: str = named_by[0] if named_by else getattr(self._url, "host", "localhost")
        return host or own_host, port

    async def hold(self, key: str, *command: Any, wait_for: int = 0) -> tuple[RedisConnection, Any]:
        """Like `call`, but the caller keeps the connection."""
        slot, asking = _slot(key), False
        address = self._homes.get(slot, self.addresses[0])
        for _ in range(8):
            try:
                return await self.at(address, *command, asking=asking, wait_for=wait_for)
            except exceptions.AskError as moved:
                address = self.node(moved.host, moved.port, address)
                asking = not isinstance(moved, exceptions.MovedError)
                if not asking:
                    self._homes[slot] = address
        raise RedisUnavailable("the cluster keeps redirecting")

    async def at(
        self, address: Address, *command: Any, asking: bool = False, wait_for: int = 0
    ) -> tuple[RedisConnection, Any]:
        """Run a command on one server."""
        wire, turns = None, self._turns[address]
        await turns.acquire()
        try:
            idle = self._idle[address]
            while idle and idle[-1].transport.is_closing():
                idle.pop()
            wire = idle.pop() if idle else await RedisConnection.open(self._url, address, self.timeout)
            if asking:
                await wire.exchange("ASKING")
            reply = await wire.exchange(*command)
            if wait_for and not await self._replicated(wire, wait_for):
                raise exceptions.TryAgainError("too few replicas confirmed the write")
            return wire, reply
        except (exceptions.RedisError, OSError) as error:
            if wire:
                self._idle[address].append(wire)
                if isinstance(error, exceptions.ReadOnlyError):
                    wire.close()  # after a failover, a new connection reaches the new primary
            raise self._explained(error, address) from None
        finally:
            turns.release()

    async def _replicated(self, wire: RedisConnection, wait_for: int) -> bool:
        """Wait for replicas to confirm the connection's last write, and return whether enough of them did."""
        if wait_for != ONE_IF_ANY:
            return bool(await wire.exchange("WAIT", wait_for, _WAIT_MILLISECONDS) >= wait_for)
        if not await self._has_replica(wire, _REPLICAS_SECONDS):
            return True
        return await self._replicated(wire, 1) or not await self._has_replica(wire, 0)

    async def _has_replica(self, wire: RedisConnection, max_age: float) -> bool:
        """Return whether the server has a replica that is up to date, as of at most `max_age` seconds ago."""
        asked_at, found = self._replicas.get(wire.home, (-math.inf, False))
        if (now := time.monotonic()) - asked_at >= max_age:
            found = b"state=online" in await wire.exchange("INFO", "replication")
            self._replicas[wire.home] = now, found
        return found

    def _explained(self, error: Exception, address: Address) -> Exception:
        match error:
            case exceptions.AskError() | exceptions.NoScriptError():
                return error
            case exceptions.AuthenticationError():
                return Refused("Redis refused the user or password in --redis-url.", 503)
            case ssl.SSLCertVerificationError():
                cause = error.verify_message
                return Refused(f"Redis's certificate is not trusted ({cause}); see ssl_ca_certs.", 503)
            case exceptions.OutOfMemoryError():
                return Refused(FULL, 507)
            case exceptions.ResponseError():
                return CommandRejected(str(error)[:120])
        # The server itself is in trouble, so ask the others first.
        self._homes = {slot: home for slot, home in self._homes.items() if home != address}
        self.addresses.sort(key=lambda known: known == address)
        return (
            RedisLoading()
            if isinstance(error, exceptions.BusyLoadingError)
            else RedisUnavailable("no connection")
        )

    async def close(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop().close()
