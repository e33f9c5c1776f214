"""Conditionals of a multivariate normal distribution, with the fixed members as a traced mask."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import ndtri

from probshap.families.base import Step

# Up to this many terms, sums of products fuse into one loop, which beats tiny matrix products.
_UNROLLED_TERMS = 64


def draw_normal(
    mean: jax.Array,
    cov: jax.Array,
    step: Step,
    parent_values: jax.Array,
    values: jax.Array,
    fixed: jax.Array,
    u: jax.Array,
) -> jax.Array:
    """Draw a step's columns given its parents and its fixed members."""
    own, parents = np.array(step.columns), np.array(step.parents, dtype=int)
    slopes, residual = _regress(cov, own, parents)
    gain, root = _condition(residual, fixed, step.confounded or len(own) == 1)
    keep = jnp.eye(len(own)) - gain
    # Everything up to `start` is the same for all explained rows, so it is computed once.
    start = keep @ (mean[own] - slopes @ mean[parents]) + root @ ndtri(u)
    if not (step.confounded or len(own) == 1):
        start += product(gain, values)
    return start + product(keep @ slopes, parent_values) if len(parents) else start


def product(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """`matrix @ vector`, in the form that is fastest when mapped over samples."""
    if matrix.size > _UNROLLED_TERMS:
        return matrix @ vector
    return sum((matrix[:, j] * vector[j] for j in range(1, len(vector))), matrix[:, 0] * vector[0])


def _regress(cov: jax.Array, own: np.ndarray, parents: np.ndarray) -> tuple[jax.Array, jax.Array]:
    """The slopes of `own` on `parents`, and the covariance that is left."""
    within = cov[np.ix_(own, own)]
    if not len(parents):
        return jnp.zeros((len(own), 0)), within
    root = jnp.linalg.cholesky(cov[np.ix_(parents, parents)])
    half = solve_triangular(root, cov[np.ix_(parents, own)], lower=True)
    return solve_triangular(root, half, lower=True, trans=1).T, within - half.T @ half


def _condition(cov: jax.Array, fixed: jax.Array, never: bool) -> tuple[jax.Array, jax.Array]:
    """The slopes of the free members on the fixed ones, and a root of what is left.

    One Cholesky factor, with the fixed members sorted first, holds both.
    """
    if never:
        return jnp.zeros_like(cov), jnp.linalg.cholesky(cov)
    place = jnp.where(fixed, jnp.cumsum(fixed), fixed.sum() + jnp.cumsum(~fixed)) - 1
    order = jnp.zeros_like(place).at[place].set(jnp.arange(len(fixed)))
    root, first = jnp.linalg.cholesky(cov[order][:, order]), fixed[order]
    gain = solve_triangular(root, (root * first).T, lower=True, trans=1).T
    return gain[place][:, place] * fixed, (root * ~first)[place][:, place]
