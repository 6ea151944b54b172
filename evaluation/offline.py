"""The model to beat: a network trained on the whole graph at once, and selected on validation nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from scipy.sparse import csr_array, eye_array
from torch.nn.functional import cross_entropy

from ocgl.model.features.vectors import vectors
from ocgl.model.learner import Spec
from ocgl.model.learners.gradient.backbones import Backbone, Network, Rows
from ocgl.model.learners.gradient.blocks import Block, Matrix
from ocgl.model.learners.gradient.inputs import InputScaler
from ocgl.schema import limits
from ocgl.schema.event import Event
from ocgl.schema.layout import FeatureLayout
from ocgl.streams.datasets.dataset import Dataset, Nodes
from ocgl.streams.stream import TRAIN, VALIDATION, Stream

HIDDEN, DROPOUT, RATE, DECAYS = 256, 0.5, 0.01, (5e-5, 2e-3)
_CHECKED = 5  # epochs between two looks at the validation nodes

Score = Callable[[np.ndarray, Nodes], float]  # of probabilities [nodes, classes] for those nodes


@dataclass(frozen=True)
class Trained:
    backbone: Backbone
    validation: float
    probabilities: np.ndarray  # [the data set's nodes, its classes]


def offline(
    stream: Stream,
    seed: int = 0,
    device: torch.device | str = "cpu",
    backbones: tuple[Backbone, ...] = ("gcn", "sage"),
    epochs: int = 400,
    layers: int = 2,
    score: Score | None = None,
    patience: int = 400,
) -> Trained:
    """The backbone, weight decay and epoch with the best validation `score`: by default, accuracy.

    A run ends early after `patience` epochs without a better score.
    """
    dataset, device = stream.dataset, torch.device(device)
    x, width = _inputs(dataset, seed, device)
    blocks = [Block.whole(_adjacency(dataset))] * layers
    validation = stream.nodes(VALIDATION)
    score = score or (lambda probabilities, nodes: (probabilities.argmax(1) == dataset.labels[nodes]).mean())
    taught, held = (torch.as_tensor(nodes, device=device) for nodes in (stream.nodes(TRAIN), validation))
    labels = torch.as_tensor(dataset.labels, dtype=torch.int64, device=device)[taught]

    best = None
    for backbone, decay in product(backbones, DECAYS):
        torch.manual_seed(seed)
        network = Network(backbone, width, HIDDEN, layers, len(dataset.classes), seed, DROPOUT).to(device)
        optimiser = torch.optim.Adam(network.parameters(), RATE, weight_decay=decay, fused=True)
        highest, risen = -np.inf, 0
        for epoch in range(1, epochs + 1):
            optimiser.zero_grad()
            cross_entropy(network.train()(x, blocks)[taught], labels).backward()
            optimiser.step()
            if epoch % _CHECKED == 0 or epoch == epochs:
                with torch.no_grad():
                    probabilities = network.eval()(x, blocks)[: len(dataset)].softmax(1)
                reached = float(score(probabilities[held].cpu().numpy(), validation))
                if best is None or reached > best.validation:
                    best = Trained(backbone, reached, probabilities.cpu().numpy())
                if reached > highest:
                    highest, risen = reached, epoch
                elif epoch - risen >= patience:
                    break
    assert best
    return best


def _adjacency(dataset: Dataset) -> csr_array:
    one, other = np.concatenate([dataset.edges, dataset.edges[:, ::-1]]).T
    return csr_array((np.ones(len(one), bool), (one, other)), (len(dataset) + dataset.hubs,) * 2)


def _inputs(dataset: Dataset, seed: int, device: torch.device) -> tuple[Rows, int]:
    """Scaled as for the gradient learners. Without any features, each node learns a row of its own."""
    nodes = np.arange(len(dataset))
    features = dataset.features(nodes)
    layout = FeatureLayout().extended(Event("nodes", dataset.ids(nodes), features))
    records = [record or b"" for record in features.records] + [b""] * dataset.hubs
    if not layout.width:
        return Matrix.of(eye_array(len(records), dtype=np.float32, format="csr")), len(records)
    inputs = InputScaler(Spec(layout.width, layout.hashed, None, seed, device), True, limits.FEATURES)
    rows = vectors(records, layout)
    featured = np.array([record is not None for record in features.records] + [False] * dataset.hubs)
    if inputs.standard:
        inputs.add(inputs.encode(rows)[featured])
    return inputs.uncached(rows, featured), inputs.width
