"""Read a table file as named columns of raw cells, indexed by their line in the file."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mode

import pandas as pd

from probshap.cli.messages import notify
from probshap.cli.text_and_workbooks import Cell, Grid, read_text, read_workbook, split_text
from probshap.common.checks import listing, suggestion

TEXT = pd.StringDtype(na_value=float("nan"))
WORKBOOKS = (".xlsx", ".xlsm")

# The header is looked for among this many lines.
_HEADER_LINES = 100


@dataclass(frozen=True)
class Format:
    """How a table is written. Fields that are None are detected from the file."""

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    sheet: str | None = None
    missing: Sequence[str] | None = None


@dataclass(frozen=True)
class RawTable:
    """A file's `cells`, indexed by line. They are unparsed text, unless the file is `typed`.

    `fractions` holds, for each column of a workbook, the cells that it stores as numbers with a
    fractional part. Their text always has a decimal point, whatever the other cells use.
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
        """A line's location, for a message."""
        return f"{self.path}, {'line' if self.separator else 'row'} {line}"

    def find(self, name: str) -> str | None:
        """The column that `name` refers to, ignoring case and spaces for underscores."""
        found = [column for column in self.names if column == name]
        found = found or [
            column for column in self.names if normalised_name(column) == normalised_name(name)
        ]
        if len(found) > 1:
            raise ValueError(f"{self.path} has {len(found)} columns named {name!r}; rename one.")
        return found[0] if found else None

    def require(self, names: Iterable[str], source: str) -> list[str]:
        """As `find` for several names, which must all exist. `source` says who asked for them."""
        found = {name: self.find(name) for name in names}
        if absent := [name for name, column in found.items() if column is None]:
            others = [name for name in self.names if name not in found.values()]
            raise ValueError(
                f"{self.path} lacks the column {listing(absent, 3)}, which {source} names. "
                + self._advice(absent[0], others)
                + self.encoding_advice(absent[0])
            )
        return [column for column in found.values() if column is not None]

    def encoding_advice(self, word: str) -> str:
        garbled = self.separator and not self.format.encoding and not word.isascii()
        return " If letters look wrong, pass the file's --encoding." if garbled else ""

    def _advice(self, name: str, others: list[str]) -> str:
        if self.separator and self.cells.shape[1] == 1:
            return (
                f"Its names read as the one field {self.cells.columns[0][:40]!r}: pass the right "
                "--separator, such as space."
            )
        if others and (nearest := suggestion(name, others)).startswith("Did"):
            return nearest
        return f"Its columns are {listing(self.names, 12)}."


def read_table_file(path: Path, format: Format, names: Sequence[str], words: str) -> RawTable:
    """Read a text, Excel or Parquet file.

    `names` are the expected columns, which help to find the sheet and the header. `words` is all
    the expected text, which helps to find the encoding.
    """
    suffix, wanted = path.suffix.lower(), {normalised_name(name) for name in names}
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise ValueError(f"{path} is a kind of workbook that is not read. Save it as .xlsx or CSV.")
    if suffix in (".parquet", ".pq"):
        raw = RawTable(path, _read_parquet(path), format, typed=True)
    elif suffix in WORKBOOKS:
        raw = _parse_grid(path, _choose_sheet(path, format.sheet, wanted), format, wanted, None)
    else:
        text = read_text(path, format.encoding, words)
        grid, separator = split_text(path, text, format.separator)
        raw = _parse_grid(path, grid, format, wanted, separator)
    if not len(raw.cells):
        raise ValueError(f"{path} has column names but no rows.")
    return raw


def normalised_name(name: str) -> str:
    return "_".join(unicodedata.normalize("NFC", name).split()).casefold()


def _choose_sheet(path: Path, title: str | None, wanted: set[str]) -> Grid:
    """The named sheet, or the one that has most of the wanted columns."""
    grids = {
        name: grid for name, grid in read_workbook(path).items() if any(map(_width, grid.values()))
    }
    if title is not None:
        if title not in grids:
            raise ValueError(f"{path} has no sheet {title!r}. {suggestion(title, grids)}")
        return grids[title]
    matches = {
        name: max(_count_matches(row, wanted) for row in list(grid.values())[:_HEADER_LINES])
        for name, grid in grids.items()
    }
    best = [name for name in grids if matches[name] == max(matches.values())]
    if len(best) > 1:
        raise ValueError(f"{path} has the sheets {listing(best)}; choose one with --sheet.")
    return grids[best[0]] if best else {}


def _parse_grid(
    path: Path, grid: Grid, format: Format, wanted: set[str], separator: str | None
) -> RawTable:
    """The names and rows among a file's lines, without blank lines, titles and closing remarks."""
    lines = [line for line, row in grid.items() if line > (format.skip_rows or 0) and _width(row)]
    if not lines:
        where = " after --skip-rows" if format.skip_rows else ""
        raise ValueError(f"{path} is empty{where}.")
    top = (
        lines[0]
        if format.skip_rows is not None
        else _header(path, grid, lines[:_HEADER_LINES], wanted)
    )
    names = [str(name).strip() for name in grid[top]]
    body, width = lines[lines.index(top) + 1 :], _width(names)
    if remarks := _remarks(grid, body, width):
        notify("note", f"Left out the remark that starts at line {remarks[0]} of {path}.")
        body = body[: -len(remarks)]
    for line in body:
        row = grid[line]
        if len(row) < width or (len(row) > len(names) and _width(row) > len(names)):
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
    usual = mode(
        sorted((_width(grid[line]) for line in lines[-_HEADER_LINES // 2 :]), reverse=True)
    )
    if usual == 1:  # Lines of a title can outnumber the rows.
        usual = _width(grid[lines[-1]])
    top = max(
        lines, key=lambda line: (_count_matches(grid[line], wanted), _width(grid[line]) >= usual)
    )
    if top != lines[0] and not _count_matches(grid[top], wanted):
        if not any(letter.isalpha() for letter in str(grid[top][usual - 1])):
            return lines[0]  # That is a data row, so the header is short; the caller reports it.
        notify("note", f"Took line {top} of {path} for the column names; see --skip-rows.")
    return top


def _remarks(grid: Grid, body: list[int], width: int) -> list[int]:
    """The lines of a footnote: text at the end that is narrower than the table, or set apart."""
    start = len(body)
    while start > 1 and _is_remark(grid[body[start - 1]], width):
        start -= 1
    for i in range(start, len(body)):
        if len(grid[body[i]]) < width or not _width(grid.get(body[i] - 1, ["quoted"])):
            return body[i:]
    return []


def _is_remark(row: list[Cell], width: int) -> bool:
    worded = all(sum(map(str.isalpha, str(cell))) > 1 for cell in row[: _width(row)])
    return worded and (len(row) < width or _width(row) == 1 < width)


def _width(row: Sequence[Cell]) -> int:
    """The number of cells up to the last that is not blank."""
    return next((i for i in range(len(row), 0, -1) if str(row[i - 1]).strip()), 0)


def _count_matches(row: list[Cell], wanted: set[str]) -> int:
    return len(wanted & {normalised_name(str(cell)) for cell in row})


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
