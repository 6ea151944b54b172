"""The learner `ewc`, which holds on to the weights that the loss was sensitive to."""

from pydantic import Field
from torch import Tensor

from ocgl.model.learners.gradient.bare import SampledBatch
from ocgl.model.learners.gradient.regularized import STRENGTH_GRID, RegularizedLearner, RegularizedOptions


class EWCOptions(RegularizedOptions):
    """The options of `EWC`, which describes them."""

    strength: float = Field(1e2, ge=0, le=1e12)


class EWC(RegularizedLearner):
    """Elastic weight consolidation (Kirkpatrick et al., 2017, "Overcoming Catastrophic Forgetting in Neural Networks").

        loss = cross-entropy + Σ Ω (θ − θ*)²
        Ω = strength · the running mean of (∂L/∂θ)²

    θ* is an earlier copy of the weights θ. L is a batch's mean cross-entropy after that batch's updates, so Ω
    estimates the diagonal of the Fisher information.

    Options, beside those of `Bare`:
        strength: The weight of the penalty, the paper's λ. Default 100.
        update_every: The steps between two renewals of θ*. Default 10.
    """

    Options = EWCOptions
    grid = RegularizedLearner.grid | {"strength": STRENGTH_GRID}

    def importance(self, batch: SampledBatch) -> list[Tensor]:
        gradient = self.derivative(self.errors(batch).mean())
        return [self.options.strength * g.square() for g in gradient]
