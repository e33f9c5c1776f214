"""A Gaussian process prior on games, which improves the weights of the Shapley regression.

The regression's residuals are interactions of three or more players. A Gaussian process over
coalitions fits them, and its Shapley values, which have a closed form, serve as a control variate.
The result is still linear in the coalition values. The prior variance of a set's interaction is the
product of its players' strengths. Only sets of odd size appear, since the difference between
complementary coalitions cancels the others.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

MAX_KERNEL_SIZE = 3000
"""Past this many complementary pairs no Gaussian process is fitted, since its cost is cubic."""

_FLAT = 1e4  # The prior variance of a main effect, relative to that of all interactions.


@dataclass(frozen=True)
class KernelPrior:
    """The hyperparameters of the Gaussian process.

    Attributes
    ----------
    nugget
        The variance of a value's noise, as a share of that of the interactions.
    strengths
        Returns how much each player interacts, up to a factor. It is called only if needed.
    """

    nugget: float
    strengths: Callable[[], np.ndarray]


def corrected_weights(
    signs: np.ndarray, regression: np.ndarray, strengths: np.ndarray, nugget: float
) -> tuple[np.ndarray, np.ndarray]:
    """The corrected weights, and the matrix that gives each pair's leave-one-out residual.

    `signs` is pairs by players, +1 for members of the first side, with the full coalition last.
    `regression` is players by pairs. It and both results act on each pair's half difference.
    """
    players = signs.shape[1]
    share = strengths / (strengths.mean() or 1) + 0.1
    strength = np.tanh(share / share.sum())
    angle = np.arctanh(strength)
    overlap = (signs * angle) @ signs.T
    kernel = np.sinh(overlap) - overlap
    shapley = _shapley_of_kernel(signs, strength) - 2 * angle * signs
    shapley = shapley / kernel[0, 0] + 2 * _FLAT * signs / players
    kernel = kernel / kernel[0, 0] + _FLAT * signs @ signs.T / players
    noise = np.append(np.full(len(signs) - 1, nugget), 0)
    precision = np.linalg.inv(kernel + np.diag(noise))

    # Acting on the regression's residuals alone keeps it exact wherever it was exact.
    def on_residuals(matrix: np.ndarray) -> np.ndarray:
        return matrix - (matrix @ signs / 2) @ regression

    change = on_residuals((shapley.T + regression * noise) @ precision)
    left_out = on_residuals(precision / np.diag(precision)[:, None])
    return regression + change - change.mean(axis=0), left_out[:-1]


def _shapley_of_kernel(signs: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Shapley values of the odd part of `prod(1 + strength * signs * z)`, by Owen's integral."""
    total = np.zeros_like(signs)
    for node, weight in zip(*np.polynomial.legendre.leggauss(8), strict=True):
        factors = 1 + strength * signs * node
        total += weight * factors.prod(axis=1, keepdims=True) / factors
    return total * strength * signs / np.sqrt(np.prod(1 - strength**2))
