"""The GPU's path without a GPU: a device whose tensors, like CUDA's, mix neither with the CPU's nor with NumPy."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

from ocgl.model import snapshot
from ocgl.model.engine import Engine
from ocgl.schema.event import Event
from ocgl.schema.settings import Settings
from ocgl.streams.stream import Stream
from ocgl.streams.synthetic import synthetic

AWAY, CPU, aten = torch.device("lazy", 0), torch.device("cpu"), torch.ops.aten
MAY_MIX = (aten.copy_.default, aten.index.Tensor, aten.index_put_.default)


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


class Transfers(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        away = any(isinstance(each, Away) for each in tensors)
        if away and op not in MAY_MIX:
            assert all(isinstance(each, Away) or not each.ndim for each in tensors), f"{op} mixes devices"
        if op in MAY_MIX:
            assert op is aten.copy_.default or not away or isinstance(args[0], Away), f"{op} mixes devices"
            away = isinstance(args[0], Away)
        if kwargs.get("device"):
            away, kwargs = kwargs["device"] != CPU, kwargs | {"device": CPU}
        held, named = tree_map(lambda each: each.held if isinstance(each, Away) else each, (args, kwargs))
        result = op(*held, **named)
        if not away:
            return result
        result = tree_map(lambda each: Away(each) if isinstance(each, torch.Tensor) else each, result)
        return return_and_correct_aliasing(op, args, kwargs, result)


def answers(device, width, options):
    engine, nodes = Engine(Settings(options=options), device), [str(node) for node in range(40)]
    for batch in Stream(synthetic(600, width, classes=4)).batches(60):
        engine.write(batch.event)
    engine.write(Event("classes", args={"rename": {"1": 0}}))
    engine = snapshot.imported(Engine(device=device), snapshot.exported(engine))
    engine.write(Event("flush"))
    assert engine.models.failure is None
    assert engine.read(Event("predict", nodes[:1], args={"explain": True}))["predictions"][0]["explanation"]
    assert engine.models.current.cache.rows.device == device
    return engine.probabilities(engine.graph.find(nodes))


@pytest.mark.parametrize("options", [{}, {"votes": False, "refresh": 0, "half_life": 300}])
@pytest.mark.parametrize("width", [16, 300])
def test_the_default_learner_keeps_to_its_device_and_agrees_with_the_cpu(width, options):
    torch._C._set_only_lift_cpu_tensors(True)  # or `torch.tensor(..., device=...)` would go past the mode
    try:
        with Transfers():
            away = answers(AWAY, width, options)
    finally:
        torch._C._set_only_lift_cpu_tensors(False)
    np.testing.assert_allclose(away, answers(CPU, width, options), atol=0.01)
