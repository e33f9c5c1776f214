"""How close estimates and their intervals come to a world's true values."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri


class Score(NamedTuple):
    """All but `coverage` and `cells` are relative to the root mean square of the true values.

    Attributes
    ----------
    error
        The root mean square error.
    coverage
        The share of intervals that hold the true value.
    interval_score
        The mean width, plus `2 / (1 - prob)` times the distance by which an interval misses
        (Gneiting and Raftery 2007). Less is better.
    width
        The mean width.
    truth_error
        The root mean square of the truth's own standard errors, which `error` includes.
    cells
        The number of cells scored.
    """

    error: float
    coverage: float
    interval_score: float
    width: float
    truth_error: float
    cells: int


def score(
    values: Any,
    lower: Any,
    upper: Any,
    truth: pd.DataFrame,
    errors: pd.DataFrame,
    prob: float = 0.95,
) -> Score:
    """Score `values` and their `prob` intervals against what `World.truth` returned.

    DataFrames are matched by column name, and arrays by position. Without intervals, pass None for
    both bounds. Cells that are zero in the truth, the values and the bounds are left out, since
    the graph alone gives them. Each side of an interval is widened in quadrature by the truth's
    own error before it is judged.
    """

    def cells(table: Any) -> np.ndarray:
        table = table[truth.columns] if isinstance(table, pd.DataFrame) else table
        return np.broadcast_to(np.asarray(table, dtype=float), truth.shape).ravel()

    table = np.stack([cells(each) for each in (truth, values, lower, upper, errors)])
    zero = ~(np.abs(table) > 1e-9 * np.abs(table[0]).max()).any(axis=0) & ~np.isnan(table[1])
    true, value, low, high, error = table[:, ~zero]
    scale, allowance = _rms(true), ndtri((1 + prob) / 2) * error
    centre = np.clip(value, low, high)
    first = centre - np.hypot(centre - low, allowance)
    last = centre + np.hypot(high - centre, allowance)
    miss = np.maximum(np.maximum(first - true, true - last), 0)
    return Score(
        error=_rms(value - true) / scale,
        coverage=float(1 - np.sign(miss).mean()),
        interval_score=float(np.mean(last - first + 2 / (1 - prob) * miss) / scale),
        width=float(np.mean(high - low) / scale),
        truth_error=_rms(error) / scale,
        cells=len(true),
    )


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
