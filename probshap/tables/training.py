"""The rows that a feature model is fitted to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from probshap.tables.columns import Column
from probshap.tables.containers import Container, as_frame
from probshap.tables.schema import Schema


@dataclass(frozen=True)
class Training:
    """A training table: encoded rows, and positive weights whose mean is 1.

    Rows are sorted, so that no fit depends on their order. Shuffle before splitting them.
    """

    schema: Schema
    matrix: np.ndarray
    weights: np.ndarray

    @classmethod
    def read(cls, table: Any, weights: Any = None, argument: str = "X") -> "Training":
        frame = as_frame(table, argument)
        columns = (Column.describe(name, cells) for name, cells in frame.items())
        schema = Schema.of(columns, Container.of(table))
        matrix, weights = schema.encode(frame), _read_weights(weights, frame)
        order = np.lexsort((weights, *matrix.T[::-1]))
        return cls(schema, matrix, weights).take(order[weights[order] > 0])

    def __len__(self) -> int:
        return len(self.matrix)

    def take(self, rows: np.ndarray) -> "Training":
        """Some of the rows."""
        weights = self.weights[rows]
        return Training(self.schema, self.matrix[rows], weights / weights.mean())

    @property
    def effective_size(self) -> float:
        """Kish's effective number of rows: weights are sampling weights, not counts."""
        return float(self.weights.sum() ** 2 / np.square(self.weights).sum())

    @cached_property
    def constants(self) -> dict[int, float]:
        """The columns that never vary, and their values."""
        first = self.matrix[0]
        return {int(j): first[j] for j in np.flatnonzero((self.matrix == first).all(axis=0))}

    def unseen(self, matrix: np.ndarray) -> np.ndarray:
        """Which cells are a category, or a blank, that their column never held in training."""
        unseen = np.isnan(matrix) & ~self.has_missing
        for j, seen in self._seen_codes.items():
            unseen[:, j] |= ~np.isin(matrix[:, j], seen) & ~np.isnan(matrix[:, j])
        return unseen

    @cached_property
    def has_missing(self) -> np.ndarray:
        return np.isnan(self.matrix).any(axis=0)

    @cached_property
    def _seen_codes(self) -> dict[int, np.ndarray]:
        columns = enumerate(self.schema.columns)
        return {j: np.unique(self.matrix[:, j]) for j, column in columns if column.has_levels}


def _read_weights(weights: Any, frame: pd.DataFrame) -> np.ndarray:
    if weights is None:
        return np.ones(len(frame))
    values = np.asarray(weights, dtype=np.float64)
    if values.shape != (len(frame),):
        raise ValueError(
            f"`weights` has shape {values.shape}; pass one for each of the {len(frame)} rows."
        )
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise ValueError("`weights` must be finite, not negative, and not all zero.")
    return values
