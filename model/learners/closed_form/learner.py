"""The default learner: it keeps sums over an encoder that is never trained, and solves for its classifier.

One classifier answers, and its class means follow each label. Meanwhile a sweep embeds the labelled nodes
again, as their neighbourhoods are now, and when it has caught up its classifier takes over.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.features.vectors import FeatureVectors
from ocgl.model.learner import Changes, Learner, LearnerOptions, Spec
from ocgl.model.learners.closed_form.ensemble import Ensemble
from ocgl.model.learners.closed_form.explanation import explanation
from ocgl.model.learners.closed_form.format_1 import upgraded
from ocgl.model.learners.closed_form.neighbor_kinds import ALL_KINDS
from ocgl.model.learners.closed_form.neighborhood import NeighborhoodReader
from ocgl.model.learners.closed_form.on_device import DeviceNeighborhoodReader
from ocgl.model.learners.closed_form.refit import IncrementalRefit, NodeQueue
from ocgl.model.view import GraphView

SAMPLE = 2_048  # labelled nodes to which the mixing is fitted
FLUSH_SAMPLE = 8_192  # the same on a flush, which may take longer
BUFFER = 960  # the same under `refresh=0`, where they are the only nodes that are read again
_STEP = 128  # nodes that are worth adding together
_QUIET_STEP = 2_048
_LISTED = 65_536  # labelled nodes that are offered to a new sweep in one slice
_STALE = 0.05  # the share of the graph whose change calls for a sweep in a quiet moment


class Options(LearnerOptions):
    votes: bool = Field(True, description="Whether the labels around a node count.")
    refresh: int = Field(3, ge=0, le=64, description="Old labelled nodes that are read again for each label.")
    half_life: float | None = Field(
        None, ge=10, le=1e12, description="The number of later labels after which a label counts half."
    )


@dataclass
class Progress:
    credit: int = 0  # nodes that the sweep may add
    offered: int = 0  # the labels taught when the sweep was given all the labelled nodes
    changed: int = 0  # nodes, ever
    sweep_began: int = 0  # `changed` when the sweep added its first node
    model_began: int = 0  # the same for the sweep that made the model


class ClosedForm(Learner):
    Options = Options
    tolerates_new_inputs = True

    def __init__(self, spec: Spec, options: Any) -> None:
        super().__init__(spec, options)
        reader = NeighborhoodReader if spec.device.type == "cpu" else DeviceNeighborhoodReader
        self.reader = reader(spec, options.votes, options.half_life)
        self.model: Ensemble | None = None
        self.refit = self._new_refit()
        self.recent = NodeQueue()  # labelled nodes that neither has been given yet
        self.progress = Progress()

    def encode(self, features: FeatureVectors) -> Tensor:
        return self.reader.encoder.rows(features)

    def logits(self, graph: GraphView, nodes: Ints) -> Tensor:
        if self.model is None:
            return torch.zeros(len(nodes), graph.classes)
        return self.model.logits(graph, nodes)

    def learn(self, graph: GraphView, changes: Changes) -> Iterator[None]:
        progress, count = self.progress, max(len(changes.labelled), len(changes.withdrawn))
        progress.changed += changes.touched
        if not count:
            return
        self.recent.put(changes.labelled)
        progress.credit += count * (self.options.refresh or 3)
        if self.model is None and self.options.refresh:
            yield from self._restart(graph)
        if self._due(graph):
            yield from self._take_over(graph)
        elif self._pressing(graph, changes.labelled):
            yield from self._update_means(graph)

    def work_ahead(self, graph: GraphView) -> Iterator[None]:
        count = min(self.progress.credit, len(self.refit.waiting))
        if self.options.refresh and count >= _STEP:
            self.progress.credit -= count
            yield from self._advance(graph, count)

    def stale(self, graph: GraphView) -> bool:
        changed = self.progress.changed - self.progress.model_began
        return bool(self.options.refresh and self.model and changed > _STALE * graph.size)

    def refresh(self, graph: GraphView, whole: bool) -> Iterator[None]:
        if whole and self.options.refresh:
            yield from self._restart(graph, flushing=True)
        if whole or len(self.refit.waiting) < _QUIET_STEP:
            yield from self._take_over(graph, warm=not whole)
        else:
            yield from self._advance(graph, _QUIET_STEP)

    def merge(self, old: int, new: int | None) -> None:
        for ensemble in (self.model, self.refit.sums):
            if ensemble:
                ensemble.merge(old, new)

    def fanouts(self) -> tuple[int, int]:
        return self.reader.first, self.reader.second

    def prior(self) -> np.ndarray | None:
        return self.model.counts if self.model else None

    def recall(self) -> dict[int, float]:
        recalls = self.model.stacker.recalls.tolist() if self.model and self.model.stacker else []
        return {c: recall for c, recall in enumerate(recalls) if not np.isnan(recall)}

    def explain(self, graph: GraphView, node: int, predicted: int) -> dict[str, Any] | None:
        return explanation(self.model, graph, node, predicted) if self.model else None

    def _due(self, graph: GraphView) -> bool:
        if self.model is None:
            return True
        if self.options.refresh:
            return self.progress.credit >= len(self.refit) + len(self.recent)
        return self.progress.credit >= float(self.model.counts.sum())

    def _pressing(self, graph: GraphView, labelled: Ints) -> bool:
        """Whether the waiting labels could move a mean. Without a refresh, no label is read later."""
        assert self.model
        if len(self.recent) >= _STEP // 2 or not self.options.refresh:
            return True
        counts = self.model.counts
        return any(c >= len(counts) or counts[c] < 4 * len(self.recent) + 16 for c in graph.labels(labelled))

    def _update_means(self, graph: GraphView) -> Iterator[None]:
        assert self.model
        for nodes in self.reader.chunks(graph, self._hand_over(graph)):
            self.model.update_means(graph, nodes)
            yield
        if not self.options.refresh and len(self.refit.waiting):
            yield from self._advance(graph, len(self.refit.waiting))

    def _hand_over(self, graph: GraphView) -> Ints:
        """Offer the recent nodes to the sweep, unless it has had them from its start, and return them."""
        nodes = self.recent.take()
        nodes = nodes[graph.labels(nodes) >= 0]
        self.refit.offer(graph, nodes[graph.label_ages(nodes) < graph.labels_taught - self.progress.offered])
        return nodes

    def _advance(self, graph: GraphView, count: int) -> Iterator[None]:
        if self.refit.sums is None:
            self.progress.sweep_began = self.progress.changed
        yield from self.refit.advance(graph, count)

    def _take_over(self, graph: GraphView, warm: bool = True) -> Iterator[None]:
        progress = self.progress
        self._hand_over(graph)
        progress.model_began = progress.sweep_began if self.refit.sums else progress.changed
        self.model = yield from self.refit.finish(graph, self.model.stacker if self.model and warm else None)
        progress.credit = 0
        if self.options.refresh:
            yield from self._restart(graph)

    def _new_refit(self, flushing: bool = False) -> IncrementalRefit:
        if not self.options.refresh:  # its one sweep never ends, so a kind that it left out would stay out
            return IncrementalRefit(self.reader, BUFFER, None)
        if flushing:  # the result must not depend on the models before it
            return IncrementalRefit(self.reader, FLUSH_SAMPLE, ALL_KINDS)
        return IncrementalRefit(self.reader, SAMPLE, self.model.kinds if self.model else ALL_KINDS)

    def _restart(self, graph: GraphView, flushing: bool = False) -> Iterator[None]:
        self.refit, self.progress.offered, start = self._new_refit(flushing), graph.labels_taught, 0
        while start < graph.size:
            nodes, start = graph.labelled(start, _LISTED)
            self.refit.offer(graph, nodes)
            yield

    def _queues(self) -> dict[str, NodeQueue]:
        return {"recent": self.recent, "waiting": self.refit.waiting, "held": self.refit.held}

    def state_dict(self) -> dict[str, Tensor]:
        state = {name: torch.tensor(count) for name, count in asdict(self.progress).items()}
        state["outlier"] = torch.tensor(self.reader.encoder.outlier)
        state |= {name: torch.from_numpy(queue.peek()).int() for name, queue in self._queues().items()}
        for role, ensemble in (("model/", self.model), ("sums/", self.refit.sums)):
            state |= {role + name: tensor for name, tensor in (ensemble.state() if ensemble else {}).items()}
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        def ensemble(role: str) -> Ensemble | None:
            own = {name.removeprefix(role): tensor for name, tensor in state.items() if name.startswith(role)}
            return Ensemble.restored(self.reader, own) if own else None

        state = state if "outlier" in state else upgraded(state)
        self.reader.encoder.outlier = float(state["outlier"])
        self.progress = Progress(**{field.name: int(state[field.name]) for field in fields(Progress)})
        self.model = ensemble("model/")
        self.recent, self.refit = NodeQueue(), self._new_refit()
        self.refit.sums = ensemble("sums/")
        for name, queue in self._queues().items():
            queue.put(state[name].numpy())
