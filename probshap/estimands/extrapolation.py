"""How much of each causal value rests on parent combinations that the data never held."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from probshap.engine import Effort, Job, Plan, RowSet
from probshap.engine.games import SampledGame
from probshap.families import Step
from probshap.tables import Training

_FEWEST_ROWS, _MOST_ROWS = 8, 32
_MOST_TRAINING_ROWS = 2000
_MOST_STEPS = 8
_MOST_COALITIONS = 128
_MOST_SAMPLES = 16
_FEWEST_LOOKUPS = 1024
_PREDICTIONS_PER_LOOKUP = 1000


def extrapolation(
    job: Job, rows: RowSet, effort: Effort, steps: Sequence[Sequence[Step]], region: "Region"
) -> np.ndarray:
    """For each player, the share of its weight that lies on samples outside the data.

    It is a mean over some evenly spaced rows, from a few samples of each coalition, which take a
    small share of the call's time. `steps` has each case's components. With the `effort` of the
    call that explained the rows, nothing is compiled again.
    """
    shares = np.zeros(job.estimand.players)
    steps = [[step for step in case if step.parents] for case in steps]
    if not any(steps):
        return shares
    pattern, _ = next(rows.by_pattern())
    plans = job.plans(pattern, (effort,))
    predictions = len(rows) * job.predictions(pattern, (effort,))[0]
    lookups = max(predictions / _PREDICTIONS_PER_LOOKUP, _FEWEST_LOOKUPS)
    coalitions = min(max(len(plan.coalitions) for plan in plans.values()), _MOST_COALITIONS)
    lookups /= coalitions * sum(min(len(steps[i]), _MOST_STEPS) for i in plans) or 1
    picked = _evenly(len(rows), int(np.clip(lookups, _FEWEST_ROWS, _MOST_ROWS)))
    samples = int(np.clip(lookups / len(picked), 1, _MOST_SAMPLES))

    some = RowSet(rows.matrix[picked], rows.live[picked], rows.unseen[picked])
    for pattern, index in some.by_pattern():
        plans = job.plans(pattern, (effort,))
        chances = np.array([job.cases[i].probability for i in plans])
        for (i, plan), chance in zip(plans.items(), chances / chances.sum(), strict=True):
            if steps[i] and len(plan.coalitions) > 1:
                found = _shares(plan, steps[i], some.matrix[index], samples, region, job.few_rows)
                shares += chance * found[: len(shares)] * len(index) / len(picked)
    return shares


def _shares(
    plan: Plan, steps: Sequence[Step], rows: np.ndarray, count: int, region: "Region", few: bool
) -> np.ndarray:
    assert isinstance(plan.game, SampledGame)
    kept, (empty, *others) = (
        _evenly(len(plan.coalitions) - 1, _MOST_COALITIONS),
        plan.centre.requests,
    )
    arrays = {
        name: np.concatenate([getattr(request, name) for request in (empty, *others)])[kept]
        for name in ("present", "shown", "streams")
    }
    samples = plan.game.peek(rows, replace(empty, few_rows=few, **arrays), count)
    # Rows share their random numbers, so each looks at other samples.
    taken = (np.arange(len(rows))[:, None] * count + np.arange(count)) % samples.shape[2]
    samples = np.take_along_axis(samples, taken[:, None, :, None], axis=2)
    outside = np.zeros(samples.shape[:2])
    for i in _evenly(len(steps), _MOST_STEPS):
        drawn = (~arrays["shown"][:, steps[i].columns]).any(axis=1)
        share = region.is_outside(samples[:, drawn], steps[i].parents).mean(axis=2)
        outside[:, drawn] = np.maximum(outside[:, drawn], share)
    listed = plan.coalition_weights
    weights: Any = (plan.centre.weights if listed is None else listed)[:, kept]
    weights = np.abs(weights.toarray() if sparse.issparse(weights) else weights)
    total = weights.sum(axis=1) + np.abs(plan.centre.on_prediction)
    return weights @ outside.mean(axis=0) / np.where(total > 0, total, 1)


class Region:
    """The region that the training data support.

    It holds the points near a training row: within twice the distance at which 99% of the distinct
    rows have a neighbour.
    """

    def __init__(self, training: Training) -> None:
        spread = np.nanstd(training.matrix, axis=0)
        is_category = [column.kind == "categorical" for column in training.schema.columns]
        self.centre = np.nanmean(training.matrix, axis=0)
        self.spread = np.where(is_category | (spread == 0), 1, spread)
        rng = np.random.default_rng(0)
        some = rng.permutation(len(training))[: 4 * _MOST_TRAINING_ROWS]
        # Duplicates are dropped, since distances of zero would shrink the region to the rows.
        distinct = np.unique(self._standardise(training.matrix[some]), axis=0)
        self.points = rng.permutation(distinct)[:_MOST_TRAINING_ROWS]
        self.trees: dict[tuple[int, ...], tuple[KDTree, float]] = {}

    def is_outside(self, samples: np.ndarray, columns: tuple[int, ...]) -> np.ndarray:
        """Whether samples (..., all columns) lie outside it in these columns."""
        if columns not in self.trees:
            tree = KDTree(self.points[:, columns])
            nearest = tree.query(tree.data, k=2)[0][:, 1] if tree.n > 1 else np.zeros(1)
            self.trees[columns] = tree, max(2 * float(np.quantile(nearest, 0.99)), 0.1)
        tree, reach = self.trees[columns]
        points = self._standardise(samples)[..., columns]
        # An approximate search settles most samples, at a fraction of the cost.
        rough = tree.query(points, eps=3, distance_upper_bound=reach)[0]
        far = np.isinf(rough)
        exact = tree.query(points[far], distance_upper_bound=reach)[0]
        far[far.copy()] = np.isinf(exact)
        return far

    def _standardise(self, matrix: np.ndarray) -> np.ndarray:
        """Standardised cells, with a missing cell far from all values."""
        return np.nan_to_num((matrix - self.centre) / self.spread, nan=-10)


def _evenly(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced indices."""
    return np.unique(np.linspace(0, count - 1, most).astype(int))
