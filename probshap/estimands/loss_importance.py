"""Loss-based importance (SAGE; Covert, Lundberg and Lee 2020): Shapley values of the mean loss.

Only the mean over the rows is wanted. So each batch of rows gets a few orders and samples of its
own, whose errors average out, and repeated passes through the rows measure what is left of them.
The spread of the posterior comes from a subsample of the rows, under all draws.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from probshap.common.checks import require_count, warn_of
from probshap.common.progress import progress_bar
from probshap.engine import Effort, Job
from probshap.engine.cost import MOST_PREDICTIONS, excess
from probshap.engine.denoise import denoise
from probshap.engine.games import Meter
from probshap.engine.games.allocation import floor_power
from probshap.estimands.loss_walks import Batch, Walks
from probshap.estimands.losses import read_loss, require_probabilities
from probshap.estimands.problem import Problem
from probshap.results.averages import weighted_mean
from probshap.results.datatree import flat_index
from probshap.results.intervals import Posterior
from probshap.results.sampling import Sampling, TableSample, read_sampling

_FEWEST_BATCHES = 64
_WALKS_PER_BATCH = 128
_BATCH_ROWS = 4, 256
_MOST_SAMPLES = 1024
_MOST_ORDERS = 4096
_SPREAD_BATCHES, _SPREAD_ROWS = 8, 16


@dataclass(frozen=True)
class Question:
    """The arguments of `Explainer.loss_importance` that say what is asked."""

    X: Any
    y: Any
    loss: Any
    weights: Any
    clusters: Any
    population: bool
    prob: float


def loss_importance(
    problem: Problem, asked: Question, effort: Effort, orders: int | None, progress: bool | None
) -> pd.DataFrame:
    table, job, rows = problem.prepare(asked.X)
    sample = TableSample(table.frame, problem.features.notes)
    sampling = read_sampling(sample, asked.weights, asked.clusters, asked.population)
    loss = read_loss(asked.loss, asked.y, sample, job.predictor)
    samples = _samples(job, effort, orders, loss.quadratic)
    effort = effort if problem.covers else replace(effort, draws=None)
    passes = _passes(job, sampling, effort, orders, samples)
    spread = _spread_batches(job, sampling, effort, max(samples // 4, 1))

    with progress_bar("Loss importance", "batches", progress) as bar:
        bar.total = sum(map(len, passes + spread))
        membership, frozen = problem.players.membership, effort.frozen
        walks = Walks(rows, membership, job.predictor, loss, frozen, job.seed, Meter(), {})
        everyone = np.arange(len(rows))
        predictions = walks.predict(everyone, None)
        require_probabilities(predictions, loss, job.predictor)
        loss(everyone, predictions)  # A faulty loss fails before the long work.

        def evaluate(batch: Batch) -> np.ndarray:
            found = walks(batch)
            bar.update()
            return found

        each = np.array([_by_draw(own, list(map(evaluate, own))) for own in spread])
        values = np.zeros((len(passes), len(rows), len(membership)))
        for own, batches in zip(values, passes, strict=True):
            for batch in batches:
                own[batch.rows] = evaluate(batch)[:, 0]
    if walks.diagnostics:
        warn_of(problem.features.cautions(walks.diagnostics))

    mean = _mean(values, passes[0], sampling)
    if spread:
        mean = replace(mean, draws=mean.mean + _departures(each))
    names = flat_index(list(problem.players.describe()), "feature")
    found = pd.DataFrame(mean[problem.players.table_order].columns(asked.prob), names)
    return found.sort_values("mean", ascending=False, kind="stable")


def _samples(job: Job, effort: Effort, orders: int | None, quadratic: bool) -> int:
    """The samples in each of a coalition's two replicates, once the effort is within limits."""
    if reason := excess(job, [], (effort,)):
        raise ValueError(reason)
    limits = ("samples", effort.samples, _MOST_SAMPLES), ("orders", orders, _MOST_ORDERS)
    for name, count, most in limits:
        if count is not None and require_count(name, count) > most:
            raise ValueError(f"`{name}` is {count:,}, and the limit is {most:,}; lower it.")
    return floor_power((effort.samples or (32 if quadratic else 64)) - 1)


def _passes(
    job: Job, sampling: Sampling, effort: Effort, orders: int | None, samples: int
) -> list[list[Batch]]:
    """Two or more independent passes through the same batches, each under one posterior draw."""
    rng = np.random.default_rng(job.seed)
    counted = rng.permutation(np.flatnonzero(sampling.weights))
    size = min(int(np.clip(len(counted) / (_FEWEST_BATCHES / 2), *_BATCH_ROWS)), len(counted))
    groups = np.array_split(counted, len(counted) // size)
    each = 2 * max(round(_WALKS_PER_BATCH / size / 2), 1)
    count = -(-_FEWEST_BATCHES // len(groups))
    if orders is not None:
        each = min(each, 2 * -(-orders // (2 * max(count, 2))))
        count = max(count, -(-orders // each))
    count = max(count, 2)
    predictions = len(counted) * count * each * job.estimand.players * 2 * samples
    if predictions > MOST_PREDICTIONS:
        raise ValueError(
            f"This needs {predictions:.2g} predictions, and the limit is {MOST_PREDICTIONS:.0g}. "
            "Lower `orders` or `samples`, or pass fewer rows."
        )
    total = count * len(groups)
    by_case = job.draws_by_case(effort.draws or total)
    owner = {draw: i for i, own in enumerate(by_case) for draw in own}  # type: ignore[union-attr]
    # The plug-in estimate is cheaper where it is the posterior mean as well.
    centred = job.cases[0].game.centred_draws and job.predictor.draws is None
    plug_in = effort.draws is None or centred
    batches = []
    for key, draw in enumerate(rng.permutation(np.arange(total) % len(owner))):
        case, draws = job.cases[owner[draw]], None if plug_in else np.array([draw])
        batches.append(Batch(key, groups[key % len(groups)], case, draws, each, samples))
    return [batches[i : i + len(groups)] for i in range(0, total, len(groups))]


def _spread_batches(
    job: Job, sampling: Sampling, effort: Effort, samples: int
) -> list[list[Batch]]:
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
        used = ((case, own) for case, own in cases if own is not None and len(own))
        found.append([Batch(2**31 + i, rows, case, own, 2, samples) for case, own in used])
    return found


def _by_draw(batches: list[Batch], values: list[np.ndarray]) -> np.ndarray:
    """The mean over a subsample's rows: (draws, players)."""
    draws = np.concatenate([batch.draws for batch in batches])
    return np.concatenate([own.mean(axis=0) for own in values])[np.argsort(draws)]


def _departures(each: np.ndarray) -> np.ndarray:
    """From (subsamples, draws, players) to each draw's departure from the mean, without noise."""
    each = each - each.mean(axis=1, keepdims=True)
    noise = each.var(axis=0, ddof=1).sum(axis=0) / (each.shape[1] - 1) / len(each)
    return denoise(each.mean(axis=0)[None, None], noise[None, None])[0, 0]


def _mean(values: np.ndarray, batches: list[Batch], sampling: Sampling) -> Posterior:
    """From (passes, rows, players) to the mean over the rows, with its two kinds of error."""
    passes, cells = len(values), values.mean(axis=0)
    found = weighted_mean(Posterior(cells, None, 0 * cells), True, sampling, absolute=False)
    parts = values * (sampling.weights / sampling.weights.sum())[:, None]
    totals = np.array([parts[:, batch.rows].sum(axis=1) for batch in batches])
    found = replace(found, error=np.sqrt(totals.var(axis=1, ddof=1).sum(axis=0) / passes))
    if found.influence is None:
        return found
    # The spread between rows includes their numerical noise, which `error` has counted already.
    noise, seen = parts.var(axis=0, ddof=1).sum(axis=0) / passes, found.row_variance
    kept = np.maximum(1 - np.minimum(noise, found.error**2) / np.where(seen > 0, seen, 1), 0)
    return replace(found, influence=found.influence * np.sqrt(kept))
