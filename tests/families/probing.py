"""Ask a feature model for conditional samples directly, which is cheaper than an explainer."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import qmc

from probshap.families import Query, Step, Stream


def conditional(features, size=4096):
    """A function from given cells (a dict) and a posterior draw to a table of samples."""
    schema = features.schema
    step = Step(tuple(range(len(schema))))
    u = qmc.Sobol(features.uniforms(step), rng=0).random(size)

    @jax.jit
    def draw(params, values, fixed, u):
        query = Query(step, jnp.zeros(0), values, fixed, len(schema), ~fixed)
        one = lambda u: features.draw(params, query, Stream(u, jax.random.key(0)))  # noqa: E731
        return jnp.where(fixed, values, jax.vmap(one)(u))

    def sample(given, params=None):
        values, fixed = np.zeros(len(schema)), np.zeros(len(schema), bool)
        for name, value in given.items():
            j = schema.position[name]
            levels = schema.columns[j].levels
            values[j], fixed[j] = levels.index(value) if value in levels else value, True
        with jax.enable_x64(True):
            samples = draw(features.plug_in() if params is None else params, values, fixed, u)
            return schema.frame(np.asarray(samples).T)

    return sample


def each_draw(features, count):
    draws = features.draws(count, 0)
    return [jax.tree.map(lambda leaf: leaf[i], draws) for i in range(count)]  # noqa: B023


def assert_within_posterior(result, truth, margin):
    """Within four posterior standard deviations, which are themselves below `margin`."""
    error = np.hypot(result.draws.std("draw").to_numpy(), result.mc_error)
    assert error.max() < margin
    np.testing.assert_array_less(np.abs(result.values - truth), 4 * error)
