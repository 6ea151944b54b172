"""Elastic weight consolidation (Kirkpatrick et al., 2017), with a running Fisher information.

Ω = strength · (∂L/∂θ)², where L is the batch's mean cross-entropy
"""

from pydantic import Field
from torch import Tensor

from ocgl.model.learners.gradient.anchored import STRENGTHS, Anchored, AnchoredOptions
from ocgl.model.learners.gradient.bare import Batch


class EWCOptions(AnchoredOptions):
    strength: float = Field(1e2, ge=0, le=1e12)


class EWC(Anchored):
    Options = EWCOptions
    grid = Anchored.grid | {"strength": STRENGTHS}

    def importance(self, batch: Batch) -> list[Tensor]:
        return [self.options.strength * g.square() for g in self.derivative(self.errors(batch).mean())]
