"""Memory aware synapses (Aljundi et al., 2018): a weight matters if the output f is sensitive to it.

Ω = strength · |∂/∂θ of the batch's mean ‖f‖²|
"""

from pydantic import Field
from torch import Tensor

from ocgl.model.learners.gradient.anchored import STRENGTHS, Anchored, AnchoredOptions
from ocgl.model.learners.gradient.bare import Batch


class MASOptions(AnchoredOptions):
    strength: float = Field(1, ge=0, le=1e12)


class MAS(Anchored):
    Options = MASOptions
    grid = Anchored.grid | {"strength": STRENGTHS}

    def importance(self, batch: Batch) -> list[Tensor]:
        f = self.network(batch.x, batch.blocks)
        return [self.options.strength * g.abs() for g in self.derivative(f.square().sum(1).mean())]
