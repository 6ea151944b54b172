"""Builds a user's own PyTorch Geometric (PyG) model, and finds out how to call it and how far it reads.

Users write their models in many ways, and declare none of this. So the arguments are recognised by their names, and
the rest is measured on a small graph.
"""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from types import NoneType

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from ocgl.model.learners.gradient.randomness import seeded
from ocgl.schema.errors import Refused, quoted

MAX_HOPS = 4  # each further hop multiplies the nodes that a batch reads by the fan-out
# The outputs that a model is asked for, since a stream's classes aren't known in advance. That is a column for each
# class of nearly any benchmark, and further classes share the columns.
OUTPUTS = 128

# The names that people give to a constructor's sizes, without their underscores. A name's first match counts.
_SIZE = "(n|num|d|dim)?({})s?(channels?|dims?|size|feats?|features?|units?|width)?"
_SIZE_NAMES = {
    "inputs": re.compile(_SIZE.format("in|input|(node)?feat(ure)?")),
    "outputs": re.compile(_SIZE.format("out|output|class|classe|label")),
    "layers": re.compile(".*layers|(n|num)layer|depth"),
    "hidden": re.compile(_SIZE.format("h|hid|hidden|emb|embed|embedding|channel|dim") + r"\d?"),
}
# A sole argument of `forward` gets the features if it has one of these names, and otherwise a `Data`.
_FEATURES_ALONE = ("x", "input", "inputs", "features")
# Two outputs that differ by less than this share of the largest one are taken for equal but for rounding.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class PygBackbone:
    """The value of the option `backbone` for a user's model: its name, and the class or function that builds it."""

    name: str
    build: Callable[..., nn.Module]


class PygModel(nn.Module):
    """A user's model that has been built and tried out, and is called as `model(x, edge_index)`.

    Args:
        backbone: The class or function that builds the model.
        inputs: The columns of its input.
        hidden: The value of its hidden sizes, if it asks for them.
        layers: Its number of layers, if it asks for that.
        seed: Sets the initial weights.

    Attributes:
        width: The columns of its output.
        hops: The distance of the furthest node whose features reach a node's output, up to `MAX_HOPS`.
        reads_degrees: Whether the number of edges into those furthest nodes matters too, as it does in a GCN.

    Raises:
        Refused: The model can't be built or called, or its output is of no use.
    """

    def __init__(self, backbone: PygBackbone, inputs: int, hidden: int, layers: int, seed: int) -> None:
        super().__init__()
        self._name = backbone.name
        sizes = {"inputs": inputs, "outputs": OUTPUTS, "hidden": hidden, "layers": layers}
        with seeded(seed, torch.device("cpu")), torch.no_grad():
            self.model = self._built(backbone.build, sizes)
            self._parameter_names = list(inspect.signature(self.model.forward).parameters)
            self.eval()
            self.width, self.hops, self.reads_degrees = self._measure(inputs)
            # A lazy layer that is never called keeps whatever was in memory as its bias, which may be NaN.
            for module in self.model.modules():
                own = list(module.parameters(recurse=False))
                if any(map(nn.parameter.is_lazy, own)):
                    for parameter in filterfalse(nn.parameter.is_lazy, own):
                        parameter.zero_()

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        """Returns a row for each row of `x`."""
        names = self._parameter_names
        if len(names) != 1 or names == ["args"]:
            return self.model(x, edge_index)
        return self.model(x if names[0] in _FEATURES_ALONE else Data(x, edge_index))

    def _refusal(self, cause: str) -> Refused:
        return Refused(f"The backbone {quoted(self._name)} {cause}.")

    def _built(self, build: Callable[..., nn.Module], sizes: dict[str, int]) -> nn.Module:
        if isinstance(build, nn.Module):
            raise self._refusal(
                "is a model that is already built; give its class, or a function that builds it"
            )
        arguments = {name: sizes[size] for name, size in self._sizes_asked(build).items()}
        try:
            model = build(**arguments)
        except Exception as error:
            call = ", ".join(f"{name}={value}" for name, value in arguments.items())
            raise self._refusal(f"can't be built with ({call}): {_described(error)}") from error
        if not isinstance(model, nn.Module):
            raise self._refusal(f"gives a {type(model).__name__}, and must give a torch.nn.Module")
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise self._refusal("has no weights to train")
        for module in model.modules():
            # A layer that caches would use the first batch's edges for every batch.
            if getattr(module, "cached", None) is True:
                module.cached = False  # type: ignore[assignment]
        for parameter in model.parameters():
            if not nn.parameter.is_lazy(parameter):
                parameter.data = parameter.data.contiguous()  # as the fused Adam requires
        return model.cpu()

    def _sizes_asked(self, build: Callable[..., nn.Module]) -> dict[str, str]:
        """Returns the kind of size, a key of `_SIZE_NAMES`, for each argument of `build` that must be given one.

        Defaults are kept, except numbers of inputs and outputs, which were chosen for some other data set.
        """
        asked, required = {}, []
        chosen = build.keywords if isinstance(build, partial) else {}
        for name, parameter in inspect.signature(build).parameters.items():
            if name in chosen or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            letters = name.lower().replace("_", "")
            size = next((size for size, names in _SIZE_NAMES.items() if names.fullmatch(letters)), None)
            if parameter.default is parameter.empty:
                required.append(name)
            elif type(parameter.default) not in (int, NoneType) or size not in ("inputs", "outputs"):
                continue
            if size:
                asked[name] = size
        if len(required) == 2 and not asked:  # as in `lambda a, b: ...`
            return dict(zip(required, ("inputs", "outputs"), strict=True))
        if unknown := [name for name in required if name not in asked]:
            raise self._refusal(
                f"needs the argument {quoted(unknown[0])}; give that a default or set it with functools.partial, "
                "or name it in_channels, hidden_channels, out_channels or num_layers"
            )
        return asked

    def _measure(self, inputs: int) -> tuple[int, int, bool]:
        """Returns `width`, `hops` and `reads_degrees`, from the outputs at the first nodes of copies of a path.

        The first copy is the control. In each of the others, one node has other features, or no edges into it. All
        are in one graph, so that a normalisation over the whole graph affects them alike.
        """
        length = MAX_HOPS + 1
        distances = torch.arange(1, length)
        x = torch.randn(length, inputs).repeat(1 + 2 * MAX_HOPS, 1, 1)  # [copies, length, inputs]
        x[distances, distances] = torch.randn(MAX_HOPS, inputs)
        nodes = torch.arange(len(x) * length).view(len(x), length)
        one_way = torch.stack([nodes[:, 1:].flatten(), nodes[:, :-1].flatten()])
        edges = torch.cat([one_way, one_way.flip(0)], 1)
        edges = edges[:, ~torch.isin(edges[1], nodes[MAX_HOPS + distances, distances])]

        outputs = self._checked_outputs(x.flatten(0, 1), edges)[nodes[:, 0]]
        differs = (outputs - outputs[0]).abs().amax(1) > _ROUNDING * outputs.abs().max()
        hops = int((distances * differs[distances]).max())
        return outputs.shape[1], hops, bool(hops and differs[MAX_HOPS + hops])

    def _checked_outputs(self, x: Tensor, edges: Tensor) -> Tensor:
        """Calls the model, which also gives lazy layers their sizes, and refuses outputs that can't be learned from."""
        try:
            outputs, again = self(x.clone(), edges), self(x.clone(), edges)
        except Exception as error:
            raise self._refusal(
                f"fails on a graph with {x.shape[1]} features ({_described(error)}); it needs forward(x, edge_index) "
                "or forward(data), and must take its input's width as an argument or be lazy"
            ) from error
        if not (isinstance(outputs, Tensor) and outputs.dim() == 2 and len(outputs) == len(x)):
            found = list(outputs.shape) if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
            raise self._refusal(
                f"must return one tensor with a row for each node, but gave {found} for {len(x)}"
            )
        if outputs.shape[1] < 2 or not outputs.isfinite().all():
            raise self._refusal("must return two or more finite numbers for each node")
        if not torch.allclose(outputs, again):
            raise self._refusal("is random while it predicts; pass training=self.training to its dropout")
        if (outputs >= 0).all() and torch.allclose(outputs.sum(1), outputs.new_ones(())):
            raise self._refusal("returns probabilities; leave out its softmax, or use log_softmax")
        return outputs


def _described(error: Exception) -> str:
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line.removesuffix('.')}"
