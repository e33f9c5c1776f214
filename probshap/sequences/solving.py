"""Solve a view's jobs, and join their outcomes into one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from probshap.common.progress import progress_bar
from probshap.engine import Effort, Execution, Outcome, solve
from probshap.engine.estimate import Estimate
from probshap.engine.outcome import Collector
from probshap.sequences.views import Part

_NUMBERS_AT_ONCE = 2**20


def solve_parts(parts: Sequence[Part], effort: Effort, execution: Execution) -> Outcome:
    """One outcome for all rows. Players that a row's job lacks get zero."""
    rows, outcomes = sum(len(part.index) for part in parts), []
    progress = execution.progress if len(parts) > 1 else False
    with progress_bar("Sequences", "rows", progress, total=rows) as bar:
        for number, part in enumerate(parts):
            folder = execution.checkpoint and Path(execution.checkpoint, f"part-{number}")
            part_execution = replace(execution, checkpoint=folder)
            outcomes.append(solve(part.job, part.rows, effort, part_execution))
            bar.update(len(part.index))
    return _join(parts, outcomes, rows)


def _join(parts: Sequence[Part], outcomes: Sequence[Outcome], rows: int) -> Outcome:
    first, players = outcomes[0], parts[0].job.estimand.players
    _, outputs, quantities = first.values.shape
    count = max(0 if outcome.draws is None else outcome.draws.shape[2] for outcome in outcomes)
    same_coalitions = first.coalitions is not None and all(
        outcome.coalitions is not None and np.array_equal(outcome.coalitions, first.coalitions)
        for outcome in outcomes
    )
    coalitions = first.coalitions if same_coalitions else None
    collector = Collector((rows, outputs, quantities), count or None, coalitions)
    size = max(_NUMBERS_AT_ONCE // (outputs * quantities * max(count, 1)), 1)
    for part, outcome in zip(parts, outcomes, strict=True):
        positions = _quantity_positions(part.job.estimand.players, players, quantities)
        for start in range(0, len(part.index), size):
            block = slice(start, start + size)
            collector.add(
                part.index[block], _as_estimate(outcome, block, positions, quantities, count)
            )
    return replace(collector.finish(), work=_joint_work([outcome.work for outcome in outcomes]))


def _as_estimate(
    outcome: Outcome, block: slice, positions: np.ndarray, quantities: int, count: int
) -> Estimate:
    """A block of rows of one job's outcome, widened to all quantities and to `count` draws."""

    def widened(array: np.ndarray) -> np.ndarray:
        whole = np.zeros((*array.shape[:-1], quantities))
        whole[..., positions] = array
        return whole

    draws = outcome.values[block, :, None]
    if outcome.draws is not None:
        # A tolerance doubles some jobs' draws. Repeating the others' keeps their means.
        draws = outcome.draws[block][:, :, np.arange(count) % outcome.draws.shape[2]]
    values = np.zeros(0) if outcome.coalition_values is None else outcome.coalition_values[block]
    variances = {"all": widened(np.square(outcome.mc_error[block]))}
    noise, predictions = widened(outcome.noise[block]), outcome.predictions[block]
    return Estimate(widened(draws), noise, variances, predictions, values, outcome.msev[block], {})


def _quantity_positions(job_players: int, players: int, quantities: int) -> np.ndarray:
    """Where a job's values, base value and any parts go among the result's quantities."""
    first = np.arange(job_players)
    places = np.r_[first, players, players + 1 + first, 2 * players + 1 + first]
    return places[places < quantities]


def _joint_work(works: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Combine the jobs' work records: predictions add up, and other counts take their maximum."""
    rules: dict[str, Any] = {"predictions": sum, "tolerance_met": all}
    return {
        name: None if value is None else rules.get(name, max)(work[name] for work in works)
        for name, value in works[0].items()
    }
