"""The learner `twp`, which holds on to the weights that the loss or the attention to neighbours was sensitive to."""

from pydantic import Field
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.learners.gradient.bare import SampledBatch
from ocgl.model.learners.gradient.regularized import RegularizedLearner, RegularizedOptions
from ocgl.model.view import GraphView


class TWPOptions(RegularizedOptions):
    """The options of `TWP`, which describes them."""

    lambda_l: float = Field(1e2, ge=0, le=1e12)
    lambda_t: float = Field(1e2, ge=0, le=1e12)
    beta: float = Field(0.001, ge=0, le=1e3)


class TWP(RegularizedLearner):
    """Topology-aware weight preserving.

    From "Overcoming Catastrophic Forgetting in Graph Neural Networks" (Liu et al., 2021).

        loss = L + beta · ‖∂L/∂θ‖₁ + Σ Ω (θ − θ*)²
        Ω = the running mean of  lambda_l · (∂L/∂θ)² + lambda_t · (∂‖e‖/∂θ)²

    L is a batch's mean cross-entropy, and θ* is an earlier copy of the weights θ. e is the first layer's attention on
    the edges of the batch's nodes. For a layer that has no attention, the paper defines e_vu as
    (W x_v) · tanh(W x_u), normalised by a softmax over v's neighbours u. `PygNetwork.attention` says how both
    are found in a user's own model.

    Options, beside those of `Bare`:
        lambda_l: The weight of the importance to the loss. Default 100.
        lambda_t: The weight of the importance to the attention, which stands for the topology. Default 100.
        beta: The weight of the L1 penalty, which keeps importances sparse so that later classes have weights left to
            use. Default 0.001.
        update_every: The steps between two renewals of θ*. Default 10.
    """

    Options = TWPOptions
    grid = RegularizedLearner.grid | {
        "lambda_l": (1e2, 1e4, 1e6),
        "lambda_t": (1e2, 1e4, 1e6),
        "beta": (0.001, 0.01, 0.1),
    }

    def loss(self, graph: GraphView, nodes: Ints) -> Tensor:
        loss = super().loss(graph, nodes)
        gradient = self.derivative(loss, create_graph=True)
        return loss + self.options.beta * sum(g.abs().sum() for g in gradient)

    def importance(self, batch: SampledBatch) -> list[Tensor]:
        of_loss = self.derivative(self.errors(batch).mean())
        of_attention = self.derivative(self.network.attention(batch.x, batch.blocks).norm())
        return [
            self.options.lambda_l * task.square() + self.options.lambda_t * topology.square()
            for task, topology in zip(of_loss, of_attention, strict=True)
        ]
