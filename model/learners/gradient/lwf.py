"""The learner `lwf`, which distils an earlier copy of its own network."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.learner import Spec
from ocgl.model.learners.gradient.bare import Bare, BareOptions
from ocgl.model.view import GraphView


class LwFOptions(BareOptions):
    """The options of `LwF`, which describes them."""

    lambda_dist: float = Field(1, ge=0, le=1e6)
    temperature: float = Field(2, ge=0.01, le=1e3)
    update_every: int = Field(10, ge=1)


class LwF(Bare):
    """Knowledge distillation, from "Learning without Forgetting" (Li and Hoiem, 2018).

    An earlier copy of the network, the teacher, also scores each batch. The network that is being trained, the
    student, is penalised for departing from those scores:

        loss = cross-entropy − lambda_dist · the batch's mean of Σ softmax(teacher / T) · log softmax(student / T)

    The sum is over the classes that the teacher knew.

    Options, beside those of `Bare`:
        lambda_dist: The weight of the distillation loss. Default 1.
        temperature: T. A higher value gives the less likely classes more weight. Default 2.
        update_every: The steps after which the student becomes the new teacher. Default 10.
    """

    Options = LwFOptions
    grid = Bare.grid | {
        "lambda_dist": (0.1, 1, 10),
        "temperature": (0.2, 2, 20),
        "update_every": (1, 10, 100),
    }
    shadow_names = ("teacher",)

    def __init__(self, spec: Spec, options: Any) -> None:
        super().__init__(spec, options)
        self._renew_teacher()

    def loss(self, graph: GraphView, nodes: Ints) -> Tensor:
        batch = self.sample(graph, nodes)
        state = (
            dict(zip(self.network.weights(), self.shadows["teacher"], strict=True)) | self._teacher_untrained
        )
        with self.network.mode(training=False):
            teacher = torch.func.functional_call(self.network, state, (batch.x, batch.blocks))
        student = self.network(batch.x, batch.blocks)

        known = teacher.any(0)  # an output unit that is newer than the teacher is all zeros in it
        T = self.options.temperature
        agreement = (teacher[:, known] / T).softmax(1) * (student[:, known] / T).log_softmax(1)
        return self.errors(batch, student).mean() - self.options.lambda_dist * agreement.sum(1).mean()

    def remember(self, graph: GraphView, nodes: Ints) -> None:
        if (self.steps + 1) % self.options.update_every == 0:
            self._renew_teacher()

    def _renew_teacher(self) -> None:
        self.shadows["teacher"] = self.copy_of_weights()
        self._teacher_untrained = {name: tensor.clone() for name, tensor in self.network.untrained().items()}

    def _tensors(self) -> dict[str, Tensor]:
        untrained = {f"teacher_untrained.{i}": t for i, t in enumerate(self._teacher_untrained.values())}
        return super()._tensors() | untrained
