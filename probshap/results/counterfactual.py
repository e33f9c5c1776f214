"""What each row's features and prediction would have been, had some features been set."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import numpy.typing as npt
import pandas as pd

from probshap.results import averages, datatree, descriptions, selecting, tables, words
from probshap.results.base import Result
from probshap.results.intervals import PosteriorValues
from probshap.results.sampling import PerRow, Sampling, TableSample, read_sampling

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

_PRINTED_ROWS = 5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Counterfactual(Result):
    """What each row's features and prediction would have been, had some features been set.

    Beyond the graph, this assumes that a row keeps its noise when its causes change. Arrays have
    one entry for each row, with a last axis for outputs if there are several.

    Attributes
    ----------
    values, mc_error
        The posterior mean of the counterfactual prediction, and its numerical standard error.
    predictions
        The factual predictions.
    table, factual
        The features as they would have been, and as they are. Where a counterfactual value is
        uncertain, `table` holds a typical one.
    changes
        The features that were set, and their values.
    outputs, settings, versions
        As in `Explanation`.
    """

    factual: pd.DataFrame
    changes: dict[Hashable, Any]

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        factual = datatree.arrays(self.tree)["predictions"]
        return datatree.arrays(self.tree, "counterfactual") | {"predictions": factual}

    @property
    def draws(self) -> "xr.DataArray | None":
        """Posterior draws of `values`, by `draw` and `row`. None for a plug-in estimate."""
        return self.labelled(self.draw_array, "draw", "row")

    @cached_property
    def difference(self) -> Result:
        """The counterfactual prediction less the factual one, with `values`, `sd` and draws."""
        cells = datatree.arrays(self.tree, "difference")
        return Result(
            tree=datatree.make_tree(datatree.lay_out(cells, axes=())),
            table=self.table,
            outputs=self.outputs,
            settings=self.settings,
        )

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """As `Explanation.summary`, for each row's counterfactual prediction.

        Further columns hold the `factual` prediction and the `difference` from it, with its
        interval in `difference_lower` and `difference_upper`.
        """
        lower, upper = np.moveaxis(tables.bounds(self.difference, prob), -1, 0)
        columns = tables.summary_columns(self, prob) | {
            "factual": self.predictions,
            "difference": self.difference.values,
            "difference_lower": lower,
            "difference_upper": upper,
        }
        return tables.table(columns, self, "row")

    def average(
        self,
        prob: float = 0.95,
        *,
        weights: PerRow | None = None,
        clusters: PerRow | None = None,
        population: bool = True,
    ) -> pd.DataFrame:
        """The mean difference from the factual prediction over the rows, for each output.

        The columns and the arguments are those of `Explanation.importance`. A column's name means
        that column of the factual rows.
        """
        rows = TableSample(self.factual, self.settings)
        mean = self.mean_difference(read_sampling(rows, weights, clusters, population))
        labels = [words.quantity(self) if label is None else label for label in self.outputs]
        return pd.DataFrame(mean.columns(prob), datatree.flat_index(labels, "output"))

    def mean_difference(self, sampling: Sampling) -> PosteriorValues:
        """The posterior behind `average`, with one quantity for each output."""
        cells = tables.cells(self.difference)
        if len(self.outputs) == 1:
            cells = cells.map(lambda array: array[..., None])
        return averages.weighted_mean(cells, True, sampling, absolute=False)

    def plot(
        self,
        row: Hashable = None,
        *,
        output: Hashable = None,
        max_rows: int = 2000,
        prob: float = 0.95,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Each row's move from its factual to its counterfactual prediction, with an interval.

        Up to 25 rows are listed by label. More are a scatter plot of the difference against the
        factual prediction. The arguments are as in `Explanation.plot`.
        """
        from probshap.plots.counterfactual import counterfactual

        return counterfactual(self.for_output(output), row, max_rows, prob, ax)

    def take(self, positions: npt.ArrayLike | slice) -> Self:
        """The rows at some positions: a list, a slice or a mask."""
        rows = selecting.read_positions(self, positions)
        changes = {
            name: self.table[name].iloc[rows] if _varies_by_row(value) else value
            for name, value in self.changes.items()
        }
        return replace(super().take(rows), factual=self.factual.iloc[rows], changes=changes)

    @property
    def condition(self) -> str:
        """The changes in words, such as "smokes set to 0"."""
        phrases = [
            f"{words.label(name)} set to "
            + (
                "a value given for each row"
                if _varies_by_row(value)
                else words.feature_value(value)
            )
            for name, value in self.changes.items()
        ]
        return words.series(phrases) or "nothing changed"

    def __repr__(self) -> str:
        heading, lines, table = self._overview()
        text = table.to_string(float_format="{:.4g}".format)
        return f"{descriptions.printed(heading, lines)}\n{text}"

    def _repr_html_(self) -> str:
        from probshap.report.notebook import table_html

        heading, lines, table = self._overview()
        return table_html(heading, table, lines)

    def _overview(self) -> tuple[str, list[str], pd.DataFrame]:
        """The heading, the sentences and the table that printing shows."""
        heading = (
            f"Counterfactual {words.scale(self)} for {words.rows(self)}, with {self.condition}."
        )
        lines = [
            descriptions.COUNTERFACTUAL,
            *descriptions.models(self),
            descriptions.coverage(self),
        ]
        lines += self.settings.get("cautions", [])
        if len(self) > _PRINTED_ROWS:
            lines.append(f"The first {_PRINTED_ROWS} rows; `.average()` has the mean difference:")
        table = self.take(slice(_PRINTED_ROWS)).summary().dropna(axis=1, how="all")
        hidden = ["sd", "difference_lower", "difference_upper"]
        return heading, lines, table.drop(columns=hidden, errors="ignore")


def _varies_by_row(value: object) -> bool:
    """Whether a change gives a value for each row. A tuple is one category's label."""
    return pd.api.types.is_list_like(value) and not isinstance(value, tuple)
