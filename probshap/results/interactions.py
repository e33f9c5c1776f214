"""The pairwise interaction values of an explanation."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.results import averages, datatree, descriptions, tables
from probshap.results.sampling import PerRow, read_sampling
from probshap.results.selecting import find_feature

if TYPE_CHECKING:
    import shap
    import xarray as xr

    from probshap.results.explanation import Explanation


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
    >>> explainer([[2.0, 3.0]], interactions=True).interactions.values.round(6) + 0
    array([[[0., 3.],
            [3., 0.]]])
    """

    explanation: "Explanation"

    @cached_property
    def pairs(self) -> "Explanation":
        """The upper triangle and the diagonal, as an explanation whose features are pairs.

        It copies nothing, so it is the way to read draws that do not fit in memory.
        """
        whole = self.explanation
        cells = datatree.arrays(whole.tree, "interaction")
        cells |= {"base_values": whole.base_values, "base_draw_array": None}
        cells["predictions"] = whole.base_values + cells["values"].sum(axis=1)
        players = {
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
        count = len(self.explanation.players)
        first, second = np.triu_indices(count)
        positions = np.empty((count, count), dtype=int)
        positions[first, second] = positions[second, first] = np.arange(len(first))
        return positions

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
        """Posterior draws by `draw`, `row`, `feature` and `other`. None for a plug-in estimate."""
        if self.pairs.draw_array is None:
            return None
        matrices = np.asarray(self.pairs.draw_array)[:, :, self.positions]
        return self.explanation.labelled(matrices, "draw", "row", "feature", "other")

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
        sampling = read_sampling(self.explanation, weights, clusters, population)
        table = averages.importance(self.pairs, prob, by, sampling)
        levels = [table.index.get_level_values(name) for name in table.index.names]
        at = table.index.names.index("feature")
        pairs = levels[at]
        levels[at : at + 1] = [
            datatree.flat_index([a for a, _ in pairs], "feature"),
            datatree.flat_index([b for _, b in pairs], "other"),
        ]
        table = table.set_axis(pd.MultiIndex.from_arrays(levels))
        return table if diagonal else table.loc[np.array([a != b for a, b in pairs])]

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
        return descriptions.heading(self.explanation)
