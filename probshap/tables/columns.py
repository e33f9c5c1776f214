"""One column's type, and its translation to and from float64."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api import types

from probshap.common.checks import listing
from probshap.common.types import ColumnArray, ColumnDtype
from probshap.tables.dates import Calendar, holds_dates

type Kind = Literal["continuous", "integer", "ordered", "categorical", "date"]

_FLOAT = np.dtype(np.float64)
_LARGEST_EXACT_INTEGER = 2.0**53
_IDENTIFIER_NAME = re.compile(r"(^|[\W_])(?i:id)$|[a-z](Id|ID)$")


@dataclass(frozen=True)
class Column:
    """A column of the training table.

    A number is encoded as itself, a category as its position in `levels`, a date as its days since
    1970-01-01, and a missing cell as NaN. `kind` follows from the dtype alone: a float column is
    continuous, whatever it holds. Only dates have a `calendar`. `missing_marker` is the object that
    marks a missing cell in a column of objects, which is kept because encoders tell None from NaN.
    """

    name: Hashable
    kind: Kind = "continuous"
    dtype: ColumnDtype = _FLOAT
    levels: tuple[Hashable, ...] = ()
    missing_marker: object = field(default=np.nan, compare=False, repr=False)
    calendar: Calendar | None = field(default=None, repr=False)

    @property
    def has_levels(self) -> bool:
        return self.kind in ("ordered", "categorical")

    @property
    def holds_missing(self) -> bool:
        """Whether the dtype can represent a missing cell."""
        return not (isinstance(self.dtype, np.dtype) and self.dtype.kind in "biuUS")

    @property
    def level_numbers(self) -> np.ndarray | None:
        """The levels as floats, if there are levels and all are numbers or booleans."""
        numeric = self.has_levels and all(isinstance(v, Real | np.bool) for v in self.levels)
        return np.array(self.levels, dtype=np.float64) if numeric else None

    @classmethod
    def describe(cls, name: Hashable, cells: pd.Series) -> "Column":
        """Infer a training column's type. Columns that cannot be features are refused."""
        dtype = cells.dtype.subtype if isinstance(cells.dtype, pd.SparseDtype) else cells.dtype
        if cells.isna().all():
            raise ValueError(f"Column {name!r} has no values, only missing cells; drop it.")
        if isinstance(dtype, pd.CategoricalDtype):
            kind: Kind = "ordered" if dtype.ordered else "categorical"
            return cls(name, kind, dtype, tuple(dtype.categories))
        if holds_dates(cells):
            return cls(name, "date", dtype, calendar=Calendar.of(name, cells))
        if types.is_bool_dtype(dtype):
            return cls(name, "categorical", dtype, (False, True))
        if types.is_integer_dtype(dtype):
            _refuse_identifier(name, cells)
            return cls(name, "integer", dtype)
        if types.is_float_dtype(dtype):
            return cls(name, "continuous", dtype)
        if not (types.is_string_dtype(dtype) or types.is_object_dtype(dtype)):
            raise TypeError(
                f"Column {name!r} has dtype {dtype}, which cannot be a feature. Turn it into "
                "numbers or categories, or move it to the index."
            )
        content = types.infer_dtype(cells, skipna=True)
        missing_marker = next(iter(cells[cells.isna()]), np.nan)
        if content in ("floating", "mixed-integer-float", "decimal", "integer"):
            kind = "integer" if content == "integer" else "continuous"
            return cls(name, kind, dtype, (), missing_marker)
        return cls(name, "categorical", dtype, _text_levels(name, cells), missing_marker)

    def widened(self, cells: pd.Series) -> "Column":
        """This column, widened just enough to hold `cells` unchanged."""
        column = self
        if self.has_levels:
            new = cells[(self._codes(cells) < 0) & cells.notna().to_numpy()]
            if len(new):
                column = self._with_levels((*self.levels, *sorted(set(new), key=str)))
        elif self.calendar:
            column = replace(self, calendar=self.calendar.widened(self.encode(cells)))
        elif self.kind == "integer" and not self._holds_integers(self.encode(cells)):
            column = replace(self, kind="continuous", dtype=np.dtype(np.float64))
        if not column.holds_missing and cells.hasnans:
            # The boosting libraries accept pandas' nullable booleans, but not objects.
            column = replace(
                column, dtype=pd.BooleanDtype() if self.has_levels else np.dtype(float)
            )
        return column

    def encode(self, cells: pd.Series) -> np.ndarray:
        """The cells as float64, after the rounding that the predictor will see."""
        if self.has_levels:
            codes = self._codes(cells)
            return np.where(codes < 0, np.nan, codes)
        if self.calendar:
            return self.calendar.encode(self.name, cells)
        try:
            if cells.dtype.kind in "Mmc":
                raise TypeError(f"its dtype is {cells.dtype}")
            values = cells.to_numpy(dtype=np.float64, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"Column {self.name!r} holds numbers in the training table but not here: {error}."
            ) from None
        if self.kind == "continuous" and self.dtype.kind == "f":
            values = self.numbers(values).astype(np.float64, copy=False)
        if (infinite := np.isinf(values)).any():
            raise ValueError(
                f"Column {self.name!r} is infinite in row {listing(cells.index[infinite], 3)}. "
                "Replace such cells with a finite number, or with NaN if they are missing."
            )
        if self.kind == "integer" and (np.abs(values) >= _LARGEST_EXACT_INTEGER).any():
            raise ValueError(
                f"Column {self.name!r} holds integers beyond 2**53. Drop it if it is an "
                "identifier, or else convert it to floats."
            )
        return values

    def decode(self, values: np.ndarray) -> ColumnArray:
        """Encoded values as an array of this column's dtype."""
        if self.has_levels:
            return self._decode_levels(np.fmax(values, -1).astype(np.int32))
        if self.calendar:
            return self.calendar.decode(values)
        values = np.rint(values) if self.kind == "integer" else values
        if self.dtype == object:
            missing = np.isnan(values)
            numbers = np.where(missing, 0, values).astype(int if self.kind == "integer" else float)
            return np.where(missing, np.array(self.missing_marker, dtype=object), numbers)
        if isinstance(self.dtype, np.dtype):
            return values.astype(self.dtype, copy=False)
        missing = np.isnan(values)
        cells = pd.array(np.where(missing, 0, values).astype(self.dtype.numpy_dtype), self.dtype)
        cells[missing] = pd.NA
        return cells

    def numbers(self, values: np.ndarray) -> np.ndarray:
        """Encoded values, rounded to this column's dtype. A numeric category becomes its level."""
        if (levels := self.level_numbers) is not None:
            return np.append(levels, np.nan)[np.fmax(values, -1).astype(np.intp)]
        if self.kind == "integer":
            return np.rint(values)
        if self.kind != "continuous":
            return values
        return values.astype(getattr(self.dtype, "numpy_dtype", self.dtype), copy=False)

    @property
    def limits(self) -> tuple[float, float]:
        """The range of numbers that the dtype can hold."""
        if self.calendar:
            return self.calendar.limits
        numpy_dtype = getattr(self.dtype, "numpy_dtype", self.dtype)
        if self.kind != "integer" or numpy_dtype.kind not in "iu":
            return -np.inf, np.inf
        return float(np.iinfo(numpy_dtype).min), float(np.iinfo(numpy_dtype).max)

    def _decode_levels(self, codes: np.ndarray) -> ColumnArray:
        if isinstance(self.dtype, pd.CategoricalDtype):
            return pd.Categorical.from_codes(codes, dtype=self.dtype, validate=False)
        if isinstance(self.dtype, np.dtype):
            missing = [self.missing_marker] if self.holds_missing else []
            return np.fromiter([*self.levels, *missing], dtype=self.dtype).take(codes)
        return pd.array(self.levels, dtype=self.dtype).take(codes, allow_fill=True)

    def _codes(self, cells: pd.Series) -> np.ndarray:
        position = {level: code for code, level in enumerate(self.levels)}
        codes, distinct = _factorize(self.name, cells)
        return np.array([*(position.get(level, -1) for level in distinct), -1])[codes]

    def _holds_integers(self, values: np.ndarray) -> bool:
        low, high = self.limits
        return bool(((np.clip(np.rint(values), low, high) == values) | np.isnan(values)).all())

    def _with_levels(self, levels: tuple[Hashable, ...]) -> "Column":
        dtype = self.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            dtype = pd.CategoricalDtype(list(levels), ordered=dtype.ordered)
        elif not all(isinstance(level, str) for level in levels):
            dtype = np.dtype(object)
        return replace(self, levels=levels, dtype=dtype)


def _factorize(name: Hashable, cells: pd.Series) -> tuple[np.ndarray, pd.Index]:
    try:
        return pd.factorize(cells)
    except TypeError:
        example = next(cell for cell in cells if not types.is_hashable(cell))
        raise TypeError(
            f"Column {name!r} holds objects such as {example!r}; a cell must be one number or "
            "one category."
        ) from None


def _text_levels(name: Hashable, cells: pd.Series) -> tuple[Hashable, ...]:
    observed = cells.dropna()
    levels = sorted(_factorize(name, observed)[1], key=str)
    if len(levels) > max(20, len(observed) / 2):
        raise ValueError(
            f"Column {name!r} looks like free text or an identifier: {len(levels)} different "
            f"values in {len(observed)} cells, such as {levels[0]!r}. Drop it, move it to the "
            "index, use `.astype('category')` if these really are categories, or "
            "`pandas.to_datetime` if they are dates."
        )
    return tuple(levels)


def _refuse_identifier(name: Hashable, cells: pd.Series) -> None:
    if len(cells) > 20 and _IDENTIFIER_NAME.search(str(name)) and cells.is_unique:
        raise ValueError(
            f"Column {name!r} looks like an identifier: it differs in every row. Drop it, move "
            "it to the index, or use `.astype(float)` if it really is a measurement."
        )
