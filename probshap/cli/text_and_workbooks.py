"""Read a text file or a workbook as numbered rows of cells."""

import bz2
import csv
import gzip
import io
import lzma
import warnings
from collections.abc import Callable
from datetime import datetime, time
from pathlib import Path

from probshap.cli.messages import notify

type Cell = str | float
type Grid = dict[int, list[Cell]]

_DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_CODE_PAGES = [
    f"cp{n}" for n in (1252, 1250, 1254, 1257, 1251, 1253, 1255, 1256, 874, 932, 949, 936)
]
_SEPARATORS = [",", ";", "\t", "|"]
_SAMPLE_CHARACTERS = 20_000


def read_text(path: Path, encoding: str | None, words: str) -> str:
    """A file's text, with plain line ends. `words` holds names that are expected in it.

    A table has too few letters to tell one code page from another, so the only candidate besides
    Unicode is the first that can encode `words`.
    """
    import chardet

    content = _DECOMPRESS.get(path.suffix.lower(), bytes)(path.read_bytes())
    pages = [page for page in _CODE_PAGES if _can_encode(page, words)][:1]
    found = (
        encoding
        or chardet.detect(
            content,
            max_bytes=len(content) + 1,
            include_encodings=_UNICODE + pages,
            compat_names=False,
        )["encoding"]
    )
    try:
        text = io.TextIOWrapper(io.BytesIO(content), found or "utf-8").read()
    except UnicodeError:
        raise ValueError(
            f"{path} is not {found or 'plain'} text. If it is text, pass its --encoding."
        ) from None
    if "\0" in text:
        raise ValueError(f"{path} holds NUL characters: it is damaged, or needs its --encoding.")
    if not encoding and found in pages and not text.isascii():
        notify(
            "note", f"Read {path} in the code page {found}. If names look wrong, pass --encoding."
        )
    return text.removeprefix("\ufeff")


def split_text(path: Path, text: str, separator: str | None) -> tuple[Grid, str]:
    """The fields of each line, and the separator between them."""
    if separator is None:
        from clevercsv import Detector

        dialect = Detector().detect(text[:_SAMPLE_CHARACTERS], delimiters=_SEPARATORS)
        separator = (dialect and dialect.delimiter) or ","
    # Spaces belong to a cell, as in pandas, unless they stand before a quote.
    spaced = separator == " " or f'{separator} "' in text
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=spaced, strict=True
    )
    grid: Grid = {}
    line = 1
    try:
        for fields in reader:
            grid[line], line = list(fields), reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line} cannot be split at {separator!r} ({error}). Check its quotes, "
            "or pass the right --separator."
        ) from None
    return grid, separator


def read_workbook(path: Path) -> dict[str, Grid]:
    """The visible sheets. A cell is text, or a float if it holds a number that is not whole."""
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            book = openpyxl.load_workbook(file, data_only=True)
        except Exception as error:  # zipfile, the XML parser and openpyxl raise different errors.
            raise ValueError(f"{path} is not an Excel workbook, or is damaged: {error}") from error
    return {
        sheet.title: {line: list(map(_cell, row)) for line, row in enumerate(sheet.values, 1)}
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    }


def _cell(value: object) -> Cell:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else value
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return "" if value is None else str(value)


def _can_encode(page: str, words: str) -> bool:
    return words.encode(page, "ignore").decode(page) == words
