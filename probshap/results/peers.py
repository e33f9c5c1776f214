"""An explanation as shap keeps one."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.results import tables

if TYPE_CHECKING:
    import shap

    from probshap.results.explanation import Explanation


def to_shap(result: "Explanation", prob: float) -> "shap.Explanation":
    """shap's plots need numbers in `data`, so a category is there as its code."""
    try:
        import shap
    except ImportError as error:
        raise ImportError("`to_shap` needs shap: pip install 'probshap[shap]'.") from error

    extras = {}
    if result.has_posterior:
        lower, upper = np.moveaxis(tables.bounds(result, prob), -1, 0)
        extras = {"lower_bounds": lower, "upper_bounds": upper}
    if result.data.dtype == object:
        extras["display_data"] = np.where(pd.isna(result.data), np.nan, result.data)
    columns = [
        as_numbers(result.table[own[0]]) if len(own) == 1 else np.full(len(result), np.nan)
        for own in result.players.values()
    ]
    return shap.Explanation(
        values=result.values.copy(),
        base_values=result.base_values.copy(),
        data=np.stack(columns, axis=1),
        feature_names=[str(name) for name in result.feature_names],
        output_names=[str(name) for name in result.outputs] if len(result.outputs) > 1 else None,
        **extras,
    )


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
