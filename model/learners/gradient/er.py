"""Experience replay (Chaudhry et al., 2019): each batch B is joined by nodes M from a reservoir.

loss = mean of the cross-entropy over B ∪ M,  |M| = memory_proportion · |B|
"""

from collections.abc import Iterator
from math import ceil
from typing import Any, ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.learner import Changes, LearnerOptions, Spec
from ocgl.model.learners.gradient.bare import Bare, BareOptions
from ocgl.model.learners.gradient.buffers import Reservoir
from ocgl.model.view import GraphView


class ReplayOptions(BareOptions):
    budget: int = Field(1_000, ge=1, le=100_000)
    memory_proportion: float = Field(1, gt=0, le=10)


class Replaying(Bare):
    """Keeps a buffer; a method says what to do with it."""

    Options: ClassVar[type[LearnerOptions]] = ReplayOptions
    grid = Bare.grid | {"budget": (100, 1_000), "memory_proportion": (1, 2, 3)}

    def __init__(self, spec: Spec, options: Any) -> None:
        super().__init__(spec, options)
        self.buffer = Reservoir(options.budget)

    def draw(self, nodes: Ints) -> Ints:
        """The buffer's slots to replay beside these nodes."""
        return self.buffer.draw(ceil(self.options.memory_proportion * len(nodes)), self.random)

    def remember(self, graph: GraphView, nodes: Ints) -> None:
        self.buffer.offer(graph, nodes, self.random)

    def learn(self, graph: GraphView, changes: Changes) -> Iterator[None]:
        self.buffer.remove(changes.withdrawn)
        yield from super().learn(graph, changes)

    def _tensors(self) -> dict[str, Tensor]:
        return super()._tensors() | self.buffer.tensors()


class ER(Replaying):
    def loss(self, graph: GraphView, nodes: Ints) -> Tensor:
        return super().loss(graph, np.append(nodes, self.buffer.nodes[self.draw(nodes)]))
