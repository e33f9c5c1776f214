"""The shape of a numeric column's standardised residuals, as a table of quantiles."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from probshap.families.mechanisms.posterior import Randomness, Sample

NORMAL_GRID = np.linspace(-4, 4, 257)
"""The normal scores at which the quantiles are tabulated."""

OUTLIER = 4.0
"""A residual beyond this many mean absolute residuals, or 3.2 normal sds, is downweighted."""

_GRID_WEIGHTS = special.softmax(-np.square(NORMAL_GRID) / 2)
# The bootstrap is applied to every fourth quantile, and the others are interpolated.
_COARSE = 4
# The shape is shrunk towards the normal, which counts as this many rows.
_NORMAL_ROWS = 10


@dataclass(frozen=True, eq=False)
class ResidualShape:
    """The residuals' quantiles, and each bootstrap group's weight below some of them."""

    quantiles: np.ndarray
    below: np.ndarray

    @classmethod
    def of(cls, residuals: np.ndarray, sample: Sample) -> "ResidualShape":
        order = np.argsort(residuals, kind="stable")
        weights, levels = sample.weights[order], special.ndtr(NORMAL_GRID)
        place = (np.cumsum(weights) - weights / 2) / weights.sum()
        some = levels[::_COARSE]
        cell = sample.group[order] * (len(some) + 1) + np.searchsorted(some, place)
        below: np.ndarray = np.bincount(cell, weights, sample.groups * (len(some) + 1))
        below = below.reshape(sample.groups, -1).cumsum(axis=1).astype(np.float32)
        quantiles = np.interp(levels, place, residuals[order])
        # Beyond the extreme residuals, each tail goes on as it did over the last normal score.
        for end, side in ((special.ndtri(place[0]), -1), (special.ndtri(place[-1]), 1)):
            outer, inner = np.interp([end, end - side], NORMAL_GRID, quantiles)
            quantiles += (outer - inner) / 2 * np.maximum(side * (NORMAL_GRID - end), 0)
        quantiles = _smoothed(quantiles, sample.size)
        mean = np.average(residuals, weights=sample.weights)
        sd = np.sqrt(np.pi / 2) * np.abs(quantiles - mean) @ _GRID_WEIGHTS
        share = max(_NORMAL_ROWS / (sample.size + _NORMAL_ROWS), 1e-3)
        quantiles = (1 - share) * quantiles + share * max(sd, 1e-3) * NORMAL_GRID
        return cls(quantiles + mean - quantiles @ _GRID_WEIGHTS, below)

    def draws(self, randomness: Randomness) -> np.ndarray:
        """The estimate, and then the draws.

        All have the same robust centre and spread, since the regressions' draws vary those.
        """
        below = np.vstack([self.below.sum(axis=0, dtype=float), randomness.weights @ self.below])
        levels = below[:, :-1] / below[:, -1:] + 1e-9 * np.arange(below.shape[1] - 1)
        coarse = NORMAL_GRID[::_COARSE]
        scores = (
            np.interp(NORMAL_GRID, coarse, np.interp(levels[0], row, coarse)) for row in levels
        )
        tables = np.array([np.interp(z, NORMAL_GRID, self.quantiles) for z in scores])
        bulk = _GRID_WEIGHTS * outlier_weights(self.quantiles)
        centres = (tables @ bulk / bulk.sum())[:, None]
        spreads = np.maximum(np.abs(tables - centres) @ bulk, 1e-100)[:, None]
        tables += 1e-4 * spreads * NORMAL_GRID  # They must rise strictly, to have a density.
        return centres[0] + (tables - centres) * spreads[0] / spreads


def outlier_weights(standardised: np.ndarray) -> np.ndarray:
    """The weight of a row in the fit of the mean: 1, unless its residual is an outlier."""
    return np.square(OUTLIER / np.maximum(np.abs(standardised), OUTLIER))


def _smoothed(quantiles: np.ndarray, rows: float) -> np.ndarray:
    """Average neighbouring steps, but keep those that stand out, as a gap between modes does."""
    steps = np.diff(quantiles)
    window = 2 * int(1.5 * rows**-0.2 / (NORMAL_GRID[1] - NORMAL_GRID[0])) + 1
    usual = np.minimum(steps, 3 * ndimage.median_filter(steps, window))
    steps += ndimage.uniform_filter1d(usual, window) - usual
    return np.r_[quantiles[0], quantiles[0] + np.cumsum(np.maximum(steps, 0))]
