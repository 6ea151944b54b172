"""One learner with its view of the graph."""

from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np
import torch

from ocgl.model.arrays import NO_NODES, Floats, Ints, kernel
from ocgl.model.features.cache import FeatureCache
from ocgl.model.features.records import FeatureRecords
from ocgl.model.learner import Changes, Learner, Spec
from ocgl.model.learners import learner_options
from ocgl.model.quality.counters import timed
from ocgl.model.view import GraphView
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.settings import Settings


class Model:
    def __init__(
        self,
        learner: type[Learner],
        settings: Settings,
        layout: FeatureLayout,
        records: FeatureRecords,
        device: torch.device,
        cache_bytes: int,
    ) -> None:
        spec = Spec(layout.width, layout.hashed, settings.fanout, settings.seed, device)
        self.settings, self.counters = settings, records.graph.counters
        self.learner = learner(spec, learner_options(learner, settings))
        self.cache = FeatureCache(records, layout, self.learner.encode, device, cache_bytes)
        self.view = GraphView(records.graph, self.cache)
        self.cursor: int | None = 0  # it has the labels of the nodes below this number; None: of all

    def fits(self, settings: Settings, layout: FeatureLayout) -> bool:
        spec = self.learner.spec
        same_columns = (spec.width, spec.hashed) == (layout.width, layout.hashed)
        return same_columns and settings.same_model(self.settings)

    def probabilities(self, nodes: Ints, chunk: int) -> Generator[None, None, Floats]:
        """[nodes, classes], over the classes that have labels."""
        result = np.zeros((len(nodes), self.view.classes), np.float32)
        if not np.count_nonzero(self.view.class_sizes):
            return result
        for start in range(0, len(nodes), chunk):
            if start:
                yield
            self._predict(nodes[start : start + chunk], result[start : start + chunk])
        return result

    @timed("predicting")
    def _predict(self, nodes: Ints, result: Floats) -> None:
        with torch.no_grad():
            logits = self.learner.logits(self.view, nodes).float().numpy(force=True)
        if not _softmax(np.ascontiguousarray(logits), self.view.class_sizes, result):
            raise FloatingPointError("a score is not a number")

    def learn(self, changes: Changes) -> Iterator[None]:
        if self.cursor is not None:
            known = changes.withdrawn < self.cursor
            changes = replace(
                changes,
                withdrawn=changes.withdrawn[known],
                withdrawn_from=changes.withdrawn_from[known],
                labelled=changes.labelled[changes.labelled < self.cursor],
            )
        yield from self.counters.learning(self.learner.learn(self.view, changes))

    def catch_up(self, offset: int, count: int) -> Iterator[None]:
        """Learn the next of the labels that were stored before this model began."""
        assert self.cursor is not None
        nodes, cursor = self.view.labelled(self.cursor, count)
        self.cursor = cursor if cursor < self.view.size else None
        if len(nodes):
            changes = Changes(offset, NO_NODES, NO_NODES, nodes, len(nodes))
            yield from self.counters.learning(self.learner.learn(self.view, changes))


@kernel
def _softmax(logits: Floats, sizes: Ints, result: Floats) -> bool:
    """Whether the logits were numbers. A class that the learner has no column for yet gets nothing."""
    live = np.flatnonzero(sizes[: logits.shape[1]])
    for row in range(len(logits)):
        best, total = -np.inf, 0.0
        for c in live:
            if np.isnan(logits[row, c]) or logits[row, c] == np.inf:
                return False
            best = max(best, logits[row, c])
        for c in live:
            result[row, c] = np.exp(logits[row, c] - best) if best > -np.inf else 1.0
            total += result[row, c]
        for c in live:
            result[row, c] /= total
        if len(live) == 0:
            result[row] = (sizes > 0) / max(len(np.flatnonzero(sizes)), 1)
    return True
