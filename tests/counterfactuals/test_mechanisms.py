"""References and counterfactuals of the default family, against a known structural model."""

from functools import cache

import networkx as nx
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import probshap as ps
from tests.truth import brute_force, rms

pytestmark = pytest.mark.long

EDGES = {
    "smokes": ["age"],
    "weight": ["age", "smokes"],
    "stage": ["weight"],
    "pressure": ["smokes", "weight"],
    "spend": ["age"],
    "total": ["pressure", "weight"],
    "ratio": ["weight", "age"],
    "region": ["age"],
    "sugar": ["weight"],
}
GRAPH = ps.ChainGraph.from_graph(nx.DiGraph(EDGES).reverse())
NAMES = ["age", *EDGES]


def simulate(z, **settings):
    """Normal noise `z` has a line for each column, and two more."""
    x = {}

    def put(name, value):
        x[name] = np.broadcast_to(settings.get(name, value), z.shape[1:])

    put("age", 5 + z[0])
    put("smokes", 0.8 * (x["age"] - 5) + z[1] > 0.2)
    put("weight", 70 + 4 * np.sin(x["age"]) - 5 * x["smokes"] + 3 * z[2])
    put("stage", np.digitize((x["weight"] - 66) / 4 + z[3], [-1, 0, 1]))
    put("pressure", np.rint(2 * x["weight"] + 6 * x["smokes"] + 5 * z[4]).astype(int))
    put("spend", np.where(x["age"] + z[5] > 5, np.exp(0.3 * x["age"] + 0.4 * z[10]), 0))
    put("total", x["pressure"] + 2 * x["weight"])
    put("ratio", x["weight"] / x["age"])
    put("region", np.array(["north", "west", "east"])[np.digitize(x["age"] + z[8], [4.5, 5.5])])
    put("sugar", np.where(z[11] > 1.3, np.nan, np.round(x["weight"] / 10 + 0.4 * z[9], 1)))
    return pd.DataFrame(x).astype({"sugar": np.float32, "region": "category"})


def model(X):
    sugar = X["sugar"].fillna(7)
    return (
        X["pressure"] / 10 + X["stage"] * X["smokes"] + np.sqrt(X["spend"]) + sugar * X["age"] / 5
    )


NOISE = np.random.default_rng(0).normal(size=(12, 4200))
TRAIN, TEST = simulate(NOISE[:, :4000]), simulate(NOISE[:, 4000:])


@pytest.fixture(scope="module")
def explainer():
    features = ps.fit(TRAIN, mechanisms={"ratio": lambda x: x["weight"] / x["age"]})
    return ps.Explainer(model, features, GRAPH)


def noise_given(row, count=2**13):
    """The true noise given a row: each number is fixed, or lies in an interval."""
    u = stats.qmc.Sobol(12, rng=0).random(count).T
    age, weight, smokes = row["age"], row["weight"], row["smokes"]
    z = special.ndtri(u)
    z[0], z[2] = age - 5, (weight - 70 - 4 * np.sin(age) + 5 * smokes) / 3

    def between(k, low, high):
        z[k] = stats.truncnorm.ppf(u[k], low, high)

    between(1, *np.array([-np.inf, 0.2, np.inf])[int(smokes) :][:2] - 0.8 * (age - 5))
    between(3, *np.array([-np.inf, -1, 0, 1, np.inf])[row["stage"] :][:2] - (weight - 66) / 4)
    between(4, *(row["pressure"] + np.array([-0.5, 0.5]) - 2 * weight - 6 * smokes) / 5)
    between(5, *np.array([-np.inf, 5, np.inf])[int(row["spend"] > 0) :][:2] - age)
    if row["spend"] > 0:
        z[10] = (np.log(row["spend"]) - 0.3 * age) / 0.4
    z[11] = 2 * np.isnan(row["sugar"])
    if not np.isnan(row["sugar"]):
        between(9, *(row["sugar"] + np.array([-0.05, 0.05]) - weight / 10) / 0.4)
    return z


def true_values(value, row, players):
    """`value` takes a mapping from the set columns to the row's values."""

    def of_coalition(present):
        return value({name: row[name] for i in present for name in players[i]})

    return brute_force(cache(of_coalition), len(players))


def test_with_nothing_changed_rows_come_back_exactly(explainer):
    rows = TEST.assign(pressure=TEST["pressure"] * 3, spend=TEST["spend"] * 1e4, ratio=1.0)
    for changes in ({}, {"age": rows["age"]}):
        result = explainer.counterfactual(rows, changes)
        pd.testing.assert_frame_equal(result.table, rows, check_exact=True)
        np.testing.assert_array_equal(result.values, result.predictions)
        np.testing.assert_allclose(result.values, model(rows), rtol=1e-14)


def test_a_tiny_change_moves_little_even_outside_the_training_range(explainer):
    rows = TEST.assign(pressure=TEST["pressure"] * 3, spend=TEST["spend"] * 1e4, total=0.0)
    rows["sugar"] += np.float32(0.03)
    rows["stage"] += 1
    result = explainer.counterfactual(rows, {"age": rows["age"] + 1e-5})
    assert (result.table["weight"] != rows["weight"]).mean() > 0.5
    pd.testing.assert_frame_equal(result.table, rows, rtol=1e-3, atol=1e-2)


def test_only_descendants_move_and_derived_columns_follow(explainer):
    result = explainer.counterfactual(TEST, {"smokes": False})
    table, kept = result.table, ["age", "spend", "region"]
    pd.testing.assert_frame_equal(table[kept], TEST[kept], check_exact=True)
    pd.testing.assert_frame_equal(table[~TEST["smokes"]], TEST[~TEST["smokes"]], check_exact=True)
    pd.testing.assert_series_equal(table.dtypes, TEST.dtypes)
    # The standard error of a regression's coefficient for smoking is about 0.12.
    assert (table["weight"] - TEST["weight"])[TEST["smokes"]].mean() == pytest.approx(5, abs=0.5)
    np.testing.assert_allclose(table["ratio"], table["weight"] / table["age"], rtol=1e-12)
    assert (table["sugar"].isna() == TEST["sugar"].isna()).all()
    moved = explainer.counterfactual(TEST, {"pressure": 100}).table
    np.testing.assert_allclose(moved["total"], 100 + 2 * TEST["weight"], rtol=1e-5)


def test_intervals_cover_the_true_counterfactuals(explainer):
    rows, ages = TEST[:60], np.random.default_rng(1).uniform(4, 6, 60)
    truth = [
        model(simulate(noise_given(row), age=age)).mean()
        for (_, row), age in zip(rows.iterrows(), ages, strict=True)
    ]
    table = explainer.counterfactual(rows, {"age": ages}).summary()
    assert rms(table["mean"] - truth) < 0.1 * rms(truth - model(rows))
    # Rows share one fit, so their errors are far from independent.
    assert (
        table["mean"].sub(truth).abs().le(3 * np.hypot(table["sd"], table["mc_error"])).mean() > 0.9
    )


def test_a_row_does_not_depend_on_the_others(explainer):
    whole = explainer.counterfactual(TEST, {"age": 5.0})
    alone = explainer.counterfactual(TEST[77:78], {"age": 5.0})
    np.testing.assert_allclose(alone.draws[:, 0], whole.draws[:, 77], rtol=1e-6)


def test_values_against_a_group_match_brute_force(explainer):
    groups = {"rest": [name for name in NAMES[3:] if name != "pressure"]}
    row, reference = TEST.iloc[0], TEST[1:4]
    result = ps.Explainer(model, explainer.features, GRAPH, groups=groups, reference=reference)(
        TEST[:1]
    )
    z = np.hstack([noise_given(other) for _, other in reference.iterrows()])
    players = list(result.players.values())
    truth = true_values(lambda settings: model(simulate(z, **settings)).mean(), row, players)
    error = np.hypot(result.sd, result.mc_error)
    assert error.max() < 0.1 * np.abs(truth).max()
    np.testing.assert_array_less(np.abs(result.values - truth), 4 * error + 1e-9)
    np.testing.assert_allclose(result.base_values, model(reference).mean())


def test_a_row_against_itself_gives_exact_zeros(explainer):
    result = ps.Explainer(model, explainer.features, GRAPH, reference=TEST[:1])(TEST[:1])
    assert not result.values.any()
    assert not result.draws.any()


def test_cells_that_the_model_never_saw_stay_as_they_are(explainer):
    rows = TEST[:3].assign(spend=[np.nan, 1.0, 1.0], region=["north", "south", "west"])
    with pytest.warns(ps.ReliabilityWarning, match="never did"):
        table = (
            ps.Explainer(lambda X: X["pressure"], explainer.features, GRAPH)
            .counterfactual(rows, {"age": 7.0})
            .table
        )
    assert np.isnan(table["spend"][0])
    assert table["region"][1] == "south"
    assert (table["weight"] != rows["weight"]).all()


def test_confounded_members_do_not_move_one_another():
    z = np.random.default_rng(2).normal(size=(5, 3000))
    table = pd.DataFrame({"cause": z[0], "a": z[0] + z[1] + z[3], "b": z[3] + z[2] / 2 - z[0]})
    table["effect"] = table["a"] + table["b"] + z[4]
    ordering, rows = [["cause"], ["a", "b"], ["effect"]], table[:20]
    explainer = ps.Explainer(lambda X: X["b"], table, ps.ChainGraph(ordering, confounding=True))
    for changed, other in ("ab", "ba"):
        moved = explainer.counterfactual(rows, {changed: rows[changed] + 1}).table
        np.testing.assert_array_equal(moved[other], rows[other])
        np.testing.assert_allclose(moved["effect"], rows["effect"] + 1, atol=0.15)
        both = explainer.counterfactual(rows, {changed: 0.0, "cause": rows["cause"] + 0.5}).table
        shift = {"a": 0.5, "b": -0.5}[other]
        np.testing.assert_allclose(both[other], rows[other] + shift, atol=0.1)
        truth = rows["effect"] + shift - rows[changed]
        np.testing.assert_allclose(both["effect"], truth, atol=0.4)


def test_interacting_members_reach_the_equilibrium_of_the_gaussian_family():
    # Ten members are too many for a mechanism for each subset, so they need the linear correction.
    width, z = 11, np.random.default_rng(4).normal(size=(3000, 12))
    table = np.c_[z[:, 0], z[:, 1:-1] + z[:, [0]] / 2 + z[:, [-1]]]
    graph, rows = ps.ChainGraph([[0], range(1, width)], confounding=False), table[:30]
    default, gaussian = (
        ps.Explainer(lambda X: X[:, 1], data, graph) for data in (table, ps.fit(table, "gaussian"))
    )
    assert default.features.assembly.layout.corrections
    for changed in ([0], [1], [width - 1], [0, 2, 3]):
        changes = {j: rows[:, j] + 1 for j in changed}
        found, truth = (
            explainer.counterfactual(rows, changes, posterior=False).table.to_numpy()
            for explainer in (default, gaussian)
        )
        # A slope has a standard error of about 0.025, and the shifts are 0.25 or more.
        assert rms(found - truth) < 0.05
    tiny = default.counterfactual(rows, {2: rows[:, 2] + 1e-4}).table
    np.testing.assert_allclose(tiny, rows, atol=1e-3)


def test_with_interacting_members_the_population_as_a_reference_gives_heskes_formula():
    rng = np.random.default_rng(5)
    z, shared = rng.normal(size=(5, 2000)), rng.normal(size=2000)
    table = pd.DataFrame({"cause": z[0], "size": np.exp((z[0] + shared + z[1]) / 3)})
    table["flag"] = shared + z[2] > 0.5
    table["grade"] = np.digitize(shared + z[3] - z[0] / 2, [-1, 0, 1])
    table["gap"] = np.where(rng.random(2000) < 0.1, np.nan, np.abs(shared) + z[4] / 3)
    graph = ps.ChainGraph([["cause"], list(table)[1:]], confounding=False)

    def model(X):
        return X["size"] * (1 + X["flag"]) + X["grade"] / 2 + X["gap"].fillna(0)

    plain = ps.Explainer(model, table, graph)
    found, truth = (
        explainer(table[:8])
        for explainer in (ps.Explainer(model, plain.features, graph, reference=table), plain)
    )
    error = np.sqrt(found.mc_error**2 + truth.mc_error**2 + truth.sd**2)
    assert error.max() < 0.1 * np.abs(truth.values).max()
    np.testing.assert_array_less(np.abs(found.values - truth.values), 4 * error)
    itself = ps.Explainer(model, plain.features, graph, reference=table[:1])(table[:1])
    assert not itself.draws.any()
    tiny = plain.counterfactual(table[:50], {"size": table["size"][:50] + 1e-5}).table
    pd.testing.assert_frame_equal(tiny, table[:50], atol=1e-3)


def test_a_stated_distribution_keeps_its_rank():
    rng = np.random.default_rng(3)
    size = rng.uniform(1, 3, 300)
    table = pd.DataFrame({"size": size, "cost": rng.gamma(size), "visits": rng.poisson(2 * size)})
    stated = {
        "cost": lambda x: dist.Gamma(x["size"]),
        "visits": lambda x: dist.Poisson(2 * x["size"]),
    }
    graph = ps.ChainGraph([["size"], ["cost"], ["visits"]])
    explainer = ps.Explainer(lambda X: X["visits"], ps.fit(table, mechanisms=stated), graph)
    rows = table[:8]
    result = explainer.counterfactual(rows, {"size": 4.0}, posterior=False)
    ranks = stats.gamma.cdf(rows["cost"], rows["size"])
    np.testing.assert_allclose(result.table["cost"], stats.gamma.ppf(ranks, 4), rtol=1e-6)
    low, high = (stats.poisson.cdf(rows["visits"] - k, 2 * rows["size"]) for k in (1, 0))
    truth = stats.poisson.ppf(np.linspace(low, high, 20_001)[1::2], 8).mean(axis=0)
    np.testing.assert_array_less(np.abs(result.values - truth), 5 * result.mc_error + 2e-3)


@pytest.mark.slow
def test_coverage_over_training_tables():
    covered = []
    for seed in range(1, 13):
        rng = np.random.default_rng(seed)
        train, rows = (simulate(rng.normal(size=(12, count))) for count in (2000, 30))
        ages = rng.uniform(4, 6, len(rows))
        truth = [
            model(simulate(noise_given(row), age=age)).mean()
            for (_, row), age in zip(rows.iterrows(), ages, strict=True)
        ]
        table = ps.Explainer(model, train, GRAPH).counterfactual(rows, {"age": ages}).summary()
        covered.append(np.mean((table["lower"] <= truth) & (truth <= table["upper"])))
    print(f"Coverage: {np.mean(covered):.3f} ± {stats.sem(covered):.3f}")
    assert np.mean(covered) > 0.95 - 3 * stats.sem(covered)
    assert stats.sem(covered) < 0.04


def mixed_study(rng):
    """Training rows, other rows, the explainer's arguments, and the true game of a reference."""
    train, rows = (simulate(rng.normal(size=(12, count))) for count in (2000, 16))
    options = {"groups": {"rest": NAMES[5:]}}

    def game(reference):
        z = np.hstack([noise_given(other, 2**9) for _, other in reference.iterrows()])
        return lambda settings: model(simulate(z, **settings)).mean()

    return rows, (model, train, GRAPH), options, game


def interacting_study(rng, forward=np.asarray, inverse=np.asarray):
    """As `mixed_study`, for increasing functions of normal numbers, three of which interact."""
    cov = 0.5 + np.eye(4) / 2

    def observed(z):
        return pd.DataFrame(forward(z))

    def predict(X):
        return X[1] * X[2] + np.tanh(X[3]) + X[0] / 2

    def game(reference):
        def value(settings):
            given = sorted({0, *settings})
            changed = reference.copy()
            changed[list(settings)] = list(settings.values())
            before, after = inverse(reference.to_numpy()), inverse(changed.to_numpy())
            slopes = np.linalg.solve(cov[np.ix_(given, given)], cov[given])
            return predict(observed(before + (after - before)[:, given] @ slopes)).mean()

        return value

    train, rows = (observed(rng.multivariate_normal(np.zeros(4), cov, n)) for n in (2000, 16))
    return rows, (predict, train, ps.ChainGraph([[0], [1, 2, 3]], confounding=False)), {}, game


def skewed_study(rng):
    def forward(z):
        return np.c_[z[:, 0], np.exp(z[:, 1] / 2), np.sinh(0.7 * z[:, 2]), z[:, 3]]

    def inverse(x):
        return np.c_[x[:, 0], 2 * np.log(x[:, 1]), np.arcsinh(x[:, 2]) / 0.7, x[:, 3]]

    return interacting_study(rng, forward, inverse)


MISSPECIFIED = pytest.mark.xfail(reason="The shape of a column's noise depends on its inputs.")


@pytest.mark.slow
@pytest.mark.parametrize(
    "study", [mixed_study, interacting_study, pytest.param(skewed_study, marks=MISSPECIFIED)]
)
def test_coverage_against_a_reference(study):
    covered = {1: [], 10: []}
    for seed in range(1, 13):
        rows, (predict, data, graph), options, game = study(np.random.default_rng(seed))
        features = ps.fit(data)
        for size, shares in covered.items():
            reference, explained = rows[:size], rows[10:]
            explainer = ps.Explainer(predict, features, graph, reference=reference, **options)
            result = explainer(explained, progress=False)
            value, players = game(reference), list(result.players.values())
            truth = np.ravel([true_values(value, row, players) for _, row in explained.iterrows()])
            table = result.summary()
            # A value that no mechanism affects is exact, and would flatter the coverage.
            is_uncertain = table["sd"] > 1e-6
            inside = (table["lower"] <= truth) & (truth <= table["upper"])
            shares.append(inside[is_uncertain].mean())
    for size, shares in covered.items():
        print(f"Coverage against {size} rows: {np.mean(shares):.3f} ± {stats.sem(shares):.3f}")
    for shares in covered.values():
        assert np.mean(shares) > 0.95 - 3 * stats.sem(shares)
        assert stats.sem(shares) < 0.04


@pytest.mark.long
def test_a_signed_integer_follows_its_parent():
    z = np.random.default_rng(6).normal(size=(2, 1000))
    table = pd.DataFrame({"income": z[0], "balance": np.rint(100 * z.sum(axis=0)).astype(int)})
    explainer = ps.Explainer(
        lambda X: X["balance"], table, ps.ChainGraph([["income"], ["balance"]])
    )
    result = explainer.counterfactual(table[:20], {"income": table["income"][:20] + 1})
    # The slope's standard error is 3.2.
    assert result.difference.values.mean() == pytest.approx(100, abs=13)
