"""Normal scores: the increasing maps that turn numeric columns into standard normal ones."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import ndtr, ndtri

from probshap.common.kernels import kernel
from probshap.families.host_callback import on_host
from probshap.tables import Training

type Columns = Sequence[int] | np.ndarray

_REACH, _STEPS = 4.0, 512
_GRID = np.linspace(-_REACH, _REACH, _STEPS + 1)
_KNOTS = 128
# With no more values than this, a column's samples are exactly those values.
FEW_VALUES = 32


class Margins(NamedTuple):
    """The columns' distributions under some weights. Both arrays have a row for each column.

    Attributes
    ----------
    scores
        At each knot: the mean of the stretch of a standard normal that the value stands for.
    inverse
        For a stepped column, the scores between its values; otherwise its quantiles on a grid.
    """

    scores: np.ndarray
    inverse: np.ndarray


class Scale:
    """One column's values, whatever their weights. `place` has each filled cell's among them."""

    def __init__(self, cells: np.ndarray, has_levels: bool) -> None:
        self.filled = ~np.isnan(cells)
        self.values, self.place = np.unique(cells[self.filled], return_inverse=True)
        self.stepped = has_levels or len(self.values) <= FEW_VALUES
        self.whole = bool((self.values == np.rint(self.values)).all())
        self.knots = np.arange(len(self.values))
        if len(self.values) > _KNOTS and not self.stepped:
            reach = -ndtri(0.5 / len(self.place))
            inner = ndtr(np.linspace(-reach, reach, _KNOTS))
            self.knots = np.unique(np.quantile(self.place, inner, method="inverted_cdf"))

    def shares(self, weights: np.ndarray) -> np.ndarray:
        """The share of the weight below each value, and then 1."""
        mass = np.bincount(self.place, weights[self.filled])
        # No value's share may vanish in rounding.
        below = np.cumulative_sum(np.maximum(mass, 1e-10 * mass.sum()), include_initial=True)
        return below / below[-1]

    def weigh(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """This column's part of `Margins`, and the score of each filled cell."""
        shares = self.shares(weights)
        edges = ndtri(shares)
        scores = -np.diff(np.exp(-np.square(edges) / 2)) / np.sqrt(2 * np.pi) / np.diff(shares)
        inner = edges[1:-1]
        inverse = inner if self.stepped else self.values[np.searchsorted(inner, _GRID)]
        return scores[self.knots], inverse, scores[self.place]


class _Knots(NamedTuple):
    values: np.ndarray
    sizes: np.ndarray
    stepped: np.ndarray
    whole: np.ndarray


class Scales:
    """The maps of all of a table's columns, in both directions."""

    def __init__(self, training: Training) -> None:
        pairs = zip(training.matrix.T, training.schema.columns, strict=True)
        self.each = [Scale(cells, column.has_levels) for cells, column in pairs]
        self._knots = _Knots(
            padded(scale.values[scale.knots] for scale in self.each),
            np.array([len(scale.knots) for scale in self.each]),
            np.array([scale.stepped for scale in self.each]),
            np.array([scale.whole for scale in self.each]),
        )

    def weigh(self, weights: np.ndarray) -> tuple[Margins, list[np.ndarray]]:
        """The margins under these weights of the rows, and each column's training scores."""
        scores, inverse, cells = zip(*(scale.weigh(weights) for scale in self.each), strict=True)
        return Margins(padded(scores), padded(inverse)), list(cells)

    def scores(self, margins: Margins, columns: Columns, values: jax.Array) -> jax.Array:
        """The scores of some columns' values: zero for a blank, and level beyond the range."""
        return self._map(_to_scores, margins.scores, columns, values)

    def values(self, margins: Margins, columns: Columns, scores: jax.Array) -> jax.Array:
        """Some columns' quantiles at standard normal scores."""
        return self._map(_to_values, margins.inverse, columns, scores)

    def _map(self, loop: Any, table: Any, columns: Columns, x: jax.Array) -> jax.Array:
        if not len(columns):
            return x
        out = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return on_host(partial(loop, self._knots, np.array(columns, np.intp)), out, table, x)


def padded(rows: Iterable[np.ndarray]) -> np.ndarray:
    rows = list(rows)
    table = np.zeros((len(rows), max(map(len, rows)) + 1))
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)] = row
    return table


@kernel(inline="always")
def count_below(ordered: np.ndarray, size: int, value: float) -> np.intp:
    """How many of the first `size` numbers are at most `value`."""
    count, size = np.uintp(0), size + 1
    while size > 1:
        half = size >> 1
        count += np.uintp(half * (ordered[count + np.uintp(half - 1)] <= value))
        size -= half
    return np.intp(count)


@kernel
def _to_scores(
    knots: _Knots, columns: np.ndarray, out: Any, scores: Any, draws: np.ndarray, x: Any
) -> None:
    for c, j in enumerate(columns):
        values, last = knots.values[j], knots.sizes[j] - 1
        previous, i, along = np.nan, 0, 0.0
        for sample, draw in enumerate(draws):
            value = x[sample, c]
            if np.isnan(value) or last == 0:
                out[sample, c] = 0.0
                continue
            if value != previous:
                previous, i = value, max(count_below(values, last, value) - 1, 0)
                along = min(max((value - values[i]) / (values[i + 1] - values[i]), 0), 1)
            low, high = scores[draw, j, i], scores[draw, j, i + 1]
            out[sample, c] = low + along * (high - low)


@kernel
def _to_values(
    knots: _Knots, columns: np.ndarray, out: Any, inverse: Any, draws: np.ndarray, z: Any
) -> None:
    for c, j in enumerate(columns):
        values, last = knots.values[j], knots.sizes[j] - 1
        stepped, whole = knots.stepped[j], knots.whole[j]
        for sample, draw in enumerate(draws):
            score = z[sample, c]
            if np.isnan(score):
                value = np.nan
            elif stepped:
                value = values[count_below(inverse[draw, j], last, score)]
            else:
                place = min(max((score + _REACH) * (_STEPS / 2 / _REACH), 0), _STEPS)
                i = np.uint32(place)
                low, high = inverse[draw, j, i], inverse[draw, j, i + 1]
                value = low + (place - i) * (high - low)
            out[sample, c] = np.rint(value) if whole else value
