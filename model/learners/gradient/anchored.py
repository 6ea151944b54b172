"""What EWC, MAS and TWP share: a pull towards earlier weights θ*, by each weight's importance Ω.

loss = cross-entropy + Σ Ω (θ − θ*)²

With no tasks to end, Ω is the running mean of the batches' importances, and θ* is renewed after
every `update_every` steps.
"""

from abc import abstractmethod

from pydantic import Field
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.learners.gradient.bare import Bare, BareOptions, Batch
from ocgl.model.view import GraphView

STRENGTHS = (1e0, 1e2, 1e4, 1e6, 1e8, 1e10)


class AnchoredOptions(BareOptions):
    update_every: int = Field(10, ge=1)


class Anchored(Bare):
    shadow_names = ("importance", "anchor")

    @abstractmethod
    def importance(self, batch: Batch) -> list[Tensor]:
        """One batch's Ω, with the method's λ in it."""

    def gradient(self, graph: GraphView, nodes: Ints) -> list[Tensor]:
        parts = super().gradient(graph, nodes), self.shadows["importance"], self.shadows["anchor"]
        return [
            g.addcmul(omega, theta.detach() - anchor, value=2)
            for theta, g, omega, anchor in zip(self.weights, *parts, strict=True)
        ]

    def remember(self, graph: GraphView, nodes: Ints) -> None:
        latest = self.importance(self.sample(graph, nodes))
        for omega, part in zip(self.shadows["importance"], latest, strict=True):
            omega.lerp_(part, 1 / (self.steps + 1))
        if self.steps % self.options.update_every == 0:
            self.shadows["anchor"] = self.copy_of_weights()
