"""Conditionals of a multivariate normal distribution, with the fixed members as a traced mask."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import ndtri

from probshap.families.base import Query

# Up to this many terms, sums of products fuse into one loop, which beats tiny matrix products.
_UNROLLED_TERMS = 64


def draw_normal(mean: jax.Array, cov: jax.Array, query: Query, u: jax.Array) -> jax.Array:
    """Draw a step's columns given its parents and its fixed members.

    Terms are grouped so that those which all explained rows share are computed once.
    """
    step = query.step
    own, parents = np.array(step.columns), np.array(step.parents, dtype=int)
    slopes, residual = _regress(cov, own, parents)
    gain, root = _condition(residual, query.fixed, query.absent)
    intercept = mean[own] - slopes @ mean[parents]
    x = intercept + root @ ndtri(u)
    shift = product(slopes, query.parent_values) if len(parents) else 0.0
    if step.confounded or len(own) == 1:
        return x + shift
    return (x - gain @ intercept) + shift + product(gain, query.values - shift)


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


def _condition(cov: jax.Array, fixed: jax.Array, absent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The slopes of the other members on the fixed ones, and a root of what is left.

    One Cholesky factor holds both, if the fixed members are sorted first. The absent ones come
    next, so that they depend on their own uniform numbers alone.
    """
    if len(cov) == 1:
        return jnp.zeros_like(cov), jnp.sqrt(cov)
    order = jnp.argsort(jnp.where(fixed, 0, jnp.where(absent, 1, 2)), stable=True)
    place = jnp.argsort(order)
    root, first = jnp.linalg.cholesky(cov[order[:, None], order]), fixed[order]
    gain = solve_triangular(root, (root * first).T, lower=True, trans=1).T
    back = place[:, None], place
    return gain[back] * fixed, (root * ~first)[back]
