"""Each library's tree models: the kernel agrees with `predict`, or is not used."""

import cloudpickle
import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn import ensemble, tree
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from probshap.predictors.trees.predictor import Trees

COMPLETE = ["x", "w", "count", "flag", "single", "grade"]
NUMERIC = ["x", "w", "count", "flag", "single", "gappy"]
ALL = [*NUMERIC, "kind", "grade"]
XGB = {"n_estimators": 12, "max_depth": 5, "n_jobs": 1, "enable_categorical": True}
LGB = {"n_estimators": 12, "n_jobs": 1, "verbose": -1, "min_child_samples": 3}
LGB |= {"min_data_per_group": 3, "cat_smooth": 1}
CAT = {"iterations": 12, "depth": 4, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
FEW = {"n_estimators": 6, "random_state": 0}


def encoded(last, **options):
    steps = (OneHotEncoder(), ["kind", "grade"]), (StandardScaler(), ["x", "count"])
    return make_pipeline(make_column_transformer(*steps, **options), last)


def target(name, y):
    return {
        "real": y,
        "positive": np.exp(y / 4),
        "pair": np.c_[y, y**2],
        "binary": (y > 3).astype(int),
        "three": np.digitize(y, [2, 4]),
        "words": np.array(["low", "mid", "high"])[np.digitize(y, [2, 4])],
    }[name]


READ = {
    "xgboost": (xgb.XGBRegressor(**XGB), ALL, "real"),
    "xgboost exact": (xgb.XGBRegressor(n_estimators=9, tree_method="exact"), NUMERIC, "real"),
    "xgboost missing=0": (xgb.XGBRegressor(**XGB, missing=0), NUMERIC, "real"),
    "xgboost poisson": (xgb.XGBRegressor(**XGB, objective="count:poisson"), ALL, "positive"),
    "xgboost dart": (xgb.XGBRegressor(**XGB, booster="dart", rate_drop=0.3), NUMERIC, "real"),
    "xgboost forest": (
        xgb.XGBRegressor(**XGB, num_parallel_tree=3, subsample=0.5),
        NUMERIC,
        "real",
    ),
    "xgboost two targets": (xgb.XGBRegressor(**XGB), NUMERIC, "pair"),
    "xgboost vector leaves": (
        xgb.XGBRegressor(**XGB, multi_strategy="multi_output_tree"),
        NUMERIC,
        "pair",
    ),
    "xgboost binary": (xgb.XGBClassifier(**XGB), ALL, "binary"),
    "xgboost multiclass": (xgb.XGBClassifier(**XGB), ALL, "three"),
    "xgboost softmax": (xgb.XGBClassifier(**XGB, objective="multi:softmax"), NUMERIC, "three"),
    "lightgbm": (lgb.LGBMRegressor(**LGB), ALL, "real"),
    "lightgbm forest": (
        lgb.LGBMRegressor(**LGB, boosting_type="rf", subsample=0.5, subsample_freq=1),
        ALL,
        "real",
    ),
    "lightgbm square root": (lgb.LGBMRegressor(**LGB, reg_sqrt=True), NUMERIC, "real"),
    "lightgbm binary": (lgb.LGBMClassifier(**LGB, sigmoid=0.5), ALL, "binary"),
    "lightgbm multiclass": (lgb.LGBMClassifier(**LGB), ALL, "words"),
    "lightgbm one against all": (lgb.LGBMClassifier(**LGB, objective="ova"), NUMERIC, "words"),
    "catboost": (CatBoostRegressor(**CAT), NUMERIC, "real"),
    "catboost nan_mode": (CatBoostRegressor(**CAT, nan_mode="Max"), NUMERIC, "real"),
    "catboost binary": (CatBoostClassifier(**CAT), NUMERIC, "binary"),
    "catboost multiclass": (CatBoostClassifier(**CAT), NUMERIC, "words"),
    "tree": (tree.DecisionTreeRegressor(random_state=0), COMPLETE, "real"),
    "tree classifier": (tree.DecisionTreeClassifier(random_state=0), NUMERIC, "words"),
    "forest": (ensemble.RandomForestRegressor(**FEW), NUMERIC, "pair"),
    "forest classifier": (ensemble.RandomForestClassifier(**FEW), COMPLETE, "binary"),
    "extra trees": (ensemble.ExtraTreesClassifier(**FEW), NUMERIC, "words"),
    "booster": (ensemble.GradientBoostingRegressor(**FEW), COMPLETE, "real"),
    "booster exponential": (
        ensemble.GradientBoostingClassifier(**FEW, loss="exponential"),
        COMPLETE,
        "binary",
    ),
    "booster multiclass": (ensemble.GradientBoostingClassifier(**FEW), COMPLETE, "words"),
    "histogram": (ensemble.HistGradientBoostingRegressor(max_iter=9), ALL, "real"),
    "histogram integer categories": (
        ensemble.HistGradientBoostingRegressor(
            max_iter=9, categorical_features=["count"], loss="poisson"
        ),
        NUMERIC,
        "positive",
    ),
    "histogram classifier": (ensemble.HistGradientBoostingClassifier(max_iter=5), ALL, "words"),
    "search": (
        GridSearchCV(tree.DecisionTreeRegressor(), {"max_depth": [2, 5]}, cv=2),
        NUMERIC,
        "real",
    ),
    "pipeline": (encoded(ensemble.RandomForestClassifier(**FEW)), ALL, "binary"),
    "imputing pipeline": (
        make_pipeline(
            SimpleImputer(),
            FunctionTransformer(np.arcsinh),
            ensemble.GradientBoostingRegressor(**FEW),
        ),
        NUMERIC,
        "real",
    ),
    "sparse pipeline": (encoded(xgb.XGBRegressor(**XGB), sparse_threshold=1), ALL, "real"),
}
CALLED = {
    "pipeline with a user's step": (
        make_pipeline(FunctionTransformer(lambda t: 2 * t), tree.DecisionTreeRegressor()),
        NUMERIC,
        "real",
    ),
    "lightgbm zero_as_missing": (lgb.LGBMRegressor(**LGB, zero_as_missing=True), NUMERIC, "real"),
    "linear leaves": (lgb.LGBMRegressor(**LGB, linear_tree=True), NUMERIC, "real"),
    "gblinear": (xgb.XGBRegressor(booster="gblinear", n_estimators=3), NUMERIC, "real"),
    "adaboost": (ensemble.AdaBoostRegressor(**FEW), COMPLETE, "real"),
    "own init": (
        ensemble.GradientBoostingRegressor(**FEW, init=LinearRegression()),
        COMPLETE,
        "real",
    ),
    "catboost categories": (CatBoostRegressor(**CAT, cat_features=["grade"]), COMPLETE, "real"),
}


def mixtures(X, count=1024):
    """New rows from the table's own cells, many of which lie exactly on thresholds."""
    rng = np.random.default_rng(1)
    picks = {name: cells.iloc[rng.integers(len(X), size=count)].array for name, cells in X.items()}
    return pd.DataFrame(picks).astype(X.dtypes)


def assert_agrees(predictor, own, X):
    samples = predictor.schema.encode(X).T[None]
    expected = np.reshape(own(X), (len(X), -1))[:, -len(predictor.outputs) :]
    for size in (1, 8):
        means = expected.reshape(-1, size, expected.shape[1]).mean(axis=1, dtype=float)
        np.testing.assert_allclose(
            predictor.means(samples, size)[0], means, atol=2e-6 * expected.max()
        )


@pytest.mark.filterwarnings("ignore:.*(dart|gblinear)")
@pytest.mark.parametrize("name", [*READ, *CALLED])
def test_means_are_the_models_own(name, table, wrapped):
    (model, columns, kind), (X, y) = (READ | CALLED)[name], table
    model.fit(X[columns], target(kind, y))
    predictor, _ = wrapped(model, X[columns[::-1]])
    assert isinstance(predictor, Trees) == (name in READ)
    assert_agrees(predictor, getattr(model, "predict_proba", model.predict), mixtures(X[columns]))


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic", "multi:softprob"])
def test_xgboost_boosters_are_read(objective, table, wrapped):
    X, y = table
    many = {"num_class": 3} if "multi" in objective else {}
    data = xgb.DMatrix(X, target("three" if many else "binary", y), enable_categorical=True)
    booster = xgb.train({"objective": objective, "nthread": 1, **many}, data, 5)
    predictor, _ = wrapped(booster, X)
    assert isinstance(predictor, Trees)
    assert predictor.scale == ("prediction" if "reg" in objective else "probability")
    assert_agrees(predictor, booster.inplace_predict, mixtures(X))


@pytest.mark.parametrize("objective", ["regression", "binary", "multiclass"])
def test_lightgbm_boosters_are_read(objective, table, wrapped):
    X, y = table
    many = {"num_class": 3} if "multi" in objective else {}
    data = lgb.Dataset(
        X, target("three" if many else "binary", y), categorical_feature=["count", "kind", "grade"]
    )
    booster = lgb.train({"objective": objective, "verbose": -1, "num_threads": 1, **many}, data, 5)
    predictor, _ = wrapped(lgb.Booster(model_str=booster.model_to_string()), X)
    assert isinstance(predictor, Trees)
    assert predictor.scale == ("prediction" if "reg" in objective else "probability")
    assert_agrees(predictor, booster.predict, mixtures(X))


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_early_stopping_uses_the_best_round(library, table, wrapped):
    X, y = table
    noisy = y + 2 * np.random.default_rng(0).normal(size=len(y))
    if library == "xgboost":
        model = xgb.XGBRegressor(
            **XGB | {"n_estimators": 50, "learning_rate": 0.5}, early_stopping_rounds=5
        )
        model.fit(X[:200], noisy[:200], eval_set=[(X[200:], noisy[200:])], verbose=False)
        assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    else:
        model = lgb.LGBMRegressor(
            **LGB | {"n_estimators": 50, "learning_rate": 0.5}, early_stopping_rounds=5
        )
        model.fit(X[:200], noisy[:200], eval_X=X[200:], eval_y=noisy[200:])
        assert model.best_iteration_ < 45
    predictor, _ = wrapped(model, X)
    assert isinstance(predictor, Trees)
    assert_agrees(predictor, model.predict, mixtures(X))


@pytest.mark.parametrize("model", [xgb.XGBRegressor(**XGB), lgb.LGBMRegressor(**LGB)])
def test_categories_in_another_order_than_in_fitting_are_recoded(model, table, wrapped):
    X, y = table
    other = X.assign(kind=X.kind.cat.reorder_categories([*"pqrstuv"]))
    predictor, _ = wrapped(model.fit(X, y), other)
    assert isinstance(predictor, Trees)
    assert_agrees(predictor, model.predict, mixtures(other))


def test_xgboost_gets_the_polars_categories_that_it_was_fitted_on(table, wrapped):
    X = pl.from_pandas(table[0][["x", "kind"]]).cast({"kind": pl.Enum([*"tuvpqrs"])})
    model = xgb.XGBRegressor(**XGB).fit(X, table[1])
    predictor, rows = wrapped(model, X)
    assert isinstance(predictor, Trees)
    np.testing.assert_allclose(
        predictor.means(rows.T[None], 1).ravel(), model.predict(X), atol=1e-5
    )


@pytest.mark.parametrize("name", ["xgboost", "forest", "lightgbm multiclass", "pipeline"])
@pytest.mark.parametrize("average", [False, True])
def test_outputs_over_a_background_are_the_models_own(name, average, table, wrapped):
    (model, columns, kind), (X, y) = READ[name], table
    predictor, rows = wrapped(model.fit(X[columns], target(kind, y)), X[columns])
    predictor.batch = 1024
    arguments = rows[:3], np.random.default_rng(0).random((5, len(columns))) < 0.5, rows.T, average
    expected = predictor.box.over_background(*arguments)
    np.testing.assert_allclose(predictor.over_background(*arguments), expected, atol=1e-5)
    samples = np.tile(rows.T, (3, 1, 2))
    np.testing.assert_allclose(
        predictor.means(samples, 4), predictor.box.means(samples, 4), atol=1e-5
    )


def test_categories_kept_as_floats_are_truncated_as_lightgbm_does(table, wrapped):
    X = table[0][["x", "count"]].astype(float)
    model = lgb.LGBMRegressor(**LGB).fit(X, 1 + X["count"] % 2, categorical_feature=["count"])
    predictor, _ = wrapped(model, X)
    assert isinstance(predictor, Trees)
    assert_agrees(predictor, model.predict, X.assign(count=3 * X.x))


def test_numbers_beside_a_threshold_are_rounded_as_the_model_rounds_them(wrapped):
    X = np.random.default_rng(0).normal(size=(64, 1))
    model = xgb.XGBRegressor(**XGB).fit(X, X[:, 0])
    near = (X.astype(np.float32) * (1 + np.linspace(-2e-7, 2e-7, 33))).reshape(-1, 1)
    predictor, _ = wrapped(model, X)
    assert isinstance(predictor, Trees)
    np.testing.assert_allclose(
        predictor.means(near.T[None], 1).ravel(), model.predict(near), atol=1e-5
    )


@pytest.mark.parametrize(
    "name",
    ["xgboost binary", "lightgbm multiclass", "lightgbm one against all", "booster multiclass"],
)
def test_log_odds_are_taken_before_averaging(name, table, wrapped):
    (model, columns, kind), (X, y) = READ[name], table
    model.fit(X[columns], target(kind, y))
    predictor, rows = wrapped(model, X[columns], scale="log_odds", output=model.classes_[0])
    p = model.predict_proba(X[columns])[:, 0].astype(float)
    expected = np.log(p / (1 - p)).reshape(-1, 16).mean(axis=1)
    assert isinstance(predictor, Trees)
    np.testing.assert_allclose(predictor.means(rows.T[None], 16).ravel(), expected, atol=1e-5)


def test_a_certain_forest_is_an_error_on_the_log_odds_scale(wrapped):
    X = np.repeat([[0.0], [0.0], [1.0], [1.0]], 100, axis=0)
    model = tree.DecisionTreeClassifier().fit(X, np.r_[np.arange(200) % 2, np.ones(200)])
    predictor, rows = wrapped(model, X, scale="log_odds")
    assert isinstance(predictor, Trees)
    with pytest.raises(ValueError, match=r"exactly 0 or 1, as for the sample \{0: 1.0\}"):
        predictor.means(rows.T[None], 4)


def test_a_subclass_with_its_own_predict_is_called(table, wrapped):
    class Capped(tree.DecisionTreeRegressor):
        def predict(self, X):
            return np.where(X.x > 50, 0, super().predict(X))

    X, y = table
    predictor, _ = wrapped(Capped().fit(X[NUMERIC], y), X[NUMERIC])
    assert not isinstance(predictor, Trees)


def test_a_model_that_refuses_missing_cells_still_refuses_them(table, wrapped):
    X, y = table
    predictor, rows = wrapped(ensemble.GradientBoostingRegressor(**FEW).fit(X[["x"]], y), X[["x"]])
    rows[7] = np.nan
    assert isinstance(predictor, Trees)
    with pytest.raises(ValueError, match="NaN"):
        predictor.means(rows.T[None], 4)


def test_used_marks_the_columns_that_are_split_on(table, wrapped):
    X = table[0][NUMERIC]
    predictor, _ = wrapped(
        tree.DecisionTreeRegressor(max_depth=2).fit(X, 2 * (X.x > 0) + X.flag), X
    )
    assert np.array(predictor.schema.names)[predictor.used].tolist() == ["flag", "x"]
    assert predictor.threadsafe


def test_a_refitted_model_is_read_again(table, wrapped):
    X, y = table
    model = lgb.LGBMRegressor(**LGB).fit(X, y)
    predictor, rows = wrapped(model, X)
    assert predictor.for_rows(rows, predictor.schema) is predictor
    model.fit(X, y + 0.01 * X.x)
    assert_agrees(predictor.for_rows(rows[:1], predictor.schema), model.predict, mixtures(X))


def test_rows_with_new_categories_blanks_and_fractions_are_the_models_own(table, wrapped):
    X, y = table
    model = lgb.LGBMRegressor(**LGB).fit(X, y)
    predictor, _ = wrapped(model, X)
    new = mixtures(X).assign(count=lambda t: (t["count"] + 0.4).where(t.x < 1))
    new["kind"] = new.kind.cat.add_categories("z").where(new.w < 1, "z")
    rows = predictor.schema.read(new)
    widened = predictor.for_rows(rows.matrix, rows.schema)
    assert isinstance(widened, Trees)
    assert_agrees(widened, model.predict, new)


def test_a_tree_predictor_survives_pickling(table, wrapped):
    X, y = table
    model = xgb.XGBClassifier(**XGB).fit(X, y > 3)
    predictor, rows = wrapped(model, X)
    copy = cloudpickle.loads(cloudpickle.dumps(predictor))
    assert copy.for_rows(rows, copy.schema) is copy
    assert_agrees(copy, model.predict_proba, mixtures(X))
