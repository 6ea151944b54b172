"""The Redis that `ocgl serve` runs for itself."""

import asyncio
import fcntl
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from ocgl.schema.errors import Refused
from ocgl.store.client import CommandRejected, RedisClient

# Relative to the data folder, where every child runs: a socket's whole path may be too long for it.
_SOCKET = "redis.sock"
URL = f"unix://?path={_SOCKET}"
PURGE_STAMP = "purged"  # an empty file with the time of the last regular purge, or of the first start


def command(memory: int) -> list[str]:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        raise Refused(
            "redis-server is not on the PATH; install it (apt, brew or conda-forge), or pass --redis-url."
        )
    settings = {
        "port": 0,
        "unixsocket": _SOCKET,
        "unixsocketperm": 700,
        "appendonly": "yes",
        "appendfsync": "always",
        "save": "",
        "rdbcompression": "no",
        "maxmemory": memory,
        "maxmemory-policy": "noeviction",
        # Redis only marks a trimmed entry that shares a node with a live one, and its bytes reach the files.
        "stream-node-max-entries": 1,
        "hz": 4,  # of its housekeeping, which at the default of 10 is most of its work when idle
        "logfile": "redis.log",
        "loglevel": "warning",
    }
    return [program, *(word for name, value in settings.items() for word in (f"--{name}", str(value)))]


def lock(folder: Path) -> int:
    """Make the folder and take it. It stays taken while any process holds the returned descriptor."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (folder / PURGE_STAMP).touch(0o600, exist_ok=False)
    descriptor = os.open(folder / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    for _ in range(30):  # the Redis of a service that was just killed takes a moment to stop
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        except BlockingIOError:
            time.sleep(0.1)
    raise Refused(
        f"The data folder {folder} is in use by another ocgl serve; stop it, or pass another --data-dir."
    )


async def rewrite_files(server: RedisClient, folder: Path) -> None:
    """Have Redis write new files from its memory, and wait until the old ones are deleted."""
    abandoned = list(folder.glob("temp-*.aof"))  # by rewrites that a crash cut off
    before = await _between_rewrites(server)  # one that is under way may have copied what is deleted now
    with suppress(CommandRejected):  # Redis may have just begun one by itself, which does as well
        await server.ask(None, "BGREWRITEAOF")
    after = await _between_rewrites(server)
    rewritten = after["run_id"] == before["run_id"] and after["aof_rewrites"] != before["aof_rewrites"]
    if not rewritten or after["aof_last_bgrewrite_status"] != "ok":
        raise Refused(
            "Redis couldn't rewrite its files; see redis.log in the data folder, and try again.", 503
        )
    for file in abandoned:
        file.unlink(missing_ok=True)


async def _between_rewrites(server: RedisClient) -> dict[str, str]:
    """Return Redis's INFO as soon as no rewrite is running or scheduled."""
    while True:
        info = await server.info(None)
        if info["aof_rewrite_in_progress"] == info["aof_rewrite_scheduled"] == "0":
            return info
        await asyncio.sleep(0.1)
