"""Convert a column to the type that the model needs, or report the cell that prevents it."""

import unicodedata
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NoReturn

import numpy as np
import pandas as pd
from pandas.api import types

from probshap.cli import numbers_and_dates
from probshap.cli.arguments import MISSING
from probshap.cli.messages import notify
from probshap.cli.table_file import TEXT, RawTable
from probshap.common.checks import listing, suggestion


@dataclass(frozen=True)
class Requirement:
    """The type that a column must have.

    Attributes
    ----------
    kind
        "category" is pandas' categorical dtype. Without `levels`, its levels are the column's
        values.
    levels
        The values that the model knows, in its spelling. None of them is read as missing.
    closed
        Whether the model fails on other values.
    guessed
        Whether this was inferred from the training column, instead of being recorded in the model.
    """

    kind: Literal["number", "text", "category", "date"]
    levels: tuple[Hashable, ...] | None = None
    ordered: bool = False
    closed: bool = False
    guessed: bool = False
    date_format: str | None = None

    @classmethod
    def like(cls, column: pd.Series) -> "Requirement":
        """The requirement for the explained rows, given the training column."""
        if isinstance(dtype := column.dtype, pd.CategoricalDtype):
            return cls("category", tuple(dtype.categories), bool(dtype.ordered), guessed=True)
        if types.infer_dtype(column) in ("datetime64", "datetime", "date"):
            return cls("date", guessed=True)
        if holds_numbers(column):
            return cls("number", guessed=True)
        return cls("text", tuple(column.dropna().unique()), guessed=True)


def observed_text(
    raw: RawTable, name: str, levels: tuple[Hashable, ...] | None = None
) -> pd.Series:
    """A column's text, with NaN for the missing cells. A cell among `levels` is never missing."""
    text, words = raw.text(name), raw.format.missing
    if raw.typed:
        return text
    known = {level.strip() for level in levels or () if isinstance(level, str)}
    return text.mask(text.isin({"", *(MISSING if words is None else words)} - known))


def guess_requirement(raw: RawTable, name: str) -> Requirement:
    """Infer the type of a column of a text file or workbook from its cells."""
    text = observed_text(raw, name)
    if numbers_and_dates.mostly_dates(text):
        first, *others = numbers_and_dates.date_formats(text)
        return Requirement("date", guessed=True, date_format=None if others else first)
    return Requirement("number" if numbers_and_dates.mostly_numbers(text) else "text", guessed=True)


def convert(raw: RawTable, name: str, requirement: Requirement | None) -> pd.Series:
    """The column `name`, converted. Without a `requirement`, a typed column is left as it is."""
    known_levels = requirement.levels if requirement else None
    cells = raw.cells[name] if raw.typed else observed_text(raw, name, known_levels)
    if requirement is None:
        return cells
    if requirement.kind == "number":
        return _numbers(raw, cells, requirement)
    if requirement.kind == "date":
        return _dates(raw, cells, requirement)
    if requirement.levels is None:
        return cells.astype("category") if requirement.kind == "category" else cells
    cells, levels = _match_levels(raw, cells, requirement)
    if requirement.kind == "category":
        known = [level for level in levels if not pd.isna(level)]
        return cells.astype(pd.CategoricalDtype(known, requirement.ordered))
    if None in levels:  # Encoders tell None from NaN.
        return cells.where(cells.notna(), None)
    return cells.astype(TEXT) if types.infer_dtype(cells) == "string" else cells


def holds_numbers(cells: pd.Series) -> bool:
    kinds = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")
    return types.infer_dtype(cells) in kinds


def _numbers(raw: RawTable, cells: pd.Series, requirement: Requirement) -> pd.Series:
    if holds_numbers(cells):
        numbers = cells
    else:
        text = cells.astype(TEXT)
        flags = text.str.lower().map(numbers_and_dates.FLAGS)
        if flags.count() > text.count() / 2:
            numbers = flags.astype("boolean" if flags.hasnans else bool)
        else:
            numbers = numbers_and_dates.parse_numbers(raw, text)
    infinite = np.isinf(numbers.to_numpy(dtype=float, na_value=np.nan))
    wrong = (numbers.isna() & cells.notna()) | infinite
    if wrong.any():
        _refuse_number(raw, cells[wrong], requirement)
    return numbers


def _refuse_number(raw: RawTable, wrong: pd.Series, requirement: Requirement) -> NoReturn:
    cell = str(wrong.iloc[0])
    advice = "Correct it, or pass it to --missing if it marks a missing cell."
    if cell.endswith("%") and cell != "%":
        advice = "A percentage is ambiguous, since 5% may mean 5 or 0.05; write the plain number."
    elif numbers_and_dates.mostly_numbers(wrong.head(1).astype(TEXT)) and {*cell} & {*".,"}:
        advice = (
            f"The table is read with {raw.format.decimal or '.'!r} as its decimal mark. Correct "
            "the cell, or pass --decimal and --thousands."
        )
    elif list(wrong.index) == [raw.cells.index[0]] and not any(map(str.isdigit, cell[:-1])):
        advice += " If the line holds units, delete it."
    elif requirement.guessed:
        advice += " If the column holds categories, pass it to --categorical."
    elif len(wrong) > len(raw.cells) / 2:
        advice = "Write the column as the numbers that the model was fitted on."
    _refuse(raw, wrong, "is not a finite number", advice)


def _dates(raw: RawTable, cells: pd.Series, requirement: Requirement) -> pd.Series:
    if raw.typed and types.infer_dtype(cells) != "string":
        return cells
    formats = numbers_and_dates.date_formats(cells)
    advice = "Write dates as in 2024-01-31."
    if len(formats) > 1 and requirement.date_format not in formats:
        _refuse(raw, cells.dropna().head(1), "may have the day or the month first", advice)
    date_format = requirement.date_format if len(formats) > 1 else None
    dates = numbers_and_dates.parse_dates(cells, date_format or formats[0])
    wrong = dates.isna() & cells.notna()
    if wrong.any():
        _refuse(raw, cells[wrong], "is not a date like the others", advice)
    return dates


def _refuse(raw: RawTable, wrong: pd.Series, trouble: str, advice: str) -> NoReturn:
    others = f" ({len(wrong):,} such cells)" if len(wrong) > 1 else ""
    raise ValueError(
        f"{raw.place(wrong.index[0])}: column {wrong.name!r} holds {str(wrong.iloc[0])[:40]!r}, "
        f"which {trouble}{others}. {advice}"
    )


def _match_levels(
    raw: RawTable, cells: pd.Series, requirement: Requirement
) -> tuple[pd.Series, list[Hashable]]:
    """The level that each cell matches, and the list of levels with any new ones appended."""
    levels = list(requirement.levels or ())
    if levels and holds_numbers(pd.Series(levels)):
        cells = _numbers(raw, cells, Requirement("number")).astype(object)
    else:
        named = [level for level in levels if not pd.isna(level)]
        exact = {str(level): level for level in named}
        keys = [_matching_key(str(level)) for level in named]
        counts = Counter(keys)
        by_key = {key: level for key, level in zip(keys, named, strict=True) if counts[key] == 1}
        written = raw.cells[cells.name].astype(TEXT).where(cells.notna()).astype(object)

        def match(cell: str) -> Hashable:
            for text in (cell, cell.strip()):
                if text in exact:
                    return exact[text]
            return by_key.get(_matching_key(cell), cell.strip())

        matches = {cell: match(cell) for cell in written.dropna().unique()}
        cells = written.map(matches).astype(object)
    new = cells[cells.notna() & ~cells.isin(levels)].drop_duplicates()
    if len(new):
        trouble = (
            f"{raw.place(new.index[0])}: column {cells.name!r} holds {listing(new, 3)}, which "
            "is not among the model's categories."
        )
        advice = raw.encoding_advice(str(new.iloc[0]))
        if requirement.closed:
            raise ValueError(f"{trouble} {suggestion(new.iloc[0], levels)}{advice}")
        if not requirement.guessed:
            notify("warning", trouble + advice)
    return cells, [*levels, *sorted(new, key=str)]


def _matching_key(text: str) -> Hashable:
    """A key that ignores a spreadsheet's changes to a level, such as 01 to 1 and true to TRUE."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if text.lower() in numbers_and_dates.FLAGS:
        return str(numbers_and_dates.FLAGS[text.lower()])
    whole, _, fraction = text.replace(",", ".").partition(".")
    if (whole + fraction).isdecimal():
        return whole.lstrip("0"), fraction.rstrip("0")
    return text
