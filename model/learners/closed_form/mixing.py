"""The weights that turn a class's columns into its logit: softmax regression, by Newton's method.

A node's weights are its gates times a matrix. They are the same for every class, so they can't favour
the recent ones, and there are so few that a sample of left-out scores determines them.
"""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ocgl.model.learners.closed_form.votes import GATES, VOTES

_NEAREST, _FURTHER = 9, 7  # rivals that are kept as they are, and those that stand for all the rest
_STEPS = 25


@dataclass(frozen=True)
class Sample:
    """Labelled nodes, each scored as if it hadn't been learned."""

    gaps: Tensor  # [nodes, rivals, columns]: a rival's columns less those of the node's own class
    log_counts: Tensor  # [rivals]: how many classes each stands for
    gates: Tensor  # [nodes, GATES]
    weights: Tensor  # [nodes]


def first_guess(experts: int) -> Tensor:
    """[GATES, columns], for columns of unit spread: a little of every expert and vote, and the prior."""
    weights = torch.zeros(GATES, experts + VOTES + 1)
    weights[0, :experts], weights[0, experts:-1], weights[0, -1] = 0.3 / experts, 0.02, 1
    return weights


def rivals(columns: Tensor, labels: Tensor, live: Tensor) -> tuple[Tensor, Tensor]:
    """A sample's `gaps` and `log_counts`, from [nodes, columns, classes] and the classes with labels."""
    order = columns[:, :-1].sum(1).masked_fill_(~live, -torch.inf).scatter_(1, labels[:, None], -torch.inf)
    count = int(live.sum()) - 1
    edges = np.arange(count + 1)
    if count > _NEAREST + _FURTHER:
        edges = np.unique([*range(_NEAREST), *np.geomspace(_NEAREST, count, _FURTHER + 1).round()]).astype(
            int
        )
    ranks = torch.from_numpy((edges[:-1] + edges[1:] - 1) // 2).to(labels.device)
    chosen = torch.cat([labels[:, None], order.argsort(1, descending=True)[:, ranks]], 1)
    kept = columns.mT[torch.arange(len(labels), device=labels.device)[:, None], chosen]
    return kept - kept[:, :1], torch.from_numpy(np.log([1, *np.diff(edges)])).to(columns)


def fit(sample: Sample, guess: Tensor, start: Tensor) -> Generator[None, None, tuple[Tensor, Tensor]]:
    """The weights, pulled towards `guess`, and whether each node is classified rightly without itself."""
    pull = 3 + 1_000 / len(sample.weights)
    identity = torch.eye(guess.numel(), dtype=torch.float64, device=guess.device)

    def loss(weights: Tensor) -> tuple[float, Tensor]:
        logits = _logits(sample, sample.gates @ weights)
        losses = (logits + sample.log_counts).logsumexp(1).double() @ sample.weights.double()
        return float(losses + 0.5 * pull * (weights - guess).square().sum()), logits

    weights, (lowest, logits) = start, loss(start)
    for _ in range(_STEPS):
        gradients, hessian = _derivatives(sample, logits)
        inverse = torch.linalg.inv(hessian + pull * identity).float()
        gradient = gradients.sum(0) + pull * (weights - guess).flatten()
        step = inverse @ gradient
        if float(step @ gradient) < 2e-3:
            weights = weights - step.view_as(weights)
            break
        for halvings in range(12):
            trial = weights - step.view_as(weights) / 2**halvings
            if (outcome := loss(trial))[0] < lowest:
                weights, (lowest, logits) = trial, outcome
                break
        else:
            break
        yield

    # The weights flatter their own sample. One Newton step takes each node out of them in turn.
    without = weights + (gradients @ inverse).view(-1, *weights.shape)
    logits = _logits(sample, (sample.gates[:, :, None] * without).sum(1))
    return weights * _temperature(sample, logits), logits[:, 1:].amax(1) < 0


def _logits(sample: Sample, weights: Tensor) -> Tensor:
    return torch.bmm(weights[:, None], sample.gaps.mT)[:, 0]


def _derivatives(sample: Sample, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each node's gradient, and the Hessian, which is a sum of (gate × gate) ⊗ (covariance of gaps)."""
    gaps, gates, count = sample.gaps, sample.gates, len(sample.gaps)
    shares = (logits + sample.log_counts).softmax(1)
    means = torch.bmm(shares[:, None], gaps)
    centred = (gaps - means).mul_(shares.sqrt_()[..., None])
    weighted = gates * sample.weights[:, None]
    pairs = (weighted[:, :, None] * gates[:, None]).view(count, -1)
    blocks = (pairs.T @ torch.bmm(centred.mT, centred).view(count, -1)).view(
        GATES, GATES, *[gaps.shape[2]] * 2
    )
    size = GATES * gaps.shape[2]
    return (weighted[:, :, None] * means).view(count, -1), blocks.transpose(1, 2).reshape(size, size).double()


def _temperature(sample: Sample, logits: Tensor) -> Tensor:
    """The factor on the logits that makes the labels likeliest."""
    factor = logits.new_ones(())
    for _ in range(5):
        shares = (factor * logits + sample.log_counts).softmax(1)
        means = (shares * logits).sum(1)
        variances = (shares * (logits - means[:, None]).square()).sum(1)
        step = (means @ sample.weights + 2 * (factor - 1)) / (variances @ sample.weights + 2)
        factor = (factor - step.clamp(-0.25, 0.25)).clamp(min=0.05)
    return factor
