"""Scores a model as it goes through a stream's tasks."""

from collections.abc import Callable

import numpy as np

from ocgl.evaluation.metrics import continual_scores, final_scores, task_accuracies
from ocgl.evaluation.trial import Result, Trial
from ocgl.schema.errors import Refused
from ocgl.streams.datasets.dataset import Nodes
from ocgl.streams.stream import TEST, VALIDATION, Stream

Predict = Callable[[Nodes], np.ndarray]  # [nodes, the data set's classes], in proportion to probabilities


def heads(stream: Stream) -> np.ndarray:
    """[tasks, classes]: whether the class belongs to the task."""
    labels = stream.dataset.labels
    mask = np.zeros((len(stream.tasks), len(stream.dataset.classes)), bool)
    mask[stream.task[labels >= 0], labels[labels >= 0]] = True
    return mask


class TaskScorer:
    def __init__(self, stream: Stream, trial: Trial, predict: Predict) -> None:
        self.stream, self.predict = stream, predict
        self.tasks = trial.tuning or len(stream.tasks)
        self.held_out = stream.nodes(VALIDATION if trial.tuning else TEST)
        self.held_out = self.held_out[stream.task[self.held_out] < self.tasks]
        if not len(self.held_out):
            raise Refused(f"{stream.dataset.name} has too few labelled nodes to hold any back for scoring.")
        self.heads = heads(stream) if trial.protocol == "task" else None
        self.matrix: list[list[float | None]] = []  # [task just learned, task]
        self.anytime: list[list[float | None]] = []  # [validation, task]
        self.arrived: list[int] = []  # nodes at each validation

    def probabilities(self, nodes: Nodes) -> np.ndarray:
        shares = self.predict(nodes).astype(np.float64) + 1e-300
        if self.heads is not None:
            shares *= self.heads[self.stream.task[nodes]]
        return shares / shares.sum(1, keepdims=True)

    def accuracies(self, nodes: Nodes, probabilities: np.ndarray | None = None) -> list[float | None]:
        probabilities = self.probabilities(nodes) if probabilities is None else probabilities
        right = probabilities.argmax(1) == self.stream.dataset.labels[nodes]
        return task_accuracies(right, self.stream.task[nodes], self.tasks)

    def until(self, task: int) -> Nodes:
        return self.held_out[self.stream.task[self.held_out] <= task]

    def validate(self, arrived: int) -> None:
        """Score the validation nodes among those that have arrived."""
        nodes = self.stream.order[:arrived]
        self.anytime.append(self.accuracies(nodes[self.stream.split[nodes] == VALIDATION]))
        self.arrived.append(arrived)

    def end_task(self, task: int) -> None:
        nodes = self.until(task)
        self.latest = self.probabilities(nodes)
        self.matrix.append(self.accuracies(nodes, self.latest))

    def result(self) -> Result:
        return {
            **continual_scores(self.matrix, self.anytime),
            **final_scores(self.latest, self.stream.dataset.labels[self.held_out]),
            "matrix": self.matrix,
            "anytime": {"nodes": self.arrived, "tasks": self.anytime},
        }
