"""The scales and directions that turn a node's three mean rows into the views that experts read.

They are estimated on a few hundred nodes and then frozen, since sums can't be rescaled afterwards.

The nonlinear views read each input as far as it is trusted (see `trust.py`). The linear view of the node's own row
reads all of them, since there a column without examples simply has no weight.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ocgl.model.learners.closed_form.arrays import Array, asinh, library
from ocgl.model.learners.closed_form.trust import ROUNDING, trust, trust_in_values

DIRECTIONS = 32  # of each hop, in the joint view
UNITS = (192, 128)  # random ReLU units over the joint view's inputs; fewer where the other views cost much
SHAPE_UNITS = 64  # and over the shape alone
_LIMIT = 8.0  # of a value, in standard deviations
_BAG_SCALE = 2.0  # a bag counts for about as much as four numbers
_RARE_LIMIT = 3.0  # of a value in a column that is not trusted at all, whose scale is a guess


@dataclass
class FeatureTransform:
    voters: Tensor  # the classes whose votes make up the label view
    medians: Tensor  # [numbers]
    widths: Tensor  # [numbers]: numbers further than this from the median are compressed
    scales: Tensor  # [3, row width]
    shifts: Tensor  # [3, row width]
    limits: Tensor  # [row width]: the largest size of each value in the view of the own row
    trusts: Tensor  # [3, row width]
    hop_blend: Tensor  # [3, 3]: replaces a hop that is not trusted by the one before it
    directions: Tensor  # [row width, directions]: those in which the rows vary most
    lift: Tensor  # [inputs, inputs + units]: standardises the joint view's inputs, and feeds its units
    lift_biases: Tensor
    floors: Tensor  # 0 for a unit

    @classmethod
    def estimate(
        cls, rows: Tensor, means: Tensor, degrees: Tensor, numbers: int, voters: Tensor, seed: int
    ) -> Self:
        """From some nodes' `means` and `log_degrees`, and the single `rows` of those nodes and others."""
        generator, blank = torch.Generator().manual_seed(seed), degrees.new_zeros(0)
        medians, widths = _robust(rows[:, :numbers] / rows[:, numbers : 2 * numbers])
        transform = cls(voters, medians, widths, *[blank] * 9)

        hops = transform._compressed(means.float())
        floors = torch.tensor([0.02, 0.2], device=hops.device).repeat_interleave(numbers)
        transform.scales = torch.full_like(hops[0], _BAG_SCALE)
        transform.scales[:, : 2 * numbers] = 1 / _deviations(hops[..., : 2 * numbers]).maximum(floors)
        transform.shifts = -hops.mean(0) * transform.scales
        hops = torch.addcmul(transform.shifts, hops, transform.scales)
        transform.trusts = torch.ones_like(transform.scales)
        transform.trusts[:, : 2 * numbers] = trust_in_values(hops[..., : 2 * numbers])
        transform.trusts[:, -1] = trust_in_values(hops[..., -1])  # a bag's mass
        transform.limits = _RARE_LIMIT / (1 - transform.trusts[0])
        transform.hop_blend = _hop_blend(hops)
        hops = transform.hop_blend @ (hops * transform.trusts)
        transform.directions = _directions(hops.sum(1), generator)

        inputs, reduced = transform._inputs(hops, degrees), 3 * transform.directions.shape[1]
        variances = _deviations(inputs).square()
        blocks = variances[:reduced].view(3, -1)
        blocks[:, :-1] = blocks[:, :-1].mean(1, keepdim=True)  # a hop keeps its proportions
        scales = variances.clamp(min=1e-4).rsqrt()

        shape = torch.arange(len(scales)) >= reduced
        shape[reduced // 3 - 1 : reduced : reduced // 3] = True
        scales = torch.where(shape.to(scales.device), scales * trust_in_values(inputs), scales)
        reach = torch.where(shape, 0.5 / shape.sum(), 1 / reduced)[:, None]
        reach = reach.expand(-1, UNITS[hops.shape[2] > 256])
        reach = torch.cat([reach, (shape / shape.sum())[:, None].expand(-1, SHAPE_UNITS)], 1)
        units = torch.randn(reach.shape, generator=generator) * reach.sqrt()
        transform.lift = torch.cat([0.5 * torch.eye(len(scales)), units], 1).to(scales) * scales[:, None]
        biases = pad(0.5 * torch.randn(units.shape[1], generator=generator), (len(scales), 0))
        transform.lift_biases = biases.to(scales) - inputs.mean(0) @ transform.lift
        transform.floors = pad(torch.full_like(scales, -_LIMIT), (0, units.shape[1]))
        return transform

    def views(self, means: Array, degrees: Array) -> list[Array]:
        """[nodes, its width] for the direction of a mix of the hops, the own row, and the joint view.

        It works in place, so `means` is used up.
        """
        xp, hops = library(means), self._compressed(means)
        hops *= self.scales
        hops += self.shifts
        own = xp.minimum(xp.maximum(hops[:, 0], -self.limits), self.limits)
        hops *= self.trusts
        hops = self.hop_blend @ hops
        joint = self._inputs(hops, degrees) @ self.lift
        joint += self.lift_biases
        mix = 0.5 * hops[:, 0]
        mix += hops[:, 1]
        mix += hops[:, 2]
        mix /= xp.sqrt((mix * mix).sum(1))[:, None] + 1e-6
        return [mix, own, xp.maximum(joint, self.floors, out=joint).clip(None, _LIMIT)]

    def _compressed(self, means: Array) -> Array:
        """Each number becomes asinh((x − median) / width), whatever its unit; a missing one becomes 0."""
        if not (numbers := len(self.medians)):
            return means
        present = means[..., numbers : 2 * numbers]
        values = (means[..., :numbers] - self.medians * present) / (present + 1e-30)
        values /= self.widths
        return library(means).concatenate([asinh(values.clip(-100, 100)), means[..., numbers:]], 2)

    def _inputs(self, hops: Array, degrees: Array) -> Array:
        """Each hop along the directions, and then the shape: how alike the hops are, and the degrees."""
        along, likeness = hops @ self.directions, asinh(hops @ hops.mT)
        parts = [along.reshape(len(hops), -1), likeness.reshape(len(hops), -1), degrees]
        return library(hops).concatenate(parts, 1)


def _deviations(values: Tensor) -> Tensor:
    return (values - values.mean(0)).square().mean(0).sqrt()


def _hop_blend(hops: Tensor) -> Tensor:
    """A hop without features repeats the one before it. It is trusted as far as the nodes have had others."""
    near, far = trust(hops.diff(dim=1).abs().amax(2) > ROUNDING)
    own, neighbors, further = torch.eye(3, device=hops.device)
    neighbors = own.lerp(neighbors, near)
    return torch.stack([own, neighbors, neighbors.lerp(further, far)])


def _robust(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's median, and three times the median distance from it among the values that differ."""
    if not values.shape[1]:
        return values.new_zeros(0), values.new_zeros(0)
    medians = values.nanmedian(0).values.nan_to_num()
    distances = (values - medians).abs()
    typical = torch.where(distances > 0, distances, torch.nan).nanmedian(0).values
    return medians, 3 * torch.where(typical > 0, typical, torch.where(medians == 0, 1, medians.abs()))


def _directions(rows: Tensor, generator: torch.Generator) -> Tensor:
    """One step of subspace iteration. The last column, a bag's mass, is a direction by itself."""
    width = rows.shape[1]
    if width <= 2 * DIRECTIONS:
        return torch.eye(width, device=rows.device)
    rows, start = rows[:, :-1].double(), torch.randn(width - 1, DIRECTIONS - 1, generator=generator)
    start = start.to(rows)
    # The ridge makes the result unique where there are fewer rows than directions.
    q, r = torch.linalg.qr(rows.T @ (rows @ start) + (1e-4 * rows.square().sum() + 1e-12) * start)
    return torch.block_diag(q * r.diagonal().sign(), rows.new_ones(1, 1)).float()
