"""The result of an explainer. Its statistics and exports are defined in other modules."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from probshap.results import averages, descriptions, export, probabilities, tables
from probshap.results.base import Result, TreeArray
from probshap.results.budget import budget as uncertainty_budget
from probshap.results.datatree import arrays, lay_out, make_tree, pair_labels
from probshap.results.feature_values import player_cells
from probshap.results.interactions import Interactions
from probshap.results.mediation import Through
from probshap.results.steps import sampling_steps

if TYPE_CHECKING:
    import shap
    import xarray as xr

    from probshap.plots import Plots


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation(Result):
    """Shapley values, their posterior draws and their numerical error.

    Arrays are rows by players, with a last axis for outputs if there are several. A result is plain
    data: it holds neither the model nor the training rows.

    Attributes
    ----------
    values, mc_error
        The posterior mean (or the plug-in estimate), and its numerical standard error.
    noise
        The Monte Carlo sd within one draw, which has been taken out of the draws' spread.
    base_values, predictions
        For each row, on the explained scale. The values add up to their difference. With
        `reference=`, the base value is the mean prediction of the reference rows.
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
        values are kept up to 4,194,304 numbers. Both are None if rows used different coalitions,
        and for closed-form values of trees with many features.
    predictor_share, graph_share
        The shares of each posterior variance that are due to `PredictorDraws` and to doubt about
        the graph, where the run measured them. `budget` sums them up.
    diagnostics
        Where Markov chains drew the samples, their worst figures for each row.
    versions
        The versions of the libraries that computed it.
    tree
        The `xarray.DataTree` that holds all the numbers. `to_datatree` adds their labels.

    Examples
    --------
    >>> import probshap as ps
    >>> X = [[0.0, 0.0], [2.0, 2.0]]
    >>> explainer = ps.Explainer(lambda X: X[:, 0] - 3 * X[:, 1], X, kind="marginal")
    >>> result = explainer([[3.0, 4.0]])
    >>> result.prob_positive().to_numpy()
    array([[1., 0.]])
    >>> result.top_reasons(2)["feature"].tolist()
    [1, 0]
    """

    players: dict[Hashable, list[Hashable]]

    noise = TreeArray[np.ndarray]()
    base_values = TreeArray[np.ndarray]()
    base_mc_error = TreeArray[np.ndarray | None]()
    base_draw_array = TreeArray[np.ndarray | None]()
    coalition_values = TreeArray[np.ndarray | None]()
    row_msev = TreeArray[np.ndarray | None]()
    predictor_share = TreeArray[np.ndarray | None]()
    graph_share = TreeArray[np.ndarray | None]()

    @cached_property
    def direct(self) -> Self | None:
        return self._part("direct")

    @cached_property
    def indirect(self) -> Self | None:
        return self._part("indirect")

    def _part(self, name: str) -> Self | None:
        found = arrays(self.tree, name)
        if found["values"] is None:
            return None
        return replace(
            self, tree=make_tree(lay_out(found)), settings=self.settings | {"part": name}
        )

    @property
    def mediators(self) -> dict[Hashable, list[Hashable]]:
        """The columns of each mediator in `through`. It is empty if there are none."""
        return self.settings.get("mediators", {}) if self.settings["part"] == "total" else {}

    @cached_property
    def through(self) -> Through:
        """With `through=`, a mapping from each mediator to the parts that pass through it."""
        if not self.mediators:
            raise ValueError(
                "This result has no parts through mediators. Name them when you explain, as in "
                "`explainer(X, through=['bmi'])`, and read them from the result that it returns."
            )
        return Through(self)

    @property
    def has_interactions(self) -> bool:
        return "pair" in self.tree["estimate"].dims

    @cached_property
    def interactions(self) -> Interactions:
        """With `interactions=True`, the interaction values of each pair of players."""
        if not self.has_interactions:
            raise ValueError(
                "This result has no interaction values. Ask for them when you explain, as in "
                "`explainer(X, interactions=True)`, and read them from the result that it returns."
            )
        return Interactions(self)

    @cached_property
    def coalitions(self) -> pd.DataFrame | None:
        members = self._arrays["coalitions"]
        return None if members is None else pd.DataFrame(members != 0, columns=self.feature_names)

    @property
    def feature_names(self) -> list[Hashable]:
        """The players, in the training table's order."""
        return list(self.players)

    @cached_property
    def data(self) -> np.ndarray:
        """Each player's value in each row. A group's is NaN, since it has several."""
        missing = np.full(len(self), np.nan)
        cells = [missing if column is None else column.to_numpy() for column in player_cells(self)]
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

    @property
    def mask(self) -> np.ndarray:
        """Rows by players: False where a row lacks a player, as past the end of a sequence."""
        return np.broadcast_to(True, self.values.shape[:2])

    def widely_shared(self, rows: np.ndarray, least: int) -> "Explanation":
        """For sequences, drop the final steps that fewer than `least` of these `rows` reach."""
        return self

    @property
    def plot(self) -> "Plots":
        """The plots, such as `result.plot.waterfall(row=0)`."""
        from probshap.plots import Plots

        return Plots(self)

    @property
    def noisy(self) -> np.ndarray:
        """Which values have an imprecise interval, because `noise` was over twice their `sd`."""
        return (self.noise > 2 * self.sd + tables.rounding(self)) & self.has_posterior

    @property
    def extrapolation(self) -> pd.Series | None:
        """For each player, the share of its value that rests on parents unlike any in the data.

        None unless the values are causal and the feature model was fitted to a table.
        """
        shares = self._arrays["extrapolation"]
        return (
            None if shares is None else pd.Series(shares, self.feature_names, name="extrapolation")
        )

    @property
    def has_msev(self) -> bool:
        return self.row_msev is not None and not np.isnan(self.row_msev).all()

    def msev(self) -> tuple[float, float]:
        """The mean squared gap between predictions and coalition values, and its standard error.

        Lower is better. It ranks conditional models on the same coalitions, not graphs.
        """
        if not self.has_msev:
            raise ValueError(
                "MSEv needs total values for all outputs, with coalitions other than the empty and "
                "the full one. Exact values of trees with many features evaluate none; pass "
                "`max_coalitions` to evaluate some."
            )
        rows = pd.Series(self.row_msev)
        return float(rows.mean()), float(rows.sem())

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Each value's `mean`, `sd`, equal-tailed `lower` and `upper`, and `mc_error`.

        The bounds allow for `mc_error`, while `sd` is the posterior's own.
        """
        return tables.table(tables.summary_columns(self, prob), self, "row", "feature")

    importance = averages.importance
    contrast = averages.contrast
    budget = uncertainty_budget
    prob_positive = probabilities.prob_positive
    prob_outranks = probabilities.prob_outranks
    prob_more_important = probabilities.prob_more_important
    top_reasons = probabilities.top_reasons
    steps = sampling_steps
    report = export.report
    methods = export.methods

    def to_shap(self, prob: float = 0.95) -> "shap.Explanation":
        """A `shap.Explanation` for shap's own plots, whose waterfall shows the intervals."""
        from probshap.results.for_shap import to_shap

        return to_shap(self, self.values, prob)

    def _dimension_labels(self) -> dict[str, Sequence[Hashable] | pd.Index]:
        labels = super()._dimension_labels() | {
            "feature": self.feature_names,
            "other": self.feature_names,
        }
        if self.has_interactions:
            labels["pair"] = pair_labels(self.feature_names)
        if self.mediators:
            labels["mediator"] = list(self.mediators)
        return labels

    def __repr__(self) -> str:
        lines = [*descriptions.details(self), *descriptions.cautions(self)]
        return descriptions.printed(descriptions.heading(self), lines)

    def _repr_html_(self) -> str:
        from probshap.report.notebook import explanation_html

        return explanation_html(self)
