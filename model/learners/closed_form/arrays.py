"""Lets the scoring code run on tensors and on NumPy arrays alike.

The CPU scores nodes in NumPy arrays, since the overhead of a call to torch is several times a node's arithmetic.
"""

import math
import os
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Array = Any  # a tensor, or a NumPy array
T = TypeVar("T")

# NumPy's matrix product is the faster one. But beyond this many multiplications its BLAS starts threads that compete
# with torch's, unless the process is limited to one thread.
_LARGEST_NUMPY_PRODUCT = math.inf if os.environ.get("OMP_NUM_THREADS") == "1" else 2**18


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


def product(left: Array, right: Array) -> Array:
    """Return `left @ right` for two matrices, without starting NumPy's threads."""
    if isinstance(left, np.ndarray) and left.size * right.shape[1] > _LARGEST_NUMPY_PRODUCT:
        return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()
    return left @ right


def asinh(x: Array) -> Array:
    """Return the inverse hyperbolic sine. Torch's own is not vectorised, and takes ten times as long."""
    if isinstance(x, np.ndarray):
        return np.arcsinh(x)
    return x.square().add_(1).sqrt_().add_(x.abs()).log_().copysign_(x)
