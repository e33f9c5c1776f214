"""Summarise each row's counterfactual samples as one typical row."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from probshap.engine import Effort, Job, Plan, RowSet
from probshap.engine.games.allocation import floor_power
from probshap.engine.games.counterfactual import CounterfactualGame
from probshap.programs.structural.base import differs
from probshap.tables import Column, Rows, Training

_NUMBERS_AT_ONCE = 2**23


class _Samples(NamedTuple):
    """One case's samples (rows, samples) of each movable column, and the weight of each sample."""

    columns: dict[int, np.ndarray]
    weights: np.ndarray

    @classmethod
    def of(cls, plan: Plan, probability: float, rows: np.ndarray) -> "_Samples":
        assert isinstance(plan.game, CounterfactualGame)
        samples = plan.game.samples(rows, plan.centre.requests[0])
        count = samples.shape[2] * samples.shape[3]
        by_column = samples.reshape(*samples.shape[:2], count).swapaxes(0, 1)
        movable = np.flatnonzero(plan.game.equations.movable).tolist()
        return cls(dict(zip(movable, by_column, strict=True)), np.full(count, probability / count))

    def of_column(self, j: int, cells: np.ndarray) -> np.ndarray:
        """A column that cannot move in this case keeps its `cells`."""
        return self.columns.get(j, np.broadcast_to(cells[:, None], (len(cells), len(self.weights))))


def typical_table(
    job: Job, rows: RowSet, effort: Effort, factual: Rows, training: Training | None
) -> pd.DataFrame:
    """The factual table, with a typical counterfactual value in each cell that moves."""
    matrix = np.hsplit(rows.matrix, 2)[1].copy()
    summary = cache(lambda j: _summary(j, factual.schema.columns[j], training))
    for pattern, index in rows.by_pattern():
        if not pattern.live[0]:
            continue
        plans = job.plans(pattern, (effort,))
        per_row = job.predictions(pattern, (effort,))[0] * matrix.shape[1]
        size = min(floor_power(_NUMBERS_AT_ONCE / per_row), job.most_rows)
        for some in np.split(index, range(size, len(index), size)):
            pairs = rows.matrix[some]
            cases = [
                _Samples.of(plan, job.cases[i].probability, pairs) for i, plan in plans.items()
            ]
            weights = np.concatenate([case.weights for case in cases])
            for j in set().union(*(case.columns for case in cases)):
                samples = np.hstack([case.of_column(j, matrix[some, j]) for case in cases])
                matrix[some, j] = summary(j)(samples, weights / weights.sum())
    return _decoded(matrix, factual)


def _summary(
    j: int, column: Column, training: Training | None
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Means keep sums of columns exact, but a flag that is stored as a float must stay a flag."""
    if column.has_levels:
        return _mode
    is_flag = training is not None and pd.Series(training.matrix[:, j]).nunique() <= 2
    return _median if is_flag or column.kind == "integer" else _mean


def _mode(samples: np.ndarray, weights: np.ndarray) -> np.ndarray:
    codes = np.nan_to_num(samples, nan=-1).astype(int) + 1
    count = codes.max() + 1
    cells = codes + count * np.arange(len(codes))[:, None]
    totals = np.bincount(cells.ravel(), np.tile(weights, len(codes)), count * len(codes))
    likeliest = totals.reshape(-1, count).argmax(axis=1)
    return np.where(likeliest == 0, np.nan, likeliest - 1)


def _mean(samples: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean where the cell is not missing, or NaN if it mostly is. Equal samples stay exact."""
    known, least = ~np.isnan(samples) @ weights, np.fmin.reduce(samples, axis=1)
    excess = np.fmax(samples - least[:, None], 0) @ weights
    return np.where(known < 0.5, np.nan, least + excess / np.maximum(known, 0.5))


def _median(samples: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """As `_mean`, for the median."""
    known, order = ~np.isnan(samples) @ weights, np.argsort(samples, axis=1)
    middle = (np.cumsum(weights[order], axis=1) < known[:, None] / 2).sum(axis=1)
    rows = np.arange(len(samples))
    return np.where(known < 0.5, np.nan, samples[rows, order[rows, middle]])


def _decoded(matrix: np.ndarray, factual: Rows) -> pd.DataFrame:
    """Only the columns that differ are decoded, so that the others stay as the user passed them."""
    table, moved = factual.frame.copy(), differs(matrix, factual.matrix)
    for j in np.flatnonzero(moved.any(axis=0)):
        column = factual.schema.columns[j]
        cells, before = column.decode(matrix[:, j]), table[column.name]
        if before.dtype == np.float64 and column.kind == "continuous":
            cells = np.where(moved[:, j], matrix[:, j], before)  # The model may read float32.
        table[column.name] = cells
    return table
