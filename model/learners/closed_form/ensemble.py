"""The classifier: experts on a node's views, votes of the labels around it, and their mixing."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ocgl.model.arrays import Ints
from ocgl.model.device.transfer import upload
from ocgl.model.features.sparse_rows import SparseRows
from ocgl.model.learners.closed_form.diagonal_lda import DiagonalLda
from ocgl.model.learners.closed_form.feature_transform import FeatureTransform
from ocgl.model.learners.closed_form.lda import ABSENT, SHRINKAGES, TINY, Lda
from ocgl.model.learners.closed_form.neighborhood import NeighborhoodReader, NodeInputs
from ocgl.model.learners.closed_form.on_device import DeviceScorer
from ocgl.model.learners.closed_form.regression import StackingSample
from ocgl.model.learners.closed_form.roles import ROLES, smoothed_shares, strangers, unfamiliar_roles
from ocgl.model.learners.closed_form.scorer import EnsembleScorer, columns_of, head_starts
from ocgl.model.learners.closed_form.stacker import Stacker, rivals, spreads_of
from ocgl.model.view import GraphView

_NUMPY_PRODUCT = 2**18  # multiplications; for more, its BLAS starts threads that fight with torch's
_LEAST_LABELS = 2  # a smaller class's left-out scores say little about its next node


@dataclass
class Ensemble:
    reader: NeighborhoodReader
    transform: FeatureTransform
    kinds: Ints  # of the neighbours that it reads, as in `neighbor_kinds.py`
    experts: list[Lda]
    clock: int  # the labels taught when the sums were last faded
    stacker: Stacker | None = None  # once it is solved
    unfamiliar: np.ndarray = field(
        default_factory=lambda: np.zeros(ROLES, bool)
    )  # for each role, as in `roles.py`

    def __post_init__(self) -> None:
        self._recount()

    @classmethod
    def empty(cls, reader: NeighborhoodReader, graph: GraphView, sample: Ints, kinds: Ints) -> Self:
        graph = graph.reading(kinds)
        transform = reader.transform(graph, sample)
        widths = [x.shape[1] for x in reader.inputs(graph, sample[:1], transform)[0].views]
        experts = [Lda.empty(width, reader.device) for width in widths]
        if reader.encoder.bagged:
            experts.append(DiagonalLda.empty(reader.encoder.bagged, reader.device))
        return cls(reader, transform, kinds, experts, graph.labels_taught)

    def logits(self, graph: GraphView, nodes: Ints) -> Tensor:
        """[nodes, classes], on the CPU."""
        logits = self._scored(graph.reading(self.kinds), nodes)
        if len(places := strangers(graph, nodes, self.unfamiliar)):
            shares = smoothed_shares(self.reader.tallies(graph, nodes[places]), graph.class_sizes)
            logits[places] = torch.from_numpy(shares[:, : logits.shape[1]]).log()
        return logits

    def _scored(self, graph: GraphView, nodes: Ints) -> Tensor:
        if len(nodes) > self._few:
            return self.scorer.logits(graph, nodes)
        with np.errstate(over="ignore"):  # an absurd number is clipped after it is scaled
            return torch.from_numpy(self._light.logits(graph, nodes))

    def add(self, graph: GraphView, nodes: Ints) -> NodeInputs:
        """Add labelled nodes to the sums."""
        if half_life := self.reader.half_life:
            for expert in self.experts:
                expert.fade(0.5 ** ((graph.labels_taught - self.clock) / half_life))
            self.clock = graph.labels_taught
        targets = self.reader.targets(graph, nodes)
        inputs, (labels, weights, *bag) = self.reader.inputs(
            graph.reading(self.kinds), nodes, self.transform, targets
        )
        for expert, x in self._pairs(inputs, bag):
            expert.grow(graph.classes)
            expert.add(x, labels, weights)
        return inputs

    def update_means(self, graph: GraphView, nodes: Ints) -> None:
        """Move the class means towards new labels, without solving again."""
        self.add(graph, nodes)
        classes = torch.from_numpy(np.unique(graph.labels(nodes))).to(self.reader.device)
        for expert in self.experts:
            expert.update_means(classes)
        self._recount()

    def merge(self, old: int, new: int | None) -> None:
        for expert in self.experts:
            expert.merge(old, new)
        if self.stacker:
            self.stacker.offsets[old : old + 1], self.stacker.recalls[old : old + 1] = 0, torch.nan
        self._recount()

    def copy(self) -> Self:
        return replace(self, experts=[expert.copy() for expert in self.experts])

    def solve(
        self, graph: GraphView, nodes: Ints, weights: np.ndarray, last: Stacker | None
    ) -> Iterator[None]:
        """Add a weighted sample of nodes, factorise the sums, and fit the mixing to that sample."""
        if self.reader.voting:
            self.unfamiliar = unfamiliar_roles(graph, nodes)
        added = []
        for chunk in self.reader.chunks(graph, nodes):
            added.append((chunk, self.add(graph, chunk)))
            yield
        for expert in self.experts:
            expert.grow(graph.classes)
            expert.solve(torch.tensor(SHRINKAGES, device=self.reader.device))
            yield
        self._recount()
        unknown = torch.ones(sum(len(expert.biases) for expert in self.experts), device=self.reader.device)
        self.stacker = Stacker.guessed(unknown, len(self.counts))
        if added and np.count_nonzero(self.counts > TINY) > 1:
            weights = weights * (graph.class_sizes[graph.labels(nodes)] >= _LEAST_LABELS)
            self.stacker = yield from self._fit_stacker(graph, added, weights, last)
        self._recount()

    def _fit_stacker(
        self,
        graph: GraphView,
        added: list[tuple[Ints, NodeInputs]],
        weights: np.ndarray,
        last: Stacker | None,
    ) -> Generator[None, None, Stacker]:
        counts, parts = self.experts[0].counts, []
        for nodes, inputs in added:  # a bag may be large, so it is read anew and not kept
            labels, label_weights, *bag = upload(self.reader.device, *self.reader.targets(graph, nodes))
            scores = [expert.left_out(x, labels, label_weights) for expert, x in self._pairs(inputs, bag)]
            votes, gates = self.reader.votes(inputs, counts)
            columns = columns_of(torch.cat([each.permute(1, 2, 0) for each in scores]), votes)
            *part, log_counts = rivals(columns.permute(2, 0, 1), labels, counts > TINY)
            parts.append((*part, gates.T))
            yield
        classes, gaps, gates = map(torch.cat, zip(*parts, strict=True))
        guess = Stacker.guessed(spreads_of(gaps), len(self.counts))
        yield
        if not weights.any():
            return guess
        # Scaled so that their sum is the number of equal nodes that would tell as much.
        worth = torch.from_numpy(weights * weights.sum() / (weights @ weights)).to(gaps)
        used = worth > 0
        sample = StackingSample(classes[used], gaps[used], log_counts, gates[used], worth[used])
        return (yield from guess.fitted(sample, last))

    def state(self) -> dict[str, Tensor]:
        parts = {"frame": self.transform, "mixing": self.stacker} | dict(enumerate(self.experts))
        plain = {"clock": self.clock, "kinds": self.kinds, "unfamiliar": self.unfamiliar}
        return {name: torch.tensor(value) for name, value in plain.items()} | {
            f"{name}.{key}": tensor.clone()
            for name, part in parts.items()
            for key, tensor in (vars(part).items() if part else ())
        }

    @classmethod
    def restored(cls, reader: NeighborhoodReader, state: dict[str, Tensor]) -> Self:
        def part(kind: Any, name: str | int) -> Any:
            return kind(*(state[f"{name}.{key.name}"].to(reader.device, copy=True) for key in fields(kind)))

        classes: list[type[Lda]] = [Lda for name in state if name.endswith(".totals")]
        if reader.encoder.bagged:
            classes[-1] = DiagonalLda
        experts = [part(kind, place) for place, kind in enumerate(classes)]
        stacker = part(Stacker, "mixing") if "mixing.weights" in state else None
        if not all(0 <= c < len(experts[0].counts) for c in state["frame.voters"].tolist()):
            raise ValueError("a voting class is out of range")
        kinds, unfamiliar = state["kinds"].long().numpy().ravel(), state["unfamiliar"].numpy().reshape(ROLES)
        return cls(
            reader, part(FeatureTransform, "frame"), kinds, experts, int(state["clock"]), stacker, unfamiliar
        )

    def _pairs(self, inputs: NodeInputs, bag: Sequence[Tensor]) -> Iterator[tuple[Lda, Any]]:
        return zip(self.experts, [*inputs.views, SparseRows(*bag)] if bag else inputs.views, strict=True)

    def _recount(self) -> None:
        counts = self.experts[0].counts
        self.counts = counts.cpu().numpy().copy()
        if self.stacker:
            self.stacker = stacker = self.stacker.resized(len(counts))
            offsets = torch.where(counts > TINY, stacker.offsets, ABSENT)
            kind = EnsembleScorer if counts.is_cpu else DeviceScorer
            self.scorer = kind(
                self.reader, self.transform, self.experts, stacker.weights, offsets, head_starts(counts)
            )
            matrices = self.transform.lift, *(each.weights for each in self.experts if len(each.axes))
            self._few = _NUMPY_PRODUCT // max(map(Tensor.numel, matrices)) if counts.is_cpu else 0
            self._light = self.scorer.in_numpy() if self._few else self.scorer
