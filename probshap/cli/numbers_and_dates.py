"""Parse numbers, booleans and dates as people and spreadsheets write them."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from probshap.cli.table_file import Format, RawTable

# Spreadsheets translate these words.
FLAGS = {
    **dict.fromkeys(["true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], True),
    **dict.fromkeys(["false", "falsch", "faux", "falso", "onwaar"], False),
}

_DAYS = [f"%d{mark}%{month}{mark}" for mark in "./- " for month in "mbB"] + ["%m/%d/", "%m-%d-"]
_DAYS += ["%b %d, ", "%B %d, "]
_TIMES = ["", " %H:%M", " %H:%M:%S"]
_DATE_FORMATS = [
    "ISO8601",
    *(day + y + time for day in _DAYS for y in ("%Y", "%y") for time in _TIMES),
]
_SAMPLE_CELLS = 2000
_SPACES = " \xa0\u202f\u2009"
_APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}"
_LIKE_A_NUMBER = f"[-+]?[.,]?[0-9][0-9.,{_APOSTROPHES}{_SPACES}]*([eE][-+]?[0-9]+)?%?"
_LIKE_A_DATE = (
    r"\d{4}[-/]\d\d?[-/]\d\d?([ T].*)?"
    r"|(\d\d?[-./]\d\d?[-./]|\d\d?[- ][A-Z][a-z]+[- ]|[A-Z][a-z]+ \d\d?, )\d\d(\d\d)?( [\d:]+)?"
)


def mostly_numbers(text: pd.Series) -> bool:
    """Whether most observed cells are booleans, or numbers in any notation."""
    observed = text.dropna()[:_SAMPLE_CELLS]
    like = _normalise_sign(observed).str.fullmatch(_LIKE_A_NUMBER)
    like &= ~observed.str.fullmatch(_LIKE_A_DATE)
    return bool((like | observed.str.lower().isin(FLAGS)).mean() > 0.5)


def mostly_dates(text: pd.Series) -> bool:
    return bool(text.dropna()[:_SAMPLE_CELLS].str.fullmatch(_LIKE_A_DATE).mean() > 0.5)


def with_decimal_mark(raw: RawTable, numeric: list[str], like: RawTable | None = None) -> RawTable:
    """The table with its decimal mark, as inferred from the `numeric` columns.

    A cell such as 0,5 or 1,234.5 reveals the mark, and 1.234 does not. If no cell does, the mark is
    taken from the table `like`, or stays unknown.
    """
    format = raw.format
    if raw.typed or format.decimal:
        return raw
    mark = (
        {".": ",", ",": "."}.get(format.thousands or "")
        or _evident_mark(raw, numeric)
        or (like.format.decimal if like and like.separator == raw.separator else None)
    )
    return replace(raw, format=replace(format, decimal=mark))


def parse_numbers(raw: RawTable, text: pd.Series) -> pd.Series:
    """A column's text as numbers, with NaN for the cells that are not numbers."""
    stored = _stored_fractions(raw, text)
    signed, format = _normalise_sign(text), raw.format
    if format.decimal is None:
        _require_clear_mark(raw, signed.drop(stored.index))
    plain = _python_notation(signed, format, format.decimal or ".")
    if plain.str.fullmatch(r"[-+]?\d{1,18}").all() and not plain.hasnans:
        return plain.astype(object).astype(np.int64)
    numbers = plain.astype(object).astype(float)
    numbers[stored.index] = stored
    return numbers.mask(text.isna())


def parse_dates(text: pd.Series, format: str) -> pd.Series:
    try:
        return pd.to_datetime(text, format=format, errors="coerce")
    except ValueError:  # The offsets from UTC differ.
        return pd.to_datetime(text, format=format, errors="coerce", utc=True)


def date_formats(text: pd.Series) -> list[str]:
    """The formats that parse the most cells, with one format for each distinct result."""
    observed = text.dropna().drop_duplicates()
    formats = [f for f in _DATE_FORMATS if parse_dates(observed[:5], f).count()] or ["ISO8601"]
    parsed = {format: parse_dates(observed, format) for format in formats}
    best_count = max(dates.count() for dates in parsed.values())
    distinct = {
        tuple(d): format for format, d in reversed(parsed.items()) if d.count() == best_count
    }
    return list(distinct.values())


def _stored_fractions(raw: RawTable, text: pd.Series) -> pd.Series:
    """The cells of this column that a workbook stores as fractions."""
    return raw.fractions.get(str(text.name), pd.Series(dtype=float)).reindex(text.index).dropna()


def _normalise_sign(text: pd.Series) -> pd.Series:
    """Drop currency signs, and write (5), 5- and typographic minus signs as -5."""
    text = text.str.replace("[\N{MINUS SIGN}\N{EN DASH}]", "-", regex=True)
    text = text.str.replace(f"[{_SPACES}]?[$€£¥][{_SPACES}]?", "", regex=True)
    return text.str.replace(r"^(?:\((.+)\)|(.+)-)$", r"-\1\2", regex=True)


def _pattern(format: Format, decimal: str) -> str:
    marks = format.thousands or f"{'.,'.replace(decimal, '')}{_APOSTROPHES} "
    group, point = f"[{re.escape(marks).replace('\\ ', _SPACES)}]", re.escape(decimal)
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
    number = rf"(?:[-+]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?)"
    return number.replace(r"\d", "[0-9]")


def _python_notation(signed: pd.Series, format: Format, decimal: str) -> pd.Series:
    """Numbers as Python writes them, and NaN for other text."""
    numbers = signed.where(signed.str.fullmatch(_pattern(format, decimal)))
    return numbers.str.replace(f"[^-+0-9eE{decimal}]", "", regex=True).str.replace(decimal, ".")


def _evident_mark(raw: RawTable, names: list[str]) -> str | None:
    lead = 0
    for name in names:
        text = raw.text(name)
        text = text.drop(_stored_fractions(raw, text).index)
        signed = _normalise_sign(text[text.str.contains("[.,]")][:_SAMPLE_CELLS])
        points, commas = (signed.str.fullmatch(_pattern(raw.format, m)).sum() for m in ".,")
        lead += points - commas
    if lead == 0:
        return None
    return "." if lead > 0 else ","


def _require_clear_mark(raw: RawTable, signed: pd.Series) -> None:
    marks = "," if raw.separator == "," else ".,"
    unclear = signed[signed.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}[{marks}]\d{{3}}")]
    if len(unclear):
        raise ValueError(
            f"{raw.place(unclear.index[0])}: column {signed.name!r} holds {unclear.iloc[0]!r}, "
            "and no cell shows whether that mark is for decimals or thousands. Say which mark is "
            "for decimals, with --decimal . or --decimal ,"
        )
