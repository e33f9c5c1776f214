"""The explained rows' own cells, as plots and reports read them."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation


def player_cells(result: "Explanation") -> list[pd.Series | None]:
    """Each player's column of the table; None for a group, which has several."""
    return [result.table[own[0]] if len(own) == 1 else None for own in result.players.values()]


def as_levels(cells: pd.Series) -> pd.Categorical | None:
    """A column as categories, or None if it holds numbers."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.array
    if pd.api.types.infer_dtype(cells) in ("integer", "floating", "mixed-integer-float", "empty"):
        return None
    return pd.Categorical(cells, pd.Index(sorted(cells.dropna().unique(), key=str), dtype=object))


def as_numbers(cells: pd.Series) -> np.ndarray:
    """A column as floats: a category is its code, and a missing cell is NaN."""
    if (levels := as_levels(cells)) is None:
        return cells.to_numpy(float, na_value=np.nan)
    return np.where(levels.codes < 0, np.nan, levels.codes)
