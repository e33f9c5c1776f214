"""Whether conclusions survive other causal assumptions."""

import os
import textwrap
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.common.checks import listing, require_share, shown
from probshap.results import averages, tables, words
from probshap.results.comparison import Comparison, assumptions, rank
from probshap.results.datatree import flat_index
from probshap.results.explanation import Explanation
from probshap.results.sampling import PerRow, Sampling, read_sampling
from probshap.results.steps import components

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
            if unshared := result.players.keys() ^ self.comparison.reference.players.keys():
                raise ValueError(
                    f"`results[{shown(label)}]` and the first result must have the same features, "
                    f"but only one has {listing(unshared)}. Use `compare` for different groups."
                )

    def summary(
        self,
        prob: float = 0.95,
        *,
        weights: PerRow | None = None,
        clusters: PerRow | None = None,
        population: bool = True,
    ) -> pd.DataFrame:
        """A line for each feature, most important first.

        `importance` is its mean absolute value under the user's own assumptions. `lowest` and
        `highest` are the extremes over the cases, which `lowest_under` and `highest_under` name.
        `best_rank` and `worst_rank` are its places in importance. `sign_holds` and `sign_flips`
        are shares of the rows. `lower` and `upper` enclose every case's interval of the
        importance. The arguments are as in `Explanation.importance`.
        """
        sampling = read_sampling(self.comparison.reference, weights, clusters, population)
        return summarise(self, require_share("prob", prob), sampling)

    def own_kind(self) -> "Sensitivity":
        """The cases that ask the user's own question, and differ only in their graph."""
        kept = zip(self.results.items(), same_kind(self.comparison), strict=True)
        return Sensitivity(dict(case for case, alike in kept if alike))

    def ranges(self, prob: float = 0.95) -> pd.DataFrame:
        """A line for each row and feature.

        `value` is under the user's own assumptions, and `lowest` and `highest` are the extremes
        over the cases. `lower` and `upper` enclose every case's interval (NaN for plug-in
        estimates), so a sign is sure under all assumptions if they exclude zero.
        """
        values = self.comparison.stack(lambda result: result.values)
        bounds = self.comparison.stack(lambda result: tables.bounds(result, prob))
        columns = {"value": values[0]} | _extremes(self, values)
        columns |= {"lower": bounds[..., 0].min(axis=0), "upper": bounds[..., 1].max(axis=0)}
        columns |= sign_checks(self.comparison)
        return tables.table(columns, self.comparison.reference, "row", "feature")

    def for_output(self, output: Hashable) -> "Sensitivity":
        """The same cases for one of several outputs."""
        return Sensitivity(self.comparison.for_output(output).results)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all cases to one netCDF file, whole or not at all, which `load` opens."""
        from probshap.results.storage import save

        save(self, path)

    def plot(
        self,
        row: Hashable = None,
        *,
        output: Hashable = None,
        max_features: int = 15,
        prob: float = 0.95,
        weights: PerRow | None = None,
        clusters: PerRow | None = None,
        population: bool = True,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Each feature's range over the cases: of its importance, or of its value in one `row`."""
        from probshap.plots.comparisons import sensitivity

        sampling = read_sampling(self.comparison.reference, weights, clusters, population)
        return sensitivity(self.for_output(output), row, max_features, prob, sampling, ax)

    def __repr__(self) -> str:
        heading, table = self._headline()
        heading = "\n".join(textwrap.fill(line, 100) for line in heading.splitlines())
        return f"{heading}\n{table.to_string(float_format='{:.3g}'.format)}"

    def _repr_html_(self) -> str:
        from probshap.report.notebook import table_html

        return table_html(*self._headline())

    def _headline(self) -> tuple[str, pd.DataFrame]:
        """The printed text and table. They leave out other kinds, which answer other questions."""
        names, alike = case_names(self), self.own_kind()
        others = [name for label, name in names.items() if label not in alike.results]
        lines = [
            f"Mean absolute Shapley values of {words.rows(self.comparison.reference)} under "
            f"{words.count(len(alike.results), 'set')} of assumptions:",
            f"{words.series([words.quoted(names[label]) for label in alike.results], most=5)}.",
        ]
        if others:
            named = words.series(map(words.quoted, others), most=5)
            lines.append(f"`.summary()` also counts other kinds of value: {named}.")
        lines += assumptions(alike.comparison)
        return "\n".join(lines), alike.summary().drop(columns=["lowest_under", "highest_under"])


def summarise(cases: Sensitivity, prob: float, sampling: Sampling) -> pd.DataFrame:
    def figures(result: Explanation) -> np.ndarray:
        means = averages.average(result, sampling)
        return np.stack([means.mean, *means.bounds(prob)])

    sizes, lower, upper = cases.comparison.stack(figures).swapaxes(0, 1)
    places = rank(sizes).astype(int)
    columns = {"importance": sizes[0]} | _extremes(cases, sizes)
    columns |= {"best_rank": places.min(axis=0), "worst_rank": places.max(axis=0)}
    columns |= sign_shares(cases.comparison, sampling)
    columns |= {"lower": lower.min(axis=0), "upper": upper.max(axis=0)}
    table = tables.table(columns, cases.comparison.reference, "feature")
    return table.sort_values("importance", ascending=False, kind="stable")


def _extremes(cases: Sensitivity, stacked: np.ndarray) -> dict[str, np.ndarray]:
    labels = flat_index(list(cases.results), "case").to_numpy()
    return {
        "lowest": stacked.min(axis=0),
        "highest": stacked.max(axis=0),
        "lowest_under": labels[stacked.argmin(axis=0)],
        "highest_under": labels[stacked.argmax(axis=0)],
    }


def case_names(cases: Sensitivity) -> dict[str, str]:
    """Each case's name in words, where its label gives a pattern such as "confounding no,yes"."""
    names = {}
    for label, case in cases.results.items():
        start, pattern, _ = words.label(label).partition(", confounding ")
        names[label] = words.label(label)
        if pattern and case.settings.get("graph"):
            shared = confounded_sets(case)
            causes = " and ".join(f"a hidden cause of {members}" for members in shared)
            names[label] = f"{start}, with {causes or 'no hidden cause'}"
    return names


def confounded_sets(case: Explanation) -> list[str]:
    """The sets of features that a causal case takes to share a hidden cause."""
    parts = components(case.settings["graph"])
    return [words.series(members, 4) for members, flag, _ in parts if flag and len(members) > 1]


def same_kind(cases: Comparison) -> np.ndarray:
    """A mask of the cases that ask the first one's question, perhaps on another graph."""
    kinds = [
        (each.settings["kind"], each.settings["asymmetric"]) for each in cases.results.values()
    ]
    return np.array([kind == kinds[0] for kind in kinds])


def sign_checks(cases: Comparison) -> dict[str, np.ndarray]:
    """For each row and feature, whether its sign holds, and whether it flips."""
    spread = np.ptp(cases.stack(tables.signs), axis=0)
    return {"sign_holds": spread == 0, "sign_flips": spread == 2}


def sign_shares(cases: Comparison, sampling: Sampling) -> dict[str, np.ndarray]:
    """For each feature, the weighted shares of rows in which its sign holds, and flips."""
    checks = sign_checks(cases).items()
    return {name: np.average(cells, axis=0, weights=sampling.weights) for name, cells in checks}
