"""Several arrays to a device in one transfer."""

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 16  # bytes


def upload(device: torch.device, *arrays: np.ndarray | Tensor) -> list[Tensor]:
    """On the CPU, the tensors share the arrays' memory."""
    tensors = [each if isinstance(each, Tensor) else torch.from_numpy(each) for each in arrays]
    if device.type == "cpu":
        return tensors
    if len(tensors) < 2:
        return [tensor.to(device) for tensor in tensors]
    sizes = [-(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT for tensor in tensors]

    def unpacked(parcel: Tensor) -> list[Tensor]:
        parts = zip(parcel.split(sizes), tensors, strict=True)
        return [part[: like.nbytes].view(like.dtype).view(like.shape) for part, like in parts]

    parcel = torch.empty(sum(sizes), dtype=torch.uint8)
    for place, tensor in zip(unpacked(parcel), tensors, strict=True):
        place.copy_(tensor)
    return unpacked(parcel.to(device))
