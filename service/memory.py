"""How much memory this process may use, and does."""

import ctypes
import gc
import resource
import sys
from pathlib import Path

import psutil

_CONTAINER = Path("/sys/fs/cgroup/memory.max")
_CAP = 0.85


def total() -> int:
    limit = _CONTAINER.read_text().strip() if _CONTAINER.exists() else "max"
    return (
        min(psutil.virtual_memory().total, int(limit)) if limit.isdigit() else psutil.virtual_memory().total
    )


def used() -> int:
    return psutil.Process().memory_info().rss


def cap() -> None:
    """Have an allocation fail, and with it one graph, before the kernel kills the process with all of them.

    A killed worker would apply the same entry again at its next start.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux" and soft == resource.RLIM_INFINITY:
        now = psutil.Process().memory_info()
        resource.setrlimit(resource.RLIMIT_DATA, (now.data - now.rss + int(_CAP * total()), hard))


def give_back() -> None:
    """After a graph is dropped. An engine refers to itself, and glibc keeps what is freed."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
