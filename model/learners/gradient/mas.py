"""The learner `mas`, which holds on to the weights that the network's output was sensitive to."""

from pydantic import Field
from torch import Tensor

from ocgl.model.learners.gradient.bare import SampledBatch
from ocgl.model.learners.gradient.regularized import STRENGTH_GRID, RegularizedLearner, RegularizedOptions


class MASOptions(RegularizedOptions):
    """The options of `MAS`, which describes them."""

    strength: float = Field(1, ge=0, le=1e12)


class MAS(RegularizedLearner):
    """Memory aware synapses, from "Memory Aware Synapses: Learning What (not) to Forget" (Aljundi et al., 2018).

        loss = cross-entropy + Σ Ω (θ − θ*)²
        Ω = strength · the running mean of |∂F/∂θ|

    θ* is an earlier copy of the weights θ. F is a batch's mean of ‖f‖², where f is the network's output for a node.
    Unlike EWC's, this importance reads no labels.

    Options, beside those of `Bare`:
        strength: The weight of the penalty, the paper's λ. Default 1.
        update_every: The steps between two renewals of θ*. Default 10.
    """

    Options = MASOptions
    grid = RegularizedLearner.grid | {"strength": STRENGTH_GRID}

    def importance(self, batch: SampledBatch) -> list[Tensor]:
        outputs = self.network(batch.x, batch.blocks)
        gradient = self.derivative(outputs.square().sum(1).mean())
        return [self.options.strength * g.abs() for g in gradient]
