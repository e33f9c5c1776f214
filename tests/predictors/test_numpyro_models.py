"""A numpyro outcome model with its posterior, and no wrapper."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from numpyro.infer import MCMC, NUTS, Predictive
from scipy.special import expit, softmax

import probshap as ps
from probshap.common.checks import ReliabilityWarning

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {"x": RNG.normal(size=40), "g": RNG.integers(3, size=40), "b": RNG.normal(size=40)}
)
DRAWS = {"beta": RNG.normal(size=(3, 3)), "sigma": np.ones(3)}
BETA = DRAWS["beta"][1]


def parameters():
    numpyro.sample("sigma", dist.HalfNormal())
    return numpyro.sample("beta", dist.Normal().expand([3]))


def of_matrix(table, y=None):
    mu = numpyro.deterministic("mu", table @ parameters())
    with numpyro.plate("row", len(table)):
        numpyro.sample("y", dist.LogNormal(mu, 0.5), obs=y)


def of_columns(g, x, y):
    numpyro.sample("y", dist.Bernoulli(logits=parameters()[g] + x), obs=y)


def of_mapping(table, y=None):
    numpyro.sample("y", dist.Categorical(logits=jnp.outer(table["x"], parameters())), obs=y)


def of_frame(table, y=None):
    numpyro.sample("y", dist.Poisson(jnp.exp(table.b.to_numpy() * parameters()[0])), obs=y)


def with_numpy(x, y=None):
    numpyro.sample("y", dist.Normal(np.square(x) * parameters()[0]), obs=y)


@pytest.mark.parametrize(
    ("model", "output", "expected", "label", "compiled"),
    [
        (of_matrix, None, np.exp(X @ BETA + 0.125), "mean of y", True),
        (of_matrix, "mu", X @ BETA, "mu", True),
        (of_columns, None, expit(BETA[X.g] + X.x), "probability", True),
        (of_mapping, 2, softmax(np.outer(X.x, BETA), axis=1)[:, 2], "probability", True),
        (of_frame, None, np.exp(X.b * BETA[0]), "mean of y", False),
        (with_numpy, None, X.x**2 * BETA[0], "mean of y", False),
    ],
)
def test_a_draw_gives_the_outcomes_mean(model, output, expected, label, compiled, wrapped):
    stale = {"mu": np.zeros((3, 7))}  # An MCMC also records the training rows' deterministic sites.
    predictor, rows = wrapped(ps.PredictorDraws(model, DRAWS | stale), X, output=output)
    assert (predictor.label, predictor.draws, bool(predictor.traced)) == (label, 3, compiled)
    np.testing.assert_allclose(predictor.predict(rows.T, 1).ravel(), expected, rtol=1e-5)


def test_a_function_of_parameters_that_runs_a_numpyro_model_stays_a_function(wrapped):
    def function(params, table):
        one = {name: value[None] for name, value in params.items()}
        return Predictive(of_matrix, one)(jax.random.key(0), table.to_numpy())["mu"][0]

    predictor, rows = wrapped(ps.PredictorDraws(function, DRAWS), X)
    np.testing.assert_allclose(predictor.predict(rows.T, 1).ravel(), X @ BETA, atol=1e-5)


def with_param(x, y=None):
    numpyro.sample("y", dist.Normal(numpyro.param("slope", 1.0) * x), obs=y)


def with_arguments(x, groups, size, y):
    parameters()


@pytest.mark.parametrize(
    ("model", "draws", "data", "output", "message"),
    [
        (of_matrix, {"sigma": np.ones(3)}, X, None, "it lacks 'beta', 'y'"),
        (of_matrix, {"sigma": np.ones(3)}, X, "y", "lacks draws of 'beta'"),
        (with_param, DRAWS, X, None, "lacks the fitted value of 'slope'"),
        (with_arguments, DRAWS, X, None, "needs the arguments 'groups', 'size', 'y'"),
        (of_columns, DRAWS, X.astype({"g": str}), None, "'g' holds no numbers"),
    ],
)
def test_what_cannot_be_established_is_an_error(model, draws, data, output, message, wrapped):
    with pytest.raises((TypeError, ValueError), match=message):
        wrapped(ps.PredictorDraws(model, draws), data, output=output)


def test_chains_that_disagree_give_a_caution(wrapped):
    beta = RNG.normal(size=(2, 100, 3)) + np.array([0, 9])[:, None, None]
    posterior = xr.Dataset({"beta": (("chain", "draw", "column"), beta)})
    with pytest.warns(ReliabilityWarning, match="predictor's posterior have not converged"):
        model = ps.PredictorDraws(lambda params, t: t @ params["beta"], posterior)
    assert "R-hat" in wrapped(model, X)[0].cautions[0]


@pytest.mark.long
def test_an_mcmc_alone_gives_the_posterior_of_the_values():
    mcmc = MCMC(NUTS(of_matrix), num_warmup=200, num_samples=200, progress_bar=False)
    mcmc.run(jax.random.key(0), X.to_numpy(), np.exp(X.x + RNG.normal(0, 0.5, 40)).to_numpy())
    explainer = ps.Explainer(mcmc, X, kind="marginal", scale="log")
    result = explainer(X[:1], draws=200, progress=False)
    each = np.asarray(mcmc.get_samples()["beta"]) * (X.iloc[0] - X.mean()).to_numpy()
    assert "predictor" in result.settings["covers"]
    assert (np.abs(result.values[0] - each.mean(axis=0)) < 4 * result.mc_error[0] + 1e-6).all()
    assert result.mc_error.max() < 0.05
