"""The explained rows' feature values, as numbers or as categories."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation

_LEAST_ROWS_FOR_FLAG = 5


def player_cells(result: "Explanation") -> list[pd.Series | None]:
    """Each player's column of the table; None for a group, which has several."""
    return [
        result.table[names[0]] if len(names) == 1 else None for names in result.players.values()
    ]


def as_levels(cells: pd.Series) -> pd.Categorical | None:
    """A column as categories, or None if it holds quantities. A flag coded as numbers has two."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.array
    if not _is_numeric(cells):
        labels = pd.Index(sorted(cells.dropna().unique(), key=str), dtype=object)
        return pd.Categorical(cells, labels)
    numbers = as_numbers(cells)
    known = numbers[~np.isnan(numbers)]
    distinct = np.unique(known)
    if len(distinct) != 2 or len(known) < _LEAST_ROWS_FOR_FLAG or (distinct % 1).any():
        return None
    codes = np.where(np.isnan(numbers), -1, numbers == distinct[1])
    return pd.Categorical.from_codes(codes, [int(code) for code in distinct])


def as_numbers(cells: pd.Series) -> np.ndarray:
    """A column as floats: a label is its code, and a missing cell is NaN."""
    if _is_numeric(cells):
        return cells.to_numpy(float, na_value=np.nan)
    levels = as_levels(cells)
    assert levels is not None
    return np.where(levels.codes < 0, np.nan, levels.codes)


def _is_numeric(cells: pd.Series) -> bool:
    return pd.api.types.infer_dtype(cells) in (
        "integer",
        "floating",
        "mixed-integer-float",
        "empty",
    )
