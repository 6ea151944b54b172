"""Kernel mean matching (SEA-ER's equation 5): weights that make embeddings now look as they did before.

minimise ‖Σ β_v φ(now_v) − Σ φ(before_v)‖² = βᵀKβ − 2κᵀβ + constant,  LOWEST ≤ β ≤ HIGHEST
"""

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.spatial.distance import cdist

from ocgl.model.adjacency import Ints

LOWEST, HIGHEST = 0.2, 5.0
ALPHAS = (1, 0.1, 0.01)
BALANCE = 100.0  # the weight of the penalty that holds the mean of β at 1 in each class


def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    squared = cdist(a, b, "sqeuclidean")
    return np.sum([np.exp(-alpha * squared) for alpha in ALPHAS], axis=0)


def matching_weights(now: np.ndarray, before: np.ndarray, labels: Ints) -> np.ndarray:
    """β for embeddings of [nodes, width]. All 1 where nothing has moved."""
    same = BALANCE * (labels[:, None] == labels)
    K, kappa = kernel(now, now) + same, (kernel(now, before) + same).sum(1)

    def objective(beta: np.ndarray) -> tuple[float, np.ndarray]:
        residual = K @ beta - kappa
        return (beta - 1) @ (residual + at_one), 2 * residual  # zero at the start, for a fair stopping rule

    start = np.ones(len(labels))
    at_one = K @ start - kappa
    bounds = Bounds(LOWEST, HIGHEST)
    return minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 100}).x
