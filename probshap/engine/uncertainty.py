"""Effort and variance that depend on which parts of a job are uncertain."""

from dataclasses import replace

import numpy as np

from probshap.engine.job import Job, Pattern, RowSet
from probshap.engine.outcome import Outcome
from probshap.engine.plan import Effort
from probshap.engine.solve import Execution, solve

_MOST_POOLED = 2**16


def pooled(job: Job, effort: Effort) -> Effort:
    """If nothing is uncertain, all draws are alike, and their samples serve one estimate."""
    if effort.draws is None:
        return effort
    players, columns = job.membership.shape
    everyone = Pattern((True,) * players, (False,) * columns)
    samples = effort.samples or job.plans(everyone, (effort,))[0].samples
    together = min(samples * effort.draws, max(samples, _MOST_POOLED))
    return replace(effort, draws=None, samples=together)


def predictor_share(
    job: Job, rows: RowSet, effort: Effort, whole: Outcome, execution: Execution, alone: bool
) -> np.ndarray:
    """The share of each variance that remains with the feature distribution at its plug-in.

    `alone` says that only the predictor is uncertain. The axes are those of a result's values.
    """
    assert whole.draws is not None
    variance = whole.variance()[..., : len(job.membership)]
    share = (variance > 0).astype(float)
    if not alone:
        likeliest = max(job.cases, key=lambda case: case.probability)
        part = solve(
            replace(job, cases=(replace(likeliest, probability=1.0),), decompose=False),
            rows,
            replace(effort, draws=whole.draws.shape[2], frozen=True),
            replace(execution, tolerance=None, checkpoint=None),
        )
        np.divide(part.variance()[..., :-1], variance, share, where=variance > 0)
    share = np.minimum(share, 1)
    return share[:, 0] if share.shape[1] == 1 else np.moveaxis(share, 1, -1)
