"""Lets one piece of arithmetic run on tensors and on NumPy arrays.

For a few nodes on the CPU, calling torch takes several times as long as calculating, and NumPy doesn't.
"""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Array = Any  # a tensor, or a NumPy array
T = TypeVar("T")


def library(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else torch


def like(example: Array, array: Array) -> Array:
    """`array` in the library and on the device of `example`."""
    if isinstance(example, np.ndarray):
        return array.numpy(force=True) if isinstance(array, Tensor) else array
    return torch.as_tensor(array, device=example.device)


def in_numpy(tensors: T) -> T:
    """A dataclass of CPU tensors as one of arrays that share their memory."""
    return replace(tensors, **{name: tensor.numpy() for name, tensor in vars(tensors).items()})  # type: ignore[type-var]


def asinh(x: Array) -> Array:
    """Torch's own is not vectorised, and takes ten times as long."""
    if isinstance(x, np.ndarray):
        return np.arcsinh(x)
    return x.square().add_(1).sqrt_().add_(x.abs()).log_().copysign_(x)
