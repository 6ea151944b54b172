"""Scores a model while it learns a stream's tasks. Every training loop of the evaluator uses the same scorer."""

from collections.abc import Callable

import numpy as np

from ocgl.evaluation.metrics import TaskAccuracies, continual_scores, final_scores, task_accuracies
from ocgl.evaluation.trial import Trial, TrialResult
from ocgl.schema.errors import Refused
from ocgl.streams.datasets.dataset import Nodes
from ocgl.streams.stream import TEST, VALIDATION, Stream

# Returns the model's present probabilities, [nodes, the data set's classes]. A row need not sum to 1.
Predict = Callable[[Nodes], np.ndarray]

_FLOOR = 1e-300  # added to every probability, so that a row of zeros is normalised to a uniform one


def task_classes(stream: Stream) -> np.ndarray:
    """Returns a mask of [tasks, classes] that says which classes occur in each task."""
    labels = stream.dataset.labels
    mask = np.zeros((len(stream.tasks), len(stream.dataset.classes)), bool)
    mask[stream.task[labels >= 0], labels[labels >= 0]] = True
    return mask


class TaskScorer:
    """Collects the accuracies of one trial.

    A training loop calls `validate` between batches, `end_task` after each task, and `result` at the end.

    Attributes:
        task_count: How many tasks the trial runs. While tuning, those are only the stream's first few.
    """

    def __init__(self, stream: Stream, trial: Trial, predict: Predict) -> None:
        self.task_count = trial.tuning_tasks or len(stream.tasks)
        self._stream, self._predict = stream, predict
        held_out = stream.nodes(VALIDATION if trial.tuning_tasks else TEST)
        self._held_out = held_out[stream.task[held_out] < self.task_count]
        if not len(self._held_out):
            raise Refused(f"{stream.dataset.name} has too few labelled nodes to hold any back for scoring.")
        self._task_classes = task_classes(stream) if trial.protocol == "task" else None
        self._matrix: list[TaskAccuracies] = []  # a row after each task
        self._anytime: list[TaskAccuracies] = []  # a row at each validation
        self._arrived: list[int] = []  # how many nodes had arrived at each validation
        self._latest_probabilities = np.empty((0, 0))  # of the held-out nodes, after the latest task

    def validate(self, arrived: int) -> None:
        """Scores the validation nodes among the first `arrived` of the stream, for the average anytime accuracy."""
        nodes = self._stream.order[:arrived]
        nodes = nodes[self._stream.split[nodes] == VALIDATION]
        self._anytime.append(self._accuracies(nodes, self._probabilities(nodes)))
        self._arrived.append(arrived)

    def end_task(self, task: int) -> None:
        """Adds the performance matrix's row for a task that has just been learned."""
        nodes = self._held_out_up_to(task)
        self._latest_probabilities = self._probabilities(nodes)
        self._matrix.append(self._accuracies(nodes, self._latest_probabilities))

    def accuracies_up_to(self, task: int) -> TaskAccuracies:
        """Returns the present accuracies on this task and the earlier ones, without recording them."""
        nodes = self._held_out_up_to(task)
        return self._accuracies(nodes, self._probabilities(nodes))

    def result(self) -> TrialResult:
        """Returns the scores and the curves. `end_task` must have been called for the last task."""
        return {
            **continual_scores(self._matrix, self._anytime),
            **final_scores(self._latest_probabilities, self._stream.dataset.labels[self._held_out]),
            "matrix": self._matrix,
            "anytime": {"nodes": self._arrived, "tasks": self._anytime},
        }

    def _held_out_up_to(self, task: int) -> Nodes:
        return self._held_out[self._stream.task[self._held_out] <= task]

    def _probabilities(self, nodes: Nodes) -> np.ndarray:
        """Returns normalised probabilities. Under the task protocol, only a node's own task's classes have any."""
        probabilities = self._predict(nodes).astype(np.float64) + _FLOOR
        if self._task_classes is not None:
            probabilities *= self._task_classes[self._stream.task[nodes]]
        return probabilities / probabilities.sum(1, keepdims=True)

    def _accuracies(self, nodes: Nodes, probabilities: np.ndarray) -> TaskAccuracies:
        correct = probabilities.argmax(1) == self._stream.dataset.labels[nodes]
        return task_accuracies(correct, self._stream.task[nodes], self.task_count)
