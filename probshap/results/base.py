"""What all results share: labelled arrays that can be selected, saved and passed to arviz."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import numpy.typing as npt
import pandas as pd

from probshap.results import selecting, tables
from probshap.results.datatree import arrays, coordinates, for_arviz
from probshap.results.sampling import TableSample
from probshap.results.settings import Settings
from probshap.results.versions import library_versions

if TYPE_CHECKING:
    import xarray as xr


class TreeArray[T]:
    """An attribute that is the array of the same name in the result's tree."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, result: "Result | None", owner: type) -> T:
        return self if result is None else result._arrays[self.name]  # type: ignore[return-value]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """Estimates for the rows of a table, with their posterior draws and numerical error."""

    tree: "xr.DataTree"
    table: pd.DataFrame
    outputs: tuple[Hashable, ...]
    settings: Settings
    versions: dict[str, str] = field(default_factory=lambda: dict(library_versions()))

    values = TreeArray[np.ndarray]()
    mc_error = TreeArray[np.ndarray]()
    predictions = TreeArray[np.ndarray]()
    draw_array = TreeArray[np.ndarray | None]()

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        return arrays(self.tree)

    @cached_property
    def sd(self) -> np.ndarray:
        """The posterior standard deviation; NaN for a plug-in estimate."""
        if self.draw_array is None:
            return np.full_like(self.values, np.nan)
        return tables.by_rows(lambda _, draws: draws.std(axis=0, ddof=1), self.draw_array)

    @property
    def has_posterior(self) -> bool:
        """Whether there are draws, and a source of uncertainty that makes them differ."""
        return self.draw_array is not None and bool(self.settings.get("covers"))

    @property
    def owners(self) -> np.ndarray:
        """For each row, a number for the individual that it belongs to.

        Each row is one individual, unless the fit was clustered or the rows are steps of sequences.
        Then rows with the same label belong together: in the level of the index that the fit used,
        or else in the first.
        """
        return TableSample(self.table, self.settings).owners

    @property
    def diagnostics(self) -> pd.DataFrame | None:
        node = self.tree.children.get("diagnostics")
        if node is None:
            return None
        return pd.DataFrame({k: v.data for k, v in node.variables.items()}, self.table.index)

    def take(self, positions: npt.ArrayLike | slice) -> Self:
        """The rows at some positions: a list, a slice or a mask."""
        return selecting.take(self, positions)

    def for_output(self, output: Hashable) -> Self:
        """One of several outputs, by its label."""
        return selecting.for_output(self, output)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, whole or not at all, which `load` and arviz both open."""
        from probshap.results.storage import save

        save(self, path)

    def to_datatree(self) -> "xr.DataTree":
        """An arviz tree, whose `posterior` group holds the draws."""
        return for_arviz(self)

    def labelled(self, array: np.ndarray | None, *dims: str) -> "xr.DataArray | None":
        """An array with these dimensions, and `output` if there are several, with its labels."""
        import xarray as xr

        if array is None:
            return None
        dims += ("output",) if len(self.outputs) > 1 else ()
        return xr.DataArray(array, dict(coordinates(self, dims, array.shape)), dims)

    def _dimension_labels(self) -> dict[str, Sequence[Hashable] | pd.Index]:
        """The labels of each dimension that has any."""
        return {"row": self.table.index, "output": self.outputs}

    def __len__(self) -> int:
        return len(self.values)

    def __getstate__(self) -> dict[str, Any]:
        """The fields, without the cached properties."""
        return {each.name: getattr(self, each.name) for each in fields(self)}
