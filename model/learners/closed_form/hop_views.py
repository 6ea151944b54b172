"""Standardises and blends a node's three mean rows, and makes the three views of them.

`feature_transform.py` explains the views, and estimates the parameters. Like the votes, this step is written twice: as
a kernel for the CPU, which finishes each node while its rows are in the processor's cache, and in tensors for a GPU.
`test_the_views_are_the_same_in_tensors` in `tests/model/test_device.py` holds the two equal.
"""

import numpy as np
from torch import Tensor

from ocgl.model.arrays import Floats, Ints, summing_kernel
from ocgl.model.learners.closed_form.arrays import Array

# In the own view, the columns that are not trusted are shortened to this length together. Their scales are guesses,
# and the more of them there are, the more an expert would make of chance in the few labelled nodes that have them.
_UNTRUSTED_LENGTH = np.float32(3)
# The own row's weight in the pooled view, beside each hop's 1. It is noisier than a mean, and has a view to itself.
_OWN_SHARE = np.float32(0.5)
_LEAST_LENGTH = np.float32(1e-6)  # is added to the pooled view's length, so that a sum of zeros stays zeros


# A `FeatureTransform`'s scales, shifts, trusts, stand_ins, needs_stand_in and hop_blend. If no hop needs a stand-in,
# those are [0, row width].
HopParameters = tuple[Array, ...]


@summing_kernel
def hop_views(
    hops: Floats, featured: Ints, parameters: HopParameters
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the pooled view, the own view, the blended hops, and the hops' products with each other, [nodes, 3, 3].

    `hops` has the compressed mean rows, [nodes, 3, row width], and is overwritten. `featured` is [nodes, 3].
    """
    scales, shifts, trusts, stand_ins, needs_stand_in, blend = parameters
    count, _, width = hops.shape
    pooled, own = np.empty((count, width), np.float32), np.empty((count, width), np.float32)
    products, trusted = np.empty((count, 3, 3), np.float32), np.empty((3, width), np.float32)
    for node in range(count):
        squares = np.float32(0)
        for j in range(width):
            own[node, j] = (hops[node, 0, j] * scales[0, j] + shifts[0, j]) * (np.float32(1) - trusts[0, j])
            squares += own[node, j] * own[node, j]
        for hop in range(3):
            for j in range(width):
                trusted[hop, j] = (hops[node, hop, j] * scales[hop, j] + shifts[hop, j]) * trusts[hop, j]
        shortening = _UNTRUSTED_LENGTH / max(np.sqrt(squares), _UNTRUSTED_LENGTH)
        for j in range(width):
            own[node, j] = shortening * own[node, j] + trusted[0, j]

        for hop in range(len(stand_ins)):
            if featured[node, hop] == 0 and needs_stand_in[hop]:
                trusted[hop] = stand_ins[hop]
        for hop in range(3):
            of_own, of_near, of_far = blend[hop, 0], blend[hop, 1], blend[hop, 2]
            for j in range(width):
                hops[node, hop, j] = of_own * trusted[0, j] + of_near * trusted[1, j] + of_far * trusted[2, j]
            for other in range(hop + 1):
                product = np.float32(0)
                for j in range(width):
                    product += hops[node, hop, j] * hops[node, other, j]
                products[node, hop, other] = products[node, other, hop] = product

        squares = np.float32(0)
        for j in range(width):
            pooled[node, j] = _OWN_SHARE * hops[node, 0, j] + hops[node, 1, j] + hops[node, 2, j]
            squares += pooled[node, j] * pooled[node, j]
        to_unit_length = np.float32(1) / (np.sqrt(squares) + _LEAST_LENGTH)
        for j in range(width):
            pooled[node, j] *= to_unit_length
    return pooled, own, hops, products


def hop_views_on_device(
    hops: Tensor, featured: Tensor, parameters: HopParameters
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Compute `hop_views` in tensors."""
    scales, shifts, trusts, stand_ins, needs_stand_in, blend = parameters
    hops = hops.mul_(scales).add_(shifts)
    own = hops[:, 0] * (1 - trusts[0])  # so far, only its untrusted part
    own *= float(_UNTRUSTED_LENGTH) / own.norm(dim=1, keepdim=True).clamp(min=float(_UNTRUSTED_LENGTH))
    hops *= trusts
    own += hops[:, 0]

    if len(stand_ins):
        hops += ((featured == 0) * needs_stand_in)[..., None] * (stand_ins - hops)
    hops = blend @ hops

    pooled = float(_OWN_SHARE) * hops[:, 0] + hops[:, 1] + hops[:, 2]
    pooled /= pooled.norm(dim=1, keepdim=True) + float(_LEAST_LENGTH)
    return pooled, own, hops, hops @ hops.mT
