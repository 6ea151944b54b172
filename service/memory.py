"""How much memory this process may use, and does."""

import ctypes
import gc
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


def give_back() -> None:
    """After a graph is dropped. An engine refers to itself, and glibc keeps what is freed."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
