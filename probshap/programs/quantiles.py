"""Quantile functions of numpyro distributions, and the noise that gives an observed value."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import lax
from jax.scipy.special import ndtri
from jax.scipy.stats import norm
from numpyro.distributions import Distribution, transforms

MULTIVARIATE_NORMALS = (dist.MultivariateNormal, dist.LowRankMultivariateNormal)

NO_QUANTILE = (NotImplementedError, ImportError, jax.errors.JAXTypeError)
"""Some inverse CDFs need TensorFlow, and a list of levels needs a total that is not traced."""

_WRAPPERS = (dist.ExpandedDistribution, dist.Independent, dist.MaskedDistribution)
_MOST_LEVELS = 256
_MOST_STEPS, _TOLERANCE = 100, 1e-10
_SMALLEST_TAIL = 1e-15

type _Bracket = tuple[jax.Array, jax.Array, jax.Array]
"""A count that is too low, one that is high enough, and the CDF at the first."""


def unwrap(distribution: Any) -> Any:
    """A distribution without its plates, event dimensions and masks."""
    while isinstance(distribution, _WRAPPERS):
        distribution = distribution.base_dist
    return distribution


def samples_as(core: Distribution, *classes: type[Distribution]) -> bool:
    """Whether it is one of these classes, and not a subclass that replaces their sampler."""
    return any(isinstance(core, cls) and type(core).sample is cls.sample for cls in classes)


def quantile(core: Any, u: jax.Array, z: jax.Array, search: bool = False) -> jax.Array:
    """The value that uniform numbers `u` give. Normal distributions use their normal scores `z`.

    Without an inverse CDF it raises one of `NO_QUANTILE`. With `search` it first tries to invert
    the CDF numerically.
    """
    if _is_transformed(core):
        x = quantile(unwrap(core.base_dist), u, z, search)
        for transform in core.transforms:
            x = transform(x)
        return x
    if samples_as(core, dist.Normal):
        return core.loc + core.scale * z
    if samples_as(core, *MULTIVARIATE_NORMALS):
        return core.loc + (core.scale_tril * z[..., None, :]).sum(axis=-1)
    if samples_as(core, dist.DiscreteUniform):
        return core.low + (u * (core.high - core.low + 1)).astype(int)
    if core.event_shape:
        raise NotImplementedError
    if (listed := _levels(core)) is not None:
        below = jnp.cumsum(listed[1], axis=-1)
        return listed[0][(below[..., :-1] < u[..., None] * below[..., -1:]).sum(axis=-1)]
    if _matches_sampler(core, "icdf"):
        with suppress(*NO_QUANTILE):
            return core.icdf(u)
    if not search:
        raise NotImplementedError
    u = jnp.broadcast_to(u, jnp.broadcast_shapes(u.shape, core.shape()))
    return (_search_counts if core.support.is_discrete else _search_numbers)(core, u)


def noise_given(core: Any, x: jax.Array, u: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The arguments `u` and `z` with which `quantile` gives `x`.

    A discrete value leaves an interval of them, and the uniform numbers `u` pick from it. A value
    that is NaN says nothing, and `u` itself is returned. It raises one of `NO_QUANTILE` if the
    value does not determine such an interval.
    """
    if _is_transformed(core):
        if any(isinstance(transform, transforms.AbsTransform) for transform in core.transforms):
            raise NotImplementedError
        for transform in reversed(core.transforms):
            x = transform.inv(x)
        return noise_given(unwrap(core.base_dist), x, u)
    if samples_as(core, dist.Normal, *MULTIVARIATE_NORMALS):
        z = _standardised(core, x)
        return jnp.broadcast_to(u, z.shape), jnp.where(jnp.isnan(z), ndtri(u), z)
    if core.event_shape:
        raise NotImplementedError
    cdf, known = _cdf(core), jnp.nan_to_num(x)
    rank = cdf(known)
    if core.support.is_discrete:
        below = cdf(known - 1)
        rank = below + u * (rank - below)
    rank = jnp.where(jnp.isnan(x) | jnp.isnan(rank), u, rank)
    rank = jnp.clip(rank, _SMALLEST_TAIL, 1 - _SMALLEST_TAIL)
    return rank, ndtri(rank)


def _standardised(core: Any, x: jax.Array) -> jax.Array:
    if not core.event_shape:
        return (x - core.loc) / core.scale
    solve = jnp.vectorize(
        lambda root, residual: jax.scipy.linalg.solve_triangular(root, residual, lower=True),
        signature="(n,n),(n)->(n)",
    )
    return solve(core.scale_tril, x - core.loc)


def _is_transformed(core: Any) -> bool:
    return samples_as(core, dist.TransformedDistribution) and core.base_dist.shape() == core.shape()


def _matches_sampler(core: Distribution, method: str) -> bool:
    """False if a subclass has replaced `sample`, and left this method as it was."""
    defining = (vars(cls) for cls in type(core).__mro__)
    return method in next(names for names in defining if method in names or "sample" in names)


def _levels(core: Distribution) -> tuple[jax.Array, jax.Array] | None:
    """The values of a distribution that has few, and their probabilities along a last axis."""
    if core.has_enumerate_support and _matches_sampler(core, "log_prob"):
        with suppress(*NO_QUANTILE):
            levels = jnp.asarray(core.enumerate_support(expand=False))
            if len(levels) <= _MOST_LEVELS:
                return levels.ravel(), jnp.moveaxis(jnp.exp(core.log_prob(levels)), 0, -1)
    return None


def _cdf(core: Any) -> Callable[[jax.Array], jax.Array]:
    if samples_as(core, dist.DiscreteUniform):
        return lambda x: jnp.clip((x - core.low + 1) / (core.high - core.low + 1), 0, 1)
    if (listed := _levels(core)) is not None:
        levels, chances = listed
        return lambda x: (chances * (levels <= x[..., None])).sum(axis=-1) / chances.sum(axis=-1)
    has_cdf = _matches_sampler(core, "cdf")
    if has_cdf and not core.support.is_discrete:
        return core.cdf
    if has_cdf:
        least = _least_count(core)
        return lambda x: jnp.where(x < least, 0, core.cdf(jnp.maximum(x, least)))
    if core.support.is_discrete and _matches_sampler(core, "log_prob"):
        return lambda x: _summed_probabilities(core, x)
    raise NotImplementedError


def _least_count(core: Any) -> Any:
    if not hasattr(core.support, "lower_bound"):
        raise NotImplementedError
    return core.support.lower_bound


def _summed_probabilities(core: Any, x: jax.Array) -> jax.Array:
    """The CDF of a count that has no formula for it."""
    zeros = jnp.zeros(jnp.broadcast_shapes(x.shape, core.shape()))

    def add(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        count, total = state
        chance = jnp.exp(core.log_prob(count.astype(int)))
        return count + 1, total + jnp.where((count <= x) & core.support(count), chance, 0)

    start = zeros + _least_count(core), zeros
    return lax.while_loop(lambda state: (state[0] <= x).any(), add, start)[1]


def _search_counts(core: Any, u: jax.Array) -> jax.Array:
    """The least count whose CDF reaches `u`: double an upper bound, and then bisect."""
    cdf = _cdf(core)

    def step(state: _Bracket) -> _Bracket:
        low, high, at_low = state
        middle = jnp.where(jnp.isinf(high), low + jnp.abs(low) + 2, jnp.ceil((low + high) / 2))
        rank = cdf(middle)
        # Rounding can keep the CDF below `u` for ever, so a level upper tail ends the doubling.
        level = jnp.isinf(high) & (rank > 1 - 1e-5) & (rank <= at_low)
        short = (rank < u) & ~level
        return (
            jnp.where(short, middle, low),
            jnp.where(short, high, middle),
            jnp.where(short, rank, at_low),
        )

    start = 0 * u + _least_count(core) - 1, jnp.full_like(u, jnp.inf), 0 * u
    return lax.while_loop(lambda state: (state[1] - state[0] > 1).any(), step, start)[1]


def _search_numbers(core: Any, u: jax.Array) -> jax.Array:
    """Newton's method on normal scores and an unconstrained scale, kept inside a bracket."""
    cdf, transform, target = _cdf(core), transforms.biject_to(core.support), ndtri(u)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        t, low, high, _, count = state
        x = transform(t)
        score = ndtri(cdf(x))
        short = score < target
        low, high = jnp.where(short, t, low), jnp.where(short, high, t)
        log_slope = core.log_prob(x) + transform.log_abs_det_jacobian(t, x) - norm.logpdf(score)
        newton = t + (target - score) * jnp.exp(-log_slope)
        outward = t + jnp.where(short, 1, -1) * (1 + jnp.abs(t))
        plain = jnp.where(jnp.isfinite(low + high), (low + high) / 2, outward)
        reach = jnp.isfinite(newton) & (jnp.abs(newton - t) <= 8 * (1 + jnp.abs(t)))
        following = jnp.where(reach & (low <= newton) & (newton <= high), newton, plain)
        moving = (jnp.abs(following - t) > _TOLERANCE * (1 + jnp.abs(t))).any()
        return following, low, high, moving, count + 1

    start = 0 * u
    with suppress(NotImplementedError):
        start += jnp.nan_to_num(transform.inv(core.mean), posinf=0, neginf=0)
    state = start, start - jnp.inf, start + jnp.inf, jnp.array(True), 0
    found = lax.while_loop(lambda state: state[3] & (state[4] < _MOST_STEPS), step, state)[0]
    return transform(found)
