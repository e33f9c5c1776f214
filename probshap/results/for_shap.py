"""Convert an explanation to a `shap.Explanation`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.results import tables
from probshap.results.feature_values import as_numbers, player_cells

if TYPE_CHECKING:
    import shap

    from probshap.results.explanation import Explanation


def to_shap(
    result: "Explanation", values: np.ndarray, prob: float | None = None
) -> "shap.Explanation":
    """`values` with the result's rows and labels, and with its intervals if `prob` is given.

    shap's plots need numbers in `data`, so a category is there as its code.
    """
    try:
        import shap
    except ImportError as error:
        raise ImportError("`to_shap` needs shap: pip install 'probshap[shap]'.") from error

    extras = {}
    if result.has_posterior and prob is not None:
        lower, upper = np.moveaxis(tables.bounds(result, prob), -1, 0)
        extras = {"lower_bounds": lower, "upper_bounds": upper}
    if result.data.dtype == object:
        extras["display_data"] = np.where(pd.isna(result.data), np.nan, result.data)
    missing = np.full(len(result), np.nan)
    columns = [missing if cells is None else as_numbers(cells) for cells in player_cells(result)]
    return shap.Explanation(
        values=values.copy(),
        base_values=result.base_values.copy(),
        data=np.stack(columns, axis=1),
        feature_names=[str(name) for name in result.feature_names],
        output_names=[str(name) for name in result.outputs] if len(result.outputs) > 1 else None,
        **extras,
    )
