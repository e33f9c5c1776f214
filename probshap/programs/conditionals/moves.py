"""Importance resampling and Gibbs steps, which leave the target distribution unchanged."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probshap.programs.conditionals.target import Evidence, Point, Target
from probshap.programs.site_distribution import Noise

PARTICLES = 32
_WINDOW = 16


class Resampled(NamedTuple):
    """A point, the effective number of particles that it was picked from, and their spread.

    There are no effective particles if the model calls all of them impossible.
    """

    point: Point
    particles: jax.Array
    spread: jax.Array


def isir_step(
    target: Target, given: Evidence, point: Point, fresh: jax.Array, key: jax.Array
) -> Resampled:
    """Resample among the current point and new ancestral samples, by their likelihoods.

    This is iterated importance resampling (Andrieu, Doucet and Holenstein 2010). It crosses
    between modes and moves discrete sites together, which local moves cannot. A `fresh` chain has
    no current point. Where the weights are not exact, they serve only to start a chain.
    """
    if all(site.form != "joint" for site in target.terms):
        return _resample(target, given, point, fresh, key)
    return jax.lax.cond(
        fresh | target.weights_are_exact(given),
        lambda: _resample(target, given, point, fresh, key),
        lambda: Resampled(point, jnp.ones(()), point.z),
    )


def _resample(
    target: Target, given: Evidence, point: Point, fresh: jax.Array, key: jax.Array
) -> Resampled:
    u = jax.random.uniform(key, (PARTICLES + 1, target.uniforms), minval=1e-15)
    u = jax.lax.optimization_barrier(u)  # Or XLA compiles the generator into each of its users.
    # Some of JAX's samplers, which the model's sites may call, accept only its default generator.
    seeds = jax.random.bits(jax.random.fold_in(key, 1), (PARTICLES, 2), jnp.uint32)
    keys = jax.random.wrap_key_data(seeds, impl="threefry2x32")
    points, weights = jax.vmap(target.propose, (None, 0))(given, Noise.of(u[1:], keys))
    weights = jnp.append(weights, jnp.where(fresh, -jnp.inf, target.log_weight(given, point)))
    weights = jnp.exp(weights - jnp.maximum(weights.max(), jnp.finfo(weights.dtype).min))
    below = jnp.cumsum(weights)
    chosen = (below < u[0, 0] * below[-1]).sum()
    stay = chosen == PARTICLES
    new = jax.tree.map(lambda old, all_: jnp.where(stay, old, all_[chosen]), point, points)
    particles = jnp.square(below[-1]) / jnp.maximum(jnp.square(weights).sum(), 1)
    return Resampled(new, particles, points.z.std(axis=0))


def gibbs_step(target: Target, given: Evidence, point: Point, key: jax.Array) -> Point:
    """A Gibbs step for each discrete coordinate: over all its values, or a window of them."""
    low, high = target.bounds.T
    count = int(min((high - low).max() + 1, _WINDOW))
    whole, moving = jnp.asarray(high - low < count), target.moving(given).levels
    u = jax.random.uniform(key, (len(low), 3), minval=1e-15)

    def step(j: jax.Array, levels: jax.Array) -> jax.Array:
        # The window is as likely from any of its values, so the step stays reversible.
        window = (jnp.arange(count) - jnp.floor(u[j, 0] * count)) * 4 ** jnp.floor(3 * u[j, 1] ** 2)
        first = jnp.asarray(np.where(np.isfinite(low), low, 0))[j]
        values = jnp.where(whole[j], first + jnp.arange(count), levels[j] + window)
        energy = jax.vmap(lambda v: target.energy(given, Point(point.z, levels.at[j].set(v))))(
            values
        )
        below = jnp.cumsum(jnp.exp(energy.min() - energy))
        value = values[(below < u[j, 2] * below[-1]).sum()]
        return levels.at[j].set(jnp.where(moving[j] & jnp.isfinite(below[-1]), value, levels[j]))

    return point._replace(levels=jax.lax.fori_loop(0, len(low), step, point.levels))
