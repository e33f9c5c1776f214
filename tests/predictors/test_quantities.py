"""Exposures, offsets, the log scale and the names of what is explained."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from catboost import CatBoostRegressor, Pool
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.predictors.truth import assert_explains, explain

pytestmark = pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(120, 2)), columns=["x", "w"])
DATA = X.assign(years=RNG.uniform(1, 20, len(X)))
COUNTS = RNG.poisson(DATA.years * np.exp(X.x / 2 + X.w / 3))
LOG_YEARS = np.log(DATA.years)
XGB = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1}
LGB = {"n_estimators": 8, "n_jobs": 1, "verbose": -1, "min_child_samples": 5}
CAT = {"iterations": 8, "depth": 3, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
KERNEL = "the tree kernel"


def count_model(name):
    """A model fitted with an exposure in its library's way, and its expected count."""
    if name.startswith("xgboost"):
        model = xgb.XGBRegressor(**XGB, objective="count:poisson")
        features = (
            (lambda t: t[X.columns].to_numpy()) if "array" in name else lambda t: t[X.columns]
        )
        model.fit(features(DATA), COUNTS, base_margin=LOG_YEARS)
        given = model.get_booster() if "booster" in name else model
        return given, lambda t: model.predict(features(t), base_margin=np.log(t.years))
    if name == "lightgbm":
        model = lgb.LGBMRegressor(**LGB, objective="poisson").fit(X, COUNTS, init_score=LOG_YEARS)
    elif name == "catboost":
        model = CatBoostRegressor(**CAT, loss_function="Poisson")
        model.fit(Pool(X, COUNTS, baseline=LOG_YEARS))
    else:
        boosted = HistGradientBoostingRegressor(loss="poisson", max_iter=8)
        model = make_pipeline(
            StandardScaler(), boosted if name == "boosted" else PoissonRegressor()
        )
        model.fit(X, COUNTS / DATA.years)
    return model, lambda t: model.predict(t[X.columns]) * t.years


@pytest.mark.parametrize(
    "name",
    ["xgboost", "xgboost booster", "xgboost array", "lightgbm", "catboost", "boosted", "glm"],
)
def test_an_exposure_is_a_feature_of_the_expected_count(name):
    model, own = count_model(name)
    result = assert_explains(model, own, DATA, 1e-5, exposure="years")
    assert result.settings["label"] == "expected count"
    logged = assert_explains(
        model, lambda t: np.log(own(t)), DATA, 1e-5, exposure="years", scale="log"
    )
    assert logged.settings["label"] == "log expected count"
    assert logged.values[0, 2] == pytest.approx(LOG_YEARS[0] - LOG_YEARS.mean(), abs=1e-5)
    assert (logged.settings["predictor_path"] == KERNEL) == (name != "glm")


def test_an_offset_is_added_to_the_margin_and_a_number_holds_an_exposure_fixed():
    model, own = count_model("xgboost")
    data = X.assign(logs=LOG_YEARS)
    assert_explains(model, lambda t: own(t.assign(years=np.exp(t.logs))), data, 1e-5, offset="logs")
    assert_explains(model, lambda t: own(t.assign(years=2)), X, 1e-5, exposure=2)


def cox():
    durations = RNG.exponential(np.exp(-X.x - X.x * X.w)) * RNG.choice([1, 1, -1], len(X))
    return xgb.XGBRegressor(**XGB, objective="survival:cox"), durations


@pytest.mark.parametrize("form", ["estimator", "booster", "search"])
def test_a_cox_booster_gives_a_hazard_ratio_and_its_log_on_the_kernel(form):
    model, durations = cox()
    model = (GridSearchCV(model, {}, cv=2) if form == "search" else model).fit(X, durations)
    given = model.get_booster() if form == "booster" else model
    assert assert_explains(given, model.predict, X, 1e-5).settings["label"] == "hazard ratio"
    settings = assert_explains(
        given, lambda t: np.log(model.predict(t)), X, 1e-5, scale="log"
    ).settings
    assert (settings["label"], settings["predictor_path"]) == ("log hazard ratio", KERNEL)


def test_the_log_comes_from_the_margin_where_the_prediction_underflows():
    model = xgb.XGBRegressor(**XGB, objective="count:poisson").fit(X, COUNTS)
    data = X.assign(shift=-200.0 * (X.index == 0))
    margin = model.predict(X[:1], output_margin=True, base_margin=[-200.0])
    result = explain(model, data[1:], data[:1], offset="shift", scale="log")
    np.testing.assert_allclose(result.predictions, margin)


def test_the_log_of_any_positive_output_is_taken_before_averaging():
    forest = RandomForestRegressor(3, random_state=0).fit(X, COUNTS + 1)
    result = assert_explains(forest, lambda t: np.log(forest.predict(t)), X, scale="log")
    assert (result.settings["label"], result.settings["predictor_path"]) == (
        "log prediction",
        KERNEL,
    )
    assert_explains(lambda t: np.exp(t.x * t.w), lambda t: t.x * t.w, X, scale="log")
    for classes in (COUNTS > 9, np.digitize(COUNTS, [6, 14])):
        model = LogisticRegression().fit(X, classes)
        own = model.predict_log_proba
        assert_explains(model, lambda t, own=own: own(t)[:, 0], X, scale="log", output=0)


def test_a_label_names_the_quantity():
    assert explain(lambda t: t.x, X, X[:1], label="price").settings["label"] == "price"


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (lambda t: t.x, {"scale": "log"}, ValueError, "needs positive outputs.*for the sample"),
        (lambda t: t.x, {"label": 3}, TypeError, "`label` must be text"),
        (lambda t: t.x, {"exposure": "years"}, ValueError, "takes no `exposure`"),
        (lambda t: t.x, {"exposure": "year"}, ValueError, "Did you mean 'years'"),
        (lambda t: t.x, {"offset": LOG_YEARS}, TypeError, "must name a column"),
        (lambda t: t.x, {"times": -1}, ValueError, "`times` must be a number"),
        (Ridge(), {"exposure": "years"}, ValueError, "takes no `exposure`"),
        (xgb.XGBRegressor(**XGB), {"exposure": "years"}, ValueError, "needs a model with a log"),
        (PoissonRegressor(), {"exposure": "x"}, ValueError, "cannot be negative"),
        (cox()[0], {"times": 5}, ValueError, "records survival over time"),
    ],
)
def test_mistakes_are_named(model, options, error, message):
    model = model.fit(X, COUNTS + 1) if hasattr(model, "fit") else model
    with pytest.raises(error, match=message):
        explain(model, DATA, DATA[:1], **options)
