"""The array types of the model's code, the decorator for its compiled loops, and a few array functions."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
from numba import njit
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

T = TypeVar("T")
Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
NO_NODES: Ints = np.empty(0, np.int64)
# Multiples of this prime, modulo the number of nodes, make a sample that follows no pattern in the order of arrival.
SAMPLING_STRIDE = 2_654_435_761

# A *kernel* is a function that Numba compiles. It is cached on disk, releases the GIL, checks no bounds, and divides
# by zero as NumPy does.
kernel = njit(cache=True, nogil=True, error_model="numpy")
# A kernel that may add up numbers in any order, which lets the compiler vectorise its sums.
summing_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
# In a kernel, `array[at(i)]` promises that i is not negative. The compiler then drops a check, and can vectorise.
at = np.uint64


def hashes(records: Sequence[bytes]) -> Ints:
    """Return a 64-bit hash of each record, which is the same in every process."""
    return np.fromiter(map(xxh3_64_intdigest, records), np.uint64, len(records)).view(np.int64)


def distinct(nodes: Ints) -> Ints:
    """Return the distinct nodes in ascending order, faster than `np.unique` does."""
    return _without_repeats(np.sort(nodes)) if len(nodes) > 1 else nodes


@kernel
def _without_repeats(nodes: Ints) -> Ints:
    """Drop the repeats from a sorted array that isn't empty, in place."""
    n = 1
    for node in nodes:
        if node != nodes[n - 1]:
            nodes[n] = node
            n += 1
    return nodes[:n]


def grown(array: np.ndarray, size: int, fill: float) -> np.ndarray:
    """Return a copy of an array that is extended with `fill` to `size` rows."""
    result = np.full((size, *array.shape[1:]), fill, array.dtype)
    result[: len(array)] = array
    return result


def under(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    """Return those of a checkpoint's arrays whose names begin with a prefix, by the rest of their names."""
    return {name.removeprefix(prefix): array for name, array in named.items() if name.startswith(prefix)}
