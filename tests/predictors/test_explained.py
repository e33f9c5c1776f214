"""Predictors of every sort, through the explainer."""

import jax
import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from scipy.special import logit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import probshap as ps
from probshap.common.checks import ReliabilityWarning
from probshap.predictors import PredictorDraws

X = pd.DataFrame(np.random.default_rng(0).normal(size=(64, 3)), columns=["c", "a", "b"])
BETA = np.array([1.0, -2.0, 0.5])
LINEAR = ((X - X.mean()) * BETA).to_numpy()
WORDS = np.array(["low", "mid", "high"])[np.digitize(X @ BETA, [-1, 1])]


def marginal(model, data, rows, **options):
    explainer = ps.Explainer(model, data, kind="marginal", **options)
    return explainer(rows, posterior=False, progress=False)


@pytest.mark.parametrize(
    "model",
    [
        lambda t: t @ BETA,
        lambda t: (t @ BETA).tolist(),
        lambda t: t.to_numpy() @ BETA[:, None],
        jax.jit(lambda t: t @ BETA),
        LinearRegression().fit(X[["a", "b", "c"]], X @ BETA),
    ],
)
def test_any_form_of_a_linear_model_has_the_same_values(model):
    np.testing.assert_allclose(marginal(model, X, X[:4]).values, LINEAR[:4], atol=1e-9)


def test_values_for_class_probabilities_cancel_over_classes():
    model = LogisticRegression().fit(X, WORDS)
    every, one = marginal(model, X, X[:4]), marginal(model, X, X[:4], output="low")
    assert every.values.shape == (4, 3, 3)
    np.testing.assert_allclose(every.values.sum(axis=2), 0, atol=1e-12)
    np.testing.assert_allclose(one.values, every.values[:, :, 1], atol=1e-12)
    assert "low" in repr(one)
    assert "probability" in repr(one)


def test_log_odds_come_before_averaging_and_a_link_after():
    model = LogisticRegression().fit(X, WORDS == "high")
    before, after = (
        marginal(model, X, X[:4], scale="log_odds"),
        marginal(model, X, X[:4], link="logit"),
    )
    np.testing.assert_allclose(before.values, ((X - X.mean()) * model.coef_[0])[:4], atol=1e-9)
    np.testing.assert_allclose(after.base_values, logit(model.predict_proba(X)[:, 1].mean()))
    np.testing.assert_allclose(before.predictions, after.predictions)


def test_certain_probabilities_are_an_error_on_the_log_odds_scale():
    model = RandomForestClassifier(5, random_state=0).fit(X, WORDS == "high")
    with pytest.raises(ValueError, match="exactly 0 or 1"):
        marginal(model, X, X[:4], scale="log_odds")


def test_a_nan_for_a_mixed_sample_is_an_error_that_shows_it():
    twins = X.assign(b=X.a)
    with pytest.raises(ValueError, match=r"returned nan for the sample \{'c'"):
        marginal(lambda t: t.c.where(t.a == t.b), twins, twins[:2])


@pytest.mark.parametrize(
    "model",
    [
        xgb.XGBRegressor(n_estimators=9, n_jobs=1, enable_categorical=True, missing=0),
        lgb.LGBMClassifier(n_estimators=9, n_jobs=1, verbose=-1),
    ],
)
@pytest.mark.parametrize("posterior", [False, True])
def test_trees_have_the_values_of_their_own_predict(model, posterior, table):
    data, y = table[0][["x", "count", "gappy", "kind"]], table[1] > 3
    own = getattr(model.fit(data, y), "predict_proba", model.predict)
    fast, slow = (
        ps.Explainer(given, data, kind="marginal")(data[:3], posterior=posterior, progress=False)
        for given in (model, lambda t: own(t).reshape(len(t), -1)[:, -1])
    )
    np.testing.assert_allclose(fast.values, slow.values, atol=1e-6)


def test_sampled_values_are_the_same_on_every_path():
    features, graph = ps.fit(X, "gaussian"), ps.ChainGraph([["c"], ["a"], ["b"]])
    trees = xgb.XGBRegressor(n_estimators=9, n_jobs=1).fit(X, X @ BETA)

    def draws(model):
        return ps.Explainer(model, features, graph)(X[:2], draws=20, progress=False).draws

    np.testing.assert_allclose(draws(trees), draws(lambda t: trees.predict(t)), atol=1e-5)
    np.testing.assert_allclose(
        draws(jax.jit(lambda t: t @ BETA)), draws(lambda t: t @ BETA), atol=1e-5
    )


def test_draws_of_a_linear_predictor_scale_its_values():
    factors = np.linspace(0.5, 1.5, 20)
    model = PredictorDraws(lambda params, t: t @ params["beta"], {"beta": factors[:, None] * BETA})
    result = ps.Explainer(model, X, kind="marginal")(X[:1] * 0 + 1e6, draws=20, progress=False)
    np.testing.assert_allclose(np.sort(result.draws[:, 0, 0]) / 1e6, factors, rtol=1e-5)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_a_category_that_training_never_saw_reaches_a_pipeline(convert):
    data, row = convert(X.assign(word=WORDS)), convert(X[:1].assign(word="other"))
    steps = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["word"]))
    model = make_pipeline(steps, LinearRegression()).fit(data, X @ BETA)
    with pytest.warns(ReliabilityWarning, match="'other'"):
        result = marginal(model, data, row)
    change = model.predict(row)[0] - model.predict(data).mean()
    np.testing.assert_allclose(result.values, [[0, 0, 0, change]], atol=1e-9)
