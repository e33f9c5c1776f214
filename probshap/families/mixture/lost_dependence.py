"""Find the pairs of columns whose dependence in the training rows is missing from a fit's samples.

Each column is expanded into a few terms: its rank, the square of that, and indicators of its
levels, point masses and missing cells. For a pair, half of the rows choose the combination of
terms on which rows and samples disagree most, and the other half measure its correlation. Choosing
and measuring on different rows keeps the standard error valid however many terms there are.
"""

from collections.abc import Hashable, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from probshap.common.checks import shown
from probshap.families.mixture.margins import Margin
from probshap.tables import Training

ROWS = 10_000
"""How many samples, and at most how many rows, are compared. A correlation's error is then 0.01."""

# A loss of correlation below this is of no real size, however many rows prove it.
_LEAST_LOSS = 0.1
# The most often that chance alone gives a report, over all pairs of a table.
_FALSE_ALARMS = 0.01
# A state gets an indicator if this many rows hold it and as many do not.
_LEAST_ROWS = 10
# The indicators of all columns together. A column may always have four.
_MOST_INDICATORS = 1000
_MOST_NAMED = 4


class LostDependence(NamedTuple):
    """Two columns, and the correlation of their terms in the rows and in the samples."""

    first: int
    second: int
    in_rows: float
    in_samples: float


class _Table(NamedTuple):
    """Terms by rows, and weights that sum to 1."""

    terms: np.ndarray
    weights: np.ndarray

    @classmethod
    def centred(cls, terms: np.ndarray, weights: np.ndarray) -> "_Table":
        weights = weights / weights.sum()
        return cls(terms - (terms @ weights)[:, None], weights)

    def covariance(self) -> np.ndarray:
        scaled = self.terms * np.sqrt(self.weights)
        return scaled @ scaled.T

    def correlation(self, *sides: tuple[slice, np.ndarray]) -> tuple[float, float]:
        """The correlation of two combinations of terms, and its variance under any distribution."""
        x, y = (coefficients @ self.terms[span] for span, coefficients in sides)
        x, y = (v / np.sqrt(self.weights @ v**2 + 1e-12) for v in (x, y))
        r = self.weights @ (x * y)
        influence = x * y - r * (x**2 + y**2) / 2
        return r, np.square(self.weights * influence).sum()


def find_losses(
    training: Training, samples: np.ndarray, margins: Sequence[Margin]
) -> list[LostDependence]:
    """The dependences that `samples` lose by a real amount and beyond chance, the worst first."""
    picked = np.random.default_rng(0).permutation(len(training))[:ROWS]
    cells, weights = np.vstack([training.matrix[picked], samples]).T, training.weights[picked]
    indicators = max(_MOST_INDICATORS // len(margins), 4)
    blocks = [
        _whitened(_terms(x, len(picked), margin, column.kind != "categorical", indicators), weights)
        for x, margin, column in zip(cells, margins, training.schema.columns, strict=True)
    ]
    ends = np.cumsum([0, *map(len, blocks)])
    spans = {j: slice(*span) for j, span in enumerate(pairwise(ends)) if span[1] > span[0]}
    in_rows, in_samples = np.hsplit(np.vstack(blocks), [len(picked)])
    halves = [_Table.centred(in_rows[:, i::2], weights[i::2]) for i in range(2)]
    model = _Table.centred(in_samples, np.ones(len(samples)))
    gaps = np.array([half.covariance() for half in halves]) - model.covariance()

    pairs, losses = list(combinations(spans, 2)), []
    critical = -ndtri(_FALSE_ALARMS / max(len(pairs), 1) / 2)
    # Most pairs differ far too little to need the test.
    screen = max(_LEAST_LOSS, critical * np.linalg.norm(halves[0].weights)) / 2
    for first, second in pairs:
        gap = gaps[:, spans[first], spans[second]]
        if np.linalg.norm(gap.mean(axis=0)) < screen:
            continue
        found, kept, error = _cross_fit(halves, model, gap, spans[first], spans[second])
        if abs(found) > abs(kept) or found * kept < 0:
            found, kept = (found, kept) if found > 0 else (-found, -kept)
            if found - kept > max(_LEAST_LOSS, critical * error):
                losses.append(LostDependence(first, second, found, kept))
    return sorted(losses, key=lambda loss: loss.in_samples - loss.in_rows)


def describe(losses: Sequence[LostDependence], names: Sequence[Hashable]) -> list[str]:
    """A caution that names the worst losses, if there are any."""
    if not losses:
        return []
    named = "; ".join(
        f"{shown(names[first])} and {shown(names[second])} ({found:.2f} against {kept:z.2f})"
        for first, second, found, kept in losses[:_MOST_NAMED]
    )
    rest = len(losses) - _MOST_NAMED
    more = f"; and {rest} more {'pair' if rest == 1 else 'pairs'}" if rest > 0 else ""
    return [
        f"The mixture has lost dependence between {named}{more}. These are correlations of ranks, "
        "curves or levels, in the training rows against its samples. Values that rest on these "
        "columns may be wrong, and their intervals do not allow for that. Use the default family "
        "instead."
    ]


def _terms(cells: np.ndarray, rows: int, margin: Margin, ordered: bool, most: int) -> np.ndarray:
    """One column's terms, by cells. The first `rows` cells are the training rows."""
    states = margin.states(cells)
    counts = np.bincount(states[:rows], minlength=len(margin.atoms))[: len(margin.atoms)]
    common = np.argsort(-counts, kind="stable")[:most]
    common = common[np.minimum(counts, rows - counts)[common] >= _LEAST_ROWS]
    terms = [states == common[:, None]]
    known = np.sort(cells[:rows][~np.isnan(cells[:rows])])
    if ordered and len(np.unique(known)) > 2:
        ranks = np.searchsorted(known, cells) + np.searchsorted(known, cells, "right")
        ranks = np.where(np.isnan(cells), 0, ranks / len(known) - 1)
        terms += [ranks, ranks**2]
    return np.vstack(terms, dtype=float)


def _whitened(terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Combinations of a column's terms that are uncorrelated and of variance 1 in the rows."""
    variances, axes = np.linalg.eigh(_Table.centred(terms[:, : len(weights)], weights).covariance())
    kept = variances > 1e-6
    return (axes[:, kept] / np.sqrt(variances[kept])).T @ terms


def _cross_fit(
    halves: list[_Table], model: _Table, gaps: np.ndarray, first: slice, second: slice
) -> tuple[float, float, float]:
    """The correlation in the rows and in the samples, and a standard error for their difference.

    The two halves' results are not independent, so the error is that of one half.
    """
    left, _, right = np.linalg.svd(gaps, full_matrices=False)
    figures = []
    for i, held_out in enumerate(halves[::-1]):
        sides = (first, left[i, :, 0]), (second, right[i, 0])
        (found, variance), (kept, noise) = held_out.correlation(*sides), model.correlation(*sides)
        # With few rows that variance can be too small by chance. A normal null gives a floor.
        least = (1 - kept**2) ** 2 * np.square(held_out.weights).sum()
        figures.append([found, kept, max(variance, least) + noise])
    found, kept, variance = np.mean(figures, axis=0)
    return found, kept, np.sqrt(variance)
