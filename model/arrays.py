"""The array types that the model's code passes around, the decorator for its compiled loops, and small array tools."""

from collections.abc import Sequence

import numpy as np
from numba import njit
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
NO_NODES: Ints = np.empty(0, np.int64)

at = np.uint64  # in a kernel, an index that isn't negative: the compiler drops a check, and can vectorise
kernel = njit(cache=True, nogil=True, error_model="numpy")


def hashes(records: Sequence[bytes]) -> Ints:
    return np.fromiter(map(xxh3_64_intdigest, records), np.uint64, len(records)).view(np.int64)


def distinct(nodes: Ints) -> Ints:
    """Sorted. NumPy sorts faster than it finds unique values."""
    return _once(np.sort(nodes)) if len(nodes) > 1 else nodes


@kernel
def _once(nodes: Ints) -> Ints:
    n = 1
    for node in nodes:
        if node != nodes[n - 1]:
            nodes[n] = node
            n += 1
    return nodes[:n]


def grown(array: np.ndarray, size: int, fill: float) -> np.ndarray:
    result = np.full((size, *array.shape[1:]), fill, array.dtype)
    result[: len(array)] = array
    return result
