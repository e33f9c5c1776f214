"""Exact marginal values of tree ensembles, against brute force, enumeration and other libraries."""

import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from math import factorial

import cloudpickle
import lightgbm as lgb
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from catboost import CatBoostClassifier
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import probshap as ps
from probshap.engine import Effort, Execution, solve
from probshap.estimands import tree_job
from probshap.estimands.exact_trees import exact_where_possible
from probshap.estimands.tree_job import TreeJob
from probshap.estimands.tree_model import TreeModel
from probshap.families.rows import TableRows
from probshap.tables import Training
from tests.truth import brute_force, rms

XGB = {"n_estimators": 6, "max_depth": 5, "n_jobs": 1, "enable_categorical": True}
LGB = {"n_estimators": 6, "n_jobs": 1, "verbose": -1, "min_child_samples": 3}
LGB |= {"min_data_per_group": 3, "cat_smooth": 1}
CAT = {"iterations": 6, "depth": 4, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
FOREST = {"n_estimators": 3, "random_state": 0}
ALL, NUMERIC = ["x", "kind", "gappy", "count", "b"], ["x", "gappy", "count", "b"]


def marginal(model, table, **options):
    return ps.Explainer(model, table, kind="marginal", **options)


@pytest.fixture(params=["patterns", "pairs"])
def solved(request, monkeypatch):
    """Force one kernel, however small the problem. The list gets an item for each batch solved."""
    steps, batches, run = (0, 1) if request.param == "patterns" else (1, 0), [], TreeJob.run
    monkeypatch.setattr(TreeModel, "steps", lambda *_: steps)
    monkeypatch.setattr(TreeJob, "run", lambda *arguments: batches.append(1) or run(*arguments))
    return batches


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 150
    X = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "kind": pd.Categorical(rng.choice([*"tuvpq", None], n), categories=[*"tuvpq"]),
            "gappy": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
            "count": 1 + rng.poisson(2, size=n),
            "b": rng.normal(size=n),
        }
    )
    y = X.x * (X["count"] - 3) + X.gappy.fillna(2) * X.b + 2 * X.kind.isin([*"uq"]) * (X.x > 0)
    return X, y.to_numpy()


@pytest.fixture(scope="module")
def booster(table):
    return lgb.LGBMRegressor(**LGB).fit(*table)


def wide_table(rows, columns):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, columns)).astype(np.float32)).add_prefix("x")
    return X, np.sin(X.sum(axis=1) / 3) + X.x0 * X.x1 + rng.normal(size=rows)


def assert_same(result, expected, tolerance=1e-10):
    for field in ("values", "base_values", "predictions", "mc_error", "coalition_values"):
        np.testing.assert_allclose(getattr(result, field), getattr(expected, field), 0, tolerance)
    for field in ("draw_array", "base_draw_array") if expected.has_posterior else ():
        np.testing.assert_allclose(getattr(result, field), getattr(expected, field), 0, tolerance)
    assert result.coalitions.equals(expected.coalitions)
    np.testing.assert_allclose(result.msev(), expected.msev(), 0, 10 * tolerance)


def one_hot(last):
    gappy = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    parts = (OneHotEncoder(), ["kind"]), (gappy, ["gappy", "x"])
    return make_pipeline(make_column_transformer(*parts, remainder="passthrough"), last)


ODDS, LOG = {"scale": "log_odds"}, {"scale": "log"}
MODELS = {
    "xgboost": (xgb.XGBRegressor(**XGB), ALL, "real", {}),
    "xgboost, two targets": (xgb.XGBRegressor(**XGB), NUMERIC, "pair", {}),
    "xgboost, second target": (xgb.XGBRegressor(**XGB), NUMERIC, "pair", {"output": 1}),
    "xgboost, first class": (xgb.XGBClassifier(**XGB), ALL, "binary", ODDS | {"output": 0}),
    "lightgbm, poisson": (lgb.LGBMRegressor(**LGB, objective="poisson"), ALL, "positive", LOG),
    "catboost": (CatBoostClassifier(**CAT), NUMERIC, "binary", ODDS),
    "histogram": (
        ensemble.HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=3),
        ALL,
        "binary",
        ODDS,
    ),
    "forest, classes": (ensemble.RandomForestClassifier(**FOREST), NUMERIC, "three", {}),
    "forest, first class": (
        ensemble.ExtraTreesClassifier(**FOREST),
        NUMERIC,
        "binary",
        {"output": 0},
    ),
    "pipeline": (one_hot(ensemble.RandomForestRegressor(**FOREST)), ALL, "real", {}),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_library_gives_the_draws_of_its_own_predictions(name, table, solved):
    (model, columns, target, options), (X, y) = MODELS[name], table
    targets = {"real": y, "pair": np.c_[y, y**2], "positive": np.exp(y / 4)}
    targets |= {"binary": (y > 0.5).astype(int), "three": np.digitize(y, [0, 1])}
    explainer = marginal(model.fit(X[columns], targets[target]), X[columns], **options)
    result = explainer(X[columns][:3], draws=5)
    assert solved == [1]
    predict = getattr(model, "predict_proba", model.predict)
    if target == "binary":
        options = {"output": 1} | options
    expected = marginal(lambda table: predict(table), X[columns], **options)(
        X[columns][:3], draws=5
    )
    assert_same(result, expected, 1e-5 if "xgboost" in name else 1e-10)


def test_values_and_interactions_of_groups_match_brute_force(table, booster, solved):
    X, players = table[0], [["x", "b"], ["kind"], ["gappy"], ["count"]]
    explainer = marginal(booster, X, groups={"pair": players[0]})
    result = explainer(X[:1], interactions=True, decompose=True, draws=4)
    assert result.feature_names == ["pair", "kind", "gappy", "count"]

    def mean_prediction(coalition):
        copies = X.iloc[[0] * len(X)].set_axis(X.index)
        return booster.predict(
            X.assign(**{c: copies[c] for i in coalition for c in players[i]})
        ).mean()

    worth = {frozenset(s): mean_prediction(s) for k in range(5) for s in combinations(range(4), k)}
    values, matrix = brute_force(worth.get, 4), np.zeros((4, 4))
    for i, j in combinations(range(4), 2):
        for s in (s for s in worth if not s & {i, j}):
            weight = factorial(len(s)) * factorial(2 - len(s)) / factorial(3)
            gain = worth[s | {i, j}] - worth[s | {i}] - worth[s | {j}] + worth[s]
            matrix[[i, j], [j, i]] += weight * gain / 2
    matrix += np.diag(values - matrix.sum(axis=1))
    np.testing.assert_allclose(result.values[0], values, atol=1e-12)
    np.testing.assert_allclose(result.direct.values[0], values, atol=1e-12)
    np.testing.assert_allclose(result.interactions.values[0], matrix, atol=1e-12)
    assert solved
    assert not result.indirect.values.any()
    assert not result.interactions.mc_error.any()


@pytest.mark.parametrize("samples", [None, 4100])
@pytest.mark.parametrize("clustered", [False, True])
def test_weights_clusters_and_a_sampled_background_are_those_of_enumeration(
    samples, clustered, solved
):
    X, y = wide_table(4500, 3)
    model, rng = lgb.LGBMRegressor(**LGB).fit(X, y), np.random.default_rng(0)
    clusters = rng.integers(40, size=len(X)) if clustered else None
    rows = TableRows(Training.read(X, rng.exponential(size=len(X)), clusters=clusters))
    options = {"draws": 40, "samples": samples}
    result = marginal(model, rows)(X[:2], **options)
    assert_same(result, marginal(model, rows)(X[:2], max_coalitions=8, **options))
    assert solved == [1]
    assert result.mc_error.all() == bool(samples)


def test_an_ordering_gives_asymmetric_values(table, booster, solved):
    graph = ps.ChainGraph([["x", "gappy"], ["b"], ["count", "kind"]])
    explainer = marginal(booster, table[0], graph=graph, asymmetric=True)
    expected = explainer(table[0][:3], draws=5, max_coalitions=32)
    assert_same(explainer(table[0][:3], draws=5), expected)
    assert solved == [1]


@pytest.mark.parametrize("options", [{"draws": 7}, {"posterior": False}, {"samples": 90}])
def test_each_draw_takes_its_own_model(table, options, solved):
    X, y = table
    models = [lgb.LGBMRegressor(**LGB).fit(X[k::3], y[k::3]) for k in range(3)]
    explainer = marginal(ps.PredictorDraws(models), X)
    assert_same(explainer(X[:2], **options), explainer(X[:2], max_coalitions=32, **options))
    assert solved


def test_a_pipeline_against_one_reference_row(table, solved):
    X, y = table
    model = one_hot(ensemble.RandomForestRegressor(**FOREST)).fit(X, y)
    explainer = marginal(model, X, reference=X[5:6])
    assert_same(explainer(X[:1]), explainer(X[:1], max_coalitions=32))
    assert solved


def test_a_pipeline_is_exact_for_categories_that_the_background_lacks(table, solved):
    X, y = table
    model = one_hot(ensemble.RandomForestRegressor(**FOREST)).fit(X, y)
    explainer = marginal(model, X[X.kind.isin([*"tv"]) & X.gappy.notna()])
    rows = pd.concat([X[X.kind == "u"][:2], X[X.gappy.isna()][:1], X[X.kind == "t"][:1]])
    with warnings.catch_warnings(action="ignore", category=ps.ReliabilityWarning):
        expected = explainer(rows, draws=4, max_coalitions=32)
        assert_same(explainer(rows, draws=4), expected)
        alone = explainer(rows[3:], draws=4)
    np.testing.assert_allclose(alone.values, expected.values[3:], 0, 1e-10)
    assert solved == [1, 1]


def test_cells_that_equal_the_references_get_exactly_zero_in_one_batch(solved):
    X, y = wide_table(300, 20)
    X = (X > 0).astype(float)
    result = marginal(xgb.XGBRegressor(**XGB).fit(X, y), X, reference=X[:1])(X[:30])
    assert solved == [1]
    assert not result.values[(X[:30] == X.iloc[0]).to_numpy()].any()
    gaps = result.predictions - result.base_values
    np.testing.assert_allclose(result.values.sum(axis=1)[1:], gaps[1:], 0, 1e-12)


def test_an_exposure_is_a_player_of_its_own(table, solved):
    X, y = table[0][NUMERIC], np.exp(table[1] / 4)
    model = xgb.XGBRegressor(**XGB, objective="count:poisson")
    model.fit(X.drop(columns="count"), y, base_margin=np.log(X["count"]))
    explainer = marginal(model, X, exposure="count", scale="log")
    expected = explainer(X[:3], draws=5, max_coalitions=16)
    assert_same(explainer(X[:3], draws=5), expected, 1e-5)
    assert solved == [1]


def test_what_is_no_sum_of_leaf_games_keeps_its_coalitions(table, booster, solved):
    X, y = table
    complete = X[["x", "b", "count"]]
    rotated = make_pipeline(PCA(), ensemble.RandomForestRegressor(**FOREST)).fit(complete, y)
    sparse = ps.ChainGraph.from_graph(nx.DiGraph([("x", "b"), ("gappy", "count"), ("x", "kind")]))
    for explainer, rows in [
        (marginal(lgb.LGBMClassifier(**LGB).fit(X, y > 0), X), X),
        (marginal(booster, X, link=np.arcsinh), X),
        (marginal(booster, X, graph=sparse, asymmetric=True), X),
        (marginal(rotated, complete), complete),
    ]:
        explainer(rows[:1], posterior=False)
    assert not solved


def test_rows_do_not_depend_on_batches_workers_or_checkpoints(solved, tmp_path):
    X, y = wide_table(300, 20)
    explainer = marginal(lgb.LGBMRegressor(**LGB).fit(X, y), X)
    whole = explainer(X[:16], draws=40)
    assert whole.coalitions is None
    np.testing.assert_allclose(
        explainer(X[5:6], draws=40).draw_array, whole.draw_array[:, 5:6], 0, 1e-13
    )
    with ThreadPoolExecutor(2) as pool:
        shared_out = explainer(X[:16], draws=40, executor=pool, checkpoint=tmp_path)
    solved.clear()
    resumed = explainer(X[:16], draws=40, checkpoint=tmp_path)
    assert not solved
    for result in (shared_out, resumed):
        np.testing.assert_allclose(result.draw_array, whole.draw_array, 0, 1e-13)
    with pytest.raises(ValueError, match="was made with other"):
        explainer(X[:16], draws=40, checkpoint=tmp_path, interactions=True)

    _, job, rows = explainer._problem.prepare(X[:16])
    sent = cloudpickle.loads(cloudpickle.dumps(exact_where_possible(job, Effort())))
    outcome = solve(sent, rows, Effort(), Execution())
    np.testing.assert_allclose(outcome.values[:, 0, :-1], whole.values, 0, 1e-13)


def test_a_tolerance_adds_background_rows_and_a_cost_counts_them():
    X, y = wide_table(400, 20)
    explainer = marginal(lgb.LGBMRegressor(**LGB).fit(X, y), X)
    exact = explainer(X[:4], posterior=False, tolerance=1e-9)
    grown = explainer(X[:4], posterior=False, samples=50, tolerance=1e-9)
    assert (grown.settings["samples"], grown.settings["tolerance_met"]) == (400, True)
    np.testing.assert_allclose(grown.values, exact.values, atol=1e-12)
    cost = explainer.cost(X[:4], posterior=False)
    assert cost.predictions == exact.settings["predictions"] == 4 * 400
    assert cost.seconds > 0


@pytest.mark.parametrize("limit", ["MOST_STEPS", "MOST_STEPS_PER_BATCH"])
def test_too_much_work_samples_the_background_and_counts_the_error(limit, monkeypatch):
    X, y = wide_table(1024, 20)
    model = lgb.LGBMRegressor(**LGB).fit(X, y)
    exact = marginal(model, X)(X[:5], posterior=False)
    monkeypatch.setattr(tree_job, limit, 0)
    results = [marginal(model, X, seed=seed)(X[:5], posterior=False) for seed in range(12)]
    assert results[0].settings["samples"] == 256
    ratio = rms([r.values - exact.values for r in results]) / rms([r.mc_error for r in results])
    assert 0.7 < ratio < 1.4


def test_draws_of_interactions_that_fit_nowhere_are_refused_before_any_work(solved, monkeypatch):
    X, y = wide_table(5000, 100)
    explainer = marginal(lgb.LGBMRegressor(**LGB).fit(X[:300], y[:300]), X[:300])
    usage = shutil.disk_usage(".")._replace(free=10**10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(ValueError, match=r"draws need 20\.6 GB"):
        explainer(X, interactions=True)
    assert not solved


def test_cells_that_the_background_never_held_are_explained(table, booster, solved):
    X = table[0]
    rows = X[:2].assign(x=np.nan, kind=pd.Categorical(["new", "u"]))
    explainer = marginal(booster, X)
    with pytest.warns(ps.ReliabilityWarning, match="never did"):
        assert_same(explainer(rows, draws=4), explainer(rows, draws=4, max_coalitions=32))
    assert solved == [1]


def test_a_path_with_more_players_than_a_mask_holds():
    """Each flag is split off in turn, so the row of zeros passes them all."""
    X = np.vstack([np.eye(70), np.zeros((1, 70))])
    y = np.append(2.0 ** -(np.arange(70) ** 0.5), 0)
    model = ensemble.RandomForestRegressor(1, bootstrap=False).fit(X, 1 + y * (-1) ** np.arange(71))
    assert model.estimators_[0].get_depth() == 70
    result = marginal(model, X)(X[-1:], posterior=False)
    # This row differs from each background row in one column, which gets the whole difference.
    expected = (model.predict(X[-1:]) - model.predict(X[:-1])) / len(X)
    np.testing.assert_allclose(result.values[0], expected, atol=1e-14)
    assert result.settings["coalitions"] == 0


def test_a_wide_result_with_mediators_saves_and_loads(tmp_path):
    X, y = wide_table(200, 20)
    result = marginal(lgb.LGBMRegressor(**LGB).fit(X, y), X)(X[:3], through=["x1"], draws=4)
    result.save(tmp_path / "result.nc")
    loaded = ps.load(tmp_path / "result.nc")
    np.testing.assert_array_equal(loaded.draw_array, result.draw_array)
    assert not loaded.mc_error.any()
    assert not loaded.through["x1"].values.any()
    assert loaded.coalitions is None


@pytest.mark.long
def test_a_deep_wide_forest_agrees_with_shap(solved):
    shap = pytest.importorskip("shap")
    X, y = wide_table(1500, 70)
    X = X.round(2)  # shap rounds thresholds to float32, so no cell may be close to one.
    model = ensemble.RandomForestRegressor(2, max_features=8, random_state=0).fit(X, y)
    assert max(tree.get_depth() for tree in model.estimators_) > 25
    background, rows = X[:200] + np.float32(0.001), X[-5:] + np.float32(0.001)
    peer = shap.TreeExplainer(model, shap.maskers.Independent(background, max_samples=200))
    result = marginal(model, background)(rows, posterior=False)
    np.testing.assert_allclose(result.values, peer.shap_values(rows), atol=1e-6)


@pytest.mark.long
def test_values_and_interactions_of_40_features_agree_with_woodelf(solved):
    woodelf = pytest.importorskip("woodelf")
    X, y = wide_table(600, 40)
    model = xgb.XGBRegressor(n_estimators=30, max_depth=6, n_jobs=1).fit(X, y)
    peer, rows = woodelf.WoodelfExplainer(model, X[:500]), X[500:]
    result = marginal(model, X[:500])(rows, posterior=False, interactions=True)
    np.testing.assert_allclose(result.values, peer.shap_values(rows, verbose=False), atol=1e-5)
    expected = peer.shap_interaction_values(rows, verbose=False)
    np.testing.assert_allclose(result.interactions.values, expected, atol=1e-5)
