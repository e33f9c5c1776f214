"""Averages of the values over rows: importances, and contrasts between groups."""

from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.common.checks import require_flag, require_share, shown
from probshap.results import tables
from probshap.results.intervals import PosteriorValues
from probshap.results.sampling import Groups, PerRow, Sampling, read_groups, read_sampling

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation

_NEAR_ZERO = 4
"""Beyond this many numerical errors from zero, noise does not bias an absolute value."""


def average(
    result: "Explanation", sampling: Sampling, absolute: bool = True, draws: bool = True
) -> PosteriorValues:
    """Each player's mean absolute value, or its mean, over the rows that have it.

    With `draws=False` only the posterior means are read, which is quick and nearly the same.
    """
    cells = tables.cells(result) if draws else replace(tables.cells(result), draws=None)
    return weighted_mean(cells, tables.cell_mask(result), sampling, absolute)


def sizes(result: "Explanation", draws: bool = True) -> np.ndarray:
    """The importances alone, with equal weights."""
    return average(result, read_sampling(result, population=False), draws=draws).mean


def weighted_mean(
    cells: PosteriorValues, mask: np.ndarray | bool, sampling: Sampling, absolute: bool
) -> PosteriorValues:
    """From (rows, ...) to the mean over the rows where `mask` holds, taken within each draw."""
    shares = _shares(cells, mask, sampling)
    bias = _noise_bias(cells, mask) if absolute else np.zeros_like(cells.mean)
    each, draws = np.abs(cells.mean - bias) if absolute else cells.mean, None
    if cells.draws is not None:
        draws = np.zeros((len(cells.draws), *cells.mean.shape[1:]))
        for rows, block in tables.blocks(cells.draws):
            used: slice | np.ndarray = rows
            counted = sampling.weights[rows] > 0
            if not counted.all():
                block, used = block.compress(counted, axis=1), np.flatnonzero(counted) + rows.start
            if absolute:
                block = block - bias[used]
                each[used] = np.abs(block, out=block).mean(axis=0)
            draws += np.einsum("dr...,r...->d...", block, shares[used])
    mean = (shares * each).sum(axis=0)
    # Rows share their random numbers, so their errors need not average out.
    error = (shares * cells.error).sum(axis=0)
    found = PosteriorValues(mean, draws, error, floor=0 if absolute else -np.inf)
    if not sampling.population:
        return found
    influence, clusters = _jackknife(each - mean, shares, sampling.clusters)
    return replace(found, influence=influence, clusters=clusters)


def _shares(cells: PosteriorValues, mask: np.ndarray | bool, sampling: Sampling) -> np.ndarray:
    """Each value's weight in its column's mean."""
    shape = cells.mean.shape
    weights = np.broadcast_to(sampling.weights.reshape(-1, *[1] * (len(shape) - 1)) * mask, shape)
    total = weights.sum(axis=0)
    return weights / np.where(total > 0, total, 1)


def _noise_bias(cells: PosteriorValues, mask: np.ndarray | bool) -> np.ndarray:
    """The bias correction for each value, so that numerical noise does not inflate its size.

    Noise adds its variance to the mean square. So each column's values near zero are shrunk by one
    factor, until their mean square is what it would be without noise.
    """
    near = (np.abs(cells.mean) < _NEAR_ZERO * cells.error) & mask
    seen, noise = (np.square(array * near).sum(axis=0) for array in (cells.mean, cells.error))
    factor = np.sqrt(np.maximum(seen - noise, 0) / np.where(seen > 0, seen, 1))
    return (1 - factor) * cells.mean * near


def _jackknife(
    residuals: np.ndarray, shares: np.ndarray, clusters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The leave-one-cluster-out jackknife of a weighted mean, scaled to give its variance.

    Also the number of clusters. With only one, the terms are NaN.
    """
    moved, weight = (_sum_by(array, clusters) for array in (shares * residuals, shares))
    count = np.count_nonzero(weight, axis=0)
    scale = np.sqrt(np.where(count > 1, (count - 1) / np.maximum(count, 1), np.nan))
    return scale * moved / np.maximum(1 - weight, 1e-12), count


def _sum_by(array: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = [np.bincount(groups, column) for column in array.reshape(len(array), -1).T]
    return np.stack(sums, axis=-1).reshape(-1, *array.shape[1:])


def means_by_group(
    cells: PosteriorValues, groups: np.ndarray, sampling: Sampling, absolute: bool = False
) -> PosteriorValues:
    """From (rows, k) to (groups, k). Groups count from 0, and a row in group -1 is left out."""
    means = []
    for group in range(groups.max() + 1):
        rows = np.flatnonzero(groups == group)
        draws = None if cells.draws is None else cells.draws[:, rows]
        part = sampling.take(rows)
        found = weighted_mean(
            PosteriorValues(cells.mean[rows], draws, cells.error[rows]), True, part, absolute
        )
        if found.influence is not None:
            absent = sampling.clusters.max() - part.clusters.max()
            found = replace(found, influence=np.pad(found.influence, [(0, absent), (0, 0)]))
        means.append(found)
    return PosteriorValues.stack(means)


def importance(
    result: "Explanation",
    prob: float = 0.95,
    *,
    by: PerRow | None = None,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
) -> pd.DataFrame:
    """As `summary`, for each player's mean absolute value over the rows, largest first.

    The mean is taken within each draw, and corrected for the upward bias of numerical noise.

    Parameters
    ----------
    by
        Groups, each of which gets its own lines under the level `group`. Like `weights` and
        `clusters`, it is a column's name, a Series (matched by label) or a value for each row.
    weights
        Survey weights: how many of the population each row stands for.
    clusters
        Labels of the units that were sampled, such as households. By default, `owners`.
    population
        Whether the rows are a sample, so that `sd` and the bounds allow for how other rows
        would differ. With False, or with one row, these rows are all that there is.
    """
    sampling = read_sampling(result, weights, clusters, population)
    require_share("prob", prob)
    if by is None:
        return ranked(result, average(result, sampling), prob)
    groups = read_groups(result, by)
    each = {
        groups.labels[k]: ranked(result, average(result, group), prob)
        for k, group in groups.samplings(sampling).items()
    }
    return tables.stacked(each, "group")


def contrast(
    result: "Explanation",
    by: PerRow,
    a: Hashable,
    b: Hashable,
    *,
    absolute: bool = False,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
    prob: float = 0.95,
) -> pd.DataFrame:
    """For each player, its mean value in group `a` less that in group `b`, largest first.

    The means add up to the gap in mean prediction between the groups. With `absolute`, they
    are differences in importance. The table and the other arguments are as in `importance`.
    """
    sampling = read_sampling(result, weights, clusters, population)
    sides = two_groups(read_groups(result, by), a, b, sampling)
    return ranked(result, gap(result, sides, absolute), require_share("prob", prob))


def two_groups(
    groups: Groups, a: Hashable, b: Hashable, sampling: Sampling
) -> tuple[Sampling, Sampling]:
    """The sampling of group `a`, and that of `b`."""
    first, second = groups.rows(a, "a"), groups.rows(b, "b")
    if np.array_equal(first, second):
        raise ValueError(f"`a` and `b` are both {shown(a)}; name two different groups.")
    for label, rows in ((a, first), (b, second)):
        if not sampling.weights[rows].any():
            raise ValueError(f"`weights` are zero for all rows of the group {shown(label)}.")
    return sampling.only(first), sampling.only(second)


def gap(result: "Explanation", sides: tuple[Sampling, Sampling], absolute: bool) -> PosteriorValues:
    """Each player's mean in one group minus that in another."""
    # Signed values count where a sequence lacks the player too, so that the means add up.
    cells = tables.cells(result)
    mask = tables.cell_mask(result) if require_flag("absolute", absolute) else True
    first, second = (weighted_mean(cells, mask, side, absolute) for side in sides)
    weights = _shares(cells, mask, sides[0]) - _shares(cells, mask, sides[1])
    if absolute:
        weights = weights * np.sign(cells.mean)
    return replace(first - second, error=_gap_error(cells, weights, sides[0].population))


def prediction_gap(result: "Explanation", sides: tuple[Sampling, Sampling]) -> PosteriorValues:
    """The mean prediction of one output in one group minus that in another."""
    draws, base = result.draw_array, result.base_draw_array
    if draws is not None and base is not None:
        sums = tables.by_rows(lambda _, block: block.sum(axis=2).T, draws).T
        draws = (sums + base)[..., None]
    predictions = PosteriorValues(result.predictions[:, None], draws, np.zeros((len(result), 1)))
    first, second = (weighted_mean(predictions, True, side, absolute=False) for side in sides)
    return first - second


def _gap_error(cells: PosteriorValues, weights: np.ndarray, population: bool) -> np.ndarray:
    """The numerical error of a weighted sum of values in which shared errors partly cancel.

    It is the worst of four cases: the error is the same in all rows; it is proportional to the
    feature's own values; it is proportional to any feature's values; or it is independent between
    rows. The variance over a population's rows already includes the last.
    """
    used = weights != 0
    size, noise = (np.square(array * used).sum(axis=0) for array in (cells.mean, cells.error))
    patterns = cells.mean / np.sqrt(np.where(size > 0, size, np.inf))
    projections = np.einsum("rj...,rk...->jk...", weights, patterns, optimize=True)
    cases = [
        (weights * cells.error).sum(axis=0),
        np.sqrt(noise) * np.einsum("jj...->j...", projections),
        np.sqrt(noise * np.square(projections).mean(axis=1)),
    ]
    if not population:
        cases.append(np.sqrt(np.square(weights * cells.error).sum(axis=0)))
    return np.abs(cases).max(axis=0)


def ranked(result: "Explanation", means: PosteriorValues, prob: float) -> pd.DataFrame:
    """A table of one average for each player, largest first."""
    table = tables.table(means.columns(prob), result, "feature")
    return table.sort_values("mean", key=abs, ascending=False, kind="stable")
