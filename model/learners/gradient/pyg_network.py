"""A user's PyTorch Geometric (PyG) model as the network of a gradient learner, under an output layer that can grow."""

import inspect
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from ocgl.model.learners.gradient.backbones import LayerInput, Network, agreement
from ocgl.model.learners.gradient.blocks import Block
from ocgl.model.learners.gradient.pyg_model import PygModel
from ocgl.model.learners.gradient.randomness import seeded
from ocgl.model.learners.gradient.sparse import CachedRows, SparseMatrix

_WITH_ATTENTION = "return_attention_weights"  # the argument by which a PyG layer is asked for its attention


class _LayerCall(NamedTuple):
    layer: nn.Module
    args: tuple
    kwargs: dict[str, Any]
    output: Any


class PygNetwork(Network):
    """A `Network` of two stages: a user's model, and an output layer that gives each unit one of the model's columns.

    That layer trains only its biases. Its weights are fixed directions: one column each while there are unused ones,
    and then random. Training them too would make the network a layer deeper than the user wrote it, which on Cora
    costs `er` 8 to 22 points of average accuracy.

    The model gets a sampled neighbourhood as one graph, with the edges pointing towards the batch's nodes, as it would
    from PyG's `NeighborLoader`.

    Args:
        model: The user's model.
        outputs: The units of the last layer.
        seed: Sets the model's dropout, and the random directions.
        fanout: The most neighbours that are sampled of a node, or None for all of them.
    """

    training_calls: Tensor  # seeds the dropout; it is a buffer so that it is saved in checkpoints

    def __init__(self, model: PygModel, outputs: int, seed: int, fanout: int | None) -> None:
        super().__init__("mlp", model.width, hidden=0, layers=1, outputs=1, seed=seed)
        self.layers.insert(0, model)
        self.hops, self.depth = model.hops, max(model.hops, 1)
        self._seed, self._fanout = seed, fanout
        self.register_buffer("training_calls", torch.zeros((), dtype=torch.int64))
        self.resize(np.arange(0), outputs)

    def forward(self, x: LayerInput, blocks: Sequence[Block]) -> Tensor:
        # The directions stay among the weights, so that a copy such as LwF's teacher has zeros for later units.
        directions, biases = self.layers[-1].parameters()
        return nn.functional.linear(self.hidden(x, blocks), directions.detach(), biases)

    def resize(self, kept: np.ndarray, added: int, shadows: Iterable[list[Tensor]] = ()) -> None:
        """Rebuilds the last layer with the `kept` units, followed by `added` units with directions of their own."""
        super().resize(kept, added, shadows)
        directions = next(self.layers[-1].parameters()).detach()
        for unit in range(len(kept), len(directions)):
            unused = (directions != 1).all(0).nonzero()
            if len(unused):
                directions[unit, unused[0]] = 1
            else:
                key = [self._seed, unit, int(self.training_calls)]
                drawn = np.random.default_rng(key).normal(size=directions.shape[1])
                directions[unit] = torch.from_numpy(drawn / np.linalg.norm(drawn))

    def hidden(self, x: LayerInput, blocks: Sequence[Block]) -> Tensor:
        """Returns the model's rows for the last block's targets, each less its own mean.

        Many models end in `log_softmax`, which adds a large constant to each row. Subtracting the mean undoes that.
        """
        rows = self._run(x, self._edges(blocks[0]))[: blocks[-1].targets]
        return rows - rows.mean(1, keepdim=True)

    def attention(self, x: LayerInput, blocks: Sequence[Block]) -> Tensor:
        """Returns the attention of the model's first message-passing layer, on the edges into the batch's nodes.

        For a layer without any, TWP needs W x_u: what node u sends, before it is mixed with other nodes' messages.
        Whatever the layer, that is taken to be its output on a graph where each node's only neighbour is itself.
        """
        block = blocks[-1]
        call = self._first_layer_call(x, self._edges(blocks[0]))
        if _WITH_ATTENTION in inspect.signature(call.layer.forward).parameters:
            _, (edges, attention) = call.layer(*call.args, **call.kwargs | {_WITH_ATTENTION: True})
            return attention[edges[1] < block.targets]
        loops = np.arange(len(blocks[0].degrees))
        messages = self._first_layer_call(x, np.stack([loops, loops])).output
        return agreement(messages[: len(block.degrees)].flatten(1), block)

    def _first_layer_call(self, x: LayerInput, edges: np.ndarray) -> _LayerCall:
        """Runs the model, and returns its first call of a message-passing layer that depends on a weight.

        If it makes none, as when it multiplies by an adjacency matrix itself, the whole model stands for that layer.
        """
        model, calls = self.layers[0], []
        with ExitStack() as hooks:
            for layer in model.modules():
                if layer is model or isinstance(layer, MessagePassing):
                    hook = layer.register_forward_hook(
                        lambda *call: calls.append(_LayerCall(*call)), with_kwargs=True
                    )
                    hooks.enter_context(hook)
            self._run(x, edges)
        return next((call for call in calls if _has_weights(call)), calls[-1])

    def _edges(self, block: Block) -> np.ndarray:
        """Returns the first block's edges, which include every later block's, as [source or target, edges].

        The outermost nodes' neighbours are not sampled, so a GCN would take their degrees for 0, unless another node
        of the batch happened to reach them sooner. A model that reads degrees therefore gets an edge from the blank
        node for each neighbour that would have been sampled.
        """
        sources, counts = block.neighbors, np.diff(block.starts)
        if self.layers[0].reads_degrees:
            unsampled = block.degrees[block.targets :].clip(0, self._fanout)
            sources = np.append(sources, np.full(unsampled.sum(), len(block.degrees)))
            counts = np.append(counts, unsampled)
        return np.stack([sources, np.arange(len(counts)).repeat(counts)])

    def _run(self, x: LayerInput, edges: np.ndarray) -> Tensor:
        """Returns the model's output for the rows of `x`, followed by a blank node whose features are zero.

        That node also gives batch normalisation the second row that it needs when a lone node is learned.
        """
        device = self.training_calls.device
        if isinstance(x, CachedRows):
            x = x.gathered()
        elif isinstance(x, SparseMatrix):
            x = x.dense().to(device)
        graph = nn.functional.pad(x, (0, 0, 0, 1)), torch.as_tensor(edges, dtype=torch.int64, device=device)
        if not self.training:
            return self.layers[0](*graph)
        self.training_calls += 1
        seed = np.random.default_rng([self._seed, int(self.training_calls)]).integers(2**32)
        with seeded(int(seed), device):
            return self.layers[0](*graph)


def _has_weights(call: _LayerCall) -> bool:
    """Returns whether a layer's output depends on any weight that is trained."""
    output = call.output[0] if isinstance(call.output, tuple) else call.output
    return output.requires_grad
