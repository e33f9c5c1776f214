"""Encode columns of any type as standardised numbers and indicators."""

import numpy as np

from probshap.families.base import varying_columns
from probshap.tables import Training

MAX_LEVELS = 12


class Embedding:
    """Standardises numeric columns, and adds indicators for categories and for missing cells.

    Attributes
    ----------
    centre, spread
        Each column's mean and standard deviation.
    owner
        The table's column that each embedded column comes from. Constant columns are left out.
    """

    def __init__(self, training: Training, max_levels: int | None = None) -> None:
        matrix, varying = training.matrix, varying_columns(training)
        weights = training.weights[:, None] * ~np.isnan(matrix)
        self.centre = np.nansum(weights * matrix, axis=0) / np.maximum(weights.sum(axis=0), 1e-300)
        squares = np.nansum(weights * np.square(matrix - self.centre), axis=0)
        constant = ~(np.fmax.reduce(matrix) > np.fmin.reduce(matrix))
        self.spread = np.sqrt(
            np.where(constant, 1, squares) / np.where(constant, 1, weights.sum(axis=0))
        )
        self.nominal = np.array([c.kind == "categorical" for c in training.schema.columns])
        self.numeric = np.array([j for j in varying if not self.nominal[j]], dtype=int)
        self._with_missing = np.flatnonzero(training.has_missing)
        pairs = [
            (j, level)
            for j in np.array(varying, dtype=int)[self.nominal[varying]]
            for level in most_frequent(matrix[:, j], max_levels)
        ]
        self._columns, self._levels = np.array(pairs, dtype=int).reshape(-1, 2).T
        self.owner = np.concatenate([self.numeric, self._with_missing, self._columns])

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        """Embed a matrix of encoded rows. A missing number is replaced by its column's mean."""
        numbers = np.nan_to_num((matrix - self.centre) / self.spread)[:, self.numeric]
        missing = np.isnan(matrix[:, self._with_missing])
        return np.hstack([numbers, missing, matrix[:, self._columns] == self._levels])


def most_frequent(cells: np.ndarray, max_levels: int | None = MAX_LEVELS) -> np.ndarray:
    """A column's `max_levels` most frequent values."""
    levels, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    return levels[np.argsort(-counts, kind="stable")[:max_levels]]
