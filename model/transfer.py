"""Moves several arrays to a GPU in one transfer, since for small arrays the cost is per transfer."""

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 16  # bytes; each array starts at a multiple of this, so that it can be viewed as any type


def upload(device: torch.device, *arrays: np.ndarray | Tensor) -> list[Tensor]:
    """Return the arrays as tensors on the device. On the CPU, the tensors share the arrays' memory."""
    tensors = [each if isinstance(each, Tensor) else torch.from_numpy(each) for each in arrays]
    if device.type == "cpu":
        return tensors
    if len(tensors) < 2:
        return [tensor.to(device) for tensor in tensors]
    sizes = [-(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT for tensor in tensors]

    def views_into(buffer: Tensor) -> list[Tensor]:
        """Cut a buffer of bytes into views with the tensors' types and shapes."""
        parts = zip(buffer.split(sizes), tensors, strict=True)
        return [part[: like.nbytes].view(like.dtype).view(like.shape) for part, like in parts]

    buffer = torch.empty(sum(sizes), dtype=torch.uint8)
    for view, tensor in zip(views_into(buffer), tensors, strict=True):
        view.copy_(tensor)
    return views_into(buffer.to(device))
