"""Summaries of each value's posterior, and the tables that hold them."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probshap.common.checks import require_share
from probshap.results.datatree import coordinates, flat_index
from probshap.results.intervals import PosteriorValues, interval

if TYPE_CHECKING:
    from probshap.results.base import Result
    from probshap.results.explanation import Explanation

_NUMBERS_AT_ONCE = 2**20
_ROUNDING = 1e-11
_STANDARD_ERRORS = 3


def blocks(draws: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Slices of rows, each with its (draws, rows, ...), since all draws may not fit in memory."""
    step = max(_NUMBERS_AT_ONCE * draws.shape[1] // draws.size, 1)
    for start in range(0, draws.shape[1], step):
        rows = slice(start, min(start + step, draws.shape[1]))
        yield rows, np.asarray(draws[:, rows])


def by_rows(function: Callable[[slice, np.ndarray], np.ndarray], draws: np.ndarray) -> np.ndarray:
    """Apply `function` to each of the `blocks`, and join the results along the rows."""
    return np.concatenate([function(rows, block) for rows, block in blocks(draws)])


def cells(result: "Result") -> PosteriorValues:
    """The values with their draws and numerical errors."""
    return PosteriorValues(result.values, result.draw_array, result.mc_error)


def cell_mask(result: "Explanation") -> np.ndarray:
    """`result.mask` in the shape of the values."""
    mask = result.mask[..., None] if len(result.outputs) > 1 else result.mask
    return np.broadcast_to(mask, result.values.shape)


def rounding(result: "Explanation") -> np.ndarray:
    """For each row, the size below which a value is zero but for floating-point error."""
    size = np.abs(result.values).sum(axis=1) + np.abs(result.base_values)
    return _ROUNDING * np.expand_dims(size, 1)


def rms(array: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(array))))


def signs(result: "Explanation") -> np.ndarray:
    """Each value's sign, which is 0 where numerical error alone could account for the value."""
    clear = np.abs(result.values) > _STANDARD_ERRORS * result.mc_error + rounding(result)
    return np.sign(result.values) * clear


def bounds(result: "Result", prob: float) -> np.ndarray:
    """Each value's interval along a last axis; NaN for a plug-in estimate."""
    require_share("prob", prob)
    if result.draw_array is None:
        return np.full((*result.values.shape, 2), np.nan)
    return by_rows(
        lambda rows, draws: np.stack(interval(draws, prob, result.mc_error[rows]), axis=-1),
        result.draw_array,
    )


def summary_columns(result: "Result", prob: float) -> dict[str, np.ndarray]:
    """The columns of a summary, each in the shape of the values."""
    lower, upper = np.moveaxis(bounds(result, prob), -1, 0)
    columns = {"mean": result.values, "sd": result.sd, "lower": lower, "upper": upper}
    return columns | {"mc_error": result.mc_error}


def table(
    columns: Mapping[Any, np.ndarray],
    result: "Result",
    *dims: str,
    features: Sequence[Hashable] | None = None,
) -> pd.DataFrame:
    """One long table of arrays with these dimensions, and `output` last if there are several.

    `features` replaces the result's own names of the features.
    """
    dims += ("output",) if len(result.outputs) > 1 else ()
    shape = np.shape(next(iter(columns.values())))
    levels = [labels for _, labels in coordinates(result, dims, shape)]
    if features is not None:
        levels[dims.index("feature")] = flat_index(features, "feature")
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_product(levels)
    return pd.DataFrame({name: np.ravel(array) for name, array in columns.items()}, index)


def stacked(parts: Mapping[Hashable, pd.DataFrame], name: str) -> pd.DataFrame:
    """Tables one below another, with their labels as a first level of this name."""
    whole = pd.concat(parts.values())
    labels = flat_index(list(parts), name).repeat([len(part) for part in parts.values()])
    levels = [whole.index.get_level_values(k) for k in range(whole.index.nlevels)]
    return whole.set_axis(pd.MultiIndex.from_arrays([labels, *levels]))
