"""SEA-ER (Su and Wu) without tasks: replay nodes that cover the graph, reweighted for its growth.

loss = Σ over groups of (the group's share of the classes) · its mean of β_v L_v

The classes of the batch are one group, the present task; each other replayed class is a group.
β is 1 in the batch, and matches the replayed nodes' outputs on the graph now to their outputs on
the sample that each had when it entered the buffer. The evaluator has the paper's own form.
"""

from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.learner import Spec
from ocgl.model.learners.gradient.blocks import Block
from ocgl.model.learners.gradient.buffers import Coverage
from ocgl.model.learners.gradient.er import Replaying, ReplayOptions
from ocgl.model.learners.gradient.kmm import matching_weights
from ocgl.model.view import GraphView


class SeaEROptions(ReplayOptions):
    budget: int = Field(1_000, ge=1, le=10_000)
    step_size: int = Field(50, ge=1, le=200)  # the matching is quadratic in the replayed nodes
    reweight: bool = True


class SeaER(Replaying):
    Options = SeaEROptions
    buffer: Coverage

    def __init__(self, spec: Spec, options: Any) -> None:
        super().__init__(spec, options)
        widest = 10 if options.hops < 3 else 4  # each slot holds a tree of fanout ** hops nodes
        self.buffer = Coverage(options.budget, options.hops, min(spec.fanout or widest, widest))

    def loss(self, graph: GraphView, nodes: Ints) -> Tensor:
        slots = self.draw(nodes)
        both = np.append(nodes, self.buffer.nodes[slots])
        errors, labels = self.errors(self.sample(graph, both)), graph.labels(both)
        present = np.unique(labels[: len(nodes)])
        ours = np.isin(labels, present)
        weights = np.where(ours, len(present) / ours.sum(), 1 / np.bincount(labels)[labels])
        weights /= weights.sum()
        if self.options.reweight and len(slots):
            weights[len(nodes) :] *= self.beta(graph, slots)
        return errors @ torch.from_numpy(weights).to(errors)

    def beta(self, graph: GraphView, slots: Ints) -> np.ndarray:
        buffer, nodes = self.buffer, self.buffer.nodes[slots]
        trees = buffer.now(graph, nodes)
        now = self._outputs(graph, trees, graph.degrees(trees))
        before = self._outputs(graph, buffer.before(graph, slots), buffer.degrees[slots])
        return matching_weights(now, before, graph.labels(nodes))

    @torch.no_grad()
    def _outputs(self, graph: GraphView, trees: Ints, degrees: np.ndarray) -> np.ndarray:
        """The roots'. Place p of tree t is row p · len(trees) + t, so each level follows the one above."""
        count, fanout, nodes = len(trees), self.buffer.fanout, trees.T.ravel()
        blocks = []
        for hop in reversed(range(self.options.layers)):
            parents = sum(fanout**level for level in range(min(hop, self.buffer.hops) + 1))
            places, tree = np.divmod(np.arange(parents * count)[:, None], count)
            children = (places * fanout + 1 + np.arange(fanout if self.buffer.hops else 0)) * count + tree
            there = nodes[children] >= 0
            sources = degrees.T.ravel()[: (parents * fanout + 1) * count]
            blocks.append(Block(np.append(0, there.sum(1).cumsum()), children[there], sources))
        return self.network(self.inputs.rows(graph, nodes), blocks).cpu().numpy()
