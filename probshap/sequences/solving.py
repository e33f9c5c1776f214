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
    shown = execution.progress if len(parts) > 1 else False
    with progress_bar("Sequences", "rows", shown, total=rows) as bar:
        for number, part in enumerate(parts):
            folder = execution.checkpoint and Path(execution.checkpoint, f"part-{number}")
            own = replace(execution, checkpoint=folder)
            outcomes.append(solve(part.job, part.rows, effort, own))
            bar.update(len(part.index))
    return _join(parts, outcomes, rows)


def _join(parts: Sequence[Part], outcomes: Sequence[Outcome], rows: int) -> Outcome:
    first, players = outcomes[0], parts[0].job.estimand.players
    _, outputs, quantities = first.values.shape
    count = max(0 if each.draws is None else each.draws.shape[2] for each in outcomes)
    alike = all(np.array_equal(each.coalitions, first.coalitions) for each in outcomes)  # type: ignore[arg-type]
    coalitions = first.coalitions if alike else None
    collector = Collector((rows, outputs, quantities), count or None, coalitions)
    size = max(_NUMBERS_AT_ONCE // (outputs * quantities * max(count, 1)), 1)
    for part, each in zip(parts, outcomes, strict=True):
        places = _places(part.job.estimand.players, players, quantities)
        for start in range(0, len(part.index), size):
            some = slice(start, start + size)
            collector.add(part.index[some], _batch(each, some, places, quantities, count))
    return replace(collector.finish(), work=_joint_work([each.work for each in outcomes]))


def _batch(own: Outcome, some: slice, places: np.ndarray, quantities: int, count: int) -> Estimate:
    """Some rows of a job's outcome, among all the result's quantities and `count` draws."""

    def widened(array: np.ndarray) -> np.ndarray:
        whole = np.zeros((*array.shape[:-1], quantities))
        whole[..., places] = array
        return whole

    draws = own.values[some, :, None]
    if own.draws is not None:
        # A tolerance doubles some jobs' draws. Repeating the others' keeps their means.
        draws = own.draws[some][:, :, np.arange(count) % own.draws.shape[2]]
    values = np.zeros(0) if own.coalition_values is None else own.coalition_values[some]
    variances = {"all": widened(np.square(own.mc_error[some]))}
    noise, predictions = widened(own.noise[some]), own.predictions[some]
    return Estimate(widened(draws), noise, variances, predictions, values, own.msev[some], {})


def _places(own: int, players: int, quantities: int) -> np.ndarray:
    """Where a job's values, base value and any parts go among the result's quantities."""
    first = np.arange(own)
    places = np.r_[first, players, players + 1 + first, 2 * players + 1 + first]
    return places[places < quantities]


def _joint_work(works: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The most that any job took, but for the total predictions and whether all met a tolerance."""
    rules: dict[str, Any] = {"predictions": sum, "tolerance_met": all}
    return {
        name: None if value is None else rules.get(name, max)(work[name] for work in works)
        for name, value in works[0].items()
    }
