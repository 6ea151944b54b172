"""The learner `er`, experience replay, and the base class of every learner that has a replay buffer."""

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
    """The options of every learner that has a replay buffer. `ER` describes them."""

    budget: int = Field(1_000, ge=1, le=100_000)
    memory_proportion: float = Field(1, gt=0, le=10)


class ReplayLearner(Bare):
    """Keeps a buffer of labelled nodes, and leaves it to a subclass how they are replayed.

    Each step's nodes are offered to the buffer after its updates. A node leaves the buffer when its label is withdrawn.
    """

    Options: ClassVar[type[LearnerOptions]] = ReplayOptions
    grid = Bare.grid | {"budget": (100, 1_000), "memory_proportion": (1, 2, 3)}

    def __init__(self, spec: Spec, options: Any) -> None:
        super().__init__(spec, options)
        self.buffer = Reservoir(options.budget)

    def draw_slots(self, nodes: Ints) -> Ints:
        """Draws the buffer's slots to replay beside a batch of `nodes`."""
        return self.buffer.draw(ceil(self.options.memory_proportion * len(nodes)), self.random)

    def remember(self, graph: GraphView, nodes: Ints) -> None:
        self.buffer.offer(graph, nodes, self.random)

    def learn(self, graph: GraphView, changes: Changes) -> Iterator[None]:
        self.buffer.remove(changes.withdrawn)
        yield from super().learn(graph, changes)

    def _tensors(self) -> dict[str, Tensor]:
        return super()._tensors() | self.buffer.tensors()


class ER(ReplayLearner):
    """Experience replay, from "On Tiny Episodic Memories in Continual Learning" (Chaudhry et al., 2019).

    Each batch B is joined by nodes M that are drawn from a reservoir sample of all the labelled nodes so far:

        loss = the mean cross-entropy over B ∪ M,  with |M| = memory_proportion · |B|

    A replayed node is read with the features and the neighbours that it has now.

    Options, beside those of `Bare`:
        budget: The most nodes in the buffer. Default 1,000.
        memory_proportion: The nodes replayed for each new node. Default 1.
    """

    def loss(self, graph: GraphView, nodes: Ints) -> Tensor:
        replayed = self.buffer.nodes[self.draw_slots(nodes)]
        return super().loss(graph, np.append(nodes, replayed))
