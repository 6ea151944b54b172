"""Decides how much an input may count, from how many of the labelled nodes differ in it.

An input in which the labelled nodes hardly differ must have no effect, since nothing is known of what it means.
Examples are a feature that has only just begun to arrive, and the degree where every order has had exactly two links.
Standardising alone does the opposite: the fewer nodes differ, the more they stand out. So an input's distance from
its mean is multiplied by its *trust*, from 0 to 1, wherever it meets other inputs in a product or a nonlinearity.
"""

from torch import Tensor

ROUNDING = 1e-3  # a smaller difference between two scaled values is taken for a rounding error
# An input is trusted in full once this share of the nodes differ in it, and in proportion below that. A node that
# differs then lies at most about three standard deviations from the others.
_FULL_TRUST_SHARE = 0.125


def trust(differing: Tensor) -> Tensor:
    """Return the trust in each input, [...], given whether each node differs in it, [nodes, ...]."""
    return trust_in_share(differing.float().mean(0))


def trust_in_share(share: Tensor) -> Tensor:
    """Return the trust in an input, given the share of the nodes that differ in it."""
    return (share / _FULL_TRUST_SHARE).clamp(max=1)


def trust_in_values(values: Tensor) -> Tensor:
    """Return the trust in each input, [...], given its values, [nodes, ...]. A node differs if it isn't the median."""
    return trust((values - values.median(0).values).abs() > ROUNDING)
