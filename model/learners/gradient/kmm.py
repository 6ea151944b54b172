"""Kernel mean matching, which SEA-ER uses to reweight replayed nodes after the graph around them has changed.

It finds a weight β_v for each node, so that the weighted embeddings on the present graph are distributed like the
unweighted embeddings on the earlier graph. This is equation 5 of the SEA-ER paper:

    minimise ‖Σ β_v φ(now_v) − Σ φ(before_v)‖² = βᵀKβ − 2κᵀβ + constant,  with MIN_WEIGHT ≤ β ≤ MAX_WEIGHT

φ is the kernel's feature map, K_uv = k(now_u, now_v), and κ_u = Σ_v k(now_u, before_v).
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import lsq_linear
from scipy.spatial.distance import cdist

from ocgl.model.arrays import Ints

# The bounds of β, which the paper leaves open. They keep any one node from vanishing from the loss or dominating it.
MIN_WEIGHT, MAX_WEIGHT = 0.2, 5.0
# The kernel is a sum of Gaussians exp(−α d²) with the paper's three values of α, so it suits several scales.
_ALPHAS = (1, 0.1, 0.01)
# The weight of a penalty that holds the mean of β at 1 in each class. It is large so that it acts as a constraint.
_CLASS_BALANCE = 100.0
# The weight of a pull of each β towards 1. It is small, and is there to make the solution unique.
_RIDGE = 0.01


def _kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    squared_distances = cdist(a, b, "sqeuclidean")
    return np.sum([np.exp(-alpha * squared_distances) for alpha in _ALPHAS], axis=0)


def matching_weights(now: np.ndarray, before: np.ndarray, labels: Ints) -> np.ndarray:
    """Returns β for each node, from its embeddings `now` and `before`, both [nodes, width].

    If no embedding has moved, every weight is 1.
    """
    penalties = _CLASS_BALANCE * (labels[:, None] == labels) + _RIDGE * np.eye(len(labels))
    K = _kernel(now, now) + penalties
    kappa = (_kernel(now, before) + penalties).sum(1)
    R = cholesky(K)  # K = RᵀR turns the quadratic programme into bounded least squares
    return lsq_linear(R, solve_triangular(R, kappa, trans="T"), (MIN_WEIGHT, MAX_WEIGHT), "bvls").x
