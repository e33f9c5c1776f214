"""Conditionals of a multivariate normal distribution, with the fixed members as a traced mask."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from probshap.families.base import Query

# Up to this many columns, sums of products fuse into one loop, which beats tiny matrix products.
_UNROLLED_WIDTH = 8


def draw_normal(mean: jax.Array, cov: jax.Array, query: Query, u: jax.Array) -> jax.Array:
    """Draw a step's columns given its parents and its fixed members.

    Terms are grouped so that those which all explained rows share are computed once.
    """
    step, product = query.step, _unrolled if query.width <= _UNROLLED_WIDTH else jnp.matmul
    own, parents = np.array(step.columns), np.array(step.parents, dtype=int)
    slopes, root = _regress(cov, own, parents)
    gain = root
    # Sorting a confounded component only suits the Sobol points, which a large one does not repay.
    if len(own) > 1 and not (step.confounded and len(own) > _UNROLLED_WIDTH):
        gain, root = _condition(root, query.fixed, query.absent)
    intercept = _take(mean, own) - (slopes * _take(mean, parents)).sum(axis=1)
    x = intercept + product(root, standard_normal(u))
    shift = product(slopes, query.parent_values) if len(parents) else 0.0
    if step.confounded or len(own) == 1:
        return x + shift
    return (x - product(gain, intercept)) + shift + product(gain, query.values - shift)


def standard_normal(u: jax.Array) -> jax.Array:
    """The normal quantile function, in the form that traces and compiles fastest."""
    return np.sqrt(2).item() * lax.erf_inv(2 * u - 1)


def _unrolled(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    pairs = zip(jnp.unstack(matrix, axis=1), jnp.unstack(vector), strict=True)
    return reduce(lax.add, (lax.mul(*jnp.broadcast_arrays(*pair)) for pair in pairs))


def _regress(cov: jax.Array, own: np.ndarray, parents: np.ndarray) -> tuple[jax.Array, jax.Array]:
    """The slopes of `own` on `parents`, and a root of the covariance that is left."""
    both, split = np.concatenate([parents, own]), len(parents)
    root = _cholesky(_take(_take(cov, both).T, both))
    return _divide(root[split:, :split], root[:split, :split]), root[split:, split:]


def _condition(root: jax.Array, fixed: jax.Array, absent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The slopes of the other members on the fixed ones, and a root of what is left.

    One Cholesky factor holds both, if the fixed members are sorted first. The absent ones come
    next, so that they depend on their own uniform numbers alone.
    """
    size = len(root)
    rank = jnp.where(fixed, 0, jnp.where(absent, size, 2 * size)) + np.arange(size)
    place = (rank[:, None] > rank).sum(axis=1)
    order = ((place == np.arange(size)[:, None]) * np.arange(size)).sum(axis=1)
    root = _cholesky(_permute(root @ root.T, order))
    first = jnp.where(np.arange(size) < fixed.sum(), root, 0)
    return _permute(_divide(first, root), place), _permute(root - first, place)


def _take(array: jax.Array, index: np.ndarray) -> jax.Array:
    return jnp.asarray(array).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _permute(matrix: jax.Array, order: Any) -> jax.Array:
    flat = (order[:, None] * len(order) + order).ravel()
    return _take(matrix.ravel(), flat).reshape(matrix.shape)


def _cholesky(matrix: jax.Array) -> jax.Array:
    if len(matrix) == 1:
        return jnp.sqrt(matrix)
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def _divide(matrix: jax.Array, root: jax.Array) -> jax.Array:
    """`matrix` times the inverse of a lower triangular `root`."""
    if len(root) <= 1:
        return matrix / root if len(root) else matrix
    return lax.linalg.triangular_solve(root, matrix, left_side=False, lower=True)
