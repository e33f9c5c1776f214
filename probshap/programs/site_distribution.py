"""The distribution of one row at a site of a user's model, with values as flat arrays."""

from contextlib import suppress
from math import prod
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import multivariate_normal
from numpyro.distributions import constraints, transforms

from probshap.families import Query, Step
from probshap.families.normal import draw_normal, standard_normal
from probshap.programs.quantiles import (
    MULTIVARIATE_NORMALS,
    NO_QUANTILE,
    noise_given,
    quantile,
    samples_as,
    unwrap,
)

type Form = Literal["deterministic", "independent", "normal", "joint"]


def support_of(distribution: Any) -> Any:
    """The support of one element, or of one event if that ties its elements together."""
    support = unwrap(distribution).support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return constraints.real if support is None else support


def one_row(shape: tuple[int, ...], axis: int | None) -> tuple[int, ...]:
    return tuple(1 if i == axis else size for i, size in enumerate(shape))


def pick(array: Any, axis: int | None, row: Any) -> jax.Array:
    """One row of an array that may still hold all of them, flattened."""
    array = jnp.asarray(array)
    if axis is not None and array.shape[axis] > 1:
        array = jax.lax.dynamic_index_in_dim(array, row, axis)
    return array.ravel()


class Noise(NamedTuple):
    """Uniform numbers, their normal scores, and a key for sites that have no inverse CDF."""

    u: jax.Array
    z: jax.Array
    key: jax.Array

    @classmethod
    def of(cls, u: jax.Array, key: jax.Array) -> "Noise":
        # Without the barrier, XLA compiles a copy of the quantile function into each of its users.
        return cls(u, jax.lax.optimization_barrier(standard_normal(u)), key)

    def part(self, span: slice, number: int) -> "Noise":
        return Noise(self.u[span], self.z[span], jax.random.fold_in(self.key, number))


class SiteDistribution:
    """A site's distribution given its parents. `axis` is the batch axis of rows, if it has one."""

    def __init__(self, distribution: Any, axis: int | None, row: Any) -> None:
        self.whole, self.core, self.axis, self.row = distribution, unwrap(distribution), axis, row
        self.shape = one_row(distribution.shape(), axis)
        self.size, self.support = prod(self.shape), support_of(distribution)

    @property
    def form(self) -> Form:
        """How the elements depend on each other, given the parents."""
        if not self.core.event_shape:
            return "independent"
        single = self.size == prod(self.core.event_shape)
        return "normal" if single and samples_as(self.core, *MULTIVARIATE_NORMALS) else "joint"

    def has_quantile(self) -> bool:
        try:
            quantile(self.core, jnp.full(self.shape, 0.5), jnp.zeros(self.shape))
        except NO_QUANTILE:
            return False
        return True

    def reads(self, x: jax.Array) -> Any:
        """Arrays that together depend on all the inputs of this distribution."""
        arrays = [leaf for leaf in jax.tree.leaves(self.core) if isinstance(leaf, jax.Array)]
        with suppress(NotImplementedError):
            arrays.append(self.log_prob(x))
            if not is_custom(self.core):
                return arrays
        with suppress(NotImplementedError):
            arrays.append(self.sample(jax.random.key(0)))
        return arrays

    def sample(self, key: jax.Array) -> jax.Array:
        """A sample by the distribution's own sampler."""
        return self._pick(widened(self.whole).sample(key))

    def draw(self, noise: Noise) -> jax.Array:
        """A sample from uniform numbers, or from the key if there are none."""
        if not noise.u.size:
            return self.sample(noise.key)
        u, z = noise.u.reshape(self.shape), noise.z.reshape(self.shape)
        return self._pick(quantile(self.core, u, z))

    def counterfactual(self, factual: "SiteDistribution", x: jax.Array, u: jax.Array) -> jax.Array:
        """The value that has the same noise as `x` has under `factual`.

        The uniform numbers `u` draw the part of the noise that a discrete value leaves open.
        """
        noise = noise_given(factual.core, x.reshape(self.shape), u.reshape(self.shape))
        return self._pick(quantile(self.core, *noise, search=True))

    def draw_given(self, noise: Noise, x: jax.Array, on: jax.Array) -> jax.Array:
        """As `draw`, given the elements that are `on`. A joint form ignores them."""
        if self.form != "normal":
            return self.draw(noise)
        query = Query(Step(tuple(range(len(x)))), x[:0], jnp.where(on, x, 0), on, len(x), ~on)
        return draw_normal(*self._moments(), query, noise.u)

    def draw_clamped(self, noise: Noise, x: jax.Array, on: jax.Array) -> jax.Array:
        """A sample under the intervention that the distribution itself defines."""
        event = self.core.event_shape
        clamped = self.core.clamp(x.reshape(event), on.reshape(event))
        return self._pick(jnp.broadcast_to(clamped.sample(noise.key), self.whole.shape()))

    def log_prob(self, x: jax.Array) -> jax.Array:
        return self._log_terms(x).sum()

    def log_evidence(self, x: jax.Array, on: jax.Array) -> jax.Array:
        """The density of the elements that are `on`. A joint form can only give that of all."""
        if self.form == "independent":
            return jnp.where(on, self._log_terms(x), 0).sum()
        if self.form == "joint":
            return jnp.where(on.any(), self.log_prob(x), 0)
        mean, cov = self._moments()
        cov = jnp.where(on & on[:, None], cov, jnp.eye(len(x)))
        return jnp.asarray(multivariate_normal.logpdf(jnp.where(on, x, mean), mean, cov))

    @property
    def free_shape(self) -> tuple[int, ...]:
        """The shape of a continuous value on the unconstrained scale."""
        return tuple(transforms.biject_to(self.support).inverse_shape(self.shape))

    def constrain(self, z: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A value, and log Jacobians: one for each element if the support is a box."""
        transform, z = transforms.biject_to(self.support), z.reshape(self.free_shape)
        x = transform(z)
        return self._pick(x), self._pick(transform.log_abs_det_jacobian(z, x))

    def unconstrain(self, x: jax.Array) -> jax.Array:
        return self._pick(transforms.biject_to(self.support).inv(x.reshape(self.shape)))

    def _log_terms(self, x: jax.Array) -> jax.Array:
        value = x.reshape(self.shape)
        inside = self.support(value)
        extra = len(self.core.event_shape) - self.support.event_dim
        inside = jnp.all(inside, axis=tuple(range(-extra, 0)))
        return self._pick(jnp.where(inside, self.core.log_prob(value), -jnp.inf))

    def _moments(self) -> tuple[jax.Array, jax.Array]:
        shape, size = self.whole.shape(), self.size
        mean = self._pick(jnp.broadcast_to(self.core.loc, shape))
        cov = self._pick(jnp.broadcast_to(self.core.covariance_matrix, (*shape, size)))
        return mean, cov.reshape(size, size)

    def _pick(self, array: Any) -> jax.Array:
        return pick(array, self.axis, self.row)


def is_custom(distribution: Any) -> bool:
    """Whether a distribution's class is defined outside numpyro."""
    return not type(unwrap(distribution)).__module__.startswith("numpyro.")


def widened(distribution: Any) -> Any:
    """The distribution with 64-bit counts, which numpyro's binomial sampler needs in float64."""

    def widen(leaf: Any) -> Any:
        if not jnp.issubdtype(jnp.result_type(leaf), jnp.integer):
            return leaf
        return leaf.astype(int) if isinstance(leaf, jax.core.Tracer) else np.asarray(leaf, int)

    counts = hasattr(unwrap(distribution), "total_count") and not is_custom(distribution)
    return jax.tree.map(widen, distribution) if counts else distribution
