"""Check that two explanations can be compared, and put their rows in the same order."""

import numpy as np
import pandas as pd

from probshap.common.checks import listing, shown
from probshap.results import words
from probshap.results.base import Result
from probshap.results.explanation import Explanation


def same_quantity(a: Result, b: Result) -> bool:
    """Whether two results are on one scale, whatever their labels call it."""
    return all(a.settings.get(name) == b.settings.get(name) for name in ("scale", "link"))


def aligned(label: str, result: object, first: Explanation) -> Explanation:
    """`result`, with its rows in the order of `first`'s, if the two can be compared."""
    if not isinstance(result, Explanation):
        raise TypeError(
            f"`results[{shown(label)}]` must be an Explanation, not {type(result).__name__}; "
            "call the explainer on some rows first."
        )
    if result.outputs != first.outputs or not same_quantity(result, first):
        raise ValueError(
            f"`results[{shown(label)}]` explains the {words.scale(result)}, but the first "
            f"result explains the {words.scale(first)}. Use the same `output`, `scale` and `link`."
        )
    index, wanted = result.table.index, first.table.index
    if not index.equals(wanted):
        order = (
            index.get_indexer(wanted) if index.is_unique and wanted.is_unique else np.array([-1])
        )
        if len(index) != len(wanted) or (order < 0).any():
            raise ValueError(
                f"`results[{shown(label)}]` has the rows {listing(index, 3)}, but the first result "
                f"has {listing(wanted, 3)}. Explain the same rows."
            )
        result = result.take(order)
    for name in first.table.columns.intersection(result.table.columns):
        if not _same_cells(first.table[name], result.table[name]):
            raise ValueError(
                f"`results[{shown(label)}]` and the first result differ in the column "
                f"{shown(name)}. Explain the same rows."
            )
    return result


def _same_cells(a: pd.Series, b: pd.Series) -> bool:
    """Whether two columns agree. One model may take as codes what another takes as labels."""
    numeric = [pd.api.types.is_numeric_dtype(cells) for cells in (a, b)]
    if all(numeric):
        x, y = (cells.to_numpy(float, na_value=np.nan) for cells in (a, b))
        return np.allclose(x, y, rtol=1e-6, atol=0, equal_nan=True)
    (first, ours), (second, theirs) = pd.factorize(a), pd.factorize(b)
    same_labels = any(numeric) or list(map(words.label, ours)) == list(map(words.label, theirs))
    return same_labels and np.array_equal(first, second)
