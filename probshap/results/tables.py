"""Summaries of posterior draws, through arviz."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probshap.common.checks import require_share

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation

_NUMBERS_AT_ONCE = 2**20
_ROUNDING = 1e-11
_STANDARD_ERRORS = 3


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
        # Sorting is vectorised, and then leaves the quantiles' own partitioning nothing to do.
        ordered = np.array(np.moveaxis(draws, 0, -1), order="C")
        ordered.sort()
        bounds = array_stats.eti(ordered, prob=1 - 2 * level, axis=-1)
        return bounds[..., 0], bounds[..., 1]
    mean = draws.mean(axis=0)
    half = special.stdtrit(count - 1, 1 - tail) * np.sqrt(1 + 1 / count) * draws.std(0, ddof=1)
    return np.minimum(mean - half, draws.min(axis=0)), np.maximum(mean + half, draws.max(axis=0))


@dataclass(frozen=True)
class Posterior:
    """Some quantities' means, and their draws (first axis) if there are any."""

    mean: np.ndarray
    draws: np.ndarray | None

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Posterior":
        """Apply a function, which must count its axes from the end, to the mean and each draw."""
        return Posterior(function(self.mean), None if self.draws is None else function(self.draws))

    def __getitem__(self, index: Any) -> "Posterior":
        """Index the last axis."""
        return self.map(lambda array: array[..., index])

    def bounds(self, prob: float) -> tuple[np.ndarray, np.ndarray]:
        """The interval; NaN without draws."""
        require_share("prob", prob)
        if self.draws is None:
            return (np.full(np.shape(self.mean), np.nan),) * 2
        return interval(self.draws, prob)

    def columns(self, prob: float) -> dict[str, np.ndarray]:
        lower, upper = self.bounds(prob)
        sd = lower if self.draws is None else self.draws.std(axis=0, ddof=1)
        return {"mean": self.mean, "sd": sd, "lower": lower, "upper": upper}


def blocks(draws: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Slices of rows, each with its (draws, rows, ...), since all draws may not fit in memory."""
    step = max(_NUMBERS_AT_ONCE * draws.shape[1] // draws.size, 1)
    for start in range(0, draws.shape[1], step):
        rows = slice(start, min(start + step, draws.shape[1]))
        yield rows, np.asarray(draws[:, rows])


def by_rows(function: Callable[[np.ndarray], np.ndarray], draws: np.ndarray) -> np.ndarray:
    """Apply `function` to (draws, some rows, ...) block by block."""
    return np.concatenate([function(block) for _, block in blocks(draws)])


def row_mean(result: "Explanation", cells: np.ndarray) -> np.ndarray:
    """From (rows, players, ...) to each player's mean over the rows that have it."""
    return cells.sum(axis=0) / _row_counts(result)


def _row_counts(result: "Explanation") -> np.ndarray:
    counts = np.maximum(result.mask.sum(axis=0), 1)
    return counts[:, None] if len(result.outputs) > 1 else counts


def mean_over_rows(result: "Explanation", absolute: bool) -> Posterior:
    """Each player's mean value, or mean absolute value, taken within each draw."""
    size = np.abs if absolute else np.asarray
    if result.draw_array is None:
        return Posterior(row_mean(result, size(result.values)), None)
    sums = sum(size(block).sum(axis=1) for _, block in blocks(result.draw_array))
    draws = sums / _row_counts(result)
    return Posterior(np.mean(draws, axis=0), np.asarray(draws))


def error_over_rows(result: "Explanation") -> np.ndarray:
    """Each importance's standard error if the rows are a random sample; NaN for one individual."""
    sizes = pd.DataFrame(np.abs(result.values)).where(result.mask)
    by_owner = (sizes - sizes.mean()).groupby(result.owners).sum()
    return by_owner.std().to_numpy() * np.sqrt(len(by_owner)) / _row_counts(result)


def mean_by_group(cells: Posterior, groups: np.ndarray) -> Posterior:
    """From (rows, k) to (groups, k). Groups count from 0, and a row in group -1 is left out."""
    from scipy import sparse

    kept = np.flatnonzero(groups >= 0)
    sizes = np.bincount(groups[kept])
    entries = (1 / sizes[groups[kept]], (groups[kept], kept))
    weights = sparse.csc_array(entries, shape=(len(sizes), len(groups)))
    if cells.draws is None:
        return Posterior(weights @ cells.mean, None)
    sums = np.zeros((len(sizes), cells.draws[:, 0].size))
    for rows, block in blocks(cells.draws):
        sums += weights[:, rows] @ block.swapaxes(0, 1).reshape(block.shape[1], -1)
    draws = sums.reshape(len(sizes), len(cells.draws), -1).swapaxes(0, 1)
    return Posterior(weights @ cells.mean, draws)


def rounding(result: "Explanation") -> np.ndarray:
    """For each row, the size below which a value is zero but for floating-point error."""
    size = np.abs(result.values).sum(axis=1) + np.abs(result.base_values)
    return _ROUNDING * np.expand_dims(size, 1)


def rms(array: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(array))))


def signs(result: "Explanation") -> np.ndarray:
    """Each value's sign, which is 0 where numerical error alone could account for the value."""
    clear = np.abs(result.values) > _STANDARD_ERRORS * result.mc_error + rounding(result)
    return np.sign(result.values) * clear


def bounds(result: "Explanation", prob: float) -> np.ndarray:
    """Each value's interval along a last axis; NaN for a plug-in estimate."""
    require_share("prob", prob)
    if result.draw_array is None:
        return np.full((*result.values.shape, 2), np.nan)
    return by_rows(lambda draws: np.stack(interval(draws, prob), -1), result.draw_array)


def summary(result: "Explanation", prob: float) -> pd.DataFrame:
    lower, upper = np.moveaxis(bounds(result, prob), -1, 0)
    columns = {"mean": result.values, "sd": result.sd, "lower": lower, "upper": upper}
    return table(columns | {"mc_error": result.mc_error}, result, per_row=True)


def importance(result: "Explanation", prob: float) -> pd.DataFrame:
    require_share("prob", prob)
    columns = mean_over_rows(result, absolute=True).columns(prob)
    # Rows share their random numbers, so their errors need not average out.
    whole = table(columns | {"mc_error": row_mean(result, result.mc_error)}, result, per_row=False)
    return whole.sort_values("mean", ascending=False, kind="stable")


def flat_index(labels: Sequence[Hashable] | pd.Index, name: str) -> pd.Index:
    """An index in which a tuple is one label."""
    if isinstance(labels, pd.Index):
        return labels.to_flat_index().rename(name)
    return pd.Index(list(labels), name=name, tupleize_cols=False)


def table(
    columns: dict[Any, Any],
    result: "Explanation",
    per_row: bool,
    features: Sequence[Hashable] | None = None,
) -> pd.DataFrame:
    """Arrays of ([rows,] features[, outputs]) as the columns of one long table."""
    levels = [flat_index(result.table.index, "row")] if per_row else []
    levels.append(flat_index(result.feature_names if features is None else features, "feature"))
    if len(result.outputs) > 1:
        levels.append(flat_index(result.outputs, "output"))
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_product(levels)
    return pd.DataFrame({name: np.ravel(array) for name, array in columns.items()}, index)
