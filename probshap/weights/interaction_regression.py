"""Interaction weights from sampled coalitions and their complements, by universal kriging.

The mean value of a coalition and its complement keeps only the interactions of even order. It is
regressed on a term for each pair of players, so games with interactions of up to three players come
out exactly. The residuals, which are interactions of four or more players, get a Gaussian process
prior, and the result is the posterior mean of the index. It is linear in the coalition values.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, special

from probshap.weights.gaussian_process import MAX_KERNEL_SIZE
from probshap.weights.interaction_index import (
    InteractionDesign,
    Matrix,
    context_probabilities,
    signed_by_context_size,
    to_cells,
)

_NUGGET = 6e-4  # About 2% of the prior variance of all interactions of four or more players.


def fewest_coalitions(players: int) -> int:
    """Two for each coefficient, and enough more to estimate the error."""
    return min(players * (players - 1) + 4 * players + 2, 2**players)


def regressed_interactions(coalitions: np.ndarray) -> InteractionDesign:
    """Weights on the coalitions of `complementary_coalitions`, which must be in the same order."""
    players, half = coalitions.shape[1], coalitions[: len(coalitions) // 2]
    sizes = coalitions.sum(axis=1)
    sampled_share = (np.bincount(sizes)[sizes] / special.comb(players, sizes))[: len(half)]
    exact = 2 * context_probabilities(players)
    precision: Matrix
    if len(half) <= MAX_KERNEL_SIZE:
        kernel, with_index = _prior_covariances(half)
        precision = linalg.inv(kernel + _NUGGET * np.eye(len(half)), assume_a="pos")
        correction = signed_by_context_size(half, with_index + _NUGGET * exact) @ precision
    else:  # Least squares, with the Horvitz-Thompson estimate of the residuals' index.
        precision = sparse.eye_array(len(half), format="csr")
        correction = signed_by_context_size(half, exact) / sampled_share

    terms = np.c_[signed_by_context_size(half, np.ones(players - 1)).T, np.ones(len(half))]
    weighted = precision @ terms
    coefficients = np.linalg.solve(terms.T @ weighted, weighted.T)
    # A term that is +1 or -1 has the index 4.
    indices = 4 * coefficients[:-1] + correction - correction @ terms @ coefficients
    weights = to_cells(players) @ indices

    diagonal = precision.diagonal()
    residual_diagonal = diagonal - np.einsum("ct,tc->c", weighted, coefficients)
    scale = (1 - sampled_share) / (diagonal * np.maximum(residual_diagonal, 1e-6 * diagonal))
    variance = _Sandwich(precision, weighted, coefficients, np.square(weights) * scale)
    return InteractionDesign(coalitions, np.c_[weights, np.roll(weights, -1, axis=1)] / 2, variance)


def _prior_covariances(coalitions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernel between coalitions, and a coalition's covariance with an index by context size.

    The kernel is the even part of `prod(1 + s * t / players)`, for vectors of signs `s` and `t`.
    """
    players, signs = coalitions.shape[1], 2.0 * coalitions - 1
    strength = 1 / players
    kernel = np.cosh(np.arctanh(strength) * signs @ signs.T) * (1 - strength**2) ** (players / 2)
    nodes, weights = np.polynomial.legendre.leggauss(8)
    size = np.arange(players - 1)[:, None]
    products = (1 + strength * nodes) ** size * (1 - strength * nodes) ** (players - 2 - size)
    return kernel, 2 * strength**2 * products @ weights


@dataclass(frozen=True)
class _Sandwich:
    """The sandwich estimate of each cell's variance, with residuals adjusted for leverage (HC2)."""

    precision: Matrix
    weighted_terms: np.ndarray
    coefficients: np.ndarray
    influence: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        half, complements = np.split(values.reshape(-1, values.shape[-1]), 2, axis=1)
        means = (half + np.roll(complements, 1, axis=1)) / 2
        means -= means[:, :1]
        residuals = means @ self.precision - means @ self.coefficients.T @ self.weighted_terms.T
        variances = np.square(residuals) @ self.influence.T
        return variances.reshape(*values.shape[:-1], len(self.influence))
