"""Find out how to read a column by calling a model that does not record its levels.

`01` may be a code or a number, `NA` may be a category or a missing cell, and a space may or may not
be part of a level. The model is assumed to have been fitted on the reading under which it
distinguishes the most values.
"""

import warnings
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probshap.cli.column_types import Requirement, convert, guess_requirement, observed_text
from probshap.cli.table_file import RawTable
from probshap.common.types import Model

_ROWS = 16
_VALUES = 24
_UNKNOWN = "\N{OBJECT REPLACEMENT CHARACTER}"


def candidate_readings(raw: RawTable, name: str, categorical: bool) -> list[Requirement]:
    """The ways to read a column of the training table, with the most usual first."""
    guessed, text = guess_requirement(raw, name), observed_text(raw, name)
    kind: Literal["category", "text"] = "category" if categorical else "text"
    as_text = Requirement(kind, _levels(text), guessed=True)
    if guessed.kind == "date":
        return [as_text] if categorical else [guessed, as_text]
    if guessed.kind == "number":
        padded = text.str.fullmatch(r"0\d+").any()
        if not categorical:
            return [guessed, as_text] if padded else [guessed]
        with suppress(ValueError):  # Some cell is not a number.
            numbers = convert(raw, name, guessed).convert_dtypes()
            as_numbers = Requirement(kind, _levels(numbers), guessed=True)
            return [as_text, as_numbers] if padded else [as_numbers, as_text]
    stripped, written = raw.text(name), raw.cells[name]
    masks = [text.notna()] if raw.format.missing is not None else [text.notna(), stripped != ""]
    choices = [_levels(cells[mask]) for cells in (stripped, written) for mask in masks]
    return [Requirement(kind, levels, guessed=True) for levels in dict.fromkeys(choices)]


def choose_readings(
    model: Model, raw: RawTable, options: dict[str, list[Requirement]], spelling: dict[str, str]
) -> dict[str, Requirement]:
    """One reading for each column. `spelling` maps the model's inputs to its names for them."""
    chosen = {name: candidates[0] for name, candidates in options.items()}
    if not (ambiguous := [name for name in spelling if len(options[name]) > 1]):
        return chosen
    versions = {name: _possible_readings(raw, name, options[name]) for name in spelling}
    # One wrong reading can make the model fail, so the other columns are tried in each.
    tables = [
        pd.DataFrame({n: v[min(i, len(v) - 1)][1][:_ROWS] for n, v in versions.items()})
        for i in range(max(map(len, versions.values())))
    ]
    call: Model = getattr(model, "predict_proba", None) or getattr(model, "predict", model)

    def predict(table: pd.DataFrame) -> ArrayLike:
        return call(table.rename(columns=spelling).reset_index(drop=True))

    for name in ambiguous:
        lines = _lines_to_try(raw, name)
        scores = [
            max(_count_predictions(predict, table, name, cells.loc[lines]) for table in tables)
            for _, cells in versions[name]
        ]
        if any(scores):
            chosen[name], cells = versions[name][int(np.argmax(scores))]
            tables = [table.assign(**{name: cells[:_ROWS]}) for table in tables]
    return chosen


def _levels(cells: pd.Series) -> tuple[Hashable, ...]:
    return tuple(sorted(cells.dropna().unique().tolist()))


def _possible_readings(
    raw: RawTable, name: str, requirements: list[Requirement]
) -> list[tuple[Requirement, pd.Series]]:
    """The column in each reading that is possible."""
    found, errors = [], []
    for requirement in requirements:
        try:
            found.append((requirement, convert(raw, name, replace(requirement, guessed=True))))
        except ValueError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found


def _lines_to_try(raw: RawTable, name: str) -> pd.Index:
    """A line for each frequent value, and for each word that may mark a missing cell."""
    text = raw.text(name)
    words = {*text.value_counts().index[:_VALUES], *text[observed_text(raw, name).isna()]}
    return text[text.isin(words)].drop_duplicates().index


def _count_predictions(
    predict: Callable[[pd.DataFrame], ArrayLike], table: pd.DataFrame, name: str, cells: pd.Series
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
