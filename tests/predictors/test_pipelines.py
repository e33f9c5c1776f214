"""A Pipeline that is run in parts gives what it gives whole."""

import numpy as np
import pytest
import xgboost as xgb
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from probshap.predictors.pipelines import Piped


def coded(*later, categories=None, **options):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    first = make_column_transformer(
        (numbers, ["gappy", "x", "single"]),
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=not later[1:]),
            categories or ["kind", "grade", "count"],
        ),
        ("passthrough", ["flag"]),
        (StandardScaler(), []),
        **options,
    )
    return make_pipeline(first, *later)


def logistic():
    return LogisticRegression(max_iter=500)


IN_PARTS = {
    "dense": coded(logistic(), sparse_threshold=0),
    "sparse": coded(logistic(), sparse_threshold=1),
    "selected": coded(logistic(), categories=make_column_selector(dtype_include="category")),
    "by position": coded(logistic(), categories=slice(6, 8)),
    "pandas": coded(PCA(5), logistic()).set_output(transform="pandas"),
    "searched": GridSearchCV(coded(logistic()), {"logisticregression__tol": [0.1, 1e-4]}, cv=2),
    "boosted": coded(xgb.XGBClassifier(n_estimators=8, n_jobs=1), sparse_threshold=1),
}
WHOLE = {
    "weighted": coded(logistic()).set_params(
        columntransformer__transformer_weights={"onehotencoder": 2.0}
    ),
    "a booster inside": coded(
        VotingClassifier([("b", xgb.XGBClassifier(n_estimators=8, n_jobs=1))], voting="soft"),
        sparse_threshold=1,
    ),
    "user's step": coded(FunctionTransformer(lambda t: 2 * t), logistic()),
}


def mixtures(rows, count=3000):
    picks = np.random.default_rng(0).integers(len(rows), size=(rows.shape[1], count))
    return np.take_along_axis(rows.T, picks, axis=1)


@pytest.mark.parametrize("scale", ["probability", "log_odds"])
@pytest.mark.parametrize("name", [*IN_PARTS, *WHOLE])
def test_outputs_are_the_pipelines_own(name, scale, table, wrapped):
    X, y = table
    model = (IN_PARTS | WHOLE)[name].fit(X, y > 3)
    predictor, rows = wrapped(model, X, scale=scale)
    predictor, samples = predictor.for_rows(rows, predictor.schema), mixtures(rows)
    steps = getattr(getattr(predictor, "inputs", predictor), "steps", None)
    assert bool(steps and steps.parts) == (name in IN_PARTS)
    own = model.predict_proba(predictor.schema.decode(samples))
    expected = own[:, 1] if scale == "probability" else np.log(own[:, 1] / own[:, 0])
    rounding = 1e-5 if "boost" in name else 1e-9
    np.testing.assert_allclose(predictor.means(samples[None], 1)[0, :, 0], expected, atol=rounding)


def test_a_refit_and_a_new_category_are_noticed(table, wrapped):
    X, y = table
    model = coded(logistic()).fit(X, y > 3)
    predictor, _ = wrapped(model, X)
    assert isinstance(predictor, Piped)
    model.fit(X[::2], y[::2] > 4)
    rows = predictor.schema.read(X.assign(kind=X["kind"].astype(object).replace("t", "new")))
    samples = mixtures(rows.matrix)
    found = predictor.for_rows(rows.matrix, rows.schema).predict(samples)[:, 0]
    np.testing.assert_allclose(found, model.predict_proba(rows.schema.decode(samples))[:, 1])
