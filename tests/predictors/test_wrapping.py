"""Functions and fitted models, as they are."""

import subprocess
import sys

import cloudpickle
import jax
import jax.numpy as jnp
import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xgboost as xgb
from catboost import CatBoostRegressor
from scipy.special import expit, logit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def plain():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(64, 3)), columns=["c", "a b", "b"])
    return X, (X @ [1, 2, -3] + rng.normal(size=64) * 3).to_numpy()


@pytest.mark.parametrize(
    "shape",
    [np.asarray, list, pd.Series, jnp.asarray, pl.Series, lambda y: y[:, None], pd.DataFrame],
)
def test_one_output_may_come_in_any_container(shape, plain, wrapped):
    X, _ = plain
    predictor, rows = wrapped(lambda t: shape(t.c.to_numpy()), X)
    assert (predictor.outputs, predictor.scale) == ((None,), "prediction")
    np.testing.assert_allclose(predictor.predict(rows.T), X[["c"]], rtol=1e-6)
    np.testing.assert_allclose(predictor.predict(rows[:1].T), X[["c"]][:1], rtol=1e-6)


def test_several_outputs_are_labelled_and_can_be_picked(plain, wrapped):
    X, _ = plain
    assert wrapped(np.asarray, X)[0].outputs == (0, 1, 2)
    assert wrapped(lambda t: t[["b", "c"]], X)[0].outputs == ("b", "c")
    predictor, rows = wrapped(lambda t: t[["b", "c"]], X, output="c")
    assert predictor.outputs == ("c",)
    np.testing.assert_array_equal(predictor.predict(rows.T), X[["c"]])


def test_means_and_backgrounds_have_the_stated_axes(plain, wrapped):
    predictor, rows = wrapped(lambda t: t[["a b", "b", "c"]].squeeze(), plain[0])
    samples = rows.reshape(2, 32, 3).transpose(0, 2, 1)
    np.testing.assert_allclose(predictor.means(samples, 8), rows.reshape(2, 4, 8, 3).mean(axis=2))
    present = np.array([[True, False, False], [False, True, True]])
    found = predictor.over_background(rows[:5], present, rows.T, True)[:, :, 0]
    np.testing.assert_allclose(found, np.where(present, rows[:5, None], rows.mean(axis=0)))
    np.testing.assert_array_equal(predictor.predict(rows[:1].T), rows[:1])


@pytest.mark.parametrize("form", ["floats", "mixed", "array", "one column"])
def test_a_model_that_overwrites_its_input_harms_nothing(form, plain, wrapped):
    X = plain[0]
    X = {
        "floats": X,
        "mixed": X.assign(n=1),
        "array": X.to_numpy(),
        "one column": X.to_numpy()[:, :1],
    }[form]

    def vandal(table):
        total = np.asarray(table).sum(axis=1)
        getattr(table, "iloc", table)[:, 0] = 0
        return total

    predictor, rows = wrapped(vandal, X)
    samples = np.ascontiguousarray(rows.T)
    samples.flags.writeable = False
    np.testing.assert_allclose(predictor.means(samples[None], 1).ravel(), np.asarray(X).sum(axis=1))


MODELS = {
    "sklearn": LinearRegression,
    "xgboost": lambda: xgb.XGBRegressor(n_estimators=3, n_jobs=1),
    "lightgbm": lambda: lgb.LGBMRegressor(
        n_estimators=3, n_jobs=1, verbose=-1, min_child_samples=2
    ),
    "catboost": lambda: CatBoostRegressor(3, thread_count=1, verbose=0, allow_writing_files=False),
}


@pytest.mark.parametrize("library", MODELS)
def test_a_models_own_feature_names_decide_what_it_gets(library, plain, wrapped):
    X, y = plain
    model = MODELS[library]().fit(X, y)
    other = X[["b", "c", "a b"]].assign(extra=y)
    for given, table in [
        (model, other),
        (model.predict, other),
        (model, pl.from_pandas(other)),
        (model, X.to_numpy()),
    ]:
        predictor, rows = wrapped(given, table)
        np.testing.assert_allclose(
            predictor.means(rows.T[None], 1).ravel(), model.predict(X), atol=1e-5
        )
        np.testing.assert_allclose(predictor.predict(rows.T).ravel(), model.predict(X))
    assert wrapped(model, other)[0].used.tolist() == [True, True, True, False]
    with pytest.raises(ValueError, match=r"fitted with the column 'c', which `data` lacks.*'C'"):
        wrapped(model, X.rename(columns={"c": "C"}))


@pytest.mark.parametrize("library", MODELS)
def test_a_model_fitted_on_an_array_gets_columns_by_position(library, plain, wrapped):
    X, y = plain
    model = MODELS[library]().fit(X.to_numpy(), y)
    for table in (X, X.to_numpy(), pl.from_pandas(X)):
        predictor, rows = wrapped(model, table)
        np.testing.assert_allclose(predictor.predict(rows.T).ravel(), model.predict(X.to_numpy()))
    with pytest.raises(ValueError, match="fitted on 3 columns, but `data` has 2"):
        wrapped(model, X[["c", "b"]])


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_a_pipeline_selects_columns_by_name(convert, plain, wrapped):
    X, y = plain
    X = convert(X.assign(word=np.where(X.b > 0, "up", "down")))
    steps = make_column_transformer((OneHotEncoder(), ["word"]), ("passthrough", ["c"]))
    model = make_pipeline(steps, LinearRegression()).fit(X, y)
    for table in (X[["word", "b", "c", "a b"]], X[["word", "c"]]):
        predictor, rows = wrapped(model, table)
        np.testing.assert_allclose(predictor.predict(rows.T).ravel(), model.predict(X))


def test_statsmodels_results_work_as_they_are(plain, wrapped):
    X, y = plain
    frame = X.assign(y=y, up=1 * (y > 0))
    fits = {
        "prediction": [
            sm.OLS(y, X).fit(),
            sm.OLS(y, sm.add_constant(X)).fit(),
            smf.ols("y ~ c * b + I(c**2)", frame).fit(),
        ],
        "probability": [
            sm.Logit(frame.up, sm.add_constant(X, prepend=False)).fit(disp=0),
            smf.glm("up ~ b", frame, family=sm.families.Binomial()).fit(),
        ],
    }
    for scale, all_results in fits.items():
        for results in all_results:
            predictor, rows = wrapped(results, X[["b", "a b", "c"]])
            assert predictor.scale == scale
            np.testing.assert_allclose(predictor.predict(rows.T).ravel(), results.predict())
    results = sm.OLS(y, sm.add_constant(X.to_numpy())).fit()
    for table in (X, sm.add_constant(X.to_numpy())):
        predictor, rows = wrapped(results, table)
        np.testing.assert_allclose(predictor.predict(rows.T).ravel(), results.predict())


def test_a_multinomial_logit_has_its_classes(plain, wrapped):
    X, y = plain
    results = sm.MNLogit(pd.Series(10 * np.digitize(y, [-2, 2]) + 5), X).fit(disp=0)
    predictor, rows = wrapped(results, X, output=15)
    np.testing.assert_allclose(predictor.predict(rows.T).ravel(), results.predict()[:, 1])


@pytest.mark.parametrize("labels", [("no", "yes"), (1, 2), (-1, 0), (False, True)])
def test_two_classes_are_chosen_by_label(labels, plain, wrapped):
    X, y = plain
    model = LogisticRegression().fit(X, np.where(y > 0, labels[1], labels[0]))
    for given, output, k in [
        (model, None, 1),
        (model.predict_proba, None, 1),
        (model, labels[0], 0),
    ]:
        predictor, rows = wrapped(given, X, output=output)
        assert (predictor.outputs, predictor.scale) == ((labels[k],), "probability")
        assert type(predictor.outputs[0]) is type(labels[k])
        np.testing.assert_allclose(predictor.predict(rows.T).ravel(), model.predict_proba(X)[:, k])


def test_more_classes_are_all_explained(plain, wrapped):
    X, y = plain
    model = LogisticRegression().fit(X, np.array(["x", "y", "z"])[np.digitize(y, [-2, 2])])
    predictor, rows = wrapped(model, X, scale="log_odds")
    assert predictor.outputs == ("x", "y", "z")
    np.testing.assert_allclose(predictor.predict(rows.T), logit(model.predict_proba(X)))
    with pytest.raises(
        ValueError, match=r"cannot be 0. Name one of the model's classes: 'x', 'y', 'z'"
    ):
        wrapped(model, X, output=0)


def test_log_odds_stay_exact_where_the_probability_rounds_to_one(plain, wrapped):
    X, y = plain
    model = LogisticRegression().fit(X, y > 0)
    predictor, rows = wrapped(model, X, scale="log_odds")
    found = predictor.predict(1e4 * rows.T).ravel()
    np.testing.assert_allclose(found, model.decision_function(1e4 * X))


def test_a_function_can_be_put_on_the_log_odds_scale(plain, wrapped):
    X, _ = plain
    predictor, rows = wrapped(lambda t: expit(t.c), X, scale="log_odds")
    np.testing.assert_allclose(predictor.predict(rows.T), X[["c"]])
    with pytest.raises(ValueError, match=r"exactly 0 or 1, as for the sample \{'c': 99.0.*link"):
        predictor.predict(np.c_[rows.T, [0, 0, 99]])


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (lambda t: t.c[:-1], {}, ValueError, r"shape \(63,\) for 64 rows, among them the sample"),
        (lambda t: t.c[t.c < t.c.max()], {}, ValueError, "one row of numbers"),
        (lambda t: t.c.sum(), {}, ValueError, r"shape \(\) for 64 rows"),
        (
            lambda t: t.c.where(t.b < 1),
            {},
            ValueError,
            r"returned nan for the sample .*'b': [12]\.",
        ),
        (lambda t: t.c * np.inf, {}, ValueError, "returned -?inf for"),
        (lambda t: ["cat"] * len(t), {}, TypeError, "must return numbers"),
        (lambda t: None, {}, TypeError, "must return numbers, not None"),
        (lambda t: t.c, {"scale": "log_odds"}, ValueError, "needs probabilities"),
        (lambda t: t.c, {"scale": "logodds"}, ValueError, "Did you mean 'log_odds'"),
        (lambda t: t.c, {"output": 1}, ValueError, "has one output"),
        (lambda t: t.d, {}, AttributeError, "trying `model` on 64 rows"),
        ("model.json", {}, TypeError, "not str"),
        ([LinearRegression()], {}, TypeError, "PredictorDraws"),
        (LinearRegression(), {}, ValueError, "not fitted"),
        (xgb.XGBRegressor(), {}, ValueError, "fit"),
        (lgb.LGBMRegressor(), {}, ValueError, "fit"),
        (sm.OLS([1, 2], [1, 3]), {}, TypeError, "not fitted"),
    ],
)
def test_mistakes_are_named(model, options, error, message, plain, wrapped):
    with pytest.raises(error, match=message):
        wrapped(model, plain[0], **options)


def test_classifiers_without_one_set_of_probabilities_are_refused(plain, wrapped):
    X, y = plain
    model = LinearSVC().fit(X, y > 0)
    with pytest.raises(TypeError, match="decision_function"):
        wrapped(model, X)
    predictor, rows = wrapped(model.decision_function, X[["b", "c", "a b"]])
    np.testing.assert_allclose(predictor.predict(rows.T).ravel(), model.decision_function(X))
    with pytest.raises(TypeError, match="several targets"):
        wrapped(
            MultiOutputClassifier(LogisticRegression()).fit(
                X, np.c_[y > 0, np.digitize(y, [-2, 2])]
            ),
            X,
        )


def test_a_jitted_function_gets_an_array_in_the_tables_order(plain, wrapped):
    X = plain[0].assign(grade=pd.Categorical([30, 10] * 32, [30, 10]), word=["v", "u"] * 32)
    weights = np.arange(1.0, 6.0) / 100
    expected = X.assign(word=X.word == "v").to_numpy(dtype=float) @ weights
    predictor, rows = wrapped(jax.jit(lambda t: jax.nn.sigmoid(t @ weights)), X, scale="log_odds")
    predictor = cloudpickle.loads(cloudpickle.dumps(predictor))
    with jax.enable_x64(True):
        inside = np.asarray(jax.jit(predictor.traced)(rows.T, 0))
    np.testing.assert_allclose(inside, expected[:, None], rtol=1e-9)
    np.testing.assert_allclose(predictor.predict(rows.T), inside, rtol=1e-9)


def test_a_plain_function_is_never_traced(plain, wrapped):
    assert wrapped(lambda t: jnp.sum(jnp.asarray(t), axis=1), plain[0])[0].traced is None


def test_a_function_sees_what_is_new_in_the_explained_rows(wrapped):
    predictor, _ = wrapped(lambda t: t.word.str.len(), pd.DataFrame({"word": ["a", "bb"]}))
    rows = predictor.schema.read(pd.DataFrame({"word": ["cccc", "a"]}))
    widened = cloudpickle.loads(cloudpickle.dumps(predictor.for_rows(rows.matrix, rows.schema)))
    assert widened.predict(rows.matrix.T).tolist() == [[4], [1]]


@pytest.mark.slow
def test_other_models_load_neither_numba_nor_treelite():
    script = """
import sys, numpy as np
from sklearn.linear_model import Ridge
from probshap.predictors import wrap
from probshap.tables import Training
X = np.eye(3)
wrap(Ridge().fit(X, X[0]), Training.read(X).schema, X)
assert not {"numba", "treelite", "xgboost"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
