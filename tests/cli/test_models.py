import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import probshap as ps

FEATURES = ["size", "staff", "growth"]


@pytest.fixture
def people(quick):
    """Mixed columns, in files too. No category is in sorted order, and one is called NA."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "net pay": rng.normal(size=120).round(3),
            "region": pd.Categorical(rng.choice(["NA", "EU", "Asia"], 120), ["NA", "EU", "Asia"]),
            "plan": pd.Categorical(rng.choice([30, 10], 120), [30, 10]),
            "member": rng.random(120) < 0.5,
        }
    )
    score = table["net pay"] + 2 * (table["region"] == "NA") - (table["plan"] == 10)
    table[4:].to_csv("train.csv", index=False)
    table[:4].to_csv("rows.csv", index=False)
    return table, score + table["member"]


def explained(model, table, start=4, **options):
    return ps.Explainer(model, table[start:], kind="marginal", **options)(table[:start])


def lightgbm_file(features, target, kind=lightgbm.LGBMRegressor):
    small = {"min_child_samples": 5, "min_data_per_group": 5, "cat_smooth": 1, "verbose": -1}
    model = kind(n_estimators=5, num_leaves=8, **small).fit(features, target)
    model.booster_.save_model("model.txt")
    return model


def test_an_xgboost_classifier_keeps_its_categories(quick, people):
    table, score = people
    model = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True).fit(table, score > 0.5)
    model.save_model("model.ubj")
    quick("--model", "model.ubj", "--scale", "log_odds").matches(
        explained(model, table, scale="log_odds")
    )
    table[:4].assign(region="Eu").to_csv("rows.csv", index=False)
    error = quick("--model", "model.ubj").error
    assert "rows.csv, line 2: column 'region' holds 'Eu'" in error
    assert "Did you mean 'EU'?" in error


def test_a_blank_flag_reaches_xgboost_as_missing(quick, people):
    table, score = people
    model = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True).fit(table, score)
    model.save_model("model.json")
    rows = table[:4].assign(member=pd.array([True, None, False, True]))
    rows.to_csv("rows.csv", index=False)
    sums = quick().values.groupby("row")["mean"].sum()
    np.testing.assert_allclose(np.diff(sums), np.diff(model.predict(rows)), atol=1e-5)


def test_xgboost_categories_may_be_bare_codes(quick, people):
    table, score = people
    table = table[["net pay"]].assign(region=table["region"].cat.codes.astype(int))
    cells = xgboost.DMatrix(
        table.to_numpy(), score, feature_names=list(table), feature_types=["q", "c"]
    )
    booster = xgboost.train({}, cells, 3)
    booster.save_model("model.json")
    table.to_csv("train.csv", index=False)
    sums = quick("--rows", "train.csv").values.groupby("row", sort=False)["mean"].sum()
    np.testing.assert_allclose(np.diff(sums), np.diff(booster.predict(cells)), atol=1e-5)


def test_a_lightgbm_classifier_explains_all_classes_or_one(quick, people):
    table, score = people
    model = lightgbm_file(table, np.digitize(score, [0, 1.5]), lightgbm.LGBMClassifier)
    run = quick("--model", "model.txt")
    run.matches(explained(model, table))
    assert run.values["output"][:4].tolist() == [0, 1, 2, 0]
    np.testing.assert_allclose(run.values["prediction"][:3], model.predict_proba(table)[0])
    quick("--model", "model.txt", "--output", "2").matches(explained(model, table, output=2))


def test_a_category_that_lightgbm_never_saw_is_warned_of(quick, people):
    table, score = people
    model = lightgbm_file(table, score)
    rows = table[:4].assign(region="Mars")
    rows.to_csv("rows.csv", index=False)
    run = quick("--model", "model.txt")
    assert "holds 'Mars', which is not among the model's categories" in run.err
    with pytest.warns(ps.ReliabilityWarning):
        run.matches(ps.Explainer(model, table[4:], kind="marginal")(rows))


def test_lightgbms_ordered_categories_are_found(quick, people):
    table, score = people
    table["region"] = table["region"].cat.as_ordered()
    model = lightgbm_file(table, score)
    quick("--model", "model.txt").matches(explained(model, table))
    quick("--model", "model.txt", "--categorical", "plan, region").matches(explained(model, table))


@pytest.mark.parametrize("levels", [[10, 20, 30], [1, 2, 3], [2, 1, 0]])
def test_lightgbms_levels_do_not_go_to_a_column_of_marked_codes(quick, levels):
    rng = np.random.default_rng(0)
    size = pd.Categorical(rng.choice(levels, 200), levels, ordered=True)
    table = pd.DataFrame({"shop": rng.integers(1, 3 + (levels[0] == 2), 200), "size": size})
    model = lightgbm.LGBMRegressor(n_estimators=10, verbose=-1)
    model.fit(table, size.astype(int) + table["shop"], categorical_feature=["shop"])
    model.booster_.save_model("model.txt")
    table.to_csv("train.csv", index=False)
    values = quick("--model", "model.txt", "--rows", "train.csv", "--no-posterior").values
    np.testing.assert_allclose(values["prediction"][::2], model.predict(table))


def test_lightgbm_asks_where_levels_fit_two_columns(quick):
    codes = np.arange(90) % 3
    table = pd.DataFrame({"a": codes, "b": pd.Categorical(codes[::-1], [2, 1, 0], ordered=True)})
    model = lightgbm_file(table, codes)
    table[4:].to_csv("train.csv", index=False)
    table[:4].to_csv("rows.csv", index=False)
    assert "Pass all their names to --categorical" in quick("--model", "model.txt").error
    quick("--model", "model.txt", "--categorical", "b").matches(explained(model, table))


def test_a_count_model_takes_its_exposure(quick, shops):
    table = shops[1][["size", "staff", "growth"]].assign(staff=shops[1]["staff"] + 1)
    table[6:].to_csv("train.csv", index=False)
    table[:6].to_csv("rows.csv", index=False)
    model = xgboost.XGBRegressor(objective="count:poisson", n_estimators=4)
    margin = np.log(table["staff"])
    model.fit(table[["size", "growth"]], shops[1]["sales"].abs(), base_margin=margin)
    model.save_model("model.json")
    run = quick("--exposure", "Staff", "--scale", "log", "--label", "log sales")
    run.matches(explained(model, table, 6, exposure="staff", scale="log"))
    expected = np.log(model.predict(table[["size", "growth"]], base_margin=margin))
    np.testing.assert_allclose(run.values["prediction"][::3], expected[:6], atol=1e-5)
    quick("--exposure", "2").matches(explained(model, table[["size", "growth"]], 6, exposure=2.0))
    assert "Did you mean 'staff'?" in quick("--offset", "staf").error


def test_a_pipeline_gets_text_and_is_asked_for_a_class_by_label(quick, people, monkeypatch):
    table, score = people
    table = table.astype({"region": str, "plan": int})
    coding = make_column_transformer((OneHotEncoder(), ["region", "plan"]), remainder="passthrough")
    model = make_pipeline(coding, LogisticRegression()).fit(table, np.where(score > 0, "yes", "no"))
    monkeypatch.setitem(sys.modules, "stored", SimpleNamespace(model=model))
    run = quick("--model", "stored:model", "--output", "no", "--missing", "--categorical", "plan")
    np.testing.assert_allclose(
        run.values["mean"], explained(model, table, output="no").values.ravel(), atol=1e-12
    )


@pytest.mark.parametrize("source", ["own:predict", "own.py:predict"])
def test_a_function_gets_the_columns_of_the_ordering(quick, shops, source):
    Path("own.py").write_text("def predict(X):\n    return X.sum(axis=1)\n")
    run = quick("--model", source, "--ordering", "staff > size", "--no-posterior")
    table = shops[1][["size", "staff"]]
    np.testing.assert_allclose(run.values["mean"], np.ravel(table[:6] - table[6:].mean()))
    assert "gets 'size', 'staff'" in run.err


def test_one_stray_word_does_not_turn_numbers_into_categories(quick):
    Path("own.py").write_text("def predict(X):\n    return X['size'] * (X['staff'] != 7)\n")
    with open("train.csv", "a") as file:
        file.write("060,900,many,0.5,3\n")
    options = ["--model", "own:predict", "--columns", "size, staff"]
    assert "line 56: column 'staff' holds 'many'" in quick(*options).error


def test_a_model_without_names_goes_by_position(quick, shops):
    table = shops[1][["growth", "size"]]
    model = xgboost.XGBRegressor(n_estimators=3).fit(table.to_numpy(), shops[1]["sales"])
    model.save_model("model.json")
    assert "takes 2 unnamed columns, but would get 4" in quick("--index", "shop").error
    quick("--columns", "growth, size").matches(explained(model, table, 6))


def test_early_stopping_is_honoured(quick, shops):
    table, sales = shops[1][FEATURES], shops[1]["sales"]
    model = xgboost.XGBRegressor(early_stopping_rounds=3)
    model.fit(table, sales, eval_set=[(table, sales[::-1])], verbose=False).save_model("model.json")
    run = quick()
    run.matches(explained(model, table, 6))
    assert "stopped early" in run.err


def test_numbers_cannot_be_made_categories_behind_a_boosters_back(quick):
    assert "takes 'staff' as numbers" in quick("--categorical", "staff").error


def test_a_pickle_is_not_opened(quick):
    class Marker:
        def __reduce__(self):
            return Path.touch, (Path("opened"),)

    Path("model.json").write_bytes(pickle.dumps(Marker()))
    assert "is a pickle" in quick().error
    assert not Path("opened").exists()


def test_other_and_damaged_model_files_are_refused(quick, people):
    assert "not a model file" in quick("--model", "train.csv").error
    lightgbm_file(*people)
    for path in map(Path, ("model.json", "model.txt")):
        path.write_bytes(path.read_bytes()[:1500])
        assert "may be damaged" in quick("--model", str(path)).error


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("nowhere:model", "No module named 'nowhere'"),
        ("own:model", "has no attribute 'model'"),
        ("own:predict", "--model failed with KeyError: 'area'"),
    ],
)
def test_a_fault_in_the_users_module_is_one_line(quick, source, words):
    Path("own.py").write_text("def predict(X):\n    return X['area']\n")
    assert words in quick("--model", source, "--index", "shop").error
