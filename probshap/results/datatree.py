"""The `xarray.DataTree` that holds a result's numbers. Saved files have the same layout.

The tree has no coordinates, since pandas' labels do not all survive in xarray or netCDF. Selecting,
saving and loading go by dimension, so a further variable needs no code of its own there.
"""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    import xarray as xr

    from probshap.results.base import Result

type Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]
"""Dimensions and numbers by path, such as "posterior/shapley"."""

_CELLS = ("row", "feature", "output")
LAYOUT = {
    "draw_array": ("posterior/shapley", ("draw", *_CELLS)),
    "base_draw_array": ("posterior/base_value", ("draw", "row", "output")),
    "values": ("estimate/shapley", _CELLS),
    "mc_error": ("estimate/mc_error", _CELLS),
    "noise": ("estimate/noise", _CELLS),
    "base_values": ("estimate/base_value", ("row", "output")),
    "base_mc_error": ("estimate/base_mc_error", ("row", "output")),
    "predictions": ("estimate/prediction", ("row", "output")),
    "predictor_share": ("estimate/predictor_share", _CELLS),
    "graph_share": ("estimate/graph_share", _CELLS),
    "coalitions": ("estimate/in_coalition", ("coalition", "feature")),
    "coalition_values": ("estimate/coalition_value", ("row", "coalition", "output")),
    "row_msev": ("estimate/msev", ("row",)),
    "extrapolation": ("estimate/extrapolation", ("feature",)),
}
"""Each array's path and dimensions. With one output, there is no dimension for it."""


def place(field: str, part: str = "") -> str:
    """Such as "posterior/shapley", "posterior/direct" or "estimate/direct_mc_error"."""
    group, name = LAYOUT[field][0].split("/")
    return f"{group}/{part}_{name}".removesuffix("_shapley") if part else f"{group}/{name}"


def lay_out(
    arrays: Mapping[str, Any], part: str = "", axes: tuple[str, ...] = ("feature",)
) -> Variables:
    """Place arrays that are named as in `LAYOUT`. "diagnostics" maps names to arrays by row.

    `axes` are the dimensions that the arrays have in place of "feature".
    """
    found: Variables = {}
    for field, array in arrays.items():
        if array is None:
            continue
        if field == "diagnostics":
            found |= {f"diagnostics/{k}": (("row",), np.asarray(v)) for k, v in array.items()}
        else:
            # netCDF has no booleans.
            array = np.asanyarray(array, np.int8 if field == "coalitions" else None)
            dims = [axes if dim == "feature" else (dim,) for dim in LAYOUT[field][1]]
            found[place(field, part)] = sum(dims, ())[: array.ndim], array
    return found


def make_tree(variables: Variables) -> "xr.DataTree":
    import xarray as xr

    groups: dict[str, dict[str, xr.Variable]] = {}
    for path, (dims, array) in variables.items():
        group, name = path.split("/")
        # Without `fastpath`, a memory map would become a plain array.
        groups.setdefault(group, {})[name] = xr.Variable(dims, array, fastpath=True)
    return xr.DataTree.from_dict({group: xr.Dataset(members) for group, members in groups.items()})


def variables(tree: "xr.DataTree") -> Variables:
    """The inverse of `make_tree`."""
    return {
        f"{group}/{name}": (tuple(map(str, variable.dims)), variable.data)
        for group, node in tree.children.items()
        for name, variable in node.variables.items()
    }


def arrays(tree: "xr.DataTree", part: str = "") -> dict[str, Any]:
    """The arrays of the total or of a part, by their names in `LAYOUT`. Absent ones are None."""
    numbers = {path: array for path, (_, array) in variables(tree).items()}
    found = {field: numbers.get(place(field, part)) for field in LAYOUT}
    base = numbers.get(place("base_draw_array"))
    if part and base is not None:
        found["base_draw_array"] = base if part == "direct" else np.broadcast_to(0.0, base.shape)
    return found


def with_zero_base(cells: Mapping[str, Any]) -> dict[str, Any]:
    """A part's arrays, with base values of zero and the sums of its values as predictions."""
    total = cells["values"].sum(axis=1)
    return {**cells, "base_values": np.zeros_like(total), "predictions": total}


def flat_index(labels: Sequence[Hashable] | pd.Index, name: str) -> pd.Index:
    """An index in which a tuple is one label."""
    if isinstance(labels, pd.Index):
        return labels.to_flat_index().rename(name)
    return pd.Index(list(labels), name=name, tupleize_cols=False)


def pair_labels(names: Sequence[Hashable]) -> list[tuple[Hashable, Hashable]]:
    """The upper triangle of a matrix of players, line by line and with its diagonal."""
    return list(itertools.combinations_with_replacement(names, 2))


def coordinates(
    result: "Result", dims: Sequence[str], shape: Sequence[int]
) -> Iterator[tuple[str, pd.Index]]:
    """Each dimension's labels, or its positions if it has none."""
    labels = result._dimension_labels()
    for dim, size in zip(dims, shape, strict=True):
        yield dim, flat_index(labels.get(dim, range(size)), dim)


def for_arviz(result: "Result") -> "xr.DataTree":
    """The tree with labels, and with one chain."""
    import xarray as xr

    groups = {}
    for group, node in result.tree.children.items():
        dims, shape = list(map(str, node.sizes)), list(node.sizes.values())
        # arviz cannot stack pandas' own dtypes, such as periods and categories.
        labels = {
            dim: index if isinstance(index.dtype, np.dtype) else index.astype(object)
            for dim, index in coordinates(result, dims, shape)
        }
        dataset = node.to_dataset().assign_coords(labels)
        groups[group] = dataset.expand_dims(chain=[0]) if group == "posterior" else dataset
    return xr.DataTree.from_dict(groups)
