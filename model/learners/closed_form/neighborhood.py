"""Reads from the graph what the classifier needs of a node, within the fan-out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ocgl.model.arrays import Floats, Ints
from ocgl.model.device.transfer import upload
from ocgl.model.learner import Spec
from ocgl.model.learners.closed_form.arrays import Array, like
from ocgl.model.learners.closed_form.feature_transform import FeatureTransform
from ocgl.model.learners.closed_form.row_encoder import RowEncoder
from ocgl.model.learners.closed_form.votes import label_view, recent_tallies, vote_columns, voting_classes
from ocgl.model.view import GraphView
from ocgl.schema import limits

_FRAME_NODES = 384


@dataclass(frozen=True, slots=True)
class NodeInputs:
    views: list[Array]  # [nodes, its width] for each expert
    degrees: Array  # [nodes, 2], as logs
    featured: Array  # [nodes, 3]: the rows in each mean
    tallies: Array  # [nodes, 3, classes]


class NeighborhoodReader:
    def __init__(self, spec: Spec, voting: bool, half_life: float | None) -> None:
        self.encoder, self.device, self.seed = RowEncoder(spec), spec.device, spec.seed
        self.voting, self.half_life = voting, half_life
        # As many rows as `fanout` at each hop, but more of them at the first, which tells more.
        fanout = spec.fanout or limits.FANOUT
        self.first, self.second = 3 * fanout, max(fanout // 3, 1)

    def chunk_size(self, graph: GraphView) -> int:
        return 256 if graph.classes <= 100 else 64

    def chunks(self, graph: GraphView, nodes: Ints) -> list[Ints]:
        """Parts that each take a few milliseconds."""
        size = self.chunk_size(graph)
        return [nodes[start : start + size] for start in range(0, len(nodes), size)]

    def transform(self, graph: GraphView, sample: Ints) -> FeatureTransform:
        """From the first nodes of a sample in hashed order, and their neighbours if it has too few."""
        nodes = sample[:_FRAME_NODES]
        if len(nodes) < _FRAME_NODES:
            around = np.setdiff1d(np.hstack(graph.two_hops(nodes, 8, 3)), np.append(nodes, -1))
            nodes = np.append(nodes, around[np.argsort(graph.keys(around))])[:_FRAME_NODES]
        rows = graph.rows(np.append(nodes, graph.sampled(nodes, 1))).float()
        means, _ = graph.means(nodes, self.first, self.second)
        degrees, voters = upload(
            self.device, graph.log_degrees(nodes, self.first), voting_classes(graph.class_sizes)
        )
        return FeatureTransform.estimate(rows, means, degrees, self.encoder.numbers, voters, self.seed)

    def inputs(
        self, graph: GraphView, nodes: Ints, transform: FeatureTransform, also: Sequence[Tensor] = ()
    ) -> tuple[NodeInputs, Sequence[Tensor]]:
        """In the library that the frame is in; and the other tensors, on its device."""
        means, featured = graph.means(nodes, self.first, self.second)
        degrees, tallies = graph.log_degrees(nodes, self.first), self.tallies(graph, nodes)
        means = like(transform.scales, means.float())
        views = transform.views(means, like(means, degrees))
        if self.voting:
            views.append(like(means, label_view(tallies, like(tallies, transform.voters))))
        return NodeInputs(views, degrees, featured, tallies), also

    def bag(self, graph: GraphView, nodes: Ints) -> Sequence[Tensor]:
        """The parts of the nodes' `Bag`, on the CPU; none if the features are all numbers."""
        return self.encoder.bag(graph.features(nodes)) if self.encoder.bagged else ()

    def targets(self, graph: GraphView, nodes: Ints) -> list[Tensor]:
        """The classes, their weights and the `bag`, on the CPU."""
        labels = graph.labels(nodes), self.label_weights(graph, nodes)
        return [*map(torch.from_numpy, labels), *self.bag(graph, nodes)]

    def votes(self, inputs: NodeInputs, counts: Array) -> tuple[Array, Array]:
        """The votes' columns and the gates."""
        tallies = inputs.tallies
        votes, gates = vote_columns(tallies, like(tallies, counts), inputs.degrees, inputs.featured)
        return like(inputs.views[0], votes), like(inputs.views[0], gates)

    def label_weights(self, graph: GraphView, nodes: Ints) -> Floats:
        """What each node's label weighs."""
        if not self.half_life:
            return np.ones(len(nodes), np.float32)
        return (0.5 ** (graph.label_ages(nodes) / self.half_life)).astype(np.float32)

    def tallies(self, graph: GraphView, nodes: Ints) -> Floats:
        if not self.voting:
            return np.zeros((len(nodes), 3, 0), np.float32)
        if self.half_life:
            return recent_tallies(graph, nodes, self.first, min(self.first, 32), self.half_life)
        return graph.tallies(nodes, self.first)
