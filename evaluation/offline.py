"""The method `offline`: a well-trained network that sees the whole graph at once, for online learners to be held to.

Unlike the papers' `joint`, it uses dropout, and its backbone, weight decay and epoch are selected on validation nodes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from pydantic import Field
from scipy.sparse import csr_array, eye_array
from torch.nn.functional import cross_entropy

from ocgl.evaluation.scoring import TaskScorer
from ocgl.evaluation.trial import Trial, TrialResult
from ocgl.model.features.vectors import vectors
from ocgl.model.learner import LearnerOptions, Spec
from ocgl.model.learners.gradient.backbones import LayerInput
from ocgl.model.learners.gradient.blocks import Block
from ocgl.model.learners.gradient.inputs import InputScaler
from ocgl.model.learners.gradient.networks import Backbone, build_network
from ocgl.model.learners.gradient.sparse import SparseMatrix
from ocgl.schema import limits
from ocgl.schema.event import Event
from ocgl.schema.layout import FeatureLayout
from ocgl.streams.datasets.dataset import Dataset, Nodes
from ocgl.streams.stream import TRAIN, VALIDATION, Stream

# These three are the customary settings of a full-batch GCN, with the gradient learners' default width.
_HIDDEN = 256
_DROPOUT = 0.5
_LEARNING_RATE = 0.01
# Every backbone is tried with a light and a heavy weight decay, and the validation nodes decide.
_BACKBONES: tuple[Backbone, ...] = ("gcn", "sage")
_WEIGHT_DECAYS = (5e-5, 2e-3)
_VALIDATE_EVERY = 5  # epochs; each validation costs another forward pass over the graph

# Takes the probabilities, [nodes, classes], and those nodes. A higher result is better.
ValidationScore = Callable[[np.ndarray, Nodes], float]


class OfflineOptions(LearnerOptions):
    """The options of `offline`."""

    backbone: Backbone | None = None  # None takes the better of GCN and GraphSAGE on the validation nodes
    layers: int = Field(2, ge=1, le=4)
    epochs: int = Field(400, ge=1, le=100_000)


@dataclass(frozen=True)
class OfflinePredictions:
    """The predictions of the network that did best on the validation nodes, with its backbone and its score there."""

    backbone: Backbone
    validation: float
    probabilities: np.ndarray  # [the data set's nodes, its classes]


def run_offline(stream: Stream, trial: Trial, device: torch.device) -> TrialResult:
    """Trains offline for a trial, and scores the result as if every task had just been learned."""
    options = trial.options_as(OfflineOptions)
    # The scorer comes first, since it refuses a data set that is too small before any time is spent on training.
    scorer = TaskScorer(stream, trial, lambda nodes: best.probabilities[nodes])
    backbones = (options.backbone,) if options.backbone else _BACKBONES
    best = offline(stream, trial.seed, device, backbones, options.epochs, options.layers)
    scorer.end_task(scorer.task_count - 1)
    return scorer.result()


def offline(
    stream: Stream,
    seed: int = 0,
    device: torch.device | str = "cpu",
    backbones: tuple[Backbone, ...] = _BACKBONES,
    epochs: int = 400,
    layers: int = 2,
    score: ValidationScore | None = None,
    patience: int = 400,
) -> OfflinePredictions:
    """Trains a network for each backbone and weight decay, and returns the predictions of the best epoch of any.

    Args:
        stream: Gives the data set and its split. The order of arrival plays no part.
        seed: Sets the initial weights and the dropout.
        device: Where to train.
        backbones: The kinds of network to try.
        epochs: The most full-batch updates of each network.
        layers: The depth of each network.
        score: What is maximised on the validation nodes. By default, the accuracy.
        patience: A network's training ends after this many epochs without a better score.
    """
    dataset, device = stream.dataset, torch.device(device)
    x, width = _inputs(dataset, seed, device)
    blocks = [Block.whole(_adjacency(dataset))] * layers
    validation = stream.nodes(VALIDATION)
    score = score or (lambda probabilities, nodes: (probabilities.argmax(1) == dataset.labels[nodes]).mean())
    train_rows = torch.as_tensor(stream.nodes(TRAIN), device=device)
    validation_rows = torch.as_tensor(validation, device=device)
    labels = torch.as_tensor(dataset.labels, dtype=torch.int64, device=device)[train_rows]

    best = None
    for backbone, decay in product(backbones, _WEIGHT_DECAYS):
        torch.manual_seed(seed)
        network = build_network(backbone, width, _HIDDEN, layers, len(dataset.classes), seed, _DROPOUT).to(
            device
        )
        optimiser = torch.optim.Adam(
            network.weights().values(), _LEARNING_RATE, weight_decay=decay, fused=True
        )
        own_best_score, own_best_epoch = -np.inf, 0
        for epoch in range(1, epochs + 1):
            optimiser.zero_grad()
            cross_entropy(network.train()(x, blocks)[train_rows], labels).backward()
            optimiser.step()
            if epoch % _VALIDATE_EVERY and epoch < epochs:
                continue
            with torch.no_grad():
                probabilities = network.eval()(x, blocks)[: len(dataset)].softmax(1)
            reached = float(score(probabilities[validation_rows].cpu().numpy(), validation))
            if best is None or reached > best.validation:
                best = OfflinePredictions(backbone, reached, probabilities.cpu().numpy())
            if reached > own_best_score:
                own_best_score, own_best_epoch = reached, epoch
            elif epoch - own_best_epoch >= patience:
                break
    assert best
    return best


def _adjacency(dataset: Dataset) -> csr_array:
    """Returns the symmetric adjacency matrix of the data set's nodes, followed by its hubs."""
    pairs = dataset.neighbor_pairs
    sources, targets = np.concatenate([pairs, pairs[:, ::-1]]).T
    size = len(dataset) + dataset.hubs
    return csr_array((np.ones(len(sources), bool), (sources, targets)), (size, size))


def _inputs(dataset: Dataset, seed: int, device: torch.device) -> tuple[LayerInput, int]:
    """Returns the network's input for all nodes and hubs, scaled as for the gradient learners, and its width.

    If the data set has no features, the input is the identity matrix, so that each node learns an embedding.
    """
    nodes = np.arange(len(dataset))
    features = dataset.features(nodes)
    layout = FeatureLayout().extended(Event("nodes", dataset.ids(nodes), features))
    records = [record or b"" for record in features.records] + [b""] * dataset.hubs
    if not layout.width:
        return SparseMatrix.of(eye_array(len(records), dtype=np.float32, format="csr")), len(records)
    spec = Spec.of(layout, fanout=None, seed=seed, device=device)
    scaler = InputScaler(spec, scale=True, columns=limits.FEATURES)
    rows = vectors(records, layout)
    has_features = np.array([record is not None for record in features.records] + [False] * dataset.hubs)
    if scaler.standardised_columns:
        scaler.observe_rows(scaler.encode(rows)[has_features])
    return scaler.uncached_rows(rows, has_features), scaler.width
