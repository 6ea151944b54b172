"""Refuses a Redis that could lose data, and data from a newer ocgl."""

import asyncio
import time

from ocgl.schema.errors import Refused
from ocgl.store import survey
from ocgl.store.catalog import Catalog
from ocgl.store.log import Log
from ocgl.store.server import Away, Loading, Server, pairs
from ocgl.store.wire import Address

_PATIENCE = 10  # seconds for Redis to come up; loading its data doesn't count
_CURE = "set appendonly yes and appendfsync always, or pass --accept-data-loss."


async def vet(server: Server, accept_data_loss: bool) -> None:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            for address in await survey.discover(server):
                await _vet_one(server, address, accept_data_loss)
            for name in await Catalog(server).names():
                await Log(server, name).read_shape()
            return
        except Away as away:
            if time.monotonic() > deadline and not isinstance(away, Loading):
                raise Refused(f"Redis is not available ({away.cause}); check --redis-url.") from None
            await asyncio.sleep(0.05)


async def _vet_one(server: Server, address: Address, accept_data_loss: bool) -> None:
    info = await survey.info(server, address)
    if int(info["redis_version"].split(".")[0]) < 7:
        raise Refused(f"Redis {info['redis_version']} is too old; use 7.0 or later.")
    if (policy := info["maxmemory_policy"]) != "noeviction":
        raise Refused(f"This Redis may evict keys ({policy}); set maxmemory-policy to noeviction.")
    if accept_data_loss:
        return
    if info["loading"] == "1":  # until it is done, Redis reports its append-only file as off
        raise Loading
    command = "CONFIG", "GET", "appendfsync", "no-appendfsync-on-rewrite"
    try:
        config = dict(pairs(await survey.ask(server, address, *command)))
    except Away:
        unknown = "This Redis doesn't tell whether it syncs every write"
        raise Refused(f"{unknown}; allow CONFIG GET and {_CURE}") from None
    paused = config.get(b"no-appendfsync-on-rewrite") == b"yes"
    if info["aof_enabled"] != "1" or config.get(b"appendfsync") != b"always" or paused:
        raise Refused(f"This Redis doesn't sync every write to disk, so a crash could lose some; {_CURE}")


def vet_url(url: str, accept_data_loss: bool) -> None:
    async def run() -> None:
        server = Server(url)
        try:
            await vet(server, accept_data_loss)
        finally:
            await server.close()

    asyncio.run(run())
