"""Decide whether marginal values of a tree ensemble come from its leaves, with no coalitions."""

import numpy as np

from probshap.engine import Effort, Job
from probshap.engine.cost import excess
from probshap.engine.games import BackgroundGame
from probshap.estimands.shapley import Shapley
from probshap.predictors.draws import Members


def exact_where_possible(job: Job, effort: Effort) -> Job:
    """A job that solves each leaf's game in closed form, if that applies; otherwise `job`.

    It does not apply with a link, with `max_coalitions`, or with an order of the players that is
    more than a sequence of sets. Coalitions are also kept if they are exact and cheaper.
    """
    case, predictor = job.cases[0], job.predictor
    shapley = getattr(job.estimand, "shapley", job.estimand)
    members = predictor.members if isinstance(predictor, Members) else [predictor]
    if not (isinstance(case.game, BackgroundGame) and isinstance(shapley, Shapley)):
        return job
    if job.link is not None or effort.coalitions is not None or len(job.cases) > 1:
        return job
    if not all(hasattr(member, "leaf_sum") for member in members):
        return job
    if excess(job, [], (effort,)):  # The engine will refuse it.
        return job
    stage = _stages(case.before, shapley.players)
    if stage is None:
        return job

    from probshap.estimands.tree_job import TreeJob  # This loads numba.

    exact = TreeJob.of(job, shapley, members, stage)
    return job if exact is None or exact.coalitions_are_better(effort) else exact


def _stages(before: np.ndarray | None, players: int) -> np.ndarray | None:
    """Each player's stage, if the order is a sequence of sets within which all are unordered."""
    if before is None:
        return np.zeros(players, dtype=int)
    stage = np.unique(before.sum(axis=0), return_inverse=True)[1]
    return stage if np.array_equal(before, stage[:, None] < stage) else None
