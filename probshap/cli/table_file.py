"""A table file as named columns of cells, which know the line that they came from."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mode
from typing import Any

import pandas as pd

from probshap.cli.messages import say
from probshap.cli.text_and_workbooks import Grid, read_text, read_workbook, split_text
from probshap.common.checks import listing, suggestion

TEXT = pd.StringDtype(na_value=float("nan"))
WORKBOOKS = (".xlsx", ".xlsm")

_TOP = 100


@dataclass(frozen=True)
class Format:
    """How a table is written. What is None is found from the file."""

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    sheet: str | None = None
    missing: Sequence[str] | None = None


@dataclass(frozen=True)
class RawTable:
    """A file's `cells`, indexed by line. They are text as it stands, unless the file is `typed`.

    `fractions` holds, for each column of a workbook, the cells that it stores as numbers with a
    fractional part. Their text always has a decimal point, whatever other cells have.
    """

    path: Path
    cells: pd.DataFrame
    format: Format
    typed: bool = False
    separator: str | None = None
    fractions: dict[str, pd.Series] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [name for name in self.cells.columns if name]

    def text(self, name: str) -> pd.Series:
        """A column as text, without surrounding spaces, and with accents composed."""
        return self.cells[name].astype(TEXT).str.strip().str.normalize("NFC")

    def place(self, line: int) -> str:
        return f"{self.path}, {'line' if self.separator else 'row'} {line}"

    def find(self, name: str) -> str | None:
        """The column's own name, which may differ in case, or in spaces for underscores."""
        found = [own for own in self.names if own == name]
        found = found or [own for own in self.names if loose(own) == loose(name)]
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
                + self.encoding_advice(absent[0])
            )
        return [own for own in found.values() if own is not None]

    def encoding_advice(self, word: str) -> str:
        garbled = self.separator and not self.format.encoding and not word.isascii()
        return " If letters look wrong, pass the file's --encoding." if garbled else ""

    def _advice(self, name: str, spare: list[str]) -> str:
        if self.separator and self.cells.shape[1] == 1:
            return (
                f"Its names read as the one field {self.cells.columns[0][:40]!r}: pass the right "
                "--separator, such as space."
            )
        if spare and (nearest := suggestion(name, spare)).startswith("Did"):
            return nearest
        return f"Its columns are {listing(self.names, 12)}."


def read_sheet(path: Path, format: Format, names: Sequence[str], words: str) -> RawTable:
    """`names` are the columns that are expected, and `words` is all text that is."""
    suffix, wanted = path.suffix.lower(), {loose(name) for name in names}
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise ValueError(f"{path} is a kind of workbook that is not read. Save it as .xlsx or CSV.")
    if suffix in (".parquet", ".pq"):
        sheet = RawTable(path, _read_parquet(path), format, typed=True)
    elif suffix in WORKBOOKS:
        sheet = _table(path, _choose_sheet(path, format.sheet, wanted), format, wanted, None)
    else:
        text = read_text(path, format.encoding, words)
        grid, separator = split_text(path, text, format.separator)
        sheet = _table(path, grid, format, wanted, separator)
    if not len(sheet.cells):
        raise ValueError(f"{path} has column names but no rows.")
    return sheet


def loose(name: str) -> str:
    return "_".join(unicodedata.normalize("NFC", name).split()).casefold()


def _choose_sheet(path: Path, title: str | None, wanted: set[str]) -> Grid:
    """The named sheet, or the one that has most of the wanted columns."""
    grids = {
        own: grid for own, grid in read_workbook(path).items() if any(map(_width, grid.values()))
    }
    if title is not None:
        if title not in grids:
            raise ValueError(f"{path} has no sheet {title!r}. {suggestion(title, grids)}")
        return grids[title]
    hits = {
        own: max(_hits(row, wanted) for row in list(grid.values())[:_TOP])
        for own, grid in grids.items()
    }
    best = [own for own in grids if hits[own] == max(hits.values())]
    if len(best) > 1:
        raise ValueError(f"{path} has the sheets {listing(best)}; choose one with --sheet.")
    return grids[best[0]] if best else {}


def _table(
    path: Path, grid: Grid, format: Format, wanted: set[str], separator: str | None
) -> RawTable:
    """The names and rows among a file's lines, without blank lines, titles and closing remarks."""
    lines = [line for line, row in grid.items() if line > (format.skip_rows or 0) and _width(row)]
    if not lines:
        raise ValueError(f"{path} is empty{' after --skip-rows' * bool(format.skip_rows)}.")
    top = lines[0] if format.skip_rows is not None else _header(path, grid, lines[:_TOP], wanted)
    names = [str(name).strip() for name in grid[top]]
    body, width = lines[lines.index(top) + 1 :], _width(names)
    if remarks := _remarks(grid, body, width):
        say("note", f"Left out the remark that starts at line {remarks[0]} of {path}.")
        body = body[: -len(remarks)]
    for line in body:
        if len(row := grid[line]) < width or (len(row) > len(names) and _width(row) > len(names)):
            raise ValueError(
                f"{path}, line {line} has {len(row)} fields, but line {top} has {width} column "
                "names. Correct the line or delete it, or pass the right --separator."
            )
    cells = pd.DataFrame([grid[line][:width] for line in body], body, names[:width], dtype=object)
    fractions = {
        str(name): column[[isinstance(cell, float) for cell in column]].astype(float)
        for name, column in (() if separator else cells.items())
    }
    return RawTable(path, cells.astype(TEXT), format, False, separator, fractions)


def _header(path: Path, grid: Grid, lines: list[int], wanted: set[str]) -> int:
    """The first line that has most of the wanted names, and is as wide as most lines."""
    usual = mode(sorted((_width(grid[line]) for line in lines[-_TOP // 2 :]), reverse=True))
    if usual == 1:  # Lines of a title can outnumber the rows.
        usual = _width(grid[lines[-1]])
    top = max(lines, key=lambda line: (_hits(grid[line], wanted), _width(grid[line]) >= usual))
    if top != lines[0] and not _hits(grid[top], wanted):
        if not any(letter.isalpha() for letter in str(grid[top][usual - 1])):
            return lines[0]  # That is a row of data, so the names are too few, which is reported.
        say("note", f"Took line {top} of {path} for the column names; see --skip-rows.")
    return top


def _remarks(grid: Grid, body: list[int], width: int) -> list[int]:
    """The closing lines of words that do not reach across the table, and stand apart from it."""
    start = len(body)
    while start > 1 and _is_remark(grid[body[start - 1]], width):
        start -= 1
    for i in range(start, len(body)):
        if len(grid[body[i]]) < width or not _width(grid.get(body[i] - 1, ["quoted"])):
            return body[i:]
    return []


def _is_remark(row: list[Any], width: int) -> bool:
    worded = all(sum(map(str.isalpha, str(cell))) > 1 for cell in row[: _width(row)])
    return worded and (len(row) < width or _width(row) == 1 < width)


def _width(row: list[Any]) -> int:
    """The number of cells up to the last that is filled."""
    return next((i for i in range(len(row), 0, -1) if str(row[i - 1]).strip()), 0)


def _hits(row: list[Any], wanted: set[str]) -> int:
    return len(wanted & {loose(str(cell)) for cell in row})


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
