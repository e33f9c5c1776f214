"""What is explained is the user's object on the user's table, or the call is refused."""

from functools import partial

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from catboost import CatBoostClassifier, CatBoostRegressor
from pandas.errors import PerformanceWarning
from scipy import sparse
from scipy.special import logit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    IsolationForest,
    RandomForestClassifier,
    RandomForestRegressor,
    VotingRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import OneClassSVM

import probshap as ps
from probshap.predictors.trees import predictor as trees
from tests.predictors.truth import assert_explains, brute_force, explain

pytestmark = pytest.mark.filterwarnings(
    "error:X (has|does not have)", "error::pandas.errors.PerformanceWarning"
)

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {"x": RNG.normal(size=80), "w": RNG.normal(size=80), "k": RNG.choice([4, 6, 8], 80)}
)
Y = X.x + X.w * (X.k - 6) + X.k / 2
REORDERED = X[["w", "k", "x"]]
CAT = {"iterations": 8, "depth": 3, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
XGB = {"n_estimators": 8, "n_jobs": 1, "enable_categorical": True}
LGB = {"n_estimators": 8, "n_jobs": 1, "verbose": -1, "min_child_samples": 3}
LGB |= {"min_data_per_group": 3, "cat_smooth": 1}
KERNEL = "the tree kernel"


@pytest.mark.parametrize("categories", [None, ["k"]])
@pytest.mark.parametrize(
    "wrapper", [CalibratedClassifierCV, lambda m, cv: GridSearchCV(m, {}, cv=cv)]
)
def test_a_wrapper_without_names_gets_the_columns_of_the_model_inside(wrapper, categories):
    options = {"cat_features": categories} if categories else {}
    model = wrapper(CatBoostClassifier(**CAT), cv=2).fit(X, 1 * (Y > 3), **options)
    assert_explains(model, lambda t: model.predict_proba(t[X.columns])[:, 1], REORDERED)


def test_a_wrapper_of_a_users_estimator_gets_the_table_and_not_an_array():
    class FirstByName(RegressorMixin, BaseEstimator):
        def fit(self, table, y):
            self.n_features_in_ = table.shape[1]
            return self

        def predict(self, table):
            return np.asarray(table["x"] if hasattr(table, "columns") else table[:, 0])

    assert_explains(GridSearchCV(FirstByName(), {}, cv=2).fit(X, Y), lambda t: t.x, REORDERED)


def test_a_pipeline_that_ends_in_a_catboost_regressor_is_no_classifier():
    model = make_pipeline(StandardScaler(), CatBoostRegressor(**CAT)).fit(X, Y)
    assert assert_explains(model, model.predict, X).settings["predictor_path"] == KERNEL


def test_positions_in_a_column_transformer_are_those_of_the_fit():
    steps = make_column_transformer((StandardScaler(), [1, 2]))
    model = make_pipeline(steps, Ridge()).fit(X, Y)
    result = assert_explains(model, model.predict, X[["k", "w"]])
    assert result.settings["predictor_path"] == "the Pipeline in parts"


@pytest.mark.filterwarnings("ignore:.*gblinear")
def test_gblinear_gets_the_table_that_it_was_fitted_on():
    model = xgb.XGBRegressor(booster="gblinear", n_estimators=5, n_jobs=1).fit(X, Y)
    assert_explains(model, lambda t: model.predict(t[X.columns]), REORDERED, 1e-5)


BOOSTERS = {
    "xgboost": lambda: xgb.XGBRegressor(**XGB),
    "lightgbm": lambda: lgb.LGBMRegressor(**LGB),
    "catboost": lambda: CatBoostRegressor(**CAT),
    "vote": lambda: VotingRegressor([("trees", xgb.XGBRegressor(**XGB)), ("line", Ridge())]),
}


@pytest.mark.parametrize("name", BOOSTERS)
def test_numbers_marked_as_a_category_reach_a_booster_as_numbers(name):
    model, marked = BOOSTERS[name]().fit(X, Y), X.astype({"k": "category"})
    assert_explains(model, lambda t: model.predict(t.astype({"k": int})), marked, 1e-5)
    with pytest.raises(TypeError, match="fitted with numbers in 'k'"):
        explain(model, marked.assign(k=marked.k.cat.rename_categories([*"abc"])), X[:1])


@pytest.mark.parametrize("plain", [int, str])
@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_a_category_given_as_plain_values_reaches_a_booster_as_that_category(name, plain):
    data = X.astype({"k": plain})
    dtype = pd.CategoricalDtype([plain(level) for level in (8, 4, 6)])
    model = BOOSTERS[name]().fit(data.astype({"k": dtype}), Y)
    result = assert_explains(model, lambda t: model.predict(t.astype({"k": dtype})), data, 1e-5)
    assert result.settings["predictor_path"] == KERNEL


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        xgb.XGBClassifier(**XGB),
        CatBoostClassifier(**CAT, loss_function="MultiLogloss"),
        RandomForestClassifier(4, min_samples_leaf=20, random_state=0),
        OneVsRestClassifier(LogisticRegression()),
        MultiOutputClassifier(LogisticRegression()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_multi_label_classifier_has_an_output_for_each_label(model, count):
    def own(table):
        found = model.predict_proba(table)
        return np.array(found)[..., 1].T if isinstance(found, list) else found

    model.fit(X, 1 * (X.median() < X).to_numpy()[:, :count])
    result = assert_explains(model, own, X, 1e-5)
    assert (len(result.outputs), result.settings["label"]) == (count, "probability")
    first = result.outputs[0]
    assert_explains(model, lambda t: logit(own(t)[:, 0]), X, 1e-5, output=first, scale="log_odds")


@pytest.mark.parametrize(
    "model",
    [
        IsolationForest(n_estimators=5, random_state=0),
        make_pipeline(StandardScaler(), OneClassSVM()),
        make_pipeline(StandardScaler(), LocalOutlierFactor(novelty=True)),
    ],
)
def test_an_outlier_detector_is_explained_by_its_score(model):
    result = assert_explains(model.fit(X), model.decision_function, X[:20])
    assert result.settings["label"].startswith("anomaly score")
    assert set(explain(model.predict, X[:20], X[:5]).predictions) <= {-1, 1}


GAPPY = X.assign(w=X.w.where(X.k > 4), k=X.k.astype(str))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t: t.x + 0.01 * RNG.normal(size=len(t)), "change between calls"),
        (lambda t: 1e6 + t.x + 0.01 * RNG.normal(size=len(t)), "change between calls"),
        (lambda t: t.x - t.x.mean(), "other rows of the batch"),
        (lambda t: t.x / t.x.max(), "other rows of the batch"),
        (lambda t: t.x / t.x.min(), "other rows of the batch"),
        (lambda t: t.x.rank(pct=True), "other rows of the batch"),
        (lambda t: np.sort(t.x), "other rows of the batch"),
        (lambda t: t.w.fillna(t.w.median()), "other rows of the batch"),
        (lambda t: t.k.astype("category").cat.codes, "other rows of the batch"),
    ],
)
def test_outputs_that_a_row_does_not_fix_are_an_error(function, message):
    with pytest.raises(ValueError, match=f"{message}: it gave .* for the sample"):
        ps.Explainer(function, GAPPY, kind="marginal")


@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "catboost", "forest", "ridge"])
def test_a_model_of_a_sparse_matrix_gets_sparse_rows(name):
    data = X.where(RNG.random(X.shape) < 0.6, 0.0)
    matrix = sparse.csr_matrix(data.to_numpy())
    forest = partial(RandomForestRegressor, 3, random_state=0)
    model = (BOOSTERS | {"forest": forest, "ridge": Ridge})[name]().fit(matrix, Y)
    result = explain(model, matrix, matrix[:3])
    np.testing.assert_allclose(result.predictions, model.predict(matrix[:3]), rtol=1e-6)
    values = brute_force(lambda t: model.predict(sparse.csr_matrix(t.to_numpy())), data, data[:1])
    np.testing.assert_allclose(result.values[0], values[:, 0], atol=1e-5)
    assert (result.settings["predictor_path"] == KERNEL) == (name != "ridge")
    if name == "xgboost":
        assert np.abs(model.predict(data.to_numpy()) - model.predict(matrix)).max() > 0.1


def test_stored_zeros_are_refused_only_where_the_model_minds_them():
    clean = sparse.csr_matrix(X.where(X.abs() > 0.5, 0.0).to_numpy())
    stored = sparse.csr_matrix(X.to_numpy())
    stored.data[np.abs(stored.data) <= 0.5] = 0
    model = xgb.XGBRegressor(**XGB).fit(stored, Y)
    for data, rows in [(stored, clean), (clean, stored)]:
        with pytest.raises(ValueError, match="stores some zeros"):
            explain(model, data, rows)
    line = Ridge().fit(stored, Y)
    np.testing.assert_allclose(explain(line, stored, stored).predictions, line.predict(stored))


def test_a_predictor_gets_dates_and_the_date_gets_the_credit():
    data = X[["x"]].assign(day=pd.date_range("2024-03-01", periods=80, tz="Europe/Paris"))
    calendar = FunctionTransformer(lambda t: t.assign(day=t.day.dt.day_of_week > 4))
    model = make_pipeline(calendar, Ridge()).fit(data, data.x + 3 * (data.day.dt.day_of_week > 4))
    assert_explains(model, model.predict, data)


def test_a_known_limit_of_the_kernel_is_named_in_the_result():
    model = CatBoostRegressor(**CAT, cat_features=["k"]).fit(X, Y)
    assert "no tree kernel, since CatBoost's" in explain(model, X, X[:1]).settings["predictor_path"]


def test_an_unexpected_fall_back_is_a_warning_and_the_values_stay_right(monkeypatch):
    monkeypatch.setattr(trees, "agree", lambda *_: False)
    model = lgb.LGBMRegressor(**LGB).fit(X, Y)
    with pytest.warns(PerformanceWarning, match="disagree with the model"):
        result = assert_explains(model, model.predict, X)
    assert "no tree kernel" in result.settings["predictor_path"]
