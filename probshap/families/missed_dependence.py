"""Measure the dependence that a feature model misses, by comparison with a random forest."""

from collections.abc import Callable

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from probshap.families.base import FeatureModel
from probshap.tables import Training

_MOST_ROWS = 3000
_MOST_LEVELS = 6


def forest_residuals(
    whole: Training,
    model: FeatureModel,
    rows: np.ndarray,
    j: int,
    samples: np.ndarray,
    given: list[int],
    seed: int,
) -> np.ndarray:
    """The held-out cells, and a forest's predictions of them, each less the model's mean.

    Returns (2, rows, outputs). The two use different samples, so that they share no noise.
    """
    assert model.training is not None
    outputs = _outputs(whole, j)
    left, right = (outputs(half).mean(axis=1) for half in np.split(samples, 2, axis=1))
    predictions = right
    if given:
        fitted = np.random.default_rng(seed).permutation(model.training.matrix)[:_MOST_ROWS]
        forest = RandomForestRegressor(
            24, min_samples_leaf=8, max_features=0.4, max_samples=0.6, random_state=seed
        )
        targets, both = outputs(fitted[:, j]), np.vstack([fitted, rows])
        inputs = np.column_stack([_input(whole, k, both[:, k], targets[:, 0]) for k in given])
        predictions = forest.fit(inputs[: len(fitted)], targets).predict(inputs[len(fitted) :])
    return np.stack([outputs(rows[:, j]) - left, predictions - right])


def missed_share(residuals: np.ndarray) -> tuple[float, float]:
    """The share of the variance that the forest adds, and its z statistic."""
    left, added = residuals - residuals.mean(axis=1, keepdims=True)
    products = (left * added).sum(axis=1)
    mean = products.mean()
    if mean <= 1e-12:
        return 0.0, 0.0
    share = mean**2 / np.square(added).sum(axis=1).mean()
    return float(share), float(mean / (products.std() + 1e-300) * np.sqrt(len(products)))


def _outputs(training: Training, j: int) -> Callable[[np.ndarray], np.ndarray]:
    """A function from cells to numbers whose variances add up to 1.

    They are indicators of the commonest levels, or else ranks and an indicator of missing cells.
    """
    cells = training.matrix[:, j]
    values, counts = np.unique(np.nan_to_num(cells, nan=np.inf), return_counts=True)
    common = values[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]
    ranks = (np.cumsum(counts) - counts / 2) / len(cells)

    def plain(sampled: np.ndarray) -> np.ndarray:
        if training.schema.columns[j].kind == "categorical":
            return 1.0 * (np.nan_to_num(sampled, nan=np.inf)[..., None] == common)
        known = np.isfinite(values)
        rank = np.nan_to_num(np.interp(sampled, values[known], ranks[known]), nan=0.5)
        return np.stack([rank, np.isnan(sampled) / 2], axis=-1)

    spread = np.sqrt(plain(cells).var(axis=0).sum()) or 1.0
    return lambda sampled: plain(sampled) / spread


def _input(training: Training, k: int, cells: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Cells of column `k` as numbers for the forest. `target` belongs to the first of them.

    A category's levels are replaced by the target's shrunken mean, so that few splits can use them.
    """
    column, values = training.schema.columns[k], training.matrix[:, k]
    if column.kind != "categorical":
        return (cells - np.nanmedian(values)) / (np.nanstd(values) or 1)
    count = len(column.levels)
    codes = np.fmin(cells, count).astype(int)
    sums = np.bincount(codes[: len(target)], target - target.mean(), count + 1)
    return (sums / (np.bincount(codes[: len(target)], minlength=count + 1) + 5))[codes]
