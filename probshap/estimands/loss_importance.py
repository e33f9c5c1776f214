"""Loss-based importance (SAGE; Covert, Lundberg and Lee 2020): Shapley values of the mean loss.

Only the mean over the rows is wanted. So each batch of rows gets a few independent orders and
samples, whose errors average out, and repeated passes through the rows measure the remaining error.
The spread of the posterior comes from a subsample of the rows, under all draws.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from probshap.common.arithmetic import ceil_div
from probshap.common.checks import require_count, warn_of
from probshap.common.progress import progress_bar
from probshap.engine import Effort, Job
from probshap.engine.cost import MOST_PREDICTIONS, excess
from probshap.engine.denoise import denoise
from probshap.engine.games import Runner
from probshap.engine.games.allocation import floor_power
from probshap.estimands.loss_walks import LossBatch, LossWalks
from probshap.estimands.losses import read_loss, require_probabilities
from probshap.estimands.problem import Problem
from probshap.results.averages import weighted_mean
from probshap.results.datatree import flat_index
from probshap.results.intervals import PosteriorValues
from probshap.results.sampling import Sampling, TableSample, read_sampling

_MIN_BATCHES = 64
_WALKS_PER_BATCH = 128
_BATCH_ROWS = 4, 256
_MAX_SAMPLES = 1024
_MAX_ORDERS = 4096
_SPREAD_BATCHES, _SPREAD_ROWS = 8, 16


@dataclass(frozen=True)
class LossOptions:
    """The arguments of `Explainer.loss_importance` that define the table."""

    X: Any
    y: Any
    loss: str | Callable[[np.ndarray, np.ndarray], np.ndarray] | None
    weights: Any
    clusters: Any
    population: bool
    prob: float


def loss_importance(
    problem: Problem,
    options: LossOptions,
    effort: Effort,
    orders: int | None,
    progress: bool | None,
) -> pd.DataFrame:
    table, job, rows = problem.prepare(options.X)
    sample = TableSample(table.frame, problem.features.notes)
    sampling = read_sampling(sample, options.weights, options.clusters, options.population)
    loss = read_loss(options.loss, options.y, sample, job.predictor)
    samples = _samples(job, effort, orders, loss.quadratic)
    effort = effort if problem.covers else replace(effort, draws=None)
    passes = _passes(job, sampling, effort, orders, samples)
    spread = _spread_batches(job, sampling, effort, max(samples // 4, 1))

    with progress_bar("Loss importance", "batches", progress) as bar:
        bar.total = sum(map(len, passes + spread))
        membership, frozen = problem.players.membership, effort.frozen
        walks = LossWalks(rows, membership, job.predictor, loss, frozen, job.seed, Runner(), {})
        all_rows = np.arange(len(rows))
        predictions = walks.predict(all_rows, None)
        require_probabilities(predictions, loss, job.predictor)
        loss(all_rows, predictions)  # A faulty loss fails before the long work.

        def evaluate(batch: LossBatch) -> np.ndarray:
            found = walks(batch)
            bar.update()
            return found

        subsamples = [_by_draw(batches, list(map(evaluate, batches))) for batches in spread]
        values = np.zeros((len(passes), len(rows), len(membership)))
        for pass_values, batches in zip(values, passes, strict=True):
            for batch in batches:
                pass_values[batch.rows] = evaluate(batch)[:, 0]
    if walks.diagnostics:
        warn_of(problem.features.cautions(walks.diagnostics))

    mean = _mean(values, passes[0], sampling)
    if spread:
        mean = replace(mean, draws=mean.mean + _departures(np.array(subsamples)))
    names = flat_index(list(problem.players.describe()), "feature")
    found = pd.DataFrame(mean[problem.players.table_order].columns(options.prob), names)
    return found.sort_values("mean", ascending=False, kind="stable")


def _samples(job: Job, effort: Effort, orders: int | None, quadratic: bool) -> int:
    """The number of samples in each of a coalition's two replicates. It checks the limits first."""
    if reason := excess(job, [], (effort,)):
        raise ValueError(reason)
    limits = ("samples", effort.samples, _MAX_SAMPLES), ("orders", orders, _MAX_ORDERS)
    for name, count, most in limits:
        if count is not None and require_count(name, count) > most:
            raise ValueError(f"`{name}` is {count:,}, and the limit is {most:,}; lower it.")
    return floor_power((effort.samples or (32 if quadratic else 64)) - 1)


def _passes(
    job: Job, sampling: Sampling, effort: Effort, orders: int | None, samples: int
) -> list[list[LossBatch]]:
    """Two or more independent passes through the same batches, each under one posterior draw."""
    rng = np.random.default_rng(job.seed)
    counted = rng.permutation(np.flatnonzero(sampling.weights))
    size = min(int(np.clip(len(counted) / (_MIN_BATCHES / 2), *_BATCH_ROWS)), len(counted))
    groups = np.array_split(counted, len(counted) // size)
    per_batch = 2 * max(round(_WALKS_PER_BATCH / size / 2), 1)
    count = ceil_div(_MIN_BATCHES, len(groups))
    if orders is not None:
        per_batch = min(per_batch, 2 * ceil_div(orders, 2 * max(count, 2)))
        count = max(count, ceil_div(orders, per_batch))
    count = max(count, 2)
    predictions = len(counted) * count * per_batch * job.estimand.players * 2 * samples
    if predictions > MOST_PREDICTIONS:
        raise ValueError(
            f"This needs {predictions:.2g} predictions, and the limit is {MOST_PREDICTIONS:.0g}. "
            "Lower `orders` or `samples`, or pass fewer rows."
        )
    total = count * len(groups)
    by_case = job.draws_by_case(effort.draws or total)
    case_of = {draw: i for i, draws in enumerate(by_case) for draw in draws}  # type: ignore[union-attr]
    # The plug-in estimate is cheaper where it is the posterior mean as well.
    centred = job.cases[0].game.centred_draws and job.predictor.draws is None
    plug_in = effort.draws is None or centred
    batches = []
    for key, draw in enumerate(rng.permutation(np.arange(total) % len(case_of))):
        case, draws = job.cases[case_of[draw]], None if plug_in else np.array([draw])
        batches.append(LossBatch(key, groups[key % len(groups)], case, draws, per_batch, samples))
    return [batches[i : i + len(groups)] for i in range(0, total, len(groups))]


def _spread_batches(
    job: Job, sampling: Sampling, effort: Effort, samples: int
) -> list[list[LossBatch]]:
    """Independent subsamples of the rows, drawn by weight, each as a batch for every case."""
    if effort.draws is None or effort.frozen:
        return []
    # Refits of a predictor differ far more from row to row than feature distributions do.
    size = _SPREAD_ROWS
    if job.predictor.draws is not None:
        size = int(np.clip(len(sampling.weights) // 16, size, _BATCH_ROWS[1]))
    rng, found = np.random.default_rng([job.seed, 1]), []
    cases = list(zip(job.cases, job.draws_by_case(effort.draws), strict=True))
    for i in range(_SPREAD_BATCHES):
        order = rng.permutation(np.flatnonzero(sampling.weights))
        edges = np.cumsum(sampling.weights[order])
        rows = order[np.searchsorted(edges, (rng.random() + np.arange(size)) / size * edges[-1])]
        used = ((case, draws) for case, draws in cases if draws is not None and len(draws))
        found.append([LossBatch(2**31 + i, rows, case, draws, 2, samples) for case, draws in used])
    return found


def _by_draw(batches: list[LossBatch], values: list[np.ndarray]) -> np.ndarray:
    """The mean over a subsample's rows: (draws, players)."""
    draws = np.concatenate([batch.draws for batch in batches])
    return np.concatenate([by_row.mean(axis=0) for by_row in values])[np.argsort(draws)]


def _departures(values: np.ndarray) -> np.ndarray:
    """From (subsamples, draws, players) to each draw's departure from the mean, without noise."""
    centred = values - values.mean(axis=1, keepdims=True)
    noise = centred.var(axis=0, ddof=1).sum(axis=0) / (centred.shape[1] - 1) / len(centred)
    return denoise(centred.mean(axis=0)[None, None], noise[None, None])[0, 0]


def _mean(values: np.ndarray, batches: list[LossBatch], sampling: Sampling) -> PosteriorValues:
    """From (passes, rows, players) to the mean over the rows, with its two kinds of error."""
    passes, cells = len(values), values.mean(axis=0)
    found = weighted_mean(PosteriorValues(cells, None, 0 * cells), True, sampling, absolute=False)
    parts = values * (sampling.weights / sampling.weights.sum())[:, None]
    totals = np.array([parts[:, batch.rows].sum(axis=1) for batch in batches])
    found = replace(found, error=np.sqrt(totals.var(axis=1, ddof=1).sum(axis=0) / passes))
    if found.influence is None:
        return found
    # The spread between rows includes their numerical noise, which `error` has counted already.
    noise, observed = parts.var(axis=0, ddof=1).sum(axis=0) / passes, found.row_variance
    kept = np.maximum(
        1 - np.minimum(noise, found.error**2) / np.where(observed > 0, observed, 1), 0
    )
    return replace(found, influence=found.influence * np.sqrt(kept))
