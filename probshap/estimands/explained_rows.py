"""Check the explained rows: which players can matter to each, and which of its cells are new."""

import numpy as np

from probshap.common.checks import listing, warn_of
from probshap.engine import RowSet
from probshap.families import FeatureModel
from probshap.predictors import Predictor
from probshap.tables import Rows, Training


def row_set(
    rows: Rows,
    unseen: np.ndarray,
    features: FeatureModel,
    predictor: Predictor,
    membership: np.ndarray,
    marginal: bool,
    matters: np.ndarray | None = None,
) -> RowSet:
    """`matters` marks the cells that can differ from a sample's: by default all but constants."""
    matters = varying(rows.matrix, features.constants) if matters is None else matters
    if marginal and predictor.used is not None:
        matters &= predictor.used
    return RowSet(rows.matrix, matters @ membership.T, unseen & (not marginal))


def varying(matrix: np.ndarray, constants: dict[int, float]) -> np.ndarray:
    """A mask of the cells that can differ from a sample's."""
    matters = np.ones(matrix.shape, dtype=bool)
    for j, value in constants.items():
        matters[:, j] = matrix[:, j] != value
    return matters


def predictor_for(
    predictor: Predictor, rows: Rows, unseen: np.ndarray, others: np.ndarray | None = None
) -> Predictor:
    """The predictor for these rows. If it refuses their `unseen` cells, it does so at once.

    `others` are further encoded rows whose cells it will be given.
    """
    try:
        matrix = rows.matrix if others is None else np.vstack([rows.matrix, others])
        predictor = predictor.for_rows(matrix, rows.schema)
        if unseen.any():
            predictor.predict(np.ascontiguousarray(rows.matrix[unseen.any(axis=1)].T))
    except Exception as error:
        for sentence in _describe_unseen(rows, unseen):
            error.add_note(sentence)
        raise
    warn_of_unseen(rows, unseen)
    return predictor


def warn_of_unseen(rows: Rows, unseen: np.ndarray) -> None:
    effect = "The predictor gets it unchanged, but it tells nothing about the other features."
    warn_of(f"{sentence} {effect}" for sentence in _describe_unseen(rows, unseen))


def far_outside(rows: Rows, training: Training | None) -> list[str]:
    """A caution for each column with a number more than a range's width outside that range."""
    if training is None:
        return []
    low, high = np.fmin.reduce(training.matrix), np.fmax.reduce(training.matrix)
    far = np.abs(rows.matrix - (low + high) / 2) > 1.5 * (high - low)
    far &= (high > low) & [not column.has_levels for column in rows.schema.columns]
    return [
        f"Column {rows.schema.names[j]!r} lies far outside its training range in "
        f"{_name_rows(rows, far[:, j])}, so the feature model guesses what follows from it."
        for j in np.flatnonzero(far.any(axis=0))
    ]


def _describe_unseen(rows: Rows, unseen: np.ndarray) -> list[str]:
    sentences = []
    for j in np.flatnonzero(unseen.any(axis=0)):
        name = rows.schema.names[j]
        values = listing(rows.frame[name][unseen[:, j]].drop_duplicates().tolist())
        sentences.append(
            f"Column {name!r} holds {values}, which the training data never did, in "
            f"{_name_rows(rows, unseen[:, j])}."
        )
    return sentences


def _name_rows(rows: Rows, which: np.ndarray) -> str:
    names = rows.frame.index[which].unique().tolist()
    return f"{'rows' if len(names) > 1 else 'row'} {listing(names, most=3)}"
