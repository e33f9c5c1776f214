"""The result of an explainer."""

import os
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probshap.results import selecting, statements, steps, tables, words
from probshap.results.cells import player_cells
from probshap.results.versions import library_versions

if TYPE_CHECKING:
    import shap
    import xarray as xr

    from probshap.plots import Plots
    from probshap.results.sensitivity import Sensitivity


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
    versions
        The versions of the libraries that computed it.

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
    versions: dict[str, str] = field(default_factory=lambda: dict(library_versions()))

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
    def has_posterior(self) -> bool:
        """Whether there are draws, and something uncertain for them to differ by."""
        return self.draw_array is not None and bool(self.settings.get("covers"))

    @property
    def mask(self) -> np.ndarray:
        """Rows by players: False where a row lacks a player, as past the end of a sequence."""
        return np.broadcast_to(True, self.values.shape[:2])

    def widely_shared(self, rows: np.ndarray, least: int) -> "Explanation":
        """Without players that some, but fewer than `least`, of these rows have."""
        return self

    @property
    def owners(self) -> np.ndarray:
        """For each row, a number for the individual that it tells of. Reports count these."""
        return np.arange(len(self))

    @property
    def plot(self) -> "Plots":
        """The plots, such as `result.plot.waterfall(row=0)`."""
        from probshap.plots import Plots

        return Plots(self)

    @cached_property
    def sd(self) -> np.ndarray:
        """The posterior standard deviation; NaN for a plug-in estimate."""
        if self.draw_array is None:
            return np.full_like(self.values, np.nan)
        return tables.by_rows(lambda draws: draws.std(axis=0, ddof=1), self.draw_array)

    @property
    def noisy(self) -> np.ndarray:
        """The cells whose interval is a rough one, since noise was over twice its sd."""
        return (self.noise > 2 * self.sd) & self.has_posterior

    @cached_property
    def extrapolation(self) -> pd.Series | None:
        """For each player, the share of its value that rests on parents unlike any in the data.

        None unless the values are causal and the feature model was fitted to a table.
        """
        find = self.find_extrapolation
        return find() if callable(find) else find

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
        """Each value's `mean`, `sd`, equal-tailed `lower` and `upper`, and `mc_error`."""
        return tables.summary(self, prob)

    def importance(self, prob: float = 0.95) -> pd.DataFrame:
        """As `summary`, for each player's mean absolute value over the rows, largest first.

        The intervals are for these very rows. They leave out how other rows would differ.
        """
        return tables.importance(self, prob)

    def prob_positive(self, *, output: Hashable = None) -> pd.DataFrame:
        """The posterior probability that each value is above zero, as rows by features."""
        return statements.prob_positive(self.for_output(output))

    def prob_outranks(
        self, a: Hashable, b: Hashable, *, by: str = "size", output: Hashable = None
    ) -> pd.Series:
        """For each row, the posterior probability that feature `a` counts for more than `b`.

        `by` is "size" (absolute value), "positive" (raises it more) or "negative" (lowers it more).
        """
        return statements.prob_outranks(self.for_output(output), a, b, by)

    def prob_more_important(self, *, output: Hashable = None) -> pd.DataFrame:
        """The probability that each line's feature has a larger `importance` than each column's.

        Like that, it is for these very rows.
        """
        return statements.prob_more_important(self.for_output(output))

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
        return statements.top_reasons(self.for_output(output), count, by)

    def steps(self, coalition: Iterable[Hashable]) -> list[str]:
        """How one sample is drawn when these features are known, a sentence for each step."""
        return steps.sampling_steps(self, coalition)

    def take(self, positions: Any) -> "Explanation":
        """The rows at some positions: a list, a slice or a mask."""
        return selecting.take(self, positions)

    def for_output(self, output: Hashable) -> "Explanation":
        """One of several outputs, by its label."""
        return selecting.for_output(self, output)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, whole or not at all, which `load` and arviz both open."""
        from probshap.results.storage import save

        save(self, path)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        rows: bool | Iterable[Hashable] = False,
        sensitivity: "Sensitivity | None" = None,
        title: str | None = None,
        prob: float = 0.95,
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
        """
        from probshap.report.page import write_report

        write_report(self, path, rows, sensitivity, title, prob)

    def to_shap(self, prob: float = 0.95) -> "shap.Explanation":
        """A `shap.Explanation` for shap's own plots, whose waterfall shows the intervals."""
        from probshap.results.for_shap import to_shap

        return to_shap(self, prob)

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
            dim: tables.flat_index(labels.get(dim, range(size)), dim)
            for dim, size in zip(dims, array.shape, strict=True)
        }
        return xr.DataArray(array, coords, dims)

    def __len__(self) -> int:
        return len(self.values)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"find_extrapolation": self.extrapolation}

    def __repr__(self) -> str:
        return words.describe(self)

    def _repr_html_(self) -> str:
        from probshap.report.notebook import explanation_html

        return explanation_html(self)
