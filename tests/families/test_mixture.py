"""The fitted mixture, against known distributions and on awkward tables."""

import warnings

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probshap as ps
from probshap.families import MixtureFamily, Query, Step, Stream

QUICK = MixtureFamily(components=16, chains=8)


def conditional(features, given, draws=None, size=2048):
    """Samples of each column by name, as (draws, size), given encoded values by name."""
    names = features.schema.names
    step, fixed = Step(tuple(range(len(names)))), np.array([name in given for name in names])
    values = np.array([given.get(name, 0.0) for name in names], dtype=float)
    u = stats.qmc.Sobol(features.uniforms(step), rng=0).random(size)

    def one(params, u):
        query = Query(step, jnp.zeros(0), values, fixed, len(names), ~fixed)
        return jnp.where(fixed, values, features.draw(params, query, Stream(u, None)))

    plug_in = jax.tree.map(lambda leaf: leaf[None], features.plug_in())
    with jax.enable_x64(True):
        mapped = jax.jit(jax.vmap(jax.vmap(one, (None, 0)), (0, None)))
        samples = np.asarray(mapped(features.draws(draws, 0) if draws else plug_in, u))
    return dict(zip(names, np.moveaxis(samples, -1, 0), strict=True))


def assert_near(samples, truth, precision):
    """The posterior of the mean is about the truth, and tight enough for that to say something."""
    means = np.nanmean(samples, axis=1)
    assert abs(means.mean() - truth) < 4 * means.std() < precision


@pytest.fixture(scope="module")
def two_groups():
    """`y` rises with `x` in one hidden group and falls in the other; `label` hints at the group."""
    rng, size = np.random.default_rng(0), 3000
    second = rng.random(size) < 0.3
    x = rng.normal(size=size) + 2 * second
    y = np.where(second, 4 - x, 0.8 * x) + 0.5 * rng.normal(size=size)
    label = rng.random(size) < np.where(second, 0.9, 0.2)
    return ps.fit(pd.DataFrame({"x": x, "y": y, "label": label}), QUICK)


@pytest.mark.parametrize("given", [{"x": 1.0}, {"x": 0.5, "label": 1}, {"x": 2.5, "label": 0}])
def test_conditionals_of_a_true_mixture_are_recovered(two_groups, given):
    x = given["x"]
    chances = np.array([0.7, 0.3]) * stats.norm.pdf(x, [0, 2])
    if "label" in given:
        chances *= stats.bernoulli.pmf(given["label"], [0.2, 0.9])
    samples = conditional(two_groups, given, draws=32)
    assert_near(samples["y"], np.average([0.8 * x, 4 - x], weights=chances), 0.5)
    if "label" not in given:
        assert_near(samples["label"], np.average([0.2, 0.9], weights=chances), 0.15)


def test_intervals_widen_outside_the_training_range(two_groups):
    inside, outside = (conditional(two_groups, {"x": x}, 32)["y"].mean(axis=1) for x in (0, -9))
    assert np.isfinite(outside).all()
    assert outside.std() > 10 * inside.std()
    assert np.median(outside) < two_groups.training.matrix[:, 2].min()


def test_early_draws_do_not_depend_on_the_count(two_groups):
    few, many, other = (two_groups.draws(*call) for call in [(5, 1), (150, 1), (5, 2)])
    for short, long, different in zip(few, many, other, strict=True):
        np.testing.assert_array_equal(short, long[:5])
        assert len(np.unique(long.reshape(150, -1), axis=0)) == 150
        assert not np.array_equal(short, different)


def test_a_fit_survives_pickling(two_groups):
    copy = cloudpickle.loads(cloudpickle.dumps(two_groups))
    assert (copy.name, copy.inference, copy.convergence["converged"]) == ("mixture", "MCMC", True)
    np.testing.assert_array_equal(*(conditional(f, {"x": 1}, 2)["y"] for f in (copy, two_groups)))


def test_sampling_works_in_single_precision(two_groups):
    query = Query(Step((2,), (1,)), jnp.zeros(1), jnp.zeros(1), jnp.zeros(1, bool), 3, jnp.ones(1))
    stream = Stream(jnp.array([0.5, 0.5]), None)
    sample = jax.jit(lambda params: two_groups.draw(params, query, stream))(two_groups.plug_in())
    assert sample.dtype == jnp.float32
    assert abs(sample[0]) < 0.5


@pytest.fixture(scope="module")
def awkward():
    rng, size = np.random.default_rng(1), 1500
    z, school = rng.normal(size=size), rng.integers(16, size=size)
    colour = np.digitize(z + rng.normal(size=size), [-0.5, 1])
    table = pd.DataFrame(np.eye(3)[colour], columns=["red", "green", "blue"]).assign(
        z=z,
        copy=3 * z,
        share=rng.beta(0.7, 2, size),
        count=rng.poisson(np.exp(1 + 0.4 * z)),
        big=rng.lognormal(10, 1, size).astype(np.int64),
        gain=np.where(rng.random(size) < 0.92, 0, rng.lognormal(8, 1, size)),
        age=np.where(
            rng.random(size) < np.where(z > 0, 0.4, 0.1), np.nan, z + rng.normal(size=size)
        ),
        grade=pd.Categorical.from_codes(np.digitize(z, [-1, -0.3, 0.3, 1]), list("edcba"), True),
        school=np.array(list("qwertyuiopasdfgh"))[school],
        years=school + 1,
    )
    return ps.fit(table, MixtureFamily(chains=8))


@pytest.fixture(scope="module")
def training(awkward):
    return dict(zip(awkward.schema.names, awkward.training.matrix.T, strict=True))


@pytest.fixture(scope="module")
def unconditional(awkward):
    return conditional(awkward, {}, draws=32)


def test_samples_stay_inside_each_column_s_support(training, unconditional):
    for name, cells in training.items():
        samples = unconditional[name]
        assert np.nanmin(cells) <= np.nanmin(samples) <= np.nanmax(samples) <= np.nanmax(cells)
        assert np.isnan(samples).any() == (name == "age")
    for name in "red", "count", "grade", "school", "years":
        assert np.isin(unconditional[name], training[name]).all()
    assert (unconditional["big"] % 1 == 0).all()


def test_bounds_and_signs_hold_for_a_wild_row(awkward, training):
    samples = conditional(awkward, {"z": 1e4, "big": -1e30, "red": 0.4}, draws=32)
    assert all(np.isfinite(cells).all() for name, cells in samples.items() if name != "age")
    assert all(samples[name].min() >= 0 for name in ("share", "count", "gain"))


def test_point_masses_missing_cells_and_counts_are_drawn_as_often_as_they_occur(
    training, unconditional
):
    for name, event in [("gain", np.logical_not), ("age", np.isnan), ("count", np.logical_not)]:
        assert_near(event(unconditional[name]), event(training[name]).mean(), 0.08)


def test_a_missing_cell_is_a_value_to_condition_on(training):
    """Four in five rows that lack `age` have a positive `z`. Beside the other columns, the
    components have too much else to do, and the mixture finds only about two in three.
    """
    features = ps.fit(pd.DataFrame(training)[["z", "age"]], QUICK)
    assert_near(conditional(features, {"age": np.nan}, draws=32)["z"] > 0, 0.8, 0.15)


@pytest.mark.parametrize("given", [{}, {"green": 0, "years": 7}, {"blue": 1, "school": 3, "z": -3}])
def test_one_hot_codes_and_matching_columns_stay_consistent(awkward, training, given):
    samples = conditional(awkward, given, draws=32)
    assert (samples["red"] + samples["green"] + samples["blue"] == 1).all()
    codes = [cells["school"] * 100 + cells["years"] for cells in (samples, training)]
    assert np.isin(*codes).all()


def test_an_impossible_combination_conditions_on_the_closest_possible_ones(awkward):
    samples = conditional(awkward, {"red": 1, "green": 1})
    assert (samples["blue"] == 0).all()
    assert np.isfinite(samples["z"]).all()


def test_a_copy_follows_its_original_and_a_conflict_stays_sensible(awkward):
    assert np.quantile(np.abs(conditional(awkward, {"z": 1.2})["copy"] - 3.6), 0.95) < 0.15
    agreed, split = (conditional(awkward, {"z": 1, "copy": c}, 32)["age"] for c in (3, -3))
    agreed, split = np.nanmean(agreed, axis=1), np.nanmean(split, axis=1)
    assert split.std() > 3 * agreed.std()
    assert np.abs(split).mean() < 2


def skewed(rows=300, seed=2):
    rng = np.random.default_rng(seed)
    x = rng.gamma(2, size=rows)
    y, count = np.sqrt(x) + rng.normal(size=rows), rng.poisson(3 + x)
    return pd.DataFrame({"x": x, "y": y, "count": count.astype(float)})


def test_units_do_not_matter():
    units = pd.Series({"x": 1e9, "y": 1e-6, "count": 0.1})
    plain = conditional(ps.fit(skewed(), QUICK), {"x": 2.5}, draws=4)
    scaled = conditional(ps.fit(skewed() * units, QUICK), {"x": 2.5e9}, draws=4)
    for name, unit in units.items():
        np.testing.assert_allclose(scaled[name] / unit, plain[name], rtol=1e-5, atol=1e-6)


def test_threads_do_not_matter(monkeypatch):
    alone = ps.fit(skewed(), QUICK).draws(3, 0)
    monkeypatch.setattr("probshap.families.mixture.gibbs._ROWS_WORTH_THREADS", 0)
    for first, second in zip(alone, ps.fit(skewed(), QUICK).draws(3, 0), strict=True):
        np.testing.assert_array_equal(first, second)


def test_weights_move_the_fit_and_set_its_width():
    table = skewed(1000)
    weights = np.exp(-table["x"])  # That turns Gamma(2, 1) into Gamma(2, 1/2).
    means = conditional(ps.fit(table, QUICK, weights=weights), {}, draws=64)["x"]
    assert_near(means, 1, 0.25)
    error = np.sqrt(0.5 * np.square(weights).sum()) / weights.sum()
    assert 0.7 * error < means.mean(axis=1).std() < 2 * error


def test_few_rows_give_wide_intervals():
    table = skewed(12)
    means = conditional(ps.fit(table, "mixture"), {}, draws=128)["y"].mean(axis=1)
    assert means.std() > 0.8 * table["y"].sem()


def test_a_table_without_numbers_matches_its_frequencies():
    rng = np.random.default_rng(3)
    a, b = rng.random((2, 2000)) < 0.5
    table = pd.DataFrame({"a": a, "b": b, "c": (a ^ b) ^ (rng.random(2000) < 0.1)})
    assert_near(conditional(ps.fit(table, QUICK), {"a": 1, "b": 0}, draws=32)["c"], 0.9, 0.1)


def test_only_a_fit_that_has_not_converged_warns():
    with warnings.catch_warnings(action="error"):
        assert ps.fit(skewed(), QUICK).convergence["converged"]
    with pytest.warns(ps.ReliabilityWarning, match="max_sweeps=400"):
        assert not ps.fit(skewed(), MixtureFamily(max_sweeps=10)).convergence["converged"]


@pytest.mark.parametrize("option", [{"components": 0}, {"chains": 1}, {"max_sweeps": 2.5}])
def test_bad_options_are_named(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        MixtureFamily(**option)


def test_an_explainer_recovers_causal_values_on_a_mixed_table():
    """`kind` causes `size`, which alone is used: each gets half of the effect that `kind` has."""
    rng, seen = np.random.default_rng(4), []
    large = rng.random(800) < 0.25
    size = np.where(rng.random(800) < 0.1, np.nan, rng.gamma(4, np.where(large, 1.5, 0.5)))
    table = pd.DataFrame({"kind": np.where(large, "large", "small"), "size": size})

    def model(X):
        seen.append(X.dtypes)
        return X["size"].fillna(0)

    rows = pd.DataFrame({"kind": ["large", "small"], "size": [5.0, np.nan]})
    graph = ps.ChainGraph([["kind"], ["size"]])
    result = ps.Explainer(model, ps.fit(table, "mixture"), graph)(rows, progress=False)
    effect = 0.9 * (np.array([6, 2]) - 3) / 2
    truth = np.stack([effect, np.array([5, 0]) - 2.7 - effect], axis=1)
    assert (np.abs(result.values - truth) < 4 * result.sd).all()
    assert result.sd.max() < 0.25
    assert all(dtypes.equals(table.dtypes) for dtypes in seen)
