"""Turns the counts of the labels around a node into inputs for the experts and the stacker.

The *label counts* are [nodes, 3, classes], as `GraphView.tallies` defines them: the votes from one hop away, those
from two, and those from two divided by the degree of the neighbour between. Three things are made of them:

- The *vote columns* score each class by its own counts, in the same way for every class. The stacker weighs them.
- The *gates* say how much is known about a node. The stacker's weights vary with them.
- The *label view* has the shares of the largest classes. An expert learns from it which classes go with which.

Each of them is written twice: as a kernel for the CPU, where many small tensor operations would slow a query down,
and in tensors for a GPU, where a kernel can't run. Change the two together:
`test_the_votes_are_the_same_in_tensors` in `tests/model/test_device.py` holds them equal.
"""

import numpy as np
import torch
from torch import Tensor

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.view import GraphView

VOTE_COLUMNS = 9  # three forms of each of the three counts. One more column, the log prior, follows them
_SHARE_SCALE = 3  # brings a share, which is at most 1, to about the range of the two logarithmic forms
_SHARE_SMOOTHING = 1e-3  # votes; it only keeps a share of no votes at 0
_NO_DIVISION_BY_ZERO = 1e-9

GATES = 5
_CONSTANT, _FEW_NEIGHBORS, _FEW_VOTES, _NO_FEATURES, _FEW_AT_NEIGHBORS = range(GATES)
# Three of the gates are 1 / √(1 + a count), which is how the noise of a mean over that many falls. Each is centred
# near its value for a typical node, so that the constant gate's weights suit such a node. The scale gives them a
# range like that of `_NO_FEATURES`, since the stacker's prior treats all the gates alike.
_GATE_SCALE = 1.5
_FEW_NEIGHBORS_CENTER = 0.4  # about 5 neighbours
_FEW_VOTES_CENTER = 0.6  # about 2 labelled neighbours
_FEW_AT_NEIGHBORS_CENTER = 0.3  # neighbours that have about 10 neighbours each

_MOST_VOTERS = 32  # classes in the label view, which bounds its width
# Votes that are added to the total, so that a faint or faded vote doesn't make a full share.
_VIEW_SMOOTHING = 0.1


def faded_label_counts(graph: GraphView, nodes: Ints, first: int, second: int, half_life: float) -> Floats:
    """Return label counts in which a label counts half after `half_life` later ones.

    The graph's own counts know no ages. So these are taken from the labels in a sample of `first` neighbours, and
    of `second` neighbours of each of those.
    """
    near, far = graph.two_hops(nodes, first, second)
    by_degree = 1 / np.maximum(graph.degrees(near), 1).repeat(second, axis=1)
    counts = np.zeros((len(nodes), 3, graph.classes), np.float32)
    for which, (voters, weights) in enumerate([(near, 1.0), (far, 1.0), (far, by_degree)]):
        labels = graph.labels(voters)
        labelled = np.nonzero(labels >= 0)
        weights = weights * 0.5 ** (graph.label_ages(voters).clip(0) / half_life)
        np.add.at(counts[:, which], (labelled[0], labels[labelled]), weights[labelled])
    return counts


def voting_classes(sizes: Ints) -> Ints:
    """Return the largest classes, which make up the label view.

    Of those that tie for the last place none is taken, so that the choice doesn't depend on the classes' numbers.
    """
    largest_left_out = np.sort(sizes)[-_MOST_VOTERS - 1] if len(sizes) > _MOST_VOTERS else 0
    return np.flatnonzero(sizes > largest_left_out)


@kernel
def _total(label_counts: Floats, row: int, which: int) -> np.float32:
    """Return the sum of one of a node's counts over the classes, several times as fast as a slice's `sum`."""
    total = np.float32(0)
    for c in range(label_counts.shape[2]):
        total += label_counts[row, which, c]
    return total


@kernel
def label_view(label_counts: Floats, voters: Ints) -> Floats:
    """Return the square root of each voting class's share at one hop and at two, [nodes, 2 × voters].

    The second hop's is that of the counts divided by degree. Without voters there is one column of zeros.
    """
    view = np.zeros((len(label_counts), max(2 * len(voters), 1)), np.float32)
    for row in range(len(label_counts)):
        for hop in range(2):
            total = np.float32(_total(label_counts, row, 2 * hop) + _VIEW_SMOOTHING)
            for place, voter in enumerate(voters):
                view[row, 2 * place + hop] = np.sqrt(label_counts[row, 2 * hop, voter] / total)
    return view


def label_view_on_device(label_counts: Tensor, voters: Tensor) -> Tensor:
    """Compute `label_view` in tensors."""
    if not len(voters):
        return label_counts.new_zeros(len(label_counts), 1)
    hops = label_counts[:, ::2]
    shares = hops.index_select(2, voters) / (hops.sum(2, keepdim=True) + _VIEW_SMOOTHING)
    return shares.sqrt().mT.flatten(1)


def vote_columns(
    label_counts: Floats, class_sizes: np.ndarray, degrees: Floats, featured: Ints
) -> tuple[Floats, Floats]:
    """Return the vote columns and the log prior, [VOTE_COLUMNS + 1, classes, nodes], and the gates, [GATES, nodes].

    The three forms of a class's count n are log(1 + n), its share of all classes' counts, and log(1 + n / π). Up to
    a constant, the last is the log of the ratio between its share, smoothed towards the prior π, and that prior.

    `class_sizes` has the labels of each class that the model knows, which may be more or fewer classes than the
    counts have. `degrees` and `featured` are as in `NodeInputs`.
    """
    columns, gates = _columns_before_logs(label_counts, class_sizes, degrees, featured)
    logarithmic = columns[:VOTE_COLUMNS].reshape(3, 3, -1)[:, ::2]
    np.log(logarithmic, out=logarithmic)  # which NumPy vectorises, and a kernel doesn't
    return columns, gates


@kernel
def _columns_before_logs(
    label_counts: Floats, class_sizes: np.ndarray, degrees: Floats, featured: Ints
) -> tuple[Floats, Floats]:
    total_size = class_sizes.sum() + np.count_nonzero(class_sizes) + _NO_DIVISION_BY_ZERO
    prior = ((class_sizes + 1) / total_size).astype(np.float32)
    count, _, counted = label_counts.shape
    columns = np.empty((VOTE_COLUMNS + 1, len(prior), count), np.float32)
    for c in range(len(prior)):
        columns[VOTE_COLUMNS, c] = np.log(prior[c])
    one, totals = np.float32(1), np.empty(count, np.float32)
    for which in range(3):
        for row in range(count):
            totals[row] = _total(label_counts, row, which) + _SHARE_SMOOTHING
        for c in range(len(prior)):
            for row in range(count):
                votes = label_counts[row, which, c] if c < counted else np.float32(0)
                columns[3 * which, c, row] = one + votes
                columns[3 * which + 1, c, row] = np.float32(_SHARE_SCALE) * votes / totals[row]
                columns[3 * which + 2, c, row] = one + votes / prior[c]
    return columns, _gates(label_counts, degrees, featured)


@kernel
def _gates(label_counts: Floats, degrees: Floats, featured: Ints) -> Floats:
    gates = np.empty((GATES, len(label_counts)), np.float32)
    for row in range(len(label_counts)):
        few_neighbors = np.exp(-0.5 * degrees[row, 0])  # the degrees are logs
        few_at_neighbors = np.exp(-0.5 * degrees[row, 1])
        few_votes = 1 / np.sqrt(1 + _total(label_counts, row, 0))
        gates[_CONSTANT, row] = 1
        gates[_FEW_NEIGHBORS, row] = _GATE_SCALE * (few_neighbors - _FEW_NEIGHBORS_CENTER)
        gates[_FEW_VOTES, row] = _GATE_SCALE * (few_votes - _FEW_VOTES_CENTER)
        gates[_NO_FEATURES, row] = featured[row, 0] == 0
        gates[_FEW_AT_NEIGHBORS, row] = _GATE_SCALE * (few_at_neighbors - _FEW_AT_NEIGHBORS_CENTER)
    return gates


def vote_columns_on_device(
    label_counts: Tensor, class_sizes: Tensor, degrees: Tensor, featured: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute `vote_columns` in tensors."""
    total_size = class_sizes.sum() + class_sizes.count_nonzero() + _NO_DIVISION_BY_ZERO
    prior = ((class_sizes + 1) / total_size).float()
    totals = label_counts.sum(2).T  # [3, nodes]
    votes = label_counts.new_zeros(3, len(prior), len(label_counts))
    votes[:, : label_counts.shape[2]] = label_counts.permute(1, 2, 0)[:, : len(prior)]
    shares = _SHARE_SCALE * votes / (totals[:, None] + _SHARE_SMOOTHING)
    forms = torch.stack([votes.log1p(), shares, (votes / prior[:, None]).log1p()], 1)
    columns = torch.cat([forms.flatten(0, 1), prior.log()[:, None].expand_as(votes[:1])])
    return columns, _gates_on_device(totals[0], degrees, featured)


def _gates_on_device(near_votes: Tensor, degrees: Tensor, featured: Tensor) -> Tensor:
    few_neighbors, few_at_neighbors = _GATE_SCALE * (-0.5 * degrees.T).exp()
    few_votes = _GATE_SCALE * (1 + near_votes).rsqrt()
    gates = [
        torch.ones_like(few_votes),
        few_neighbors - _GATE_SCALE * _FEW_NEIGHBORS_CENTER,
        few_votes - _GATE_SCALE * _FEW_VOTES_CENTER,
        (featured[:, 0] == 0).float(),
        few_at_neighbors - _GATE_SCALE * _FEW_AT_NEIGHBORS_CENTER,
    ]
    return torch.stack(gates)
