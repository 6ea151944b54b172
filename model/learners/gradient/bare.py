"""The learner `bare`, which fine-tunes a network on the stream. Its training loop is that of every gradient method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.optim.adam import adam

from ocgl.model.arrays import Ints
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.learner import Changes, Learner, LearnerOptions, Spec
from ocgl.model.learners.gradient.backbones import LayerInput
from ocgl.model.learners.gradient.blocks import Block
from ocgl.model.learners.gradient.inputs import InputScaler
from ocgl.model.learners.gradient.networks import Backbone, build_network
from ocgl.model.learners.gradient.pyg_model import MAX_HOPS, PygBackbone, PygModel
from ocgl.model.view import GraphView

# Adam's usual settings. Its functional form is used, because the moments must be resized along with the output layer.
_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0.0,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}
_FIXED_SAMPLE = -1  # the seed for which `GraphView.subgraph` always gives the same neighbours
# A user's model is tried with this many features. The number is unusual, so that a fixed input width is noticed.
_TRIAL_WIDTH = 13
_NONE: Ints = np.empty(0, np.int64)

# These three are for a graph without features, where nearby labels vote for a node's class.
_VOTE_SMOOTHING = 0.1  # added to each class's votes, so that a class with none keeps a finite score
_SECOND_HOP_VOTE = 0.3  # a label two hops away says less than a neighbour's, which counts as 1
_VOTE_FANOUT = 100  # bounds the work at a hub when the graph's own fan-out is unlimited


class NetworkOptions(LearnerOptions):
    """The options that define a network and its input. `Bare` describes them."""

    backbone: Backbone = "gcn"
    layers: int = Field(2, ge=1, le=MAX_HOPS)
    hidden: int = Field(256, ge=1, le=2_048)
    scale: bool = True
    columns: int = Field(2_048, ge=256, le=65_536)

    @model_validator(mode="after")
    def _try_backbone(self) -> Self:
        """Refuses a user's model that doesn't work, before any graph depends on it."""
        if isinstance(self.backbone, PygBackbone):
            PygModel(self.backbone, _TRIAL_WIDTH, self.hidden, self.layers, seed=0)
        return self


class BareOptions(NetworkOptions):
    """The options of every gradient learner. `Bare` describes them."""

    lr: float = Field(0.01, gt=0, le=1)
    passes: int = Field(1, ge=1, le=20)
    step_size: int = Field(50, ge=1, le=1_000)


@dataclass(frozen=True)
class SampledBatch:
    """Some nodes with a sample of their neighbourhoods. `network(batch.x, batch.blocks)` gives a row for each node."""

    graph: GraphView
    nodes: Ints  # without repeats
    x: LayerInput  # the scaled features of the nodes, followed by those of their sampled neighbours
    blocks: list[Block]  # the edges that each layer reads


class Bare(Learner):
    """Fine-tunes a graph neural network on each batch of new labels, and does nothing against forgetting.

    This is the lower baseline of "Online Continual Graph Learning", and the base class of every gradient method.

        loss = the mean cross-entropy over the batch

    A request's new labels are shuffled and cut into batches. Learning one batch is called a step:

        for _ in range(passes):
            update(graph, nodes)  # calls `descend` with `gradient`, which differentiates `loss`
        remember(graph, nodes)

    To write a method, override one of `loss`, `gradient` and `update`, and `remember` if it keeps anything between
    steps. They can call `sample`, `errors`, `derivative`, `descend` and `copy_of_weights`. Predictions, new and merged
    classes and checkpoints are handled here.

    Options:
        backbone: "gcn" (the default), "sage", "gat", or "mlp", which reads no edges. It may also be a PyTorch
            Geometric model of your own, as `docs/backbones.md` describes.
        layers: The network's depth, from 1 to 4. Default 2.
        hidden: The units of each layer but the last, which has one for each class. Default 256.
        scale: Whether to scale the features, as `InputScaler` describes. Default true.
        columns: Features past this many are folded onto the first by the hashing trick. Default 2,048.
        lr: Adam's learning rate. Default 0.01.
        passes: The updates in a step, each with a new sample of neighbours. Default 1.
        step_size: The most labels in a step. Default 50.

    Attributes:
        Options: The pydantic model of the options. Subclass `BareOptions` to add one.
        grid: The values of each option that `ocgl evaluate --tune` searches. The built-in grids are the paper's.
        shadow_names: The names of any lists that the method wants in `shadows`.
        shadows: Lists of tensors shaped like `weights`, by name, such as EWC's importances. They start at zero, grow
            with the output layer, and are saved in checkpoints. Adam's two moments are among them.
        network: The `Network`. It is in training mode during `update`, and otherwise in evaluation mode.
        weights: The network's trained parameters. The list is replaced whenever the output layer changes size.
        steps: The number of steps finished so far.
        random: A generator that is seeded anew for each step. Use no other, so that a restart gives the same model.

    Example:
        The focal loss gives less weight to the nodes that are already predicted well.

        >>> class Focal(Bare):
        ...     def loss(self, graph, nodes):
        ...         errors = self.errors(self.sample(graph, nodes))
        ...         return ((1 - (-errors).exp()) ** 2 * errors).mean()

        `ocgl evaluate synthetic --learner focal.py:Focal` runs it from a file. In Python, give the class itself.

        >>> from ocgl.local import LocalGraph
        >>> graph = LocalGraph(learner=Focal, options={"passes": 5})
        >>> _ = graph.add(["a", "b"], [[1, 0], [0, 1]], labels=["spam", "ham"])
        >>> [each["label"] for each in graph.predict(["a", "b"])["predictions"]]
        ['spam', 'ham']
    """

    Options: ClassVar[type[LearnerOptions]] = BareOptions
    grid: ClassVar[dict[str, Sequence[Any]]] = {"lr": (1e-2, 1e-3, 1e-4, 1e-5), "passes": (1, 5)}
    shadow_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, spec: Spec, options: Any) -> None:
        super().__init__(spec, options)
        self.inputs = InputScaler(spec, options.scale, options.columns)
        self.network = build_network(
            options.backbone,
            self.inputs.width,
            options.hidden,
            options.layers,
            1,
            spec.seed,
            fanout=spec.fanout,
        ).to(spec.device)
        self.weights: list[Tensor] = list(self.network.weights().values())
        self.shadows = {
            name: [torch.zeros_like(weight) for weight in self.weights]
            for name in ("first_moment", "second_moment", *self.shadow_names)
        }
        self.update_counts = [torch.zeros((), device=spec.device) for _ in self.weights]  # for Adam
        self.steps = 0
        self.random = np.random.default_rng(spec.seed)
        # The class of each output unit. A class into which others were merged has several units.
        self.unit_classes = np.empty(0, np.int64)
        self._resize()  # there are no classes yet

    # What a method overrides.

    def loss(self, graph: GraphView, nodes: Ints) -> Tensor:
        """Returns the scalar to minimise. Override this to add a term or to replay nodes, as LwF and ER do.

        Args:
            graph: The graph as it is now.
            nodes: The step's nodes. They are distinct, and each has a label.
        """
        return self.errors(self.sample(graph, nodes)).mean()

    def gradient(self, graph: GraphView, nodes: Ints) -> list[Tensor]:
        """Returns the gradient of `loss`, shaped like `weights`. Override this to adjust it directly, as EWC does."""
        return self.derivative(self.loss(graph, nodes))

    def update(self, graph: GraphView, nodes: Ints) -> None:
        """Changes the weights once. Override this to control the optimiser's step itself, as A-GEM does."""
        self.descend(self.gradient(graph, nodes))

    def remember(self, graph: GraphView, nodes: Ints) -> None:
        """Is called once after a step's updates. Override this to fill a buffer or to renew `shadows`."""

    # What a method calls.

    def sample(self, graph: GraphView, nodes: Ints) -> SampledBatch:
        """Returns the nodes, without repeats, with a new random sample of their neighbourhoods."""
        return self._batch(graph, nodes, seed=int(self.random.integers(2**62)))[0]

    def errors(self, batch: SampledBatch, outputs: Tensor | None = None) -> Tensor:
        """Returns the cross-entropy of each of the batch's nodes, [nodes].

        Args:
            batch: Labelled nodes, from `sample`.
            outputs: The network's outputs for the batch, if they have been computed already.
        """
        if outputs is None:
            outputs = self.network(batch.x, batch.blocks)
        scores = self._scores(batch, outputs)
        labels = batch.graph.labels(batch.nodes)
        of_other_class = torch.from_numpy(labels[:, None] != self.unit_classes).to(scores.device)
        # A class's probability is the sum over its units.
        return -scores.log_softmax(1).masked_fill(of_other_class, -torch.inf).logsumexp(1)

    def derivative(self, value: Tensor, create_graph: bool = False) -> list[Tensor]:
        """Returns the gradient of a scalar, shaped like `weights`, with zeros for the weights that it doesn't use.

        Args:
            value: A scalar that was computed with `network`.
            create_graph: Whether the result will itself be differentiated.

        Raises:
            FloatingPointError: If `value` is not finite. The engine then stops the learner and reports why.
        """
        if not value.isfinite():
            raise FloatingPointError("the loss is not finite; lower the option lr, or leave scale on")
        parts = torch.autograd.grad(value, self.weights, create_graph=create_graph, materialize_grads=True)
        return list(parts)

    @torch.no_grad()
    def descend(self, gradient: list[Tensor]) -> None:
        """Updates the weights with Adam, from a gradient shaped like `weights`."""
        first, second = self.shadows["first_moment"], self.shadows["second_moment"]
        gradient = [part.contiguous() for part in gradient]
        adam(self.weights, gradient, first, second, [], self.update_counts, lr=self.options.lr, **_ADAM)

    def copy_of_weights(self) -> list[Tensor]:
        """Returns a detached copy of `weights`, which may be kept in `shadows`."""
        return [weight.detach().clone() for weight in self.weights]

    # What the engine calls. `Learner` documents these.

    def encode(self, features: FeatureVectors) -> Tensor:
        return self.inputs.encode(features)

    @torch.no_grad()
    def logits(self, graph: GraphView, nodes: Ints) -> Tensor:
        if not len(self.unit_classes):
            return torch.zeros(len(nodes), graph.classes)
        batch, positions = self._batch(graph, nodes, _FIXED_SAMPLE)
        scores = self._scores(batch, self.network(batch.x, batch.blocks))
        by_unit = scores.cpu().double().softmax(1)
        by_class = by_unit.new_zeros(len(by_unit), graph.classes)
        by_class.index_add_(1, torch.from_numpy(self.unit_classes), by_unit)
        return by_class.log_()[torch.from_numpy(positions)].float()

    def learn(self, graph: GraphView, changes: Changes) -> Iterator[None]:
        if not len(changes.labelled):
            return
        lacks_unit = graph.class_sizes > 0
        lacks_unit[self.unit_classes] = False
        if lacks_unit.any():
            self._resize(np.arange(len(self.unit_classes)), np.flatnonzero(lacks_unit))
        # Unshuffled, a request that is sorted by class would have its first classes forgotten by its end.
        labelled = np.random.default_rng([self.spec.seed, self.steps, 1]).permutation(changes.labelled)
        for start in range(0, len(labelled), self.options.step_size):
            nodes = labelled[start : start + self.options.step_size]
            self.random = np.random.default_rng([self.spec.seed, self.steps])
            self.inputs.observe(graph, nodes)
            for _ in range(self.options.passes):
                with self.network.mode(training=True):
                    self.update(graph, nodes)
                yield
            self.remember(graph, nodes)
            self.steps += 1

    def merge(self, old: int, new: int | None) -> None:
        if new is None:
            self._resize(kept_units=np.flatnonzero(self.unit_classes != old))
        else:
            self.unit_classes = np.where(self.unit_classes == old, new, self.unit_classes)

    def state_dict(self) -> dict[str, Tensor]:
        return self._tensors() | {
            "owners": torch.from_numpy(self.unit_classes),
            "steps": torch.tensor(self.steps),
        }

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._resize(new_classes=state["owners"].numpy())
        self.steps = int(state["steps"])
        for name, tensor in self._tensors().items():
            tensor.copy_(state[name])

    def _tensors(self) -> dict[str, Tensor]:
        """Returns the live tensors by their names in a checkpoint, so that copying into them loads a state."""
        lists = {
            "weight": self.weights,
            "updates": self.update_counts,
            "untrained": list(self.network.untrained().values()),
            "sums": [self.inputs.sums],
            **self.shadows,
        }
        return {f"{name}.{i}": t.detach() for name, tensors in lists.items() for i, t in enumerate(tensors)}

    def _batch(self, graph: GraphView, nodes: Ints, seed: int) -> tuple[SampledBatch, Ints]:
        """Returns a batch, and the position in it of each of `nodes`, since a node may be given twice."""
        subgraph = graph.subgraph(nodes, self.network.hops, self.spec.fanout, seed)
        distinct = subgraph.nodes[: subgraph.node_ends[0]]
        x = self.inputs.rows(graph, subgraph.nodes)
        return SampledBatch(graph, distinct, x, Block.of(subgraph, self.network.depth)), subgraph.queried

    def _scores(self, batch: SampledBatch, outputs: Tensor) -> Tensor:
        """Returns the logits of the output units, [nodes, units], which normally are the network's outputs.

        In a graph without features the network has almost nothing to read, so there its outputs only correct a
        smoothed vote of the labels within two hops.
        """
        if self.spec.width:
            return outputs
        counts = batch.graph.tallies(batch.nodes, self.spec.fanout or _VOTE_FANOUT)[:, :, self.unit_classes]
        votes = _VOTE_SMOOTHING + counts[:, 0] + _SECOND_HOP_VOTE * counts[:, 1]
        return outputs + torch.from_numpy(np.log(votes)).to(outputs)

    def _resize(self, kept_units: Ints = _NONE, new_classes: Ints = _NONE) -> None:
        """Rebuilds the output layer with only the `kept_units`, followed by a unit for each of the `new_classes`."""
        self.network.resize(kept_units, len(new_classes), self.shadows.values())
        self.unit_classes = np.concatenate([self.unit_classes[kept_units], new_classes])
        self.weights = list(self.network.weights().values())
