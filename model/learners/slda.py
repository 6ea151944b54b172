"""Streaming linear discriminant analysis (Hayes and Kanan, 2020) on a fixed, untrained two-layer GCN.

Each labelled node is embedded once, when its label comes, and added to its class's mean and to a shared
scatter. Nothing is replayed, and a withdrawn label stays in the sums.
"""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.learner import Changes, Learner, LearnerOptions, Spec
from ocgl.model.learners.closed_form.lda import Lda
from ocgl.model.learners.gradient.backbones import Network
from ocgl.model.learners.gradient.blocks import Block
from ocgl.model.learners.gradient.inputs import InputScaler
from ocgl.model.view import GraphView

_GROWTH = 1.1  # of the labels, between two factorisations
_CHUNK = 64
_COLUMNS = 2_048


class SldaOptions(LearnerOptions):
    hidden: int = Field(512, ge=1, le=2_048)
    shrinkage: float = Field(0.1, ge=1e-3, le=1e3, description="As a share of the mean variance.")


class Slda(Learner):
    Options = SldaOptions
    grid = {"shrinkage": (0.01, 0.1, 1.0, 10.0)}  # noqa: RUF012

    def __init__(self, spec: Spec, options: Any) -> None:
        super().__init__(spec, options)
        self.inputs = InputScaler(spec, True, _COLUMNS)
        network = Network("gcn", self.inputs.width, options.hidden, 2, options.hidden, spec.seed)
        self.network = network.requires_grad_(False).to(spec.device)
        self.lda = Lda.empty(options.hidden, spec.device)
        self.solved_at = 0.0  # the examples in the sums then

    def encode(self, features: FeatureVectors) -> Tensor:
        return self.inputs.encode(features)

    def logits(self, graph: GraphView, nodes: Ints) -> Tensor:
        if not self.solved_at:
            return torch.zeros(len(nodes), graph.classes)
        return self.lda.scores(self._embedded(graph, nodes))

    def learn(self, graph: GraphView, changes: Changes) -> Iterator[None]:
        for start in range(0, len(changes.labelled), _CHUNK):
            nodes = changes.labelled[start : start + _CHUNK]
            self.inputs.observe(graph, nodes)
            labels = torch.from_numpy(graph.labels(nodes)).to(self.spec.device)
            self.lda.grow(graph.classes)
            self.lda.add(self._embedded(graph, nodes), labels, torch.ones_like(labels, dtype=torch.float32))
            self.lda.update_weights(labels.unique())
            yield
        if len(changes.labelled) and float(self.lda.counts.sum()) >= _GROWTH * self.solved_at:
            self._solve()

    def refresh(self, graph: GraphView, whole: bool) -> Iterator[None]:
        if self.solved_at:
            self._solve()
        yield

    def merge(self, old: int, new: int | None) -> None:
        self.lda.merge(old, new)

    def state_dict(self) -> dict[str, Tensor]:
        tensors = vars(self.lda) | {"columns": self.inputs.sums}
        solved_at = torch.tensor(self.solved_at, dtype=torch.float64)
        return {name: tensor.clone() for name, tensor in tensors.items()} | {"solved_at": solved_at}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.lda = Lda(*(state[field.name].to(self.spec.device, copy=True) for field in fields(Lda)))
        self.inputs.sums.copy_(state["columns"])
        self.solved_at = float(state["solved_at"])

    def _solve(self) -> None:
        self.lda.solve(torch.tensor([self.options.shrinkage], device=self.spec.device))
        self.solved_at = float(self.lda.counts.sum())

    def _embedded(self, graph: GraphView, nodes: Ints) -> Tensor:
        found = graph.subgraph(nodes, 2, self.spec.fanout)
        rows = self.network(self.inputs.rows(graph, found.nodes), Block.of(found, 2))
        return rows[torch.from_numpy(found.queried)].relu_()
