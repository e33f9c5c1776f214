"""Several explanations of the same rows, side by side."""

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.common.checks import require_choice, require_share, shown
from probshap.results import averages, descriptions, tables, words
from probshap.results.alignment import aligned
from probshap.results.datatree import flat_index
from probshap.results.explanation import Explanation
from probshap.results.intervals import PosteriorValues

if TYPE_CHECKING:
    from probshap.plots import ComparisonPlots

_SOURCE_OF_DRAWS = ("family", "training_hash", "seed", "draws")


def compare(results: Mapping[str, Explanation]) -> "Comparison":
    """Put explanations of the same rows side by side.

    Parameters
    ----------
    results
        Two or more results by label. The first is the reference. They may differ in kind, graph,
        family, predictor and groups, but not in their rows, outputs or scale.

    Examples
    --------
    >>> import probshap as ps
    >>> X = [[0.0, 0.0], [2.0, 2.0]]
    >>> models = {"first": lambda X: X[:, 0], "second": lambda X: X[:, 1]}
    >>> results = {k: ps.Explainer(f, X, kind="marginal")(X) for k, f in models.items()}
    >>> ps.compare(results).ranks().to_dict("list")
    {'first': [1, 2], 'second': [2, 1]}
    """
    if isinstance(results, Mapping) and len(results) < 2:
        raise ValueError(f"`results` must hold at least two results, not {len(results)}.")
    return Comparison(results)


class Comparison:
    """What `compare` returns.

    Attributes
    ----------
    results
        By label, with their rows in the order of the first, which is the reference.
    feature_names
        The features of all results. A result that lacks one, as after grouping, has NaN for it.
    """

    def __init__(self, results: Mapping[str, Explanation]) -> None:
        if not isinstance(results, Mapping) or not results:
            raise TypeError(
                "`results` must map labels to results, such as {'causal': a, 'marginal': b}, not "
                f"{'an empty one' if isinstance(results, Mapping) else type(results).__name__}."
            )
        first = next(iter(results.values()))
        self.results = {label: aligned(label, each, first) for label, each in results.items()}
        self.reference = first
        self.feature_names = list({name: 0 for each in results.values() for name in each.players})

    @property
    def plot(self) -> "ComparisonPlots":
        """Plots of the results side by side."""
        from probshap.plots import ComparisonPlots

        return ComparisonPlots(self)

    def summary(self) -> pd.DataFrame:
        """A line for each result, compared with the reference on the features that both have.

        `difference` is the root mean square difference, and `sign_flips` the share of values whose
        signs are opposite beyond numerical error. `rank_changes` counts the features that change
        places in importance. `paired` says whether `differences` has intervals. `msev` and
        `msev_error` are given for conditional results that share predictions and coalitions.
        If any result was computed with `reference=`, `reference_rows` counts those rows.
        """
        values, signs = self.stack(lambda result: result.values), self.stack(tables.signs)
        sizes, lines = self.sizes(), []
        for i, result in enumerate(self.results.values()):
            same = [_same_player(result, self.reference, name) for name in self.feature_names]
            both = np.flatnonzero(same)
            line = {name: result.settings.get(name) for name in ("kind", "asymmetric", "family")}
            if len(both):
                line |= {
                    "difference": tables.rms((values[i] - values[0])[:, both]),
                    "sign_flips": np.mean((signs[i] * signs[0])[:, both] < 0),
                    "rank_changes": np.count_nonzero(np.diff(rank(sizes[[0, i]][:, both]), axis=0)),
                }
            if any(each.settings.get("reference_rows") for each in self.results.values()):
                line["reference_rows"] = result.settings.get("reference_rows", 0)
            line["paired"] = share_draws(result, self.reference)
            lines.append(line | {"seconds": result.settings.get("seconds")})
        summary = pd.DataFrame(lines, flat_index(list(self.results), "result"))
        return summary.join(self.msev()[["msev", "msev_error"]])

    def values(self) -> pd.DataFrame:
        """Every value, by row and feature, with a column for each result."""
        return self._side_by_side(self.stack(lambda result: result.values), "row", "feature")

    def importance(self) -> pd.DataFrame:
        """Each feature's mean absolute value, with a column for each result."""
        return self._side_by_side(self.sizes(), "feature")

    def ranks(self) -> pd.DataFrame:
        """Each feature's place in importance, from 1, with a column for each result."""
        return self._side_by_side(rank(self.sizes()), "feature").astype("Int64")

    def differences(
        self, label: str | None = None, reference: str | None = None, prob: float = 0.95
    ) -> pd.DataFrame:
        """One result's values less another's: by default, the second's less the first's.

        The columns are those of `Explanation.summary`, and `sign_flip`. If the two share their
        posterior draws, these are subtracted in pairs, so that what moves both results alike
        cancels. Otherwise they have no joint posterior, and `sd`, `lower` and `upper` are NaN.
        """
        require_share("prob", prob)
        a, b, names, (i, j) = self.pair(label, reference)
        mean = a.values[:, i] - b.values[:, j]
        error = np.hypot(a.mc_error[:, i], b.mc_error[:, j])
        columns = {name: np.full_like(mean, np.nan) for name in ("sd", "lower", "upper")}
        if share_draws(a, b):
            assert a.draw_array is not None
            assert b.draw_array is not None
            for rows, block in tables.blocks(a.draw_array):
                draws = block[:, :, i] - b.draw_array[:, rows][:, :, j]
                found = PosteriorValues(mean[rows], draws, error[rows]).columns(prob)
                for name, column in columns.items():
                    column[rows] = found[name]
        columns["mc_error"] = error
        columns["sign_flip"] = tables.signs(a)[:, i] * tables.signs(b)[:, j] < 0
        return tables.table({"mean": mean} | columns, a, "row", "feature", features=names)

    def msev(self) -> pd.DataFrame:
        """MSEv of the results that it can rank, and each one's paired gap to the best of them.

        Those are the conditional results with the same predictions and coalitions. The table is
        empty unless there are at least two.
        """
        results = {label: r for label, r in self.results.items() if _has_msev(r)}
        sets = ([k for k, b in results.items() if _same_game(a, b)] for a in results.values())
        labels = max((found for found in sets if len(found) > 1), key=len, default=[])
        rows = pd.DataFrame({label: results[label].row_msev for label in labels}, dtype=float)
        gaps = rows.sub(rows[rows.mean().idxmin()], axis=0) if labels else rows
        columns = {"msev": rows.mean(), "msev_error": rows.sem()}
        return pd.DataFrame(columns | {"gap": gaps.mean(), "gap_error": gaps.sem()}, dtype=float)

    def stack(self, read: Callable[[Explanation], np.ndarray]) -> np.ndarray:
        """From each result's (rows, its features, ...) to (results, rows, all features, ...)."""
        spread = []
        for result in self.results.values():
            array = read(result)
            whole = np.full((len(array), len(self.feature_names), *array.shape[2:]), np.nan)
            whole[:, [self.feature_names.index(name) for name in result.players]] = array
            spread.append(whole)
        return np.array(spread)

    def sizes(self) -> np.ndarray:
        """The importances as (results, features, ...)."""
        return self.stack(lambda result: averages.sizes(result)[None])[:, 0]

    def labels(self, label: str | None, reference: str | None) -> tuple[str, str]:
        """The labels of two results: by default the second and the first."""
        labels = list(self.results)
        reference = labels[0] if reference is None else reference
        require_choice("reference", reference, labels)
        label = next((k for k in labels if k != reference), reference) if label is None else label
        require_choice("label", label, labels)
        return label, reference

    def pair(
        self, label: str | None, reference: str | None
    ) -> tuple[Explanation, Explanation, list[Hashable], list[list[int]]]:
        """Two results, the features that they share, and their positions in each."""
        label, reference = self.labels(label, reference)
        a, b = self.results[label], self.results[reference]
        names = [name for name in b.players if _same_player(a, b, name)]
        if not names:
            raise ValueError(f"{shown(label)} and {shown(reference)} have no feature in common.")
        return a, b, names, [[r.feature_names.index(name) for name in names] for r in (a, b)]

    def for_output(self, output: Hashable) -> "Comparison":
        """The same comparison for one of several outputs."""
        return Comparison({k: result.for_output(output) for k, result in self.results.items()})

    def __repr__(self) -> str:
        table = self.summary().dropna(axis=1, how="all")
        heading = descriptions.printed(self._heading(), assumptions(self))
        return f"{heading}\n{table.to_string(float_format='{:.4g}'.format)}"

    def _repr_html_(self) -> str:
        from probshap.report.notebook import table_html

        return table_html(
            self._heading(), self.summary().dropna(axis=1, how="all"), assumptions(self)
        )

    def _heading(self) -> str:
        rows, first = words.rows(self.reference), next(iter(self.results))
        return f"{len(self.results)} results for {rows}, set against {shown(first)}."

    def _side_by_side(self, stacked: np.ndarray, *dims: str) -> pd.DataFrame:
        columns = dict(zip(self.results, stacked, strict=True))
        return tables.table(columns, self.reference, *dims, features=self.feature_names)


def assumptions(comparison: Comparison) -> list[str]:
    """What the results with reference rows or mediators mean, and whether their bases differ."""
    results = comparison.results
    lines = sentences_by_result(comparison, lambda each: " ".join(descriptions.assumptions(each)))
    if len({each.settings.get("reference_hash") for each in results.values()}) > 1:
        lines.append("The results start from different base values, so their sums differ too.")
    return lines


def sentences_by_result(comparison: Comparison, say: Callable[[Explanation], str]) -> list[str]:
    """A text about each result: once if it is the same for all, or else after their labels."""
    labels: dict[str, list[str]] = {}
    for label, result in comparison.results.items():
        labels.setdefault(say(result), []).append(label)
    if len(labels) == 1:
        return [text for text in labels if text]
    return [f"{words.series(names)}: {words.uncapitalised(s)}" for s, names in labels.items() if s]


def share_draws(a: Explanation, b: Explanation) -> bool:
    """Whether each draw of `a` rests on the same feature distribution as that draw of `b`."""
    if a.draw_array is None or b.draw_array is None:
        return False
    return all(a.settings.get(name) == b.settings.get(name) for name in _SOURCE_OF_DRAWS)


def rank(sizes: np.ndarray) -> np.ndarray:
    """Ranks along the second axis: 1 for the largest, shared by ties, and NaN for NaN."""
    tolerance = 1e-9 * np.nanmax(sizes, axis=1, keepdims=True)
    larger = (sizes[:, None] > (sizes + tolerance)[:, :, None]).sum(axis=2)
    return np.where(np.isnan(sizes), np.nan, larger + 1)


def _same_player(a: Explanation, b: Explanation, name: Hashable) -> bool:
    return name in a.players and name in b.players and {*a.players[name]} == {*b.players[name]}


def _has_msev(result: Explanation) -> bool:
    conditional = result.settings["kind"] == "conditional"
    return conditional and result.has_msev and result.coalitions is not None


def _same_game(a: Explanation, b: Explanation) -> bool:
    assert a.coalitions is not None
    assert b.coalitions is not None
    if not all(_same_player(a, b, name) for name in a.players | b.players):
        return False
    tried = [np.unique(c[a.feature_names].to_numpy(), axis=0) for c in (a.coalitions, b.coalitions)]
    tolerance = 1e-6 * np.abs(a.predictions).max()
    return np.array_equal(tried[0], tried[1]) and np.allclose(
        a.predictions, b.predictions, 0, tolerance
    )
