"""Forms of mechanism with kinks, steps and non-additive pairs, for development."""

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from models.worlds.forms import Forms
from models.worlds.mechanisms import Array, Link


def _context_table(rng: np.random.Generator, sizes: tuple[int, ...]) -> Array:
    """A decision tree over the parents with Dirichlet leaves, or each parent's vote, mixed."""
    *parents, levels = sizes
    if not parents:
        return 0.9 * rng.dirichlet(np.ones(levels)) + 0.1 / levels
    if len(parents) > 1 and rng.random() < 0.3:
        total = np.zeros(sizes)
        for i, weight in enumerate(rng.dirichlet(np.full(len(parents), 3.0))):
            vote = rng.dirichlet(np.full(levels, 0.4), parents[i])
            total += weight * np.expand_dims(vote, [k for k in range(len(parents)) if k != i])
        return 0.97 * total + 0.03 / levels
    branches = [
        _context_table(rng, sizes[1:] if rng.random() < 0.7 else sizes[-1:])
        for _ in range(parents[0])
    ]
    return np.stack([np.broadcast_to(branch, sizes[1:]) for branch in branches])


ROUGH = Forms(
    curves=(
        lambda s, a: s + 0.4 * np.sin(2.5 * s + 3 * a),
        lambda s, a: np.exp(-np.square(s - 0.7 * a)),
        lambda s, a: np.abs(s - a),
        lambda s, a: np.clip(s, a / 2 - 1, a / 2 + 0.7),
        lambda s, a: np.log(4.3 + np.sign(a) * s),
        lambda s, a: (s - a / 2) / (1 + np.square(s - a / 2)),
        lambda s, a: s**3 / 6 + a * s,
        lambda s, a: 0.4 * s + (s > 0.6 * a),
    ),
    pairs=(
        np.maximum,
        lambda s, t: s / (1 + t**2),
        lambda s, t: np.sin(s + t),
        lambda s, t: s * (t > 0),
        lambda s, t: np.hypot(s, t),
    ),
    spread=lambda s: np.sqrt(0.4 + 0.35 * np.square(s + 0.8)),
    shapes=(
        lambda z: z * np.where(z > 0, 1.25, 0.75),  # Two half normals.
        lambda z: -np.sign(z) * (np.log(2) + log_ndtr(-np.abs(z))),  # Laplace.
        lambda z: 0.7 * z + 0.7 * np.tanh(3 * z),  # Two modes.
        lambda z: -log_ndtr(-z),  # Exponential.
        ndtr,  # Uniform.
    ),
    latent_shapes=(lambda z: np.log(-log_ndtr(-z)), lambda z: np.sinh(1.4 * np.arcsinh(z))),
    positive=Link(lambda y: (y + np.hypot(y, 1.5)) / 2, lambda v: v - 0.5625 / v),
    bounded=Link(lambda y: ndtr(0.5 * y), lambda v: 2 * ndtri(v)),
    chance=lambda y: -np.expm1(-np.exp(0.8 * y - 0.3)),
    rate=lambda y: 0.1 + (y + 1 + np.hypot(y + 1, 1)) / 2,
    table=_context_table,
)
