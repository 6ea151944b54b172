"""The learner `sea-er`, which replays nodes that cover the graph and reweights them as the graph grows."""

from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.learner import Spec
from ocgl.model.learners.gradient.blocks import Block
from ocgl.model.learners.gradient.buffers import CoverageBuffer
from ocgl.model.learners.gradient.er import ReplayLearner, ReplayOptions
from ocgl.model.learners.gradient.kmm import matching_weights
from ocgl.model.view import GraphView

# Each slot of the buffer stores a tree of about fanout ** hops nodes. These limits on that fan-out, for up to two
# hops and for more, keep a tree to a few hundred nodes.
_MAX_TREE_FANOUT = 10
_MAX_DEEP_TREE_FANOUT = 4


class SeaEROptions(ReplayOptions):
    """The options of `SeaER`, which describes them."""

    budget: int = Field(1_000, ge=1, le=10_000)
    step_size: int = Field(50, ge=1, le=200)
    reweight: bool = True


class SeaER(ReplayLearner):
    """Structure-evolution-aware experience replay, adapted to a stream without task boundaries.

    From "Towards Robust Inductive Graph Incremental Learning via Experience Replay" (Su and Wu). The buffer prefers
    nodes that are far from those already in it (see `CoverageBuffer`). The paper sums a mean loss for each task; here,
    groups of classes stand in for the tasks:

        loss = Σ over groups of (the group's share of the classes) · (the group's mean of β_v L_v)

    The classes in the batch are one group, and each other replayed class is a group of its own. L_v is a node's
    cross-entropy. β_v is 1 for the batch's nodes. For replayed nodes it comes from kernel mean matching (`kmm.py`)
    between their outputs on the present graph and on the neighbourhoods that they had when they entered the buffer.

    The paper's own form, which trains on whole tasks, is in `ocgl.evaluation.by_task`.

    Options, beside those of `Bare`:
        budget: The most nodes in the buffer, up to 10,000, since each comes with its neighbourhood. Default 1,000.
        memory_proportion: The nodes replayed for each new node. Default 1.
        reweight: Whether to compute β. If false, β is 1 for every node. Default true.
        step_size: As for `Bare`, but at most 200, since the matching is quadratic in the replayed nodes.
    """

    Options = SeaEROptions
    buffer: CoverageBuffer

    def __init__(self, spec: Spec, options: Any) -> None:
        super().__init__(spec, options)
        hops = self.network.hops
        limit = _MAX_TREE_FANOUT if hops <= 2 else _MAX_DEEP_TREE_FANOUT
        self.buffer = CoverageBuffer(options.budget, hops, min(spec.fanout or limit, limit))

    def loss(self, graph: GraphView, nodes: Ints) -> Tensor:
        slots = self.draw_slots(nodes)
        with_replayed = np.append(nodes, self.buffer.nodes[slots])
        errors = self.errors(self.sample(graph, with_replayed))

        labels = graph.labels(with_replayed)
        batch_classes = np.unique(labels[: len(nodes)])
        in_batch_group = np.isin(labels, batch_classes)
        weights = np.where(
            in_batch_group, len(batch_classes) / in_batch_group.sum(), 1 / np.bincount(labels)[labels]
        )
        weights /= weights.sum()
        if self.options.reweight and len(slots):
            weights[len(nodes) :] *= self._beta(graph, slots)
        return errors @ torch.from_numpy(weights).to(errors)

    def _beta(self, graph: GraphView, slots: Ints) -> np.ndarray:
        """Returns β for the nodes in these slots of the buffer."""
        buffer, nodes = self.buffer, self.buffer.nodes[slots]
        trees = buffer.sample_trees(graph, nodes)
        now = self._root_outputs(graph, trees, graph.degrees(trees))
        before = self._root_outputs(graph, buffer.before(graph, slots), buffer.degrees[slots])
        return matching_weights(now, before, graph.labels(nodes))

    @torch.no_grad()
    def _root_outputs(self, graph: GraphView, trees: Ints, degrees: np.ndarray) -> np.ndarray:
        """Returns the network's output for the root of each tree, [trees, output units].

        `trees` and `degrees` are [trees, positions], laid out as in `CoverageBuffer.sample_trees`. They are flattened
        so that position p of tree t becomes row p · len(trees) + t. Each level then follows the level above it, which
        puts a block's targets first among its sources, as `Block` requires.
        """
        count, fanout, hops = len(trees), self.buffer.fanout, self.buffer.hops
        nodes, degrees = trees.T.ravel(), degrees.T.ravel()
        child_numbers = np.arange(fanout if hops else 0)
        blocks = []
        for hop in reversed(range(self.network.depth)):
            parents = sum(fanout**level for level in range(min(hop, hops) + 1))  # in each tree
            position, tree = np.divmod(np.arange(parents * count)[:, None], count)
            children = (position * fanout + 1 + child_numbers) * count + tree  # [targets, fanout], as rows
            exists = nodes[children] >= 0
            starts = np.append(0, exists.sum(1).cumsum())
            blocks.append(Block(starts, children[exists], degrees[: (parents * fanout + 1) * count]))
        with self.network.mode(training=False):
            return self.network(self.inputs.rows(graph, nodes), blocks).cpu().numpy()
