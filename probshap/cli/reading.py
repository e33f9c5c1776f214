"""A table file as named columns of cells, which know the line that they came from."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from probshap.common.checks import listing, suggestion
from probshap.results.records import TEXT

MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null")

_TITLE_LINES = 50
_WORKBOOKS = {".xls", ".xlsx", ".xlsm", ".ods", ".numbers"}


@dataclass(frozen=True)
class Format:
    """How a text table is written. Nothing of this is guessed."""

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    missing: Sequence[str] = MISSING


@dataclass(frozen=True)
class Sheet:
    """A file's `cells`, indexed by line. They are text, unless the file is `typed`."""

    path: Path
    cells: pd.DataFrame
    format: Format
    typed: bool = False

    @property
    def names(self) -> list[str]:
        return [name for name in self.cells.columns if name]

    def place(self, line: int) -> str:
        return f"{self.path}, {'row' if self.typed else 'line'} {line}"

    def find(self, name: str) -> str | None:
        """The column's own name, which may differ in case, or in spaces for underscores."""
        found = [own for own in self.names if own == name]
        found = found or [own for own in self.names if _loose(own) == _loose(name)]
        if len(found) > 1:
            raise ValueError(f"{self.path} has {len(found)} columns named {name!r}; rename one.")
        return found[0] if found else None

    def require(self, names: Iterable[str], source: str) -> list[str]:
        """The own names of columns that `source` asks for."""
        found = {name: self.find(name) for name in names}
        if absent := [name for name, own in found.items() if own is None]:
            spare = [name for name in self.names if name not in found.values()]
            raise ValueError(
                f"{self.path} lacks the column {listing(absent, 3)}, which {source} names. "
                + self._advice(absent[0], spare)
            )
        return [own for own in found.values() if own is not None]

    def _advice(self, name: str, spare: list[str]) -> str:
        if not self.typed:
            top = self.cells.head(_TITLE_LINES)
            if len(lines := top.index[(top == name).any(axis=1)]):
                return f"The names are on line {lines[0]}: pass --skip-rows {lines[0] - 1}."
            if self.cells.shape[1] == 1:
                return (
                    f"Its first line reads as the one field {self.cells.columns[0][:40]!r}: pass "
                    "the right --separator, such as ';' or tab, or --skip-rows for a title."
                )
        if spare and (nearest := suggestion(name, spare)).startswith("Did"):
            return nearest
        return f"Its columns are {listing(self.names, 12)}."


def read_sheet(path: Path, format: Format) -> Sheet:
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if path.suffix.lower() in _WORKBOOKS:
        raise ValueError(f"{path} is a workbook. Save its sheet as CSV, TSV or Parquet.")
    if path.suffix.lower() in (".parquet", ".pq"):
        sheet = Sheet(path, _read_parquet(path), format, typed=True)
    else:
        separator = format.separator or ("\t" if suffixes & {".tsv", ".tab"} else ",")
        sheet = Sheet(path, _read_text(path, separator, format), format)
    if not len(sheet.cells):
        raise ValueError(f"{path} has column names but no rows.")
    return sheet


def _read_text(path: Path, separator: str, format: Format) -> pd.DataFrame:
    """The header is read as a row, or pandas would rename repeats and shift ragged rows."""
    try:
        cells = pd.read_csv(
            path,
            sep=separator,
            encoding=format.encoding,
            skiprows=format.skip_rows,
            header=None,
            dtype=TEXT,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            engine="python",  # It alone tells a blank field from one that is not there.
        )
    except UnicodeError:
        raise ValueError(
            f"{path} is not {format.encoding} text. Pass its --encoding, such as cp1252 or utf-16."
        ) from None
    except pd.errors.EmptyDataError:
        raise ValueError(
            f"{path} is empty{' after --skip-rows' * bool(format.skip_rows)}."
        ) from None
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(
            f"{path} is not a table with {separator!r} between its fields "
            f"({error}). Pass the right --separator, or "
            "--skip-rows for lines above the column names."
        ) from None
    cells = cells.apply(lambda column: column.str.strip())
    cells.index += format.skip_rows + 1
    cells = cells[(cells.fillna("") != "").any(axis=1)]
    if cells.empty:
        raise ValueError(f"{path} holds only blank lines.")
    body = cells.iloc[1:].set_axis(cells.iloc[0].fillna("").tolist(), axis=1)
    if (short := body.loc[:, body.columns != ""].isna().any(axis=1)).any():
        line = short.idxmax()
        raise ValueError(
            f"{path}, line {line} has {body.loc[line].count()} fields, fewer than there are column "
            "names. Complete the line or delete it, or pass the right --separator."
        )
    return body


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        cells = pd.read_parquet(path, engine="pyarrow")
    except ImportError:
        raise ValueError(f"Reading {path} needs `pip install 'probshap[parquet]'`.") from None
    except ValueError as error:
        raise ValueError(f"{path} is not a Parquet table: {error}") from None
    stored = [name for name in cells.index.names if name is not None and name not in cells]
    cells = cells.reset_index(stored) if stored else cells
    return cells.rename(columns=str).set_axis(pd.RangeIndex(1, len(cells) + 1))


def _loose(name: str) -> str:
    return name.strip().replace(" ", "_").casefold()
