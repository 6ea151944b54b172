"""Commands to a Redis server or cluster.

redis-py's clients would send a command again after a lost connection, and can't keep `WAIT` on the
connection that wrote. So the routing is here: a slot's home is learned from the cluster's
redirections, and nothing that may have been carried out is sent twice.
"""

import asyncio
import hashlib
import ssl
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from redis import exceptions
from redis.asyncio.connection import Connection, parse_url
from redis.crc import key_slot

from ocgl.schema.errors import Refused
from ocgl.store.wire import Address, Wire

FULL = "The store is full; delete nodes or graphs, or give Redis more memory."
_BAD_URL = "--redis-url must look like redis://host:6379, rediss://host:6379 or unix:///path."
_WIRES = 256  # in use at once, to one server
_slot = lru_cache(4_096)(lambda key: key_slot(key.encode()))


class Away(Refused, ConnectionError):
    """Redis can't be reached or can't serve. A write may or may not have been stored."""

    def __init__(self, cause: str) -> None:
        Refused.__init__(self, f"Redis is not available ({cause}); try again shortly.", 503)
        self.cause = cause


class Loading(Away):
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


class Server:
    """For use in one event loop."""

    def __init__(self, url: str, timeout: float = 10) -> None:
        try:
            options: dict[str, Any] = dict(parse_url(url))
            self._url = options.pop("connection_class", Connection)(**options)
        except (ValueError, TypeError):
            raise Refused(_BAD_URL) from None
        self._idle: dict[Address, list[Wire]] = defaultdict(list)
        self._turns: dict[Address, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_WIRES))
        self._homes: dict[int, Address] = {}
        self.addresses: list[Address] = [None]  # the first is asked about a slot without a known home
        self.url, self.timeout = url, timeout

    def twin(self, timeout: float) -> "Server":
        """The same servers, for another event loop or with another timeout."""
        twin = Server(self.url, timeout)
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

    async def hold(self, key: str, *command: Any, wait_for: int = 0) -> tuple[Wire, Any]:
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
    ) -> tuple[Wire, Any]:
        """Run a command on one server."""
        wire, turns = None, self._turns[address]
        await turns.acquire()
        try:
            idle = self._idle[address]
            while idle and idle[-1].transport.is_closing():
                idle.pop()
            wire = idle.pop() if idle else await Wire.open(self._url, address, self.timeout)
            if asking:
                await wire.exchange("ASKING")
            reply = await wire.exchange(*command)
            if wait_for and await wire.exchange("WAIT", wait_for, 2_000) < wait_for:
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
                return Away(str(error)[:120])
        # The server itself is in trouble, so ask the others first.
        self._homes = {slot: home for slot, home in self._homes.items() if home != address}
        self.addresses.sort(key=lambda known: known == address)
        return Loading() if isinstance(error, exceptions.BusyLoadingError) else Away("no connection")

    async def close(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop().close()
