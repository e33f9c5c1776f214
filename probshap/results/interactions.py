"""The pairwise interaction values of an explanation."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.common.checks import require_flag
from probshap.results import averages, datatree, descriptions, preview, tables, words
from probshap.results.sampling import PerRow, read_sampling
from probshap.results.selecting import find_feature
from probshap.weights.interaction_index import cell_numbers

if TYPE_CHECKING:
    import shap
    import xarray as xr

    from probshap.plots import InteractionPlots
    from probshap.results.explanation import Explanation

_PRINTED_PAIRS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """The Shapley interaction index of each pair of players, laid out as shap does.

    Each row has a symmetric matrix. Half of a pair's index is on each side of the diagonal, and the
    rest of a player's value (its main effect) is on it, so each line adds up to that value. The
    tables and plots show these same entries. To select rows or outputs, or to save, use the
    explanation.

    Attributes
    ----------
    explanation
        The result that they belong to.

    Examples
    --------
    >>> import probshap as ps
    >>> explainer = ps.Explainer(lambda X: X[:, 0] * X[:, 1], [[0.0, 0.0]], kind="marginal")
    >>> result = explainer([[2.0, 3.0]], interactions=True, posterior=False)
    >>> result.interactions.values.round(6) + 0
    array([[[0., 3.],
            [3., 0.]]])
    """

    explanation: "Explanation"

    @cached_property
    def pairs(self) -> "Explanation":
        """The upper triangle and the diagonal, as an explanation whose features are pairs.

        It copies no draws, so use it for draws that do not fit in memory.
        """
        whole = self.explanation
        cells = datatree.with_zero_base(datatree.arrays(whole.tree, "interaction"))
        players: dict[Hashable, list[Hashable]] = {
            (a, b): list(dict.fromkeys(whole.players[a] + whole.players[b]))
            for a, b in datatree.pair_labels(whole.feature_names)
        }
        settings = whole.settings | {"part": "interaction"}
        return replace(
            whole,
            tree=datatree.make_tree(datatree.lay_out(cells)),
            players=players,
            settings=settings,
        )

    @cached_property
    def positions(self) -> np.ndarray:
        """Players by players: where each entry of the matrix is among `pairs`."""
        return cell_numbers(len(self.explanation.players))

    @cached_property
    def values(self) -> np.ndarray:
        """The posterior mean, as rows by players by players, with outputs last if several."""
        return self.pairs.values[:, self.positions]

    @cached_property
    def mc_error(self) -> np.ndarray:
        """The numerical standard error of `values`."""
        return self.pairs.mc_error[:, self.positions]

    @cached_property
    def sd(self) -> np.ndarray:
        """The posterior standard deviation; NaN for a plug-in estimate."""
        return self.pairs.sd[:, self.positions]

    @property
    def draws(self) -> "xr.DataArray | None":
        """Posterior draws by `draw`, `row`, `feature` and `other`. None for a plug-in estimate.

        The matrices are built in memory on each use.
        """
        if self.pairs.draw_array is None:
            return None
        matrices = np.asarray(self.pairs.draw_array)[:, :, self.positions]
        return self.explanation.labelled(matrices, "draw", "row", "feature", "other")

    @property
    def plot(self) -> "InteractionPlots":
        """The plots, such as `result.interactions.plot.heatmap()`."""
        from probshap.plots import InteractionPlots

        return InteractionPlots(self)

    @cached_property
    def off_diagonal(self) -> np.ndarray:
        """The positions among `pairs` of the pairs of two different players."""
        return self.positions[np.triu_indices(len(self.positions), 1)]

    def position(self, a: Hashable, b: Hashable) -> int:
        """Where the pair of these two features is among `pairs`."""
        first = find_feature(self.explanation, a, "a")
        return int(self.positions[first, find_feature(self.explanation, b, "b")])

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """As `Explanation.summary`, for each entry, by `row`, `feature` and `other`."""
        columns = tables.summary_columns(self.pairs, prob)
        matrices = {name: array[:, self.positions] for name, array in columns.items()}
        return tables.table(matrices, self.explanation, "row", "feature", "other")

    def importance(
        self,
        prob: float = 0.95,
        *,
        diagonal: bool = False,
        by: PerRow | None = None,
        weights: PerRow | None = None,
        clusters: PerRow | None = None,
        population: bool = True,
    ) -> pd.DataFrame:
        """Each pair's mean absolute entry over the rows, largest first, by `feature` and `other`.

        Each pair appears once, and `diagonal=True` adds the main effects. The correction for
        numerical noise and the other arguments are those of `Explanation.importance`.
        """
        table = self.pairs.importance(
            prob, by=by, weights=weights, clusters=clusters, population=population
        )
        return self._by_pair(table, diagonal)

    def _by_pair(self, table: pd.DataFrame, diagonal: bool) -> pd.DataFrame:
        """Split a table's level of pairs into `feature` and `other`."""
        levels = [table.index.get_level_values(name) for name in table.index.names]
        at = table.index.names.index("feature")
        pairs = levels[at]
        levels[at : at + 1] = [
            datatree.flat_index([a for a, _ in pairs], "feature"),
            datatree.flat_index([b for _, b in pairs], "other"),
        ]
        table = table.set_axis(pd.MultiIndex.from_arrays(levels))
        return (
            table
            if require_flag("diagonal", diagonal)
            else table.loc[np.array([a != b for a, b in pairs])]
        )

    def to_shap(self) -> "shap.Explanation":
        """A `shap.Explanation` whose values are the matrices, as shap's own interaction values."""
        from probshap.results.for_shap import to_shap

        return to_shap(self.explanation, self.values)

    def __len__(self) -> int:
        return len(self.explanation)

    def __getstate__(self) -> dict[str, "Explanation"]:
        """The explanation, without the cached properties."""
        return {"explanation": self.explanation}

    def __repr__(self) -> str:
        heading, lines, table = self._overview()
        text = descriptions.printed(heading, lines)
        if table.empty:
            return text
        return f"{text}\n{table.head(_PRINTED_PAIRS).to_string(float_format='{:.3g}'.format)}"

    def _repr_html_(self) -> str:
        from probshap.report.notebook import table_html

        heading, lines, table = self._overview()
        return table_html(heading, table, lines, _PRINTED_PAIRS)

    def _overview(self) -> tuple[str, list[str], pd.DataFrame]:
        """The heading, the sentences and the table that printing shows."""
        whole, pairs = self.explanation, self.pairs
        sampling = read_sampling(whole)
        table = averages.ranked(pairs, preview.importance(pairs, sampling), 0.95)
        count = words.count(len(self.off_diagonal), "pair")
        heading = (
            f"{words.title(pairs)} for {words.rows(whole)} and {count} of features, explaining the "
            f"{words.scale(whole)}."
        )
        lines = [descriptions.INTERACTIONS, *descriptions.assumptions(pairs)]
        lines += [descriptions.coverage(whole), preview.note(pairs)]
        if len(self.off_diagonal):
            lines.append(words.averaged_over(whole, sampling))
            lines.append("The pairs with the largest mean absolute entries:")
        table = self._by_pair(table, diagonal=False).dropna(axis=1, how="all")
        return heading, list(filter(None, lines)), table
