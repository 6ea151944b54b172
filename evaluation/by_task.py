"""SEA-ER's protocol: the graph grows by a whole task, and the network trains on it for many epochs.

loss = mean of L_v over the task's training nodes + Σ over earlier tasks j of the mean of β_v L_v over P_j

`joint` is the same loop with all the tasks at once.
"""

from math import ceil
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from ocgl.evaluation.growing import GrowingGraph
from ocgl.evaluation.online import LearnerFailed
from ocgl.evaluation.scoring import TaskScorer, heads
from ocgl.evaluation.selection import by_degree, by_distance, by_representation
from ocgl.evaluation.trial import Result, Trial
from ocgl.model.learners.gradient.backbones import Backbone, Network
from ocgl.model.learners.gradient.bare import NetworkOptions
from ocgl.model.learners.gradient.kmm import matching_weights
from ocgl.streams.datasets.dataset import Nodes
from ocgl.streams.stream import TRAIN, Stream

ARRIVING = 5_000  # nodes in one event


class EpochOptions(NetworkOptions):
    backbone: Backbone = "sage"
    columns: int = Field(65_536, ge=256, le=65_536)
    lr: float = Field(0.01, gt=0, le=1)
    epochs: int = Field(100, ge=1, le=100_000)
    weight_decay: float = Field(5e-4, ge=0, le=1)
    inductive: bool = True  # False: the whole graph is there from the start


class JointOptions(EpochOptions):
    """The OCGL paper's: its network, without weight decay."""

    backbone: Backbone = "gcn"
    epochs: int = Field(200, ge=1, le=100_000)
    weight_decay: float = Field(0, ge=0, le=1)


class BufferOptions(EpochOptions):
    buffer_share: float = Field(0.05, gt=0, le=1)


class TaskSeaEROptions(BufferOptions):
    selection: Literal["sampled", "greedy"] = "sampled"
    reweight: bool = True


class ByTask:
    def __init__(self, stream: Stream, trial: Trial, options: Any, device: torch.device) -> None:
        self.stream, self.trial, self.options, self.device = stream, trial, options, device
        self.graph, self.labels = GrowingGraph(stream, device), stream.dataset.labels
        self.scorer = TaskScorer(stream, trial, self.predict)
        self.random = np.random.default_rng(trial.seed)
        self.heads = heads(stream)
        self.task = 0  # the latest that the network has been trained on
        self.present = 0  # tasks in the graph
        self.buffer: list[Nodes] = []  # P_j

        first = self.scorer.tasks - 1 if trial.learner == "joint" else 0
        self.grow(first)
        self.inputs = self.graph.inputs(options, np.concatenate(stream.tasks[: first + 1]))
        sizes = self.inputs.width, options.hidden, options.layers, self.heads.shape[1]
        self.network = Network(options.backbone, *sizes, trial.seed).to(device)

    def run(self) -> Result:
        stream, scorer, on_arrival = self.stream, self.scorer, []
        if self.trial.learner == "joint":
            self.task = scorer.tasks - 1
            nodes = stream.nodes(TRAIN)
            nodes = nodes[stream.task[nodes] <= self.task]
            self.train(nodes, np.full(len(nodes), 1 / max(len(nodes), 1)))
            scorer.end_task(self.task)
            return scorer.result()
        for task in range(scorer.tasks):
            beta = self.arrive(task)
            on_arrival.append(scorer.accuracies(scorer.until(task - 1)) if task else None)
            self.task, nodes = task, stream.nodes(TRAIN, task)
            shares = np.concatenate([np.ones(len(part)) / len(part) for part in (nodes, *self.buffer)])
            shares[len(nodes) :] *= beta
            self.train(np.concatenate([nodes, *self.buffer]), shares)
            scorer.end_task(task)
            if isinstance(self.options, BufferOptions) and len(nodes) and task < scorer.tasks - 1:
                self.buffer.append(nodes[self.select(nodes, ceil(self.options.buffer_share * len(nodes)))])
        return scorer.result() | {"before_training": on_arrival}

    def grow(self, task: int) -> None:
        while self.present <= (task if self.options.inductive else len(self.stream.tasks) - 1):
            self.graph.add(self.stream.batches(ARRIVING, task=self.present))
            self.present += 1

    def arrive(self, task: int) -> np.ndarray | float:
        """Add the task to the graph. Returns β, from how that moved the replayed nodes' outputs."""
        if not (self.buffer and getattr(self.options, "reweight", False)):
            self.grow(task)
            return 1.0
        replayed, known = np.concatenate(self.buffer), self.heads[:task].any(0)
        before = self.outputs(replayed).cpu().numpy()
        self.grow(task)
        now = self.outputs(replayed).cpu().numpy()
        return matching_weights(now[:, known], before[:, known], self.labels[replayed])

    def select(self, nodes: Nodes, count: int) -> Nodes:
        """The places, among a task's training nodes, of those to replay."""
        match self.trial.learner:
            case "er":
                return self.random.choice(len(nodes), count, replace=False)
            case "er-degree":
                return by_degree(self.graph.adjacency(), self.graph.numbers(nodes), count)
            case "er-rep":
                return by_representation(self.embeddings(nodes), self.labels[nodes], count)
        greedy = self.options.selection == "greedy"
        return by_distance(self.graph.adjacency(), self.graph.numbers(nodes), count, self.random, greedy)

    def train(self, nodes: Nodes, shares: np.ndarray) -> None:
        """`shares` weigh the nodes' losses."""
        options, closed = self.options, self.closed(nodes)
        arguments = self.graph.neighbourhood(nodes, self.inputs, options)
        labels = torch.as_tensor(self.labels[nodes], device=self.device)
        weights = torch.as_tensor(shares, device=self.device).float()
        parameters = self.network.parameters()
        adam = torch.optim.Adam(parameters, options.lr, weight_decay=options.weight_decay, fused=True)
        for _ in range(options.epochs if len(nodes) else 0):
            adam.zero_grad()
            outputs = self.network(*arguments).masked_fill(closed, -torch.inf)
            loss = cross_entropy(outputs, labels, reduction="none") @ weights
            if not loss.isfinite():
                raise LearnerFailed(f"{self.trial.learner}: the loss is not finite; lower the option lr.")
            loss.backward()
            adam.step()

    def closed(self, nodes: Nodes) -> Tensor:
        """The classes that a node can't have: outside its task's head or, without heads, not yet seen."""
        own = self.trial.protocol == "task"
        classes = self.heads[self.stream.task[nodes]] if own else self.heads[: self.task + 1].any(0)
        return torch.from_numpy(~classes).to(self.device)

    @torch.no_grad()
    def outputs(self, nodes: Nodes) -> Tensor:
        return self.network(*self.graph.neighbourhood(nodes, self.inputs, self.options))

    @torch.no_grad()
    def embeddings(self, nodes: Nodes) -> np.ndarray:
        """The last hidden layer's rows, or the outputs where there is none."""
        x, blocks = self.graph.neighbourhood(nodes, self.inputs, self.options)
        rows = self.network.hidden(x, blocks) if self.options.layers > 1 else self.network(x, blocks)
        return rows[: len(nodes)].cpu().numpy()

    def predict(self, nodes: Nodes) -> np.ndarray:
        return self.outputs(nodes).masked_fill(self.closed(nodes), -torch.inf).softmax(1).cpu().numpy()
