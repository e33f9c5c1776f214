"""Give a column the type that the model needs, or say which cell stands in the way."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NoReturn

import numpy as np
import pandas as pd
from pandas.api import types

from probshap.cli.messages import say
from probshap.cli.reading import Format, Sheet
from probshap.common.checks import listing, suggestion
from probshap.results.records import TEXT

_FLAGS = {"true": True, "false": False}
_LIKE_A_NUMBER = "[-+(\N{MINUS SIGN}]?[$€£]?[.,]?[0-9][0-9.,' \xa0\u202f]*([eE][-+]?[0-9]+)?[-)%]?"
_THOUSANDS = "[-+\N{MINUS SIGN}]?[1-9][0-9]{0,2}[.][0-9]{3}"


@dataclass(frozen=True)
class Need:
    """What a column must be.

    A category without `levels` takes those that it holds. One that is `closed` may hold no
    others. `guessed` says that the need comes from the look of the training column.
    """

    kind: Literal["number", "text", "category"]
    levels: tuple[Hashable, ...] | None = None
    ordered: bool = False
    closed: bool = False
    guessed: bool = False

    @classmethod
    def like(cls, column: pd.Series) -> "Need":
        """The need of explained rows, given the training column."""
        if isinstance(dtype := column.dtype, pd.CategoricalDtype):
            return cls("category", tuple(dtype.categories), bool(dtype.ordered), guessed=True)
        return cls("number" if _holds_numbers(column) else "text", guessed=True)


def convert(sheet: Sheet, name: str, need: Need | None) -> pd.Series:
    """The column `name`. Without a `need` it holds numbers if most of its cells look like them."""
    cells = sheet.cells[name]
    if not sheet.typed:
        levels = {str(level) for level in need.levels or ()} if need else set()
        cells = cells.mask(cells.isin({"", *sheet.format.missing} - levels))
        need = need or Need("number" if _mostly_numbers(cells) else "text", guessed=True)
    if need is None or need.kind == "text":
        return cells
    if need.kind == "number":
        return _numbers(sheet, cells, need)
    if need.levels is not None:
        return _categories(sheet, cells, need)
    if not sheet.typed and (numbers := _parse(cells, sheet.format)).count() == cells.count():
        cells = numbers.convert_dtypes().astype(object)
    levels_held = pd.Index(cells.dropna().unique().tolist()).sort_values()
    return cells if cells.dtype == "category" else cells.astype(pd.CategoricalDtype(levels_held))


def require_clear_points(sheet: Sheet, names: list[str]) -> None:
    """Refuse numbers such as 1.234, if nothing says which of its two meanings the point has.

    Where commas part the fields, the decimal mark is a point.
    """
    format = sheet.format
    if format.separator in (None, ",") or format.decimal or format.thousands:
        return
    cells = sheet.cells[names].stack().astype(TEXT)
    pointed = cells[cells.str.contains(r"\.\d")]
    if len(pointed) and pointed.str.fullmatch(_THOUSANDS).all():
        line, name = pointed.index[0]
        raise ValueError(
            f"{sheet.place(line)}: column {name!r} holds {pointed.iloc[0]!r}, and every point in "
            "the features could mark decimals or thousands. Pass --decimal . for decimals, or "
            "--decimal , --thousands . for thousands."
        )


def _holds_numbers(cells: pd.Series) -> bool:
    kinds = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")
    return types.infer_dtype(cells) in kinds


def _mostly_numbers(cells: pd.Series) -> bool:
    filled = cells.dropna()
    return bool(
        (filled.str.fullmatch(_LIKE_A_NUMBER) | filled.str.lower().isin(_FLAGS)).mean() > 0.5
    )


def _parse(cells: pd.Series, format: Format) -> pd.Series:
    """Text as numbers, with NaN where it is none."""
    text = cells.str.replace("\N{MINUS SIGN}", "-")
    if format.thousands:
        mark = "[ \xa0\u202f]" if format.thousands.isspace() else re.escape(format.thousands)
        grouped = rf"[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+({re.escape(format.decimal or '.')}\d*)?"
        text = text.mask(text.str.fullmatch(grouped), text.str.replace(mark, "", regex=True))
    if format.decimal == ",":  # A point is then no decimal mark, and must not pass for one.
        text = text.str.translate(str.maketrans(",.", ".,"))
    return pd.to_numeric(text, errors="coerce")


def _numbers(sheet: Sheet, cells: pd.Series, need: Need) -> pd.Series:
    if _holds_numbers(cells):
        numbers = cells
    else:
        text = cells.astype(TEXT)
        flags = text.str.lower().map(_FLAGS)
        if flags.count() > text.count() / 2:
            numbers = flags.astype("boolean" if flags.hasnans else bool)
        else:
            numbers = _parse(text, sheet.format)
    infinite = np.isinf(numbers.to_numpy(dtype=float, na_value=np.nan))
    if (wrong := (numbers.isna() & cells.notna()) | infinite).any():
        _refuse_number(sheet, cells[wrong], need)
    return numbers


def _refuse_number(sheet: Sheet, wrong: pd.Series, need: Need) -> NoReturn:
    cell = str(wrong.iloc[0])
    advice = "Correct it, or pass it to --missing if it marks a missing cell."
    if re.fullmatch(r"\(.*\d\)|.*\d-", cell):
        advice = "Write negative numbers with a minus sign in front."
    elif re.fullmatch(_LIKE_A_NUMBER, cell) and re.search(r"\d[.,'\s]\d+$", cell):
        advice = "Say how numbers are written with --decimal and --thousands, as in --decimal ','."
    elif list(wrong.index) == [sheet.cells.index[0]]:
        advice += " If the line holds units, delete it."
    elif need.guessed:
        advice += " If the column holds categories, pass it to --categorical."
    elif len(wrong) > len(sheet.cells) / 2:
        advice = "Write the column as the numbers that the model was fitted on."
    others = f" ({len(wrong):,} such cells)" * (len(wrong) > 1)
    raise ValueError(
        f"{sheet.place(wrong.index[0])}: column {wrong.name!r} holds {cell[:40]!r}, which is not "
        f"a finite number{others}. {advice}"
    )


def _categories(sheet: Sheet, cells: pd.Series, need: Need) -> pd.Series:
    levels = list(need.levels or ())
    if levels and _holds_numbers(pd.Series(levels)):
        cells = _numbers(sheet, cells, Need("number")).astype(object)
    else:
        spelled = {str(level).strip(): level for level in levels} | {str(v): v for v in levels}
        cells = cells.astype(TEXT).map(lambda cell: spelled.get(cell, cell)).astype(object)
    if len(new := cells[cells.notna() & ~cells.isin(levels)].drop_duplicates()):
        trouble = (
            f"{sheet.place(new.index[0])}: column {cells.name!r} holds {listing(new, 3)}, which "
            "is not among the model's categories."
        )
        if need.closed:
            raise ValueError(f"{trouble} {suggestion(new.iloc[0], levels)}")
        if not need.guessed:
            say("warning", trouble)
    return cells.astype(pd.CategoricalDtype([*levels, *sorted(new, key=str)], need.ordered))
