"""Turn the engine's arrays into a result."""

from collections.abc import Hashable, Mapping
from typing import Any, cast

import numpy as np
import pandas as pd

from probshap.engine import Outcome
from probshap.results.explanation import Explanation
from probshap.results.settings import Settings
from probshap.results.tree import lay_out, make_tree


def build_explanation(
    outcome: Outcome,
    table: pd.DataFrame,
    players: Mapping[Hashable, list[Hashable]],
    outputs: tuple[Hashable, ...],
    settings: Mapping[str, Any],
    *,
    decomposed: bool = False,
    interactions: bool = False,
    mediators: Mapping[Hashable, list[Hashable]] | None = None,
    predictor_share: np.ndarray | None = None,
    graph_share: np.ndarray | None = None,
    extrapolation: pd.Series | None = None,
) -> Explanation:
    """`players` maps each player, in the outcome's order, to its columns in `table`.

    The outcome's quantities are the values, the base value, and then whichever of these were asked
    for: the direct and the indirect parts; the upper triangle of the matrix of interactions, line
    by line and with its diagonal; and each mediator's part of every value.

    The two shares, of each value's posterior variance, have the axes of the result's values.
    """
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

    def cells(start: int) -> dict[str, Any]:
        quantities = slice(start, start + count)
        return {
            "draw_array": draws(quantities),
            "values": arrange(outcome.values[..., quantities]),
            "mc_error": arrange(outcome.mc_error[..., quantities]),
            "noise": arrange(outcome.noise[..., quantities]),
        }

    base, predictions = arrange(outcome.values[..., count]), arrange(outcome.predictions)
    total = cells(0) | {
        "base_draw_array": draws(count),
        "base_values": base,
        "base_mc_error": arrange(outcome.mc_error[..., count]),
        "predictions": predictions,
        "predictor_share": predictor_share,
        "graph_share": graph_share,
        "coalitions": outcome.coalitions,
        "coalition_values": arrange(outcome.coalition_values),
        "row_msev": outcome.msev,
        "extrapolation": extrapolation,
        "diagnostics": outcome.diagnostics,
    }
    variables = lay_out(total)
    if decomposed:
        direct, indirect = cells(count + 1), cells(2 * count + 1)
        shift = indirect["values"].sum(axis=1)
        direct |= {"base_values": base, "predictions": predictions - shift}
        indirect |= {"base_values": np.zeros_like(shift), "predictions": shift}
        variables |= lay_out(direct, "direct") | lay_out(indirect, "indirect")
    return Explanation(
        tree=make_tree(variables),
        table=_detached(table),
        players=dict(players),
        outputs=outputs,
        settings=cast(Settings, {**outcome.work, **settings, "part": "total"}),
    )


def _detached(table: pd.DataFrame) -> pd.DataFrame:
    """A copy, since a slice of the training table would keep all its cells and labels alive."""
    index = table.index
    if isinstance(index, pd.MultiIndex):
        index = index.remove_unused_levels()
    return table.copy(deep=True).set_axis(index.copy(deep=True))
