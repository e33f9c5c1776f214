"""Labels, settings and tables as JSON and back, with their types, and without running any code.

JSON's own values stand for themselves. Anything else is an object with one key, which is its type.
"""

import base64
import datetime
import decimal
import re
import uuid
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd

from probshap.common.types import ColumnArray

TEXT = pd.StringDtype(na_value=np.nan)
"""The dtype that pandas 3 calls "str". In pandas 2, that name turns missing values into text."""


def encode(value: object) -> Any:
    """`value` as something that `json.dumps` takes."""
    if isinstance(value, np.bool_ | np.number) and not isinstance(value, np.timedelta64):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    for tag, (kind, split, _) in _TYPES.items():
        if isinstance(value, kind):
            return {tag: encode(list(split(value)))}
    raise TypeError(
        f"Cannot save {value!r}, which is a {type(value).__name__}. Use text, numbers, dates or "
        "tuples of these as labels and categories."
    )


def decode(record: Any) -> Any:
    """The value that `encode` was given."""
    if isinstance(record, list):
        return [decode(item) for item in record]
    if isinstance(record, dict):
        ((tag, pieces),) = record.items()
        return _TYPES[tag][2](*decode(pieces))
    return record


def _cells(labelled: pd.Series | pd.Index) -> np.ndarray | pd.api.extensions.ExtensionArray:
    return labelled.to_numpy() if isinstance(labelled.dtype, np.dtype) else labelled.array


def _split_array(array: np.ndarray) -> tuple:
    cells = list(array.ravel()) if array.dtype == object else array.tobytes()
    return array.dtype.str, list(array.shape), cells


def _array(dtype: str, shape: list[int], cells: list | bytes) -> np.ndarray:
    if isinstance(cells, list):
        return np.fromiter(cells, object, len(cells)).reshape(shape)
    return np.frombuffer(cells, dtype).reshape(shape).copy()


def _index(cells: ColumnArray, name: Hashable = None, frequency: str | None = None) -> pd.Index:
    index = pd.Index(cells, dtype=cells.dtype, name=name, tupleize_cols=False)
    return type(index)(index, freq=frequency) if frequency else index


def _split_index(index: pd.Index) -> tuple:
    has_frequency = isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex)
    # A frequency such as custom business days cannot be rebuilt from its name.
    named = has_frequency and index.freq is not None and index.freq == index.freqstr
    return _cells(index), index.name, index.freqstr if named else None


def _frame(index: pd.Index, names: pd.Index, columns: list) -> pd.DataFrame:
    series = {j: pd.Series(cells, dtype=cells.dtype) for j, cells in enumerate(columns)}
    return pd.DataFrame(series, range(len(index))).set_axis(index).set_axis(names, axis=1)


def _zone(zone: datetime.tzinfo | None) -> str | None:
    """A time zone's name, as pandas reads it."""
    if zone is None:
        return None
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # In zoneinfo, and in pytz.
    if file := re.fullmatch(r"tzfile\('(.*)'\)", repr(zone)):
        return f"dateutil/{name or file[1]}"
    if name:
        return name
    offset = zone.utcoffset(None)
    return str(zone if offset is None else datetime.timezone(offset))


def _timestamp(utc: np.ndarray, zone: str | None) -> pd.Timestamp:
    stamp = pd.Timestamp(utc[()])
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(zone)


def _text(kind: type, parse: Callable[[str], object]) -> tuple:
    return kind, lambda value: [str(value)], parse


# Each type, how to split it into simpler values, and how to join those. Subclasses come first.
_TYPES: dict[str, tuple[Any, Callable[[Any], Any], Callable[..., Any]]] = {
    "tuple": (tuple, list, lambda *items: items),
    "dict": (dict, lambda d: map(list, d.items()), lambda *items: dict(items)),
    "bytes": (bytes, lambda b: [base64.b64encode(b).decode()], base64.b64decode),
    "NA": (type(pd.NA), lambda _: [], lambda: pd.NA),
    "NaT": (type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "timestamp": (pd.Timestamp, lambda t: (np.array(t.to_datetime64()), _zone(t.tz)), _timestamp),
    "timedelta": (
        datetime.timedelta,
        lambda t: [np.array(pd.Timedelta(t).to_timedelta64())],
        lambda t: pd.Timedelta(t[()]),
    ),
    "datetime": _text(datetime.datetime, datetime.datetime.fromisoformat),
    "date": _text(datetime.date, datetime.date.fromisoformat),
    "time": _text(datetime.time, datetime.time.fromisoformat),
    "decimal": _text(decimal.Decimal, decimal.Decimal),
    "uuid": _text(uuid.UUID, uuid.UUID),
    "period": (
        pd.Period,
        lambda p: (p.ordinal, p.freqstr),
        lambda ordinal, step: pd.Period(ordinal=ordinal, freq=step),
    ),
    "interval": (pd.Interval, lambda i: (i.left, i.right, i.closed), pd.Interval),
    "array": (np.ndarray, _split_array, _array),
    "categorical": (
        pd.Categorical,
        lambda c: (c.codes, c.categories, c.ordered),
        pd.Categorical.from_codes,
    ),
    "strings": (
        (pd.arrays.StringArray, pd.arrays.ArrowStringArray),
        lambda s: (s.to_numpy(object, na_value=None).tolist(), str(s.dtype)),
        lambda cells, dtype: pd.array(cells, TEXT if dtype == "str" else dtype),
    ),
    "zoned": (
        pd.arrays.DatetimeArray,
        lambda d: (np.asarray(d.tz_convert(None)), _zone(d.tz)),
        lambda utc, zone: pd.array(utc).tz_localize("UTC").tz_convert(zone),
    ),
    "extension": (pd.api.extensions.ExtensionArray, lambda a: (list(a), str(a.dtype)), pd.array),
    "range": (
        pd.RangeIndex,
        lambda r: (r.start, r.stop, r.step, r.name),
        lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    ),
    "levels": (
        pd.MultiIndex,
        lambda m: (list(m.levels), list(m.codes), list(m.names)),
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    "index": (pd.Index, _split_index, _index),
    "series": (
        pd.Series,
        lambda s: (_cells(s), s.index, s.name),
        lambda cells, index, name: pd.Series(cells, index, cells.dtype, name),
    ),
    "table": (
        pd.DataFrame,
        lambda t: (t.index, t.columns, [_cells(cells) for _, cells in t.items()]),
        _frame,
    ),
}
