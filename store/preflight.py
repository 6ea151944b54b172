"""The checks that the API and the worker make at their start, before they use a Redis.

They refuse a Redis that could lose acknowledged writes or can't take writes, and data from a newer version of ocgl.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from ocgl.schema.errors import Refused
from ocgl.store import discovery
from ocgl.store.catalog import Catalog
from ocgl.store.client import CommandRejected, RedisClient, RedisLoading, RedisUnavailable, pairs
from ocgl.store.connection import Address
from ocgl.store.log import GraphLog

logger = logging.getLogger(__name__)
RedisCheck = Callable[[RedisClient], Awaitable[None]]  # `check_redis`, with the user's options filled in
# How long Redis may take to accept connections. One that is loading its data is waited for without limit.
_STARTUP_SECONDS = 10
_OLDEST_VERSION = 7  # the first with sharded pub/sub and with flags in scripts


async def check_redis(server: RedisClient, accept_data_loss: bool, provider_syncs: bool = False) -> None:
    """Check every server behind the URL, and the format of every graph.

    `accept_data_loss` skips the check that every write is synced to disk. `provider_syncs` is the user's statement
    that it is, which counts only where Redis hides its settings. A failed check raises `Refused`.
    """
    deadline = time.monotonic() + _STARTUP_SECONDS
    while True:
        try:
            for address in await discovery.discover(server):
                info = await server.info(address)
                _check_kind(info)
                _check_memory(info)
                if not accept_data_loss:
                    await _check_syncing(server, address, info, provider_syncs)
            for name in await Catalog(server).names():
                await GraphLog(server, name).read_schema()
            return
        except RedisUnavailable as error:
            if time.monotonic() > deadline and not isinstance(error, RedisLoading):
                raise Refused(f"Redis is not available ({error.cause}); check --redis-url.") from None
            await asyncio.sleep(0.05)


def _check_kind(info: dict[str, str]) -> None:
    """Refuse a Sentinel, a replica outside a cluster, and a version that is too old."""
    if "sentinel_masters" in info:
        raise Refused(
            "--redis-url names a Sentinel, which holds no data; give it an address that leads to the primary. "
            "`SENTINEL GET-MASTER-ADDR-BY-NAME` shows the present one."
        )
    # A cluster's replica sends each write on to its primary.
    if info.get("role") == "slave" and info.get("cluster_enabled") != "1":
        raise Refused("--redis-url names a replica, which takes no writes; give it the primary's address.")
    if (version := info.get("redis_version")) and int(version.split(".")[0]) < _OLDEST_VERSION:
        raise Refused(f"Redis {version} is too old; use 7.0 or later.")


def _check_memory(info: dict[str, str]) -> None:
    """Refuse a server that may evict keys, and warn about one that hides its memory settings."""
    if (policy := info.get("maxmemory_policy")) is None:
        logger.warning(
            "Redis doesn't tell whether it evicts keys. Make sure that its eviction policy is noeviction"
        )
    elif policy != "noeviction":
        raise Refused(f"This Redis may evict keys ({policy}); set maxmemory-policy to noeviction.")
    if "maxmemory" not in info:
        logger.warning(
            "Redis doesn't tell its memory limit, so writes stop only when it is full, and not at 80%"
        )


async def _check_syncing(
    server: RedisClient, address: Address, info: dict[str, str], provider_syncs: bool
) -> None:
    """Refuse a server that doesn't sync its append-only file before it acknowledges a write."""
    if info.get("loading") == "1":  # until it is done, Redis reports its append-only file as off
        raise RedisLoading
    try:
        config = dict(
            pairs(
                await server.call_server(address, "CONFIG", "GET", "appendfsync", "no-appendfsync-on-rewrite")
            )
        )
    except CommandRejected:
        config = {}
    if b"appendfsync" in config:
        paused = config.get(b"no-appendfsync-on-rewrite") == b"yes"
        if info.get("aof_enabled") == "0" or config[b"appendfsync"] != b"always" or paused:
            raise Refused(
                "This Redis doesn't sync every write to disk, so a crash could lose some; "
                "set appendonly yes and appendfsync always, or pass --accept-data-loss."
            )
    elif provider_syncs:
        logger.info("Redis doesn't tell whether it syncs every write; relying on --provider-syncs")
    else:
        raise Refused(
            "This Redis doesn't tell whether it syncs every write. Pass --provider-syncs if its provider promises "
            "that, and --accept-data-loss if not; on a server of your own, allow CONFIG GET."
        )


def check_redis_url(url: str, accept_data_loss: bool, provider_syncs: bool = False) -> None:
    """Run `check_redis` from synchronous code, with a temporary client."""

    async def run() -> None:
        server = RedisClient(url)
        try:
            await check_redis(server, accept_data_loss, provider_syncs)
        finally:
            await server.close()

    asyncio.run(run())
