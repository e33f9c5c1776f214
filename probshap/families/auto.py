"""The default family: Gaussian where the training rows look it, and otherwise the mixture."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import ndtr

from probshap.families.base import FeatureModel, varying_columns
from probshap.families.gaussian import GaussianFamily
from probshap.tables import Training

# The most often that Gaussian data go to the mixture. That costs a little accuracy, where the
# opposite mistake gives intervals that are confidently wrong.
LEVEL = 0.05
# A column of one sign must lie this many standard deviations from zero, or samples would cross it.
_SAFE_DISTANCE = 4.5
_MOST_CELLS = 2_000_000


@dataclass(frozen=True)
class AutoFamily:
    """The Gaussian family if the training rows pass tests of normality, or else the mixture.

    Examples
    --------
    >>> import numpy as np, probshap as ps
    >>> ps.fit(np.random.default_rng(0).normal(size=(100, 3))).name
    'gaussian'
    """

    def fit(self, training: Training, seed: int) -> FeatureModel:
        if looks_gaussian(training):
            return GaussianFamily().fit(training, seed)
        from probshap.families.mixture import MixtureFamily  # It loads numba.

        return MixtureFamily().fit(training, seed)


def looks_gaussian(training: Training, given: Collection[int] = ()) -> bool:
    """Whether the columns are plain numbers, each normal, and related only linearly.

    The `given` columns are only ever conditioned on, so they need not be normal themselves.
    """
    varying = varying_columns(training)
    if any(training.schema.columns[j].has_levels for j in varying):
        return False
    cells, own = training.matrix[:, varying], ~np.isin(varying, list(given))
    if np.isnan(cells).any() or not all(map(_could_be_normal, cells.T[own])):
        return False
    if not own.any() or training.effective_size < len(varying) + 3:
        return True  # There is nothing to test, and both families say so.
    cells = cells[_equally_weighted(training.weights, _MOST_CELLS // len(varying))]
    if len(cells) < len(varying) + 3 or not np.ptp(cells, axis=0).all():
        return False
    scores = stats.zscore(cells)
    # What the other columns leave unexplained. The ridge keeps that defined for a copied column.
    correlation = scores.T @ scores / len(scores) + 1e-8 * np.eye(len(varying))
    residuals = stats.zscore(scores @ np.linalg.inv(correlation))[:, own]
    normality = _normality(np.hstack([scores, residuals]) if own.all() else residuals)
    return bool(min(normality, _independence(residuals, scores, own)) > LEVEL / 2)


def _could_be_normal(cells: np.ndarray) -> bool:
    """No value that keeps coming back, and no sign to preserve."""
    repeats = np.unique(cells, return_counts=True)[1].max()
    one_sign = cells.min() >= 0 or cells.max() <= 0
    near_zero = abs(cells.mean()) < _SAFE_DISTANCE * cells.std()
    return bool(repeats <= max(3, 0.02 * len(cells)) and not (one_sign and near_zero))


def _equally_weighted(weights: np.ndarray, most: int) -> np.ndarray:
    """Rows thinned by their weights, so that they are a plain sample for the tests."""
    rng = np.random.default_rng(0)
    kept = np.flatnonzero(rng.random(len(weights)) * np.quantile(weights, 0.99) < weights)
    return rng.permutation(kept)[:most]


def _normality(columns: np.ndarray) -> float:
    """The Bonferroni p-value for all columns being normal."""
    test = stats.shapiro if len(columns) <= 5000 else stats.normaltest
    return float(test(columns, axis=0).pvalue.min() * columns.shape[1])


def _independence(residuals: np.ndarray, scores: np.ndarray, own: np.ndarray) -> float:
    """The Bonferroni p-value for each residual being independent of every other column.

    It correlates the first cosine waves of their quantiles. Waves are bounded, so the normal
    approximation holds far into the tails.
    """
    rows, width = scores.shape
    first, second = (
        stats.zscore(np.hstack([np.cos(np.pi * wave * ndtr(x)) for wave in (1, 2, 3)]))
        for x in (residuals, scores)
    )
    others = np.tile(~np.eye(width, dtype=bool)[own], (3, 3))
    if not others.any():
        return 1.0
    largest = np.abs(first.T @ second)[others].max() / np.sqrt(rows)
    return float(2 * ndtr(-largest) * others.sum())
