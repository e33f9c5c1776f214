"""Solve a view's jobs, and join their outcomes into one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from probshap.engine import Effort, Execution, Outcome, solve
from probshap.sequences.views import Part

_QUIET_SECONDS = 2.0


def solve_parts(parts: Sequence[Part], effort: Effort, execution: Execution) -> Outcome:
    """One outcome for all rows. Players that a row's job lacks get zero."""
    rows, outcomes = sum(len(part.index) for part in parts), []
    with tqdm(
        desc="Sequences",
        unit=" rows",
        total=rows,
        disable=execution.progress is False or len(parts) == 1,
        delay=0 if execution.progress else _QUIET_SECONDS,
        leave=False,
    ) as bar:
        for number, part in enumerate(parts):
            folder = execution.checkpoint and _subfolder(execution.checkpoint, number)
            own = replace(execution, checkpoint=folder)
            outcomes.append(solve(part.job, part.rows, effort, own))
            bar.update(len(part.index))
    return _join(parts, outcomes, rows)


def _subfolder(checkpoint: Any, number: int) -> Path:
    return Path(checkpoint) / f"part-{number}"


def _join(parts: Sequence[Part], outcomes: Sequence[Outcome], rows: int) -> Outcome:
    first, players = outcomes[0], len(parts[0].job.membership)
    shape = (rows, *first.values.shape[1:])
    count = max(0 if each.draws is None else each.draws.shape[2] for each in outcomes)
    alike = all(np.array_equal(each.coalitions, first.coalitions) for each in outcomes)  # type: ignore[arg-type]
    valued = alike and all(each.coalition_values is not None for each in outcomes)
    order = np.argsort(np.concatenate([part.index for part in parts]))

    def stacked(name: str) -> np.ndarray:
        return np.concatenate([getattr(each, name) for each in outcomes])[order]

    values, mc_error, noise = np.zeros((3, *shape))
    draws = np.zeros((*shape[:2], count, shape[2])) if count else None
    for part, each in zip(parts, outcomes, strict=True):
        place = np.s_[
            part.index[:, None], ..., _places(len(part.job.membership), players, shape[2])
        ]
        for whole, own in ((values, each.values), (mc_error, each.mc_error), (noise, each.noise)):
            whole[place] = np.moveaxis(own, -1, 1)
        if draws is not None and each.draws is not None:
            # A tolerance doubles some jobs' draws. Repeating the others' keeps their means.
            repeated = each.draws[:, :, np.arange(count) % each.draws.shape[2]]
            draws[place] = np.moveaxis(repeated, -1, 1)
    return Outcome(
        values=values,
        mc_error=mc_error,
        noise=noise,
        predictions=stacked("predictions"),
        msev=stacked("msev"),
        draws=draws,
        coalitions=first.coalitions if alike else None,
        coalition_values=stacked("coalition_values") if valued else None,
        diagnostics={},
        work=_joint_work([each.work for each in outcomes]),
    )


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
