"""The forms of mechanism that worlds are made from, during development."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_ndtr, logit, softmax

from models.worlds.mechanisms import Array, Curve, Link


class Forms(NamedTuple):
    """What a world chooses from. Inputs are standardised, and `a` is uniform on (-1, 1).

    Attributes
    ----------
    curves, pairs
        Terms of a mean: `curve(s, a)` and `pair(s, t)`.
    spread
        The factor on the noise, given one parent.
    shapes
        Increasing functions that turn normal noise into other noise. The first has light tails,
        and the first three are unbounded.
    latent_shapes
        The same, for the noise behind flags and ratings.
    positive, bounded
        Links onto the positive numbers, and onto (0, 1).
    chance, rate
        Functions onto probabilities, and onto the rate of a count.
    table
        `table(rng, sizes)` gives a category's chances, indexed by its parents and then itself.
    """

    curves: tuple[Callable[[Array, float], Array], ...]
    pairs: tuple[Callable[[Array, Array], Array], ...]
    spread: Curve
    shapes: tuple[Curve, ...]
    latent_shapes: tuple[Curve, ...]
    positive: Link
    bounded: Link
    chance: Curve
    rate: Curve
    table: Callable[[np.random.Generator, tuple[int, ...]], Array]


def _log_linear_table(rng: np.random.Generator, sizes: tuple[int, ...]) -> Array:
    """Log odds with an effect for each parent, and a smaller one for each pair of parents."""
    parents = range(len(sizes) - 1)

    def effect(*axes: int) -> Array:
        return rng.normal(size=[sizes[i] if i in axes else 1 for i in parents] + [sizes[-1]])

    odds = 0.5 * effect() + sum(effect(i) for i in parents)
    return softmax(odds + 0.6 * sum(effect(*pair) for pair in combinations(parents, 2)), axis=-1)


DEVELOPMENT = Forms(
    curves=(
        lambda s, a: s,
        lambda s, a: np.tanh(1.5 * (s - 0.7 * a)),
        lambda s, a: np.sin(1.4 * s + 2 * a),
        lambda s, a: np.square(s - a),
        lambda s, a: np.log1p(np.exp(3 * (s - 0.7 * a))),
        lambda s, a: np.exp(0.6 * np.sign(a) * s),
    ),
    pairs=(lambda s, t: s * t, lambda s, t: s * np.tanh(1.5 * t)),
    spread=lambda s: np.exp(0.6 * np.tanh(s)),
    shapes=(
        lambda z: z,
        lambda z: z * np.exp(0.07 * z**2),  # Tukey's heavy tails.
        lambda z: np.sinh(np.arcsinh(z) + 0.5),  # Skewed.
        lambda z: np.exp(0.5 * z),
    ),
    latent_shapes=(lambda z: log_ndtr(z) - log_ndtr(-z), lambda z: z),  # Logit and probit.
    positive=Link(lambda y: np.exp(0.5 * y), lambda v: 2 * np.log(v)),
    bounded=Link(expit, logit),
    chance=expit,
    rate=lambda y: np.exp(0.6 * y),
    table=_log_linear_table,
)
