"""Spike-and-slab priors on terms, approximated by one normal prior for each.

A term's coefficients are zero, or independent normal numbers whose variance has a heavy-tailed
prior. Each term in turn gets the single variance that shrinks it as much as that mixture does,
given all the other terms, as in expectation propagation.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

_GRID = np.linspace(0, 1, 20)
# The slab's density, on the logarithm of the variance, grows with this power of the variance.
_TILT = 0.15


@dataclass
class TermPrior:
    """One term's prior, and what the data make of it.

    Attributes
    ----------
    inclusion
        The prior probability of the slab.
    variance
        The variance of the normal prior that stands in for the spike and slab.
    design_effect
        How many times clustering overstates the information about this term.
    dof
        The term's effective degrees of freedom.
    spread
        The posterior standard deviation of the shrinkage, relative to its mean.
    strength
        The term's chi-squared statistic, after shrinkage.
    """

    inclusion: float
    variance: float
    design_effect: float = 1.0
    dof: float = 1.0
    spread: float = 0.0
    strength: float = 0.0

    @property
    def precision(self) -> float:
        """What is added to the diagonal of an information matrix that ignores clusters."""
        return self.design_effect / self.variance


def invert(precision: np.ndarray) -> np.ndarray:
    scale = 1 / np.sqrt(np.diag(precision))
    scaled = precision * scale * scale[:, None]
    scaled[np.diag_indices_from(scaled)] += 1e-12
    factor, failed = linalg.lapack.dpotrf(scaled, lower=True)
    if failed:
        return linalg.pinvh(scaled) * scale * scale[:, None]
    lower = linalg.lapack.dpotri(factor, lower=True)[0]
    return (lower + np.tril(lower, -1).T) * scale * scale[:, None]


def sweep(
    covariance: np.ndarray,
    mean: np.ndarray,
    priors: list[TermPrior],
    spans: list[slice],
    slab: tuple[float, float],
) -> None:
    """Update every term's variance once, and the posterior's `covariance` and `mean` with it.

    `slab` is the range of the slab's variances.
    """
    variances = slab[0] * (slab[1] / slab[0]) ** _GRID
    weights = variances**_TILT / (variances**_TILT).sum()
    for prior, span in zip(priors, spans, strict=True):
        old = prior.precision
        spectrum, axes = _eigh(covariance[span, span])
        spectrum = np.maximum(spectrum, 1e-300)
        # What the data and the other terms' priors say of this term, along its principal axes.
        precision = np.maximum(1 / spectrum - old, 0) / prior.design_effect
        score = mean[span] @ axes / spectrum / prior.design_effect
        _update(prior, precision, score, variances, weights)
        if abs(np.log(prior.precision / old)) < 0.05:
            prior.variance = prior.design_effect / old
            continue
        change = prior.precision - old
        links = covariance[:, span] @ axes
        weighted = links * (change / np.maximum(1 + change * spectrum, 1e-12))
        mean -= weighted @ (mean[span] @ axes)
        covariance -= weighted @ links.T


def _eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (matrix[0].copy(), np.ones((1, 1))) if len(matrix) == 1 else np.linalg.eigh(matrix)


def _update(
    prior: TermPrior,
    precision: np.ndarray,
    score: np.ndarray,
    variances: np.ndarray,
    weights: np.ndarray,
) -> None:
    gain = 1 + variances[:, None] * precision
    explained = (np.square(score) / gain).sum(axis=1) * variances
    log_posterior = (explained - np.log(gain).sum(axis=1)) / 2
    top = max(log_posterior.max(), 0)
    posterior = np.exp(log_posterior - top) * weights * prior.inclusion
    spike = np.exp(-top) * (1 - prior.inclusion)
    total = posterior.sum() + spike
    posterior /= total
    dof = np.maximum((1 - 1 / gain).sum(axis=1), 1e-300)
    # Match the degrees of freedom that the term lacks where it has most of them, for precision.
    lacking = np.maximum((1 / gain).sum(axis=1), 1e-300)
    expected = max(posterior @ dof, 1e-300)
    odds = expected / (posterior @ lacking + spike / total * len(score) + 1e-300)
    variance = float(np.exp(np.interp(np.log(odds), np.log(dof / lacking), np.log(variances))))
    variance *= min(max(expected / dof[0], 1e-4), 1)
    prior.strength = float(posterior @ explained)
    second = posterior @ np.square(explained)
    prior.spread = float(np.sqrt(max(second / max(prior.strength**2, 1e-200) - 1, 0)))
    prior.variance = variance
    prior.dof = float((variance * precision / (1 + variance * precision)).sum())
