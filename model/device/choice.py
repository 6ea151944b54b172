"""Chooses the device that the models run on, and how much of its memory a cache may take."""

import logging
import warnings

import torch

from ocgl.schema.errors import Refused, quoted

log = logging.getLogger("ocgl")


def choose_device(name: str) -> torch.device:
    """Return the device for `auto`, `cpu` or `cuda`.

    `auto` takes a GPU that works. If there is one that doesn't, it logs the cause and takes the CPU.
    """
    if name not in ("auto", "cpu", "cuda"):
        raise Refused(
            f"The device must be auto, cpu or cuda, not {quoted(str(name))}; CUDA_VISIBLE_DEVICES picks a GPU."
        )
    if name == "cpu":
        return torch.device("cpu")
    try:
        found = _find_working_gpu()
    except RuntimeError as error:
        # PyTorch follows the cause with several lines of debugging hints.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        problem = (
            f"PyTorch {torch.__version__} can't run on this GPU ({cause}). "
            "Install a build of PyTorch that supports the GPU and its driver"
        )
        if name == "cuda":
            raise Refused(f"{problem}, or use the device cpu.") from None
        log.warning("%s. Until then, the models run on the CPU.", problem)
        return torch.device("cpu")
    if name == "cuda" and not found:
        raise Refused("The device cuda needs a GPU and a CUDA build of PyTorch, and none was found; use cpu.")
    return torch.device("cuda" if found else "cpu")


def _find_working_gpu() -> bool:
    """Return whether there is a GPU. Raise `RuntimeError` if there is one that PyTorch can't use."""
    # PyTorch reports a driver that is too old only as a warning, and then says that there is no GPU.
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    if available:
        # A GPU that is too old for this build counts as available, and fails at its first kernel. The product
        # tries cuBLAS too, and reading the result waits for errors, which CUDA reports late.
        ones = torch.ones(2, 2, device="cuda")
        (ones @ ones).sum().item()
    elif complaints:
        raise RuntimeError(str(complaints[0].message))
    return available


def cache_budget(cache_bytes: int, device: torch.device) -> int:
    """Limit a feature cache to a quarter of a GPU's memory, and return its size in bytes.

    A cache is copied when it grows, and a model that is being trained to replace the serving one has a cache too.
    """
    if device.type == "cuda":
        return min(cache_bytes, torch.cuda.get_device_properties(device).total_memory // 4)
    return cache_bytes
