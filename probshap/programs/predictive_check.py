"""Check that the model of one row samples what numpyro's `Predictive` does."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer import Predictive
from numpyro.primitives import Messenger
from scipy.special import ndtri

from probshap.programs.quantiles import unwrap
from probshap.programs.row_model import ROW, RowModel, dtype_of, expanded
from probshap.programs.site_distribution import (
    Noise,
    SiteDistribution,
    is_custom,
    pick,
    widened,
)

_ROWS, _SAMPLES = 8, 2000
# Two samples of this size from one distribution are further apart once in 100 million times.
_MOST_DISTANCE = 0.1


class Disagreement(NamedTuple):
    """Sites whose distribution differs, and sites whose `icdf` does not match their `sample`."""

    distributions: list[str]
    quantiles: list[str]


def compare_with_predictive(model: RowModel, params: Mapping[str, Any]) -> Disagreement:
    """`Predictive` samples all the call's rows; `model` is then run on some of them, one by one.

    Given the same parents, each site must give its value the same density in both runs. Then the
    two have one joint distribution, and unlike a test on samples this sees a small difference.
    """
    call = model.call
    rows = np.unique(np.linspace(0, call.rows - 1, _ROWS).astype(int))
    rng, key = np.random.default_rng(0), jax.random.key(0)
    driven = (site for site in model.sites.values() if site.has_quantile and site.name != ROW)
    uniforms: dict[str, Any] = {
        site.name: rng.uniform(0.01, 0.99, call.rows * site.size) for site in driven
    }
    noise = {name: Noise(u, ndtri(u), key) for name, u in uniforms.items()}

    def run(params: Mapping[str, Any], noise: dict[str, Noise], key: jax.Array) -> Any:
        values, distributions = _predictive(model, params, noise, key)

        def one(row: jax.Array) -> dict[str, tuple[jax.Array, jax.Array]]:
            pairs = {}

            def visit(name: str, ours: Any) -> jax.Array:
                if name == ROW:
                    return row[None]
                x = pick(values[name], call.axes[name], row)
                if isinstance(ours, SiteDistribution):
                    theirs = SiteDistribution(distributions[name], call.axes[name], row)
                    pairs[name] = _fingerprint(ours, x, key), _fingerprint(theirs, x, key)
                else:
                    pairs[name] = ours.astype(float), x.astype(float)
                return x

            call.run(params, visit, outer=_SameKeys())
            return pairs

        samples = {
            name: _sample_both_ways(SiteDistribution(distributions[name], call.axes[name], 0), key)
            for name, site in model.sites.items()
            if name in distributions and site.has_quantile and is_custom(distributions[name])
        }
        return jax.vmap(one)(jnp.asarray(rows)), samples

    # It runs once, so optimising it would take longer than it could save.
    compiled = jax.jit(run, compiler_options={"xla_backend_optimization_level": 0})
    pairs, samples = jax.device_get(compiled(dict(params), noise, key))
    return Disagreement(
        [name for name in call.axes if name in pairs and not _close(model, name, *pairs[name])],
        [name for name, both in samples.items() if _distance(*both) > _MOST_DISTANCE],
    )


class _SameKeys(Messenger):
    """Gives every call of `numpyro.prng_key` one key, so that two runs can be compared."""

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "prng_key":
            msg["value"] = jax.random.key(0)


class _Unobserved(_SameKeys):
    """Makes `Predictive` draw `sites` anew for all rows, and skip the sites that are not needed.

    Sites that have `noise` are drawn from it, since random number generators are slow to compile.
    """

    def __init__(
        self,
        function: Any,
        sites: Collection[str],
        params: Collection[str],
        noise: Mapping[str, Noise],
    ) -> None:
        self.sites, self.params, self.noise = sites, params, noise
        self.distributions: dict[str, Any] = {}
        super().__init__(function)

    def process_message(self, msg: Any) -> None:
        super().process_message(msg)
        if msg["type"] == "plate":
            msg.update(args=(msg["args"][0], None), value=jnp.arange(msg["args"][0]))
        if msg["type"] != "sample":
            return
        name, distribution = msg["name"], expanded(msg)
        unused = name not in self.params and not isinstance(unwrap(distribution), dist.Delta)
        if name in self.sites:
            self.distributions[name], msg["fn"] = distribution, widened(msg["fn"])
            if msg["is_observed"]:
                msg.update(value=None, is_observed=False)
            if msg["value"] is None and name in self.noise:
                whole = SiteDistribution(distribution, None, 0)
                u, z, key = self.noise[name]
                value = whole.draw(Noise(u[: whole.size], z[: whole.size], key))
                msg["value"] = value.reshape(whole.shape).astype(dtype_of(distribution))
        elif unused and msg["value"] is None:
            msg["value"] = jnp.ones(distribution.shape(), dtype_of(distribution))


def _predictive(
    model: RowModel, params: Mapping[str, Any], noise: Mapping[str, Noise], key: jax.Array
) -> tuple[dict[str, jax.Array], dict[str, Any]]:
    """One sample of the sites, and the distributions that they were drawn from."""
    call = model.call
    names = [name for name in call.axes if name != ROW]
    function = _Unobserved(call.function, names, params, noise)
    draws = {name: value[None] for name, value in params.items()}
    predictive = Predictive(function, draws, num_samples=1, return_sites=names)
    with handlers.block():
        values = {name: value[0] for name, value in predictive(key, **call.kwargs).items()}
    # A substituted value may be a scalar.
    for name, distribution in function.distributions.items():
        values[name] = values[name] + jnp.zeros(distribution.shape(), values[name].dtype)
    return values, function.distributions


def _fingerprint(distribution: SiteDistribution, x: jax.Array, key: jax.Array) -> jax.Array:
    """The log density of `x`, or a sample if there is no density."""
    try:
        return distribution.log_prob(x)
    except NotImplementedError:
        return distribution.sample(key).astype(float)


def _close(model: RowModel, name: str, ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether two runs agree up to rounding, even if the model computes in single precision."""
    computed = model.sites[name].form == "deterministic"
    scale = 1e-3 * np.abs(theirs[np.isfinite(theirs)]).max(initial=0) if computed else 1
    return np.allclose(ours, theirs, rtol=1e-3, atol=1e-3 * scale, equal_nan=True)


def _sample_both_ways(
    distribution: SiteDistribution, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Samples of a site's first element, by its inverse CDF and by its own sampler."""

    def both(u: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        noise = Noise.of(jnp.full(distribution.size, u), key)
        return distribution.draw(noise)[0], distribution.sample(key)[0]

    return jax.vmap(both)((jnp.arange(_SAMPLES) + 0.5) / _SAMPLES, jax.random.split(key, _SAMPLES))


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """The Kolmogorov-Smirnov distance. NaN sorts last, and so counts as a value."""
    both = [np.sort(sample.astype(np.float32)) for sample in (first, second)]
    below = [np.searchsorted(sample, np.concatenate(both), "right") for sample in both]
    return float(np.abs(below[0] - below[1]).max()) / _SAMPLES
