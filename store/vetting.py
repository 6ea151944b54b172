"""Refuses a Redis that could lose data, and data from a newer ocgl."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from ocgl.schema.errors import Refused
from ocgl.store.catalog import Catalog
from ocgl.store.log import Log
from ocgl.store.server import Away, Server
from ocgl.store.wire import Address

_PATIENCE = 10  # seconds for Redis to come up; loading its data doesn't count


async def _ask(server: Server, address: Address, *command: str) -> Any:
    connection, reply = await server.at(address, *command)
    connection.close()
    return reply


def parse_info(text: bytes) -> dict[str, str]:
    return dict(line.split(":", 1) for line in text.decode().splitlines() if ":" in line)


async def discover(server: Server) -> list[Address]:
    """The servers behind the URL. A cluster's are remembered, so that any of them can be asked later."""
    if parse_info(await _ask(server, None, "INFO", "cluster")).get("cluster_enabled") == "1":
        slots = await _ask(server, None, "CLUSTER", "SLOTS")
        nodes = {(node[0].decode(), node[1]) for slot in slots for node in slot[2:] if node[0]}
        server.addresses = [None, *sorted(nodes)]
    return list(server.addresses)


async def memory_use(server: Server) -> dict[str, tuple[int, int]]:
    """The bytes that each server that answers uses, and its limit or 0. A lone server is called `redis`."""
    found = {}
    for address in [known for known in server.addresses if known] or server.addresses:
        with suppress(Away):
            info = parse_info(await _ask(server, address, "INFO", "memory"))
            name = f"{address[0]}:{address[1]}" if address else "redis"
            found[name] = int(info["used_memory"]), int(info["maxmemory"])
    return found


async def vet(server: Server, accept_data_loss: bool) -> None:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            for address in await discover(server):
                await _vet_one(server, address, accept_data_loss)
            for name in await Catalog(server).names():
                await Log(server, name).read_shape()
            return
        except Away as away:
            if time.monotonic() > deadline and "loading" not in away.detail:
                raise Refused(away.detail.replace("try again shortly", "check --redis-url")) from None
            await asyncio.sleep(0.05)


async def _vet_one(server: Server, address: Address, accept_data_loss: bool) -> None:
    info = parse_info(await _ask(server, address, "INFO"))
    if int(info["redis_version"].split(".")[0]) < 7:
        raise Refused(f"Redis {info['redis_version']} is too old; use 7.0 or later.")
    if info["maxmemory_policy"] != "noeviction":
        raise Refused(
            f"This Redis may evict keys ({info['maxmemory_policy']}); set maxmemory-policy to noeviction."
        )
    if accept_data_loss:
        return
    if info["loading"] == "1":  # until it is done, Redis reports its append-only file as off
        raise Away("it is loading its data")
    cure = "set appendonly yes and appendfsync always, or pass --accept-data-loss."
    try:
        sync = (await _ask(server, address, "CONFIG", "GET", "appendfsync"))[1:]
        paused = (await _ask(server, address, "CONFIG", "GET", "no-appendfsync-on-rewrite"))[1:]
    except Away:
        raise Refused(
            f"This Redis doesn't tell whether it syncs every write; allow CONFIG GET and {cure}"
        ) from None
    if info["aof_enabled"] != "1" or sync != [b"always"] or paused == [b"yes"]:
        raise Refused(f"This Redis doesn't sync every write to disk, so a crash could lose some; {cure}")


def vet_url(url: str, accept_data_loss: bool) -> None:
    async def run() -> None:
        server = Server(url)
        try:
            await vet(server, accept_data_loss)
        finally:
            await server.close()

    asyncio.run(run())
