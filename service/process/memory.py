"""Measures and limits the memory of this process."""

import ctypes
import gc
import resource
import sys
from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ALLOCATION_SHARE = 0.85  # of `total()`; the rest is left for the other processes and the kernel


def total() -> int:
    """Return the bytes of physical memory, or the container's limit if that is lower."""
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    physical = psutil.virtual_memory().total
    return min(physical, int(limit)) if limit.isdigit() else physical


def used() -> int:
    """Return the resident bytes of this process."""
    return psutil.Process().memory_info().rss


def limit_allocations() -> None:
    """On Linux, make an excessive allocation raise an error before the kernel kills the process for it.

    The error stops only one graph. A killed worker would take all of its graphs down, and then apply the same entry
    again at its next start. A limit that the user has set is left as it is.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux" and soft == resource.RLIM_INFINITY:
        now = psutil.Process().memory_info()
        mapped_but_unused = now.data - now.rss  # the limit counts these bytes too
        resource.setrlimit(resource.RLIMIT_DATA, (mapped_but_unused + int(_ALLOCATION_SHARE * total()), hard))


def release_unused() -> None:
    """Return a dropped engine's memory to the operating system.

    That takes a garbage collection, because an engine has reference cycles, and a trim, because glibc keeps what
    is freed.
    """
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
