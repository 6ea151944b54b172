"""Streaming linear discriminant analysis (Hayes and Kanan, 2020) on a fixed, untrained two-layer GCN.

Each labelled node is embedded once, when its label comes, and added to its class's mean and to a scatter
matrix that all classes share. Nothing is replayed, and a withdrawn label stays in the sums.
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

# The scatter is factorised again when the labels have grown by this factor, so solves get rarer as they change less.
_SOLVE_GROWTH = 1.1
_CHUNK = 64  # nodes that are embedded between two yields
# Wider features are folded onto this many by hashing, which bounds the rows and the first layer.
_MOST_COLUMNS = 2_048
_LAYERS = 2


class SldaOptions(LearnerOptions):
    """The options of `slda`: the width of the network's layers, and the shrinkage of the covariance."""

    hidden: int = Field(512, ge=1, le=2_048)
    shrinkage: float = Field(0.1, ge=1e-3, le=1e3, description="As a share of the mean variance.")


class Slda(Learner):
    """The learner `slda`, a baseline. Class means follow every label, and the covariance is solved now and then."""

    Options = SldaOptions
    grid = {"shrinkage": (0.01, 0.1, 1.0, 10.0)}  # noqa: RUF012

    def __init__(self, spec: Spec, options: Any) -> None:
        super().__init__(spec, options)
        self.inputs = InputScaler(spec, True, _MOST_COLUMNS)
        network = Network("gcn", self.inputs.width, options.hidden, _LAYERS, options.hidden, spec.seed)
        self.network = network.requires_grad_(False).to(spec.device)
        self.lda = Lda.empty(options.hidden, spec.device)
        self.solved_at = 0.0  # the number of examples at the last solve; 0 before the first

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
        if len(changes.labelled) and float(self.lda.counts.sum()) >= _SOLVE_GROWTH * self.solved_at:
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
        # Units that never fire count towards the mean variance too, so this baseline is plain shrinkage LDA.
        shrinkage = torch.tensor([self.options.shrinkage], device=self.spec.device)
        self.lda.solve(shrinkage, self.lda.variances().mean())
        self.solved_at = float(self.lda.counts.sum())

    def _embedded(self, graph: GraphView, nodes: Ints) -> Tensor:
        """Return the untrained network's output for each node, [nodes, hidden]."""
        found = graph.subgraph(nodes, _LAYERS, self.spec.fanout)
        rows = self.network(self.inputs.rows(graph, found.nodes), Block.of(found, _LAYERS))
        return rows[torch.from_numpy(found.queried)].relu_()
