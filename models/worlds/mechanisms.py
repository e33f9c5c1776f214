"""The equations of columns and components.

A cell is a float: a number, the position of a category's level, or NaN if it is missing. `x` maps
each column's position to its cells, and `z` holds `noises` rows of standard normal numbers.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

type Array = np.ndarray
type Cells = Mapping[int, Array]
type Curve = Callable[[Array], Array]
type Signal = Callable[[Cells], Any]

_GRID = np.linspace(-30, 30, 60_001)


class Link(NamedTuple):
    """An increasing function from a latent number to a cell, and its inverse."""

    forward: Curve
    inverse: Curve


IDENTITY = Link(np.asarray, np.asarray)


@dataclass(frozen=True)
class Latent:
    """`mean(x) + spread(x) * shape(z)`, where `shape` is increasing."""

    mean: Signal
    spread: Signal
    shape: Curve

    def draw(self, z: Array, x: Cells) -> Array:
        return self.mean(x) + self.spread(x) * self.shape(z)

    def noise(self, y: Array, x: Cells) -> Array:
        """The `z` that gives `y`."""
        return np.interp((y - self.mean(x)) / self.spread(x), self._shape_on_grid, _GRID)

    @cached_property
    def _shape_on_grid(self) -> Array:
        return self.shape(_GRID)


@dataclass(frozen=True)
class Continuous:
    latent: Latent
    link: Link = IDENTITY
    offset: float = 0.0
    unit: float = 1.0
    noises = 1

    def draw(self, z: Array, x: Cells) -> Array:
        return self.offset + self.unit * self.link.forward(self.latent.draw(z[0], x))

    def noise_range(self, cells: Array, x: Cells) -> tuple[Array, Array]:
        """The least and greatest noise that gives these cells."""
        z = self.latent.noise(self.link.inverse((cells - self.offset) / self.unit), x)
        return z, z


@dataclass(frozen=True)
class Ordered:
    """A flag or a rating: the number of `cuts` below a latent number."""

    latent: Latent
    cuts: Array
    noises = 1

    def draw(self, z: Array, x: Cells) -> Array:
        return np.searchsorted(self.cuts, self.latent.draw(z[0], x)).astype(float)

    def noise_range(self, cells: Array, x: Cells) -> tuple[Array, Array]:
        edges, level = np.r_[-np.inf, self.cuts, np.inf], cells.astype(int)
        low, high = self.latent.noise(edges[[level, level + 1]], x)
        return low, high


@dataclass(frozen=True)
class Softmax:
    """A category whose log odds are `base` plus `loadings` (levels by scores) times `scores`."""

    base: Array
    loadings: Array
    scores: tuple[Signal, ...]
    noises = 1

    def draw(self, z: Array, x: Cells) -> Array:
        odds = np.exp(self.base[:, None] + self.loadings @ [score(x) for score in self.scores])
        total = odds.cumsum(axis=0)
        return (total[:-1] < ndtr(z[0]) * total[-1]).sum(axis=0).astype(float)


@dataclass(frozen=True)
class Table:
    """A category with `chances` indexed by its parents' levels and then its own."""

    parents: tuple[int, ...]
    chances: Array
    noises = 1

    def draw(self, z: Array, x: Cells) -> Array:
        line, levels = self._line(x), self.chances.shape[-1]
        found = np.searchsorted(self._stacked, line + ndtr(z[0]).clip(1e-9, 1 - 1e-9))
        return (found - line * levels).astype(float)

    def noise_range(self, cells: Array, x: Cells) -> tuple[Array, Array]:
        line, level = self._line(x), cells.astype(int)
        return ndtri(self._edges[line, level]), ndtri(self._edges[line, level + 1])

    def _line(self, x: Cells) -> Any:
        line = 0
        for parent, size in zip(self.parents, self.chances.shape, strict=False):
            line = line * size + level_index(x[parent], size - 1)
        return line

    @cached_property
    def _edges(self) -> Array:
        total = self.chances.reshape(-1, self.chances.shape[-1]).cumsum(axis=1)
        return np.pad(total / total[:, -1:], [(0, 0), (1, 0)])

    @cached_property
    def _stacked(self) -> Array:
        """Line `i` of the cumulative chances is moved to (i, i + 1], so one search serves all."""
        return (self._edges[:, 1:] + np.arange(len(self._edges))[:, None]).ravel()


@dataclass(frozen=True)
class Count:
    """A Poisson count, whose rate has a lognormal factor if `dispersion` is above zero."""

    rate: Signal
    dispersion: float
    noises = 2

    def draw(self, z: Array, x: Cells) -> Array:
        rate = np.minimum(self.rate(x) * np.exp(self.dispersion * z[1]), 200.0)
        count, active = np.zeros(len(rate)), np.arange(len(rate))
        term, left, k = np.exp(-rate), np.minimum(ndtr(z[0]), 1 - 1e-9), 0
        while len(active):
            left, k = left - term, k + 1
            more = np.flatnonzero(left > 0)
            active, left, rate = active[more], left[more], rate[more]
            count[active], term = k, term[more] * rate / k
        return count


@dataclass(frozen=True)
class Derived:
    """A function of the parents, with no noise."""

    formula: Signal
    noises = 0

    def draw(self, z: Array, x: Cells) -> Array:
        return self.formula(x)


@dataclass(frozen=True)
class Altered:
    """Another mechanism's cells, which `change` alters with the given `chance`."""

    inner: Any
    chance: Signal
    change: Callable[[Array], Any]

    @property
    def noises(self) -> int:
        return self.inner.noises + 1

    def draw(self, z: Array, x: Cells) -> Array:
        cells = self.inner.draw(z[:-1], x)
        return np.where(ndtr(z[-1]) < self.chance(x), self.change(cells), cells)


@dataclass(frozen=True)
class Single:
    """One column given its parents, some of which may be hidden."""

    members: tuple[int]
    parents: tuple[int, ...]
    mechanism: Any

    @property
    def noises(self) -> int:
        return self.mechanism.noises

    def draw(self, z: Array, x: Cells, held: Array) -> Array:
        return self.mechanism.draw(z, x)[None]


@dataclass(frozen=True)
class Interacting:
    """Columns whose noises are jointly normal, drawn given those members that are `held`.

    A continuous member fixes its noise, and a discrete one confines it to a range. The draw is
    exact if there are two members, or if only the last is discrete.
    """

    members: tuple[int, ...]
    parents: tuple[int, ...]
    mechanisms: tuple[Any, ...]
    correlation: Array

    @property
    def noises(self) -> int:
        return len(self.members)

    def draw(self, z: Array, x: Cells, held: Array) -> Array:
        cells = np.empty(z.shape)
        patterns = (1 << np.arange(len(held))) @ held
        for pattern in np.unique(patterns):
            at = np.flatnonzero(patterns == pattern)
            given = {j: column[at] for j, column in x.items()}
            cells[:, at] = self._draw_given(z[:, at], given, held[:, at[0]])
        return cells

    def _draw_given(self, z: Array, x: Cells, held: Array) -> Array:
        order = np.argsort(~held, kind="stable")
        factor = np.linalg.cholesky(self.correlation[np.ix_(order, order)])
        cells, independent = np.empty(z.shape), z[order]
        for i, k in enumerate(order):
            centre, sd = factor[i, :i] @ independent[:i], factor[i, i]
            if held[k]:
                cells[k] = x[self.members[k]]
                low, high = self.mechanisms[k].noise_range(cells[k], x)
                independent[i] = _truncated(z[k], (low - centre) / sd, (high - centre) / sd)
            else:
                cells[k] = self.mechanisms[k].draw((centre + sd * z[k])[None], x)
        return cells


def level_index(cells: Array, missing: int) -> Array:
    """A category's cells as indices, with `missing` for a missing cell."""
    return np.fmin(cells, missing).astype(int)


def _truncated(z: Array, low: Array, high: Array) -> Array:
    """Standard normal numbers confined to a range, found in the lower tail for precision."""
    sign = np.where(low > 0, -1.0, 1.0)
    first, last = ndtr(sign * low), ndtr(sign * high)
    chance = np.clip(first + ndtr(z) * (last - first), 1e-300, 1 - 1e-16)
    return np.clip(sign * ndtri(chance), low, high)
