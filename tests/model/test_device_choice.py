"""Choosing a device, with stand-ins for GPUs that PyTorch can't use."""

import warnings

import pytest
import torch

from ocgl.model.device.choice import choose_device
from ocgl.schema.errors import Refused


def old_gpu(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nA hint.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", fail)
    return "no kernel image is available"


def old_driver(monkeypatch):
    def complain():
        warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", complain)
    return "driver on your system is too old"


@pytest.mark.parametrize("stand_in", [old_gpu, old_driver])
def test_auto_falls_back_from_an_unusable_gpu_and_cuda_refuses_it(stand_in, monkeypatch, caplog):
    cause = stand_in(monkeypatch)
    assert choose_device("auto").type == "cpu"
    (said,) = caplog.messages
    assert cause in said and "run on the CPU" in said and "\n" not in said
    with pytest.raises(Refused, match=cause):
        choose_device("cuda")


def test_auto_takes_a_gpu_whose_kernels_run(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda *shape, device: torch.zeros(shape))
    assert [choose_device(name).type for name in ("auto", "cuda", "cpu")] == ["cuda", "cuda", "cpu"]


def test_without_a_gpu_auto_is_silent_and_cuda_is_refused(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto").type == "cpu" and not caplog.messages
    with pytest.raises(Refused, match="none was found"):
        choose_device("cuda")
