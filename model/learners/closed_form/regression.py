"""Softmax regression over the columns of a node's classes, by Newton's method."""

from collections.abc import Generator
from dataclasses import dataclass

import torch
from torch import Tensor

_STEPS = 25


@dataclass(frozen=True)
class StackingSample:
    """Labelled nodes, each scored as if it hadn't been learned. A node's first rival is its own class."""

    classes: Tensor  # [nodes, rivals]
    gaps: Tensor  # [nodes, rivals, columns]: a rival's columns less those of the first
    log_counts: Tensor  # [rivals]: for how many classes each stands
    gates: Tensor  # [nodes, gates]
    weights: Tensor  # [nodes]

    def logits(self, weights: Tensor) -> Tensor:
        """[nodes, rivals], from each node's weights of the columns."""
        return torch.bmm(weights[:, None], self.gaps.mT)[:, 0]

    def shares(self, logits: Tensor) -> Tensor:
        # Along the first axis, since torch is slow on short rows.
        return (logits + self.log_counts).T.contiguous().softmax(0).T


def fit_weights(
    sample: StackingSample, guess: Tensor, pull: Tensor, start: Tensor
) -> Generator[None, None, tuple[Tensor, Tensor]]:
    """The [gates, columns] weights under a prior with the mean `guess` and the precision matrix `pull`.

    They flatter their own sample, so each node's logits come from one more step that takes it out.
    """

    def loss(weights: Tensor) -> tuple[float, Tensor]:
        logits, away = sample.logits(sample.gates @ weights), (weights - guess).flatten()
        losses = (logits + sample.log_counts).T.logsumexp(0).double() @ sample.weights.double()
        return float(losses + 0.5 * away @ pull @ away), logits

    weights, (lowest, logits) = start, loss(start)
    for _ in range(_STEPS):
        yield
        gradients, hessian = _derivatives(sample, logits)
        yield
        inverse = torch.linalg.inv(hessian.double() + pull).float()
        gradient = gradients.sum(0) + pull @ (weights - guess).flatten()
        step = (inverse @ gradient).view_as(weights)
        if float(step.flatten() @ gradient) < 0.02:
            weights = weights - step
            break
        for halvings in range(12):
            trial = weights - step / 2**halvings
            if (outcome := loss(trial))[0] < lowest:
                weights, (lowest, logits) = trial, outcome
                break
        else:
            break
    without = weights + (gradients @ inverse).view(-1, *weights.shape)
    return weights, sample.logits(torch.bmm(sample.gates[:, None], without)[:, 0])


def fit_factor(sample: StackingSample, logits: Tensor) -> Tensor:
    """The factor on the logits at which the confidence is, on average, the accuracy.

    It is the posterior mean over a grid, so that a small sample stays near 1.
    """
    logs = torch.linspace(-2.0, 0.7, 55, device=logits.device)
    best, chosen = logits.max(1)
    behind, counts = (logits - best[:, None]).T.contiguous(), sample.log_counts.exp()
    confidences = 1 / (counts @ (logs.exp()[:, None, None] * behind).exp_())  # [factors, nodes]
    excess = (confidences - (chosen == 0).float()) @ sample.weights
    variance = (confidences - confidences**2) @ sample.weights + 0.5
    return ((-0.5 * excess**2 / variance - logs**2).softmax(0) @ logs).exp()


def fit_offsets(sample: StackingSample, logits: Tensor, classes: int, pull: float) -> Tensor:
    """What to add to each class's logit for it to be predicted about as often as it occurs."""
    offsets, rivals = logits.new_zeros(classes), sample.classes.flatten()

    def by_class(values: Tensor) -> Tensor:
        return torch.zeros_like(offsets).scatter_add_(0, rivals, (values * sample.weights[:, None]).flatten())

    occurs = torch.zeros_like(offsets).scatter_add_(0, sample.classes[:, 0], sample.weights)
    for _ in range(6):
        shares = sample.shares(logits + offsets[sample.classes])
        # Half steps, since two classes that are confused would each make up all of the difference.
        offsets += 0.5 * (occurs - by_class(shares) - pull * offsets) / (by_class(shares - shares**2) + pull)
    return offsets


def _derivatives(sample: StackingSample, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each node's gradient, and the Hessian, which is a sum of (gate × gate) ⊗ (covariance of gaps)."""
    (count, gates), columns = sample.gates.shape, sample.gaps.shape[2]
    shares = sample.shares(logits).contiguous()
    means = torch.bmm(shares[:, None], sample.gaps)
    centred = (sample.gaps - means).mul_(shares.sqrt_()[..., None])
    weighted = (sample.gates * sample.weights[:, None])[:, :, None]
    pairs = (weighted * sample.gates[:, None]).view(count, -1)
    blocks = (pairs.T @ torch.bmm(centred.mT, centred).view(count, -1)).view(gates, gates, columns, columns)
    return (weighted * means).view(count, -1), blocks.transpose(1, 2).reshape(gates * columns, -1)
