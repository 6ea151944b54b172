"""Enforces a GPU's rules on the CPU, so that the code for a GPU is tested on any machine.

Tensors on the simulated device, `AWAY`, mix neither with the CPU's nor with NumPy, and transfers are counted. Its CUDA
graphs repeat the recorded operations on the recorded tensors, and refuse one that transfers or waits for a value.
"""

from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    return_and_correct_aliasing,
)
from torch.utils._pytree import tree_leaves, tree_map

AWAY, CPU, aten = torch.device("lazy", 0), torch.device("cpu"), torch.ops.aten
INDEXING = (aten.index.Tensor, aten.index_put_.default)


class SimulatedTensor(torch.Tensor):
    """A tensor that claims to be on the simulated device, and wraps one on the CPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(
            cls,
            inner.shape,
            inner.stride(),
            inner.storage_offset(),
            dtype=inner.dtype,
            device=AWAY,
        )
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        raise AssertionError("used outside the mode")

    def numpy(self, force=False):
        assert force, "a GPU's tensor is no NumPy array"
        return self.cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()


def tensors_in(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def waits(op, args):
    """Return whether the CPU needs a value from the device, to go on or to size the result."""
    if op in INDEXING:
        return any(index.dtype == torch.bool for index in tensors_in(args[1]))
    if op is aten.repeat_interleave.Tensor:
        return False  # it is always told its size
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags})


class SimulatedCudaGraph:
    """Stands in for `torch.cuda.CUDAGraph`."""

    def __init__(self):
        self.steps = []

    def pool(self):
        return None

    def replay(self):
        with _disable_current_modes():
            for op, args, kwargs, result in self.steps:
                for place, value in zip(tensors_in(result), tensors_in(op(*args, **kwargs)), strict=True):
                    place.copy_(value)


class SimulatedGpu(TorchDispatchMode):
    """Checks every operation of torch, runs it on the CPU, and counts transfers and launches."""

    def __init__(self):
        super().__init__()
        self.recording = None
        self.reset()

    def reset(self):
        self.transfers_in = self.transfers_out = self.launches = 0

    @contextmanager
    def record(self, graph, *_):
        self.recording = graph
        try:
            yield
        finally:
            self.recording = None

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = tensors_in((args, kwargs))
        reads_gpu = on_gpu = any(isinstance(each, SimulatedTensor) for each in tensors)
        reads_cpu = any(not isinstance(each, SimulatedTensor) and each.ndim for each in tensors)
        if op is aten.copy_.default or op in INDEXING:
            on_gpu = isinstance(args[0], SimulatedTensor)
            assert op is aten.copy_.default or on_gpu == reads_gpu, f"{op} mixes devices"
        else:
            assert not (on_gpu and reads_cpu), f"{op} mixes devices"
        if kwargs.get("device"):
            on_gpu, kwargs = kwargs["device"] != CPU, kwargs | {"device": CPU}
        inner_args, named = tree_map(
            lambda each: each.inner if isinstance(each, SimulatedTensor) else each, (args, kwargs)
        )
        result = op(*inner_args, **named)

        arrives = on_gpu and reads_cpu
        leaves = reads_gpu and (not on_gpu or waits(op, args))
        self.transfers_in += arrives
        self.transfers_out += leaves
        assert not (self.recording and (arrives or leaves)), f"{op} can't be recorded"
        if not on_gpu:
            return result
        if not op.is_view:
            self.launches += 1
            if self.recording:
                self.recording.steps.append((op, inner_args, named, result))
        result = tree_map(
            lambda each: SimulatedTensor(each) if isinstance(each, torch.Tensor) else each, result
        )
        return return_and_correct_aliasing(op, args, kwargs, result)


@contextmanager
def simulated_gpu():
    """Make the device `AWAY` usable, and yield the `SimulatedGpu` with its counts."""
    gpu = SimulatedGpu()
    calls = {
        "CUDAGraph": SimulatedCudaGraph,
        "graph": gpu.record,
        "stream": nullcontext,
        "synchronize": lambda: None,
    }
    torch._C._set_only_lift_cpu_tensors(True)  # or `torch.tensor(..., device=...)` would go past the mode
    try:
        with (
            patch.multiple(torch.cuda, **calls),
            patch.object(torch._C, "_cuda_clearCublasWorkspaces", create=True),
            patch("ocgl.model.device.cuda_graphs._stream"),
            gpu,
        ):
            yield gpu
    finally:
        torch._C._set_only_lift_cpu_tensors(False)
