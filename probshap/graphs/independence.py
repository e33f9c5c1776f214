"""Test the conditional independences that a chain graph implies."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from probshap.common.checks import listing, require_share, suggestion
from probshap.common.types import TableLike
from probshap.tables.containers import as_frame

_FEWEST_ROWS = 20
_MOST_PRODUCTS = 20


class Claim(NamedTuple):
    """`feature` is independent of `other`, given the features in `given`."""

    feature: Hashable
    other: Hashable
    given: tuple[Hashable, ...]


def claims(
    components: Sequence[tuple[Hashable, ...]], parents: Sequence[tuple[Hashable, ...]]
) -> Iterator[Claim]:
    """Given its parents, a component is independent of everything else that comes before it."""
    for i, (members, given) in enumerate(zip(components, parents, strict=True)):
        others = [name for earlier in components[:i] for name in earlier if name not in given]
        yield from (Claim(*pair, given) for pair in product(members, others))


def check_claims(
    implied: list[Claim], names: Sequence[Hashable], X: TableLike, test: str | None, alpha: float
) -> pd.DataFrame:
    """The table that `ChainGraph.check` describes."""
    require_share("alpha", alpha)
    table = as_frame(X, "X")
    if absent := [name for name in names if name not in table.columns]:
        raise ValueError(
            f"`X` lacks the column {listing(absent)}. {suggestion(absent[0], table.columns)}"
        )
    p_values: dict[Claim, float] = {}
    for rows, batch in _batches(table, implied):
        if test is None:
            p_values |= _residual_tests(rows, batch)
        else:
            p_values |= {claim: _pgmpy_test(rows, claim, test) for claim in batch}
    result = pd.DataFrame(implied, columns=list(Claim._fields))
    result["p_value"] = np.array([p_values[claim] for claim in implied], dtype=float)
    result = result.sort_values("p_value", kind="stable", ignore_index=True)
    holm = result["p_value"] * np.arange(len(result), 0, -1)
    result["adjusted"] = holm.cummax().clip(upper=1)
    result["rejected"] = result["adjusted"] < alpha
    return result


def _batches(
    table: pd.DataFrame, implied: list[Claim]
) -> Iterator[tuple[pd.DataFrame, list[Claim]]]:
    """The claims that have the same conditions and the same complete rows, with those rows."""
    incomplete = set(table.columns[table.isna().any()])
    batches = defaultdict(list)
    for claim in implied:
        batches[claim.given, frozenset(claim[:2]) & incomplete].append(claim)
    for (given, tested), batch in batches.items():
        rows = table.dropna(subset=[*given, *tested])
        if len(rows) < _FEWEST_ROWS:
            raise ValueError(
                f"`X` has {len(rows)} rows that hold all of {listing([*batch[0][:2], *given])}; "
                f"a test needs at least {_FEWEST_ROWS}."
            )
        yield rows, batch


def _pgmpy_test(rows: pd.DataFrame, claim: Claim, test: str) -> float:
    from pgmpy.ci_tests import get_ci_test

    rows = rows[[claim.feature, claim.other, *claim.given]]
    rows.columns = names = [f"x{j}" for j in range(rows.shape[1])]
    return float(get_ci_test(test, data=rows).run_test(names[0], names[1], names[2:])[1])


def _residual_tests(rows: pd.DataFrame, batch: list[Claim]) -> dict[Claim, float]:
    """The generalised covariance measure (Shah and Peters 2020), after one flexible regression.

    A linear regression would take a curved effect of the parents for a missing edge. pgmpy has
    this test too, but repeats the regressions for every pair, which takes minutes on a wide graph.
    """
    from sklearn.linear_model import RidgeCV

    names = list(dict.fromkeys(name for claim in batch for name in claim[:2]))
    blocks = [_numbers(rows[name]) for name in names]
    residuals = np.hstack(blocks)
    basis = _basis([_numbers(rows[name]) for name in batch[0].given], len(rows))
    if basis.size and residuals.size:
        ridge = RidgeCV(np.logspace(-4, 3, 8), alpha_per_target=True).fit(basis, residuals)
        residuals = residuals - ridge.predict(basis).reshape(residuals.shape)
    ends = np.cumsum([block.shape[1] for block in blocks])
    by_name = dict(zip(names, np.split(residuals, ends[:-1], axis=1), strict=True))
    return {claim: _p_value(by_name[claim.feature], by_name[claim.other]) for claim in batch}


def _p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Test that residuals are uncorrelated, with Bonferroni's correction over pairs of levels."""
    if not first.size or not second.size:
        return 1.0
    means = first.T @ second / len(first)
    variances = np.square(first).T @ np.square(second) / len(first) - np.square(means)
    z = np.abs(means) * np.sqrt(len(first) / np.maximum(variances, 1e-200))
    return float(min(2 * ndtr(-z.max()) * z.size, 1))


def _numbers(cells: pd.Series) -> np.ndarray:
    """Standardised columns: none for a constant, and indicators for a category."""
    if not pd.api.types.is_numeric_dtype(cells):
        cells = pd.get_dummies(cells.astype(object), drop_first=cells.nunique() == 2)
    values = cells.to_numpy(dtype=float).reshape(len(cells), -1)
    values = values[:, np.ptp(values, axis=0) > 0]
    return (values - values.mean(axis=0)) / values.std(axis=0)


def _basis(given: list[np.ndarray], rows: int) -> np.ndarray:
    """Splines of each column, and products of columns if there are rows enough."""
    from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

    values = np.hstack([np.zeros((rows, 0)), *given])
    if not values.size:
        return values
    degree = 3 if values.shape[1] <= 6 and rows >= 200 else 2
    parts = [values]
    if values.shape[1] <= _MOST_PRODUCTS:
        parts = [PolynomialFeatures(degree, include_bias=False).fit_transform(values)]
    splines = SplineTransformer(max(round(rows**0.3), 3), knots="quantile")
    parts += [splines.fit_transform(x[:, None]) for x in values.T if len(np.unique(x)) > 4]
    return np.hstack(parts)
