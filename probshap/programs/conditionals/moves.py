"""The three moves of a chain. Each leaves the target distribution unchanged."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import build_tree, euclidean_kinetic_energy, velocity_verlet

from probshap.programs.conditionals.target import Given, Point, Target
from probshap.programs.site_distribution import Noise

PARTICLES = 32
_WINDOW = 16
_TREE_DEPTH = 9


class Jump(NamedTuple):
    """The new point, the effective number of particles, and the spread of their coordinates."""

    point: Point
    particles: jax.Array
    spread: jax.Array


class Glide(NamedTuple):
    point: Point
    energy: jax.Array
    gradient: jax.Array
    acceptance: jax.Array
    diverged: jax.Array


def jump(target: Target, given: Given, point: Point, fresh: jax.Array, key: jax.Array) -> Jump:
    """Resample among the current point and new ancestral samples, by their likelihoods.

    This is iterated importance resampling (Andrieu, Doucet and Holenstein 2010). It crosses
    between modes and moves discrete sites together, which local moves cannot. A `fresh` chain has
    no current point.
    """
    if all(site.form != "joint" for site in target.terms):
        return _resample(target, given, point, fresh, key)
    return jax.lax.cond(
        fresh | target.weights_are_exact(given),
        lambda: _resample(target, given, point, fresh, key),
        lambda: Jump(point, jnp.zeros(()), jnp.zeros_like(point.z)),
    )


def _resample(target: Target, given: Given, point: Point, fresh: jax.Array, key: jax.Array) -> Jump:
    u = jax.random.uniform(key, (PARTICLES + 1, target.uniforms), minval=1e-15)
    # Some of JAX's samplers, which the model's sites may call, accept only its own generator.
    seeds = jax.random.key_data(jax.random.split(jax.random.fold_in(key, 1), PARTICLES))
    keys = jax.random.wrap_key_data(seeds, impl="threefry2x32")
    points, weights = jax.vmap(target.propose, (None, 0))(given, Noise.of(u[1:], keys))
    weights = jnp.append(weights, jnp.where(fresh, -jnp.inf, target.log_weight(given, point)))
    weights = jnp.exp(weights - jnp.maximum(weights.max(), jnp.finfo(weights.dtype).min))
    below = jnp.cumsum(weights)
    chosen = (below < u[0, 0] * below[-1]).sum()
    stay = chosen == PARTICLES
    new = jax.tree.map(lambda old, all_: jnp.where(stay, old, all_[chosen]), point, points)
    return Jump(new, jnp.square(below[-1]) / jnp.square(weights).sum(), points.z.std(axis=0))


def sweep(target: Target, given: Given, point: Point, key: jax.Array) -> Point:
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


def glide(
    target: Target, given: Given, point: Point, step: jax.Array, scale: jax.Array, key: jax.Array
) -> Glide:
    """One transition of numpyro's NUTS. Known coordinates get no momentum, and so stay put."""
    if not target.continuous:
        return Glide(point, target.energy(given, point), point.z, jnp.ones(()), jnp.array(False))
    moving = target.moving(given).z

    def energy(z: jax.Array) -> jax.Array:
        return target.energy(given, point._replace(z=jnp.where(moving, z, 0)))

    start, leapfrog = velocity_verlet(energy, euclidean_kinetic_energy)
    first, second = jax.random.split(key)
    momentum = moving * jax.random.normal(first, point.z.shape) / scale
    state = start(point.z, momentum)
    tree = build_tree(
        leapfrog,
        euclidean_kinetic_energy,
        state,
        scale**2,
        step,
        second,
        max_tree_depth=_TREE_DEPTH,
    )
    return Glide(
        point._replace(z=tree.z_proposal),
        tree.z_proposal_pe,
        tree.z_proposal_grad,
        tree.sum_accept_probs / tree.num_proposals,
        tree.diverging,
    )
