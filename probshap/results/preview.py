"""Quick approximations for printing a large result, which read only some rows' draws."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from probshap.results import averages
from probshap.results.intervals import PosteriorValues
from probshap.results.sampling import Sampling
from probshap.results.selecting import random_rows

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation

NUMBERS_READ = 2**22
"""Printing reads about this many numbers of the draws, whatever the number of rows."""

_LEAST_ROWS = 200


def _sampled_rows(result: "Explanation") -> np.ndarray | None:
    """The rows whose draws are read, or None if all of them are."""
    if result.draw_array is None:
        return None
    count = max(NUMBERS_READ * len(result) // result.draw_array.size, _LEAST_ROWS)
    return random_rows(len(result), count) if count < len(result) else None


def some_rows(result: "Explanation") -> "Explanation":
    """The result itself if it is small, and otherwise a fixed random sample of its rows."""
    rows = _sampled_rows(result)
    return result if rows is None else result.take(rows)


def importance(result: "Explanation", sampling: Sampling) -> PosteriorValues:
    """The importances of all rows, whose posterior spread may be estimated from `some_rows`."""
    rows = _sampled_rows(result)
    if rows is None:
        return averages.average(result, sampling)
    some, fixed = result.take(rows), replace(sampling.take(rows), population=False)
    everyone, drawn = averages.average(result, sampling, draws=False), averages.average(some, fixed)
    assert drawn.draws is not None
    shift = everyone.mean - averages.average(some, fixed, draws=False).mean
    return replace(everyone, mean=drawn.mean + shift, draws=drawn.draws + shift)


def note(result: "Explanation") -> str:
    """A sentence for tables that are made with `importance`, if they are approximate."""
    rows = _sampled_rows(result)
    if rows is None:
        return ""
    return f"This preview reads the draws of {len(rows):,} rows; `.importance()` reads them all."
