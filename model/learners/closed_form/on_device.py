"""Reading and scoring on a GPU: a batch's nodes go there, it samples them itself, and their logits return."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ocgl.model.arrays import Floats, Ints
from ocgl.model.device.cuda_graphs import CudaGraphCache
from ocgl.model.device.mirror import DeviceMirror
from ocgl.model.learner import Spec
from ocgl.model.learners.closed_form.feature_transform import FeatureTransform
from ocgl.model.learners.closed_form.neighborhood import NeighborhoodReader, NodeInputs
from ocgl.model.learners.closed_form.scorer import EnsembleScorer
from ocgl.model.learners.closed_form.votes import label_view_on_device, vote_columns_on_device
from ocgl.model.view import GraphView

# A node takes about as much memory and time as the values of its sample, or a few for each class.
_AT_ONCE = 2**22  # such values
_RECORDED = 2**17  # with more, the steps outweigh their launches


class DeviceNeighborhoodReader(NeighborhoodReader):
    def __init__(self, spec: Spec, voting: bool, half_life: float | None) -> None:
        super().__init__(spec, voting, half_life)
        self.replays = CudaGraphCache()

    def chunk_size(self, graph: GraphView) -> int:
        return min(_AT_ONCE // self.cost(graph), 4_096)

    def cost(self, graph: GraphView) -> int:
        return max(1 + self.first * (1 + self.second), 4 * graph.classes)

    def inputs(
        self, graph: GraphView, nodes: Ints, transform: FeatureTransform, also: Sequence[Tensor] = ()
    ) -> tuple[NodeInputs, Sequence[Tensor]]:
        mirror, counted = self.prepared(graph, nodes)

        def work(nodes: Tensor, *sent: Tensor) -> tuple[tuple[NodeInputs, Sequence[Tensor]], Tensor]:
            inputs, lookups = self.gathered(mirror, transform, nodes, *sent[len(also) :])
            return (inputs, sent[: len(also)]), lookups

        return mirror.batch(nodes, [*also, *counted], work)[0]

    def prepared(self, graph: GraphView, nodes: Ints) -> tuple[DeviceMirror, list[Floats]]:
        """The mirror, and the nodes' tallies if it doesn't have them."""
        mirror = graph.mirror(self.first, self.second, self.voting and not self.half_life)
        return mirror, [] if mirror.tallied else [self.tallies(graph, nodes)]

    def gathered(
        self, mirror: DeviceMirror, transform: FeatureTransform, nodes: Tensor, *counted: Tensor
    ) -> tuple[NodeInputs, Tensor]:
        means, featured, degrees, lookups = mirror.gather(nodes)
        tallies = counted[0] if counted else mirror.tallies(nodes)
        views = transform.views(means.float(), degrees)
        if self.voting:
            views.append(label_view_on_device(tallies, transform.voters))
        return NodeInputs(views, degrees, featured, tallies), lookups

    def votes(self, inputs: NodeInputs, counts: Tensor) -> tuple[Tensor, Tensor]:
        return vote_columns_on_device(inputs.tallies, counts, inputs.degrees, inputs.featured)


class DeviceScorer(EnsembleScorer):
    reader: DeviceNeighborhoodReader

    def logits(self, graph: GraphView, nodes: Ints) -> Tensor:
        """On the CPU."""
        parts = [self._logits(graph, chunk) for chunk in self.reader.chunks(graph, nodes)]
        return torch.from_numpy(np.concatenate(parts))

    def _logits(self, graph: GraphView, nodes: Ints) -> Floats:
        bag = self.reader.bag(graph, nodes)
        mirror, counted = self.reader.prepared(graph, nodes)

        def calculation(nodes: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            inputs, lookups = self.reader.gathered(mirror, self.transform, nodes, *rest[: len(counted)])
            return lookups, *self.mixed(*self.terms(inputs, rest[len(counted) :]))

        def work(nodes: Tensor, *sent: Tensor) -> tuple[None, Tensor]:
            # A bag's length varies, which a recording's inputs can't; its scores have a fixed shape.
            rows = nodes, *sent[len(bag) :], *self.bag_scores(sent[: len(bag)])
            largest = _RECORDED // self.reader.cost(graph)
            lookups, *mixed = self.reader.replays.run(calculation, self._read(mirror), largest, *rows)
            return None, torch.cat([lookups, self.finished(*mixed)], 1)

        return mirror.batch(nodes, [*bag, *counted], work)[1]

    def _read(self, mirror: DeviceMirror) -> list[Tensor]:
        dense = self.experts[: len(self.experts) - bool(self.reader.encoder.bagged)]
        solutions = [tensor for each in dense for tensor in (each.counts, each.weights, each.biases)]
        tables = mirror.table, mirror.votes, mirror.prefixes, mirror.cache.rows
        return [*tables, *vars(self.transform).values(), *solutions, self.weights]
