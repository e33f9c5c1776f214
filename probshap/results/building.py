"""Label the engine's arrays."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from probshap.engine import Outcome
from probshap.results.explanation import Explanation


def build_explanation(
    outcome: Outcome,
    table: pd.DataFrame,
    players: Mapping[Hashable, list[Hashable]],
    outputs: tuple[Hashable, ...],
    settings: Mapping[str, Any],
    *,
    predictor_share: np.ndarray | None = None,
    find_extrapolation: Callable[[], pd.Series] | None = None,
) -> Explanation:
    """`players` maps each player, in the outcome's order, to its columns in `table`."""
    count = len(players)

    def arrange(array: np.ndarray | None) -> Any:
        """From (rows, outputs, ...) to (rows, ...), with outputs last if there are several."""
        if array is None:
            return None
        return array[:, 0] if len(outputs) == 1 else np.moveaxis(array, 1, -1)

    def draws(quantities: slice | int) -> Any:
        if outcome.draws is None:
            return None
        return np.moveaxis(arrange(outcome.draws[..., quantities]), 1, 0)

    def part(name: str, start: int) -> Explanation:
        own = slice(start, start + count)
        return Explanation(
            values=arrange(outcome.values[..., own]),
            mc_error=arrange(outcome.mc_error[..., own]),
            noise=arrange(outcome.noise[..., own]),
            base_values=arrange(outcome.values[..., count]),
            predictions=arrange(outcome.predictions),
            draw_array=draws(own),
            base_draw_array=draws(count),
            table=table,
            players=dict(players),
            outputs=outputs,
            settings={**outcome.work, **settings, "part": name},
        )

    direct = indirect = None
    if outcome.values.shape[-1] > count + 1:
        direct, indirect = part("direct", count + 1), part("indirect", 2 * count + 1)
        shift, base_draws = indirect.values.sum(axis=1), indirect.base_draw_array
        direct = replace(direct, predictions=direct.predictions - shift)
        indirect = replace(
            indirect,
            predictions=shift,
            base_values=np.zeros_like(shift),
            base_draw_array=None if base_draws is None else np.broadcast_to(0.0, base_draws.shape),
        )
    coalitions = outcome.coalitions
    return replace(
        part("total", 0),
        direct=direct,
        indirect=indirect,
        coalitions=None if coalitions is None else pd.DataFrame(coalitions, columns=list(players)),
        coalition_values=arrange(outcome.coalition_values),
        row_msev=outcome.msev,
        diagnostics=pd.DataFrame(outcome.diagnostics, table.index) if outcome.diagnostics else None,
        predictor_share=predictor_share,
        # Results that are taken from this one share the answer, which costs a run of the engine.
        find_extrapolation=None if find_extrapolation is None else cache(find_extrapolation),
    )
