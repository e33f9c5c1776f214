"""Each kind of mechanism, against the equations that made its data."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import probshap as ps
from tests.mechanisms.helpers import along, assert_covers, assert_near, last, samples, unrelated
from tests.truth import brute_force, intervened_moments

AT = pd.DataFrame({"a": [-1.2, 0.0, 0.4, 1.3], "b": [0.8, -1.0, 0.2, 1.1], "y": 0.0})
MEANS = {
    "curves": lambda a, b: np.sin(2 * a) + np.abs(b),
    "a product": lambda a, b: a * b,
    "a maximum": np.maximum,
    "a wave of a sum": lambda a, b: np.sin(a + b),
}


def parents(rows=3000):
    rng = np.random.default_rng(0)
    return rng, pd.DataFrame(rng.normal(size=(rows, 2)), columns=["a", "b"])


@pytest.mark.parametrize("name", MEANS)
def test_curves_and_interactions(name):
    rng, table = parents()
    table["y"] = MEANS[name](table["a"], table["b"]) + 0.5 * rng.normal(size=len(table))
    means = samples(last(table, "y"), "y", AT).mean(axis=-1)
    assert_near(means, MEANS[name](AT["a"], AT["b"]), 0.08)


@pytest.mark.long
def test_spread_and_skew_follow_the_data():
    rng, table = parents(6000)
    table["y"] = table["a"] + np.exp(table["b"] / 2) * (rng.exponential(size=6000) - 1)
    levels = np.array([0.1, 0.5, 0.9])
    found = np.quantile(samples(last(table, "y"), "y", AT, size=1024), levels, axis=-1)
    truth = AT["a"].to_numpy() + np.exp(AT["b"].to_numpy() / 2) * (-np.log(1 - levels[:, None]) - 1)
    assert_near(found, truth, 0.15)


@pytest.mark.long
def test_two_modes_whose_weights_depend_on_a_parent_call_for_a_richer_form():
    rng, table = parents()
    upper = rng.random(3000) < expit(2 * table["a"])
    table["y"] = np.where(upper, 3, -3) + 0.5 * rng.normal(size=3000)
    features = last(table, "y")
    drawn = samples(features, "y", AT)
    assert features.summary()["form"].str.startswith("segments").all()
    assert (np.abs(drawn) < 1).mean() < 0.02
    assert_near((drawn > 0).mean(axis=-1), expit(2 * AT["a"]), 0.05)


@pytest.mark.long
def test_many_levels_leave_the_spread_as_it_is():
    rng, table = parents()
    level = rng.integers(40, size=3000)
    table["g"], table["y"] = pd.Categorical(level), np.sin(level) + 0.5 * rng.normal(size=3000)
    assert_near(samples(last(table, "y"), "y", table[:4]).std(axis=-1), 0.5, 0.04)


@pytest.mark.long
def test_draws_keep_the_rate_of_a_rare_event_over_many_levels():
    rng, table = parents()
    level = rng.integers(60, size=3000)
    event = rng.random(3000) < expit(-4.5 + 2 * rng.normal(size=60))[level]
    table["g"], table["y"] = pd.Categorical(level), event
    rates = samples(last(table, "y"), "y", table[:600], size=512).mean(axis=(0, 2))
    expected = table.groupby("g")["y"].transform("mean")[:600].mean()
    assert abs(rates.mean() - expected) < np.sqrt(expected / 3000)


def test_residuals_with_two_modes_keep_the_gap_between_them():
    rng, table = parents()
    table["y"] = table["a"] + rng.choice([-3, 3], 3000) + 0.3 * rng.normal(size=3000)
    residuals = samples(last(table, "y"), "y", AT) - AT["a"].to_numpy()[:, None, None]
    assert (np.abs(residuals) < 1.5).mean() < 0.02


def test_a_few_gross_errors_do_not_bend_the_mean():
    rng, table = parents()
    table["y"] = np.sin(table["a"]) + 0.1 * rng.normal(size=3000)
    table.loc[:9, "y"] += 50
    assert_near(np.median(samples(last(table, "y"), "y", AT), axis=-1), np.sin(AT["a"]), 0.02)


@pytest.mark.long
def test_bounds_and_grids_are_kept():
    rng, table = parents(1000)
    table["share"] = expit(2 * table["a"] + rng.normal(size=1000))
    table["price"] = (np.exp(table["a"] + rng.normal(size=1000)) + 0.01).round(2)
    table["small"] = np.clip(128 + 90 * table["b"], 0, 255).astype(np.uint8)
    table["even"] = 2 * (60 + 9 * table["b"] + rng.normal(size=1000)).round()
    drawn = ps.fit(table).sample(5000)
    assert drawn["share"].between(0, 1).all()
    assert (drawn["price"] > 0).all()
    assert (drawn["price"] == drawn["price"].round(2)).all()
    assert (drawn["even"] % 2 == 0).all()
    assert (drawn["small"] == 255).mean() == pytest.approx((table["small"] == 255).mean(), abs=0.03)


@pytest.mark.long
def test_unordered_levels_follow_their_parents():
    rng, table = parents(4000)
    slopes = rng.normal(size=(2, 5))
    table["y"] = pd.Categorical((table.to_numpy() @ slopes + rng.gumbel(size=(4000, 5))).argmax(1))
    drawn = samples(last(table, "y"), "y", AT.assign(y=0), size=1024)
    chances = np.stack([(drawn == level).mean(axis=-1) for level in range(5)], axis=1)
    assert_near(chances, softmax(AT[["a", "b"]].to_numpy() @ slopes, axis=1), 0.05)


@pytest.mark.long
def test_a_parity_of_three_flags_is_found_given_the_graph():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(2, size=(2000, 3)), columns=list("abc"))
    table["y"] = 1 * (rng.random(2000) < 0.15 + 0.7 * (table.sum(axis=1) % 2))
    rows = table.drop_duplicates(list("abc"))
    means = samples(last(table, "y"), "y", rows).mean(axis=-1)
    assert_near(means, 0.15 + 0.7 * (rows[list("abc")].sum(axis=1) % 2), 0.04)


@pytest.mark.long
def test_idle_parents_cost_little_accuracy():
    errors = {0: [], 30: []}
    for seed in range(6):
        rng = np.random.default_rng(seed)
        table = unrelated(rng, 2200, 30).assign(a=rng.normal(size=2200), b=rng.normal(size=2200))
        truth = np.sin(1.5 * table["a"]) + table["b"] ** 2 / 2
        table["y"] = truth + rng.normal(size=2200)
        for idle, found in errors.items():
            own = table.iloc[:, 30 - idle :]
            means = samples(last(own[:2000], "y"), "y", own[2000:], 32, 32).mean(axis=(1, 2))
            found.append(np.square(means - truth[2000:]).mean())
    # Least squares on 30 more lines would add 30 / 2000 to the squared error.
    assert np.mean(errors[30]) - np.mean(errors[0]) < 0.25 * 30 / 2000


@pytest.mark.long
def test_units_do_not_matter():
    rng, table = parents(500)
    table["y"] = np.sin(table["a"]) + table["b"] + rng.normal(size=500)
    units = pd.Series({"a": 1e9, "b": 1e-6, "y": 1e-6})
    plain = samples(last(table, "y"), "y", AT, size=8)
    scaled = samples(last(table * units, "y"), "y", AT * units, size=8)
    np.testing.assert_allclose(scaled / units["y"], plain, atol=1e-3)


def test_sampling_weights_move_the_fit_to_their_population():
    rng, table = parents(4000)
    group = rng.random(4000) < 0.5
    table["y"] = np.where(group, 2, 0) * table["a"] + rng.normal(size=4000)
    means = samples(last(table, "y", weights=np.where(group, 3, 1)), "y", AT).mean(axis=-1)
    assert_near(means, 1.5 * AT["a"], 0.12)


@pytest.mark.long
@pytest.mark.parametrize("confounded", [True, False])
def test_normal_components_agree_with_the_closed_form(confounded):
    rng, ordering = np.random.default_rng(0), [[0], [1, 2, 3], [4]]
    cov, slopes = 0.5 + 0.5 * np.eye(5), np.array([1.0, -1, 2, 0.5, 1])
    table, row = rng.multivariate_normal(np.zeros(5), cov, 4000), np.array([1, -0.5, 0.8, 0, 1])
    flags = [False, confounded, False]
    result = ps.Explainer(lambda X: X @ slopes, table, ps.ChainGraph(ordering, flags))(row)
    truth = brute_force(
        lambda s: slopes @ intervened_moments(0 * row, cov, ordering, flags, row, s)[0], 5
    )
    assert_covers(result, truth, 0.07)


@pytest.mark.long
def test_a_large_interacting_component_heeds_all_its_set_members():
    rng, cov = np.random.default_rng(0), 0.3 + 0.7 * np.eye(24)
    table = pd.DataFrame(rng.multivariate_normal(np.zeros(24), cov, 4000))
    features = along(table, kind="conditional")
    first = features.components[0].members[0]
    assert len(first.watched) < len(first.informants)
    drawn = samples(features, first.column, np.ones((1, 24)))
    assert_near(drawn.mean(axis=-1), 23 * 0.3 / (1 + 22 * 0.3), 0.08)
    assert_near(drawn.var(axis=-1), 1 - 23 * 0.09 / (1 + 22 * 0.3), 0.05)


@pytest.mark.long
def test_a_member_is_drawn_against_the_causal_direction():
    rng = np.random.default_rng(0)
    a = rng.uniform(-2, 2, 3000)
    table = pd.DataFrame({"a": a, "b": a**2 + 0.1 * rng.normal(size=3000)})
    drawn = samples(along(table, kind="conditional"), "a", {"a": [0.0], "b": [2.25]})
    assert np.mean(np.abs(np.abs(drawn) - 1.5) < 0.15) > 0.9
    assert_near((drawn > 0).mean(axis=-1), 0.5, 0.06)
