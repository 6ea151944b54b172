"""Sends commands to a Redis server or cluster, over a pool of connections.

redis-py's clients would send a command again after a lost connection, which could append a write twice, and they
can't keep `WAIT` on the connection that wrote. So the routing is done here. The server of each hash slot is learned
from the cluster's redirections, and a command that may have been carried out is never sent a second time.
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
ONE_IF_ANY = -1  # a value for `wait_for`: wait for one replica, unless the server has none
_WAIT_MILLISECONDS = 2_000  # a write that the replicas have not confirmed by then is not acknowledged
# Whether a server has a replica is cached this long, to save a round trip per write.
_REPLICA_CHECK_SECONDS = 0.25
_MAX_REDIRECTIONS = 8  # a moving slot takes one or two; many more mean that the cluster's nodes disagree
_BAD_URL = "--redis-url must look like redis://host:6379, rediss://host:6379 or unix:///path."
_MAX_CONNECTIONS = 256  # in use at once to one server, so that a burst can't exhaust its limit on clients


@lru_cache(4_096)
def _slot(key: str) -> int:
    return key_slot(key.encode())


class RedisUnavailable(Refused, ConnectionError):
    """Redis can't be reached or can't serve. A write may or may not have been stored."""

    def __init__(self, cause: str) -> None:
        Refused.__init__(self, f"Redis is not available ({cause}); try again shortly.", 503)
        self.cause = cause


class CommandRejected(RedisUnavailable):
    """Redis answered with an error, for instance because it doesn't allow the command."""


class RedisLoading(RedisUnavailable):
    """Redis has just started, and is still reading its files."""

    def __init__(self) -> None:
        super().__init__("it is loading its data")


def pairs(flat: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """Turn a flat reply of alternating names and values into (name, value) pairs."""
    return zip(flat[::2], flat[1::2], strict=True)


@cache
def _load_script(name: str, allow_oom: bool) -> tuple[str, str]:
    """Return the SHA-1 and the text of a script in `lua/`, with the prelude in front of it."""
    folder = files(__package__) / "lua"
    text = "#!lua flags=allow-oom\n" if allow_oom else "#!lua\n"
    text += (folder / "prelude.lua").read_text() + (folder / f"{name}.lua").read_text()
    return hashlib.sha1(text.encode()).hexdigest(), text


class RedisClient:
    """A pool of connections to the servers behind one URL. It may be used from one event loop only.

    Connection problems and error replies are raised as `Refused` with status 503, or 507 if Redis is out of memory.
    """

    def __init__(self, url: str, timeout: float = 10) -> None:
        try:
            options: dict[str, Any] = dict(parse_url(url))
            self._parsed_url = options.pop("connection_class", Connection)(**options)
        except (ValueError, TypeError):
            raise Refused(_BAD_URL) from None
        self._idle: dict[Address, list[RedisConnection]] = defaultdict(list)
        self._connection_limits: dict[Address, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_MAX_CONNECTIONS)
        )
        self._slot_addresses: dict[int, Address] = {}
        self._headrooms: dict[Address, Headroom] = {}
        # For each server: when it was last asked whether it has a replica, and its answer.
        self._replicas: dict[Address, tuple[float, bool]] = {}
        self.addresses: list[Address] = [None]  # a slot whose server is not known yet is tried at the first
        self.url = url
        self.timeout = timeout  # seconds for connecting, and for each reply

    def clone(self, timeout: float) -> "RedisClient":
        """Return a client for the same servers with its own connections, for another event loop or timeout."""
        clone = RedisClient(self.url, timeout)
        clone.addresses = list(self.addresses)
        return clone

    async def call(self, key: str, *command: Any, wait_for: int = 0) -> Any:
        """Run a command on the server that holds `key`, and wait until `wait_for` of its replicas have it."""
        connection, reply = await self.call_and_hold(key, *command, wait_for=wait_for)
        self._idle[connection.address].append(connection)
        return reply

    async def script(
        self, name: str, keys: list[str], *args: Any, allow_oom: bool = True, wait_for: int = 0
    ) -> Any:
        """Run the script `lua/<name>.lua`. With `allow_oom`, it runs even when Redis is out of memory."""
        digest, text = _load_script(name, allow_oom)
        try:
            return await self.call(keys[0], "EVALSHA", digest, len(keys), *keys, *args, wait_for=wait_for)
        except exceptions.NoScriptError:
            return await self.call(keys[0], "EVAL", text, len(keys), *keys, *args, wait_for=wait_for)

    async def script_if_room(self, name: str, keys: list[str], *args: Any, wait_for: int = 0) -> Any:
        """Run a script that stores the bytes among its arguments, or refuse with 507 if Redis is nearly full."""
        headroom = self.headroom(keys[0])
        size = sum(len(arg) for arg in args if isinstance(arg, bytes))
        if not await headroom.allows(size):
            raise Refused(FULL, 507)
        headroom.in_flight += size
        try:
            return await self.script(name, keys, *args, allow_oom=False, wait_for=wait_for)
        finally:
            headroom.in_flight -= size

    def headroom(self, key: str) -> Headroom:
        """Return the estimate of the free memory of the server where `key` was last found."""
        address = self._slot_addresses.get(_slot(key), self.addresses[0])
        if address not in self._headrooms:
            self._headrooms[address] = Headroom(partial(self.memory, address))
        return self._headrooms[address]

    async def call_server(self, address: Address, *command: str) -> Any:
        """Run a command that has no key on one server."""
        connection, reply = await self._send(address, *command)
        self._idle[address].append(connection)
        return reply

    async def info(self, address: Address, *sections: str) -> dict[str, str]:
        """Return the fields of INFO. Managed servers leave out some of them."""
        lines = (await self.call_server(address, "INFO", *sections)).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    async def memory(self, address: Address) -> tuple[int, int]:
        """Return the bytes that a server uses, and its limit. Either is 0 where it doesn't tell."""
        info = await self.info(address, "memory")
        return int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))

    def node_address(self, host: str | None, port: int, named_by: Address) -> tuple[str, int]:
        """Return a cluster node's address. One that is given no host shares that of the server that named it."""
        own_host: str = named_by[0] if named_by else getattr(self._parsed_url, "host", "localhost")
        return host or own_host, port

    async def call_and_hold(self, key: str, *command: Any, wait_for: int = 0) -> tuple[RedisConnection, Any]:
        """Run a command as `call` does, but hand the connection to the caller and not back to the pool."""
        slot, asking = _slot(key), False
        address = self._slot_addresses.get(slot, self.addresses[0])
        for _ in range(_MAX_REDIRECTIONS):
            try:
                return await self._send(address, *command, asking=asking, wait_for=wait_for)
            except exceptions.AskError as redirection:
                # MOVED, a subclass of this error, is permanent. ASK holds for one command during a migration.
                address = self.node_address(redirection.host, redirection.port, address)
                asking = not isinstance(redirection, exceptions.MovedError)
                if not asking:
                    self._slot_addresses[slot] = address
        raise RedisUnavailable("the cluster keeps redirecting")

    async def _send(
        self, address: Address, *command: Any, asking: bool = False, wait_for: int = 0
    ) -> tuple[RedisConnection, Any]:
        """Run a command on one server, and return the connection that carried it with the reply."""
        connection = None
        limit = self._connection_limits[address]
        await limit.acquire()
        try:
            idle = self._idle[address]
            while idle and idle[-1].transport.is_closing():
                idle.pop()
            connection = (
                idle.pop() if idle else await RedisConnection.open(self._parsed_url, address, self.timeout)
            )
            if asking:
                await connection.exchange("ASKING")
            reply = await connection.exchange(*command)
            if wait_for and not await self._replicated(connection, wait_for):
                raise exceptions.TryAgainError("too few replicas confirmed the write")
            return connection, reply
        except (exceptions.RedisError, OSError) as error:
            if connection:
                self._idle[address].append(connection)
                if isinstance(error, exceptions.ReadOnlyError):
                    connection.close()  # after a failover, a new connection reaches the new primary
            raise self._translate_error(error, address) from None
        finally:
            limit.release()

    async def _replicated(self, connection: RedisConnection, wait_for: int) -> bool:
        """Wait for replicas to confirm the connection's last write, and return whether enough of them did."""
        if wait_for != ONE_IF_ANY:
            return bool(await connection.exchange("WAIT", wait_for, _WAIT_MILLISECONDS) >= wait_for)
        if not await self._has_replica(connection, _REPLICA_CHECK_SECONDS):
            return True
        return await self._replicated(connection, 1) or not await self._has_replica(connection, 0)

    async def _has_replica(self, connection: RedisConnection, max_age: float) -> bool:
        """Return whether the server has a replica that is up to date, as of at most `max_age` seconds ago."""
        asked_at, found = self._replicas.get(connection.address, (-math.inf, False))
        now = time.monotonic()
        if now - asked_at >= max_age:
            found = b"state=online" in await connection.exchange("INFO", "replication")
            self._replicas[connection.address] = now, found
        return found

    def _translate_error(self, error: Exception, address: Address) -> Exception:
        """Return the error to raise for one from redis-py or the socket, and avoid a server that failed."""
        match error:
            case exceptions.AskError() | exceptions.NoScriptError():
                return error  # `call_and_hold` and `script` handle these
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
        self._slot_addresses = {
            slot: known for slot, known in self._slot_addresses.items() if known != address
        }
        self.addresses.sort(key=lambda known: known == address)
        if isinstance(error, exceptions.BusyLoadingError):
            return RedisLoading()
        return RedisUnavailable("no connection")

    async def close(self) -> None:
        """Close the connections that are in the pool."""
        for idle in self._idle.values():
            while idle:
                idle.pop().close()
