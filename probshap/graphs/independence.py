"""Test the conditional independences that a chain graph implies, with pgmpy."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probshap.common.checks import listing, require_share, suggestion
from probshap.tables.containers import as_frame

_FEWEST_ROWS = 20
_MOST_PRODUCTS = 20


class Claim(NamedTuple):
    """`feature` is independent of `other`, given some more."""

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
    implied: list[Claim], names: Sequence[Hashable], X: Any, test: Any, alpha: float
) -> pd.DataFrame:
    require_share("alpha", alpha)
    table = as_frame(X, "X")
    if absent := [name for name in names if name not in table.columns]:
        raise ValueError(
            f"`X` lacks the column {listing(absent)}. {suggestion(absent[0], table.columns)}"
        )
    result = pd.DataFrame(implied, columns=list(Claim._fields))
    result["p_value"] = np.array([_p_value(table, claim, test) for claim in implied], dtype=float)
    result = result.sort_values("p_value", kind="stable", ignore_index=True)
    holm = result["p_value"] * np.arange(len(result), 0, -1)
    result["adjusted"] = holm.cummax().clip(upper=1)
    result["rejected"] = result["adjusted"] < alpha
    return result


def _p_value(table: pd.DataFrame, claim: Claim, test: Any) -> float:
    from pgmpy.ci_tests import get_ci_test

    rows = table[[claim.feature, claim.other, *claim.given]].dropna()
    if len(rows) < _FEWEST_ROWS:
        raise ValueError(
            f"`X` has {len(rows)} rows that hold all of {listing(rows.columns)}; a test needs at "
            f"least {_FEWEST_ROWS}."
        )
    rows.columns = names = [f"x{j}" for j in range(rows.shape[1])]
    if test is None:
        return _residual_test(rows)
    return float(get_ci_test(test, data=rows).run_test(names[0], names[1], names[2:])[1])


def _residual_test(rows: pd.DataFrame) -> float:
    """The generalised covariance measure (Shah and Peters 2020), after a flexible regression.

    A linear one would take a curved effect of the parents for a missing edge. A category is
    tested level by level.
    """
    from pgmpy.ci_tests import GCM
    from sklearn.linear_model import RidgeCV

    first, second, *given = (_numbers(cells) for _, cells in rows.items())
    if not first.size or not second.size:
        return 1.0
    basis = _basis(given, len(rows))
    data = pd.DataFrame(np.hstack([first, second, basis])).add_prefix("x")
    left, right, rest = np.split(
        data.columns.to_numpy(), np.cumsum([first.shape[1], second.shape[1]])
    )
    test = GCM(data, estimator=RidgeCV(np.logspace(-4, 3, 8)))
    p_values = [test.run_test(a, b, list(rest))[1] for a, b in product(left, right)]
    return float(min(np.nan_to_num(p_values, nan=1).min() * len(p_values), 1))


def _numbers(cells: pd.Series) -> np.ndarray:
    """Standardised columns: none for a constant, and indicators for a category."""
    if not pd.api.types.is_numeric_dtype(cells):
        cells = pd.get_dummies(cells.astype(object), drop_first=cells.nunique() == 2)
    values = cells.to_numpy(dtype=float).reshape(len(cells), -1)
    values = values[:, np.ptp(values, axis=0) > 0]
    return (values - values.mean(axis=0)) / values.std(axis=0)


def _basis(given: list[np.ndarray], rows: int) -> np.ndarray:
    """Splines of each column, and products of columns as far as the rows can bear."""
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
