"""What each row's features and prediction would have been, had some features been set."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import numpy.typing as npt
import pandas as pd

from probshap.results import datatree, selecting, tables
from probshap.results.base import Result

if TYPE_CHECKING:
    import xarray as xr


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
        The features as they would have been, and as they are.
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
        cells = datatree.arrays(self.tree, "difference") | {"base_draw_array": None}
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

    def take(self, positions: npt.ArrayLike | slice) -> Self:
        """The rows at some positions: a list, a slice or a mask."""
        rows = selecting.read_positions(self, positions)
        changes = {
            name: np.asarray(value)[rows] if pd.api.types.is_list_like(value) else value
            for name, value in self.changes.items()
        }
        return replace(super().take(rows), factual=self.factual.iloc[rows], changes=changes)

    def __repr__(self) -> str:
        return f"Counterfactual predictions for {len(self):,} rows."
