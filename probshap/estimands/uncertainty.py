"""Effort and variance that depend on which parts of a problem are uncertain."""

from dataclasses import replace

import numpy as np

from probshap.engine import Effort, Execution, Job, Outcome, RowSet, solve
from probshap.engine.plan import Pattern
from probshap.estimands.exact_trees import exact_where_possible
from probshap.estimands.shapley import Shapley

_MOST_POOLED = 2**16
_PLUG_INS = 32


def pooled(job: Job, rows: RowSet, effort: Effort) -> Effort:
    """If nothing is uncertain, all draws are alike, and their samples serve one estimate."""
    if effort.draws is None:
        return effort
    plug_in = replace(effort, draws=None)
    if effort.samples:
        most = max(effort.samples, _MOST_POOLED)
        return replace(plug_in, samples=min(effort.samples * effort.draws, most))
    everyone = Pattern((True,) * rows.live.shape[1], (False,) * rows.unseen.shape[1])
    usual = job.plans(everyone, (plug_in,))[0].samples
    return replace(plug_in, samples=min(usual * _PLUG_INS, _MOST_POOLED // 4))


def predictor_share(
    job: Job, rows: RowSet, effort: Effort, whole: Outcome, execution: Execution, alone: bool
) -> np.ndarray:
    """The share of each variance that remains with the feature distribution at its plug-in.

    `alone` says that only the predictor is uncertain. The axes are those of a result's values.
    """
    assert whole.draws is not None
    assert isinstance(job.estimand, Shapley)
    variance, draws = whole.variance()[..., : job.estimand.players], whole.draws.shape[2]
    share = (variance > 0).astype(float)
    if not alone:
        likeliest = replace(max(job.cases, key=lambda case: case.probability), probability=1.0)
        # A second pass through the predictor's draws would repeat the first exactly.
        models = job.predictor.draws or 1
        once = models if draws % models == 0 and models > 1 else draws
        job = replace(job, estimand=replace(job.estimand, decompose=False), cases=(likeliest,))
        effort = replace(effort, draws=once, frozen=True)
        execution = replace(execution, tolerance=None, checkpoint=None)
        part = solve(exact_where_possible(job, effort), rows, effort, execution)
        repeated = part.variance()[..., :-1] * (once - 1) / once * draws / (draws - 1)
        np.divide(repeated, variance, share, where=variance > 0)
    return _as_values(share)


def graph_share(job: Job, whole: Outcome) -> np.ndarray:
    """The share of each variance that lies between the cases, rather than within them."""
    assert whole.draws is not None
    count, players = whole.draws.shape[2], job.estimand.players
    cases = [draws for draws in job.draws_by_case(count) if draws is not None and len(draws)]
    squares = [sum(len(d) * row[:, d].var(axis=1) for d in cases) for row in whole.draws]
    within, variance = np.array(squares) / max(count - len(cases), 1), whole.variance()
    share = 1 - np.divide(within, variance, np.ones_like(within), where=variance > 0)
    return _as_values(share[..., :players])


def _as_values(share: np.ndarray) -> np.ndarray:
    share = np.clip(share, 0, 1)
    return share[:, 0] if share.shape[1] == 1 else np.moveaxis(share, 1, -1)
