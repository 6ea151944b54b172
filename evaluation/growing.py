"""A stream's graph without a learner, for what is computed on whole neighbourhoods."""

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
from ocgl.model.learners.gradient.backbones import Rows
from ocgl.model.learners.gradient.bare import NetworkOptions
from ocgl.model.learners.gradient.blocks import Block
from ocgl.model.learners.gradient.inputs import InputScaler
from ocgl.model.view import GraphView
from ocgl.schema.settings import Settings
from ocgl.streams.datasets.dataset import Nodes
from ocgl.streams.stream import Batch, Stream


class _Idle(Learner):
    """Learns nothing, so that the engine only keeps the graph."""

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
    def __init__(self, stream: Stream, device: torch.device | str = "cpu") -> None:
        self.stream, self.device = stream, torch.device(device)
        self.engine = Engine(Settings(), learners=lambda _: _Idle)

    @property
    def view(self) -> GraphView:
        return self.engine.models.serving().view

    def add(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self.engine.write(replace(batch.event, labels=()))

    def numbers(self, nodes: Nodes) -> Ints:
        """The engine's numbers of the data set's nodes."""
        return self.engine.graph.find(self.stream.dataset.ids(nodes))

    def adjacency(self) -> csr_array:
        size = self.view.size
        sources, targets = self.view.subgraph(np.arange(size), 1, None).edges.astype(np.int32)
        return csr_array((np.ones(len(sources)), (targets, sources)), (size, size))

    def inputs(self, options: NetworkOptions, observed: Nodes) -> InputScaler:
        """Scaled as for a live learner, by the columns' statistics at these nodes."""
        spec = replace(self.engine.models.serving().learner.spec, device=self.device)
        inputs = InputScaler(spec, options.scale, options.columns)
        if inputs.standard:
            inputs.add(inputs.encode(self.view.features(self.numbers(observed))))
        return inputs

    def neighbourhood(
        self, nodes: Nodes, inputs: InputScaler, options: NetworkOptions
    ) -> tuple[Rows, list[Block]]:
        """A network's arguments for distinct nodes, with every neighbour."""
        found = self.view.subgraph(self.numbers(nodes), options.hops, None)
        rows = inputs.uncached(self.view.features(found.nodes), self.view.featured(found.nodes))
        return rows, Block.of(found, options.layers)
