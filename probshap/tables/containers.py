"""Conversion between pandas and the other containers that users keep tables in."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeGuard

import numpy as np
import pandas as pd
from scipy import sparse

from probshap.common.checks import listing
from probshap.common.types import ColumnArray, SparseMatrix, Table, TableLike
from probshap.tables.columns import Column

if TYPE_CHECKING:
    import polars as pl

_MAX_SPARSE_CELLS = 2**28
_EXAMPLE_ROWS = 256


@dataclass(frozen=True)
class Container:
    """The kind of table that the user passed, so that the predictor receives the same kind.

    A sparse matrix is rebuilt without explicitly stored zeros. If the user's matrix had any,
    `with_stored_zeros` keeps some of those rows, to test whether a model treats them differently.
    """

    kind: Literal["pandas", "polars", "array", "sparse"] = "pandas"
    polars_dtypes: tuple[tuple[str, "pl.DataType"], ...] = ()
    polars_nans: tuple[str, ...] = ()  # The columns whose missing cells are NaN instead of null.
    sparse_type: Any = None  # `csr_matrix` or `csr_array`.
    with_stored_zeros: SparseMatrix | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, table: TableLike) -> "Container":
        if is_polars(table):
            nans = (c.name for c in table.iter_columns() if c.dtype.is_float() and c.is_nan().any())
            return cls("polars", tuple(table.schema.items()), tuple(nans))
        if sparse.issparse(table):
            kind = sparse.csr_matrix if sparse.isspmatrix(table) else sparse.csr_array
            return cls(
                "sparse", sparse_type=kind, with_stored_zeros=_with_stored_zeros(kind(table))
            )
        return cls("pandas" if isinstance(table, pd.DataFrame) else "array")

    @property
    def named(self) -> bool:
        """Whether columns have names, and not only positions."""
        return self.kind in ("pandas", "polars")

    def build(
        self, columns: Sequence[Column], cells: np.ndarray, names: Sequence[Hashable]
    ) -> Table:
        """A table of this kind from encoded `cells` (columns, samples), maybe without a copy."""
        if self.kind == "sparse":
            return self.sparse_type(Container("array").build(columns, cells, names))
        dtype = columns[0].dtype
        uniform = all(column.dtype == dtype and not column.has_levels for column in columns)
        if uniform and self.kind != "polars" and isinstance(dtype, np.dtype) and dtype.kind == "f":
            if self.kind == "array":
                return cells.T.astype(dtype, order="C", copy=False)
            return pd.DataFrame(
                cells.T.astype(dtype, copy=False), columns=pd.Index(list(names)), copy=False
            )
        if self.kind == "polars":
            return _to_polars(columns, cells, self)
        decoded = [column.decode(values) for column, values in zip(columns, cells, strict=True)]
        if self.kind == "array" and not any(column.calendar for column in columns):
            return np.stack([np.asarray(values) for values in decoded], axis=1)
        frame = to_pandas(dict(zip(names, decoded, strict=True)))
        return frame.to_numpy() if self.kind == "array" else frame


def to_pandas(columns: dict[Hashable, ColumnArray]) -> pd.DataFrame:
    """A DataFrame from decoded columns, without copying them or inferring their dtypes again."""
    kept = {
        name: pd.Series(cells, dtype=object, copy=False) if cells.dtype == object else cells
        for name, cells in columns.items()
    }
    return pd.DataFrame(kept, copy=False)


def as_frame(table: TableLike, argument: str) -> pd.DataFrame:
    """Any supported table as a DataFrame; an array's columns are named by position."""
    if isinstance(table, pd.DataFrame):
        frame = table
    elif is_polars(table):
        frame = _from_polars(table)
    else:
        array = as_array(table)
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
        raise ValueError(
            f"`{argument}` has more than one column named {listing(twice)}; rename one."
        )
    return frame


def as_array(cells: Any) -> np.ndarray:
    """As `np.asarray`, but masked cells become NaN, and numbers beside text stay numbers."""
    if sparse.issparse(cells):
        if np.prod(cells.shape, dtype=float) > _MAX_SPARSE_CELLS:
            raise ValueError(
                f"A sparse matrix of shape {cells.shape} has more than {_MAX_SPARSE_CELLS:,} "
                "cells, which are too many to hold in full. Pass a sample of its rows."
            )
        return cells.toarray()
    if isinstance(cells, np.ma.MaskedArray) and np.ma.is_masked(cells):
        return np.where(
            cells.mask, np.nan, cells if cells.dtype.kind in "iuf" else cells.astype(object)
        )
    array = np.asarray(cells)
    return np.asarray(cells, dtype=object) if array.dtype.kind == "U" else array


def _with_stored_zeros(matrix: SparseMatrix) -> SparseMatrix | None:
    cells = matrix.reshape(-1, matrix.shape[-1]).tocoo()
    rows = np.unique(cells.row[cells.data == 0])[:_EXAMPLE_ROWS]
    return cells.tocsr()[rows] if len(rows) else None


def is_polars(table: object) -> TypeGuard["pl.DataFrame"]:
    return type(table).__module__.startswith("polars") and hasattr(table, "iter_columns")


def _from_polars(table: "pl.DataFrame") -> pd.DataFrame:
    import polars as pl

    def convert(cells: pl.Series) -> ColumnArray | pd.Index:
        if isinstance(cells.dtype, pl.Enum):
            return pd.Categorical(cells.to_list(), categories=cells.dtype.categories.to_list())
        if isinstance(cells.dtype, pl.Categorical):
            return pd.Categorical(cells.to_numpy())
        if zone := getattr(cells.dtype, "time_zone", None):
            return pd.DatetimeIndex(cells.to_numpy(), tz="UTC").tz_convert(zone)
        if cells.null_count() and (cells.dtype.is_integer() or cells.dtype == pl.Boolean):
            return pd.array(cells.to_list())
        return cells.to_numpy()

    return pd.DataFrame({cells.name: convert(cells) for cells in table.iter_columns()})


def _to_polars(
    columns: Sequence[Column], cells: np.ndarray, container: Container
) -> "pl.DataFrame":
    import polars as pl

    dtypes = dict(container.polars_dtypes)

    def convert(column: Column, values: np.ndarray) -> pl.Series:
        name, dtype = str(column.name), dtypes[str(column.name)]
        if column.calendar:
            universal = pd.to_datetime(column.decode(values), utc=True).tz_localize(None)
            return pl.Series(name, universal.as_unit("us").to_numpy()).cast(dtype)
        series = pl.Series(name, values, nan_to_null=name not in container.polars_nans)
        if column.has_levels:
            dtype = pl.Enum(map(str, column.levels)) if isinstance(dtype, pl.Enum) else dtype
            return pl.Series(name, column.levels, dtype).gather(series.cast(pl.UInt32))
        if column.kind == "integer":
            return series.round().cast(dtype)
        return series.cast(dtype) if dtype.is_float() else series

    return pl.DataFrame([convert(*pair) for pair in zip(columns, cells, strict=True)])
