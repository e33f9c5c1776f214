"""Summaries of posterior draws, through arviz."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.checks import require_share

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation

_NUMBERS_AT_ONCE = 2**22


def interval(draws: np.ndarray, prob: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
    """Equal-tailed bounds over the first axis, which allow for the finite number of draws.

    A new draw falls below the k-th of n with chance k / (n + 1), so plain quantiles cover too
    little. Where even the extreme draws do, the bounds are stretched as for normal draws.
    """
    from arviz_stats.base import array_stats
    from scipy import special

    count, tail = len(draws), (1 - require_share("prob", prob)) / 2
    level = ((count + 1) * tail - 1) / (count - 1)
    if level > 1e-9:
        bounds = array_stats.eti(np.asarray(draws), prob=1 - 2 * level, axis=0)
        return bounds[..., 0], bounds[..., 1]
    mean = draws.mean(axis=0)
    half = special.stdtrit(count - 1, 1 - tail) * np.sqrt(1 + 1 / count) * draws.std(0, ddof=1)
    return np.minimum(mean - half, draws.min(axis=0)), np.maximum(mean + half, draws.max(axis=0))


def by_rows(function: Callable[[np.ndarray], np.ndarray], draws: np.ndarray) -> np.ndarray:
    """Apply `function` to (draws, some rows, ...) piece by piece, since draws may be on disk."""
    step = max(_NUMBERS_AT_ONCE * draws.shape[1] // draws.size, 1)
    pieces = (np.asarray(draws[:, i : i + step]) for i in range(0, draws.shape[1], step))
    return np.concatenate([function(piece) for piece in pieces])


def summary(result: "Explanation", prob: float) -> pd.DataFrame:
    require_share("prob", prob)
    bounds = np.full((*result.values.shape, 2), np.nan)
    if result.draw_array is not None:
        bounds = by_rows(lambda draws: np.stack(interval(draws, prob), -1), result.draw_array)
    rows = result.table.index.to_flat_index()
    index = _index(result, row=rows)
    return _table(index, result.values, result.sd, bounds[..., 0], bounds[..., 1], result.mc_error)


def importance(result: "Explanation", prob: float) -> pd.DataFrame:
    require_share("prob", prob)
    mean = np.abs(result.values).mean(axis=0)
    sd = lower = upper = np.full_like(mean, np.nan)
    if result.draw_array is not None:
        sums = by_rows(lambda draws: np.abs(draws).sum(axis=1)[None], result.draw_array)
        draws = sums.sum(axis=0) / len(result)
        mean, sd, (lower, upper) = draws.mean(0), draws.std(0, ddof=1), interval(draws, prob)
    # Rows share their random numbers, so their errors need not average out.
    table = _table(_index(result), mean, sd, lower, upper, result.mc_error.mean(axis=0))
    return table.sort_values("mean", ascending=False, kind="stable")


def _index(result: "Explanation", **leading: pd.Index) -> pd.Index:
    levels = leading | {"feature": pd.Index(result.feature_names, tupleize_cols=False)}
    if len(result.outputs) > 1:
        levels["output"] = pd.Index(result.outputs)
    if len(levels) == 1:
        return levels["feature"].rename("feature")
    return pd.MultiIndex.from_product(levels.values(), names=list(levels))


def _table(index: pd.Index, *arrays: np.ndarray) -> pd.DataFrame:
    names = ("mean", "sd", "lower", "upper", "mc_error")
    return pd.DataFrame({n: a.ravel() for n, a in zip(names, arrays, strict=True)}, index)
