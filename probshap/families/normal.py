"""Conditionals of a multivariate normal distribution, where the conditioning set is traced."""

import math
from dataclasses import dataclass, field, replace
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from probshap.families.base import Query

# Up to this many columns, unrolled sums of products are faster than small matrix products.
_UNROLLED_WIDTH = 8
# Up to this many members, the sweep operator on a batch of matrices is faster than LAPACK on each.
_SWEPT_SIZE = 36


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Affine:
    """A step's members as a linear function of its parents, its fixed members and normal numbers.

    The methods take and return arrays of columns by samples.
    """

    intercept: jax.Array
    slopes: jax.Array
    gain: jax.Array | None
    root: jax.Array | None
    unrolled: bool = field(metadata={"static": True})

    def mean(self, parents: jax.Array, values: jax.Array) -> jax.Array:
        """The conditional mean. Members that are not fixed may have any finite `values`."""
        mean = self.intercept[:, None] + self.inherited(parents)
        return mean if self.gain is None else mean + self._product(self.gain, values)

    def inherited(self, parents: jax.Array) -> jax.Array | float:
        """The parents' contribution to the mean."""
        return self._product(self.slopes, parents) if len(parents) else 0.0

    def noise(self, z: jax.Array) -> jax.Array:
        """The deviations from the mean, for standard normal numbers `z`."""
        assert self.root is not None
        return self._product(self.root, z)

    def without_noise(self) -> "Affine":
        return replace(self, root=None)

    def _product(self, matrix: jax.Array, columns: jax.Array) -> jax.Array:
        if not self.unrolled:
            return matrix @ columns
        return reduce(jnp.add, (matrix[:, k, None] * columns[k] for k in range(len(columns))))


def condition(mean: jax.Array, cov: jax.Array, query: Query) -> Affine:
    """The distribution of a step's columns given its parents and its fixed members."""
    step, gain = query.step, None
    members, parents = np.array(step.columns), np.array(step.parents, dtype=int)
    slopes, root = _regress(cov, members, parents)
    intercept = take(mean, members) - (slopes * take(mean, parents)).sum(axis=1)
    if step.interacts:
        gain, root = _condition(root, query.fixed, query.absent)
        intercept, slopes = intercept - (gain * intercept).sum(axis=1), slopes - gain @ slopes
    # Reordering a confounded component only helps the Sobol points, and a large one costs too much.
    elif 1 < len(members) <= _UNROLLED_WIDTH:
        _, root = _condition(root, query.fixed, query.absent)
    return Affine(intercept, slopes, gain, root, query.width <= _UNROLLED_WIDTH)


def draw_normal(mean: jax.Array, cov: jax.Array, query: Query, u: jax.Array) -> jax.Array:
    """One sample of a step's columns given its parents and its fixed members."""
    affine = condition(mean, cov, query)
    centre = affine.mean(query.parent_values[:, None], query.values[:, None])
    return (centre + affine.noise(standard_normal(u)[:, None]))[:, 0]


@custom_vmap
def standard_normal(u: jax.Array) -> jax.Array:
    """The normal quantile function. The barriers keep it in a separate loop that XLA vectorises."""
    centred = lax.optimization_barrier(2 * u.ravel() - 1)
    return lax.optimization_barrier(math.sqrt(2) * lax.erf_inv(centred)).reshape(u.shape)


standard_normal.def_vmap(lambda _, mapped, u: (standard_normal(u), mapped[0]))


def _regress(
    cov: jax.Array, members: np.ndarray, parents: np.ndarray
) -> tuple[jax.Array, jax.Array]:
    """The slopes of `members` on `parents`, and a Cholesky factor of the residual covariance."""
    columns, split = np.concatenate([parents, members]), len(parents)
    root = _cholesky(take(take(cov, columns).T, columns))
    return _divide(root[split:, :split], root[:split, :split]), root[split:, split:]


def _condition(root: jax.Array, fixed: jax.Array, absent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The slopes of the other members on the fixed ones, and a root of the residual covariance.

    Gaussian elimination gives both if it takes the fixed members first. The absent members come
    next, so that their samples depend only on their own uniform numbers.
    """
    size, cov = len(root), root @ root.T
    rank = jnp.where(fixed, 0, jnp.where(absent, size, 2 * size)) + np.arange(size)
    position = (rank[:, None] > rank).sum(axis=1)
    order = ((position == np.arange(size)[:, None]) * np.arange(size)).sum(axis=1)
    if size > _SWEPT_SIZE:
        root = _cholesky(_permute(cov, order))
        first = jnp.where(np.arange(size) < fixed.sum(), root, 0)
        return _permute(_divide(first, root), position), _permute(root - first, position)

    def sweep(turn: jax.Array, matrix: jax.Array) -> jax.Array:
        k = take(order, turn)
        row, known = take(matrix, k), take(fixed, k)
        pivot = take(row, k)
        multipliers = jnp.where(known | (position > turn), take(matrix.T, k) / pivot, 0)
        pivot_row = row * jnp.where(known, 1 / pivot, lax.rsqrt(pivot))
        # The barrier lets XLA update the matrix in place.
        multipliers, pivot_row, row = lax.optimization_barrier((multipliers, pivot_row, row))
        return jnp.where(
            (position == turn)[:, None], pivot_row, matrix - multipliers[:, None] * row
        )

    swept = lax.fori_loop(0, size, sweep, cov).T
    return jnp.where(fixed, swept, 0), jnp.where(~fixed & (position[:, None] >= position), swept, 0)


def take(array: jax.Array, index: jax.Array | np.ndarray) -> jax.Array:
    """`array[index]`, in the form that compiles fastest."""
    array = jnp.asarray(array)
    if isinstance(index, np.ndarray) and (np.diff(index.ravel()) == 1).all():
        first = index.flat[0] if index.size else 0
        return array[first : first + index.size].reshape(index.shape + array.shape[1:])
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _permute(matrix: jax.Array, order: jax.Array) -> jax.Array:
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
