"""What the labels around a node say about each class, in terms that are the same for every class.

Each kernel has a twin in tensors for a GPU. On the CPU the twins' many small steps would slow a query down.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.model.view import GraphView

VOTES = 9  # columns: three forms of each of the three tallies. The log prior comes after them
GATES = 5
_VOTERS = 32


def recent_tallies(graph: GraphView, nodes: Ints, first: int, second: int, half_life: float) -> Floats:
    """Like `graph.tallies`, which knows no ages: from the sampled neighbours' labels, faded."""
    near, far = graph.two_hops(nodes, first, second)
    through = 1 / np.maximum(graph.degrees(near), 1).repeat(second, axis=1)
    tallies = np.zeros((len(nodes), 3, graph.classes), np.float32)
    for tally, (voters, weights) in enumerate([(near, 1.0), (far, 1.0), (far, through)]):
        labels = graph.labels(voters)
        voted = np.nonzero(labels >= 0)
        weights = weights * 0.5 ** (graph.label_ages(voters).clip(0) / half_life)
        np.add.at(tallies[:, tally], (voted[0], labels[voted]), weights[voted])
    return tallies


def voting_classes(sizes: Ints) -> Ints:
    """The largest classes. Of those that tie for the last place none is taken, whatever their numbers."""
    return np.flatnonzero(sizes > (np.sort(sizes)[-_VOTERS - 1] if len(sizes) > _VOTERS else 0))


@kernel
def label_view(tallies: Floats, voters: Ints) -> Floats:
    """The root of each voting class's share at each hop. It shows which classes go with which."""
    view = np.zeros((len(tallies), max(2 * len(voters), 1)), np.float32)
    for row in range(len(tallies)):
        for hop in range(2):
            total = tallies[row, 2 * hop].sum() + 0.1
            for place, c in enumerate(voters):
                view[row, 2 * place + hop] = np.sqrt(tallies[row, 2 * hop, c] / total)
    return view


def label_view_on_device(tallies: Tensor, voters: Tensor) -> Tensor:
    if not len(voters):
        return tallies.new_zeros(len(tallies), 1)
    hops = tallies[:, ::2]
    return (hops.index_select(2, voters) / (hops.sum(2, keepdim=True) + 0.1)).sqrt().mT.flatten(1)


@kernel
def vote_columns(
    tallies: Floats, counts: np.ndarray, degrees: Floats, featured: Ints
) -> tuple[Floats, Floats]:
    """[VOTES + 1, classes, nodes], and the gates [GATES, nodes] that say how much is known of a node.

    The forms of a tally n are log(1 + n), its share, and the log of its share smoothed towards the prior
    π, which is log(1 + n / π) but for a constant.
    """
    prior = ((counts + 1) / (counts.sum() + np.count_nonzero(counts) + 1e-9)).astype(np.float32)
    columns = np.zeros((VOTES + 1, len(prior), len(tallies)), np.float32)
    gates, log_prior = np.ones((GATES, len(tallies)), np.float32), np.log(prior)
    one, classes = np.float32(1), min(len(prior), tallies.shape[2])
    for c in range(len(prior)):
        columns[VOTES, c] = log_prior[c]
    for row in range(len(tallies)):
        for tally in range(3):
            total = tallies[row, tally].sum()
            for c in range(classes):
                votes = tallies[row, tally, c]
                if votes > 0:
                    columns[3 * tally, c, row] = np.log(one + votes)
                    columns[3 * tally + 1, c, row] = 3 * votes / (total + 1e-3)
                    columns[3 * tally + 2, c, row] = np.log(one + votes / prior[c])
        gates[1, row] = 1.5 * (np.exp(-0.5 * degrees[row, 0]) - 0.4)
        gates[2, row] = 1.5 * (1 / np.sqrt(1 + tallies[row, 0].sum()) - 0.6)
        gates[3, row] = featured[row, 0] == 0
        gates[4, row] = 1.5 * (np.exp(-0.5 * degrees[row, 1]) - 0.3)
    return columns, gates


def vote_columns_on_device(
    tallies: Tensor, counts: Tensor, degrees: Tensor, featured: Tensor
) -> tuple[Tensor, Tensor]:
    prior = ((counts + 1) / (counts.sum() + counts.count_nonzero() + 1e-9)).float()
    totals, votes = tallies.sum(2).T, tallies.new_zeros(3, len(prior), len(tallies))
    votes[:, : tallies.shape[2]] = tallies.permute(1, 2, 0)[:, : len(prior)]
    forms = votes.log1p(), 3 * votes / (totals[:, None] + 1e-3), (votes / prior[:, None]).log1p()
    columns = torch.cat([torch.stack(forms, 1).flatten(0, 1), prior.log()[:, None].expand_as(votes[:1])])
    few, unvoted = 1.5 * (-0.5 * degrees.T).exp(), 1.5 * (1 + totals[0]).rsqrt()
    gates = torch.stack([few[0] - 0.6, unvoted - 0.9, (featured[:, 0] == 0).float(), few[1] - 0.45])
    return columns, pad(gates, (0, 0, 1, 0), value=1)
