"""The built-in networks that the gradient learners train: GCN, GraphSAGE, GAT, or an MLP that reads no edges.

The graph layers take their parameters from PyTorch Geometric (PyG), and on a whole graph they give the results of its
own `forward`. They replace that method in order to compute rows only for a block's targets, to accept sparse or
cached inputs, and to add in a fixed order on a GPU.

A layer's `forward` maps [sources, inputs] to [targets, outputs]. Its `messages` gives W x for each source, from which
TWP derives an attention for the layers that have none.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from math import gcd
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, leaky_relu, linear
from torch.nn.parameter import is_lazy
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from ocgl.model.learners import LayerKind
from ocgl.model.learners.gradient.blocks import Block
from ocgl.model.learners.gradient.randomness import RANDOM_LOCK
from ocgl.model.learners.gradient.sparse import CachedRows, SparseMatrix

# A layer's input, [sources, width]. Only the first layer's is ever sparse or cached.
LayerInput = Tensor | SparseMatrix | CachedRows

# About how many multiplications of a dense product cost as much as one of a sparse product. It only decides the
# order of a layer's two products, so it affects speed and rounding alone.
_SPARSE_COST = 8
# The attention heads of a hidden GAT layer. A width that this does not divide gets 2 or 1.
_GAT_HEADS = 4


def _transform(x: LayerInput, weight: Tensor) -> Tensor:
    """Returns x · weightᵀ."""
    if isinstance(x, SparseMatrix):
        return x @ weight.T
    return linear(x.gathered() if isinstance(x, CachedRows) else x, weight)


def _propagate(edges: SparseMatrix, x: LayerInput, weight: Tensor) -> Tensor:
    """Returns edges · x · weightᵀ, with the two products in whichever order is cheaper.

    Aggregating first leaves only the targets' rows to transform, but it sums rows of the input's width.
    """
    outputs, inputs = weight.shape
    dense_work_saved = (edges.width - len(edges)) * inputs * outputs
    sparse_work_added = len(edges.columns) * (inputs - outputs)
    if isinstance(x, SparseMatrix) or dense_work_saved <= _SPARSE_COST * sparse_work_added:
        return edges @ _transform(x, weight)
    return linear(x.aggregated(edges) if isinstance(x, CachedRows) else edges @ x, weight)


class _NoTorchScript:
    """Stops PyG from compiling each kind of layer for TorchScript, into a temporary file that it never removes."""

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None: ...


class GCN(_NoTorchScript, GCNConv):
    """A graph convolution (Kipf and Welling, 2017): h_v = Σ W x_u / √((d_u + 1)(d_v + 1)) + b.

    The sum is over v and its neighbours u, and d is a node's degree.
    """

    def forward(self, x: LayerInput, block: Block) -> Tensor:
        return _propagate(block.symmetric, x, self.lin.weight) + self.bias

    def messages(self, x: LayerInput) -> Tensor:
        return _transform(x, self.lin.weight)


class SAGE(_NoTorchScript, SAGEConv):
    """A GraphSAGE layer (Hamilton et al., 2017): h_v = W_r x_v + W_l · (the mean of x_u over v's neighbours) + b."""

    def forward(self, x: LayerInput, block: Block) -> Tensor:
        own = _transform(x[: block.targets], self.lin_r.weight)
        return _propagate(block.mean, x, self.lin_l.weight) + self.lin_l.bias + own

    def messages(self, x: LayerInput) -> Tensor:
        return _transform(x, self.lin_l.weight)


class MLP(nn.Linear):
    """A layer that reads no edges: h_v = W x_v + b. Without a block, it gives a row for every source."""

    def forward(self, x: LayerInput, block: Block | None = None) -> Tensor:
        product = self.messages(x if block is None else x[: block.targets])
        return product if self.bias is None else product + self.bias

    def messages(self, x: LayerInput) -> Tensor:
        return _transform(x, self.weight)


class GAT(_NoTorchScript, GATConv):
    """A graph attention layer (Veličković et al., 2018): h_v = Σ α_vu W x_u + b, over v and its neighbours u.

    α_v is the softmax over u of LeakyReLU(a_src · W x_u + a_dst · W x_v). The heads share the `outputs` equally, and
    their results are concatenated.
    """

    def __init__(self, inputs: int, outputs: int, heads: int = 1) -> None:
        super().__init__(inputs, outputs // heads, heads, add_self_loops=False)
        # `map` takes the place of PyG's W, so that the input may be any `LayerInput`.
        self.lin = nn.Identity()
        self.map = MLP(inputs, outputs, bias=False)

    def forward(self, x: LayerInput, block: Block) -> Tensor:
        return self.forward_with_attention(x, block)[0]

    def forward_with_attention(self, x: LayerInput, block: Block) -> tuple[Tensor, Tensor]:
        """Returns the output, [targets, outputs], and the attention on the block's edges, [edges, heads]."""
        mapped, edges = self.map(x), block.edges
        by_head = mapped.unflatten(1, (self.heads, -1))  # [sources, heads, units]
        as_source = (by_head * self.att_src).sum(2)
        as_target = (by_head[: block.targets] * self.att_dst).sum(2)
        scores = leaky_relu(edges.of_source @ as_source + edges.of_target @ as_target, self.negative_slope)
        attention = edges.softmax(scores)
        messages = (edges.of_source @ mapped).unflatten(1, (self.heads, -1)) * attention[:, :, None]
        return edges.to_target @ messages.flatten(1) + self.bias, attention


LAYERS: dict[str, Any] = {"gcn": GCN, "sage": SAGE, "gat": GAT, "mlp": MLP}


def agreement(messages: Tensor, block: Block) -> Tensor:
    """Returns TWP's attention for a layer that has none, [edges, 1], from each source's message m.

    It is m_v · tanh(m_u), normalised by a softmax over v and its neighbours u.
    """
    edges = block.edges
    products = (edges.of_target @ messages[: block.targets]) * (edges.of_source @ messages.tanh())
    return edges.softmax(products.sum(1, keepdim=True))


class Network(nn.Module):
    """A stack of layers of one kind with ReLU between them, whose last layer can gain and lose units.

    Args:
        backbone: The kind of layer.
        width: The columns of the input.
        hidden: The units of each layer but the last.
        layers: The number of layers.
        outputs: The units of the last layer.
        seed: Sets the initial weights, which are Glorot-uniform. Biases start at zero.
        dropout: The share of the hidden units that are dropped in training mode.

    Attributes:
        hops: How far from a node the network reads.
        depth: The number of blocks that `forward` takes.
    """

    def __init__(
        self,
        backbone: LayerKind,
        width: int,
        hidden: int,
        layers: int,
        outputs: int,
        seed: int,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.backbone, self.dropout = backbone, dropout
        self.hops, self.depth = 0 if backbone == "mlp" else layers, layers
        self.input_widths = [width, *[hidden] * (layers - 1)]  # of each layer
        Layer = LAYERS[backbone]
        heads = {"heads": gcd(hidden, _GAT_HEADS)} if backbone == "gat" else {}
        with RANDOM_LOCK:
            self.layers = nn.ModuleList(Layer(inputs, hidden, **heads) for inputs in self.input_widths[:-1])
            self.layers.append(Layer(self.input_widths[-1], outputs))
        generator = torch.Generator().manual_seed(seed)
        for parameter in self.parameters():
            if parameter.dim() == 1:
                nn.init.zeros_(parameter)
            else:
                nn.init.xavier_uniform_(parameter.view(-1, parameter.shape[-1]), generator=generator)

    def forward(self, x: LayerInput, blocks: Sequence[Block]) -> Tensor:
        """Returns [the last block's targets, outputs]. `x` has a row for each of the first block's sources."""
        return self.layers[-1](self.hidden(x, blocks), blocks[-1])

    def hidden(self, x: LayerInput, blocks: Sequence[Block]) -> Any:
        """Returns the input of the last layer, which in a network of one layer is `x` itself."""
        for layer, block in zip(self.layers[:-1], blocks, strict=False):
            x = dropout(layer(x, block).relu_(), self.dropout, self.training)
        return x

    def attention(self, x: LayerInput, blocks: Sequence[Block]) -> Tensor:
        """Returns the first layer's attention on the edges into the last block's targets, [edges, heads], for TWP."""
        layer, block = self.layers[0], blocks[-1]
        x = x[: len(block.degrees)]
        if isinstance(layer, GAT):
            return layer.forward_with_attention(x, block)[1]
        return agreement(layer.messages(x), block)  # type: ignore[operator]

    @contextmanager
    def mode(self, training: bool) -> Iterator[None]:
        """Puts the network in training or evaluation mode for a block. That affects dropout and batch normalisation."""
        before = self.training
        self.train(training)
        try:
            yield
        finally:
            self.train(before)

    def weights(self) -> dict[str, Tensor]:
        """Returns the parameters that are trained, by name. Those of the last layer come last."""
        return {name: w for name, w in self.named_parameters() if w.requires_grad and not is_lazy(w)}

    def untrained(self) -> dict[str, Tensor]:
        """Returns the rest of the state by name: a user's model may have running statistics and frozen weights."""
        tensors = chain(self.named_buffers(), self.named_parameters())
        return {name: tensor for name, tensor in tensors if not (tensor.requires_grad or is_lazy(tensor))}

    def resize(self, kept: np.ndarray, added: int, shadows: Iterable[list[Tensor]] = ()) -> None:
        """Rebuilds the last layer with the `kept` units, followed by `added` units that start at zero.

        Each list in `shadows` has a tensor for each parameter, as Adam's moments do, and is changed to match.
        """
        values = [parameter.detach() for parameter in self.layers[-1].parameters()]
        count = len(values)
        for tensors in (values, *shadows):
            tensors[-count:] = [_resized(tensor, kept, added) for tensor in tensors[-count:]]
        units = max(len(kept) + added, 1)  # only for the constructor; the values set below may have none
        with RANDOM_LOCK:
            self.layers[-1] = LAYERS[self.backbone](self.input_widths[-1], units)
        for parameter, value in zip(self.layers[-1].parameters(), values, strict=True):
            parameter.data = value


def _resized(tensor: Tensor, kept: np.ndarray, added: int) -> Tensor:
    """Returns one of the last layer's tensors with only the `kept` units, followed by `added` units of zeros."""
    axis = 2 if tensor.dim() == 3 else 0  # GAT's attention vectors are [1, heads, units]
    units = tensor.movedim(axis, 0)[torch.from_numpy(kept)]
    return torch.cat([units, units.new_zeros(added, *units.shape[1:])]).movedim(0, axis).contiguous()
