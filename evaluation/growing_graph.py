"""A graph that takes in a stream but learns nothing, for the code that reads whole neighbourhoods itself."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.engine.engine import Engine
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.learner import Changes, Learner
from ocgl.model.learners.gradient.backbones import LayerInput, Network
from ocgl.model.learners.gradient.bare import NetworkOptions
from ocgl.model.learners.gradient.blocks import Block
from ocgl.model.learners.gradient.inputs import InputScaler
from ocgl.model.view import GraphView
from ocgl.schema.settings import Settings
from ocgl.streams.datasets.dataset import Nodes
from ocgl.streams.stream import Batch, Stream


class _NullLearner(Learner):
    """Learns nothing, so that an engine only keeps the graph."""

    def encode(self, features: FeatureVectors) -> Tensor:
        return torch.zeros(len(features), 1)

    def logits(self, graph: GraphView, nodes: Ints) -> Tensor:
        return torch.zeros(len(nodes), graph.classes)

    def learn(self, graph: GraphView, changes: Changes) -> Iterator[None]:
        yield from ()

    def merge(self, old: int, new: int | None) -> None: ...

    def state_dict(self) -> dict[str, Tensor]:
        return {}

    def load_state_dict(self, state: dict[str, Tensor]) -> None: ...


class GrowingGraph:
    """The nodes, features and edges of the part of a stream that has been added so far.

    `TaskTrainer` and the studies use it. Its methods take nodes as numbered in the data set, while `view` and
    `adjacency` use the engine's numbers, which `numbers` looks up.
    """

    def __init__(self, stream: Stream, device: torch.device | str = "cpu") -> None:
        self._dataset, self._device = stream.dataset, torch.device(device)
        self._engine = Engine(Settings(learner="none"), learners=lambda _: _NullLearner)

    @property
    def view(self) -> GraphView:
        """The graph as a learner would read it."""
        return self._engine.models.serving().view

    def add(self, batches: Iterable[Batch]) -> None:
        """Adds the batches' nodes and edges, without their labels."""
        for batch in batches:
            self._engine.write(replace(batch.event, labels=()))

    def numbers(self, nodes: Nodes) -> Ints:
        """Returns the engine's numbers for the data set's nodes."""
        return self._engine.graph.find(self._dataset.ids(nodes))

    def adjacency(self) -> csr_array:
        """Returns the symmetric adjacency matrix of the graph so far."""
        size = self.view.size
        sources, targets = self.view.subgraph(np.arange(size), 1, None).edges.astype(np.int32)
        return csr_array((np.ones(len(sources)), (targets, sources)), (size, size))

    def input_scaler(self, options: NetworkOptions, observed: Nodes) -> InputScaler:
        """Returns a scaler like a live learner's, with the columns' statistics taken from the `observed` nodes."""
        spec = replace(self._engine.models.serving().learner.spec, device=self._device)
        scaler = InputScaler(spec, options.scale, options.columns)
        if scaler.standardised_columns:
            scaler.observe_rows(scaler.encode(self.view.features(self.numbers(observed))))
        return scaler

    def neighborhood(
        self, nodes: Nodes, scaler: InputScaler, network: Network
    ) -> tuple[LayerInput, list[Block]]:
        """Returns the arguments of `Network.forward` for distinct nodes, with every neighbour and no sampling."""
        subgraph = self.view.subgraph(self.numbers(nodes), network.hops, None)
        x = scaler.uncached_rows(self.view.features(subgraph.nodes), self.view.featured(subgraph.nodes))
        return x, Block.of(subgraph, network.depth)
