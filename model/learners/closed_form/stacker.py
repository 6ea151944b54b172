"""Stacking: the weights that combine the experts' scores and the votes into each class's logit.

For a node, each class has a list of *columns*: one score from each expert at each shrinkage, then the vote columns,
then the log prior (see `votes.py`). With the node's gates g,

    logit of class c = Σᵢⱼ gᵢ · weightsᵢⱼ · columnⱼ(c) + offsets(c).

The weights are the same for every class, so they can't favour the recent ones. There are so few of them that a sample
of leave-one-out scores determines them. Fitting them finds out whether the features or the graph tell more, and
calibrates the confidence.
"""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ocgl.model.learners.closed_form.regression import (
    StackingSample,
    cache_slices,
    fit_factor,
    fit_offsets,
    fit_weights,
)
from ocgl.model.learners.closed_form.trust import ROUNDING, trust_in_values
from ocgl.model.learners.closed_form.votes import GATES, VOTE_COLUMNS

_AFTER_EXPERTS = VOTE_COLUMNS + 1  # the columns that follow the experts': the votes and the log prior

# The default weights, for the constant gate and for columns that are divided by their spreads. They are small, so that
# a model with few labels is unsure. The log prior has the weight 1, as in Bayes' rule. Among the experts, the pooled
# view's two more shrunk ones lead, since they need the fewest labels.
_DEFAULT_EXPERT_WEIGHT = 0.008
_DEFAULT_POOLED_WEIGHTS = {1: 0.05, 2: 0.12}  # by column, which is the index into `SHRINKAGES`
_DEFAULT_VOTE_WEIGHT = 0.02
_LEAST_SPREAD = 0.1  # so that an expert that scores all classes alike isn't blown up

# The prior that pulls the fitted weights towards the default ones. A handful of nodes would otherwise be fitted
# perfectly, so it has an extra strength, which has halved at `_EARLY_NODES` and then falls with their square.
_PRIOR_STRENGTH = 3
_EARLY_PRIOR_STRENGTH = 250
_EARLY_NODES = 50
# It is this many times as strong for the other gates as for the constant one: varying by node needs more evidence.
_GATE_PENALTY = 3
# And this many times as strong for the offsets, each of which rests on one class's few nodes.
_OFFSET_PENALTY = 3
# Scaling all default weights together only changes the confidence, so this share of its penalty is waived.
_SCALING_DISCOUNT = 0.95
# The logits are scaled by n / (n + this) for a sample of n, since the first labels don't show the classes to come.
_UNSEEN_NODES = 3

# To bound the work where there are many classes, a node is fitted against its strongest rivals, and against a few
# weaker ones that each stand for a group.
_NEAREST_RIVALS = 9
_RIVAL_GROUPS = 7

_ENOUGH_NODES = 4  # that have had a column, for it to count in full
_SMALL_SAMPLE = 50  # nodes; so few may lack a column by chance, and its default weight stands


@dataclass
class Stacker:
    """The parameters of the formula above. Each solved `Ensemble` has one."""

    spreads: Tensor  # [columns]: how far each expert's scores lie apart (see `spreads_of`); 1 for the others
    weights: Tensor  # [gates, columns]
    offsets: Tensor  # [classes]
    # [classes]: the share of the class's left-out nodes that it gets right; NaN where unknown.
    recalls: Tensor

    @classmethod
    def default(cls, expert_spreads: Tensor, classes: int) -> Self:
        """Return the stacker to use before there is any evidence, given the spread of each expert's column."""
        experts = len(expert_spreads)
        weights = expert_spreads.new_zeros(GATES, experts + _AFTER_EXPERTS)
        weights[0, :experts] = _DEFAULT_EXPERT_WEIGHT
        for column, weight in _DEFAULT_POOLED_WEIGHTS.items():
            weights[0, column] = weight
        weights[0, experts:-1] = _DEFAULT_VOTE_WEIGHT
        weights[0, -1] = 1
        spreads = pad(expert_spreads, (0, _AFTER_EXPERTS), value=1)
        offsets = expert_spreads.new_zeros(classes)
        return cls(spreads, weights / spreads, offsets, recalls=offsets + torch.nan)

    def fitted(self, sample: StackingSample, previous: "Stacker | None") -> Generator[None, None, Self]:
        """Return a stacker that is fitted to a sample, with this one's weights as the prior mean. Yields meanwhile.

        It fits the weights, then the offsets, and then one factor on both that calibrates the confidence. The
        `previous` model's stacker is only a starting point, which saves steps.
        """
        # The fit sees standardised columns and damped gates. Both maps are linear, so they fold into its weights.
        column_scales = _column_trusts(sample.gaps) / self.spreads
        gate_damping = _gate_damping(sample.gates)
        sample = replace(sample, gaps=sample.gaps * column_scales, gates=sample.gates @ gate_damping)
        yield

        nodes = len(sample.gaps)
        strength = _PRIOR_STRENGTH + _EARLY_PRIOR_STRENGTH / (1 + (nodes / _EARLY_NODES) ** 2)
        prior_mean = self._standardized_weights()
        start = previous._standardized_weights() if previous else prior_mean
        prior_precision = strength * _prior_precision(prior_mean)
        weights, logits = yield from fit_weights(sample, prior_mean, prior_precision, start)
        yield

        offsets = fit_offsets(sample, logits, len(self.offsets), _OFFSET_PENALTY * strength)
        logits += offsets[sample.classes]
        yield
        factor = fit_factor(sample, logits) * nodes / (nodes + _UNSEEN_NODES)
        return replace(
            self,
            weights=factor * gate_damping @ weights * column_scales,
            offsets=factor * offsets,
            recalls=_recalls(sample, logits, len(offsets)),
        )

    def resized(self, classes: int) -> Self:
        """Return a stacker for this many classes. A new one has no offset, and an unknown recall."""
        more = 0, classes - len(self.offsets)
        return replace(self, offsets=pad(self.offsets, more), recalls=pad(self.recalls, more, value=np.nan))

    def _standardized_weights(self) -> Tensor:
        """Return the weights for columns that are divided by their spreads."""
        return self.weights * self.spreads


def rivals(columns: Tensor, labels: Tensor, has_labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Choose each node's candidates, and return the `classes`, `gaps` and `log_counts` of a `StackingSample`.

    `columns` is [nodes, columns, classes], `labels` has each node's class, and `has_labels` says which classes may be
    rivals. Those are ranked by the sum of their columns without the prior. The first ones are kept as they are. The
    rest are cut into groups of geometrically growing size, and the middle class of each stands for its group.
    """
    strengths = columns[:, :-1].sum(1).masked_fill_(~has_labels, -torch.inf)
    strengths.scatter_(1, labels[:, None], -torch.inf)
    bounds = _group_bounds(int(has_labels.sum()) - 1)
    middle_ranks = torch.from_numpy((bounds[:-1] + bounds[1:] - 1) // 2).to(labels.device)
    classes = torch.cat([labels[:, None], strengths.argsort(1, descending=True)[:, middle_ranks]], 1)
    kept = columns.mT[torch.arange(len(labels), device=labels.device)[:, None], classes]
    log_counts = torch.from_numpy(np.log([1, *np.diff(bounds)])).to(columns)
    return classes, kept - kept[:, :1], log_counts


def spreads_of(gaps: Tensor) -> Tensor:
    """Return, for each expert's column, its standard deviation among one node's candidates, pooled over the nodes."""
    squares = gaps.new_zeros(gaps.shape[2])
    for part in cache_slices(gaps):
        squares += (gaps[part] - gaps[part].mean(1, keepdim=True)).square_().flatten(0, 1).sum(0)
    variances = squares / gaps.shape[:2].numel()
    return variances[:-_AFTER_EXPERTS].sqrt().clamp(min=_LEAST_SPREAD)


def _group_bounds(count: int) -> np.ndarray:
    """Return the ranks at which the groups of `count` rivals begin, followed by `count`."""
    if count <= _NEAREST_RIVALS + _RIVAL_GROUPS:
        return np.arange(count + 1)
    further = np.geomspace(_NEAREST_RIVALS, count, _RIVAL_GROUPS + 1).round().astype(int)
    return np.union1d(np.arange(_NEAREST_RIVALS), further)


def _column_trusts(gaps: Tensor) -> Tensor:
    """Return for each column, from 0 to 1, whether the sample has nodes for which it tells two classes apart.

    By default every column has a weight, which is right while labels are few. But if none of thousands of labelled
    nodes has had a labelled neighbour, there is no evidence for the votes' weights, and the votes must have no effect.
    """
    informative_nodes = (torch.maximum(gaps.amax(1), -gaps.amin(1)) > ROUNDING).sum(0)
    benefit_of_the_doubt = _SMALL_SAMPLE * _ENOUGH_NODES / len(gaps)
    return ((informative_nodes + benefit_of_the_doubt) / _ENOUGH_NODES).clamp(max=1)


def _gate_damping(gates: Tensor) -> Tensor:
    """Return the [gates, gates] matrix that pulls each gate towards its mean, as far as it isn't trusted.

    The means come in through the first gate, which is always 1.
    """
    trusts = trust_in_values(gates)
    matrix = trusts.diag()
    matrix[0] += (1 - trusts) * gates.mean(0)
    return matrix


def _prior_precision(prior_mean: Tensor) -> Tensor:
    """Return the prior's precision matrix over the flattened weights, for a strength of 1.

    It is diagonal, less a discount along the direction that scales every default weight but the log prior's.
    """
    penalties = torch.full_like(prior_mean, _GATE_PENALTY)
    penalties[0] = 1
    scaling = prior_mean.clone()
    scaling[0, -1] = 0
    scaling = scaling.flatten() / scaling.norm()
    return penalties.flatten().diag() - _SCALING_DISCOUNT * scaling.outer(scaling)


def _recalls(sample: StackingSample, logits: Tensor, classes: int) -> Tensor:
    """Return the weighted share of each class's nodes whose own class has the highest logit, or NaN without any."""
    own_classes, right = sample.classes[:, 0], logits.argmax(1) == 0
    hits = own_classes.bincount(sample.weights * right, classes)
    return hits / own_classes.bincount(sample.weights, classes)
