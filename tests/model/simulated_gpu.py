"""A GPU's rules without a GPU.

Its tensors mix neither with the CPU's nor with NumPy, and its transfers are counted. Its CUDA graphs repeat
the recorded steps on the recorded tensors, and refuse a step that transfers or waits for a value.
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


class Away(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        away = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=AWAY
        )
        away.held = held
        return away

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
    """Whether the CPU needs a value from the device, to go on or to size the result."""
    if op in INDEXING:
        return any(index.dtype == torch.bool for index in tensors_in(args[1]))
    if op is aten.repeat_interleave.Tensor:
        return False  # it is always told its size
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags})


class CudaGraph:
    def __init__(self):
        self.steps = []

    def pool(self):
        return None

    def replay(self):
        with _disable_current_modes():
            for op, args, kwargs, result in self.steps:
                for place, value in zip(tensors_in(result), tensors_in(op(*args, **kwargs)), strict=True):
                    place.copy_(value)


class Gpu(TorchDispatchMode):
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
        from_away = away = any(isinstance(each, Away) for each in tensors)
        from_here = any(not isinstance(each, Away) and each.ndim for each in tensors)
        if op is aten.copy_.default or op in INDEXING:
            away = isinstance(args[0], Away)
            assert op is aten.copy_.default or away == from_away, f"{op} mixes devices"
        else:
            assert not (away and from_here), f"{op} mixes devices"
        if kwargs.get("device"):
            away, kwargs = kwargs["device"] != CPU, kwargs | {"device": CPU}
        held, named = tree_map(lambda each: each.held if isinstance(each, Away) else each, (args, kwargs))
        result = op(*held, **named)

        arrives, leaves = away and from_here, from_away and (not away or waits(op, args))
        self.transfers_in += arrives
        self.transfers_out += leaves
        assert not (self.recording and (arrives or leaves)), f"{op} can't be recorded"
        if not away:
            return result
        if not op.is_view:
            self.launches += 1
            if self.recording:
                self.recording.steps.append((op, held, named, result))
        result = tree_map(lambda each: Away(each) if isinstance(each, torch.Tensor) else each, result)
        return return_and_correct_aliasing(op, args, kwargs, result)


@contextmanager
def simulated_gpu():
    gpu = Gpu()
    calls = {"CUDAGraph": CudaGraph, "graph": gpu.record, "stream": nullcontext, "synchronize": lambda: None}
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
