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


SHIFT = np.array([0.1, 0.2])


def test_arrays_are_found_in_globals_objects_and_inner_compiled_functions():
    class Layer:
        order = None

        def __call__(self, X):
            return X[:, self.order] + SHIFT

    layer, weights = Layer(), {"w": np.array([1 / 3, 2.0])}
    layer.order = np.array([1, 0])
    inner = jax.jit(lambda X, power: (layer(X) * weights["w"]) ** power, static_argnums=1)
    model, row = jax.jit(lambda X: inner(X, 1).sum(axis=1)), np.array([[1.0, 3.0]])
    model(row)
    result = ps.Explainer(model, np.eye(2), kind="marginal")(row, posterior=False)
    assert result.predictions[0] == pytest.approx(3.1 / 3 + 2.4, abs=1e-12)
    assert model(np.ones((5, 2))).dtype == jnp.float32


def test_an_explainers_program_runs_in_float32_between_its_calls():
    table = np.random.default_rng(0).poisson(20, (200, 2))
    explainer = ps.Explainer(lambda X: X[:, 1], ps.fit(table, "gaussian"), ps.ChainGraph([0, 1]))
    params = explainer.features.plug_in()
    sample = jax.jit(lambda key, params: numpyro.handlers.seed(explainer.program, key)(params))
    assert sample(jax.random.key(0), params)["1"].dtype == jnp.float32
    assert explainer(table[:1], posterior=False).values.sum() == pytest.approx(
        table[0, 1] - table[:, 1].mean(), abs=0.05
    )
    assert jax.vmap(sample, (0, None))(jax.random.split(jax.random.key(0)), params)["1"].shape == (
        2,
    )
