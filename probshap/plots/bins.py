"""Sort rows into bins by one column, so that no bin's average reveals a single row."""

import numpy as np
import pandas as pd

from probshap.results import words
from probshap.results.feature_values import as_levels, as_numbers

LEAST_ROWS = 5
"""The fewest rows that an average needs so as not to disclose any one of them."""

MOST_LEVELS = 12


def can_profile(cells: pd.Series, owners: np.ndarray) -> bool:
    """Whether a column has enough rows for a profile of two points or more."""
    return len(cells) >= 2 * LEAST_ROWS and len(bin_rows(cells, owners, 10)[1]) > 1


def common_levels(cells: pd.Series, most: int, least: int = 1) -> tuple[np.ndarray, list[str]]:
    """Codes and labels, with the rarer categories as one, and missing cells last."""
    levels = as_levels(cells)
    if levels is None:
        return np.zeros(len(cells), dtype=int), ["missing"]
    codes = np.asarray(levels.codes)
    counts = np.bincount(codes[codes >= 0], minlength=len(levels.categories))
    common = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= least)]
    room = most - 1 if cells.hasnans else most
    kept = np.sort(common if np.count_nonzero(counts) <= room else common[: room - 1])
    labels = [words.label(name) for name in levels.categories[kept]]
    if len(kept) < np.count_nonzero(counts):
        labels.append("(others)")
    if cells.hasnans:
        labels.append("missing")
    place = np.full(len(counts) + 1, len(kept))
    place[kept], place[-1] = np.arange(len(kept)), len(labels) - 1
    return place[codes], labels


def bin_rows(cells: pd.Series, owners: np.ndarray, bins: int) -> tuple[np.ndarray, pd.Series]:
    """Each row's bin (-1 if that is too small), and each bin's mean or category."""
    if as_levels(cells) is not None:
        groups, labels = common_levels(cells, MOST_LEVELS, LEAST_ROWS)
        centres = pd.Series(pd.Categorical(labels, list(dict.fromkeys(labels))))
    else:
        numbers = as_numbers(cells)
        groups = _number_bins(numbers, bins)
        centres = pd.Series(numbers).groupby(groups).mean()
    large = pd.Series(owners).groupby(groups).nunique().to_numpy() >= LEAST_ROWS
    return np.where(large, np.cumsum(large) - 1, -1)[groups], centres[large]


def _number_bins(numbers: np.ndarray, bins: int) -> np.ndarray:
    """Bins of about equal counts that keep equal numbers together, then one for missing cells."""
    known = np.sort(numbers[~np.isnan(numbers)])
    size = max(len(known) // bins, LEAST_ROWS)
    if np.count_nonzero(np.diff(known)) < bins:
        size = LEAST_ROWS
    starts, start = [], 0
    while start + size <= len(known):
        start = int(np.searchsorted(known, known[start + size - 1], side="right"))
        if len(known) - start >= max(size // 2, LEAST_ROWS):
            starts.append(known[start])
    groups = np.searchsorted(starts[: bins - 1], numbers, side="right")
    return np.where(np.isnan(numbers), min(len(starts), bins - 1) + bool(len(known)), groups)
