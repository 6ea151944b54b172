"""The weights that turn a class's columns into its logit.

A node's weights are its gates times a matrix. They are the same for every class, so they can't favour
the recent ones, and there are so few that a sample of left-out scores determines them. Fitting them
finds out whether the features or the graph tell more, and calibrates the confidence.
"""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ocgl.model.learners.closed_form.regression import StackingSample, fit_factor, fit_offsets, fit_weights
from ocgl.model.learners.closed_form.trust import ROUNDING, trust_in_values
from ocgl.model.learners.closed_form.votes import GATES, VOTES

_NEAREST, _FURTHER = 9, 7  # rivals that are kept as they are, and those that stand for all the rest
_ENOUGH = 4  # nodes that have had a column, for the fit to weigh it
_SMALL_SAMPLE = 50  # nodes; so few may lack a column by chance, and the guess for it stands


@dataclass
class Stacker:
    spreads: Tensor  # [columns]: of the experts' left-out scores; 1 for the votes
    weights: Tensor  # [gates, columns]
    offsets: Tensor  # [classes]
    recalls: Tensor  # [classes]: the share of left-out nodes that it gets right; NaN where unknown

    @classmethod
    def guessed(cls, spreads: Tensor, classes: int) -> Self:
        """Before any evidence: mostly the prior and the first expert, at its highest shrinkage."""
        weights = spreads.new_zeros(GATES, len(spreads) + VOTES + 1)
        weights[0] = 0.02
        weights[0, : len(spreads)] = 0.008
        weights[0, 1], weights[0, 2], weights[0, -1] = 0.05, 0.12, 1
        spreads, offsets = pad(spreads, (0, VOTES + 1), value=1), spreads.new_zeros(classes)
        return cls(spreads, weights / spreads, offsets, offsets + torch.nan)

    def fitted(self, sample: StackingSample, last: "Stacker | None") -> Generator[None, None, Self]:
        """With these weights as the guess. The `last` ones only save steps."""
        trusted, guess = _trusted(sample.gates), self.weights * self.spreads
        scales = _seen(sample.gaps) / self.spreads
        sample = replace(sample, gaps=sample.gaps * scales, gates=sample.gates @ trusted)
        start = last.weights * last.spreads if last else guess
        nodes = len(sample.gaps)
        pull = 3 + 250 / (1 + (nodes / 50) ** 2)  # towards the guess: strong while labels are few
        weights, logits = yield from fit_weights(sample, guess, pull * _prior(guess), start)
        yield
        offsets = fit_offsets(sample, logits, len(self.offsets), 3 * pull)
        logits += offsets[sample.classes]
        # The first labels don't show the classes that are still to come.
        factor = fit_factor(sample, logits) * nodes / (nodes + 3)
        own, right = sample.classes[:, 0], logits.argmax(1) == 0
        hits, all_of = (own.bincount(sample.weights * chosen, len(offsets)) for chosen in (right, 1))
        weights = factor * trusted @ weights * scales
        return replace(self, weights=weights, offsets=factor * offsets, recalls=hits / all_of)

    def resized(self, classes: int) -> Self:
        more = 0, classes - len(self.offsets)
        return replace(self, offsets=pad(self.offsets, more), recalls=pad(self.recalls, more, value=np.nan))


def rivals(columns: Tensor, labels: Tensor, live: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A sample's `classes`, `gaps` and `log_counts`, from [nodes, columns, classes]."""
    order = columns[:, :-1].sum(1).masked_fill_(~live, -torch.inf).scatter_(1, labels[:, None], -torch.inf)
    count = int(live.sum()) - 1
    edges = np.arange(count + 1)
    if count > _NEAREST + _FURTHER:
        edges = np.union1d(edges[:_NEAREST], np.geomspace(_NEAREST, count, _FURTHER + 1).round().astype(int))
    ranks = torch.from_numpy((edges[:-1] + edges[1:] - 1) // 2).to(labels.device)
    classes = torch.cat([labels[:, None], order.argsort(1, descending=True)[:, ranks]], 1)
    kept = columns.mT[torch.arange(len(labels), device=labels.device)[:, None], classes]
    return classes, kept - kept[:, :1], torch.from_numpy(np.log([1, *np.diff(edges)])).to(columns)


def spreads_of(gaps: Tensor) -> Tensor:
    """How far each expert's scores for a node lie apart."""
    return (gaps - gaps.mean(1, keepdim=True)).square().mean((0, 1))[: -VOTES - 1].sqrt().clamp(min=0.1)


def _seen(gaps: Tensor) -> Tensor:
    """For each column, from 0 to 1, whether the sample has nodes for which it tells two classes apart.

    The guess gives every column a weight, which is right while labels are few. But if none of thousands of labelled
    nodes has had a labelled neighbour, nothing speaks for it, and such a vote must say nothing.
    """
    telling = (gaps.abs().amax(1) > ROUNDING).sum(0)
    return ((telling + _SMALL_SAMPLE * _ENOUGH / len(gaps)) / _ENOUGH).clamp(max=1)


def _trusted(gates: Tensor) -> Tensor:
    """The matrix that pulls each gate towards its mean, as far as it isn't trusted. The first gate is always 1."""
    trusts = trust_in_values(gates)
    matrix = trusts.diag()
    matrix[0] += (1 - trusts) * gates.mean(0)
    return matrix


def _prior(guess: Tensor) -> Tensor:
    """A precision matrix under which it is cheap to scale the guess, and dear to use the gates."""
    strengths, scaling = torch.full_like(guess, 3), guess.clone()
    strengths[0], scaling[0, -1] = 1, 0
    scaling = scaling.flatten() / scaling.norm()
    return strengths.flatten().diag() - 0.95 * scaling.outer(scaling)
