"""Turn the engine's arrays into a result."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, cast

import numpy as np
import pandas as pd

from probshap.engine import Outcome
from probshap.results.counterfactual import Counterfactual
from probshap.results.datatree import lay_out, make_tree, with_zero_base
from probshap.results.explanation import Explanation
from probshap.results.settings import Settings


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

    def cells(start: int, *shape: int) -> dict[str, Any]:
        return _quantities(outcome, start, shape)

    base, predictions = cells(count), _outputs_last(outcome.predictions)
    total = cells(0, count) | {
        "base_draw_array": base["draw_array"],
        "base_values": base["values"],
        "base_mc_error": base["mc_error"],
        "predictions": predictions,
        "predictor_share": predictor_share,
        "graph_share": graph_share,
        "coalitions": outcome.coalitions,
        "row_msev": outcome.msev,
        "extrapolation": extrapolation,
        "diagnostics": outcome.diagnostics,
    }
    if outcome.coalition_values is not None:
        total["coalition_values"] = _outputs_last(outcome.coalition_values)
    variables = lay_out(total)
    start = count + 1
    if decomposed:
        direct, indirect = cells(start, count), with_zero_base(cells(start + count, count))
        start += 2 * count
        direct |= {
            "base_values": base["values"],
            "predictions": predictions - indirect["predictions"],
        }
        variables |= lay_out(direct, "direct") | lay_out(indirect, "indirect")
    if interactions:
        pairs = math.comb(count + 1, 2)
        variables |= lay_out(cells(start, pairs), "interaction", axes=("pair",))
        start += pairs
    if mediators:
        parts = cells(start, len(mediators), count)
        variables |= lay_out(parts, "through", axes=("mediator", "feature"))
        settings = {**settings, "mediators": dict(mediators)}
    return Explanation(
        tree=make_tree(variables),
        table=_detached(table),
        players=dict(players),
        outputs=outputs,
        settings=cast(Settings, {**outcome.work, **settings, "part": "total"}),
    )


def build_counterfactual(
    outcome: Outcome,
    table: pd.DataFrame,
    features: pd.DataFrame,
    changes: Mapping[Hashable, Any],
    outputs: tuple[Hashable, ...],
    settings: Mapping[str, Any],
) -> Counterfactual:
    """`table` holds the factual rows, and `features` what they would have been after `changes`.

    The outcome's first quantity is the counterfactual prediction. If the factual prediction differs
    between draws, a second quantity must hold the difference between the two within each draw.
    """
    counterfactual, factual = _quantities(outcome, 0, ()), _outputs_last(outcome.predictions)
    if outcome.values.shape[-1] > 1:
        difference = _quantities(outcome, 1, ())
    else:
        draws = counterfactual["draw_array"]
        difference = counterfactual | {
            "values": counterfactual["values"] - factual,
            "draw_array": None if draws is None else draws - factual,
        }
    variables = lay_out({"predictions": factual, "diagnostics": outcome.diagnostics})
    variables |= lay_out(counterfactual, "counterfactual", axes=())
    variables |= lay_out(difference, "difference", axes=())
    return Counterfactual(
        tree=make_tree(variables),
        table=_detached(features),
        factual=_detached(table),
        changes=dict(changes),
        outputs=outputs,
        settings=cast(Settings, {**outcome.work, **settings}),
    )


def _quantities(outcome: Outcome, start: int, shape: tuple[int, ...]) -> dict[str, Any]:
    """Views of some consecutive quantities, as ([draws,] rows, *shape[, outputs])."""

    def view(array: np.ndarray) -> np.ndarray:
        chosen = array[..., start : start + math.prod(shape)]
        return _outputs_last(chosen.reshape(array.shape[:-1] + shape))

    return {
        "draw_array": None if outcome.draws is None else np.moveaxis(view(outcome.draws), 1, 0),
        "values": view(outcome.values),
        "mc_error": view(outcome.mc_error),
        "noise": view(outcome.noise),
    }


def _outputs_last(array: np.ndarray) -> np.ndarray:
    """From (rows, outputs, ...) to (rows, ...), with outputs last if there are several."""
    return array[:, 0] if array.shape[1] == 1 else np.moveaxis(array, 1, -1)


def _detached(table: pd.DataFrame) -> pd.DataFrame:
    """A copy, since a slice of the training table would keep all its cells and labels alive."""
    index = table.index
    if isinstance(index, pd.MultiIndex):
        index = index.remove_unused_levels()
    return table.copy(deep=True).set_axis(index.copy(deep=True))
