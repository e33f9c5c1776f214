"""The rows that a feature model is fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probshap.common.checks import listing
from probshap.common.types import TableLike
from probshap.tables.clusters import (
    Labels,
    autocorrelated_columns,
    clusters_in_index,
    read_clusters,
)
from probshap.tables.columns import Column
from probshap.tables.containers import Container, as_frame
from probshap.tables.schema import Schema


@dataclass(frozen=True)
class Training:
    """A training table: encoded rows, and positive weights whose mean is 1.

    Rows are sorted, so that no fit depends on their order. Shuffle before splitting them.

    Attributes
    ----------
    clusters
        Each row's cluster, numbered from zero. None if rows are taken as independent.
    cluster_level
        The level of the table's index that marked the clusters, if one did.
    alike
        The columns that are autocorrelated in the user's row order, if the table has no clusters.
    """

    schema: Schema
    matrix: np.ndarray
    weights: np.ndarray
    clusters: np.ndarray | None = None
    cluster_level: int | None = None
    alike: tuple[int, ...] = ()

    @classmethod
    def read(
        cls,
        table: TableLike,
        weights: ArrayLike | None = None,
        argument: str = "X",
        clusters: str | Labels | None = None,
    ) -> "Training":
        frame = as_frame(table, argument)
        columns = (Column.describe(name, cells) for name, cells in frame.items())
        schema = Schema.of(columns, Container.of(table))
        matrix, weights = schema.encode(frame), _read_weights(weights, frame)
        level = clusters_in_index(frame.index, matrix) if clusters is None else None
        labels = clusters if level is None else frame.index.get_level_values(level)
        codes = None if labels is None else read_clusters(labels, frame)
        alike = tuple(autocorrelated_columns(matrix)) if codes is None else ()
        training = cls(schema, matrix, weights, codes, level, alike)
        order = np.lexsort((weights if codes is None else codes, weights, *matrix.T[::-1]))
        return training.take(order[weights[order] > 0])

    def __len__(self) -> int:
        return len(self.matrix)

    def take(self, rows: np.ndarray) -> "Training":
        """A subset of the rows, with the weights rescaled and the clusters renumbered."""
        weights, clusters = self.weights[rows] / self.weights[rows].mean(), self.clusters
        if clusters is not None:
            clusters = np.unique(clusters[rows], return_inverse=True)[1]
        return replace(self, matrix=self.matrix[rows], weights=weights, clusters=clusters)

    @property
    def units(self) -> np.ndarray:
        """Each row's independent unit: its cluster, or else the row itself."""
        return np.arange(len(self)) if self.clusters is None else self.clusters

    @property
    def notes(self) -> dict[str, str | int | None]:
        """How clusters were handled, for a result's settings."""
        if self.clusters is None:
            return {"clusters": None}
        count = f"{self.clusters.max() + 1:,} clusters"
        if self.cluster_level is None:
            return {"clusters": f"{count}, as given"}
        return {"clusters": f"{count}, from the index", "cluster_level": self.cluster_level}

    @property
    def cautions(self) -> list[str]:
        if not self.alike:
            return []
        names = listing(self.schema.names[j] for j in self.alike)
        return [
            f"Neighbouring training rows are alike in {names}, as repeated visits or a time series "
            "are. Intervals take rows as independent, and may be too narrow; say which rows belong "
            "together with `ps.fit(X, clusters=labels)`."
        ]

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size. The weights are sampling weights, not counts."""
        return float(self.weights.sum() ** 2 / np.square(self.weights).sum())

    @cached_property
    def constants(self) -> dict[int, float]:
        """The columns that never vary, and their values."""
        first = self.matrix[0]
        return {int(j): first[j] for j in np.flatnonzero((self.matrix == first).all(axis=0))}

    def unseen(self, matrix: np.ndarray) -> np.ndarray:
        """A mask of the categories and missing cells that their column never held in training."""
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


def _read_weights(weights: ArrayLike | None, frame: pd.DataFrame) -> np.ndarray:
    if weights is None:
        return np.ones(len(frame))
    if isinstance(weights, str):
        raise TypeError(
            f"`weights` must hold a number for each row, not the name {weights!r}. Pass "
            f"`weights=table[{weights!r}]`, and drop that column unless it is a feature."
        )
    values = np.asarray(weights, dtype=np.float64)
    if values.shape != (len(frame),):
        raise ValueError(
            f"`weights` has shape {values.shape}; pass one for each of the {len(frame)} rows."
        )
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise ValueError("`weights` must be finite, not negative, and not all zero.")
    return values
