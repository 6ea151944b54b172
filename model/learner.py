"""What a learner is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.view import GraphView


@dataclass(frozen=True)
class Spec:
    """Fixed for a learner's life. When any of it changes, the engine teaches a new learner."""

    width: int  # columns of a feature vector; 0 in a graph without features
    hashed: int  # how many of the last columns hold hashed categories (named features only)
    fanout: int | None  # None: every neighbour
    seed: int
    device: torch.device


@dataclass(frozen=True)
class Changes:
    """What one entry of the log changed. The graph already shows all of it."""

    offset: int
    withdrawn: Ints  # nodes whose label no longer holds; a deleted node's number will be used again
    withdrawn_from: Ints  # the class that each of them had
    labelled: Ints  # nodes to learn from; a corrected or updated node is also in `withdrawn`
    touched: int  # how many nodes changed in any way, labelled or not


class LearnerOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Learner(ABC):
    """A function of the log: randomness comes from `spec.seed` and `changes.offset` alone.

    Nodes and classes are small integers. Queries are answered wherever a method yields, so a
    slice should take a few milliseconds and leave `logits` working.
    """

    Options: ClassVar[type[LearnerOptions]] = LearnerOptions
    # Whether it claims that a useless new feature, category or kind of neighbour does it no harm.
    tolerates_new_inputs: ClassVar[bool] = False

    def __init__(self, spec: Spec, options: Any) -> None:
        self.spec = spec
        self.options = options

    def encode(self, features: FeatureVectors) -> Tensor:
        """The rows to cache, [nodes, any width]; the engine moves them to the device. Uses nothing learned."""
        return torch.from_numpy(features.dense()).nan_to_num()

    @abstractmethod
    def logits(self, graph: GraphView, nodes: Ints) -> Tensor:
        """[nodes, graph.classes]. Changes nothing. The engine masks the classes without labels."""

    @abstractmethod
    def learn(self, graph: GraphView, changes: Changes) -> Iterator[None]:
        """Take in one entry's changes, with work bounded by their number."""

    @abstractmethod
    def merge(self, old: int, new: int | None) -> None:
        """Class `old` is now part of `new`, or gone. Its number may be given to another class."""

    @abstractmethod
    def state_dict(self) -> dict[str, Tensor]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Resume exactly. The tensors come on the CPU."""

    def work_ahead(self, graph: GraphView) -> Iterator[None]:
        """Learning that changes no logits yet, done between two entries. A second call does nothing."""
        yield from ()

    def stale(self, graph: GraphView) -> bool:
        """Whether a quiet moment should be spent on `refresh`."""
        return False

    def refresh(self, graph: GraphView, whole: bool) -> Iterator[None]:
        """Catch up with the graph: a bounded part in a quiet moment, the `whole` on a flush."""
        yield from ()

    def fanouts(self) -> tuple[int | None, int | None]:
        """The most neighbours that a prediction reads of a node, and of each of those."""
        return self.spec.fanout, self.spec.fanout

    def prior(self) -> np.ndarray | None:
        """The labels of each class, if the probabilities are calibrated for those shares."""
        return None

    def recall(self) -> dict[int, float]:
        """Each class's accuracy now, on labels left out or held back, where the learner knows it."""
        return {}

    def explain(self, graph: GraphView, node: int, predicted: int) -> dict[str, Any] | None:
        """The parts of a prediction's score, as JSON, where the learner can tell them apart."""
        return None
