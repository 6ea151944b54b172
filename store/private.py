"""The Redis that `ocgl serve` runs for itself."""

import fcntl
import os
import shutil
import time
from pathlib import Path

from ocgl.schema.errors import Refused

# Relative to the data folder, where every child runs: a socket's whole path may be too long for it.
_SOCKET = "redis.sock"
URL = f"unix://?path={_SOCKET}"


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
        "stream-node-max-entries": 16,
        "hz": 4,  # of its housekeeping, which at the default of 10 is most of its work when idle
        "logfile": "redis.log",
        "loglevel": "warning",
    }
    return [program, *(word for name, value in settings.items() for word in (f"--{name}", str(value)))]


def lock(folder: Path) -> int:
    """Make the folder and take it. It stays taken while any process holds the returned descriptor."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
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
