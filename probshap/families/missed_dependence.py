"""Measure the dependence that a feature model misses, with a random forest as a second opinion."""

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
    """What the model's mean leaves of the held-out cells, and of a forest's predictions of them.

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
        inputs = [
            np.column_stack([_input(whole, fitted, own, k, j) for k in given])
            for own in (fitted, rows)
        ]
        forest.fit(inputs[0], outputs(fitted[:, j]))
        predictions = forest.predict(inputs[1])
    return np.stack([outputs(rows[:, j]) - left, predictions - right])


def missed_share(residuals: np.ndarray) -> tuple[float, float]:
    """The share of the variance that the forest adds, and its z statistic."""
    left, added = residuals - residuals.mean(axis=1, keepdims=True)
    products = (left * added).sum(axis=1)
    if (mean := products.mean()) <= 1e-12:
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

    def plain(own: np.ndarray) -> np.ndarray:
        if training.schema.columns[j].kind == "categorical":
            return 1.0 * (np.nan_to_num(own, nan=np.inf)[..., None] == common)
        known = np.isfinite(values)
        rank = np.nan_to_num(np.interp(own, values[known], ranks[known]), nan=0.5)
        return np.stack([rank, np.isnan(own) / 2], axis=-1)

    spread = np.sqrt(plain(cells).var(axis=0).sum()) or 1.0
    return lambda own: plain(own) / spread


def _input(whole: Training, fitted: np.ndarray, rows: np.ndarray, k: int, j: int) -> np.ndarray:
    """A category's levels are sorted by the outcome's mean, so that a few splits can use them."""
    column = whole.schema.columns[k]
    if column.kind != "categorical":
        return (rows[:, k] - np.nanmedian(whole.matrix[:, k])) / (
            np.nanstd(whole.matrix[:, k]) or 1
        )
    count = len(column.levels)
    known, new = (np.fmin(own[:, k], count).astype(int) for own in (fitted, rows))
    outcome = _outputs(whole, j)(fitted[:, j])[:, 0]
    sums = np.bincount(known, outcome - outcome.mean(), count + 1)
    return (sums / (np.bincount(known, minlength=count + 1) + 5))[new]
