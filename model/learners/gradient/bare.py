"""Fine-tuning on the stream, and the training loop of every gradient method.

A step takes at most `step_size` new labels: `passes` updates by Adam, then `remember`.
A method overrides one of `loss`, `gradient` and `update`, and `remember`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.optim.adam import adam

from ocgl.model.arrays import Ints
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.learner import Changes, Learner, LearnerOptions, Spec
from ocgl.model.learners.gradient.backbones import Backbone, Network, Rows
from ocgl.model.learners.gradient.blocks import Block
from ocgl.model.learners.gradient.inputs import InputScaler
from ocgl.model.view import GraphView

_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0}
_ADAM |= {"amsgrad": False, "maximize": False, "fused": True}


class NetworkOptions(LearnerOptions):
    backbone: Backbone = "gcn"
    layers: int = Field(2, ge=1, le=4)
    hidden: int = Field(256, ge=1, le=2_048)
    scale: bool = True
    columns: int = Field(2_048, ge=256, le=65_536)

    @property
    def hops(self) -> int:
        return 0 if self.backbone == "mlp" else self.layers


class BareOptions(NetworkOptions):
    lr: float = Field(0.01, gt=0, le=1)
    passes: int = Field(1, ge=1, le=20)
    step_size: int = Field(50, ge=1, le=1_000)


@dataclass(frozen=True)
class Batch:
    """Distinct nodes, with all that the network reads for them."""

    graph: GraphView
    nodes: Ints
    x: Rows
    blocks: list[Block]


class Bare(Learner):
    Options: ClassVar[type[LearnerOptions]] = BareOptions
    grid: ClassVar[dict[str, Sequence[Any]]] = {"lr": (1e-2, 1e-3, 1e-4, 1e-5), "passes": (1, 5)}
    # A method's own tensors, one for each parameter. They start at zero, grow and are saved with it.
    shadow_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, spec: Spec, options: Any) -> None:
        super().__init__(spec, options)
        self.inputs = InputScaler(spec, options.scale, options.columns)
        sizes = self.inputs.width, options.hidden, options.layers
        self.network = Network(options.backbone, *sizes, outputs=1, seed=spec.seed).to(spec.device)
        self.weights: list[Tensor] = list(self.network.parameters())
        self.shadows = {
            name: [torch.zeros_like(weight) for weight in self.weights]
            for name in ("first_moment", "second_moment", *self.shadow_names)
        }
        self.updates = [torch.zeros((), device=spec.device) for _ in self.weights]  # Adam's counts
        self.steps = 0
        self.random = np.random.default_rng(spec.seed)  # made anew for each step
        self.owners = np.empty(0, np.int64)  # each output unit's class; a merged class has several
        self._resize(self.owners, self.owners)

    def loss(self, graph: GraphView, nodes: Ints) -> Tensor:
        return self.errors(self.sample(graph, nodes)).mean()

    def gradient(self, graph: GraphView, nodes: Ints) -> list[Tensor]:
        return self.derivative(self.loss(graph, nodes))

    def update(self, graph: GraphView, nodes: Ints) -> None:
        self.descend(self.gradient(graph, nodes))

    def remember(self, graph: GraphView, nodes: Ints) -> None:
        """Called after a step's updates."""

    def sample(self, graph: GraphView, nodes: Ints) -> Batch:
        """A fresh draw of the nodes' neighbourhoods."""
        return self._batch(graph, nodes, int(self.random.integers(2**62)))[0]

    def errors(self, batch: Batch, outputs: Tensor | None = None) -> Tensor:
        """Each node's cross-entropy."""
        scores = self._scores(batch, self.network(batch.x, batch.blocks) if outputs is None else outputs)
        wrong = torch.from_numpy(batch.graph.labels(batch.nodes)[:, None] != self.owners).to(scores.device)
        return -scores.log_softmax(1).masked_fill(wrong, -torch.inf).logsumexp(1)

    def derivative(self, value: Tensor, create_graph: bool = False) -> list[Tensor]:
        if not value.isfinite():
            raise FloatingPointError("the loss is not finite; lower the option lr, or leave scale on")
        parts = torch.autograd.grad(value, self.weights, create_graph=create_graph, materialize_grads=True)
        return list(parts)

    def copy_of_weights(self) -> list[Tensor]:
        return [theta.detach().clone() for theta in self.weights]

    @torch.no_grad()
    def descend(self, gradient: list[Tensor]) -> None:
        moments = self.shadows["first_moment"], self.shadows["second_moment"]
        gradient = [part.contiguous() for part in gradient]
        adam(self.weights, gradient, *moments, [], self.updates, lr=self.options.lr, **_ADAM)

    def encode(self, features: FeatureVectors) -> Tensor:
        return self.inputs.encode(features)

    @torch.no_grad()
    def logits(self, graph: GraphView, nodes: Ints) -> Tensor:
        if not len(self.owners):
            return torch.zeros(len(nodes), graph.classes)
        batch, places = self._batch(graph, nodes, seed=-1)
        shares = self._scores(batch, self.network(batch.x, batch.blocks)).cpu().double().softmax(1)
        classes = shares.new_zeros(len(shares), graph.classes)
        classes.index_add_(1, torch.from_numpy(self.owners), shares)
        return classes.log_()[torch.from_numpy(places)].float()

    def learn(self, graph: GraphView, changes: Changes) -> Iterator[None]:
        if not len(changes.labelled):
            return
        new = graph.class_sizes > 0
        new[self.owners] = False
        if new.any():
            self._resize(np.arange(len(self.owners)), np.flatnonzero(new))
        # A request that is sorted by class would be forgotten from its start.
        labelled = np.random.default_rng([self.spec.seed, self.steps, 1]).permutation(changes.labelled)
        for start in range(0, len(labelled), self.options.step_size):
            nodes = labelled[start : start + self.options.step_size]
            self.random = np.random.default_rng([self.spec.seed, self.steps])
            self.inputs.observe(graph, nodes)
            for _ in range(self.options.passes):
                self.update(graph, nodes)
                yield
            self.remember(graph, nodes)
            self.steps += 1

    def merge(self, old: int, new: int | None) -> None:
        if new is None:
            self._resize(np.flatnonzero(self.owners != old), self.owners[:0])
        else:
            self.owners = np.where(self.owners == old, new, self.owners)

    def state_dict(self) -> dict[str, Tensor]:
        return self._tensors() | {"owners": torch.from_numpy(self.owners), "steps": torch.tensor(self.steps)}

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._resize(self.owners[:0], state["owners"].numpy())
        self.steps = int(state["steps"])
        for name, tensor in self._tensors().items():
            tensor.copy_(state[name])

    def _tensors(self) -> dict[str, Tensor]:
        lists = {"weight": self.weights, "updates": self.updates, "sums": [self.inputs.sums], **self.shadows}
        return {f"{name}.{i}": t.detach() for name, tensors in lists.items() for i, t in enumerate(tensors)}

    def _batch(self, graph: GraphView, nodes: Ints, seed: int) -> tuple[Batch, Ints]:
        """With each given node's place in the batch, since a node may be given twice."""
        found = graph.subgraph(nodes, self.options.hops, self.spec.fanout, seed)
        x, blocks = self.inputs.rows(graph, found.nodes), Block.of(found, self.options.layers)
        return Batch(graph, found.nodes[: found.node_ends[0]], x, blocks), found.queried

    def _scores(self, batch: Batch, outputs: Tensor) -> Tensor:
        """Without any features, the network only corrects a smoothed vote of the labels within two hops."""
        if self.spec.width:
            return outputs
        votes = batch.graph.tallies(batch.nodes, self.spec.fanout or 100)[:, :, self.owners]
        return outputs + torch.from_numpy(np.log(0.1 + votes[:, 0] + 0.3 * votes[:, 1])).to(outputs)

    def _resize(self, kept: Ints, new: Ints) -> None:
        """Keep these output units, and add one for each new class."""
        self.network.resize(kept, len(new), self.shadows.values())
        self.owners = np.concatenate([self.owners[kept], new])
        self.weights = list(self.network.parameters())
