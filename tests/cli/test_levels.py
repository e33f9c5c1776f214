"""A model gets the levels that it was fitted on, however the cells look."""

import sys
from pathlib import Path
from types import SimpleNamespace

import catboost
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

EFFECTS = np.array([10.0, 0.0, -4.0])
# The cells of the file, and the values that the model was fitted on.
CASES = {
    "codes": (["01", "02", "10"], ["01", "02", "10"]),
    "padded numbers": (["01", "02", "10"], [1, 2, 10]),
    "the level NA": (["NA", "EU", "AS"], ["NA", "EU", "AS"]),
    "NA for missing": (["NA", "EU", "AS"], [np.nan, "EU", "AS"]),
    "the level None": (["None", "Gas", "Oil"], ["None", "Gas", "Oil"]),
    "None for missing": (["None", "Gas", "Oil"], [np.nan, "Gas", "Oil"]),
    "spaces kept": ([" Private", " State", " Self"], [" Private", " State", " Self"]),
    "spaces dropped": ([" Private", " State", " Self"], ["Private", "State", "Self"]),
}


def pipeline(table, target, *before):
    encoder = make_pipeline(*before, OneHotEncoder(handle_unknown="ignore"))
    coding = make_column_transformer((encoder, ["c"]), remainder="passthrough")
    return make_pipeline(coding, Ridge()).fit(table, target)


def wrapped(table, target):
    model = pipeline(table, target, SimpleImputer(strategy="constant", fill_value=table["c"][2]))
    return TransformedTargetRegressor(model).fit(table, target)


def own_step(table, target):
    return pipeline(table, target, FunctionTransformer())


def function(table, target):
    def predict(X):
        return X["x"] + sum(
            effect * (X["c"].isna() if pd.isna(level) else X["c"].isin([level]))
            for level, effect in zip(table["c"][:3], EFFECTS + 1, strict=True)
        )

    return SimpleNamespace(predict=predict)


@pytest.fixture
def predictions(quick, monkeypatch):
    def run(model, columns, *options):
        lines = [",".join(map(str, row)) for row in zip(*columns.values(), strict=True)]
        Path("train.csv").write_text("\n".join([",".join(columns), *lines]))
        Path("rows.csv").write_text("\n".join([",".join(columns), *lines[:3]]))
        monkeypatch.setitem(sys.modules, "stored", SimpleNamespace(model=model))
        run = quick("--model", "stored:model", "--no-posterior", *options)
        return run.error if run.status else run.values["prediction"][:: len(columns)].to_numpy()

    return run


def tables(cells, levels):
    x = np.random.default_rng(0).normal(size=30).round(2)
    return {"x": x, "c": cells * 10}, pd.DataFrame({"x": x, "c": levels * 10})


@pytest.mark.parametrize("make", [pipeline, wrapped, own_step, function])
@pytest.mark.parametrize("case", CASES)
def test_the_model_gets_its_own_levels(predictions, case, make):
    columns, table = tables(*CASES[case])
    model = make(table, np.tile(EFFECTS, 10))
    np.testing.assert_allclose(predictions(model, columns), model.predict(table[:3]))


@pytest.mark.parametrize("make", [pipeline, function])
@pytest.mark.parametrize("levels", [["01", "02", "10"], ["1", "2", "10"], [1, 2, 10]])
def test_declared_categories_keep_the_models_spelling(predictions, levels, make):
    columns, table = tables(levels, levels)
    model = make(table, np.tile(EFFECTS, 10))
    found = predictions(model, columns, "--categorical", "c")
    np.testing.assert_allclose(found, model.predict(table[:3]))


@pytest.mark.parametrize("case", ["codes", "padded numbers", "the level NA", "spaces kept"])
def test_catboost_gets_its_own_levels(predictions, case):
    columns, table = tables(*CASES[case])
    model = catboost.CatBoostRegressor(
        iterations=8, cat_features=["c"], one_hot_max_size=4, thread_count=1, logging_level="Silent"
    ).fit(table, np.tile(EFFECTS, 10))
    np.testing.assert_allclose(predictions(model, columns), model.predict(table[:3]), atol=1e-6)


def test_two_columns_that_each_break_the_model_are_both_put_right(predictions):
    def predict(X):
        return X["a"].str[0].eq("0") + 2.0 * X["b"].str[-1].eq("7")

    columns = {"a": ["01", "02", "10"] * 5, "b": ["07", "11", "07"] * 5}
    assert predictions(predict, columns).tolist() == [3, 1, 2]


@pytest.mark.parametrize(
    "format", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y %H:%M", "%d %b %Y"]
)
def test_a_model_of_dates_gets_dates(predictions, format):
    days = pd.date_range("2024-03-01", periods=30)
    columns = {"x": np.arange(30) / 4, "day": days.strftime(format)}
    found = predictions(lambda X: X["x"] * 0 + X["day"].dt.dayofyear, columns)
    assert found.tolist() == [61, 62, 63]


def test_dates_whose_day_and_month_could_be_swapped_are_refused(predictions):
    columns = {"x": np.arange(12) / 4, "day": [f"0{1 + i % 3}/04/2024" for i in range(12)]}
    assert "day or the month first" in predictions(lambda X: X["day"].dt.day, columns)
    assert predictions(lambda X: 1.0 * (X["day"] == "02/04/2024"), columns).tolist() == [0, 1, 0]
