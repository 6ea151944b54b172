"""The base class of EWC, MAS and TWP, which penalise changes to the weights that were important so far."""

from abc import abstractmethod

from pydantic import Field
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.learners.gradient.bare import Bare, BareOptions, SampledBatch
from ocgl.model.view import GraphView

# The values of `strength` that the OCGL paper searches for EWC and MAS, in its appendix C.
STRENGTH_GRID = (1e0, 1e2, 1e4, 1e6, 1e8, 1e10)


class RegularizedOptions(BareOptions):
    """The options that EWC, MAS and TWP share."""

    update_every: int = Field(10, ge=1)  # steps between two renewals of the anchor


class RegularizedLearner(Bare):
    """Pulls each weight θ towards an earlier value θ*, its anchor, in proportion to its importance Ω.

        loss = cross-entropy + Σ Ω (θ − θ*)²

    The papers compute Ω and θ* at the end of each task. A stream has no task boundaries, so here Ω is the running
    mean of the batches' importances, and θ* is renewed after every `update_every` steps. A subclass defines
    `importance`.
    """

    shadow_names = ("importance", "anchor")

    @abstractmethod
    def importance(self, batch: SampledBatch) -> list[Tensor]:
        """Returns one batch's Ω, shaped like `weights` and already multiplied by the method's strength."""

    def gradient(self, graph: GraphView, nodes: Ints) -> list[Tensor]:
        """Adds the penalty's gradient, 2 Ω (θ − θ*), which is known without autograd."""
        gradient = super().gradient(graph, nodes)
        importances, anchors = self.shadows["importance"], self.shadows["anchor"]
        return [
            g.addcmul(omega, theta.detach() - anchor, value=2)
            for theta, g, omega, anchor in zip(self.weights, gradient, importances, anchors, strict=True)
        ]

    def remember(self, graph: GraphView, nodes: Ints) -> None:
        """Adds the batch to the running mean of Ω, and renews the anchor when that is due."""
        latest = self.importance(self.sample(graph, nodes))
        for omega, of_batch in zip(self.shadows["importance"], latest, strict=True):
            omega.lerp_(of_batch, 1 / (self.steps + 1))
        if self.steps % self.options.update_every == 0:
            self.shadows["anchor"] = self.copy_of_weights()
