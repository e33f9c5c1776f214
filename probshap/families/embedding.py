"""Columns of any type as plain numbers of about unit size."""

import numpy as np

from probshap.families.base import varying_columns
from probshap.tables import Training

_MOST_LEVELS = 12


class Embedding:
    """Standardises numbers, and gives each category and each kind of blank an indicator.

    Attributes
    ----------
    centre, spread
        Each column's mean and standard deviation.
    owner
        The column behind each number of an embedded row. Constant columns have none.
    """

    def __init__(self, training: Training, most_levels: int | None = None) -> None:
        matrix, varying = training.matrix, varying_columns(training)
        weights = training.weights[:, None] * ~np.isnan(matrix)
        self.centre = np.nansum(weights * matrix, axis=0) / np.maximum(weights.sum(axis=0), 1e-300)
        squares = np.nansum(weights * np.square(matrix - self.centre), axis=0)
        alike = ~(np.fmax.reduce(matrix) > np.fmin.reduce(matrix))
        self.spread = np.sqrt(np.where(alike, 1, squares) / np.where(alike, 1, weights.sum(axis=0)))
        self.nominal = np.array([c.kind == "categorical" for c in training.schema.columns])
        self.numeric = np.array([j for j in varying if not self.nominal[j]], dtype=int)
        self._blank = np.flatnonzero(training.has_missing)
        pairs = [
            (j, level)
            for j in np.array(varying, dtype=int)[self.nominal[varying]]
            for level in commonest(matrix[:, j], most_levels)
        ]
        self._columns, self._levels = np.array(pairs, dtype=int).reshape(-1, 2).T
        self.owner = np.concatenate([self.numeric, self._blank, self._columns])

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        """(rows, columns) -> (rows, numbers). A blank stands at its column's mean."""
        numbers = np.nan_to_num((matrix - self.centre) / self.spread)[:, self.numeric]
        blanks = np.isnan(matrix[:, self._blank])
        return np.hstack([numbers, blanks, matrix[:, self._columns] == self._levels])


def commonest(cells: np.ndarray, most: int | None = _MOST_LEVELS) -> np.ndarray:
    """A column's `most` commonest values."""
    levels, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    return levels[np.argsort(-counts, kind="stable")[:most]]


class Lineup:
    """Sorts a table's rows so that neighbours are alike: Sobol numbers then pick them evenly."""

    def __init__(self, training: Training) -> None:
        self.embedding = Embedding(training, _MOST_LEVELS)
        self.points = self.embedding(training.matrix)
        self.points -= self.points.mean(axis=0)
        self.cov = self.points.T @ self.points / len(training) + 1e-3 * np.eye(self.points.shape[1])

    def places(self, given: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Each row's place along the main axis of what the given columns leave of the wanted."""
        known, own = (np.flatnonzero(np.isin(self.embedding.owner, x)) for x in (given, wanted))
        cross = self.cov[np.ix_(known, own)]
        explained = cross.T @ np.linalg.solve(self.cov[np.ix_(known, known)], cross)
        axis = np.linalg.eigh(self.cov[np.ix_(own, own)] - explained)[1][:, -1]
        axis *= np.copysign(1, axis @ np.sqrt(np.arange(len(axis)) + 2))
        return (self.points[:, own] @ axis).round(9)
