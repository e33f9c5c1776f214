"""The result of an explainer."""

import os
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from probshap.results import averages, descriptions, probabilities, steps, tables
from probshap.results.base import Result, TreeArray
from probshap.results.budget import budget
from probshap.results.datatree import arrays, lay_out, make_tree, pair_labels
from probshap.results.feature_values import player_cells
from probshap.results.interactions import Interactions
from probshap.results.mediation import Through
from probshap.results.sampling import read_groups, read_sampling

if TYPE_CHECKING:
    import shap
    import xarray as xr

    from probshap.plots import Plots
    from probshap.results.sensitivity import Sensitivity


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
    def diagnostics(self) -> pd.DataFrame | None:
        if (node := self.tree.children.get("diagnostics")) is None:
            return None
        return pd.DataFrame({k: v.data for k, v in node.variables.items()}, self.table.index)

    @property
    def feature_names(self) -> list[Hashable]:
        """The players, in the training table's order."""
        return list(self.players)

    @cached_property
    def data(self) -> np.ndarray:
        """Each player's value in each row. A group's is NaN, since it has several."""
        blank = np.full(len(self), np.nan)
        cells = [blank if own is None else own.to_numpy() for own in player_cells(self)]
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
        """The result without the last steps of sequences, if under `least` of `rows` reach them."""
        return self

    @property
    def plot(self) -> "Plots":
        """The plots, such as `result.plot.waterfall(row=0)`."""
        from probshap.plots import Plots

        return Plots(self)

    @property
    def noisy(self) -> np.ndarray:
        """The cells whose interval has a rough width, since `noise` was over twice their `sd`."""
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
                "the full one."
            )
        rows = pd.Series(self.row_msev)
        return float(rows.mean()), float(rows.sem())

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Each value's `mean`, `sd`, equal-tailed `lower` and `upper`, and `mc_error`.

        The bounds allow for `mc_error`, while `sd` is the posterior's own.
        """
        return tables.table(tables.summary_columns(self, prob), self, "row", "feature")

    def importance(
        self,
        prob: float = 0.95,
        *,
        by: Any = None,
        weights: Any = None,
        clusters: Any = None,
        population: bool = True,
    ) -> pd.DataFrame:
        """As `summary`, for each player's mean absolute value over the rows, largest first.

        The mean is taken within each draw, and corrected for the upward bias of numerical noise.

        Parameters
        ----------
        by
            Groups, each of which gets its own lines under the level `group`. Like `weights` and
            `clusters`, it is a column's name, a Series (matched by label) or a value for each row.
        weights
            Survey weights: how many of the population each row stands for.
        clusters
            Labels of the units that were sampled, such as households. By default, `owners`.
        population
            Whether the rows are a sample, so that `sd` and the bounds allow for how other rows
            would differ. With False, or with one row, these rows are all that there is.
        """
        sampling = read_sampling(self, weights, clusters, population)
        return averages.importance(self, prob, by, sampling)

    def contrast(
        self,
        by: Any,
        a: Hashable,
        b: Hashable,
        *,
        absolute: bool = False,
        weights: Any = None,
        clusters: Any = None,
        population: bool = True,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """For each player, its mean value in group `a` less that in group `b`, largest first.

        The means add up to the gap in mean prediction between the groups. With `absolute`, they
        are differences in importance. The table and the other arguments are as in `importance`.
        """
        sampling = read_sampling(self, weights, clusters, population)
        sides = averages.two_groups(read_groups(self, by), a, b, sampling)
        return averages.contrast(self, prob, sides, absolute)

    def budget(
        self, *, weights: Any = None, clusters: Any = None, population: bool = True
    ) -> pd.DataFrame:
        """Each source's share of the variance, summed over all `values` and over `importance`.

        The sources are features, predictor, graph, rows and numerical error. One that is not
        included has NaN. The arguments are as in `importance`.
        """
        return budget(self, read_sampling(self, weights, clusters, population))

    def prob_positive(self, *, output: Hashable = None) -> pd.DataFrame:
        """The posterior probability that each value is above zero, as rows by features."""
        return probabilities.prob_positive(self.for_output(output))

    def prob_outranks(
        self, a: Hashable, b: Hashable, *, by: str = "size", output: Hashable = None
    ) -> pd.Series:
        """For each row, the posterior probability that feature `a` counts for more than `b`.

        `by` is "size" (absolute value), "positive" (raises it more) or "negative" (lowers it more).
        """
        return probabilities.prob_outranks(self.for_output(output), a, b, by)

    def prob_more_important(
        self,
        *,
        output: Hashable = None,
        weights: Any = None,
        clusters: Any = None,
        population: bool = True,
    ) -> pd.DataFrame:
        """The probability that each line's feature has a larger `importance` than each column's."""
        sampling = read_sampling(self, weights, clusters, population)
        return probabilities.prob_more_important(self.for_output(output), sampling)

    def top_reasons(
        self, count: int = 3, *, by: str = "size", output: Hashable = None
    ) -> pd.DataFrame:
        """Each row's `count` strongest features, by `row` and `rank`, and how sure their order is.

        `by` is as in `prob_outranks`. A value that points the other way, or is within three
        `mc_error`s of zero, is no reason, so a row may have fewer. `prob_top` is the probability
        that the feature is among the row's top `count`, `prob_rank` that it has this very rank,
        and `prob_order` that the list is right down to here. They are NaN without a posterior.
        `data` is the row's own value of the feature.
        """
        return probabilities.top_reasons(self.for_output(output), count, by)

    def steps(self, coalition: Iterable[Hashable]) -> list[str]:
        """How one sample is drawn when these features are known, a sentence for each step."""
        return steps.sampling_steps(self, coalition)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        rows: bool | Iterable[Hashable] = False,
        sensitivity: "Sensitivity | None" = None,
        title: str | None = None,
        prob: float = 0.95,
        by: Any = None,
        against: Hashable = None,
        weights: Any = None,
        clusters: Any = None,
        population: bool = True,
    ) -> None:
        """Write one HTML file that needs nothing else: findings, assumptions, plots and methods.

        Parameters
        ----------
        path
            Where to write it.
        rows
            By default the report holds only averages over at least five rows. A list of labels
            adds those rows, and no others. True adds plots and a table of all rows.
        sensitivity
            What `explainer.sensitivity` gave for these rows, or for some of them.
        title
            The page's heading.
        prob
            The probability of each interval.
        by, against
            Groups, as in `importance`, for a section that compares each with the group `against`.
            By default that is the largest.
        weights, clusters, population
            For all averages in the report, as in `importance`.
        """
        from probshap.report.page import write_report

        sampling = read_sampling(self, weights, clusters, population)
        write_report(self, path, rows, sensitivity, title, prob, sampling, by, against)

    def methods(
        self,
        *,
        sensitivity: "Sensitivity | None" = None,
        contrasts: bool = False,
        weights: Any = None,
        clusters: Any = None,
        population: bool = True,
    ) -> str:
        """The report's methods section and its references, as plain text for a paper.

        `contrasts` adds how groups were compared. The other arguments are those of `report`.
        """
        from probshap.report.methods import methods_text

        sampling = read_sampling(self, weights, clusters, population)
        return methods_text(self, sampling, sensitivity, contrasts)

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
        return descriptions.describe(self)

    def _repr_html_(self) -> str:
        from probshap.report.notebook import explanation_html

        return explanation_html(self)
