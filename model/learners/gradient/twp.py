"""Topology-aware weight preserving (Liu et al., 2021), with running importances as in EWC.

Ω = lambda_l · (∂L/∂θ)² + lambda_t · (∂‖e‖/∂θ)², and the loss gains beta · ‖∂L/∂θ‖₁

e is the first layer's attention on the edges of the batch's nodes. A layer without attention has
e_vu = (W x_v) · tanh(W x_u), normalised by a softmax over u.
"""

from pydantic import Field
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.learners.gradient.anchored import Anchored, AnchoredOptions
from ocgl.model.learners.gradient.backbones import GAT
from ocgl.model.learners.gradient.bare import Batch
from ocgl.model.view import GraphView


class TWPOptions(AnchoredOptions):
    lambda_l: float = Field(1e2, ge=0, le=1e12)
    lambda_t: float = Field(1e2, ge=0, le=1e12)
    beta: float = Field(0.001, ge=0, le=1e3)


class TWP(Anchored):
    Options = TWPOptions
    grid = Anchored.grid | {
        "lambda_l": (1e2, 1e4, 1e6),
        "lambda_t": (1e2, 1e4, 1e6),
        "beta": (0.001, 0.01, 0.1),
    }

    def loss(self, graph: GraphView, nodes: Ints) -> Tensor:
        loss = super().loss(graph, nodes)
        return loss + self.options.beta * sum(g.abs().sum() for g in self.derivative(loss, create_graph=True))

    def importance(self, batch: Batch) -> list[Tensor]:
        of_loss = self.derivative(self.errors(batch).mean())
        of_attention = self.derivative(self.attention(batch).norm())
        return [
            self.options.lambda_l * task.square() + self.options.lambda_t * edge.square()
            for task, edge in zip(of_loss, of_attention, strict=True)
        ]

    def attention(self, batch: Batch) -> Tensor:
        layer, block = self.network.layers[0], batch.blocks[-1]
        x = batch.x[: len(block.degree)]
        if isinstance(layer, GAT):
            return layer.attend(x, block)[1]
        messages = layer.message_of(x)  # type: ignore[operator]
        edges = block.edges
        agreement = (edges.of_target @ messages[: block.targets]) * (edges.of_source @ messages.tanh())
        return edges.softmax(agreement.sum(1, keepdim=True))
