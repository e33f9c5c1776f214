import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer import Predictive
from numpyro.infer.util import log_density

import probshap as ps
from models.generative import simultaneous_equations

KEY = jax.random.key(0)


def model(observed=None):
    with numpyro.plate("rows", 3):
        a = numpyro.sample("a", dist.Normal(), obs=observed)
        twice = numpyro.deterministic("twice", 2 * a)
        b = numpyro.sample("b", dist.Normal(twice, 1e-3))
    x = numpyro.sample("x", dist.Normal(jnp.zeros(2)).to_event(1))
    numpyro.deterministic("total", x.sum() + 0 * b[0])


def values_of(program, **kwargs):
    trace = handlers.trace(handlers.seed(program, 0)).get_trace(**kwargs)
    return {name: np.asarray(site["value"]) for name, site in trace.items()}


@pytest.mark.parametrize("observed", [None, jnp.ones(3)])
def test_a_set_value_fills_the_plate_and_reaches_the_children(observed):
    values = values_of(ps.do(model, {"a": 5.0}), observed=observed)
    np.testing.assert_array_equal(values["a"], [5, 5, 5])
    np.testing.assert_allclose(values["b"], 10, atol=0.01)


def test_setting_a_deterministic_site_moves_its_children_and_not_its_parents():
    values = values_of(ps.do(model, {"twice": 7.0}))
    np.testing.assert_allclose(values["b"], 7, atol=0.01)
    np.testing.assert_array_equal(values["a"], values_of(model)["a"])


def test_part_of_a_vector_site_can_be_set():
    natural = values_of(model)["x"]
    values = values_of(ps.do(model, {"x": jnp.array([4.0, 9.0])}, {"x": jnp.array([True, False])}))
    np.testing.assert_array_equal(values["x"], [4, natural[1]])
    assert values["total"] == pytest.approx(4 + natural[1])


def test_other_sites_keep_their_random_numbers():
    np.testing.assert_array_equal(values_of(ps.do(model, {"a": 1.0}))["x"], values_of(model)["x"])


def test_one_trace_serves_every_mask():
    traces = []

    @jax.jit
    def run(where):
        traces.append(where)
        program = handlers.seed(ps.do(model, {"a": 5.0, "b": -1.0}, where), 0)
        return handlers.trace(program).get_trace()["b"]["value"]

    np.testing.assert_allclose(run(jnp.array([True, False])), 10, atol=0.01)
    np.testing.assert_array_equal(run(jnp.array([False, True])), -1)
    np.testing.assert_allclose(run(jnp.array([False, False])), values_of(model)["b"], atol=1e-5)
    assert len(traces) == 1


def test_a_set_site_is_no_evidence_about_its_parents():
    def pair():
        numpyro.sample("b", dist.Normal(numpyro.sample("a", dist.Normal())), obs=3.0)

    density, _ = log_density(ps.do(pair, {"b": 1.0}), (), {}, {"a": 0.5})
    assert density == pytest.approx(dist.Normal().log_prob(0.5))


def test_a_distribution_that_clamps_decides_how_its_other_elements_respond():
    program = ps.do(
        simultaneous_equations, {"x": jnp.array([2.0, 0])}, {"x": jnp.array([True, False])}
    )
    x = Predictive(program, num_samples=2500)(KEY)["x"]
    assert (x[:, 0] == 2).all()
    assert x[:, 1].mean() == pytest.approx(1, abs=5 / 50)


def test_the_program_of_a_fitted_family_conditions_interacting_members():
    features = ps.Gaussian([0, 0], [[1, 0.8], [0.8, 1]])
    explainer = ps.Explainer(lambda X: X[:, 1], features, ps.ChainGraph([[0, 1]], False))
    samples = Predictive(ps.do(explainer.program, {0: 2.0}), num_samples=900)(KEY)
    assert (samples["0"] == 2).all()
    assert samples["1"].mean() == pytest.approx(1.6, abs=5 * 0.6 / 30)


@pytest.mark.parametrize(
    ("values", "where", "error", "message"),
    [
        ({"twise": 1.0}, None, ValueError, "'twise'.*Did you mean 'twice'"),
        ({"a": 1.0}, {"b": True}, ValueError, "`where` names 'b'"),
        ({"a": 1.0}, [True, False], ValueError, "2 switches for 1"),
        (["a"], None, TypeError, "`values` must map"),
    ],
)
def test_mistakes_are_named(values, where, error, message):
    with pytest.raises(error, match=message):
        values_of(ps.do(model, values, where))
