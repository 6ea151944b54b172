"""How much memory this process may use, and does."""

import ctypes
import gc
import resource
import sys
from pathlib import Path

import psutil

_CONTAINER = Path("/sys/fs/cgroup/memory.max")
_CAP = 0.85  # of the total


def total() -> int:
    limit = _CONTAINER.read_text().strip() if _CONTAINER.exists() else "max"
    physical = psutil.virtual_memory().total
    return min(physical, int(limit)) if limit.isdigit() else physical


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
