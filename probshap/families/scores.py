"""Normal scores: the increasing map that turns a numeric column into a standard normal one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr, ndtri

_REACH = 4.0
_GRID = np.linspace(-_REACH, _REACH, 513)
_KNOTS = 128
# With no more values than this, a column's samples are exactly those values.
_FEW_VALUES = 32


class Margin(NamedTuple):
    """A column's distribution under some weights.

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
    """A column's values, whatever their weights. `place` has each training cell's among them."""

    def __init__(self, cells: np.ndarray, has_levels: bool = False) -> None:
        self.values, self.place, counts = np.unique(cells, return_inverse=True, return_counts=True)
        self.stepped = has_levels or len(self.values) <= _FEW_VALUES
        self.whole = bool((self.values == np.rint(self.values)).all())
        self.knots = np.arange(len(self.values))
        if len(self.values) > _KNOTS:
            reach = -ndtri(0.5 / len(cells))
            ranks = len(cells) * ndtr(np.linspace(-reach, reach, _KNOTS))
            self.knots = np.unique(np.searchsorted(np.cumsum(counts), ranks))

    def shares(self, weights: np.ndarray) -> np.ndarray:
        """The share of the weight below each value, and then 1."""
        mass = np.bincount(self.place, weights)
        # No value's share may vanish in rounding.
        below = np.cumulative_sum(np.maximum(mass, 1e-10 * mass.sum()), include_initial=True)
        return below / below[-1]

    def weigh(self, weights: np.ndarray) -> tuple[Margin, np.ndarray]:
        """The margin under these weights of the training cells, and each cell's score."""
        shares = self.shares(weights)
        edges = ndtri(shares)
        scores = -np.diff(np.exp(-np.square(edges) / 2)) / np.sqrt(2 * np.pi) / np.diff(shares)
        inner = edges[1:-1]
        inverse = inner if self.stepped else self.values[np.searchsorted(inner, _GRID)]
        return Margin(scores[self.knots], inverse), scores[self.place]

    def score(self, margin: Margin, value: jax.Array) -> jax.Array:
        """A value's score. Beyond the training range it is that of the nearest end."""
        knots, scores = self.values[self.knots], jnp.asarray(margin.scores)
        if len(knots) == 1:
            return jnp.zeros_like(value)
        i = _count_below(knots[1:-1], value)
        along = (value - _at(knots, i)) * _at(1 / np.diff(knots), i)
        return _at(scores, i) + jnp.clip(along, 0, 1) * _at(jnp.diff(scores), i)

    def value(self, margin: Margin, score: jax.Array) -> jax.Array:
        """The quantile at a standard normal `score`."""
        inverse = jnp.asarray(margin.inverse)
        if self.stepped:
            return _at(self.values, jnp.sum(inverse < score, dtype=jnp.int32))
        place = jnp.clip((score + _REACH) / (_GRID[1] - _GRID[0]), 0, len(_GRID) - 1.001)
        i = place.astype(jnp.int32)
        value = _at(inverse, i) + (place - i) * _at(jnp.diff(inverse), i)
        return jnp.rint(value) if self.whole else value


def _at(table: np.ndarray | jax.Array, i: jax.Array) -> jax.Array:
    return jnp.asarray(table).at[i].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _count_below(knots: np.ndarray, value: jax.Array) -> jax.Array:
    """A binary search without a loop, which fuses with the work around it."""
    steps = len(knots).bit_length()
    padded = np.pad(knots, (0, 2**steps - len(knots)), constant_values=np.inf)
    count = jnp.zeros((), jnp.int32)
    for half in (2**power for power in reversed(range(steps))):
        count += jnp.where(_at(padded, count + (half - 1)) <= value, jnp.int32(half), 0)
    return count
