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
from probshap.families.normal_scores import midrank_cdf
from probshap.tables import Training

ROWS = 10_000
"""How many samples, and at most how many rows, are compared. Standard errors are then 0.01."""

# A smaller loss of correlation is not reported, however significant it is.
_MIN_LOSS = 0.1
# The family-wise error rate over all pairs of a table.
_FALSE_ALARM_RATE = 0.01
# A state gets an indicator if at least this many rows have it, and at least as many do not.
_MIN_ROWS = 10
# The limit on the indicators of all columns together. Each column is always allowed four.
_MAX_INDICATORS = 1000
_MAX_NAMED = 4


class LostDependence(NamedTuple):
    """Two columns, and the correlation of their terms in the rows and in the samples."""

    first: int
    second: int
    in_rows: float
    in_samples: float


class _WeightedTerms(NamedTuple):
    """Terms by rows, and weights that sum to 1."""

    terms: np.ndarray
    weights: np.ndarray

    @classmethod
    def centred(cls, terms: np.ndarray, weights: np.ndarray) -> "_WeightedTerms":
        weights = weights / weights.sum()
        return cls(terms - (terms @ weights)[:, None], weights)

    def covariance(self) -> np.ndarray:
        scaled = self.terms * np.sqrt(self.weights)
        return scaled @ scaled.T

    def correlation(self, *sides: tuple[slice, np.ndarray]) -> tuple[float, float]:
        """The correlation of two combinations of terms, and its sandwich variance."""
        x, y = (coefficients @ self.terms[span] for span, coefficients in sides)
        x, y = (v / np.sqrt(self.weights @ v**2 + 1e-12) for v in (x, y))
        r = self.weights @ (x * y)
        influence = x * y - r * (x**2 + y**2) / 2
        return r, np.square(self.weights * influence).sum()


def find_lost_dependences(
    training: Training, samples: np.ndarray, margins: Sequence[Margin]
) -> list[LostDependence]:
    """The pairs whose correlation is clearly and significantly lower in `samples`, worst first."""
    subset = np.random.default_rng(0).permutation(len(training))[:ROWS]
    cells, weights = np.vstack([training.matrix[subset], samples]).T, training.weights[subset]
    indicators = max(_MAX_INDICATORS // len(margins), 4)
    blocks = [
        _whitened(_terms(x, len(subset), margin, column.kind != "categorical", indicators), weights)
        for x, margin, column in zip(cells, margins, training.schema.columns, strict=True)
    ]
    ends = np.cumsum([0, *map(len, blocks)])
    spans = {j: slice(*span) for j, span in enumerate(pairwise(ends)) if span[1] > span[0]}
    row_terms, sample_terms = np.hsplit(np.vstack(blocks), [len(subset)])
    halves = [_WeightedTerms.centred(row_terms[:, i::2], weights[i::2]) for i in range(2)]
    model = _WeightedTerms.centred(sample_terms, np.ones(len(samples)))
    gaps = np.array([half.covariance() for half in halves]) - model.covariance()

    pairs, losses = list(combinations(spans, 2)), []
    critical = -ndtri(_FALSE_ALARM_RATE / max(len(pairs), 1) / 2)
    # Most pairs differ far too little to need the test.
    screen = max(_MIN_LOSS, critical * np.linalg.norm(halves[0].weights)) / 2
    for first, second in pairs:
        gap = gaps[:, spans[first], spans[second]]
        if np.linalg.norm(gap.mean(axis=0)) < screen:
            continue
        observed, fitted, error = _cross_fit(halves, model, gap, spans[first], spans[second])
        if abs(observed) > abs(fitted) or observed * fitted < 0:
            observed, fitted = (observed, fitted) if observed > 0 else (-observed, -fitted)
            if observed - fitted > max(_MIN_LOSS, critical * error):
                losses.append(LostDependence(first, second, observed, fitted))
    return sorted(losses, key=lambda loss: loss.in_samples - loss.in_rows)


def describe(losses: Sequence[LostDependence], names: Sequence[Hashable]) -> list[str]:
    """A caution that names the worst losses, if there are any."""
    if not losses:
        return []
    named = "; ".join(
        f"{shown(names[first])} and {shown(names[second])} ({observed:.2f} against {fitted:z.2f})"
        for first, second, observed, fitted in losses[:_MAX_NAMED]
    )
    rest = len(losses) - _MAX_NAMED
    more = f"; and {rest} more {'pair' if rest == 1 else 'pairs'}" if rest > 0 else ""
    return [
        f"The mixture has lost dependence between {named}{more}. These are correlations of ranks, "
        "curves or levels, in the training rows against its samples. Values that rest on these "
        "columns may be wrong, and their intervals do not allow for that. Use the default family "
        "instead."
    ]


def _terms(
    cells: np.ndarray, rows: int, margin: Margin, ordered: bool, max_indicators: int
) -> np.ndarray:
    """One column's terms, by cells. The first `rows` cells are the training rows."""
    states = margin.states(cells)
    counts = np.bincount(states[:rows], minlength=len(margin.atoms))[: len(margin.atoms)]
    common = np.argsort(-counts, kind="stable")[:max_indicators]
    common = common[np.minimum(counts, rows - counts)[common] >= _MIN_ROWS]
    terms = [states == common[:, None]]
    known = np.sort(cells[:rows][~np.isnan(cells[:rows])])
    if ordered and len(np.unique(known)) > 2:
        ranks = np.where(np.isnan(cells), 0, 2 * midrank_cdf(known, cells) - 1)
        terms += [ranks, ranks**2]
    return np.vstack(terms, dtype=float)


def _whitened(terms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Combinations of a column's terms that are uncorrelated and of variance 1 in the rows."""
    variances, axes = np.linalg.eigh(
        _WeightedTerms.centred(terms[:, : len(weights)], weights).covariance()
    )
    kept = variances > 1e-6
    return (axes[:, kept] / np.sqrt(variances[kept])).T @ terms


def _cross_fit(
    halves: list[_WeightedTerms],
    model: _WeightedTerms,
    gaps: np.ndarray,
    first: slice,
    second: slice,
) -> tuple[float, float, float]:
    """The correlation in the rows and in the samples, and a standard error for their difference.

    The two halves' results are not independent, so the error is that of one half.
    """
    left, _, right = np.linalg.svd(gaps, full_matrices=False)
    estimates = []
    for i, held_out in enumerate(halves[::-1]):
        sides = (first, left[i, :, 0]), (second, right[i, 0])
        (observed, variance) = held_out.correlation(*sides)
        (fitted, sample_variance) = model.correlation(*sides)
        # With few rows that variance can be too small by chance. A normal null gives a floor.
        floor = (1 - fitted**2) ** 2 * np.square(held_out.weights).sum()
        estimates.append([observed, fitted, max(variance, floor) + sample_variance])
    observed, fitted, variance = np.mean(estimates, axis=0)
    return observed, fitted, np.sqrt(variance)
