"""How much memory this process may use."""

from pathlib import Path

import psutil

_CONTAINER = Path("/sys/fs/cgroup/memory.max")


def total() -> int:
    limit = _CONTAINER.read_text().strip() if _CONTAINER.exists() else "max"
    return (
        min(psutil.virtual_memory().total, int(limit)) if limit.isdigit() else psutil.virtual_memory().total
    )


def used() -> int:
    return psutil.Process().memory_info().rss
