"""How much of each causal value rests on parent combinations that the data never held."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from probshap.engine import Effort, Job, RowSet
from probshap.engine.plan import Plan
from probshap.families import Step
from probshap.games import SampledGame
from probshap.games.metering import available_cores
from probshap.predictors import Predictor
from probshap.tables import Training

_MOST_ROWS = 32
_MOST_TRAINING_ROWS = 2000
_MOST_STEPS = 8
_MOST_COALITIONS = 128
_SAMPLES = 16


def extrapolation(job: Job, rows: RowSet, effort: Effort, training: Training) -> np.ndarray:
    """For each player, the share of its weight that lies on samples outside the data.

    It is a mean over up to 32 evenly spaced rows, from a few samples of each coalition. With the
    `effort` of the call that explained them, nothing is compiled again.
    """
    picked = _evenly(len(rows), _MOST_ROWS)
    some = RowSet(rows.matrix[picked], rows.live[picked], rows.unseen[picked])
    shares, region = np.zeros(len(job.membership)), _Region(training)
    for pattern, index in some.by_pattern():
        plans = job.plans(pattern, (effort,))
        chances = np.array([job.cases[i].probability for i in plans])
        for (i, plan), chance in zip(plans.items(), chances / chances.sum(), strict=True):
            game = job.cases[i].game
            assert isinstance(game, SampledGame)
            own = _shares(game, job.predictor, plan, some.matrix[index], region)
            shares += chance * own * len(index) / len(picked)
    return shares[job.order]


def _shares(
    game: SampledGame, predictor: Predictor, plan: Plan, rows: np.ndarray, region: "_Region"
) -> np.ndarray:
    steps: Sequence[Step] = [step for step in getattr(game.source, "steps", ()) if step.parents]
    weights = np.abs(plan.design.weights)
    if not steps or not len(plan.request):
        return np.zeros(len(weights))
    kept = _evenly(weights.shape[1] - 1, _MOST_COALITIONS)
    request = plan.request.take(kept)
    samples = np.moveaxis(game.peek(predictor, rows, request, _SAMPLES), 1, -1)
    outside = np.zeros(samples.shape[:2])
    for i in _evenly(len(steps), _MOST_STEPS):
        drawn = (~request.present[:, steps[i].columns]).any(axis=1)
        share = region.misses(samples[:, drawn], steps[i].parents).mean(axis=2)
        outside[:, drawn] = np.maximum(outside[:, drawn], share)
    total = weights[:, [*kept, -1]].sum(axis=1)
    return weights[:, kept] @ outside.mean(axis=0) / np.where(total > 0, total, 1)


class _Region:
    """Within twice the distance at which 99% of the training rows have a neighbour."""

    def __init__(self, training: Training) -> None:
        spread = np.nanstd(training.matrix, axis=0)
        levelled = [column.kind == "categorical" for column in training.schema.columns]
        self.centre = np.nanmean(training.matrix, axis=0)
        self.spread = np.where(levelled | (spread == 0), 1, spread)
        matrix = np.random.default_rng(0).permutation(training.matrix)[:_MOST_TRAINING_ROWS]
        self.points = self._standardise(matrix)
        self.trees: dict[tuple[int, ...], tuple[KDTree, float]] = {}

    def misses(self, samples: np.ndarray, columns: tuple[int, ...]) -> np.ndarray:
        """Whether samples (..., all columns) lie outside it in these columns."""
        if columns not in self.trees:
            tree = KDTree(self.points[:, columns])
            nearest = tree.query(tree.data, k=2)[0][:, 1]
            self.trees[columns] = tree, max(2 * float(np.quantile(nearest, 0.99)), 0.1)
        tree, reach = self.trees[columns]
        points = self._standardise(samples)[..., columns]
        # A neighbour that is nearly the nearest settles most samples, at a fraction of the cost.
        rough = tree.query(points, eps=3, distance_upper_bound=reach, workers=available_cores())[0]
        far = np.isinf(rough)
        exact = tree.query(points[far], distance_upper_bound=reach, workers=available_cores())[0]
        far[far.copy()] = np.isinf(exact)
        return far

    def _standardise(self, matrix: np.ndarray) -> np.ndarray:
        """A missing cell stands apart from all values."""
        return np.nan_to_num((matrix - self.centre) / self.spread, nan=-10)


def _evenly(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced indices."""
    return np.unique(np.linspace(0, count - 1, most).astype(int))
