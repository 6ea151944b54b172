"""A model: one learner, together with its feature cache and its view of the graph."""

import math
import sys
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ocgl.model.arrays import NO_NODES, Floats, Ints, kernel
from ocgl.model.counters import time_spent
from ocgl.model.features.cache import FeatureCache
from ocgl.model.features.records import FeatureRecords
from ocgl.model.graph.edges import Edges
from ocgl.model.graph.narrowed import NarrowedEdges
from ocgl.model.learner import Changes, Pause, Spec
from ocgl.model.learners import Learners, learner_options
from ocgl.model.view import GraphView
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.settings import ModelSettings

_INDEXED_PER_LABEL = 16  # nodes or edges that take about as long to index as one label does to learn


class Model:
    """Calls a learner on behalf of a `Role`, and times the calls.

    A model that starts on a graph with nodes gets ready in three stages, of which each entry does a bounded part:

    1. `build_indexes` copies the edges that it reads, and builds its learner's indexes. The learner is told nothing.
    2. `catch_up` goes through the labels in the order of the nodes' numbers. The learner is told only of changes to
       the nodes that it has passed.
    3. If the learner's first fit hasn't ended by then, the model is `overdue`, and `refresh` ends it.

    Attributes:
        unindexed: How many nodes and edges the first stage has left. The indexes may be further on, since they are
            shared and a load builds them whole. So only this stored count says when the stage ends.
        cursor: It has learned the labels of the nodes below this number or, with None, of all.
    """

    def __init__(
        self,
        learners: Learners,
        settings: ModelSettings,
        layout: FeatureLayout,
        records: FeatureRecords,
        edges: Edges,
        device: torch.device,
        cache_bytes: int,
    ) -> None:
        learner = learners(settings.learner)
        device = torch.device("cpu") if learner.runs_on_cpu else device
        spec = Spec.of(layout, settings.fanout, settings.seed, device)
        self.settings, self.counters, self._graph = settings, records.graph.counters, records.graph
        self.learner = learner(spec, learner_options(learner, settings, learners))
        self.cache = FeatureCache(
            records,
            layout,
            self.learner.encode,
            device,
            cache_bytes,
            settings.ignored_keys,
            not learner.hashes_terms,
        )
        self.edges, self.view = edges, GraphView(records.graph, edges, self.cache)
        self.unindexed = self.view.size + (0 if edges is self._graph.edges else self._graph.edges.count)
        self.cursor: int | None = 0
        self.learner.successor = True
        self._latest_labels = object()  # is replaced whenever it is told of labels, for `solution`

    @property
    def ready(self) -> bool:
        """Whether it has learned all the stored labels and is fitted to them, so that it may take over."""
        return self.cursor is None and self.learner.ready()

    def overdue(self) -> bool:
        """Return whether it needs `refresh` even though writes keep coming."""
        return self.learner.overdue(self.view) or (self.cursor is None and not self.learner.ready())

    def solution(self) -> object:
        """Return an object that is replaced whenever the learner is solved or fitted again."""
        fitted = self.learner.fitted()
        return self._latest_labels if fitted is None else fitted

    def fits(self, settings: ModelSettings, layout: FeatureLayout) -> bool:
        """Return whether it has these settings, and its columns mean what this layout's do."""
        spec = self.learner.spec
        return (
            self.cache.layout.generation == layout.generation
            and (spec.width, spec.hashed) == (layout.width, layout.hashed)
            and settings == self.settings
        )

    def probabilities(self, nodes: Ints, chunk: int) -> Generator[None, None, Floats]:
        """Return [nodes, classes], computed `chunk` nodes at a time. A class without labels gets 0."""
        result = np.zeros((len(nodes), self.view.classes), np.float32)
        if not np.count_nonzero(self.view.class_sizes):
            return result
        for start in range(0, len(nodes), chunk):
            if start:
                yield
            self._predict(nodes[start : start + chunk], result[start : start + chunk])
        return result

    def left_out_probabilities(self, nodes: Ints) -> Floats | None:
        """Return labelled nodes' probabilities from `Learner.left_out_logits`, or None if it gives none."""
        result = np.zeros((len(nodes), self.view.classes), np.float32)
        if len(nodes):
            with torch.no_grad():
                logits = self.learner.left_out_logits(self.view, nodes)
            if logits is None:
                return None
            self._write_probabilities(logits, result)
        return result

    def prior(self) -> np.ndarray | None:
        """Return `Learner.prior`, with the labels that drift has set aside made up for, as in `probabilities`."""
        prior = self.learner.prior()
        if prior is None or not len(self._graph.class_weights):
            return prior
        return (prior * self._class_weights(len(prior))).astype(prior.dtype)

    def explain(self, node: int, predicted: int, against: int | None = None) -> dict[str, Any] | None:
        """Return `Learner.explain`, with the labels that drift has set aside counted in the part `prior`."""
        asked = () if against is None else (against,)
        explanation = self.learner.explain(self.view, node, predicted, *asked)
        if explanation and against is not None and len(self._graph.class_weights):
            weights = self._class_weights(self.view.classes)
            shift = math.log(weights[predicted] / weights[against])
            explanation["score"] += shift
            explanation["parts"]["prior"] += shift
        return explanation

    def learn(self, changes: Changes) -> Iterator[None]:
        """Learn one entry's changes, without those of nodes that `catch_up` has yet to reach."""
        if self.unindexed:
            return iter(())
        if len(changes.labelled) or len(changes.withdrawn):
            self._latest_labels = object()
        if self.cursor is not None:
            passed = changes.withdrawn < self.cursor
            changes = replace(
                changes,
                withdrawn=changes.withdrawn[passed],
                withdrawn_from=changes.withdrawn_from[passed],
                labelled=changes.labelled[changes.labelled < self.cursor],
            )
        return self.counters.learning(self.learner.learn(self.view, changes))

    def build_indexes(self, count: int = sys.maxsize) -> Generator[None, None, bool]:
        """Advance its copy of the edges and its learner's indexes, by default to the end. Return whether it has any."""
        graph, indexes = self._graph, self.learner.indexes(self.view)
        if isinstance(self.edges, NarrowedEdges):
            yield from self.edges.copy_more(count, graph.key, graph.learned_label)
        for index in indexes:
            yield from index.build(count)
        return bool(indexes) or self.edges is not graph.edges

    def catch_up(self, offset: int, count: int, ticks_follow: bool) -> Iterator[None]:
        """Learn up to `count` more of the labels that it hasn't seen, or do as much work on the indexes before that.

        Unless `ticks_follow`, the indexes are built at once.
        """
        assert self.cursor is not None
        if self.unindexed:
            indexed = _INDEXED_PER_LABEL * count
            if ticks_follow and indexed < self.unindexed and (yield from self.build_indexes(indexed)):
                self.unindexed -= indexed
                return
            yield from self.build_indexes()
            self.unindexed = 0
        nodes, cursor = self.view.labelled(self.cursor, count)
        self.cursor = cursor if cursor < self.view.size else None
        if len(nodes):
            changes = Changes(offset, NO_NODES, NO_NODES, nodes, len(nodes))
            yield from self.counters.learning(self.learner.learn(self.view, changes))

    def work_ahead(self) -> Iterator[None]:
        """Do `Learner.work_ahead`."""
        return iter(()) if self.unindexed else self.counters.learning(self.learner.work_ahead(self.view))

    def refresh(self) -> Iterator[None]:
        """Do a bounded part of `Learner.refresh`, as in idle time."""
        for _ in self.counters.learning(self.learner.refresh(self.view, False)):
            yield

    def flush(self) -> Iterator[Pause | None]:
        """Do the whole of `Learner.refresh`, and pass on its pauses for writes."""
        self.learner.flushing = True
        yield from self.counters.learning(self.learner.refresh(self.view, True))
        self.learner.flushing = False

    def merge_class(self, old: int, new: int | None) -> Iterator[None]:
        """Do `Learner.merge` as sliced work, so that `Role.for_each` can catch its failure."""
        self.learner.merge(old, new)
        yield from ()

    def _class_weights(self, classes: int) -> np.ndarray:
        weights = self._graph.class_weights[:classes]
        return np.append(weights, np.ones(classes - len(weights)))

    @time_spent("predicting")
    def _predict(self, nodes: Ints, result: Floats) -> None:
        with torch.no_grad():
            self._write_probabilities(self.learner.logits(self.view, nodes), result)

    def _write_probabilities(self, scores: torch.Tensor, result: Floats) -> None:
        logits = scores.float().numpy(force=True)
        if len(self._graph.class_weights):
            logits = logits + np.log(self._class_weights(logits.shape[1]), dtype=np.float32)
        if not _softmax(np.ascontiguousarray(logits), self.view.class_sizes, result):
            raise FloatingPointError("a score is not a number")


@kernel
def _softmax(logits: Floats, sizes: Ints, result: Floats) -> bool:
    """Write the softmax over the classes that have labels into `result`. Return False for a NaN or +inf logit.

    A class for which the learner has no column yet gets 0. If that is so for all of them, they share equally.
    """
    labelled = np.flatnonzero(sizes[: logits.shape[1]])
    for row in range(len(logits)):
        best, total = -np.inf, 0.0
        for c in labelled:
            if np.isnan(logits[row, c]) or logits[row, c] == np.inf:
                return False
            best = max(best, logits[row, c])
        for c in labelled:
            result[row, c] = np.exp(logits[row, c] - best) if best > -np.inf else 1.0
            total += result[row, c]
        for c in labelled:
            result[row, c] /= total
        if len(labelled) == 0:
            result[row] = (sizes > 0) / max(len(np.flatnonzero(sizes)), 1)
    return True
