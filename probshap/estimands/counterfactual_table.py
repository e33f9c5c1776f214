"""Sum up counterfactual samples as one typical row: medians of numbers, and likeliest levels."""

import numpy as np
import pandas as pd

from probshap.engine import Effort, Job, Plan, RowSet
from probshap.engine.games.counterfactual import CounterfactualGame
from probshap.programs.structural.base import differs
from probshap.tables import Column, Rows

_NUMBERS_AT_ONCE = 2**22
_MOST_ROWS = 256


def typical_table(job: Job, rows: RowSet, effort: Effort, factual: Rows) -> pd.DataFrame:
    """The factual table, with a typical counterfactual value in each cell that moves."""
    matrix = np.hsplit(rows.matrix, 2)[1].copy()
    for pattern, index in rows.by_pattern():
        plans = job.plans(pattern, (effort,))
        if not pattern.live[0]:
            continue
        per_row = job.predictions(pattern, (effort,))[0] * matrix.shape[1]
        size = int(np.clip(_NUMBERS_AT_ONCE // per_row, 1, _MOST_ROWS))
        size = 1 << (size - 1).bit_length()  # Tiles of rows are powers of two.
        for start in range(0, len(index), size):
            some = index[start : start + size]
            each = [
                _weighted_samples(plan, job.cases[i].probability, rows.matrix[some])
                for i, plan in plans.items()
            ]
            for j in set().union(*(samples for samples, _, _ in each)):
                cells = matrix[some, j, None]
                parts = [found.get(j, cells.repeat(count, axis=1)) for found, count, _ in each]
                weights = np.repeat([w for *_, w in each], [count for _, count, _ in each])
                matrix[some, j] = _typical(factual.schema.columns[j], np.hstack(parts), weights)
    return _decoded(matrix, factual)


def _weighted_samples(
    plan: Plan, probability: float, rows: np.ndarray
) -> tuple[dict[int, np.ndarray], int, float]:
    """Each movable column's samples (rows, samples), their number, and the weight of one."""
    assert isinstance(plan.game, CounterfactualGame)
    movable, samples = plan.game.equations.movable, plan.game.samples(rows, plan.centre.requests[0])
    count = samples.shape[2] * samples.shape[3]
    by_column = samples.reshape(*samples.shape[:2], count).swapaxes(0, 1)
    found = dict(zip(np.flatnonzero(movable).tolist(), by_column, strict=True))
    return found, count, probability / count


def _typical(column: Column, samples: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row its likeliest level or its median. A number is missing if it mostly is."""
    if column.has_levels:
        count = len(column.levels) + 1
        codes = np.where(np.isnan(samples), count - 1, samples).astype(int)
        cells = codes + count * np.arange(len(codes))[:, None]
        totals = np.bincount(cells.ravel(), np.tile(weights, len(codes)), count * len(codes))
        likeliest = totals.reshape(-1, count).argmax(axis=1)
        return np.where(likeliest == count - 1, np.nan, likeliest)
    known = ~np.isnan(samples) @ weights
    if np.ptp(weights) == 0:
        ordered, below = np.sort(samples, axis=1), np.cumsum(weights)
    else:
        order = np.argsort(samples, axis=1)
        ordered, below = np.take_along_axis(samples, order, 1), np.cumsum(weights[order], axis=1)
    middle = ordered[np.arange(len(samples)), (below < known[:, None] / 2 - 1e-12).sum(axis=1)]
    return np.where(known < weights.sum() / 2, np.nan, middle)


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
