"""Normal scores: the increasing maps that turn numeric columns into standard normal ones."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import ndtr, ndtri

from probshap.common.kernels import kernel
from probshap.families.host_callback import on_host
from probshap.tables import Training

type Columns = Sequence[int] | np.ndarray

# Quantiles are tabulated on an even grid of scores, from -_MAX_SCORE to _MAX_SCORE.
_MAX_SCORE, _GRID_STEPS = 4.0, 512
_GRID = np.linspace(-_MAX_SCORE, _MAX_SCORE, _GRID_STEPS + 1)
_MAX_KNOTS = 128
# A column with at most this many distinct values is discrete: its samples are exactly those values.
FEW_VALUES = 32


class Margins(NamedTuple):
    """The marginal distributions under some row weights. Both arrays have a row per column.

    Attributes
    ----------
    scores
        At each knot, the mean of a standard normal over the interval that maps to its value.
    inverse
        For a discrete column, the thresholds between its values; otherwise its quantiles on a grid.
    """

    scores: np.ndarray
    inverse: np.ndarray


class ColumnScores:
    """One column's distinct values. `position` locates each observed cell among them."""

    def __init__(self, cells: np.ndarray, has_levels: bool) -> None:
        self.observed = ~np.isnan(cells)
        self.values, self.position = np.unique(cells[self.observed], return_inverse=True)
        self.discrete = has_levels or len(self.values) <= FEW_VALUES
        self.integer = bool((self.values == np.rint(self.values)).all())
        self.knots = np.arange(len(self.values))
        if len(self.values) > _MAX_KNOTS and not self.discrete:
            levels = knot_probabilities(len(self.position), _MAX_KNOTS)
            self.knots = np.unique(np.quantile(self.position, levels, method="inverted_cdf"))

    def cdf(self, weights: np.ndarray) -> np.ndarray:
        """The share of the weight below each value, and then 1."""
        mass = np.bincount(self.position, weights[self.observed])
        # The floor keeps a value's probability from being rounded to zero.
        below = np.cumulative_sum(np.maximum(mass, 1e-10 * mass.sum()), include_initial=True)
        return below / below[-1]

    def fit_margins(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """This column's part of `Margins`, and the score of each observed cell."""
        cdf = self.cdf(weights)
        edges = ndtri(cdf)
        scores = partial_means(edges) / np.diff(cdf)
        inner = edges[1:-1]
        inverse = inner if self.discrete else self.values[np.searchsorted(inner, _GRID)]
        return scores[self.knots], inverse, scores[self.position]


class _Knots(NamedTuple):
    values: np.ndarray
    sizes: np.ndarray
    discrete: np.ndarray
    integer: np.ndarray


class NormalScores:
    """The maps between values and normal scores, for all columns of a table."""

    def __init__(self, training: Training) -> None:
        pairs = zip(training.matrix.T, training.schema.columns, strict=True)
        self.columns = [ColumnScores(cells, column.has_levels) for cells, column in pairs]
        self._knots = _Knots(
            padded(scale.values[scale.knots] for scale in self.columns),
            np.array([len(scale.knots) for scale in self.columns]),
            np.array([scale.discrete for scale in self.columns]),
            np.array([scale.integer for scale in self.columns]),
        )

    def fit_margins(self, weights: np.ndarray) -> tuple[Margins, list[np.ndarray]]:
        """The margins under these weights of the rows, and each column's training scores."""
        scores, inverse, cells = zip(
            *(scale.fit_margins(weights) for scale in self.columns), strict=True
        )
        return Margins(padded(scores), padded(inverse)), list(cells)

    def scores(self, margins: Margins, columns: Columns, values: jax.Array) -> jax.Array:
        """The scores of some columns' values: zero if missing, and constant beyond the range."""
        return self._map(_to_scores, margins.scores, columns, values)

    def values(self, margins: Margins, columns: Columns, scores: jax.Array) -> jax.Array:
        """Some columns' quantiles at standard normal scores."""
        return self._map(_to_values, margins.inverse, columns, scores)

    def _map(
        self, loop: Callable[..., None], table: np.ndarray, columns: Columns, x: jax.Array
    ) -> jax.Array:
        if not len(columns):
            return x
        out = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return on_host(partial(loop, self._knots, np.array(columns, np.intp)), out, table, x)


def midrank_cdf(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The share of a sorted sample that lies below each value, with ties counted as half."""
    ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
    return ranks / (2 * len(ordered))


def partial_means(edges: np.ndarray) -> np.ndarray:
    """The integral of z times the standard normal density, between consecutive `edges`."""
    return -np.diff(np.exp(-np.square(edges) / 2)) / np.sqrt(2 * np.pi)


def knot_probabilities(sample_size: int, count: int) -> np.ndarray:
    """Probabilities whose normal scores are evenly spaced over the range of such a sample."""
    max_score = -ndtri(0.5 / sample_size)
    return ndtr(np.linspace(-max_score, max_score, count))


def padded(rows: Iterable[np.ndarray]) -> np.ndarray:
    """Stack vectors of unequal length, with at least one zero after each."""
    rows = list(rows)
    table = np.zeros((len(rows), max(map(len, rows)) + 1))
    for i, row in enumerate(rows):
        table[i, : len(row)] = row
    return table


@kernel(inline="always")
def count_below(ordered: np.ndarray, size: int, value: float) -> np.intp:
    """How many of the first `size` numbers are at most `value`, by branchless binary search."""
    count, size = np.uintp(0), size + 1
    while size > 1:
        half = size >> 1
        count += np.uintp(half * (ordered[count + np.uintp(half - 1)] <= value))
        size -= half
    return np.intp(count)


@kernel
def _to_scores(
    knots: _Knots,
    columns: np.ndarray,
    out: np.ndarray,
    scores: np.ndarray,
    draws: np.ndarray,
    x: np.ndarray,
) -> None:
    for c, j in enumerate(columns):
        values, last = knots.values[j], knots.sizes[j] - 1
        previous, i, fraction = np.nan, 0, 0.0
        for sample, draw in enumerate(draws):
            value = x[sample, c]
            if np.isnan(value) or last == 0:
                out[sample, c] = 0.0
                continue
            if value != previous:
                previous, i = value, max(count_below(values, last, value) - 1, 0)
                fraction = min(max((value - values[i]) / (values[i + 1] - values[i]), 0), 1)
            low, high = scores[draw, j, i], scores[draw, j, i + 1]
            out[sample, c] = low + fraction * (high - low)


@kernel
def _to_values(
    knots: _Knots,
    columns: np.ndarray,
    out: np.ndarray,
    inverse: np.ndarray,
    draws: np.ndarray,
    z: np.ndarray,
) -> None:
    for c, j in enumerate(columns):
        values, last = knots.values[j], knots.sizes[j] - 1
        discrete, integer = knots.discrete[j], knots.integer[j]
        for sample, draw in enumerate(draws):
            score = z[sample, c]
            if np.isnan(score):
                value = np.nan
            elif discrete:
                value = values[count_below(inverse[draw, j], last, score)]
            else:
                position = min(
                    max((score + _MAX_SCORE) * (_GRID_STEPS / 2 / _MAX_SCORE), 0), _GRID_STEPS
                )
                i = np.uint32(position)
                low, high = inverse[draw, j, i], inverse[draw, j, i + 1]
                value = low + (position - i) * (high - low)
            out[sample, c] = np.rint(value) if integer else value
