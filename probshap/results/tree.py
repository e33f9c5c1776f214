"""An explanation as an arviz tree, whose layout saved files share."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from probshap.results.selecting import parts

if TYPE_CHECKING:
    import xarray as xr

    from probshap.results.explanation import Explanation

LAYOUT = {
    "draw_array": ("posterior/shapley", ("draw", "row", "feature")),
    "base_draw_array": ("posterior/base_value", ("draw", "row")),
    "values": ("estimate/shapley", ("row", "feature")),
    "mc_error": ("estimate/mc_error", ("row", "feature")),
    "noise": ("estimate/noise", ("row", "feature")),
    "base_values": ("estimate/base_value", ("row",)),
    "predictions": ("estimate/prediction", ("row",)),
    "predictor_share": ("estimate/predictor_share", ("row", "feature")),
    "coalition_values": ("estimate/coalition_value", ("row", "coalition")),
}
"""For each array of an explanation, its place in the tree and its dimensions."""


def place(field: str, part: str = "") -> str:
    """Such as "posterior/shapley", "posterior/direct" or "estimate/direct_mc_error"."""
    group, name = LAYOUT[field][0].split("/")
    return f"{group}/{part}_{name}".removesuffix("_shapley") if part else f"{group}/{name}"


def variables(result: "Explanation") -> Iterator[tuple[str, np.ndarray, tuple[str, ...]]]:
    """Each array's place, numbers and dimensions. The parts' base draws follow from the total's."""
    for part, own in [("", result), *parts(result).items()]:
        for field, (_, dims) in LAYOUT.items():
            array = getattr(own, field)
            if array is not None and not (part and field == "base_draw_array"):
                yield place(field, part), array, dims


def to_datatree(result: "Explanation") -> "xr.DataTree":
    import xarray as xr

    groups: dict[str, xr.Dataset] = {}
    for path, array, dims in variables(result):
        group, name = path.split("/")
        groups.setdefault(group, xr.Dataset())[name] = result.labelled(array, *dims)
    if "posterior" in groups:
        groups["posterior"] = groups["posterior"].expand_dims(chain=[0])
    return xr.DataTree.from_dict(groups)
