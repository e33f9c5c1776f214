"""Conditionals of a multivariate normal distribution, with the fixed members as a traced mask."""

import math
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from probshap.families.base import Query

# Up to this many columns, sums of products fuse into one loop, which beats tiny matrix products.
_UNROLLED_WIDTH = 8
# Up to this many members, one loop over a batch of matrices beats a call of LAPACK for each.
_SWEPT_SIZE = 36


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
    intercept = take(mean, own) - (slopes * take(mean, parents)).sum(axis=1)
    x = intercept + product(root, standard_normal(u))
    shift = product(slopes, query.parent_values) if len(parents) else 0.0
    if step.confounded or len(own) == 1:
        return x + shift
    return (x - product(gain, intercept)) + shift + product(gain, query.values - shift)


@jax.custom_jvp
def standard_normal(u: jax.Array) -> jax.Array:
    """The normal quantile function."""
    return _quantiles(u)


standard_normal.defjvps(lambda du, z, _: du * math.sqrt(2 * math.pi) * jnp.exp(z * z / 2))


@custom_vmap
def _quantiles(u: jax.Array) -> jax.Array:
    """XLA vectorises this well only as one flat loop of its own, however it is mapped."""
    centred = lax.optimization_barrier(2 * u.ravel() - 1)
    return lax.optimization_barrier(math.sqrt(2) * lax.erf_inv(centred)).reshape(u.shape)


_quantiles.def_vmap(lambda _, mapped, u: (_quantiles(u), mapped[0]))


def _unrolled(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    pairs = zip(jnp.unstack(matrix, axis=1), jnp.unstack(vector), strict=True)
    return reduce(lax.add, (lax.mul(*jnp.broadcast_arrays(*pair)) for pair in pairs))


def _regress(cov: jax.Array, own: np.ndarray, parents: np.ndarray) -> tuple[jax.Array, jax.Array]:
    """The slopes of `own` on `parents`, and a root of the covariance that is left."""
    both, split = np.concatenate([parents, own]), len(parents)
    root = _cholesky(take(take(cov, both).T, both))
    return _divide(root[split:, :split], root[:split, :split]), root[split:, split:]


def _condition(root: jax.Array, fixed: jax.Array, absent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The slopes of the other members on the fixed ones, and a root of what is left.

    Elimination gives both, if it takes the fixed members first. The absent ones come next, so
    that they depend on their own uniform numbers alone.
    """
    size, cov = len(root), root @ root.T
    rank = jnp.where(fixed, 0, jnp.where(absent, size, 2 * size)) + np.arange(size)
    place = (rank[:, None] > rank).sum(axis=1)
    order = ((place == np.arange(size)[:, None]) * np.arange(size)).sum(axis=1)
    if size > _SWEPT_SIZE:
        root = _cholesky(_permute(cov, order))
        first = jnp.where(np.arange(size) < fixed.sum(), root, 0)
        return _permute(_divide(first, root), place), _permute(root - first, place)

    def sweep(turn: jax.Array, matrix: jax.Array) -> jax.Array:
        k = take(order, turn)
        row, known = take(matrix, k), take(fixed, k)
        pivot = take(row, k)
        share = jnp.where(known | (place > turn), take(matrix.T, k) / pivot, 0)
        own = row * jnp.where(known, 1 / pivot, lax.rsqrt(pivot))
        share, own, row = lax.optimization_barrier((share, own, row))  # The rest is then in place.
        return jnp.where((place == turn)[:, None], own, matrix - share[:, None] * row)

    both = lax.fori_loop(0, size, sweep, cov).T
    return jnp.where(fixed, both, 0), jnp.where(~fixed & (place[:, None] >= place), both, 0)


def take(array: jax.Array, index: Any) -> jax.Array:
    """`array[index]`, in the form that compiles to the least."""
    array = jnp.asarray(array)
    if isinstance(index, np.ndarray) and (np.diff(index.ravel()) == 1).all():
        first = index.flat[0] if index.size else 0
        return array[first : first + index.size].reshape(index.shape + array.shape[1:])
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _permute(matrix: jax.Array, order: Any) -> jax.Array:
    flat = (order[:, None] * len(order) + order).ravel()
    return take(matrix.ravel(), flat).reshape(matrix.shape)


def _cholesky(matrix: jax.Array) -> jax.Array:
    if len(matrix) == 1:
        return jnp.sqrt(matrix)
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def _divide(matrix: jax.Array, root: jax.Array) -> jax.Array:
    """`matrix` times the inverse of a lower triangular `root`."""
    if len(root) <= 1:
        return matrix / root if len(root) else matrix
    return lax.linalg.triangular_solve(root, matrix, left_side=False, lower=True)
