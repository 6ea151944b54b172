"""The learner `agem`, which projects each update so that it does not raise the loss on replayed nodes."""

import torch
from pydantic import Field
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.learners.gradient.er import ReplayLearner, ReplayOptions
from ocgl.model.view import GraphView

# A squared gradient norm below this has lost its digits in float32, so nothing is projected onto that gradient.
_MIN_SQUARED_NORM = 1e-30


class AGEMOptions(ReplayOptions):
    """The options of `AGEM`, which describes them."""

    lr: float = Field(0.003, gt=0, le=1)
    passes: int = Field(5, ge=1, le=20)
    project_step: bool = True


class AGEM(ReplayLearner):
    """Averaged gradient episodic memory, from "Efficient Lifelong Learning with A-GEM" (Chaudhry et al., 2018).

    Let g be the gradient of the batch's loss, and r that of the loss on nodes drawn from the buffer. If the two
    conflict, which means that g · r < 0, the conflicting part of g is removed:

        g ← g − (g · r) / (r · r) · r

    Under plain gradient descent, the step then does not raise the replayed loss, to first order. Adam's momentum and
    scaling turn the step away from g, so by default the step that Adam takes is projected in the same way.

    Options, beside those of `Bare`:
        budget: The most nodes in the buffer. Default 1,000.
        memory_proportion: The nodes drawn to compute r, for each new node. Default 1.
        project_step: Whether to project Adam's step as well as the gradient. Default true.
        lr: As for `Bare`, but 0.003 by default.
        passes: As for `Bare`, but 5 by default. With one pass, A-GEM forgets nearly as much as fine-tuning does.
    """

    Options = AGEMOptions

    def update(self, graph: GraphView, nodes: Ints) -> None:
        gradient = self.gradient(graph, nodes)
        replayed = self.buffer.nodes[self.draw_slots(nodes)]
        if not len(replayed):
            self.descend(gradient)
            return
        reference = self.gradient(graph, replayed)
        before = self.copy_of_weights()
        conflict = _conflict(gradient, reference)
        self.descend([g.sub(r, alpha=conflict) for g, r in zip(gradient, reference, strict=True)])
        if self.options.project_step:
            weights = [weight.detach() for weight in self.weights]
            step = [old.sub_(new) for old, new in zip(before, weights, strict=True)]  # signed like a gradient
            conflict = _conflict(step, reference)
            for weight, r in zip(weights, reference, strict=True):
                weight.add_(r, alpha=conflict)


def _dot(a: list[Tensor], b: list[Tensor]) -> float:
    return sum(torch.dot(x.flatten(), y.flatten()).item() for x, y in zip(a, b, strict=True))


def _conflict(g: list[Tensor], r: list[Tensor]) -> float:
    """Returns (g · r) / (r · r) if that is negative, and otherwise 0."""
    overlap, squared_norm = _dot(g, r), _dot(r, r)
    return min(overlap, 0) / squared_norm if squared_norm > _MIN_SQUARED_NORM else 0
