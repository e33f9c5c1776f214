"""Users trace their models in float32, before and after we trace them in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probshap as ps
from tests.truth import assert_within_error


@pytest.mark.parametrize("used_first", [False, True])
def test_a_jax_predictor_may_close_over_numpy_arrays(used_first):
    weights, order, row = np.array([1 / 3, 2.0]), np.array([1, 0]), np.array([[1.0, 3.0]])
    model = jax.jit(lambda X: (X[:, order] * weights).sum(axis=1))
    if used_first:
        model(row)
    explainer = ps.Explainer(model, ps.Gaussian([0, 0], np.eye(2)), kind="marginal")
    result = explainer(row, posterior=False)
    assert_within_error(result, [[2, 1]], 0.02)
    assert result.predictions[0] == pytest.approx(3, abs=1e-12)
    assert model(np.ones((5, 2))).dtype == jnp.float32


def test_a_program_may_reuse_the_arrays_that_it_was_fitted_with():
    group, offset = np.array([0, 1, 1]), np.full(3, 0.1)

    def model(group):
        means = numpyro.sample("means", dist.Normal().expand([2]).to_event())
        with numpyro.plate("rows", 3):
            return numpyro.sample("x", dist.Normal(means[group] + offset))

    fitted = jax.jit(lambda key: numpyro.handlers.seed(model, key)(group))
    fitted(jax.random.key(0))
    draws = {"means": np.tile([0.0, 3.0], (4, 1))}
    program = ps.Program(model, draws, features=["x"], kwargs={"group": group})
    result = ps.Explainer(lambda X: X["x"], program, kind="do")({"x": 5.0}, posterior=False)
    assert_within_error(result, [[2.9]], 0.1)
