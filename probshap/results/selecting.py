"""Find the row, feature or output that a user names, and cut a result down to it."""

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt
import pandas as pd

from probshap.common.checks import listing, require_choice, shown
from probshap.results import datatree

if TYPE_CHECKING:
    from probshap.results.base import Result
    from probshap.results.explanation import Explanation


def as_list(labels: Hashable | Iterable[Hashable]) -> list[Hashable]:
    """Some labels, or one, as a list."""
    return [labels] if isinstance(labels, str) or not isinstance(labels, Iterable) else list(labels)


def find_row(result: "Result", row: Hashable, argument: str = "row") -> int:
    """The position of the row with this label. If labels are not numbers, a position serves too."""
    index, count = result.table.index, len(result)
    if row is None and count == 1:
        return 0
    if isinstance(row, Integral) and index.dtype.kind not in "iuf" and row not in index:
        if -count <= int(row) < count:
            return int(row) % count
        raise ValueError(f"`{argument}` cannot be {row}: there are only {count:,} rows.")
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
            found = np.atleast_1d(np.arange(count)[index.get_loc(row)])
    except (KeyError, TypeError, pd.errors.InvalidIndexError):
        found = np.zeros(0)
    if len(found) == 1:
        return int(found[0])
    fault = f"matches {len(found)} rows" if len(found) else "is not the label of a row"
    raise ValueError(
        f"`{argument}={shown(row)}` {fault}. Name one row (the labels begin "
        f"{listing(index[:3])}), or pick by position first, as in "
        "`result.take([0]).plot.waterfall()`."
    )


def find_feature(result: "Explanation", feature: Hashable, argument: str = "feature") -> int:
    require_choice(argument, feature, result.feature_names)
    return result.feature_names.index(feature)


def read_positions(result: "Result", positions: npt.ArrayLike | slice) -> slice | np.ndarray:
    """Check a selection of rows. A slice stays one, so that draws on disk are not copied."""
    rows = positions if isinstance(positions, slice) else np.atleast_1d(positions)
    try:
        picked = np.arange(len(result))[rows]
    except (IndexError, TypeError):
        picked = np.zeros(0, dtype=int)
    if picked.ndim != 1 or not len(picked):
        raise ValueError(
            f"`positions` must pick some of the {len(result):,} rows, as whole numbers, a slice "
            f"or a mask, not {shown(positions)}."
        )
    return rows if isinstance(rows, slice) else picked


def take[R: "Result"](result: R, positions: npt.ArrayLike | slice) -> R:
    rows = read_positions(result, positions)
    return replace(result, tree=result.tree.isel(row=rows), table=result.table.iloc[rows])


def random_rows(total: int, count: int) -> np.ndarray:
    """The sorted positions of a random sample of rows, which is the same each time."""
    return np.sort(np.random.default_rng(0).choice(total, count, replace=False))


def for_output[R: "Result"](result: R, output: Hashable) -> R:
    if output is None and len(result.outputs) > 1:
        raise ValueError(
            f"This result has several outputs; pass `output=` one of {listing(result.outputs)}."
        )
    if output is not None:
        require_choice("output", output, result.outputs)
    if len(result.outputs) == 1:
        return result
    k = result.outputs.index(output)
    variables = datatree.variables(result.tree.isel(output=k))
    variables.pop(datatree.place("row_msev"), None)  # It is a mean over all outputs.
    return replace(result, tree=datatree.make_tree(variables), outputs=(result.outputs[k],))
