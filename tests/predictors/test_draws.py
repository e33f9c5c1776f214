import cloudpickle
import jax
import numpy as np
import numpyro
import pytest
import xarray as xr
from numpyro.infer import MCMC, NUTS
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeRegressor

from probshap.common.posteriors import read_posterior
from probshap.predictors import PredictorDraws

X = np.random.default_rng(0).normal(size=(32, 2))
BETA = np.arange(12.0).reshape(2, 3, 2)  # chain, draw, column


def as_tree():
    posterior = xr.Dataset({"beta": (("chain", "draw", "column"), BETA)})
    return xr.DataTree.from_dict({"posterior": posterior.transpose("column", "draw", "chain")})


def linear(params, table):
    return table @ params["beta"]


@pytest.mark.parametrize(
    "posterior", [{"beta": BETA.reshape(6, 2)}, as_tree(), as_tree().posterior]
)
@pytest.mark.parametrize("function", [linear, jax.jit(linear)])
def test_a_draw_is_a_position_in_the_chains_laid_end_to_end(posterior, function, wrapped):
    predictor, rows = wrapped(PredictorDraws(function, posterior), X)
    predictor = cloudpickle.loads(cloudpickle.dumps(predictor))
    assert predictor.draws == 6
    assert (predictor.traced is None) == (function is linear)
    np.testing.assert_allclose(predictor.means(rows.T[None], 1, 4).ravel(), X @ BETA[1, 1])


def test_a_jitted_function_takes_a_traced_draw(wrapped):
    predictor, rows = wrapped(PredictorDraws(jax.jit(linear), as_tree()), X)
    with jax.enable_x64(True):
        found = np.asarray(jax.jit(jax.vmap(predictor.traced, (None, 0)))(rows.T, np.arange(6)))
    np.testing.assert_allclose(found[..., 0], BETA.reshape(6, 2) @ X.T)


def test_each_model_of_a_list_is_a_draw_and_trees_keep_their_kernel(wrapped):
    X3 = np.c_[X, X[::-1, 0]]
    models = [DecisionTreeRegressor(max_depth=1).fit(X3, X3[:, k] > 0) for k in (0, 2)]
    predictor, rows = wrapped(PredictorDraws(models), X3)
    assert (predictor.draws, predictor.threadsafe) == (2, True)
    assert predictor.used.tolist() == [True, False, True]
    assert predictor.for_rows(rows, predictor.schema) is predictor
    for draw, model in enumerate(models):
        own = model.predict(X3)
        np.testing.assert_allclose(predictor.means(rows.T[None], 1, draw).ravel(), own, atol=1e-12)
        found = predictor.over_background(rows[:1], np.zeros((1, 3), bool), rows.T, True, draw)
        assert found.item() == pytest.approx(own.mean())
    mixed, _ = wrapped(PredictorDraws([*models, LinearRegression().fit(X3, X3[:, 1])]), X3)
    assert (mixed.threadsafe, mixed.used) == (False, None)


def test_models_with_different_outputs_are_refused(wrapped):
    models = [LogisticRegression().fit(X, np.arange(32) % k) for k in (2, 3)]
    with pytest.raises(ValueError, match="must share their outputs"):
        wrapped(PredictorDraws(models), X)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([],), ValueError, "empty"),
        ((linear,), TypeError, "also pass `posterior`"),
        ((LinearRegression(),), TypeError, "list of fitted models"),
        (([linear], {"beta": BETA}), TypeError, "must be a function"),
        ((linear, {}), ValueError, "no parameters"),
        ((linear, BETA), TypeError, "not ndarray"),
        ((linear, {"beta": 1.0}), ValueError, "first axis"),
        ((linear, {"a": [1, 2], "b": [1]}), ValueError, "unequal numbers of draws"),
        ((linear, MCMC(NUTS(linear), num_warmup=1, num_samples=1)), ValueError, "has not run"),
    ],
)
def test_mistakes_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        PredictorDraws(*arguments)


@pytest.mark.slow
def test_an_mcmc_is_read_chain_after_chain():
    def model():
        numpyro.sample("a", numpyro.distributions.Normal())

    options = {"num_chains": 2, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(NUTS(model), num_warmup=5, num_samples=4, **options)
    mcmc.run(jax.random.key(0))
    by_chain = mcmc.get_samples(group_by_chain=True)["a"]
    np.testing.assert_array_equal(read_posterior(mcmc)["a"], by_chain.ravel())
