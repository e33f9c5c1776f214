import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from probshap import PredictorDraws

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 2)), columns=["b", "a"])
Y = X.b + RNG.normal(size=400) * (1 + X.b.abs())


def assert_spread(slopes, error):
    """A standard deviation of n draws has the relative error 1 / sqrt(2n)."""
    assert np.std(slopes, ddof=1) == pytest.approx(error, rel=4 / np.sqrt(2 * len(slopes)))


def test_refits_spread_as_the_sandwich_estimator_says():
    refits = PredictorDraws.bootstrap(LinearRegression(), X.to_numpy(), Y.to_numpy(), n=300)
    error = sm.OLS(Y, sm.add_constant(X)).fit(cov_type="HC0").bse["b"]
    assert_spread([model.coef_[0] for model in refits.models], error)


def test_clusters_are_resampled_whole():
    def fit(table, y):
        return sm.OLS(y, table).fit()

    rows = np.repeat(np.arange(400), 5)
    table, y = X.to_numpy()[rows], Y.to_numpy()[rows]
    refits = PredictorDraws.bootstrap(fit, table, y, n=300, clusters=rows.astype(str))
    assert_spread([each.params[0] for each in refits.models], sm.OLS(Y, X).fit().HC0_se["b"])


def test_weights_reach_the_last_step_of_a_pipeline():
    model = make_pipeline(StandardScaler(), LinearRegression())
    refits = PredictorDraws.bootstrap(model, X, X.a.abs(), n=2, weights=X.a > 0)
    np.testing.assert_allclose(refits.models[1].predict(X), X.a, atol=1e-9)
    assert not hasattr(model[-1], "coef_")


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_every_refit_knows_a_rare_class_and_a_rare_category(convert, wrapped):
    table = convert(X.assign(word=["rare"] + ["u", "v", "w"] * 133))
    y = np.where(X.index == 5, "rare", np.where(Y > 0, "up", "down"))
    model = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["word"])), LogisticRegression()
    )
    predictor, rows = wrapped(PredictorDraws.bootstrap(model, table, y, n=8), table)
    assert predictor.outputs == ("down", "rare", "up")
    assert all(np.isfinite(predictor.predict(rows[:1].T, draw)).all() for draw in range(8))


def predictions(**options):
    refits = PredictorDraws.bootstrap(ExtraTreesRegressor(2), sparse.coo_array(X), Y, 3, **options)
    return np.array([model.predict(X.to_numpy()) for model in refits.models])


def test_the_seed_fixes_the_refits():
    np.testing.assert_array_equal(predictions(), predictions())
    assert (predictions() != predictions(seed=1)).any()


@pytest.mark.long
def test_processes_give_the_same_refits():
    np.testing.assert_array_equal(predictions(n_jobs=2), predictions(n_jobs=1))


def test_trees_keep_the_kernel_also_in_a_mixed_list(wrapped, monkeypatch):
    refits = PredictorDraws.bootstrap(ExtraTreesRegressor(2, max_depth=3), X, Y, n=2)
    assert wrapped(refits, X)[0].path == "the tree kernel"
    mixed, rows = wrapped(PredictorDraws([*refits.models, LinearRegression().fit(X, Y)]), X)
    assert mixed.path == "the tree kernel; the model's own predictions"
    expected = refits.models[1].predict(X)
    monkeypatch.delattr(refits.models[1], "estimators_")
    np.testing.assert_allclose(mixed.means(rows.T[None], 1, 1).ravel(), expected)


def test_progress_is_shown(capsys):
    PredictorDraws.bootstrap(LinearRegression(), X, Y, n=2, progress=True)
    assert "Refitting" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("estimator", "options", "error", "message"),
    [
        (LinearRegression, {}, TypeError, "must be an instance"),
        (LinearRegression(), {"n": 1}, ValueError, "`n` must be at least 2"),
        (LinearRegression(), {"clusters": [1, 2]}, ValueError, "each of the 400 rows"),
        (LinearRegression(), {"clusters": np.zeros(400)}, ValueError, "two or more"),
        (KNeighborsRegressor(), {"weights": np.ones(400)}, ValueError, "takes none"),
    ],
)
def test_mistakes_are_named(estimator, options, error, message):
    with pytest.raises(error, match=message):
        PredictorDraws.bootstrap(estimator, X, Y, **options)
