"""Spike-and-slab priors on terms, each approximated by one normal prior.

A term's coefficients are zero, or independent normal numbers whose variance has a heavy-tailed
prior. Each term in turn gets the single variance that shrinks it as much as that mixture does,
given all the other terms, as in expectation propagation.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

_GRID = np.linspace(0, 1, 20)
# The slab's density, on the logarithm of the variance, grows with this power of the variance.
_TILT = 0.15
# A prior's precision is left as it is if its logarithm would change by less than this.
_LEAST_CHANGE = 0.05


@dataclass
class TermPrior:
    """One term's prior, and a summary of its posterior.

    Attributes
    ----------
    inclusion
        The prior probability of the slab.
    variance
        The variance of the normal prior that approximates the spike and slab.
    design_effect
        The factor by which ignoring clusters overstates the information about this term.
    dof
        The term's effective degrees of freedom.
    shrinkage_sd
        The posterior standard deviation of the shrinkage, relative to its mean.
    chi_squared
        The term's chi-squared statistic, after shrinkage.
    """

    inclusion: float
    variance: float
    design_effect: float = 1.0
    dof: float = 1.0
    shrinkage_sd: float = 0.0
    chi_squared: float = 0.0

    @property
    def precision(self) -> float:
        """What is added to the diagonal of an information matrix that ignores clusters."""
        return self.design_effect / self.variance


def invert(precision: np.ndarray) -> np.ndarray:
    """The inverse of a positive definite matrix, or a pseudo-inverse if rounding spoils that."""
    scale = 1 / np.sqrt(precision.diagonal())
    scales = scale * scale[:, None]
    scaled = precision * scales
    np.fill_diagonal(scaled, 1 + 1e-12)
    factor, failed = linalg.lapack.dpotrf(scaled.T, lower=True)
    if failed:
        return linalg.pinvh(scaled) * scales
    lower = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    inverse = np.add(lower, lower.T, out=scaled)
    np.fill_diagonal(inverse, lower.diagonal())
    inverse *= scales
    return inverse


def sweep(
    covariance: np.ndarray,
    mean: np.ndarray,
    priors: list[TermPrior],
    spans: list[slice],
    slab: tuple[float, float],
) -> tuple[np.ndarray, np.ndarray]:
    """Update every term's prior variance once, and return the posterior's new means and variances.

    `slab` is the range of the slab's variances. Each change of a prior is a low-rank update of
    `covariance`, which is kept as two factors and applied only to the rows that are needed.
    """
    variances = slab[0] * (slab[1] / slab[0]) ** _GRID
    weights = variances**_TILT / (variances**_TILT).sum()
    mean, rank = mean.copy(), 0
    left, right = np.empty((2, *covariance.shape))
    for prior, span in zip(priors, spans, strict=True):
        old = prior.precision
        spectrum, axes = _eigh(covariance[span, span] - left[:rank, span].T @ right[:rank, span])
        spectrum, rotated = np.maximum(spectrum, 1e-300), mean[span] @ axes
        # The likelihood of this term given the other terms' priors, along its principal axes.
        precision = np.maximum(1 / spectrum - old, 0) / prior.design_effect
        _update(prior, precision, rotated / (spectrum * prior.design_effect), variances, weights)
        if abs(math.log(prior.precision / old)) < _LEAST_CHANGE:
            prior.variance = prior.design_effect / old
            continue
        change, added = prior.precision - old, slice(rank, rank + len(spectrum))
        right[added] = axes.T @ (covariance[span] - left[:rank, span].T @ right[:rank])
        left[added] = right[added] * (change / np.maximum(1 + change * spectrum, 1e-12))[:, None]
        mean -= rotated @ left[added]
        rank = added.stop
    return mean, covariance.diagonal() - np.einsum("rc,rc->c", left[:rank], right[:rank])


def _eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(matrix) == 1:
        return matrix[0], np.ones((1, 1))
    return np.linalg.eigh(matrix)


def _update(
    prior: TermPrior,
    precision: np.ndarray,
    score: np.ndarray,
    variances: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Match the normal prior to the posterior over the spike and the slab's `variances`."""
    ratios = variances[:, None] * precision
    shrinkage, ones = 1 / (1 + ratios), np.ones(len(score))
    explained = shrinkage @ (score * score) * variances
    log_bayes_factors = (explained + np.log(shrinkage) @ ones) / 2
    top = max(log_bayes_factors.max(), 0.0)
    posterior = np.exp(log_bayes_factors - top) * weights
    spike = math.exp(-top) * (1 - prior.inclusion)
    total = prior.inclusion * posterior.sum() + spike
    posterior *= prior.inclusion / total
    # Matching the odds of used to unused degrees of freedom is precise at both extremes.
    used, unused = (ratios * shrinkage) @ ones + 1e-300, shrinkage @ ones + 1e-300
    expected = max(posterior @ used, 1e-300)
    odds = expected / (posterior @ unused + spike / total * len(score) + 1e-300)
    variance = math.exp(np.interp(math.log(odds), np.log(used / unused), np.log(variances)))
    prior.variance = variance * min(max(float(expected / used[0]), 1e-4), 1)
    prior.chi_squared = float(posterior @ explained)
    second_moment = float(posterior @ (explained * explained))
    prior.shrinkage_sd = math.sqrt(max(second_moment / max(prior.chi_squared**2, 1e-200) - 1, 0))
    prior.dof = float(precision @ (1 / (precision + 1 / prior.variance)))
