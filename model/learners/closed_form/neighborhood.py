"""Reads from the graph what the classifier needs to know about a node, with bounded work."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ocgl.model.arrays import Floats, Ints, distinct
from ocgl.model.learner import Spec
from ocgl.model.learners.closed_form.arrays import Array, like
from ocgl.model.learners.closed_form.feature_transform import FeatureTransform
from ocgl.model.learners.closed_form.row_encoder import RowEncoder
from ocgl.model.learners.closed_form.votes import faded_label_counts, label_view, vote_columns, voting_classes
from ocgl.model.transfer import upload
from ocgl.model.view import GraphView
from ocgl.schema import limits

# The first hop takes this many times `fanout` neighbours, and the second this many times fewer. That reads about as
# many rows as `fanout` at each hop would, but more of them at the first, which tells more.
_FIRST_HOP_FACTOR = 3
_FADED_SECOND_HOP = 32  # the most neighbours of a neighbour whose labels are read under a half-life

# A transform is estimated on this many nodes: enough for medians and 32 directions, and few enough for one slice.
_TRANSFORM_NODES = 384
_FILL_UP_FANOUTS = (8, 3)  # with fewer labelled nodes, this sample around each of them makes up the number

# Nodes in a chunk, which should take a few milliseconds. Scoring takes longer with many classes.
_CHUNK = 256
_CHUNK_FOR_MANY_CLASSES = 64
_MANY_CLASSES = 100
_LOADED_AT_ONCE = 256  # rows that `preload` reads into the cache between two yields


@dataclass(frozen=True, slots=True)
class NodeInputs:
    """All that the experts on dense views and the stacker need for a batch of nodes."""

    # [nodes, its width] for each expert: pooled, own, joint and, if labels vote, the label view.
    views: list[Array]
    degrees: Array  # [nodes, 2], as from `GraphView.log_degrees`
    featured: Array  # [nodes, 3]: the number of nodes with features at each hop
    label_counts: Array  # [nodes, 3, classes]; it has no classes if labels don't vote

    def of(self, kept: np.ndarray) -> "NodeInputs":
        """Return the inputs of the nodes that a mask selects."""
        views = [view[kept] for view in self.views]
        return NodeInputs(views, self.degrees[kept], self.featured[kept], self.label_counts[kept])


class NeighborhoodReader:
    """Reads nodes on the CPU, for all of one learner's ensembles. It holds settings, and nothing learned.

    Attributes:
        voting: Whether the labels around a node count.
        half_life: The number of later labels after which a label counts half, or None if labels never fade.
        first: The most neighbours that it samples of a node.
        second: The most that it samples of each of those.
    """

    def __init__(self, spec: Spec, voting: bool, half_life: float | None) -> None:
        self.encoder = RowEncoder(spec)
        self.device, self.seed = spec.device, spec.seed
        self.voting, self.half_life = voting, half_life
        fanout = spec.fanout or limits.FANOUT
        self.first, self.second = _FIRST_HOP_FACTOR * fanout, max(fanout // _FIRST_HOP_FACTOR, 1)

    def chunk_size(self, graph: GraphView) -> int:
        return _CHUNK if graph.classes <= _MANY_CLASSES else _CHUNK_FOR_MANY_CLASSES

    def chunks(self, graph: GraphView, nodes: Ints) -> list[Ints]:
        """Cut nodes into parts that each take a few milliseconds."""
        size = self.chunk_size(graph)
        return [nodes[start : start + size] for start in range(0, len(nodes), size)]

    def preload(self, graph: GraphView, nodes: Ints) -> Iterator[None]:
        """Cache the rows around these nodes, a few at a time. A chunk that lacked them all would take very long."""
        for chunk in self.chunks(graph, nodes):
            around = distinct(np.append(np.hstack(graph.two_hops(chunk, self.first, self.second)), chunk))
            for start in range(0, len(around), _LOADED_AT_ONCE):
                graph.table(around[start : start + _LOADED_AT_ONCE])
                yield

    def estimate_transform(self, graph: GraphView, sample: Ints) -> Generator[None, None, FeatureTransform]:
        """Estimate a transform on the first nodes of a shuffled sample, and on nodes around them if it has too few."""
        nodes = sample[:_TRANSFORM_NODES]
        if len(nodes) < _TRANSFORM_NODES:
            around = np.setdiff1d(np.hstack(graph.two_hops(nodes, *_FILL_UP_FANOUTS)), np.append(nodes, -1))
            nodes = np.append(nodes, around[np.argsort(graph.keys(around))])[:_TRANSFORM_NODES]
        rows = graph.rows(np.append(nodes, graph.sampled(nodes, 1))).float()
        means, counts = graph.means(nodes, self.first, self.second)
        featured, degrees, voters = upload(
            self.device, counts, graph.log_degrees(nodes, self.first), voting_classes(graph.class_sizes)
        )
        yield
        return (
            yield from FeatureTransform.estimate(
                rows,
                means,
                featured,
                degrees,
                self.encoder.numeric,
                self.encoder.projected_widths,
                voters,
                self.seed,
            )
        )

    def inputs(
        self, graph: GraphView, nodes: Ints, transform: FeatureTransform, also: Sequence[Tensor] = ()
    ) -> tuple[NodeInputs, Sequence[Tensor]]:
        """Return the nodes' inputs, with the views in the transform's library, and the tensors `also` on the device.

        Those are passed through so that, on a GPU, they can share the batch's one transfer.
        """
        plain_counts = self.voting and not self.half_life
        means, featured, degrees, label_counts = graph.summarize(nodes, self.first, self.second, plain_counts)
        if label_counts is None:
            label_counts = self.label_counts(graph, nodes)
        means = like(transform.scales, means.float())
        views = transform.views(means, like(means, featured), like(means, degrees))
        if self.voting:
            views.append(like(means, label_view(label_counts, like(label_counts, transform.voters))))
        return NodeInputs(views, degrees, featured, label_counts), also

    def sparse_features(self, graph: GraphView, nodes: Ints) -> Sequence[Tensor]:
        """Return the three tensors of each part of the nodes' sparse features, on the CPU and in one list."""
        parts = self.encoder.sparse_rows(graph.features(nodes)) if self.encoder.sparse_widths else ()
        return [tensor for part in parts for tensor in part]

    def training_tensors(self, graph: GraphView, nodes: Ints) -> list[Tensor]:
        """Return labelled nodes' classes, their weights, and then their `sparse_features`, all on the CPU."""
        labels = torch.from_numpy(graph.labels(nodes))
        weights = torch.from_numpy(self.label_weights(graph, nodes))
        return [labels, weights, *self.sparse_features(graph, nodes)]

    def votes(self, inputs: NodeInputs, class_sizes: Array) -> tuple[Array, Array]:
        """Return the columns and the gates of `vote_columns`, in the library of the views."""
        counts = inputs.label_counts
        columns, gates = vote_columns(counts, like(counts, class_sizes), inputs.degrees, inputs.featured)
        return like(inputs.views[0], columns), like(inputs.views[0], gates)

    def label_weights(self, graph: GraphView, nodes: Ints) -> Floats:
        """Return the weight of each node's label: 1, or less by its age if there is a half-life."""
        if not self.half_life:
            return np.ones(len(nodes), np.float32)
        return (0.5 ** (graph.label_ages(nodes) / self.half_life)).astype(np.float32)

    def label_counts(self, graph: GraphView, nodes: Ints) -> Floats:
        """Return the counts of the labels around the nodes as the options have them: none, faded, or plain."""
        if not self.voting:
            return np.zeros((len(nodes), 3, 0), np.float32)
        if self.half_life:
            second = min(self.first, _FADED_SECOND_HOP)
            return faded_label_counts(graph, nodes, self.first, second, self.half_life)
        return graph.tallies(nodes, self.first)
