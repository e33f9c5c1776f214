"""Conversion between pandas and the other containers that users keep tables in."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from probshap.checks import listing


@dataclass(frozen=True)
class Container:
    """What kind of table the user passed, so that the predictor gets the same kind."""

    kind: Literal["pandas", "polars", "array"] = "pandas"
    polars_dtypes: tuple[Any, ...] = ()

    @classmethod
    def of(cls, table: Any) -> "Container":
        if _is_polars(table):
            return cls("polars", tuple(table.dtypes))
        return cls("pandas" if isinstance(table, pd.DataFrame) else "array")

    def build(self, columns: dict[Hashable, Any]) -> Any:
        """A table of this kind from decoded columns."""
        if self.kind == "array":
            return np.stack([np.asarray(cells) for cells in columns.values()], axis=1)
        frame = to_pandas(columns)
        return frame if self.kind == "pandas" else _to_polars(frame, self.polars_dtypes)


def to_pandas(columns: dict[Hashable, Any]) -> pd.DataFrame:
    """A DataFrame from decoded columns, without a copy and without new guesses at dtypes."""
    kept = {
        name: pd.Series(cells, dtype=object, copy=False) if cells.dtype == object else cells
        for name, cells in columns.items()
    }
    return pd.DataFrame(kept, copy=False)


def as_frame(table: Any, argument: str) -> pd.DataFrame:
    """Any supported table as a DataFrame; an array's columns are named by position."""
    if isinstance(table, pd.DataFrame):
        frame = table
    elif _is_polars(table):
        frame = _from_polars(table)
    else:
        array = np.asarray(table)
        if array.ndim != 2:
            raise TypeError(
                f"`{argument}` must be a DataFrame or an array of rows by columns, not "
                f"{type(table).__name__} of shape {array.shape}."
            )
        frame = pd.DataFrame(array, dtype=object if array.dtype == object else None)
    if frame.empty:
        raise ValueError(
            f"`{argument}` is empty ({len(frame)} rows, {frame.shape[1]} columns); pass a table "
            "with at least one of each."
        )
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()].unique()
        raise ValueError(f"`{argument}` has more than one column named {listing(twice)}; rename.")
    return frame


def _is_polars(table: Any) -> bool:
    return type(table).__module__.startswith("polars") and hasattr(table, "schema")


def _from_polars(table: Any) -> pd.DataFrame:
    import polars as pl

    def convert(cells: Any) -> Any:
        if isinstance(cells.dtype, pl.Enum):
            return pd.Categorical(cells.to_list(), categories=cells.dtype.categories.to_list())
        if cells.null_count() and (cells.dtype.is_integer() or cells.dtype == pl.Boolean):
            return pd.array(cells.to_list())
        return cells.to_numpy()

    return pd.DataFrame({cells.name: convert(cells) for cells in table.iter_columns()})


def _to_polars(frame: pd.DataFrame, dtypes: tuple[Any, ...]) -> Any:
    import polars as pl

    def convert(name: Hashable, cells: pd.Series, dtype: Any) -> Any:
        if isinstance(cells.dtype, np.dtype) and cells.dtype != object:
            return pl.Series(str(name), cells.to_numpy(), nan_to_null=True)
        if isinstance(dtype, pl.Enum):
            dtype = pl.Enum(list(cells.cat.categories))
        return pl.Series(str(name), cells.to_numpy(dtype=object, na_value=None).tolist(), dtype)

    pairs = zip(frame.items(), dtypes, strict=True)
    return pl.DataFrame([convert(name, cells, dtype) for (name, cells), dtype in pairs])
