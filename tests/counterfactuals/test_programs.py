"""References and counterfactuals of users' programs, against brute force over their noise."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import probshap as ps
from probshap.common.precision import float64
from probshap.programs.quantiles import noise_given, quantile
from tests.truth import assert_within_error, brute_force

NAMES = ["age", "smokes", "job", "pressure", "risk"]


def clinic():
    """A hidden type links smoking to pressure."""
    kind = numpyro.sample("kind", dist.Bernoulli(0.4))
    age = numpyro.sample("age", dist.Normal())
    smokes = numpyro.sample("smokes", dist.Bernoulli(logits=age + 2 * kind - 1))
    job = numpyro.sample("job", dist.Categorical(logits=jnp.array([0, age, 2 * smokes - 1])))
    spread = 0.5 + 0.3 * smokes
    pressure = numpyro.sample("pressure", dist.LogNormal(jnp.sin(age) + kind + job / 4, spread))
    numpyro.deterministic("risk", pressure * (1 + smokes))


def simulate(noise, settings):
    """The clinic's equations on uniform noise, with the normal scores of the two numbers."""
    kind, x = noise["kind"] > 0.6, {}

    def put(name, value):
        x[name] = np.broadcast_to(settings.get(name, value), kind.shape)

    put("age", noise["age"])
    put("smokes", 1.0 * (noise["smokes"] > special.expit(1 - x["age"] - 2 * kind)))
    chances = special.softmax([0 * x["age"], x["age"], 2 * x["smokes"] - 1], axis=0)
    put("job", (chances.cumsum(axis=0)[:2] < noise["job"]).sum(axis=0))
    x["location"], x["spread"] = np.sin(x["age"]) + kind + x["job"] / 4, 0.5 + 0.3 * x["smokes"]
    put("pressure", np.exp(x["location"] + x["spread"] * noise["pressure"]))
    put("risk", x["pressure"] * (1 + x["smokes"]))
    return x


def noise_of(row):
    """Rejection on the discrete columns, and weights for the density of pressure."""
    u = stats.qmc.Sobol(3, rng=0).random(2**17).T
    noise = {"kind": u[0], "smokes": u[1], "job": u[2], "age": row["age"], "pressure": 0}
    x = simulate(noise, {})
    noise["pressure"] = (np.log(row["pressure"]) - x["location"]) / x["spread"]
    matches = (x["smokes"] == row["smokes"]) & (x["job"] == row["job"])
    return noise, matches * stats.norm.pdf(noise["pressure"])


def model(X):
    return np.log(X["risk"]) * X["age"] + (X["job"] == 2) * np.sqrt(X["pressure"]) + X["smokes"]


def expected(row, settings):
    noise, weights = noise_of(row)
    return np.average(model(simulate(noise, settings)), weights=weights)


PEOPLE = pd.DataFrame(
    [(0.5, 1, 2, 3.0, 6.0), (-1.0, 0, 0, 0.7, 0.7), (1.2, 0, 1, 5.0, 5.0)], columns=NAMES
)


@pytest.fixture(scope="module")
def program():
    return ps.Program(clinic, features=NAMES)


@pytest.mark.long
def test_counterfactuals_with_categories_and_a_hidden_cause(program):
    explainer = ps.Explainer(model, program, kind="do")
    result = explainer.counterfactual(PEOPLE, {"age": 0.0})
    truth = [expected(row, {"age": 0.0}) for _, row in PEOPLE.iterrows()]
    assert_within_error(result, truth, 0.02)
    quits = explainer.counterfactual(PEOPLE, {"smokes": 0})
    pd.testing.assert_frame_equal(quits.table[1:], PEOPLE[1:], check_exact=True)
    assert quits.table["age"][0] == 0.5
    np.testing.assert_allclose(quits.values[0], expected(PEOPLE.iloc[0], {"smokes": 0}), atol=0.02)


@pytest.mark.long
def test_values_against_a_group_with_categories_and_a_hidden_cause(program):
    row, reference = PEOPLE.iloc[0], PEOPLE[1:]
    result = ps.Explainer(model, program, kind="do", reference=reference)(PEOPLE[:1])
    known = {}

    def value(present):
        if present not in known:
            settings = {NAMES[j]: row.iloc[j] for j in present}
            known[present] = np.mean([expected(r, settings) for _, r in reference.iterrows()])
        return known[present]

    assert_within_error(result, brute_force(value, 5), 0.01)
    np.testing.assert_allclose(result.base_values, model(reference).mean())


@pytest.mark.long
def test_a_continuous_hidden_cause_is_inferred_from_the_row():
    def sensitive():
        sensitivity = numpyro.sample("sensitivity", dist.Normal())
        dose = numpyro.sample("dose", dist.Normal())
        numpyro.sample("response", dist.Normal(sensitivity * dose))

    program = ps.Program(sensitive, features=["dose", "response"])
    explainer = ps.Explainer(lambda X: X["response"], program, kind="do")
    result = explainer.counterfactual({"dose": 1.0, "response": 2.0}, {"dose": 3.0})
    # Given the row, the sensitivity's mean is 1.
    assert_within_error(result, 2 + (3 - 1) * 1, 0.05)


@pytest.mark.long
def test_a_posterior_and_the_causal_kind():
    def chain():
        slope = numpyro.sample("slope", dist.Normal())
        with numpyro.plate("row", 10):
            cause = numpyro.sample("cause", dist.Normal())
            numpyro.sample("effect", dist.Laplace(slope * cause, 0.5))

    slopes = np.linspace(0.5, 1.5, 100)
    program = ps.Program(chain, {"slope": slopes}, features=["cause", "effect"])
    row, graph = {"cause": 1.0, "effect": 3.0}, ps.ChainGraph([["cause"], ["effect"]])
    explainer = ps.Explainer(lambda X: X["effect"], program, graph)
    result = explainer.counterfactual(row, {"cause": 2.0})
    np.testing.assert_allclose(np.sort(result.draws.to_numpy().ravel()), 3 + slopes, atol=1e-6)
    assert_within_error(explainer.counterfactual(row, {"cause": 2.0}, posterior=False), 4, 0.01)


U = np.linspace(0.001, 0.999, 40)


@pytest.mark.long
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda: dist.Gamma(0.3, 50.0), stats.gamma(0.3, scale=0.02)),
        (lambda: dist.InverseGamma(3.0, 2.0), stats.invgamma(3, scale=2)),
        (lambda: dist.Beta(0.5, 8.0), stats.beta(0.5, 8)),
        (lambda: dist.StudentT(1.0, 1e4, 0.01), stats.t(1, 1e4, 0.01)),
        (lambda: dist.Poisson(300.0), stats.poisson(300)),
        (lambda: dist.Binomial(1000, 0.02), stats.binom(1000, 0.02)),
        (lambda: dist.Geometric(0.2), stats.geom(0.2, loc=-1)),
        (lambda: dist.DiscreteUniform(2, 9), stats.randint(2, 10)),
    ],
)
def test_noise_and_quantiles_invert_each_other(ours, theirs):
    with float64():
        core, x = ours(), jnp.asarray(theirs.ppf(U), float)
        u, z = noise_given(core, x, jnp.asarray(U[::-1].copy()))
        np.testing.assert_allclose(quantile(core, u, z, search=True), x, rtol=1e-7)
        found = quantile(core, jnp.asarray(U), jnp.zeros(len(U)), search=True)
    np.testing.assert_allclose(np.sort(found), x, rtol=1e-7)
