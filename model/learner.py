"""The interface between the engine and a learner: what a learner is given, and what it must do.

`docs/learners.md` shows how to evaluate and serve one of your own. `view.py` has what it can read of the graph.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.graph.timelines import Timelines
from ocgl.model.reasons.subject import Contribution, Subject
from ocgl.model.view import GraphView
from ocgl.schema.layout import Block, FeatureLayout


@dataclass(frozen=True)
class Spec:
    """What is fixed for a learner's life. When any of it changes, the engine trains a new learner.

    Attributes:
        width: The number of columns of a feature vector, or 0 in a graph without features.
        hashed: How many of the last columns hold hashed categories and `blocks`. Only named features have any.
        fanout: The most neighbours to sample of a node, or None for all of them.
        seed: The graph's seed, from which all of the learner's randomness must derive.
        device: Where the cached rows are, and where the learner should keep its tensors.
        named: Whether the features are named. Their numbers then have the first columns, the oldest name first.
        blocks: The `type`, `start` and `width` of the columns of each text, set of tags and wide named vector. They
            are the very last columns, and a node's values in each block have unit length.
    """

    width: int
    hashed: int
    fanout: int | None
    seed: int
    device: torch.device
    named: bool = False
    blocks: tuple[Block, ...] = ()

    @classmethod
    def of(cls, layout: FeatureLayout, fanout: int | None, seed: int, device: torch.device) -> "Spec":
        """Return the spec of a learner that reads the columns of a layout."""
        return cls(
            layout.width, layout.hashed, fanout, seed, device, layout.spelling == "named", layout.blocks
        )


@dataclass(frozen=True)
class Changes:
    """What one entry of the log changed, as `Learner.learn` is told. The graph already shows all of it.

    Attributes:
        offset: The entry's position in the log.
        withdrawn: The nodes whose earlier label no longer holds. A deleted node is among them if it had a label,
            and its number will be given to another node.
        withdrawn_from: The class that each of the withdrawn nodes had.
        labelled: The labelled nodes to learn from. One that was corrected or updated is in `withdrawn` too.
        touched: How many nodes changed in any way, labelled or not.
        requests: How many requests share the entry. Several are a sign that the service is busy.
        live: Whether each request has at most one node, and the learner may become `overdue` so as not to delay it.
    """

    offset: int
    withdrawn: Ints
    withdrawn_from: Ints
    labelled: Ints
    touched: int
    requests: int = 1
    live: bool = False


class Pause(Enum):
    """What `Learner.refresh` may yield on a flush, to let later writes be applied before it goes on.

    `learn`, `work_ahead` and `merge` may then be called, and the graph may change in any way.
    """

    FOR_WRITES = auto()
    FOR_THREAD = auto()  # the same, and it is resumed only once the learner is no longer `busy`


class LearnerOptions(BaseModel):
    """The base class of a learner's options. It refuses unknown names, infinities and NaN."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Learner(ABC):
    """A node classifier that learns from a graph's changes, one entry of the log at a time.

    A subclass implements `logits`, `learn`, `merge`, `state_dict` and `load_state_dict`. The rest is optional.

    A learner must be deterministic, so that a replica or a restart that replays the log gives the same answers.
    Derive any randomness from `spec.seed` and `changes.offset` alone.

    The methods that learn are generators, and the engine answers queries wherever they yield. So the work between
    two yields should take a few milliseconds, and leave `logits` working.

    Args:
        spec: The features' width, the fan-out, the seed and the device.
        options: The user's options, as an instance of the class's `Options`.

    Attributes:
        Options: The pydantic model of the learner's options, a subclass of `LearnerOptions`.
        tolerates_new_inputs: Whether the learner claims that a useless new feature, category or kind of
            neighbour does it no harm. The tests hold it to that.
        runs_on_cpu: Whether `spec.device` and the cached rows are on the CPU, whatever the worker's device is.
        hashes_terms: Whether it reads categories, tags and texts through `GraphView.named`. Their columns in its
            feature vectors then stay empty.
        dormant: Set by the engine while the learner is a member of a blend in which it has long had no weight.
            It may then refit more rarely. Like all else, it is a function of the log.
        flushing: Set by the engine until a `refresh` of the whole has ended, and from when one is certain to come.
            The learner need not refit for any other reason meanwhile.
        successor: Set by the engine until the learner takes over. Meanwhile `learn` is given the stored labels, a
            page at a time. A learner that fits to all of them can spread that fit over the pages (see `ready`).

    Example:
        A learner without any state, which predicts the commonest label among a node's neighbours:

        >>> class NeighborVote(Learner):
        ...     def logits(self, graph, nodes):
        ...         return torch.from_numpy(graph.tallies(nodes, fanout=10)[:, 0])
        ...     def learn(self, graph, changes):
        ...         yield
        ...     def merge(self, old, new):
        ...         pass
        ...     def state_dict(self):
        ...         return {}
        ...     def load_state_dict(self, state):
        ...         pass
        >>> from ocgl.local import LocalGraph
        >>> graph = LocalGraph(learner=NeighborVote, device="cpu")
        >>> edges = [("a", "c"), ("b", "d")]
        >>> _ = graph.add(["a", "b", "c", "d"], labels=["spam", "ham", None, None], edges=edges)
        >>> [each["label"] for each in graph.predict(["c", "d"])["predictions"]]
        ['spam', 'ham']
    """

    Options: ClassVar[type[LearnerOptions]] = LearnerOptions
    tolerates_new_inputs: ClassVar[bool] = False
    runs_on_cpu: ClassVar[bool] = False
    hashes_terms: ClassVar[bool] = False
    dormant: bool = False
    flushing: bool = False
    successor: bool = False

    def __init__(self, spec: Spec, options: Any) -> None:
        self.spec = spec
        self.options = options

    def encode(self, features: FeatureVectors) -> Tensor:
        """Turn feature vectors into the rows that the engine caches, and that `GraphView.rows` returns.

        A row may be encoded again at any time, so it must not depend on anything learned. By default it is the
        dense vector, with 0 for a missing value.

        Args:
            features: Some nodes' vectors, each of `spec.width` columns.

        Returns:
            [nodes, any fixed width]. The engine moves it to the device.
        """
        return torch.from_numpy(features.dense()).nan_to_num()

    @abstractmethod
    def logits(self, graph: GraphView, nodes: Ints) -> Tensor:
        """Score some nodes, without changing the learner.

        Args:
            graph: The graph as it is now.
            nodes: The nodes to score.

        Returns:
            [nodes, graph.classes]. The engine masks the classes that have no labels, and takes the softmax.
        """

    @abstractmethod
    def learn(self, graph: GraphView, changes: Changes) -> Iterator[None]:
        """Learn from one entry of the log. The work should grow with the changes, not with the graph.

        Args:
            graph: The graph after the entry.
            changes: The labels that the entry added and withdrew.

        Yields:
            Wherever the engine may answer queries.
        """

    @abstractmethod
    def merge(self, old: int, new: int | None) -> None:
        """Fold one class into another, or forget it.

        Args:
            old: The class that no longer exists. Its number may be given to a new class.
            new: The class that now has its nodes, or None if there is none.
        """

    @abstractmethod
    def state_dict(self) -> dict[str, Tensor]:
        """Return, for a checkpoint, all the tensors that `load_state_dict` needs, by name."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Restore a checkpoint, so that this learner goes on exactly as the saved one would have.

        Args:
            state: What `state_dict` returned, with every tensor on the CPU.
        """

    def work_ahead(self, graph: GraphView) -> Iterator[None]:
        """Do learning that changes no logits yet, between two entries, so that it delays no reply.

        A second call before the next entry must do nothing.

        Args:
            graph: The graph as it is now.

        Yields:
            Wherever the engine may answer queries.
        """
        yield from ()

    def stale(self, graph: GraphView) -> bool:
        """Return whether the learner is so far behind `graph` that idle time should be spent on `refresh`."""
        return False

    def fitted(self) -> object:
        """Return an object that each new fit replaces, from which the version in a decision is counted.

        By default that is the attribute `model`. With None, every label that is learned makes a new version.
        """
        return getattr(self, "model", None)

    def busy(self) -> bool:
        """Return whether a thread of the learner is still working, for which `refresh` would have to wait.

        No idle time is spent on `refresh` meanwhile. Nothing else depends on it, so it need not be deterministic.
        """
        return False

    def overdue(self, graph: GraphView) -> bool:
        """Return whether `refresh` is needed as soon as the learner is not `busy`, even though writes keep coming."""
        return False

    def ready(self) -> bool:
        """Return whether a `successor` that has been given all the stored labels has also finished its first fit.

        Until it has, it doesn't take over, and counts as `overdue`.
        """
        return True

    def indexes(self, graph: GraphView) -> list[Timelines]:
        """Return the indexes that its first fit will read, for the engine to build in steps before the first label."""
        return []

    def refresh(self, graph: GraphView, whole: bool) -> Iterator[Pause | None]:
        """Catch up with the changes that the graph has had since its labels were learned.

        Args:
            graph: The graph as it is now.
            whole: True on a flush, which should catch up completely. False in idle time, which should do a
                bounded part.

        Yields:
            None wherever the engine may answer queries. On a flush, writes wait until it yields a `Pause`.
        """
        yield from ()

    def fanouts(self) -> tuple[int | None, int | None]:
        """Return the most neighbours that a prediction reads of a node, and of each of those. None means all."""
        return self.spec.fanout, self.spec.fanout

    def prior(self) -> np.ndarray | None:
        """Return the number of labels of each class, if the probabilities are calibrated for those shares.

        The engine corrects for label shift, and lowers a confidence that has proved too high, only if this is
        not None.
        """
        return None

    def follows_drift(self) -> bool:
        """Return whether the engine should look for drift, and hide the labels from before a change.

        It then withdraws those labels and calls `refresh` as for a flush, after which they must have left no trace.
        """
        return False

    def recall(self) -> dict[int, float]:
        """Return the present recall of each class for which the learner has an estimate from held-out labels."""
        return {}

    def left_out_logits(self, graph: GraphView, nodes: Ints) -> Tensor | None:
        """Score labelled nodes as if each one's own label had never been learned, for the review of suspect labels.

        Args:
            graph: The graph as it is now.
            nodes: The labelled nodes to score. There is at least one.

        Returns:
            What `logits` does, or None if the learner can't leave a label out. Its `logits` are then used.
        """
        return None

    def explain(
        self, graph: GraphView, node: int, predicted: int, against: int | None = None
    ) -> dict[str, Any] | None:
        """Say why a node got its class.

        Args:
            graph: The graph as it is now.
            node: The node that was scored.
            predicted: The class that it got.
            against: The class to compare that with, by default the learner's runner-up. Only a member of a blend,
                or a learner that `follows_drift`, is given one.

        Returns:
            The prediction's `explanation` as JSON values (see `docs/learner.md`), or None if there is none.
        """
        return None

    def contributions(self, graph: GraphView, subject: Subject) -> Iterable[Contribution]:
        """Trace the log odds of a prediction that `explain` has explained back to the node's inputs.

        Args:
            graph: The graph as it is now.
            subject: The node and the two classes.

        Returns:
            What each input adds. The engine makes the explanation's `reasons` of the largest, and its `remainder` of
            the rest of the score.
        """
        return ()
