"""Find which players can matter to each explained row, and which of its cells are new."""

import warnings

import numpy as np

from probshap.checks import ReliabilityWarning, listing
from probshap.engine import RowSet
from probshap.families import FeatureModel
from probshap.predictors import Predictor
from probshap.tables import Rows


def row_set(
    rows: Rows, features: FeatureModel, predictor: Predictor, membership: np.ndarray, marginal: bool
) -> RowSet:
    matters = np.ones(rows.matrix.shape, dtype=bool)
    for j, value in features.constants.items():
        matters[:, j] = rows.matrix[:, j] != value
    if marginal and predictor.used is not None:
        matters &= predictor.used
    unseen = features.unseen(rows.matrix)
    warn_of_unseen(rows, unseen, stacklevel=5)
    return RowSet(rows.matrix, matters @ membership.T, unseen & (not marginal))


def warn_of_unseen(rows: Rows, unseen: np.ndarray, stacklevel: int) -> None:
    for j in np.flatnonzero(unseen.any(axis=0)):
        name = rows.schema.names[j]
        values = listing(rows.frame[name][unseen[:, j]].drop_duplicates().tolist())
        warnings.warn(
            f"Column {name!r} holds {values}, which the training data never did. The predictor "
            "gets it unchanged, but it tells nothing about the other features.",
            ReliabilityWarning,
            stacklevel=stacklevel,
        )
