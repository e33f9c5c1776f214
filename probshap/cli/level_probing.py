"""Ask a model that keeps no record of its levels how to read a column.

`01` may be a code or a number, `NA` a category or a missing cell, and a space part of a level or
not. The model was fitted on the reading in which it tells the most values apart.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from probshap.cli.column_types import Requirement, convert, filled, guess
from probshap.cli.table_file import RawTable

_ROWS = 16
_VALUES = 24
_UNKNOWN = "\N{OBJECT REPLACEMENT CHARACTER}"


def readings(sheet: RawTable, name: str, categorical: bool) -> list[Requirement]:
    """The ways to read a column of the training table, with the most usual first."""
    guessed, text = guess(sheet, name), filled(sheet, name)
    kind: Any = "category" if categorical else "text"
    as_text = Requirement(kind, _levels(text), guessed=True)
    if guessed.kind == "date":
        return [as_text] if categorical else [guessed, as_text]
    if guessed.kind == "number":
        padded = text.str.fullmatch(r"0\d+").any()
        if not categorical:
            return [guessed, as_text] if padded else [guessed]
        with suppress(ValueError):  # Some cell is no number.
            numbers = convert(sheet, name, guessed).convert_dtypes()
            as_numbers = Requirement(kind, _levels(numbers), guessed=True)
            return [as_text, as_numbers] if padded else [as_numbers, as_text]
    stripped, written = sheet.text(name), sheet.cells[name]
    masks = [text.notna()] if sheet.format.missing is not None else [text.notna(), stripped != ""]
    choices = [_levels(cells[mask]) for cells in (stripped, written) for mask in masks]
    return [Requirement(kind, levels, guessed=True) for levels in dict.fromkeys(choices)]


def choose(
    model: Any, sheet: RawTable, options: dict[str, list[Requirement]], spelling: dict[str, str]
) -> dict[str, Requirement]:
    """One reading for each column. `spelling` maps the model's inputs to its names for them."""
    chosen = {name: own[0] for name, own in options.items()}
    if not (doubtful := [name for name in spelling if len(options[name]) > 1]):
        return chosen
    versions = {name: _versions(sheet, name, options[name]) for name in spelling}
    # One wrong reading can make the model fail, so the other columns are tried in each.
    tables = [
        pd.DataFrame({n: own[min(i, len(own) - 1)][1][:_ROWS] for n, own in versions.items()})
        for i in range(max(map(len, versions.values())))
    ]
    call = getattr(model, "predict_proba", None) or getattr(model, "predict", model)

    def predict(table: pd.DataFrame) -> Any:
        return call(table.rename(columns=spelling).reset_index(drop=True))

    for name in doubtful:
        lines = _lines_to_try(sheet, name)
        scores = [
            max(_responses(predict, table, name, cells.loc[lines]) for table in tables)
            for _, cells in versions[name]
        ]
        if any(scores):
            chosen[name], cells = versions[name][int(np.argmax(scores))]
            tables = [table.assign(**{name: cells[:_ROWS]}) for table in tables]
    return chosen


def _levels(cells: pd.Series) -> tuple[Any, ...]:
    return tuple(sorted(cells.dropna().unique().tolist()))


def _versions(
    sheet: RawTable, name: str, needs: list[Requirement]
) -> list[tuple[Requirement, pd.Series]]:
    """The column in each reading that is possible."""
    found, errors = [], []
    for need in needs:
        try:
            found.append((need, convert(sheet, name, replace(need, guessed=True))))
        except ValueError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found


def _lines_to_try(sheet: RawTable, name: str) -> pd.Index:
    """A line for each of the commonest values, and for each word that may mark a missing cell."""
    text = sheet.text(name)
    words = {*text.value_counts().index[:_VALUES], *text[filled(sheet, name).isna()]}
    return text[text.isin(words)].drop_duplicates().index


def _responses(
    predict: Callable[[pd.DataFrame], Any], table: pd.DataFrame, name: str, cells: pd.Series
) -> int:
    """How many different predictions the model gives, as the column takes each of these cells."""
    columns = [cells.iloc[[i] * len(table)].set_axis(table.index) for i in range(len(cells))]
    seen = set()
    for column in [*columns, _UNKNOWN]:
        # A wrong reading may make the user's model raise or warn in any way.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            predictions = np.asarray(predict(table.assign(**{name: column})), dtype=float)
            if np.isfinite(predictions).all():
                seen.add(predictions.tobytes())
    return len(seen)
