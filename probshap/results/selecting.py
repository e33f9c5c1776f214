"""Find the row, feature or output that a user names, and cut a result down to it."""

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probshap.common.checks import listing, require_choice

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation

_BY_ROW = (
    *("values", "mc_error", "noise", "base_values", "predictions"),
    *("coalition_values", "predictor_share"),
)
_BY_DRAW = ("draw_array", "base_draw_array")


def as_list(labels: Any) -> list[Hashable]:
    """Some labels, or one, as a list."""
    return [labels] if isinstance(labels, str) or not isinstance(labels, Iterable) else list(labels)


def find_row(result: "Explanation", row: Hashable, argument: str = "row") -> int:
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
        f"`{argument}={row!r}` {fault}. Name one row (the labels begin {listing(index[:3])}), or "
        "pick by position first, as in `result.take([0]).plot.waterfall()`."
    )


def find_feature(result: "Explanation", feature: Hashable, argument: str = "feature") -> int:
    require_choice(argument, feature, result.feature_names)
    return result.feature_names.index(feature)


def take(result: "Explanation", positions: Any) -> "Explanation":
    rows = positions if isinstance(positions, slice) else np.atleast_1d(positions)
    try:
        count = len(np.arange(len(result))[rows])
    except IndexError:
        count = 0
    if not count:
        raise ValueError(
            f"`positions` must pick some of the {len(result):,} rows, as whole numbers, a slice "
            f"or a mask, not {positions!r}."
        )
    changes = _index(result, (*_BY_ROW, "row_msev"), rows)
    changes |= _index(result, _BY_DRAW, np.s_[:, rows])
    for name in ("table", "diagnostics"):
        if (frame := getattr(result, name)) is not None:
            changes[name] = frame.iloc[rows]
    changes |= {name: take(part, rows) for name, part in parts(result).items()}
    return replace(result, **changes)


def for_output(result: "Explanation", output: Hashable) -> "Explanation":
    if output is None and len(result.outputs) > 1:
        raise ValueError(
            f"This result has several outputs; pass `output=` one of {listing(result.outputs)}."
        )
    if output is not None:
        require_choice("output", output, result.outputs)
    if len(result.outputs) == 1:
        return result
    k = result.outputs.index(output)
    changes = _index(result, _BY_ROW + _BY_DRAW, np.s_[..., k])
    changes |= {name: for_output(part, output) for name, part in parts(result).items()}
    return replace(result, **changes, outputs=(result.outputs[k],), row_msev=None)


def parts(result: "Explanation") -> dict[str, "Explanation"]:
    """The direct and indirect parts by name, if there are any."""
    both = {"direct": result.direct, "indirect": result.indirect}
    return {name: part for name, part in both.items() if part is not None}


def _index(result: "Explanation", names: tuple[str, ...], index: Any) -> dict[str, Any]:
    return {name: array[index] for name in names if (array := getattr(result, name)) is not None}
