"""Turns a node's own row and the mean rows of its two hops into the feature vectors, or *views*, that experts read.

The scales and directions are estimated on a few hundred nodes and then frozen, since the experts' sums can't be
rescaled afterwards. Each refit estimates its own. There are three views:

- The *pooled* view is a weighted sum of the three hops at unit length, much as a graph convolution gives.
- The *own* view is the node's own row, standardised.
- The *joint* view lets a linear expert see interactions. Its inputs are each hop along the rows' main directions,
  and the node's *structure*: how alike the hops are, and the degrees. It holds those inputs, and random ReLU units
  over them.

The pooled and joint views read each input only as far as it is trusted (see `trust.py`). The own view reads all of
them, since it is linear, and there a column without examples simply has no weight.

`row_encoder.py` describes a row's columns: the numeric features, a presence flag for each, then the projected sparse
features, whose last column is their log sum.
"""

from collections.abc import Generator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ocgl.model.arrays import Floats, kernel
from ocgl.model.learners.closed_form.arrays import Array, as_numpy, asinh, library, like, on_cpu, product
from ocgl.model.learners.closed_form.hop_views import hop_views, hop_views_on_device
from ocgl.model.learners.closed_form.trust import ROUNDING, trust, trust_in_values

# Compressing the numeric features
_LINEAR_RANGE = 3  # median distances from the median; within about this many, a value stays nearly as it is
# Values are clipped at this many such ranges, so that one absurd value can't fill the sums.
_LARGEST_RATIO = 100
_NO_DIVISION_BY_ZERO = 1e-30

# Standardising the rows. A column is divided by at least these deviations, so that a nearly constant one isn't blown
# up. A presence flag's floor is higher, or a value that is rarely missing would stand out like a large outlier.
_LEAST_VALUE_DEVIATION = 0.02
_LEAST_FLAG_DEVIATION = 0.2
# The sparse features have unit length, so together they count as much as four numeric ones.
_SPARSE_SCALE = 2.0
_PROJECTED_ROUNDING = 0.01  # the projection is in half precision, so its rounding errors are larger

# Standing in for a hop without features
# If this many nodes of the sample lack a hop, the experts will have learned what that means.
_FAMILIAR_ABSENCES = 4
# A hop's nodes are of another sort than the labelled ones if their mean row is further from the own rows' mean than
# this share of those rows' variance. Neighbours of the same sort stay far below it.
_OTHER_SORT = 0.25

# The joint view. More directions and units can fit more, but the work for a label grows with the square of the width.
_DIRECTIONS = 32  # for each hop
_UNITS = 192  # over all the inputs
# Fewer for rows of more than `_WIDE_ROW` columns or with several sparse parts, whose other views already cost much.
_UNITS_FOR_WIDE_ROWS = 128
_WIDE_ROW = 256
_STRUCTURE_UNITS = 64  # over the structure alone, whose few inputs the others would drown out
# The variance that the structure gives to each of the `_UNITS`; the directions give about 1.
_STRUCTURE_SHARE = 0.5
_INPUT_SCALE = 0.5  # of the inputs themselves in the view: about the standard deviation of a ReLU unit
_BIAS_DEVIATION = 0.5  # of the units' random biases, which spread their kinks over the bulk of the nodes
_JOINT_LIMIT = 8.0  # the joint view is clipped at this size, so that an outlier can't outweigh all else
_LEAST_INPUT_VARIANCE = 1e-4  # so that a constant input isn't blown up
_RIDGE = 1e-4  # as a share of the rows' sum of squares. It makes the directions unique where there are too few rows


@dataclass
class FeatureTransform:
    """The frozen parameters that map mean rows to views. Each `Ensemble` has one."""

    voters: Tensor  # the classes whose votes make up the label view (see `votes.py`), frozen with the rest
    medians: Tensor  # [numeric features]
    widths: Tensor  # [numeric features]: values further than this from the median are compressed
    scales: Tensor  # [3 hops, row width]: with `shifts`, standardises the compressed rows
    shifts: Tensor  # [3 hops, row width]
    trusts: Tensor  # [3 hops, row width]
    stand_ins: Tensor  # [3 hops, row width]: a typical row of each hop; empty if no hop `needs_stand_in`
    needs_stand_in: Tensor  # [3 hops]: 1 where a hop without features is replaced by its stand-in, or else 0
    hop_blend: Tensor  # [3, 3]: replaces a hop that is not trusted by the one before it
    directions: Tensor  # [row width, directions]: those in which the rows vary most
    # [inputs, inputs + units]: standardises the joint view's inputs, and feeds its units.
    joint_weights: Tensor
    joint_biases: Tensor  # [inputs + units]
    joint_floors: Tensor  # [inputs + units]: the lowest value of each column; 0 makes a unit a ReLU

    @classmethod
    def estimate(
        cls,
        rows: Tensor,
        means: Tensor,
        featured: Tensor,
        degrees: Tensor,
        numeric: int,
        projected: list[int],
        voters: Tensor,
        seed: int,
    ) -> Generator[None, None, Self]:
        """Estimate each step of `views` in turn, from what the steps before it make of a sample. Yields meanwhile.

        Args:
            rows: Single rows, not means, of the sample and some neighbours, [any, row width].
            means: The sample's `GraphView.means`, [nodes, 3, row width].
            featured: The number of nodes with features in each of those means, [nodes, 3].
            degrees: The sample's `GraphView.log_degrees`, [nodes, 2].
            numeric: The number of numeric features in a row.
            projected: The number of columns in a row for each part of the sparse features.
            voters: The classes of the label view.
            seed: Fixes the random directions and units.
        """
        generator = torch.Generator().manual_seed(seed)

        values, present = rows[:, :numeric], rows[:, numeric : 2 * numeric]
        medians, widths = _medians_and_widths(values / present)  # a missing value becomes NaN
        hops = _compressed(means.float(), medians, widths)
        yield

        scales = _standardizing_scales(hops, numeric)
        shifts = -hops.mean(0) * scales
        hops = torch.addcmul(shifts, hops, scales)

        trusts, hop_blend = _column_trusts(hops, numeric, projected), _hop_blend(hops)
        needs_stand_in = _needs_stand_in(hops[:, 0], featured, shifts / scales, scales[0])
        hops = hops * trusts
        stand_ins = _typical_rows(hops) if needs_stand_in.any() else hops.new_zeros(0)
        hops = hop_blend @ hops
        yield

        directions = _main_directions(hops.sum(1), generator)
        inputs = _joint_inputs(hops, hops @ hops.mT, degrees, directions)
        units = _UNITS_FOR_WIDE_ROWS if hops.shape[2] > _WIDE_ROW or len(projected) > 1 else _UNITS
        joint_weights, joint_biases, joint_floors = _joint_layer(
            inputs, directions.shape[1], units, generator
        )

        return cls(
            voters=voters,
            medians=medians,
            widths=widths,
            scales=scales,
            shifts=shifts,
            trusts=trusts,
            stand_ins=stand_ins,
            needs_stand_in=needs_stand_in,
            hop_blend=hop_blend,
            directions=directions,
            joint_weights=joint_weights,
            joint_biases=joint_biases,
            joint_floors=joint_floors,
        )

    def views(self, means: Array, featured: Array, degrees: Array) -> list[Array]:
        """Return the pooled, the own and the joint view, each [nodes, its width].

        `means` is [nodes, 3, row width], and may be overwritten. `featured` is [nodes, 3], and `degrees` [nodes, 2].
        """
        stand_ins = self.stand_ins.reshape(len(self.stand_ins), means.shape[2])
        parameters = self.scales, self.shifts, self.trusts, stand_ins, self.needs_stand_in, self.hop_blend
        if on_cpu(means):
            hops = _compressed(np.ascontiguousarray(as_numpy(means)), self.medians, self.widths)
            computed = hop_views(hops, as_numpy(featured), tuple(map(as_numpy, parameters)))
            pooled, own, hops, products = (like(means, each) for each in computed)
        else:
            hops = _compressed(means, self.medians, self.widths)
            pooled, own, hops, products = hop_views_on_device(hops, featured, parameters)
        joint = product(_joint_inputs(hops, products, degrees, self.directions), self.joint_weights)
        joint += self.joint_biases
        xp = library(joint)
        return [
            pooled,
            own,
            xp.clip(xp.maximum(joint, self.joint_floors, out=joint), None, _JOINT_LIMIT, out=joint),
        ]


def _medians_and_widths(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return each column's median and a robust scale, from values in which NaN is missing, [rows, numeric].

    The scale is `_LINEAR_RANGE` times the median distance from the median, among the values that differ from it.
    For a constant column, the size of that constant stands in for the distance, or 1 if it is 0.
    """
    if not values.shape[1]:
        return values.new_zeros(0), values.new_zeros(0)
    medians = values.nanmedian(0).values.nan_to_num()
    distances = (values - medians).abs()
    typical = torch.where(distances > 0, distances, torch.nan).nanmedian(0).values
    if_constant = torch.where(medians == 0, 1, medians.abs())
    return medians, _LINEAR_RANGE * torch.where(typical > 0, typical, if_constant)


def _compressed(means: Array, medians: Array, widths: Array) -> Array:
    """Replace each numeric feature x by asinh((x − median) / width), so that its unit and its outliers don't matter.

    In a mean of rows, x is the mean over the rows that have a value. Where none has, the result is 0.
    It overwrites `means`, and returns it.
    """
    numeric = len(medians)
    if not numeric:
        return means
    if on_cpu(means):
        array = as_numpy(means)
        np.log(_exp_of_compressed(array, as_numpy(medians), as_numpy(widths)), out=array[..., :numeric])
        return means
    present = means[..., numeric : 2 * numeric]
    values = (means[..., :numeric] - medians * present) / (present + _NO_DIVISION_BY_ZERO)
    values /= widths
    means[..., :numeric] = asinh(values.clip(-_LARGEST_RATIO, _LARGEST_RATIO))
    return means


@kernel
def _exp_of_compressed(means: Floats, medians: Floats, widths: Floats) -> Floats:
    """Do all of `_compressed` but the logarithm within asinh, which NumPy vectorises and a kernel doesn't."""
    numeric, one = len(medians), np.float32(1)
    result = np.empty((len(means), 3, numeric), np.float32)
    for node in range(len(means)):
        for hop in range(3):
            values, present = means[node, hop, :numeric], means[node, hop, numeric:]
            for j in range(numeric):
                ratio = (values[j] - medians[j] * present[j]) / (
                    present[j] + np.float32(_NO_DIVISION_BY_ZERO)
                )
                size = min(abs(ratio / widths[j]), np.float32(_LARGEST_RATIO))
                grown = size + np.sqrt(size * size + one)
                result[node, hop, j] = grown if ratio >= 0 else one / grown
    return result


def _standardizing_scales(hops: Tensor, numeric: int) -> Tensor:
    """Return the factor for each column of each hop, [3, row width]. The sparse features keep their proportions."""
    least = torch.tensor([_LEAST_VALUE_DEVIATION, _LEAST_FLAG_DEVIATION], device=hops.device)
    scales = torch.full_like(hops[0], _SPARSE_SCALE)
    deviations = _deviations(hops[..., : 2 * numeric])
    scales[:, : 2 * numeric] = 1 / deviations.maximum(least.repeat_interleave(numeric))
    return scales


def _column_trusts(hops: Tensor, numeric: int, parts: list[int]) -> Tensor:
    """Return the trust in each column of each hop, [3, row width]. A part's projected columns share theirs."""
    trusts = torch.ones_like(hops[0])
    for start, end in pairwise(accumulate(parts, initial=2 * numeric)):
        projected = hops[..., start:end]
        differing = (projected - projected[0]).abs().amax(2) > _PROJECTED_ROUNDING
        # The first node may itself be the unusual one, so the last gets a say too.
        differing_from_last = (projected - projected[-1]).abs().amax(2) > _PROJECTED_ROUNDING
        trusts[:, start:end] = trust(differing).minimum(trust(differing_from_last))[:, None]
    trusts[:, : 2 * numeric] = trust_in_values(hops[..., : 2 * numeric])
    trusts[:, -1] = trust_in_values(hops[..., -1])  # the sparse features' log sum
    return trusts


def _needs_stand_in(own: Tensor, featured: Tensor, centres: Tensor, own_scales: Tensor) -> Tensor:
    """Return 1 for each hop that nearly every node of the sample has, with nodes of another sort than its own.

    `GraphView.means` fills a hop without features with the row of another hop. That is plausible where papers cite
    papers. But where every labelled order's seller has features, an order's row in the seller's place is like nothing
    that the experts have seen. `centres` are the hops' mean rows before scaling, but for their sign.
    """
    distances = ((centres - centres[0]) * own_scales).square().sum(1)
    other_sort = distances > _OTHER_SORT * own.square().sum(1).mean()
    return (other_sort & ((featured == 0).sum(0) < _FAMILIAR_ABSENCES)).float()


def _typical_rows(hops: Tensor) -> Tensor:
    """Return each hop's row that is nearest to its mean. Between categories, the mean itself is like no row."""
    nearest = hops.square().sum(2).argmin(0)
    return hops[nearest, torch.arange(3, device=hops.device)]


def _hop_blend(hops: Tensor) -> Tensor:
    """Return the [3, 3] matrix that replaces each hop by the one before it, as far as it isn't trusted.

    A hop without features repeats the one before it. So a hop is trusted by how many nodes have one that differs.
    """
    near_trust, far_trust = trust(hops.diff(dim=1).abs().amax(2) > ROUNDING)
    own, near, far = torch.eye(3, device=hops.device)
    near = own.lerp(near, near_trust)
    return torch.stack([own, near, near.lerp(far, far_trust)])


def _main_directions(rows: Tensor, generator: torch.Generator) -> Tensor:
    """Approximate the rows' principal directions, [row width, directions], by one step of subspace iteration.

    Narrow rows keep all of their columns. The last column, the sparse features' log sum, is always a direction by
    itself.
    """
    width = rows.shape[1]
    if width <= 2 * _DIRECTIONS:
        return torch.eye(width, device=rows.device)
    rows = rows[:, :-1].double()
    start = torch.randn(width - 1, _DIRECTIONS - 1, generator=generator).to(rows)
    ridge = _RIDGE * rows.square().sum() + 1e-12  # above 0 even if all the rows are zeros
    q, r = torch.linalg.qr(rows.T @ (rows @ start) + ridge * start)
    q = q * r.diagonal().sign()  # so that the signs are the same on any device
    return torch.block_diag(q, rows.new_ones(1, 1)).float()


def _joint_inputs(hops: Array, products: Array, degrees: Array, directions: Array) -> Array:
    """Return [nodes, 3 × directions + 9 + 2]: each hop along the directions, the hops' products, and the degrees."""
    along, similarities = product(hops.reshape(-1, hops.shape[2]), directions), asinh(products)
    parts = [along.reshape(len(hops), -1), similarities.reshape(len(hops), -1), degrees]
    return library(hops).concatenate(parts, 1)


def _joint_layer(
    inputs: Tensor, directions: int, units: int, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weights, biases and floors of the one layer that makes the joint view from `_joint_inputs`.

    Its first columns are the inputs themselves, and the rest are random ReLU units. Standardising is folded in.
    """
    count = inputs.shape[1]
    # Each hop's last direction tells how large its sparse rows are and not what is in them, so it counts as structure.
    is_structure = torch.arange(count) >= 3 * directions
    is_structure[directions - 1 : 3 * directions : directions] = True

    scales = _joint_input_scales(inputs, directions, is_structure)
    unit_weights = _random_unit_weights(is_structure, directions, units, generator)
    all_units = unit_weights.shape[1]
    weights = torch.cat([_INPUT_SCALE * torch.eye(count), unit_weights], 1).to(scales) * scales[:, None]
    unit_biases = _BIAS_DEVIATION * torch.randn(all_units, generator=generator)
    biases = pad(unit_biases, (count, 0)).to(scales) - inputs.mean(0) @ weights
    floors = pad(torch.full_like(scales, -_JOINT_LIMIT), (0, all_units))
    return weights, biases, floors


def _joint_input_scales(inputs: Tensor, directions: int, is_structure: Tensor) -> Tensor:
    """Return the factor that standardises each input, [inputs]. For the structure it includes the trust."""
    variances = _deviations(inputs).square()
    # One hop's directions share their mean variance, so that the main ones stay larger than the minor ones.
    by_hop = variances[: 3 * directions].view(3, -1)
    by_hop[:, :-1] = by_hop[:, :-1].mean(1, keepdim=True)
    scales = variances.clamp(min=_LEAST_INPUT_VARIANCE).rsqrt()
    return torch.where(is_structure.to(scales.device), scales * trust_in_values(inputs), scales)


def _random_unit_weights(
    is_structure: Tensor, directions: int, units: int, generator: torch.Generator
) -> Tensor:
    """Draw Gaussian weights for standardised inputs, [inputs, units + `_STRUCTURE_UNITS`], on the CPU."""
    structure_inputs = is_structure.sum()
    over_all = torch.where(is_structure, _STRUCTURE_SHARE / structure_inputs, 1 / (3 * directions))
    over_structure = is_structure / structure_inputs
    variances = torch.cat(
        [over_all[:, None].expand(-1, units), over_structure[:, None].expand(-1, _STRUCTURE_UNITS)], 1
    )
    return torch.randn(variances.shape, generator=generator) * variances.sqrt()


def _deviations(values: Tensor) -> Tensor:
    """Return the standard deviation over the first axis. It is 0 for a single node."""
    return (values - values.mean(0)).square().mean(0).sqrt()
