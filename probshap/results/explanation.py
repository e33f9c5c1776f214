"""The result of an explainer."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation:
    """Shapley values, their posterior draws and their numerical error.

    Arrays are rows by players, with a last axis for outputs if there are several.

    Attributes
    ----------
    values, mc_error
        The posterior mean (or the plug-in estimate), and its numerical standard error.
    noise
        The Monte Carlo sd within one draw, which has been taken out of the draws' spread.
    base_values, predictions
        For each row, on the explained scale. The values add up to their difference.
    draw_array, base_draw_array
        `draws` and `base_draws` as plain arrays, with draws first.
    table, players
        The explained rows, and each player's columns.
    outputs
        A label for each output: a class, a position, or None.
    settings
        What was computed and how, as plain values.
    direct, indirect
        With `decompose=True`, two explanations that add up to this one.
    coalitions, coalition_values
        The evaluated coalitions as a boolean table, and their values (rows by coalitions). The
        values are kept up to 4,194,304 numbers. Both are None if rows used different coalitions.
    predictor_share
        With `PredictorDraws`, the share of each posterior variance that is due to the predictor.
        The rest is due to the features.
    diagnostics
        Where Markov chains drew the samples, their worst figures for each row.
    """

    values: np.ndarray
    mc_error: np.ndarray
    noise: np.ndarray
    base_values: np.ndarray
    predictions: np.ndarray
    draw_array: np.ndarray | None
    base_draw_array: np.ndarray | None
    table: pd.DataFrame
    players: dict[Hashable, list[Hashable]]
    outputs: tuple[Hashable, ...]
    settings: dict[str, Any]
    direct: "Explanation | None" = None
    indirect: "Explanation | None" = None
    coalitions: pd.DataFrame | None = None
    coalition_values: np.ndarray | None = None
    row_msev: np.ndarray | None = None
    predictor_share: np.ndarray | None = None
    diagnostics: pd.DataFrame | None = None
    find_extrapolation: Callable[[], pd.Series | None] | pd.Series | None = None

    @property
    def feature_names(self) -> list[Hashable]:
        """The players, in the training table's order."""
        return list(self.players)

    @cached_property
    def data(self) -> np.ndarray:
        """Each player's value in each row. A group's is NaN, since it has several."""
        cells = [
            self.table[columns[0]].to_numpy() if len(columns) == 1 else np.full(len(self), np.nan)
            for columns in self.players.values()
        ]
        numeric = all(column.dtype.kind in "iuf" for column in cells)
        return np.stack(cells, axis=1, dtype=None if numeric else object)

    @property
    def draws(self) -> "xr.DataArray | None":
        """Posterior draws, by `draw`, `row` and `feature`. None for a plug-in estimate."""
        return self.labelled(self.draw_array, "draw", "row", "feature")

    @property
    def base_draws(self) -> "xr.DataArray | None":
        """Posterior draws of the base value, by `draw` and `row`."""
        return self.labelled(self.base_draw_array, "draw", "row")

    @cached_property
    def sd(self) -> np.ndarray:
        """The posterior standard deviation; NaN for a plug-in estimate."""
        from probshap.results.tables import by_rows

        if self.draw_array is None:
            return np.full_like(self.values, np.nan)
        return by_rows(lambda draws: draws.std(axis=0, ddof=1), self.draw_array)

    @property
    def noisy(self) -> np.ndarray:
        """The cells whose interval is a rough one, since noise was over twice its sd."""
        return (self.noise > 2 * self.sd) & bool(self.settings.get("covers"))

    @cached_property
    def extrapolation(self) -> pd.Series | None:
        """For each player, the share of its value that rests on parents unlike any in the data.

        None unless the values are causal and the feature model was fitted to a table.
        """
        find = self.find_extrapolation
        return find() if callable(find) else find

    def msev(self) -> tuple[float, float]:
        """The mean squared gap between predictions and coalition values, and its standard error.

        Lower is better. It ranks conditional models on the same coalitions, not graphs.
        """
        if self.row_msev is None or np.isnan(self.row_msev).all():
            raise ValueError(
                "MSEv needs total values, with coalitions other than the empty and the full one."
            )
        rows = pd.Series(self.row_msev)
        return float(rows.mean()), float(rows.sem())

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Each value's `mean`, `sd`, equal-tailed `lower` and `upper`, and `mc_error`."""
        from probshap.results.tables import summary

        return summary(self, prob)

    def importance(self, prob: float = 0.95) -> pd.DataFrame:
        """As `summary`, for each player's mean absolute value over the rows, largest first."""
        from probshap.results.tables import importance

        return importance(self, prob)

    def to_datatree(self) -> "xr.DataTree":
        """An arviz tree, whose `posterior` group holds `shapley`."""
        from probshap.results.tree import to_datatree

        return to_datatree(self)

    def labelled(self, array: np.ndarray | None, *dims: str) -> "xr.DataArray | None":
        """An array with these dimensions, and `output` if there are several, under our labels."""
        import xarray as xr

        if array is None:
            return None
        dims += ("output",) if len(self.outputs) > 1 else ()
        labels = {"row": self.table.index, "feature": self.feature_names, "output": self.outputs}
        coords = {
            dim: pd.Index(labels.get(dim, range(len(array))), name=dim, tupleize_cols=False)
            for dim in dims
        }
        return xr.DataArray(array, coords, dims)

    def __len__(self) -> int:
        return len(self.values)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"find_extrapolation": self.extrapolation}

    def __repr__(self) -> str:
        from probshap.results.words import describe

        return describe(self)
