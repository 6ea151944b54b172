"""PyG's GCN, GraphSAGE and GAT layers, and a graph-free one, computed on blocks.

A layer gives rows only for its block's targets, and aggregates before or after its linear map,
whichever is cheaper. The results are those of PyG's own `forward` on the whole graph.
"""

from collections.abc import Iterable, Sequence
from math import gcd
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, leaky_relu, linear
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from ocgl.model.learners.gradient.blocks import Block, Cached, Matrix

Backbone = Literal["gcn", "sage", "gat", "mlp"]
Rows = Tensor | Matrix | Cached  # [sources, width]; only a network's input is ever sparse or cached
SPARSE_COST = 8  # of a multiplication in a sparse product, against one in a dense product


def transform(x: Rows, weight: Tensor) -> Tensor:
    if isinstance(x, Matrix):
        return x @ weight.T
    return linear(x.gathered() if isinstance(x, Cached) else x, weight)


def spread(edges: Matrix, x: Rows, weight: Tensor) -> Tensor:
    """edges · x · weightᵀ"""
    after, before = weight.shape
    saved = (edges.width - len(edges)) * before * after
    if isinstance(x, Matrix) or saved <= SPARSE_COST * len(edges.columns) * (before - after):
        return edges @ transform(x, weight)
    return linear(x.summed(edges) if isinstance(x, Cached) else edges @ x, weight)


class _Uncompiled:
    """For TorchScript, PyG compiles each kind of layer into a temporary file that it never removes."""

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None: ...


class GCN(_Uncompiled, GCNConv):
    def forward(self, x: Rows, block: Block) -> Tensor:
        return spread(block.symmetric, x, self.lin.weight) + self.bias

    def message_of(self, x: Rows) -> Tensor:
        return transform(x, self.lin.weight)


class SAGE(_Uncompiled, SAGEConv):
    def forward(self, x: Rows, block: Block) -> Tensor:
        own = transform(x[: block.targets], self.lin_r.weight)
        return spread(block.mean, x, self.lin_l.weight) + self.lin_l.bias + own

    def message_of(self, x: Rows) -> Tensor:
        return transform(x, self.lin_l.weight)


class MLP(nn.Linear):
    def forward(self, x: Rows, block: Block | None = None) -> Tensor:
        product = self.message_of(x if block is None else x[: block.targets])
        return product if self.bias is None else product + self.bias

    def message_of(self, x: Rows) -> Tensor:
        return transform(x, self.weight)


class GAT(_Uncompiled, GATConv):
    def __init__(self, before: int, after: int, heads: int = 1) -> None:
        super().__init__(before, after // heads, heads, add_self_loops=False)
        self.lin = nn.Identity()  # `map` takes its place, so that the input may be any `Rows`
        self.map = MLP(before, after, bias=False)

    def forward(self, x: Rows, block: Block) -> Tensor:
        return self.attend(x, block)[0]

    def attend(self, x: Rows, block: Block) -> tuple[Tensor, Tensor]:
        """The output, [targets, width], and the attention on the block's edges, [edges, heads]."""
        mapped, edges = self.map(x), block.edges
        by_head = mapped.unflatten(1, (self.heads, -1))  # [sources, heads, units]
        as_source = (by_head * self.att_src).sum(2)
        as_target = (by_head[: block.targets] * self.att_dst).sum(2)
        scores = leaky_relu(edges.of_source @ as_source + edges.of_target @ as_target, self.negative_slope)
        attention = edges.softmax(scores)
        messages = (edges.of_source @ mapped).unflatten(1, (self.heads, -1)) * attention[:, :, None]
        return edges.to_target @ messages.flatten(1) + self.bias, attention


LAYERS: dict[str, Any] = {"gcn": GCN, "sage": SAGE, "gat": GAT, "mlp": MLP}


class Network(nn.Module):
    """`layers` layers with ReLU between them; the last has one unit for each of the `outputs`."""

    def __init__(
        self,
        backbone: Backbone,
        width: int,
        hidden: int,
        layers: int,
        outputs: int,
        seed: int,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.backbone, self.dropout = backbone, dropout
        self.sizes = [width, *[hidden] * (layers - 1)]
        heads = {"heads": gcd(hidden, 4)} if backbone == "gat" else {}
        self.layers = nn.ModuleList(LAYERS[backbone](size, hidden, **heads) for size in self.sizes[:-1])
        self.layers.append(LAYERS[backbone](self.sizes[-1], outputs))
        generator = torch.Generator().manual_seed(seed)
        for parameter in self.parameters():
            if parameter.dim() == 1:
                nn.init.zeros_(parameter)
            else:
                nn.init.xavier_uniform_(parameter.view(-1, parameter.shape[-1]), generator=generator)

    def forward(self, x: Rows, blocks: Sequence[Block]) -> Tensor:
        """[the last block's targets, outputs], from the rows of the first block's sources."""
        return self.layers[-1](self.hidden(x, blocks), blocks[-1])

    def hidden(self, x: Rows, blocks: Sequence[Block]) -> Any:
        """What the last layer reads."""
        for layer, block in zip(self.layers[:-1], blocks, strict=False):
            x = dropout(layer(x, block).relu_(), self.dropout, self.training)
        return x

    def resize(self, kept: np.ndarray, added: int, shadows: Iterable[list[Tensor]] = ()) -> None:
        """Keep these output units and add some that start at zero; likewise in lists shaped as the parameters."""
        old = [parameter.detach() for parameter in self.layers[-1].parameters()]
        count = len(old)
        for tensors in (old, *shadows):
            tensors[-count:] = [_resized(tensor, kept, added) for tensor in tensors[-count:]]
        self.layers[-1] = LAYERS[self.backbone](self.sizes[-1], max(len(kept) + added, 1))
        for parameter, values in zip(self.layers[-1].parameters(), old, strict=True):
            parameter.data = values


def _resized(tensor: Tensor, kept: np.ndarray, added: int) -> Tensor:
    axis = 2 if tensor.dim() == 3 else 0  # GAT's attention vectors are [1, heads, units]
    units = tensor.movedim(axis, 0)[torch.from_numpy(kept)]
    return torch.cat([units, units.new_zeros(added, *units.shape[1:])]).movedim(0, axis).contiguous()
