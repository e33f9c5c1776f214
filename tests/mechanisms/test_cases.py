"""Ordinary tables on which a default fit must be right."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr

import probshap as ps
from models import bike, nhanes
from tests.compiling import no_compilation
from tests.mechanisms.helpers import along, assert_covers, assert_near, last, samples, unrelated

WIDTHS = [0, *(pytest.param(width, marks=pytest.mark.long) for width in (8, 40))]
CAUSES = {
    "flag": (lambda rng, n: rng.integers(2, size=n), 0, 1),
    "rating": (lambda rng, n: rng.integers(1, 6, size=n), 1, 4),
    "count": (lambda rng, n: rng.poisson(2, size=n), 1, 3),
    "amount": (lambda rng, n: rng.integers(2, size=n) * rng.gamma(4, 0.5, size=n), 0.0, 2.0),
}
# A child given `x`, from uniform and normal noise, and its mean.
CHILDREN = {
    "flag": (lambda x, u, z: 1 * (u < expit(x)), expit),
    "rating": (
        lambda x, u, z: np.digitize(x + z, [-1, 0, 1]),
        lambda x: sum(ndtr(x - cut) for cut in (-1, 0, 1)),
    ),
    "count": (
        lambda x, u, z: np.random.default_rng(1).poisson(np.exp(0.5 * x)),
        lambda x: np.exp(0.5 * x),
    ),
    "amount": (
        lambda x, u, z: (u < expit(x)) * np.exp(0.3 * z),
        lambda x: expit(x) * np.exp(0.045),
    ),
}


def contrast(features, child, row, cause, low, high):
    rows = pd.concat([row.assign(**{cause: value}) for value in (low, high)])
    means = samples(features, child, rows).mean(axis=-1)
    return means[1] - means[0]


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("kind", CAUSES)
def test_a_discrete_cause_keeps_its_effect_beside_unrelated_columns(kind, width):
    rng, (make, low, high) = np.random.default_rng(0), CAUSES[kind]
    table = unrelated(rng, 1500, width).assign(
        x=(x := make(rng, 1500)), y=x + rng.normal(size=1500)
    )
    assert_near(contrast(last(table, "y"), "y", table[:1], "x", low, high), high - low, 0.13)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("kind", CHILDREN)
def test_a_discrete_child_follows_its_cause_beside_unrelated_columns(kind, width):
    rng, (make, mean) = np.random.default_rng(0), CHILDREN[kind]
    x, u, z = rng.normal(size=1500), rng.random(1500), rng.normal(size=1500)
    table = unrelated(rng, 1500, width).assign(x=x, y=make(x, u, z))
    found = contrast(last(table, "y"), "y", table[:1], "x", -1.0, 1.0)
    assert_near(found, mean(1.0) - mean(-1.0), 0.15)


@pytest.mark.long
@pytest.mark.parametrize("width", [0, 8, 40])
@pytest.mark.parametrize("kind", ["causal", "conditional", "marginal"])
def test_a_flag_has_the_same_value_at_every_width_in_every_kind(kind, width):
    rng = np.random.default_rng(0)
    flag = rng.integers(2, size=3000)
    table = unrelated(rng, 3000, width).assign(flag=flag, y=flag + rng.normal(size=3000))
    graph = ps.ChainGraph([list(table)[:-1], ["y"]], confounding=True)
    groups = {"others": list(table)[:-2]} if width else None
    explainer = ps.Explainer(lambda X: X["y"], ps.fit(table), graph, kind=kind, groups=groups)
    result = explainer(table[:1].assign(flag=1, y=1.0))
    share = 0 if kind == "marginal" else 0.25
    assert_covers(result, [0] * bool(width) + [share, 0.5 - share], 0.06)


@pytest.mark.long
@pytest.mark.parametrize("name", ["bike", "nhanes"])
@pytest.mark.parametrize("kind", CAUSES)
def test_an_effect_that_is_planted_beside_a_real_table_is_found(data_dir, name, kind):
    table = {"bike": bike, "nhanes": nhanes}[name].load_reference(data_dir / name).train[:587]
    rng, (make, low, high) = np.random.default_rng(0), CAUSES[kind]
    table = table.sample(frac=1, random_state=0).assign(x=(x := make(rng, 587)))
    table["y"] = x + rng.normal(size=587)
    assert_near(contrast(last(table, "y"), "y", table[:1], "x", low, high), high - low, 0.2)


@pytest.mark.long
def test_each_of_ten_curved_chains_has_the_values_that_it_has_alone():
    rng, columns = np.random.default_rng(0), {}
    for i in range(10):
        columns[f"a{i}"] = a = rng.normal(size=3000)
        columns[f"b{i}"] = b = a + 0.7 * a**2 + 0.7 * rng.normal(size=3000)
        columns[f"c{i}"] = 0.8 * b + 0.6 * rng.normal(size=3000)
    edges = [(f"{p}{i}", f"{q}{i}") for i in range(10) for p, q in ("ab", "bc")]
    table, graph = pd.DataFrame(columns), ps.ChainGraph.from_graph(nx.DiGraph(edges))
    a = np.array([-1.5, 0, 1.5])
    rows = table[:3].assign(a0=a, b0=a + 0.7 * a**2, c0=0.8 * (a + 0.7 * a**2))
    result = ps.Explainer(lambda X: X["c0"], table, graph)(rows)
    truth = np.zeros((3, 30))
    truth[:, :3] = (rows["c0"].to_numpy()[:, None] - 0.56) / 3
    assert_covers(result, truth, 0.05)


@pytest.mark.long
def test_heaped_pressures_keep_their_correlation_and_their_difference(data_dir):
    study = nhanes.load_reference(data_dir / "nhanes")
    high, low, pulse = "Systolic BP", "Diastolic BP", "Pulse pressure"
    table = study.train[["Age", "Sex", "BMI", high, low, pulse]]
    graph = ps.ChainGraph([["Age", "Sex", "BMI"], [high], [low], [pulse]], confounding=True)
    graph = graph.with_parents([[], ["Age", "Sex", "BMI"], ["Age", "Sex", "BMI"], [high, low]])
    explainer = ps.Explainer(lambda X: X[pulse].fillna(50), table.dropna(), graph)
    drawn = explainer.features.sample(20_000)
    assert drawn[high].corr(drawn[low]) == pytest.approx(table[high].corr(table[low]), abs=0.025)
    assert float(np.ravel(explainer.effect(high, 120, 160).values)[0]) == pytest.approx(40, abs=0.1)


@pytest.mark.parametrize("digits", [None, 2])
@pytest.mark.parametrize("operation", [np.add, np.subtract, np.multiply, np.divide])
@pytest.mark.long
def test_a_derived_column_follows_parents_that_are_set_apart(operation, digits):
    rng = np.random.default_rng(0)
    a = rng.lognormal(1, 0.3, 1000)
    table = unrelated(rng, 1000, 4).assign(a=a, b=a * rng.lognormal(-0.5, 0.15, 1000))
    exact = operation(table["a"], table["b"])
    table["y"] = exact if digits is None else exact.round(digits)
    rows = table[:2].assign(a=[1.7, 4.5], b=[2.6, 1.1])
    found = samples(last(table, "y"), "y", rows, size=8).reshape(2, -1)
    error = np.abs(found - operation(rows["a"], rows["b"]).to_numpy()[:, None])
    assert np.median(error, axis=1).max() < 0.06 * exact.std()


@pytest.mark.long
def test_a_total_of_counts_reaches_values_that_training_never_held():
    counts = pd.DataFrame(
        np.random.default_rng(0).binomial(2, 0.2, (300, 5)), columns=list("abcde")
    )
    table = counts.assign(y=counts.sum(axis=1))
    assert table["y"].max() < 10
    assert (samples(last(table, "y"), "y", table[:1] * 0 + 2, size=8) == 10).all()


@pytest.mark.long
def test_intervals_span_parents_that_fix_one_another():
    rng, trend = np.random.default_rng(0), np.linspace(0, 2, 700)
    season = np.cos(2 * np.pi * trend)
    table = pd.DataFrame({"trend": trend, "season": season, "y": season + rng.normal(0, 0.3, 700)})
    features = last(table.sample(frac=1, random_state=0), "y")
    change = contrast(features, "y", table[175:176], "season", -1.0, 1.0)
    # The change is 2 if the season drives the child, and 0 if the trend does.
    assert max(abs(change.mean() - 2), abs(change.mean())) < 2 * change.std()
    together = samples(features, "y", table[175:176]).mean(axis=-1)
    assert_near(together, -1, 0.05)


@pytest.mark.long
def test_samples_keep_joint_blanks_and_levels_that_rule_each_other_out():
    rng = np.random.default_rng(0)
    blank, kind = rng.random(1200) < 0.2, rng.choice(["car", "van", "bicycle"], 1200)
    fuel = np.where(kind == "bicycle", "none", rng.choice(["petrol", "diesel", "battery"], 1200))
    numbers = np.where(blank[:, None], np.nan, rng.normal(size=(1200, 3)))
    table = pd.DataFrame(numbers, columns=list("abc")).assign(kind=kind, fuel=fuel)
    drawn = ps.fit(table).sample(4000)
    missing = drawn[list("abc")].isna()
    assert (missing.nunique(axis=1) == 1).all()
    assert missing["a"].mean() == pytest.approx(blank.mean(), abs=4 * np.sqrt(0.16 / 4000))
    assert ((drawn["kind"] == "bicycle") == (drawn["fuel"] == "none")).all()


@pytest.mark.long
def test_many_districts_are_at_least_as_accurate_as_their_own_means():
    rng = np.random.default_rng(0)
    district, means = rng.integers(150, size=3000), rng.normal(size=(150, 5))
    table = pd.DataFrame(means[district] + rng.normal(size=(3000, 5)), columns=list("abcde"))
    table["district"] = pd.Categorical(district)
    features = along(table, ps.ChainGraph([["district"], list("abcde")], confounding=True))
    rows = table.groupby("district", observed=True).head(1).sort_values("district")
    program = ps.Explainer(
        lambda X: X["e"], features, ps.ChainGraph([["district"], list("abcde")], True)
    )
    found = program(rows, posterior=False, samples=512).values[:, -1] * 2 + table["e"].mean()
    plain = table.groupby("district", observed=True)["e"].mean().to_numpy()
    assert np.square(found - means[:, 4]).mean() < 1.02 * np.square(plain - means[:, 4]).mean()


@pytest.mark.long
def test_forty_rows_of_a_curve_give_intervals_that_hold():
    at, held = np.array([-1.5, 0, 1.5]), []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        a = rng.normal(size=40)
        table = pd.DataFrame({"a": a, "y": a + a**2 / 2 + 0.7 * rng.normal(size=40)})
        means = samples(last(table, "y"), "y", {"a": at, "y": 0.0}).mean(axis=-1)
        held.append(np.abs(means.mean(axis=1) - at - at**2 / 2) < 2 * means.std(axis=1))
    assert np.mean(held) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 180)


def visits(seed):
    rng, patient = np.random.default_rng(seed), np.repeat(np.arange(40), 25)
    a = 0.7 * rng.normal(size=40)[patient] + 0.7 * rng.normal(size=1000)
    y = a + 0.7 * rng.normal(size=40)[patient] + 0.7 * rng.normal(size=1000)
    return pd.DataFrame({"a": a, "y": y}), patient


@pytest.mark.long
def test_intervals_cover_with_clusters():
    at, held = np.array([-1.0, 0, 1]), []
    for seed in range(60):
        table, patient = visits(seed)
        means = samples(last(table, "y", clusters=patient), "y", {"a": at, "y": 0.0}).mean(axis=-1)
        assert means.std(axis=1).max() < 0.3
        held.append(np.abs(means.mean(axis=1) - at) < 2 * means.std(axis=1))
    assert np.mean(held) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 60)


@pytest.mark.long
def test_an_index_that_names_the_patient_serves_as_clusters():
    table, patient = visits(0)
    named, given = last(table.set_axis(patient), "y"), last(table, "y", clusters=patient)
    np.testing.assert_array_equal(named.draws(5, 0), given.draws(5, 0))
    result = ps.Explainer(lambda X: X["y"], named, ps.ChainGraph([["a"], ["y"]]))(table[:1])
    assert "40 clusters, from the index" in " ".join(repr(result).split())


def test_clusters_that_show_only_in_the_order_of_rows_give_a_caution():
    with pytest.warns(ps.ReliabilityWarning, match="clusters="):
        features = ps.fit(visits(0)[0])
    assert "clusters=" in features.cautions({})[0]


@pytest.mark.parametrize("seed", range(5))
def test_sorting_and_unrelated_repeated_labels_are_not_taken_for_clusters(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"sex": rng.integers(2, size=600), "age": rng.integers(20, 80, 600)})
    table["y"] = table["sex"] + np.sin(table["age"] / 10) + rng.normal(0, 0.5, 600)
    joined = pd.concat([table[:300], table[300:].reset_index(drop=True)])
    for own in (table.sort_values("y"), table.sort_values(["sex", "age"]), joined):
        features = ps.fit(own)
        assert (features.notes["clusters"], features.cautions({})) == (None, [])


@pytest.mark.long
def test_doubled_rows_give_no_caution_and_a_far_effect_does():
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(500, 3)).cumsum(1), columns=list("abc")
    )
    graph = ps.ChainGraph([["a"], ["b"], ["c"]])
    once, twice = (
        ps.Explainer(lambda X: X["c"], own, graph) for own in (table, pd.concat([table] * 2))
    )
    result = twice(table[:8] + 0.1)
    assert "leave the region" not in repr(result)
    assert not result.settings["cautions"]
    assert "far outside" in repr(once.effect("a", 0, 100))


@pytest.mark.long
def test_a_date_gets_the_credit_for_its_weekday():
    rng = np.random.default_rng(0)
    date = pd.Series(
        pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(700, size=2000), "D")
    )
    table = pd.DataFrame(
        {"date": date, "y": 2.0 * (date.dt.day_of_week >= 5) + rng.normal(size=2000)}
    )

    def predict(X):
        assert X["date"].dtype == date.dtype
        return X["y"]

    rows = pd.DataFrame({"date": pd.to_datetime(["2020-06-06", "2020-06-09"]), "y": [2.0, 0.0]})
    result = ps.Explainer(predict, table, ps.ChainGraph([["date"], ["y"]]))(rows)
    assert_covers(result, np.repeat((rows["y"].to_numpy() - 4 / 7) / 2, 2), 0.06)


@pytest.mark.long
def test_a_refit_of_the_same_shape_compiles_nothing():
    rng, graph = np.random.default_rng(0), ps.ChainGraph([[0], [1], [2]])

    def refit():
        table = np.exp(rng.normal(size=(200, 3)).cumsum(1))
        ps.Explainer(lambda X: X.sum(1), table, graph)(table[:2])

    refit()
    with no_compilation():
        for _ in range(3):
            refit()
