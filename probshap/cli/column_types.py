"""Give a column the type that the model needs, or say which cell stands in the way."""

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
from probshap.cli.messages import say
from probshap.cli.table_file import TEXT, RawTable
from probshap.common.checks import listing, suggestion


@dataclass(frozen=True)
class Requirement:
    """What a column must be.

    Attributes
    ----------
    kind
        A category has pandas' categorical dtype. Without `levels`, it takes those that it holds.
    levels
        The values that the model knows, as it spells them. None of them is a missing cell.
    closed
        Whether the model fails on other values.
    guessed
        Whether the need comes from the training column, and not from the model's own record.
    """

    kind: Literal["number", "text", "category", "date"]
    levels: tuple[Hashable, ...] | None = None
    ordered: bool = False
    closed: bool = False
    guessed: bool = False
    date_format: str | None = None

    @classmethod
    def like(cls, column: pd.Series) -> "Requirement":
        """The need of explained rows, given the training column."""
        if isinstance(dtype := column.dtype, pd.CategoricalDtype):
            return cls("category", tuple(dtype.categories), bool(dtype.ordered), guessed=True)
        if types.infer_dtype(column) in ("datetime64", "datetime", "date"):
            return cls("date", guessed=True)
        if holds_numbers(column):
            return cls("number", guessed=True)
        return cls("text", tuple(column.dropna().unique()), guessed=True)


def filled(sheet: RawTable, name: str, levels: tuple[Hashable, ...] | None = None) -> pd.Series:
    """A column's text, with NaN in the cells that are missing and are none of the `levels`."""
    text, words = sheet.text(name), sheet.format.missing
    if sheet.typed:
        return text
    known = {level.strip() for level in levels or () if isinstance(level, str)}
    return text.mask(text.isin({"", *(MISSING if words is None else words)} - known))


def guess(sheet: RawTable, name: str) -> Requirement:
    """What a column of a text file or workbook looks like."""
    text = filled(sheet, name)
    if numbers_and_dates.mostly_dates(text):
        first, *others = numbers_and_dates.date_formats(text)
        return Requirement("date", guessed=True, date_format=None if others else first)
    return Requirement("number" if numbers_and_dates.mostly_numbers(text) else "text", guessed=True)


def convert(sheet: RawTable, name: str, need: Requirement | None) -> pd.Series:
    """The column `name`. Without a `need`, a typed column stays as it is."""
    cells = sheet.cells[name] if sheet.typed else filled(sheet, name, need.levels if need else None)
    if need is None:
        return cells
    if need.kind == "number":
        return _numbers(sheet, cells, need)
    if need.kind == "date":
        return _dates(sheet, cells, need)
    if need.levels is None:
        return cells.astype("category") if need.kind == "category" else cells
    cells, levels = _match_levels(sheet, cells, need)
    if need.kind == "category":
        known = [level for level in levels if not pd.isna(level)]
        return cells.astype(pd.CategoricalDtype(known, need.ordered))
    if None in levels:  # Encoders tell None from NaN.
        return cells.where(cells.notna(), None)
    return cells.astype(TEXT) if types.infer_dtype(cells) == "string" else cells


def holds_numbers(cells: pd.Series) -> bool:
    kinds = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")
    return types.infer_dtype(cells) in kinds


def _numbers(sheet: RawTable, cells: pd.Series, need: Requirement) -> pd.Series:
    if holds_numbers(cells):
        numbers = cells
    else:
        text = cells.astype(TEXT)
        flags = text.str.lower().map(numbers_and_dates.FLAGS)
        if flags.count() > text.count() / 2:
            numbers = flags.astype("boolean" if flags.hasnans else bool)
        else:
            numbers = numbers_and_dates.parse_numbers(sheet, text)
    infinite = np.isinf(numbers.to_numpy(dtype=float, na_value=np.nan))
    if (wrong := (numbers.isna() & cells.notna()) | infinite).any():
        _refuse_number(sheet, cells[wrong], need)
    return numbers


def _refuse_number(sheet: RawTable, wrong: pd.Series, need: Requirement) -> NoReturn:
    cell = str(wrong.iloc[0])
    advice = "Correct it, or pass it to --missing if it marks a missing cell."
    if cell.endswith("%") and cell != "%":
        advice = "That may stand for a share or for a hundred times it; write the plain number."
    elif numbers_and_dates.mostly_numbers(wrong.head(1).astype(TEXT)) and {*cell} & {*".,"}:
        advice = (
            f"The table is read with {sheet.format.decimal or '.'!r} as its decimal mark. Correct "
            "the cell, or pass --decimal and --thousands."
        )
    elif list(wrong.index) == [sheet.cells.index[0]] and not any(map(str.isdigit, cell[:-1])):
        advice += " If the line holds units, delete it."
    elif need.guessed:
        advice += " If the column holds categories, pass it to --categorical."
    elif len(wrong) > len(sheet.cells) / 2:
        advice = "Write the column as the numbers that the model was fitted on."
    _refuse(sheet, wrong, "is not a finite number", advice)


def _dates(sheet: RawTable, cells: pd.Series, need: Requirement) -> pd.Series:
    if sheet.typed and types.infer_dtype(cells) != "string":
        return cells
    formats = numbers_and_dates.date_formats(cells)
    advice = "Write dates as in 2024-01-31."
    if len(formats) > 1 and need.date_format not in formats:
        _refuse(sheet, cells.dropna().head(1), "may have the day or the month first", advice)
    dates = numbers_and_dates.parse_dates(
        cells, (len(formats) > 1 and need.date_format) or formats[0]
    )
    if (wrong := dates.isna() & cells.notna()).any():
        _refuse(sheet, cells[wrong], "is not a date like the others", advice)
    return dates


def _refuse(sheet: RawTable, wrong: pd.Series, trouble: str, advice: str) -> NoReturn:
    others = f" ({len(wrong):,} such cells)" * (len(wrong) > 1)
    raise ValueError(
        f"{sheet.place(wrong.index[0])}: column {wrong.name!r} holds {str(wrong.iloc[0])[:40]!r}, "
        f"which {trouble}{others}. {advice}"
    )


def _match_levels(
    sheet: RawTable, cells: pd.Series, need: Requirement
) -> tuple[pd.Series, list[Hashable]]:
    """Each cell as the level that it spells; and the levels, followed by any new ones."""
    levels = list(need.levels or ())
    if levels and holds_numbers(pd.Series(levels)):
        cells = _numbers(sheet, cells, Requirement("number")).astype(object)
    else:
        named = [level for level in levels if not pd.isna(level)]
        exact, keys = {str(level): level for level in named}, [_key(str(level)) for level in named]
        counts = Counter(keys)
        alike = {key: level for key, level in zip(keys, named, strict=True) if counts[key] == 1}
        written = sheet.cells[cells.name].astype(TEXT).where(cells.notna()).astype(object)
        spelled = {
            cell: exact.get(cell, exact.get(cell.strip(), alike.get(_key(cell), cell.strip())))
            for cell in written.dropna().unique()
        }
        cells = written.map(spelled).astype(object)
    if len(new := cells[cells.notna() & ~cells.isin(levels)].drop_duplicates()):
        trouble = (
            f"{sheet.place(new.index[0])}: column {cells.name!r} holds {listing(new, 3)}, which "
            "is not among the model's categories."
        )
        advice = sheet.encoding_advice(str(new.iloc[0]))
        if need.closed:
            raise ValueError(f"{trouble} {suggestion(new.iloc[0], levels)}{advice}")
        if not need.guessed:
            say("warning", trouble + advice)
    return cells, [*levels, *sorted(new, key=str)]


def _key(text: str) -> Hashable:
    """What is left of a level when a spreadsheet has saved it: 01 becomes 1, and true TRUE."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if text.lower() in numbers_and_dates.FLAGS:
        return str(numbers_and_dates.FLAGS[text.lower()])
    whole, _, fraction = text.replace(",", ".").partition(".")
    if (whole + fraction).isdecimal():
        return whole.lstrip("0"), fraction.rstrip("0")
    return text
