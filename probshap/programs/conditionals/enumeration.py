"""Exact conditionals, where all unknown sites are discrete and have few joint values."""

from itertools import product
from math import prod

import jax
import jax.numpy as jnp
import numpy as np

from probshap.programs.conditionals.target import Evidence, Point, Target
from probshap.programs.row_model import Site

MOST_STATES = 4096


def enumerable(sites: list[Site]) -> bool:
    if not all(site.discrete for site in sites):
        return False
    levels = (site.bounds[1] - site.bounds[0] + 1 for site in sites for _ in range(site.size))
    return prod(map(float, levels)) <= MOST_STATES


def enumerate_block(
    target: Target, block: Evidence, u: jax.Array, key: jax.Array
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """A sample for each of a block's evidence, by the inverse CDF over all joint values."""
    grid = np.array(list(product(*(np.arange(low, high + 1) for low, high in target.bounds))))
    # Coordinates that are not unknown are ignored, so only one of their values may count.
    distinct = (target.moving(block).levels | (grid == grid[0])).all(axis=1)

    def draw(given: Evidence, u: jax.Array) -> jax.Array:
        def point(levels: jax.Array) -> Point:
            return Point(jnp.zeros(0), levels)

        energy = jax.vmap(lambda levels: target.energy(given, point(levels)))(grid)
        energy = jnp.where(distinct, energy, jnp.inf)
        below = jnp.cumsum(jnp.exp(energy.min() - energy))
        chosen = jnp.asarray(grid)[jnp.searchsorted(below, u * below[-1], method="scan_unrolled")]
        x = jax.vmap(lambda levels: target.elements(given, point(levels)))(chosen)
        return jnp.where(jnp.isfinite(energy.min()), x, jnp.nan)

    def each() -> jax.Array:
        return jax.lax.map(lambda i: draw(block.of(i), u[i, None])[0], jnp.arange(len(u)))

    case = block.active.any() * (1 + block.varies)
    return jax.lax.switch(case, [lambda: block.x, lambda: draw(block.of(0), u), each]), {}
