"""Encode dates as days since 1970-01-01. A date with a time zone uses its wall-clock time."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from datetime import tzinfo

import numpy as np
import pandas as pd
from pandas.api import types

from probshap.common.types import ColumnArray, ColumnDtype

_DAY = 86_400_000_000  # Microseconds: the finest unit that float64 days can tell apart.
_YEARS_1_TO_9999 = -719_161.0, 2_932_895.0
_NANOSECOND_RANGE = -106_750.0, 106_750.0


@dataclass(frozen=True)
class Calendar:
    """How a column holds its dates, and the grid that the training dates lie on.

    The grid has a point at `origin` and one every `step` microseconds. Samples are rounded to it,
    so whole days stay whole days and Mondays stay Mondays. `off_grid` lists the days of explained
    rows that are not rounded. `date_objects` says that cells are `datetime.date` objects.
    """

    dtype: ColumnDtype
    zone: tzinfo | None = None
    date_objects: bool = False
    origin: int = 0
    step: int = _DAY
    off_grid: tuple[float, ...] = ()

    @classmethod
    def of(cls, name: Hashable, cells: pd.Series) -> "Calendar":
        zone = _timestamps(name, cells).tz
        calendar = cls(cells.dtype, zone, types.infer_dtype(cells.dropna()) == "date")
        microseconds = calendar._wall_clock(name, cells).dropna().to_numpy().view(np.int64)
        step = int(np.gcd.reduce(microseconds - microseconds[0])) or _DAY
        return replace(calendar, origin=int(microseconds[0] % step), step=step)

    @property
    def resolution(self) -> float:
        """The grid's step, in days."""
        return self.step / _DAY

    @property
    def limits(self) -> tuple[float, float]:
        """The range of days that the dtype can hold."""
        return _NANOSECOND_RANGE if "[ns" in str(self.dtype) else _YEARS_1_TO_9999

    def widened(self, days: np.ndarray) -> "Calendar":
        """This calendar, with these days exempt from rounding."""
        days = days[~np.isnan(days)]
        new = np.unique(days[self._microseconds(days) / _DAY != days])
        return replace(self, off_grid=(*self.off_grid, *new.tolist()))

    def encode(self, name: Hashable, cells: pd.Series) -> np.ndarray:
        times = self._wall_clock(name, cells)
        return np.where(times.isna(), np.nan, times.to_numpy().view(np.int64) / _DAY)

    def decode(self, days: np.ndarray) -> ColumnArray:
        missing = np.isnan(days)
        microseconds = self._microseconds(np.where(missing, 0, days)).view("datetime64[us]")
        microseconds[missing] = np.datetime64("NaT", "us")
        times = pd.DatetimeIndex(microseconds)
        if self.zone is not None:
            daylight_saving = np.ones(len(times), dtype=bool)
            times = times.tz_localize(
                self.zone, ambiguous=daylight_saving, nonexistent="shift_forward"
            )
        if isinstance(self.dtype, pd.PeriodDtype):
            return times.to_period(self.dtype.freq).array
        if types.is_object_dtype(self.dtype):
            return times.date if self.date_objects else times.to_numpy(dtype=object)
        return times.astype(self.dtype).array

    def _microseconds(self, days: np.ndarray) -> np.ndarray:
        """Microseconds since 1970, on the grid."""
        whole, part = np.divmod(np.clip(days, *self.limits).astype(np.float64), 1)
        microseconds = whole.astype(np.int64) * _DAY + np.rint(part * _DAY).astype(np.int64)
        steps = (microseconds - self.origin + self.step // 2) // self.step
        rounded = self.origin + steps * self.step
        return np.where(np.isin(days, self.off_grid), microseconds, rounded)

    def _wall_clock(self, name: Hashable, cells: pd.Series) -> pd.DatetimeIndex:
        times = _timestamps(name, cells)
        if times.tz is not None:
            if self.zone is None:
                raise TypeError(
                    f"Column {name!r} has the time zone {times.tz} here, but none in the training "
                    "table. Remove it with `.dt.tz_localize(None)`."
                )
            times = times.tz_convert(self.zone).tz_localize(None)
        return times.as_unit("us")


def holds_dates(cells: pd.Series) -> bool:
    if types.is_object_dtype(cells.dtype):
        return types.infer_dtype(cells.dropna()) in ("date", "datetime")
    return cells.dtype.kind == "M" or isinstance(cells.dtype, pd.PeriodDtype)


def _timestamps(name: Hashable, cells: pd.Series) -> pd.DatetimeIndex:
    """Dates, periods or ISO 8601 text, as timestamps."""
    try:
        if types.infer_dtype(cells.dropna()) == "period":
            return pd.PeriodIndex(cells).to_timestamp()
        if types.is_numeric_dtype(cells.infer_objects()) and cells.notna().any():
            raise TypeError(f"its dtype is {cells.dtype}")
        return pd.DatetimeIndex(pd.to_datetime(cells, format="ISO8601"))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"Column {name!r} must hold dates in one time zone, but "
            f"{str(error).splitlines()[0].rstrip('.')}. Convert it with `pandas.to_datetime`."
        ) from None
