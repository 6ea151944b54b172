"""Kernel mean matching (SEA-ER's equation 5): weights that make embeddings now look as they did before.

minimise ‖Σ β_v φ(now_v) − Σ φ(before_v)‖² = βᵀKβ − 2κᵀβ + constant,  LOWEST ≤ β ≤ HIGHEST
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import lsq_linear
from scipy.spatial.distance import cdist

from ocgl.model.arrays import Ints

LOWEST, HIGHEST = 0.2, 5.0
ALPHAS = (1, 0.1, 0.01)
BALANCE = 100.0  # the weight of the penalty that holds the mean of β at 1 in each class
RIDGE = 0.01  # and of a pull of each β towards 1, which makes the solution unique


def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    squared = cdist(a, b, "sqeuclidean")
    return np.sum([np.exp(-alpha * squared) for alpha in ALPHAS], axis=0)


def matching_weights(now: np.ndarray, before: np.ndarray, labels: Ints) -> np.ndarray:
    """β for embeddings of [nodes, width]. All 1 where nothing has moved."""
    penalties = BALANCE * (labels[:, None] == labels) + RIDGE * np.eye(len(labels))
    K, kappa = kernel(now, now) + penalties, (kernel(now, before) + penalties).sum(1)
    R = cholesky(K)  # K = RᵀR turns the programme into bounded least squares
    return lsq_linear(R, solve_triangular(R, kappa, trans="T"), (LOWEST, HIGHEST), "bvls").x
