"""Libraries, wrappers, outcomes, dtypes and column orders, crossed at random."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xgboost as xgb
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn import ensemble, linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tests.predictors.truth import assert_explains

ROWS = 90
LIBRARIES = {
    "linear": (linear_model.Ridge, linear_model.LogisticRegression, {"max_iter": 500}),
    "forest": (
        ensemble.ExtraTreesRegressor,
        ensemble.ExtraTreesClassifier,
        {"n_estimators": 3, "max_depth": 4, "random_state": 0},
    ),
    "histogram": (
        ensemble.HistGradientBoostingRegressor,
        ensemble.HistGradientBoostingClassifier,
        {"max_iter": 4, "min_samples_leaf": 4},
    ),
    "xgboost": (
        xgb.XGBRegressor,
        xgb.XGBClassifier,
        {"n_estimators": 4, "n_jobs": 1, "enable_categorical": True},
    ),
    "lightgbm": (
        lgb.LGBMRegressor,
        lgb.LGBMClassifier,
        {"n_estimators": 4, "n_jobs": 1, "verbose": -1, "min_child_samples": 4},
    ),
    "catboost": (
        CatBoostRegressor,
        CatBoostClassifier,
        {
            "iterations": 4,
            "depth": 3,
            "thread_count": 1,
            "verbose": 0,
            "allow_writing_files": False,
        },
    ),
}
WRAPPERS = ["none", "search", "pipeline", "encoder", "vote", "calibration", "frozen", "array"]
OUTCOMES = {
    "real": None,
    "flag": [False, True],
    "numbers": [7, -2],
    "words": ["well", "sick"],
    "three words": ["low", "mid", "high"],
    "three numbers": [30, 10, 20],
}
DTYPES = ["int64", "int8", "float32", "Int64", "bool", pd.CategoricalDtype([8, 4, 6])]


def study(rng, labels):
    """A table, and an outcome whose last class becomes more likely with `x`."""
    dtype = DTYPES[rng.integers(len(DTYPES))]
    k = pd.Series(rng.choice([4, 6, 8], ROWS))
    X = pd.DataFrame({"x": rng.normal(size=ROWS), "w": rng.normal(size=ROWS).astype(np.float32)})
    X["k"] = k > 5 if str(dtype) == "bool" else k.astype(dtype)
    y = 3 * X.x + X.w * (k - 6) / 2 + (k == 6) + rng.logistic(size=ROWS)
    if labels:
        y = pd.Series(np.array(labels)[pd.qcut(y, len(labels), labels=False)])
    return X[rng.permutation(X.columns)], y.rename("y")


def wrapped_estimator(wrapper, model, classifies, X, y):
    if wrapper == "frozen":
        return FrozenEstimator(model.fit(X, y))
    if wrapper == "search":
        model = GridSearchCV(model, {}, cv=2)
    elif wrapper == "pipeline":
        model = make_pipeline("passthrough", model)
    elif wrapper == "encoder":
        steps = make_column_transformer((OneHotEncoder(), ["k"]), remainder="passthrough")
        model = make_pipeline(steps, model)
    elif wrapper == "vote" and classifies:
        model = ensemble.VotingClassifier([("only", model)], voting="soft")
    elif wrapper == "vote":
        model = ensemble.VotingRegressor([("only", model)])
    elif wrapper == "calibration" and classifies:
        model = CalibratedClassifierCV(model, cv=2)
    elif wrapper == "calibration":
        model = TransformedTargetRegressor(model, func=np.arcsinh, inverse_func=np.sinh)
    return model.fit(X, y)


def scikit_learn_case(rng, library, wrapper, labels):
    if labels and library == "xgboost":
        labels = list(range(len(labels)))
    X, y = study(rng, labels)
    regressor, classifier, options = LIBRARIES[library]
    # CatBoost must be told of categories, and is otherwise fitted on their numbers.
    plain = {"k": int} if library == "catboost" and X.k.dtype != bool else {}

    def as_fitted(table):
        table = table[X.columns].astype(plain)
        return table.to_numpy(dtype=float) if wrapper == "array" else table

    model = (classifier if labels else regressor)(**options)
    model = wrapped_estimator(wrapper, model, bool(labels), as_fitted(X), y)
    data = X if wrapper == "array" else X[rng.permutation(X.columns)]
    if not labels:
        return model, lambda t: model.predict(as_fitted(t)), data, None
    output = labels[rng.integers(len(labels))]
    place = list(model.classes_).index(output)
    return model, lambda t: model.predict_proba(as_fitted(t))[:, place], data, output


def statsmodels_case(rng, labels):
    """The truth is a second fit, to an outcome that is coded 0, 1, 2 in the order of `labels`."""
    X, y = study(rng, labels)
    X, formula = X.astype({"k": float}) if X.k.dtype == "Int64" else X, "y ~ x + w + k"
    data = X[rng.permutation(X.columns)]
    if not labels:
        fit = smf.ols(formula, X.assign(y=y)).fit()
        return fit, fit.predict, data, None
    truth = smf.mnlogit(formula, X.assign(y=y.map(labels.index))).fit(disp=0)
    table = X.assign(y=pd.Categorical(y, rng.permutation(labels)))
    numbers = False
    if len(labels) == 2:
        fit = smf.glm(formula, table, family=sm.families.Binomial()).fit()
    elif isinstance(labels[0], int):
        fit = smf.mnlogit(formula, X.assign(y=y)).fit(disp=0)
    else:  # A formula takes no text as the outcome of a multinomial model.
        fit = sm.MNLogit(table.y, sm.add_constant(X.astype(float))).fit(disp=0)
        truth = smf.mnlogit(formula, X.astype(float).assign(y=y.map(labels.index))).fit(disp=0)
        numbers = True
    place = rng.integers(len(labels))
    return (
        fit,
        lambda t: truth.predict(t.astype(float) if numbers else t)[place],
        data,
        labels[place],
    )


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.long] * (seed >= 21)) for seed in range(224)]
)
def test_predictions_are_the_models_own_and_values_those_of_brute_force(seed):
    """Every 56 seeds cross each library with each wrapper."""
    rng = np.random.default_rng(seed)
    library, wrapper = [*LIBRARIES, "statsmodels"][seed % 7], WRAPPERS[seed % 8]
    labels = OUTCOMES[rng.choice(list(OUTCOMES))]
    if library == "statsmodels":
        model, own, data, output = statsmodels_case(rng, labels)
    else:
        model, own, data, output = scikit_learn_case(rng, library, wrapper, labels)
    result = assert_explains(model, own, data[:30], 1e-5, output=output)
    assert result.outputs == (output,)
