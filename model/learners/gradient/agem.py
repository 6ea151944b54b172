"""A-GEM (Chaudhry et al., 2018): the batch's gradient g may not raise the loss on replayed nodes.

With their gradient r:  g ← g − (g · r) / (r · r) · r  where g · r < 0
"""

import torch
from torch import Tensor

from ocgl.model.adjacency import Ints
from ocgl.model.learners.gradient.er import Replaying
from ocgl.model.view import GraphView


class AGEM(Replaying):
    def gradient(self, graph: GraphView, nodes: Ints) -> list[Tensor]:
        g, memories = super().gradient(graph, nodes), self.buffer.nodes[self.draw(nodes)]
        if not len(memories):
            return g
        r = super().gradient(graph, memories)
        overlap, length = _dot(g, r), _dot(r, r)
        if overlap >= 0 or length < 1e-30:  # a smaller r · r has lost its digits
            return g
        return [own.sub(other, alpha=overlap / length) for own, other in zip(g, r, strict=True)]


def _dot(a: list[Tensor], b: list[Tensor]) -> float:
    return float(sum(torch.dot(x.flatten(), y.flatten()) for x, y in zip(a, b, strict=True)))
