"""The Redis that `ocgl serve` runs for itself when it is given no URL: its settings, data folder and files."""

import asyncio
import fcntl
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from ocgl.schema.errors import Refused
from ocgl.store.client import CommandRejected, RedisClient

# The path is relative to the data folder, in which every child process runs, because an absolute path may exceed
# the length that a Unix socket allows.
_SOCKET = "redis.sock"
URL = f"unix://?path={_SOCKET}"
PURGE_STAMP = "purged"  # an empty file whose time is that of the last regular purge, or of the first start
_LOCK_TRIES = 30  # the Redis of a service that was just killed takes a moment to stop and release the lock
_POLL_SECONDS = 0.1


def command(memory: int) -> list[str]:
    """Return the command line of a Redis that syncs every write and uses at most `memory` bytes."""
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
        # A trimmed stream entry that shares a node with a live one is only marked as deleted, so its bytes would
        # survive a purge. With one entry to a node, it is really removed.
        "stream-node-max-entries": 1,
        "hz": 4,  # background tasks per second; at the default of 10 they are most of an idle server's work
        "logfile": "redis.log",
        "loglevel": "warning",
    }
    return [program, *(word for name, value in settings.items() for word in (f"--{name}", str(value)))]


def lock(folder: Path) -> int:
    """Create the data folder and lock it. It stays locked while any process holds the returned descriptor."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (folder / PURGE_STAMP).touch(0o600, exist_ok=False)
    descriptor = os.open(folder / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    for _ in range(_LOCK_TRIES):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        except BlockingIOError:
            time.sleep(_POLL_SECONDS)
    raise Refused(
        f"The data folder {folder} is in use by another ocgl serve; stop it, or pass another --data-dir."
    )


async def rewrite_files(server: RedisClient, folder: Path) -> None:
    """Have Redis write new files from its memory, and wait until the old ones are deleted."""
    abandoned = list(folder.glob("temp-*.aof"))  # left by rewrites that a crash cut off
    # A rewrite that is already running doesn't count, since it may have copied data that has been deleted since.
    before = await _wait_for_rewrite(server)
    with suppress(CommandRejected):  # Redis may have just begun one by itself, which does as well
        await server.call_server(None, "BGREWRITEAOF")
    after = await _wait_for_rewrite(server)
    rewritten = after["run_id"] == before["run_id"] and after["aof_rewrites"] != before["aof_rewrites"]
    if not rewritten or after["aof_last_bgrewrite_status"] != "ok":
        raise Refused(
            "Redis couldn't rewrite its files; see redis.log in the data folder, and try again.", 503
        )
    for file in abandoned:
        file.unlink(missing_ok=True)


async def _wait_for_rewrite(server: RedisClient) -> dict[str, str]:
    """Return Redis's INFO as soon as no rewrite is running or scheduled."""
    while True:
        info = await server.info(None)
        if info["aof_rewrite_in_progress"] == info["aof_rewrite_scheduled"] == "0":
            return info
        await asyncio.sleep(_POLL_SECONDS)
