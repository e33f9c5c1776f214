"""lifelines and scikit-survival: their own risk, and survival at chosen times."""

from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.predictors.truth import assert_explains, explain

pytestmark = [
    pytest.mark.long,
    pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning"),
]

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {"x": RNG.normal(size=150), "w": RNG.normal(size=150), "k": RNG.integers(3, size=150)}
)
STUDY = X.assign(t=RNG.exponential(np.exp(-X.x - X.k / 2)), died=RNG.random(150) < 0.8)
DATA, TIMES = X[["k", "w", "x"]][:30], [1.0, 0.2]


@pytest.mark.parametrize(
    ("name", "options", "method", "label"),
    [
        ("CoxPHFitter", {}, "predict_partial_hazard", "hazard ratio"),
        ("CoxPHFitter", {"formula": "x * w + C(k)"}, "predict_partial_hazard", "hazard ratio"),
        ("CoxPHFitter", {"strata": "k"}, "predict_partial_hazard", "hazard ratio"),
        ("WeibullAFTFitter", {}, "predict_median", "median survival time"),
    ],
)
def test_lifelines(name, options, method, label):
    def survival(table):
        curves = model.predict_survival_function(table, times=sorted(TIMES))
        return curves.loc[TIMES, table.index].T

    model = getattr(pytest.importorskip("lifelines"), name)().fit(STUDY, "t", "died", **options)
    own = getattr(model, method)
    assert assert_explains(model, own, DATA).settings["label"] == label
    assert assert_explains(own, own, DATA).settings["label"] == label
    assert_explains(model, lambda t: np.log(own(t)), DATA, scale="log")
    assert assert_explains(model, survival, DATA, times=TIMES).outputs == tuple(TIMES)


def test_the_additive_model_of_lifelines_needs_a_time():
    def survival(table):
        return model.predict_survival_function(table).loc[:0.2].iloc[-1]

    model = pytest.importorskip("lifelines").AalenAdditiveFitter().fit(STUDY, "t", "died")
    assert_explains(model, survival, DATA, times=0.2)
    with pytest.raises(ValueError, match="Choose a time"):
        explain(model, X, X[:1])
    with pytest.raises(ValueError, match="beyond the end of follow-up"):
        explain(model, X, X[:1], times=1e4)


def test_lifelines_models_without_a_fit_or_covariates_are_refused():
    lifelines = pytest.importorskip("lifelines")
    with pytest.raises(ValueError, match="not fitted"):
        explain(lifelines.CoxPHFitter(), X, X[:1])
    with pytest.raises(TypeError, match="no covariates"):
        explain(lifelines.KaplanMeierFitter().fit(STUDY.t), X, X[:1])


FEW = {"n_estimators": 5, "random_state": 0}
KERNEL, POWERS = "the tree kernel", "powers of one survival curve"


@pytest.mark.parametrize("form", ["bare", "pipeline", "search"])
@pytest.mark.parametrize(
    ("name", "options", "label", "paths"),
    [
        ("CoxPHSurvivalAnalysis", {}, "log hazard ratio", ("the model's own predictions", POWERS)),
        ("GradientBoostingSurvivalAnalysis", FEW, "log hazard ratio", (KERNEL, POWERS)),
        ("RandomSurvivalForest", FEW, "risk score", (KERNEL, KERNEL)),
        ("SurvivalTree", {"max_depth": 3}, "risk score", (KERNEL, KERNEL)),
    ],
)
def test_scikit_survival(name, options, label, paths, form):
    def survival(table):
        curves = getattr(model, "best_estimator_", model).predict_survival_function(
            table[X.columns]
        )
        return [curve(TIMES) for curve in curves]

    modules = [pytest.importorskip(f"sksurv.{m}") for m in ("linear_model", "ensemble", "tree")]
    model = next(attrgetter(name)(m) for m in modules if hasattr(m, name))(**options)
    if form != "bare":
        model = make_pipeline(StandardScaler(), model)
    if form == "search":
        model = GridSearchCV(model, {}, cv=2)
    model.fit(X, STUDY[["died", "t"]].to_records(index=False))
    risk = assert_explains(model, lambda t: model.predict(t[X.columns]), DATA)
    at_times = assert_explains(model, survival, DATA, times=TIMES)
    assert (risk.settings["label"], at_times.settings["label"]) == (label, "survival probability")
    assert (risk.settings["predictor_path"], at_times.settings["predictor_path"]) == paths
    if label == "log hazard ratio":
        np.testing.assert_array_equal(
            explain(model, DATA, DATA[:3], scale="log").values, risk.values
        )
