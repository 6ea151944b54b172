"""Lets the scoring code run on tensors and on NumPy arrays alike.

The CPU scores nodes in NumPy arrays, since the overhead of a call to torch is several times a node's arithmetic.
"""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from numba import njit
from torch import Tensor

Array = Any  # a tensor, or a NumPy array
T = TypeVar("T")

# A `kernel` that may add up numbers in any order, which lets the compiler vectorise its sums.
summing_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


def library(array: Array) -> Any:
    """Return the module, `numpy` or `torch`, whose functions take this array."""
    return np if isinstance(array, np.ndarray) else torch


def on_cpu(array: Array) -> bool:
    """Return whether a kernel can read this array."""
    return isinstance(array, np.ndarray) or array.is_cpu


def as_numpy(array: Array) -> np.ndarray:
    """Return a NumPy array that shares the memory of an array on the CPU."""
    return array if isinstance(array, np.ndarray) else array.numpy()


def like(example: Array, array: Array) -> Array:
    """Convert `array` to the library and the device of `example`."""
    if isinstance(example, np.ndarray):
        return array.numpy(force=True) if isinstance(array, Tensor) else array
    return torch.as_tensor(array, device=example.device)


def in_numpy(tensors: T) -> T:
    """Copy a dataclass of CPU tensors into one of NumPy arrays that share their memory."""
    return replace(tensors, **{name: tensor.numpy() for name, tensor in vars(tensors).items()})  # type: ignore[type-var]


def asinh(x: Tensor) -> Tensor:
    """Return the inverse hyperbolic sine. Torch's own is not vectorised, and takes ten times as long."""
    return x.square().add_(1).sqrt_().add_(x.abs()).log_().copysign_(x)
