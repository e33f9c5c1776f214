"""The mixture reports a dependence that its samples lose, and stays quiet otherwise."""

import warnings

import numpy as np
import pandas as pd
import pytest

import probshap as ps
from probshap.families import MixtureFamily
from probshap.families.mixture.encoding import encode
from probshap.families.mixture.lost_dependence import ROWS, describe, find_lost_dependences
from probshap.tables import Training

PAIRS = ["line", "curve", "flag", "category", "missing", "zero"]


def world(size, seed, broken=None):
    """Pairs `x_name` and `y_name` of each kind. The `broken` pair is made independent."""
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, 6, size))
    flag, code = x[2] > 0, rng.integers(30, size=size)
    pairs = [
        (x[0], np.exp(x[0] + noise[0])),
        (x[1], x[1] ** 2 + noise[1]),
        (flag, flag + noise[2]),
        (pd.Categorical.from_codes(code, list(range(30))), code % 2 + noise[3] / 2),
        (np.where(noise[4] > 0.5, np.nan, x[4]), noise[4]),
        (np.where(np.abs(noise[5]) > 1, 0, x[5]), noise[5]),
    ]
    table = {}
    for name, (cause, effect) in zip(PAIRS, pairs, strict=True):
        table[f"x_{name}"] = cause
        table[f"y_{name}"] = rng.permutation(effect) if name == broken else effect
    return pd.DataFrame(table)


def lost(table, samples, weights=None):
    training = Training.read(table, weights)
    losses = find_lost_dependences(
        training, training.schema.encode(samples), encode(training)[0].margins
    )
    return [{training.schema.names[j] for j in loss[:2]} for loss in losses]


@pytest.mark.parametrize("name", PAIRS)
def test_each_kind_of_lost_dependence_is_found_and_nothing_else(name):
    assert lost(world(1000, 0), world(ROWS, 1, broken=name)) == [{f"x_{name}", f"y_{name}"}]


@pytest.mark.parametrize("size", [20, 60, 300])
def test_chance_seldom_gives_a_report(size):
    """At the promised rate of 1%, three reports in twenty tables have a chance of 1 in 1,000."""
    samples = world(2000, 0)
    assert sum(bool(lost(world(size, seed), samples)) for seed in range(1, 21)) < 3


def test_a_loss_of_no_real_size_is_not_reported_however_many_rows_prove_it():
    rng = np.random.default_rng(0)

    def table(size, r):
        return pd.DataFrame(rng.multivariate_normal([0, 0], [[1, r], [r, 1]], size))

    assert not lost(table(200_000, 0.9), table(ROWS, 0.85))
    assert lost(table(200_000, 0.9), table(ROWS, 0.7))


def test_rows_count_by_their_weights():
    table = pd.concat([world(1000, 0), world(3000, 1, broken="line")])
    weights = np.repeat([1, 1e-6], [1000, 3000])
    assert lost(table, world(ROWS, 2, broken="line"), weights) == [{"x_line", "y_line"}]
    assert not lost(table, world(ROWS, 2), weights)


def test_a_long_list_is_cut_short():
    (caution,) = describe([(0, 1, 0.5, -0.001)] * 6, ["a", "b"])
    assert caution.count("'a' and 'b' (0.50 against 0.00)") == 4
    assert "and 2 more pairs" in caution


def flag_beside_curves(curves):
    rng, size = np.random.default_rng(0), 1500
    flag, z = rng.integers(2, size=size), rng.normal(size=(size, 2 * curves))
    z[:, 1::2] = z[:, ::2] ** 2 + 0.5 * z[:, 1::2]
    return pd.DataFrame(z).add_prefix("z").assign(flag=flag, y=flag + rng.normal(size=size))


def test_a_fit_that_erases_an_effect_warns_and_its_results_say_so():
    table = flag_beside_curves(4)
    with pytest.warns(ps.ReliabilityWarning, match="'flag' and 'y'.*default family"):
        features = ps.fit(table, MixtureFamily(chains=4))
    explainer = ps.Explainer(lambda X: X["y"], features, kind="conditional")
    with warnings.catch_warnings(action="ignore"):
        result = explainer(table.head(1), posterior=False, max_coalitions=64, progress=False)
    assert "'flag' and 'y'" in repr(result).replace("\n", " ")


def test_a_fit_that_keeps_the_effect_is_quiet():
    with warnings.catch_warnings(action="error"):
        assert not ps.fit(flag_beside_curves(0), MixtureFamily(chains=4)).cautions({})


@pytest.mark.long
def test_a_large_table_that_it_fits_well_gives_no_warning():
    table = world(30_000, 0)[["x_line", "y_line", "x_curve", "y_curve"]]
    with warnings.catch_warnings(action="error"):
        assert not ps.fit(table, MixtureFamily(components=32, chains=2)).cautions({})


@pytest.mark.parametrize(
    "columns", [["one"], ["sparse"], ["x"], ["one", "sparse", "x", "rare", "name"]], ids=str
)
@pytest.mark.parametrize("size", [8, 100])
def test_columns_with_nothing_to_compare_give_no_report(columns, size):
    x = np.random.default_rng(0).normal(size=size)
    table = pd.DataFrame(
        {"one": 7.0, "sparse": np.where(x == x[1], 1, np.nan), "x": x, "rare": x == x[0]}
    )
    table = table.assign(name=pd.Categorical(range(size)))[columns]
    assert not lost(table, table.sample(500, replace=True, random_state=0))
