"""Whether conclusions survive other causal assumptions."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.common.checks import listing
from probshap.results import tables, words
from probshap.results.comparison import Comparison, rank
from probshap.results.explanation import Explanation

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Sensitivity:
    """The same rows, explained under several sets of assumptions.

    A sign is taken as zero where numerical error alone could account for the value. It *holds*
    if every case gives the same sign, and *flips* if two cases give opposite ones.

    Parameters
    ----------
    results
        An explanation for each case, by label. The first has the user's own assumptions.

    Attributes
    ----------
    results
        As given.
    comparison
        The cases as `compare` gives them, with their values and paired differences.

    Examples
    --------
    >>> import probshap as ps
    >>> X = [[0.0, 0.0], [2.0, 2.0]]
    >>> models = {"own": lambda X: X[:, 0] + X[:, 1], "other": lambda X: X[:, 0] - X[:, 1]}
    >>> results = {k: ps.Explainer(f, X, kind="marginal")(X) for k, f in models.items()}
    >>> Sensitivity(results).ranges()["sign_holds"].tolist()
    [True, False, True, False]
    """

    def __init__(self, results: Mapping[str, Explanation]) -> None:
        self.comparison = Comparison(results)
        self.results = self.comparison.results
        for label, result in self.results.items():
            if odd := result.players.keys() ^ self.comparison.reference.players.keys():
                raise ValueError(
                    f"`results[{label!r}]` and the first result must have the same features, but "
                    f"only one has {listing(odd)}. Use `compare` for different groups."
                )

    def summary(self) -> pd.DataFrame:
        """A line for each feature, most important first.

        `importance` is its mean absolute value under the user's own assumptions. `lowest` and
        `highest` are the extremes over the cases, which `lowest_under` and `highest_under` name.
        `best_rank` and `worst_rank` are its places in importance. `sign_holds` and `sign_flips`
        are shares of the rows.
        """
        sizes = self.comparison.sizes()
        places = rank(sizes).astype(int)
        columns = {"importance": sizes[0]} | self._extremes(sizes)
        columns |= {"best_rank": places.min(axis=0), "worst_rank": places.max(axis=0)}
        columns |= {k: cells.mean(axis=0) for k, cells in sign_checks(self.comparison).items()}
        table = tables.table(columns, self.comparison.reference, per_row=False)
        return table.sort_values("importance", ascending=False, kind="stable")

    def ranges(self, prob: float = 0.95) -> pd.DataFrame:
        """A line for each row and feature.

        `value` is under the user's own assumptions, and `lowest` and `highest` are the extremes
        over the cases. `lower` and `upper` enclose every case's interval (NaN for plug-in
        estimates), so a sign is sure under all assumptions if they exclude zero.
        """
        values = self.comparison.stack(lambda result: result.values)
        bounds = self.comparison.stack(lambda result: tables.bounds(result, prob))
        columns = {"value": values[0]} | self._extremes(values)
        columns |= {"lower": bounds[..., 0].min(axis=0), "upper": bounds[..., 1].max(axis=0)}
        columns |= sign_checks(self.comparison)
        return tables.table(columns, self.comparison.reference, per_row=True)

    def for_output(self, output: Hashable) -> "Sensitivity":
        """The same cases for one of several outputs."""
        return Sensitivity(self.comparison.for_output(output).results)

    def plot(
        self,
        row: Hashable = None,
        *,
        output: Hashable = None,
        max_features: int = 15,
        prob: float = 0.95,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Each feature's range over the cases: of its importance, or of its value in one `row`."""
        from probshap.plots.comparing import sensitivity

        return sensitivity(self.for_output(output), row, max_features, prob, ax)

    def __repr__(self) -> str:
        table = self.summary().drop(columns=["lowest_under", "highest_under"])
        return f"{self._heading()}\n{table.to_string(float_format='{:.3g}'.format)}"

    def _repr_html_(self) -> str:
        from probshap.report.notebook import table_html

        return table_html(self._heading(), self.summary())

    def _heading(self) -> str:
        rows = words.rows(self.comparison.reference)
        cases = words.count(len(self.results), "set")
        named = listing(self.results, most=5)
        return f"Mean absolute Shapley values of {rows} under {cases} of assumptions:\n{named}."

    def _extremes(self, stacked: np.ndarray) -> dict[str, np.ndarray]:
        labels = tables.flat_index(list(self.results), "case").to_numpy()
        return {
            "lowest": stacked.min(axis=0),
            "highest": stacked.max(axis=0),
            "lowest_under": labels[stacked.argmin(axis=0)],
            "highest_under": labels[stacked.argmax(axis=0)],
        }


def own_kind(cases: Comparison) -> np.ndarray:
    """A mask of the cases that ask the first one's question, perhaps on another graph."""
    kinds = [
        (each.settings["kind"], each.settings["asymmetric"]) for each in cases.results.values()
    ]
    return np.array([kind == kinds[0] for kind in kinds])


def sign_checks(cases: Comparison) -> dict[str, np.ndarray]:
    """For each row and feature, whether its sign holds, and whether it flips."""
    spread = np.ptp(cases.stack(tables.signs), axis=0)
    return {"sign_holds": spread == 0, "sign_flips": spread == 2}
