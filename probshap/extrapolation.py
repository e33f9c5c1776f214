"""How much of each causal value rests on parent combinations that the data never held."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from probshap.engine import Effort, Job, RowSet
from probshap.engine.plan import Plan
from probshap.families import Step
from probshap.games import Meter, SampledGame
from probshap.predictors import Predictor
from probshap.tables import Training

_MOST_ROWS = 32
_MOST_TRAINING_ROWS = 2000
_MOST_STEPS = 8
_SAMPLES_PER_ROW = 2048


def extrapolation(job: Job, rows: RowSet, effort: Effort, training: Training) -> np.ndarray:
    """For each player, the share of its weight that lies on samples outside the data.

    It is a mean over up to 32 evenly spaced rows, from a few samples of each coalition.
    """
    job, shares = replace(job, decompose=False), np.zeros(len(job.membership))
    picked = np.unique(np.linspace(0, len(rows) - 1, _MOST_ROWS).astype(int))
    some = RowSet(rows.matrix[picked], rows.live[picked], rows.unseen[picked])
    for pattern, index in some.by_pattern():
        for i, plan in job.plans(pattern, (effort,)).items():
            case = job.cases[i]
            assert isinstance(case.game, SampledGame)
            own = _shares(case.game, plan, some.matrix[index], training)
            shares += case.probability * own * len(index) / len(picked)
    return shares[job.order]


def _shares(game: SampledGame, plan: Plan, rows: np.ndarray, training: Training) -> np.ndarray:
    steps = [step for step in getattr(game.source, "steps", ()) if step.parents]
    weights = np.abs(plan.design.weights)
    if not steps or not len(plan.request):
        return np.zeros(len(weights))
    steps = [steps[i] for i in np.unique(np.linspace(0, len(steps) - 1, _MOST_STEPS).astype(int))]
    request, schedule = plan.request, plan.request.schedule
    most = max(_SAMPLES_PER_ROW // (schedule.replicates * schedule.block), 128)
    kept = np.unique(np.linspace(0, len(request) - 1, most).astype(int))
    request = replace(request, stop=0 * request.stop + schedule.block, draws=None).take(kept)
    outside = game.evaluate(_Outside(training, steps), rows, request, Meter()).mean[:, :, 0]
    drawn = np.array([(~request.present[:, step.columns]).any(axis=1) for step in steps])
    share = (outside * drawn).max(axis=1).mean(axis=0)
    total = weights[:, [*kept, -1]].sum(axis=1)
    return weights[:, kept] @ share / np.where(total > 0, total, 1)


class _Outside(Predictor):
    """For each step, whether a sample's parents are far from every training row's.

    Far is twice the distance within which 99% of the training rows have a neighbour.
    """

    threadsafe = True

    def __init__(self, training: Training, steps: Sequence[Step]) -> None:
        self.schema, self.outputs = training.schema, tuple(range(len(steps)))
        self.parents = [list(step.parents) for step in steps]
        matrix = np.random.default_rng(0).permutation(training.matrix)[:_MOST_TRAINING_ROWS]
        spread = np.nanstd(training.matrix, axis=0)
        levelled = [column.kind == "categorical" for column in self.schema.columns]
        self.centre = np.nanmean(training.matrix, axis=0)
        self.spread = np.where(levelled | (spread == 0), 1, spread)
        points = self._standardise(matrix)
        self.trees = [KDTree(points[:, parents]) for parents in self.parents]
        nearest = (tree.query(tree.data, k=2)[0][:, 1] for tree in self.trees)
        self.reach = [max(2 * np.quantile(distance, 0.99), 0.1) for distance in nearest]

    def predict(self, samples: np.ndarray, draw: int = 0) -> np.ndarray:
        points = self._standardise(samples.T)
        each = zip(self.trees, self.parents, self.reach, strict=True)
        found = [tree.query(points[:, on], distance_upper_bound=far)[0] for tree, on, far in each]
        return np.isinf(found).T.astype(float)

    def _standardise(self, matrix: np.ndarray) -> np.ndarray:
        """A missing cell stands apart from all values."""
        return np.nan_to_num((matrix - self.centre) / self.spread, nan=-10)
