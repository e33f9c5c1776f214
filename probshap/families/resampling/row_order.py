"""Order a table's rows so that Sobol numbers give a stratified sample of them."""

import numpy as np

from probshap.families.embedding import MAX_LEVELS, Embedding
from probshap.families.linear_algebra import with_fixed_sign
from probshap.tables import Training


class RowOrder:
    """Sort keys under which consecutive rows are similar in the columns to be drawn."""

    def __init__(self, training: Training) -> None:
        self.embedding = Embedding(training, MAX_LEVELS)
        self.points = self.embedding(training.matrix)
        self.points -= self.points.mean(axis=0)
        self.cov = self.points.T @ self.points / len(training) + 1e-3 * np.eye(self.points.shape[1])

    def sort_keys(self, given: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Each row's score on the first principal axis of the wanted columns given the others."""
        known, drawn = (np.flatnonzero(np.isin(self.embedding.owner, x)) for x in (given, wanted))
        cross = self.cov[np.ix_(known, drawn)]
        explained = cross.T @ np.linalg.solve(self.cov[np.ix_(known, known)], cross)
        axis = np.linalg.eigh(self.cov[np.ix_(drawn, drawn)] - explained)[1][:, -1]
        return (self.points[:, drawn] @ with_fixed_sign(axis)).round(9)
