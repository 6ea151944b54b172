"""The SEA-ER paper's training loop: the graph grows by a whole task, and the network trains on it for many epochs.

With L_v as a node's cross-entropy and P_j as the nodes that are kept from task j for replay:

    loss = the mean of L_v over the task's training nodes + Σ over earlier tasks j of the mean of β_v L_v over P_j

`bare` keeps no nodes. `er`, `er-degree`, `er-rep` and `sea-er` differ in how they choose P_j, and only `sea-er` has
weights β other than 1. `joint`, the papers' upper bound, trains on all the tasks at once.
"""

from math import ceil
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from ocgl.evaluation.growing_graph import GrowingGraph
from ocgl.evaluation.scoring import TaskScorer, task_classes
from ocgl.evaluation.selection import by_degree, by_distance, by_representation
from ocgl.evaluation.trial import LearnerFailed, Trial, TrialResult
from ocgl.model.learners.gradient.bare import NetworkOptions
from ocgl.model.learners.gradient.kmm import matching_weights
from ocgl.model.learners.gradient.networks import Backbone, build_network
from ocgl.streams.datasets.dataset import Nodes
from ocgl.streams.stream import TRAIN, Stream

# A task is added to the graph in requests of this many nodes, which bounds the memory that each takes.
_NODES_PER_REQUEST = 5_000


class EpochOptions(NetworkOptions):
    """The options of every method that trains on whole tasks."""

    backbone: Backbone = "sage"
    columns: int = Field(65_536, ge=256, le=65_536)
    lr: float = Field(0.01, gt=0, le=1)
    epochs: int = Field(100, ge=1, le=100_000)  # full-batch updates for each task
    weight_decay: float = Field(5e-4, ge=0, le=1)
    # If this is false, the whole graph is there from the start, and only the labels come by task.
    inductive: bool = True


class JointOptions(EpochOptions):
    """The options of `joint` under the OCGL paper's protocol, which uses a GCN without weight decay."""

    backbone: Backbone = "gcn"
    epochs: int = Field(200, ge=1, le=100_000)
    weight_decay: float = Field(0, ge=0, le=1)


class BufferOptions(EpochOptions):
    """The options of the methods that replay nodes from earlier tasks."""

    buffer_share: float = Field(0.05, gt=0, le=1)  # the share of each task's training nodes that is kept


class OwnHeadOptions(EpochOptions):
    """The options of the methods that learn one task after another, each with its own output head."""

    # Adam scales even a tiny decay up to a full step for each weight that the present task doesn't use. That erases
    # the earlier tasks, which are then learned again from the buffer's few nodes.
    weight_decay: float = Field(0, ge=0, le=1)


class TaskBufferOptions(OwnHeadOptions, BufferOptions):
    """The options of the methods that replay nodes under the task protocol."""


class TaskSeaEROptions(TaskBufferOptions):
    """The options of `sea-er` in the paper's own form."""

    selection: Literal["sampled", "greedy"] = "sampled"  # the paper's algorithm 3 or its algorithm 2
    reweight: bool = True  # whether β comes from kernel mean matching, or is 1


class TaskTrainer:
    """Trains and scores one network for a trial whose method needs whole tasks.

    Attributes:
        graph: The part of the stream that has arrived.
        task: The latest task that the network is, or has been, trained on.
        buffer: The nodes that are kept from each finished task.
    """

    def __init__(self, stream: Stream, trial: Trial, options: Any, device: torch.device) -> None:
        self.stream, self.trial, self.options, self.device = stream, trial, options, device
        self.graph = GrowingGraph(stream, device)
        self.task = 0
        self.buffer: list[Nodes] = []
        self._labels = stream.dataset.labels
        self._scorer = TaskScorer(stream, trial, self._predict)
        self._random = np.random.default_rng(trial.seed)
        self._task_classes = task_classes(stream)
        self._tasks_in_graph = 0

        # The features are scaled by the statistics of the nodes that are there for the first training.
        last_at_start = self._scorer.task_count - 1 if trial.learner == "joint" else 0
        self._grow_to(last_at_start)
        self._scaler = self.graph.input_scaler(options, np.concatenate(stream.tasks[: last_at_start + 1]))
        classes = len(stream.dataset.classes)
        self._network = build_network(
            options.backbone, self._scaler.width, options.hidden, options.layers, classes, trial.seed
        ).to(device)

    def run(self) -> TrialResult:
        """Learns the trial's tasks, and returns its scores."""
        return self._run_jointly() if self.trial.learner == "joint" else self._run_in_turn()

    def train(self, nodes: Nodes, loss_weights: np.ndarray) -> None:
        """Minimises the weighted sum of the nodes' cross-entropies, in full-batch epochs with a new optimiser."""
        options = self.options
        excluded = self._excluded_classes(nodes)
        x, blocks = self.graph.neighborhood(nodes, self._scaler, self._network)
        labels = torch.as_tensor(self._labels[nodes], device=self.device)
        weights = torch.as_tensor(loss_weights, device=self.device).float()
        parameters = self._network.weights().values()
        adam = torch.optim.Adam(parameters, options.lr, weight_decay=options.weight_decay, fused=True)
        for _ in range(options.epochs if len(nodes) else 0):
            adam.zero_grad()
            with self._network.mode(training=True):
                outputs = self._network(x, blocks).masked_fill(excluded, -torch.inf)
            loss = cross_entropy(outputs, labels, reduction="none") @ weights
            if not loss.isfinite():
                raise LearnerFailed(f"{self.trial.learner}: the loss is not finite; lower the option lr.")
            loss.backward()
            adam.step()

    @torch.no_grad()
    def outputs(self, nodes: Nodes) -> Tensor:
        """Returns the network's outputs on the graph as it is now, [nodes, the data set's classes]."""
        return self._network(*self.graph.neighborhood(nodes, self._scaler, self._network))

    def _run_jointly(self) -> TrialResult:
        self.task = self._scorer.task_count - 1
        nodes = self.stream.nodes(TRAIN)
        nodes = nodes[self.stream.task[nodes] <= self.task]
        self.train(nodes, np.full(len(nodes), 1 / max(len(nodes), 1)))
        self._scorer.end_task(self.task)
        return self._scorer.result()

    def _run_in_turn(self) -> TrialResult:
        """Learns one task after another.

        The result's `before_training` has, for each task, the accuracies on the earlier tasks when it has joined the
        graph but has not been trained on yet.
        """
        scorer, before_training = self._scorer, []
        for task in range(scorer.task_count):
            beta = self._add_task(task)
            before_training.append(scorer.accuracies_up_to(task - 1) if task else None)

            self.task = task
            nodes = self.stream.nodes(TRAIN, task)
            parts = [nodes, *self.buffer]
            loss_weights = np.concatenate([np.ones(len(part)) / len(part) for part in parts])
            loss_weights[len(nodes) :] *= beta
            self.train(np.concatenate(parts), loss_weights)
            scorer.end_task(task)

            if isinstance(self.options, BufferOptions) and len(nodes) and task < scorer.task_count - 1:
                count = ceil(self.options.buffer_share * len(nodes))
                self.buffer.append(nodes[self._select(nodes, count)])
        return scorer.result() | {"before_training": before_training}

    def _grow_to(self, task: int) -> None:
        """Adds the tasks up to this one to the graph, or all of them if the trial is not inductive."""
        last = task if self.options.inductive else len(self.stream.tasks) - 1
        while self._tasks_in_graph <= last:
            self.graph.add(self.stream.batches(_NODES_PER_REQUEST, task=self._tasks_in_graph))
            self._tasks_in_graph += 1

    def _add_task(self, task: int) -> np.ndarray | float:
        """Adds a task to the graph, and returns β for the buffer's nodes, from how that moved their outputs."""
        if not (self.buffer and getattr(self.options, "reweight", False)):
            self._grow_to(task)
            return 1.0
        replayed = np.concatenate(self.buffer)
        learned_classes = self._task_classes[:task].any(0)
        before = self.outputs(replayed).cpu().numpy()
        self._grow_to(task)
        now = self.outputs(replayed).cpu().numpy()
        return matching_weights(now[:, learned_classes], before[:, learned_classes], self._labels[replayed])

    def _select(self, nodes: Nodes, count: int) -> Nodes:
        """Returns the positions, among a task's training nodes, of those to keep for replay."""
        match self.trial.learner:
            case "er":
                return self._random.choice(len(nodes), count, replace=False)
            case "er-degree":
                return by_degree(self.graph.adjacency(), self.graph.numbers(nodes), count)
            case "er-rep":
                return by_representation(self._embeddings(nodes), self._labels[nodes], count)
            case _:  # sea-er
                greedy = self.options.selection == "greedy"
                return by_distance(
                    self.graph.adjacency(), self.graph.numbers(nodes), count, self._random, greedy
                )

    def _excluded_classes(self, nodes: Nodes) -> Tensor:
        """Returns a mask of the classes that the nodes can't have.

        Under the task protocol, those are the classes outside a node's own task. Otherwise they are the classes that
        have not arrived yet, and the mask is one row for all nodes.
        """
        if self.trial.protocol == "task":
            allowed = self._task_classes[self.stream.task[nodes]]
        else:
            allowed = np.asarray(self._task_classes[: self.task + 1].any(0))
        return torch.from_numpy(~allowed).to(self.device)

    @torch.no_grad()
    def _embeddings(self, nodes: Nodes) -> np.ndarray:
        """Returns the nodes' rows in the last hidden layer, or their outputs if the network has only one layer."""
        x, blocks = self.graph.neighborhood(nodes, self._scaler, self._network)
        rows = self._network.hidden(x, blocks) if len(self._network.layers) > 1 else self._network(x, blocks)
        return rows[: len(nodes)].cpu().numpy()

    def _predict(self, nodes: Nodes) -> np.ndarray:
        logits = self.outputs(nodes).masked_fill(self._excluded_classes(nodes), -torch.inf)
        return logits.softmax(1).cpu().numpy()
