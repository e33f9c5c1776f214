import arviz as az
import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer import MCMC, NUTS

import probshap as ps
from tests.truth import random_normal


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return rng.multivariate_normal(*random_normal(rng, 2), 15)


@pytest.mark.long
def test_nuts_on_the_same_model_agrees_with_the_conjugate_posterior(table):
    features = ps.fit(table, "gaussian")
    mcmc = MCMC(NUTS(features.model), num_warmup=400, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0), (table - features.centre) / features.spread)
    exact = features.draws(200_000, seed=0)
    for name, statistic in [("mean", np.array), ("mean", np.square), ("cov", np.array)]:
        chain = statistic(np.asarray(mcmc.get_samples()[name], dtype=float))
        error = az.mcse(az.from_dict({"posterior": {"x": chain[None]}}))["x"].to_numpy()
        truth = statistic(exact[name]).mean(axis=0)
        assert error.max() < 0.02
        np.testing.assert_array_less(np.abs(chain.mean(axis=0) - truth), 5 * error)


def test_the_plug_in_is_the_sample_covariance(table):
    features = ps.fit(table, "gaussian")
    cov = features.plug_in()["cov"] * np.outer(features.spread, features.spread)
    np.testing.assert_allclose(cov, np.cov(table.T), rtol=1e-3)


def test_early_draws_do_not_depend_on_how_many_follow(table):
    features = ps.fit(table, "gaussian")
    few, many = features.draws(3, seed=1), features.draws(9, seed=1)
    for name in few:
        np.testing.assert_allclose(few[name], many[name][:3])


def test_integer_columns_stay_integers():
    train = pd.DataFrame({"count": np.random.default_rng(0).poisson(1, 50).astype(np.uint8)})
    assert ps.fit(train, "gaussian").typical_rows(500).min() == 0


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.random.default_rng(0).normal(size=(8, 10)), "8 rows cannot show how 10 columns"),
        (pd.DataFrame({"town": list("xyxyxy")}), "'town', which is categorical.*default family"),
        (pd.DataFrame({"age": [1, 2, 3, 4, np.nan]}), "'age', which has missing cells"),
    ],
)
def test_unsuitable_tables_are_refused(table, message):
    with pytest.raises(ValueError, match=message):
        ps.fit(table, "gaussian")


@pytest.mark.parametrize(
    ("mean", "cov", "message"),
    [
        ([0, 0], [[1, 2], [2, 1]], "positive semi-definite"),
        ([0, 0, 0], np.eye(2), "shapes"),
        (
            pd.Series({"a": 0, "b": 0}),
            pd.DataFrame(np.eye(2), ["a", "c"], ["a", "c"]),
            "same names",
        ),
    ],
)
def test_impossible_parameters_are_refused(mean, cov, message):
    with pytest.raises(ValueError, match=message):
        ps.Gaussian(mean, cov)
