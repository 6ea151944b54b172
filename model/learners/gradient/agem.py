"""A-GEM (Chaudhry et al., 2018): learning a batch may not raise the loss on replayed nodes.

With the batch's gradient g and theirs r:  g ← g − (g · r) / (r · r) · r  where g · r < 0

That holds the promise for plain gradient descent. Adam's momentum and scaling turn the step away
from g, so with `project_step` the step that Adam takes is projected in the same way.
"""

import torch
from pydantic import Field
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.learners.gradient.er import Replaying, ReplayOptions
from ocgl.model.view import GraphView


class AGEMOptions(ReplayOptions):
    lr: float = Field(0.003, gt=0, le=1)
    passes: int = Field(5, ge=1, le=20)  # with one, it forgets nearly as much as `bare`
    project_step: bool = True


class AGEM(Replaying):
    Options = AGEMOptions

    def update(self, graph: GraphView, nodes: Ints) -> None:
        g, memories = self.gradient(graph, nodes), self.buffer.nodes[self.draw(nodes)]
        if not len(memories):
            self.descend(g)
            return
        r = self.gradient(graph, memories)
        weights, before = [weight.detach() for weight in self.weights], self.copy_of_weights()
        excess = _conflict(g, r)
        self.descend([own.sub(other, alpha=excess) for own, other in zip(g, r, strict=True)])
        if self.options.project_step:
            excess = _conflict([old.sub_(new) for old, new in zip(before, weights, strict=True)], r)
            for weight, other in zip(weights, r, strict=True):
                weight.add_(other, alpha=excess)


def _dot(a: list[Tensor], b: list[Tensor]) -> float:
    return sum(torch.dot(x.flatten(), y.flatten()).item() for x, y in zip(a, b, strict=True))


def _conflict(g: list[Tensor], r: list[Tensor]) -> float:
    """(g · r) / (r · r) where that is negative, else 0."""
    overlap, length = _dot(g, r), _dot(r, r)
    return min(overlap, 0) / length if length > 1e-30 else 0  # a smaller r · r has lost its digits
