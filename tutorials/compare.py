"""Compare what a tutorial prints with what its page shows, allowing for numerical error.

The pages are seeded, but another CPU rounds differently, and that can send a Markov chain along
another path. Words must be the same, however lines are wrapped. A number may differ by

- five standard errors, if it is followed by `± error`, or is an estimate in a table with a column
  `mean` or `mc_error` and some measure of spread. Such a table's rows may change places;
- three points, if it is a percentage;
- any amount, if it is a time;
- 5% otherwise.

A number with decimals may also differ by one in its last digit.
"""

import math
import re
from collections.abc import Iterator
from itertools import takewhile, zip_longest
from typing import NamedTuple

_STANDARD_ERRORS, _POINTS, _SHARE = 5, 3, 0.05
# The standard errors of a mean, an sd and a 2.5% quantile of 100 normal draws, in units of the sd.
_OF_MEAN, _OF_SD, _OF_BOUND = 0.1, 0.071, 0.27
_ESTIMATES = {"mean", "by_hand", "formula", "do", "gap"}
_BOUND = re.compile(r"lower|upper|\w+_[lu]b")

_NUMBER = r"-?\d+(?:,\d{3})*(?:\.\d*)?(?:e[-+]?\d+)?"
# Dates and versions are words.
_TOKEN = re.compile(rf"\d+(?:[-.]\d+){{2}}|{_NUMBER}|\w+|\S")
_TIME_UNITS = {"ms", "s", "second", "seconds", "minute", "minutes"}


class Token(NamedTuple):
    """A word or a number, its line, and its standard error if the output gives one."""

    text: str
    line: str
    error: float = math.nan


def differences(shown: str, printed: str) -> list[str]:
    """A message for each number that is too far off, up to the first word that differs."""
    old, new = list(_tokens(shown)), list(_tokens(printed))
    messages = []
    for i, (before, now) in enumerate(zip_longest(old, new, fillvalue=Token("", ""))):
        if before.text == now.text:
            continue
        lines = f"\n  shown:   {before.line}\n  printed: {now.line}"
        gap = abs(_value(before.text) - _value(now.text))
        if math.isnan(gap):
            return [*messages, f"{before.text!r} is now {now.text!r}:{lines}"]
        if gap > (allowed := _tolerance(before, old[i + 1 : i + 3])) * (1 + 1e-9):
            messages.append(f"{before.text} is now {now.text}, beyond ±{allowed:.2g}:{lines}")
    return messages


def _tolerance(number: Token, following: list[Token]) -> float:
    unit, after = [*(token.text for token in following), "", ""][:2]
    error = _value(after) if unit == "±" else number.error
    if unit in _TIME_UNITS:
        return math.inf
    if unit == "%":
        return _POINTS
    if math.isnan(error):
        return _SHARE * abs(_value(number.text)) + _last_digit(number.text)
    return _STANDARD_ERRORS * error + _last_digit(number.text)


def _tokens(output: str) -> Iterator[Token]:
    lines = output.splitlines()
    while lines:
        line = lines.pop(0)
        yield from (Token(text, line) for text in _TOKEN.findall(line))
        if line.startswith(" ") and {"mean", "mc_error"} & set(columns := line.split()):
            yield from _table(columns, lines)


def _table(columns: list[str], lines: list[str]) -> Iterator[Token]:
    """Take a table's rows from the start of `lines`, and give them in the order of their labels."""
    width = len(columns)

    def is_row(line: str) -> bool:
        cells = dict(zip(columns[::-1], line.split()[::-1], strict=False))
        estimate = cells.get("mean", cells.get("mc_error", ""))
        return len(cells) == width and not math.isnan(_value(estimate))

    if lines and not is_row(lines[0]):  # The names of the index.
        names = lines.pop(0)
        yield from (Token(text, names) for text in _TOKEN.findall(names))
    rows = list(takewhile(is_row, lines))
    del lines[: len(rows)]
    for row in sorted(rows, key=lambda row: row.split()[:-width]):
        words = row.split()
        yield from (Token(word, row) for word in words[:-width])
        cells = dict(zip(columns, words[-width:], strict=True))
        yield from (Token(text, row, _error(column, cells)) for column, text in cells.items())


def _error(column: str, cells: dict[str, str]) -> float:
    """A cell's standard error from the rest of its row, or NaN if the row does not give one."""
    sd, lower, upper = (_value(cells.get(name, "")) for name in ("sd", "lower", "upper"))
    sd = (upper - lower) / 3.92 if math.isnan(sd) else sd
    numerical = _OF_MEAN * sd
    if "mc_error" in cells:  # It may have been rounded down.
        numerical = _value(cells["mc_error"]) + _last_digit(cells["mc_error"]) / 2
    if column in _ESTIMATES:
        return numerical
    if _BOUND.fullmatch(column):
        return math.hypot(numerical, _OF_BOUND * sd)
    return _OF_SD * _value(cells[column]) if column in ("sd", "mc_error") else math.nan


def _value(text: str) -> float:
    return float(text.replace(",", "")) if re.fullmatch(_NUMBER, text) else math.nan


def _last_digit(text: str) -> float:
    """The worth of a number's last decimal, or zero for a whole number."""
    mantissa, _, exponent = text.partition("e")
    decimals = len(mantissa.partition(".")[2])
    return 10.0 ** (int(exponent or 0) - decimals) if decimals else 0.0
