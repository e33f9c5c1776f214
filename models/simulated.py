"""Simulated chain graphs whose causal Shapley values are known.

All share one graph, `a -> {b, c} -> {d, e}`: a hidden cause links `b` and `c`, while `d` and `e`
interact. The true values come from the generating equations, by brute force over orders, and use
nothing of probshap.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri
from scipy.stats import qmc

ORDERING = [["a"], ["b", "c"], ["d", "e"]]
CONFOUNDING = [False, True, False]
NAMES = ["a", "b", "c", "d", "e"]
_UNIFORMS = 9

type Array = np.ndarray


class Modes(NamedTuple):
    """`d` and `e` given their parents: two bivariate normals, the second with this `chance`."""

    chance: Array | float
    d: tuple[Array, Array]
    e: tuple[Array, Array]
    spread: Array | float
    correlation: float

    def draw(self, u: Array, d: Array | None, e: Array | None) -> tuple[Array, Array]:
        """Whichever of the two is None, given the other."""
        if d is None and e is not None:
            return self._replace(d=self.e, e=self.d).draw(u, e, None)[::-1]
        low, high = 1 - self.chance, self.chance
        if d is not None:
            gap = np.square(d - self.d[0]) - np.square(d - self.d[1])
            high = high * np.exp(np.clip(gap / (2 * self.spread**2), -50, 50))
        second = u[0] * (low + high) < high
        centre_d, centre_e = (np.where(second, pair[1], pair[0]) for pair in (self.d, self.e))
        d = centre_d + self.spread * ndtri(u[1]) if d is None else d
        noise = self.spread * np.sqrt(1 - self.correlation**2) * ndtri(u[2])
        return d, centre_e + self.correlation * (d - centre_d) + noise if e is None else e


class Flagged(NamedTuple):
    """A yes-or-no `e` that shifts a normal `d`, which is missing at random."""

    chance: Array
    centre: Array
    missing_rate: Array

    def draw(self, u: Array, d: Array | None, e: Array | None) -> tuple[Array, Array]:
        odds = self.chance / (1 - self.chance)
        if d is not None:
            odds = odds * np.exp(np.nan_to_num(d - self.centre - 0.5) / 0.6**2)
        e = (u[0] * (1 + odds) < odds).astype(float) if e is None else e
        drawn = np.where(u[2] < self.missing_rate, np.nan, self.centre + e + 0.6 * ndtri(u[1]))
        return drawn if d is None else d, e


def _predict(a: Array, b: Array, c: Array, d: Array, e: Array) -> Array:
    d = np.where(np.isnan(d), 1.0, d)
    return 0.5 * a + np.sin(b) + 0.5 * c + d + 0.4 * e**2 + 0.5 * np.tanh(a * b) * e


@dataclass(frozen=True)
class Simulation:
    """The equations of the three components, as functions of uniforms and parents."""

    root: Callable[[Array], Array]
    middle: Callable[[Array, Array], tuple[Array, Array]]
    last: Callable[[Array, Array, Array], Modes | Flagged]
    mixed_types: bool = False

    def table(self, rows: int, seed: int) -> pd.DataFrame:
        """Observed rows."""
        u = np.random.default_rng(seed).random((_UNIFORMS, rows))
        table = pd.DataFrame(dict(zip(NAMES, self._draw(u, [None] * 5), strict=True)))
        if self.mixed_types:
            table["a"] = pd.Categorical.from_codes(table["a"].astype(int), ["x", "y", "z"])
            table = table.astype({"b": int, "e": bool})
        return table

    def predict(self, table: pd.DataFrame) -> Array:
        """The model to explain. It is nonlinear, and has a three-way interaction."""
        return _predict(*_numbers(table))

    def true_values(self, table: pd.DataFrame, samples: int = 2**12) -> Array:
        """Symmetric causal Shapley values, rows by features."""
        columns, game = [column[:, None] for column in _numbers(table)], []
        for coalition in range(32):
            u = qmc.Sobol(_UNIFORMS, bits=52, rng=coalition).random(samples).T
            held = [column if coalition >> j & 1 else None for j, column in enumerate(columns)]
            game.append(_predict(*self._draw(u, held)).mean(axis=-1))
        values = np.zeros((len(table), 5))
        for order in permutations(range(5)):
            coalition = 0
            for j in order:
                values[:, j] += (game[coalition | 1 << j] - game[coalition]) / 120
                coalition |= 1 << j
        return values

    def _draw(self, u: Array, held: list) -> tuple[Array, ...]:
        """Heskes' formula: `b` and `c` ignore each other's set values, `d` and `e` do not."""
        a = self.root(u[:2]) if held[0] is None else held[0]
        b, c = (
            drawn if value is None else value
            for drawn, value in zip(self.middle(u[2:6], a), held[1:3], strict=True)
        )
        return a, b, c, *self.last(a, b, c).draw(u[6:], *held[3:])


def _numbers(table: pd.DataFrame) -> list[Array]:
    columns = (table[name] for name in NAMES)
    return [(x.cat.codes if x.dtype == "category" else x).to_numpy(dtype=float) for x in columns]


def _normal_root(u: Array) -> Array:
    return ndtri(u[0])


def _linear_middle(u: Array, a: Array, slack: float = 0.7) -> tuple[Array, Array]:
    hidden, first, second = ndtri(u[:3])
    b = 0.7 * a + slack * (0.6 * hidden + 0.8 * first)
    return b, -0.4 * a + 0.6 * hidden + 0.6 * second


def _linear_last(a: Array, b: Array, c: Array) -> Modes:
    d, e = 0.3 * a + 0.5 * b - 0.3 * c, 0.4 * b + 0.5 * c
    return Modes(0.0, (d, d), (e, e), 0.7, 0.5)


def _curved_middle(u: Array, a: Array) -> tuple[Array, Array]:
    hidden, first, second = ndtri(u[:3])
    b = 1.2 * np.sin(1.5 * a) + 0.4 * hidden + 0.4 * first
    return b, 0.6 * (a**2 - 1) + (0.3 + 0.6 * expit(2 * a)) * (0.6 * hidden + 0.8 * second)


def _curved_last(a: Array, b: Array, c: Array) -> Modes:
    d, e = 1.5 * np.cos(1.2 * b) + 0.3 * a, np.tanh(c) + 0.5 * b
    return Modes(0.0, (d, d), (e, e), 0.3 + 0.5 * expit(2 * b), 0.5)


def _split_root(u: Array) -> Array:
    return np.where(u[0] < 0.4, -1.5, 1.0) + 0.5 * ndtri(u[1])


def _split_middle(u: Array, a: Array) -> tuple[Array, Array]:
    hidden = np.where(u[0] < expit(0.8 * a), 1.0, -1.0)
    return 1.5 * hidden + 0.5 * ndtri(u[1]), 0.5 * a * hidden + 0.6 * ndtri(u[2])


def _split_last(a: Array, b: Array, c: Array) -> Modes:
    return Modes(expit(b), (0.4 * c - 1.5, 0.4 * c + 1.5), (0.5 * a, 1 - 0.5 * a), 0.5, -0.5)


def _category_root(u: Array) -> Array:
    return np.searchsorted([0.5, 0.8], u[0]).astype(float)


def _count_middle(u: Array, a: Array) -> tuple[Array, Array]:
    """A count, and an amount that is often zero."""
    hidden = ndtri(u[0])
    rate = np.exp(0.5 + 0.4 * a + 0.3 * hidden)
    count, term, total = np.zeros(rate.shape), np.exp(-rate), np.exp(-rate)
    for k in range(1, 40):
        count += u[1] > total
        term = term * rate / k
        total = total + term
    amount = np.exp(0.3 * a + 0.4 * hidden + 0.4 * ndtri(u[3]))
    return count, np.where(u[2] < expit(0.5 - 0.7 * a), 0.0, amount)


def _flagged_last(a: Array, b: Array, c: Array) -> Flagged:
    return Flagged(expit(0.4 * b - 1), 0.2 * b + np.log1p(c) - 0.5 * (a == 1), 0.1 + 0.1 * a)


SIMULATIONS = {
    "gaussian": Simulation(_normal_root, _linear_middle, _linear_last),
    "nonlinear": Simulation(_normal_root, _curved_middle, _curved_last),
    "multimodal": Simulation(_split_root, _split_middle, _split_last),
    "mixed": Simulation(_category_root, _count_middle, _flagged_last, mixed_types=True),
    # `b` all but copies `a`, so setting one without the other makes parents that no row had.
    "deterministic": Simulation(_normal_root, partial(_linear_middle, slack=0.03), _curved_last),
    # The same with much noise in `b`, for comparison.
    "loose": Simulation(_normal_root, _linear_middle, _curved_last),
}
