"""Forms of mechanism that are kept for final figures. Do not develop a feature model on them."""

import numpy as np
from scipy.special import expit, ndtr, ndtri

from models.worlds.forms import Forms
from models.worlds.mechanisms import Array, Link


def _dirichlet_table(rng: np.random.Generator, sizes: tuple[int, ...]) -> Array:
    """Chances for each combination of parents, scattered around those of the first parent."""
    *parents, levels = sizes
    centres = rng.dirichlet(np.ones(levels), parents[:1] + [1] * len(parents[1:]))
    chances = rng.gamma(0.2 + 2 * levels * np.broadcast_to(centres, sizes))
    return 0.98 * chances / chances.sum(axis=-1, keepdims=True) + 0.02 / levels


HELD_OUT = Forms(
    curves=(
        lambda s, a: np.maximum(s - a, 0),
        lambda s, a: np.arctan(3 * (s - a / 2)),
        lambda s, a: np.cos(2 * s + a),
        lambda s, a: np.sqrt(0.3 + np.square(s - a)),
        lambda s, a: s * np.exp(-0.3 * np.square(s - a / 2)),
        lambda s, a: np.sign(s) * np.abs(s) ** (1 + a / 2),
        lambda s, a: 0.5 * s + 0.8 * (s > a) - 0.5 * (s < a - 1),
    ),
    pairs=(
        np.minimum,
        lambda s, t: np.tanh(s * t),
        lambda s, t: np.exp(-0.5 * np.square(s - t)),
        lambda s, t: np.abs(s) * t,
        lambda s, t: expit(2 * (s + t)),
    ),
    spread=lambda s: 0.6 + 0.5 * np.abs(s - 0.5),
    shapes=(
        lambda z: z + 0.15 * np.logaddexp(0, 2 * z),  # Mildly skewed.
        lambda z: np.sinh(0.8 * z),  # Heavy tails.
        lambda z: z + 1.5 * expit(4 * (z - 1)),  # A smaller second mode.
        lambda z: -np.exp(-0.4 * z),  # Skewed to the left.
    ),
    latent_shapes=(lambda z: z + 0.08 * z**3, lambda z: np.arcsinh(z) + 0.3 * z),
    positive=Link(lambda y: np.logaddexp(0, 1.2 * y), lambda v: (v + np.log(-np.expm1(-v))) / 1.2),
    bounded=Link(lambda y: ndtr(0.4 * y) ** 2, lambda v: ndtri(np.sqrt(v)) / 0.4),
    chance=lambda y: 0.03 + 0.94 * ndtr(0.6 * y),
    rate=lambda y: np.square(1 + 0.6 * np.tanh(y)),
    table=_dirichlet_table,
)
