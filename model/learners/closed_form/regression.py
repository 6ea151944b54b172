"""The three fits behind the stacker: its weights, an offset for each class, and a temperature.

The weights are a softmax regression in which every class has its own inputs and all share the weights, which is
also known as a conditional logit model.
"""

from collections.abc import Generator
from dataclasses import dataclass

import torch
from torch import Tensor

# Newton's method for the weights. It ends once the Newton decrement, which is about twice what the loss can still
# fall in nats, is below `_CONVERGED`. The two counts only bound the work where it doesn't get there.
_CONVERGED = 0.02
_MOST_STEPS = 25
_MOST_HALVINGS = 12

# The grid for the factor on the logits, as logs: from 0.14 to 2 in steps of 5%. It reaches further down than up, since
# too much confidence is the more harmful error.
_LOG_FACTOR_GRID = (-2.0, 0.7, 55)
# This is added to the variance of the number of right answers, which is 0 if all answers are certain.
_LEAST_VARIANCE = 0.5

_CACHED_ELEMENTS = 2**16  # a quarter of a megabyte, which leaves room for what is computed from it
_CACHE_SLICES_PER_YIELD = 12  # which take a few milliseconds

_OFFSET_STEPS = 6  # each goes about half of the remaining way, so six leave a few percent
# At full steps, two classes that are confused would each make up all of their difference.
_OFFSET_STEP_SIZE = 0.5


@dataclass(frozen=True)
class StackingSample:
    """Labelled nodes with their leave-one-out scores, to which the stacker is fitted.

    Each node has a few *candidates*: its own class first, then its rivals (see `stacker.rivals`).
    """

    classes: Tensor  # [nodes, candidates]
    gaps: Tensor  # [nodes, candidates, columns]: a candidate's columns less those of the node's own class
    log_counts: Tensor  # [candidates]: the log of the number of classes for which each stands
    gates: Tensor  # [nodes, gates]
    weights: Tensor  # [nodes]

    def logits(self, column_weights: Tensor) -> Tensor:
        """Return [nodes, candidates], given each node's weights, [nodes, columns]. The own class's logit is 0."""
        return torch.bmm(column_weights[:, None], self.gaps.mT)[:, 0]

    def probabilities(self, logits: Tensor) -> Tensor:
        """Return the probability of each candidate together with the classes that it stands for."""
        # The softmax goes along the first axis, since torch is slow on short rows.
        return (logits + self.log_counts).T.contiguous().softmax(0).T


def cache_slices(gaps: Tensor) -> list[slice]:
    """Cut the nodes of a sample's gaps into slices whose temporary tensors stay in the processor's cache."""
    step = _CACHED_ELEMENTS // gaps[0].numel() if gaps.is_cpu else len(gaps)
    return [slice(start, start + step) for start in range(0, len(gaps), step)]


def fit_weights(
    sample: StackingSample, prior_mean: Tensor, prior_precision: Tensor, start: Tensor
) -> Generator[None, None, tuple[Tensor, Tensor]]:
    """Fit the weights W, [gates, columns], by Newton's method from `start`, and yield between the steps.

    A node's logits are gaps · (gates · W). The loss is their weighted cross-entropy plus ½·dᵀΛd, where d is W less
    `prior_mean`, flattened, and Λ is `prior_precision`.

    Returns W, and the nodes' logits, [nodes, candidates]. W looks better on its own sample than it is, so each node's
    logits are those after one more Newton step that leaves this node out.
    """

    def loss_and_logits(weights: Tensor) -> tuple[float, Tensor]:
        logits, away = sample.logits(sample.gates @ weights), (weights - prior_mean).flatten()
        cross_entropy = (logits + sample.log_counts).T.logsumexp(0).double() @ sample.weights.double()
        return float(cross_entropy + 0.5 * away @ prior_precision @ away), logits

    weights = start
    loss, logits = loss_and_logits(weights)
    for _ in range(_MOST_STEPS):
        yield
        gradients, hessian = yield from _derivatives(sample, logits)
        yield
        inverse_hessian = torch.linalg.inv(hessian.double() + prior_precision).float()
        gradient = gradients.sum(0) + prior_precision @ (weights - prior_mean).flatten()
        step = (inverse_hessian @ gradient).view_as(weights)
        if float(step.flatten() @ gradient) < _CONVERGED:
            weights = weights - step
            break
        for halvings in range(_MOST_HALVINGS):
            trial = weights - step / 2**halvings
            trial_loss, trial_logits = loss_and_logits(trial)
            if trial_loss < loss:
                weights, loss, logits = trial, trial_loss, trial_logits
                break
        else:  # no step lowers the loss
            break
    without_each_node = weights + (gradients @ inverse_hessian).view(-1, *weights.shape)
    return weights, sample.logits(torch.bmm(sample.gates[:, None], without_each_node)[:, 0])


def fit_factor(sample: StackingSample, logits: Tensor) -> Tensor:
    """Return the factor on the logits (an inverse temperature) at which the mean confidence equals the accuracy.

    For each factor f on a grid, the excess of the summed confidence over the number of right answers is taken to be
    normal about 0. With the prior exp(−log² f), the result is exp of the posterior mean of log f. So it stays near 1
    for a small sample.
    """
    log_factors = torch.linspace(*_LOG_FACTOR_GRID, device=logits.device)
    best, chosen = logits.max(1)
    behind = (logits - best[:, None]).T.contiguous()  # [candidates, nodes]
    relative_odds = (log_factors.exp()[:, None, None] * behind).exp_()  # [factors, candidates, nodes]
    confidences = 1 / (sample.log_counts.exp() @ relative_odds)  # [factors, nodes]
    excess = (confidences - (chosen == 0).float()) @ sample.weights
    variance = (confidences - confidences**2) @ sample.weights + _LEAST_VARIANCE
    posterior = (-0.5 * excess**2 / variance - log_factors**2).softmax(0)
    return (posterior @ log_factors).exp()


def fit_offsets(sample: StackingSample, logits: Tensor, classes: int, penalty: float) -> Tensor:
    """Return what to add to each class's logit, [classes], for it to be predicted about as often as it occurs.

    It minimises the cross-entropy plus ½·penalty·‖offsets‖², by damped Newton steps with a diagonal Hessian.
    """
    offsets, candidates = logits.new_zeros(classes), sample.classes.flatten()

    def sum_by_class(values: Tensor) -> Tensor:
        weighted = values * sample.weights[:, None]
        return torch.zeros_like(offsets).scatter_add_(0, candidates, weighted.flatten())

    occurrences = torch.zeros_like(offsets).scatter_add_(0, sample.classes[:, 0], sample.weights)
    for _ in range(_OFFSET_STEPS):
        probabilities = sample.probabilities(logits + offsets[sample.classes])
        descent = occurrences - sum_by_class(probabilities) - penalty * offsets
        curvature = sum_by_class(probabilities - probabilities**2) + penalty
        offsets += _OFFSET_STEP_SIZE * descent / curvature
    return offsets


def _derivatives(sample: StackingSample, logits: Tensor) -> Generator[None, None, tuple[Tensor, Tensor]]:
    """Return each node's gradient of the cross-entropy, [nodes, gates × columns], and the Hessian of their sum.

    With a node's gates g, and the mean m and covariance C of its gaps under its probabilities, its gradient is g ⊗ m
    and its Hessian is ggᵀ ⊗ C, each times its weight. It yields meanwhile.
    """
    (nodes, gates), columns = sample.gates.shape, sample.gaps.shape[2]
    all_probabilities = sample.probabilities(logits).contiguous()
    weighted_gates = (sample.gates * sample.weights[:, None])[:, :, None]  # [nodes, gates, 1]
    gate_products = (weighted_gates * sample.gates[:, None]).view(nodes, -1)
    means = torch.bmm(all_probabilities[:, None], sample.gaps)  # [nodes, 1, columns]
    blocks = means.new_zeros(gates**2, columns**2)
    for place, part in enumerate(cache_slices(sample.gaps), 1):
        if not place % _CACHE_SLICES_PER_YIELD:
            yield
        centered = (sample.gaps[part] - means[part]).mul_(all_probabilities[part].sqrt()[..., None])
        blocks.addmm_(gate_products[part].T, torch.bmm(centered.mT, centered).flatten(1))
    hessian = blocks.view(gates, gates, columns, columns).transpose(1, 2).reshape(gates * columns, -1)
    return (weighted_gates * means).view(nodes, -1), hessian
