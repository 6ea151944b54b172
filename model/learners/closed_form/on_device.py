"""Reading and scoring on a GPU. Only a batch's node numbers go there: it samples them itself, and returns logits."""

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

# The next two are in the units of `DeviceNeighborhoodReader.cost`, summed over a batch.
_AT_ONCE = 2**22  # the largest chunk, which bounds its memory
# The largest batch to record as a CUDA graph; above it, the operations outweigh their launches.
_RECORDED = 2**17
_MOST_NODES = 4_096  # in a chunk, however cheap they are, so that a query never waits long for one
_COST_PER_CLASS = 4  # a class's columns cost about as much as this many sampled nodes


class DeviceNeighborhoodReader(NeighborhoodReader):
    """A reader that samples in the graph's `DeviceMirror`, and keeps the inputs on the device."""

    def __init__(self, spec: Spec, voting: bool, half_life: float | None) -> None:
        super().__init__(spec, voting, half_life)
        self.replays = CudaGraphCache()  # it is kept here because a scorer is replaced at every update

    def chunk_size(self, graph: GraphView) -> int:
        return min(_AT_ONCE // self.cost(graph), _MOST_NODES)

    def cost(self, graph: GraphView) -> int:
        """Return a measure of one node's memory and time: the size of its sample, or more with many classes."""
        return max(1 + self.first * (1 + self.second), _COST_PER_CLASS * graph.classes)

    def inputs(
        self, graph: GraphView, nodes: Ints, transform: FeatureTransform, also: Sequence[Tensor] = ()
    ) -> tuple[NodeInputs, Sequence[Tensor]]:
        mirror, cpu_counts = self.prepared(graph, nodes)

        def work(nodes: Tensor, *sent: Tensor) -> tuple[tuple[NodeInputs, Sequence[Tensor]], Tensor]:
            sent_also, sent_counts = sent[: len(also)], sent[len(also) :]
            inputs, lookups = self.gathered(mirror, transform, nodes, sent_counts)
            return (inputs, sent_also), lookups

        return mirror.batch(nodes, [*also, *cpu_counts], work)[0]

    def prepared(self, graph: GraphView, nodes: Ints) -> tuple[DeviceMirror, list[Floats]]:
        """Return the mirror, and a list with the nodes' label counts from the CPU, unless the mirror has them."""
        mirror = graph.mirror(self.first, self.second, self.voting and not self.half_life)
        return mirror, [] if mirror.has_label_counts else [self.label_counts(graph, nodes)]

    def gathered(
        self, mirror: DeviceMirror, transform: FeatureTransform, nodes: Tensor, sent_counts: Sequence[Tensor]
    ) -> tuple[NodeInputs, Tensor]:
        """Return the nodes' inputs and `Gathered.lookups`. `sent_counts` is the list from `prepared`, on the device."""
        means, featured, degrees, lookups = mirror.gather(nodes)
        label_counts = sent_counts[0] if sent_counts else mirror.tallies(nodes)
        views = transform.views(means.float(), featured, degrees)
        if self.voting:
            views.append(label_view_on_device(label_counts, transform.voters))
        return NodeInputs(views, degrees, featured, label_counts), lookups

    def votes(self, inputs: NodeInputs, class_sizes: Tensor) -> tuple[Tensor, Tensor]:
        return vote_columns_on_device(inputs.label_counts, class_sizes, inputs.degrees, inputs.featured)


class DeviceScorer(EnsembleScorer):
    """A scorer that takes one transfer in and one out for each chunk, and replays small ones as a CUDA graph."""

    reader: DeviceNeighborhoodReader

    def logits(self, graph: GraphView, nodes: Ints) -> Tensor:
        """Return [nodes, classes], on the CPU."""
        parts = [self._chunk_logits(graph, chunk) for chunk in self.reader.chunks(graph, nodes)]
        return torch.from_numpy(np.concatenate(parts))

    def _chunk_logits(self, graph: GraphView, nodes: Ints) -> Floats:
        sparse = self.reader.sparse_features(graph, nodes)
        mirror, cpu_counts = self.reader.prepared(graph, nodes)

        def recordable(nodes: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            sent_counts, sparse_scores = rest[: len(cpu_counts)], rest[len(cpu_counts) :]
            inputs, lookups = self.reader.gathered(mirror, self.transform, nodes, sent_counts)
            return lookups, *self.mixed(*self.gates_and_columns(inputs, sparse_scores))

        def work(nodes: Tensor, *sent: Tensor) -> tuple[None, Tensor]:
            sent_sparse, sent_counts = sent[: len(sparse)], sent[len(sparse) :]
            # A recording's inputs have fixed shapes. Sparse rows don't, so they are scored outside it.
            inputs = nodes, *sent_counts, *self.sparse_scores(sent_sparse)
            largest = _RECORDED // self.reader.cost(graph)
            lookups, *mixed = self.reader.replays.run(recordable, self._captured(mirror), largest, *inputs)
            return None, torch.cat([lookups, self.finished(*mixed)], 1)

        return mirror.batch(nodes, [*sparse, *cpu_counts], work)[1]

    def _captured(self, mirror: DeviceMirror) -> list[Tensor]:
        """Return every tensor that a recording reads, besides its inputs."""
        dense_experts = self.experts[: len(self.experts) - len(self.reader.encoder.sparse_widths)]
        solutions = [tensor for each in dense_experts for tensor in (each.counts, each.weights, each.biases)]
        tables = mirror.table, mirror.votes, mirror.prefixes, mirror.cache.rows
        return [*tables, *vars(self.transform).values(), *solutions, self.weights]
