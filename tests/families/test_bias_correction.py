"""The regression that moves a copied row to the given values."""

import numpy as np
import pandas as pd
import pytest

import probshap as ps
from probshap.families import EmpiricalFamily, TreeFamily
from tests.families.probing import conditional, each_draw

ROWS = 2000


@pytest.fixture(scope="module")
def table():
    x, noise, chance = np.random.default_rng(0).normal(size=(3, ROWS))
    columns = {
        "x": x,
        "y": x + 0.5 * noise,
        "paid": np.where(chance > 0, np.exp(x + chance).round(2), np.where(x > 1, np.nan, 0)),
        "kind": pd.Categorical(np.where(chance > 0, "some", "none")),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def features(table):
    """So wide a kernel takes all rows alike, which leaves the work to the shift."""
    return ps.fit(table, EmpiricalFamily(width=100))


@pytest.fixture(scope="module")
def sample(features):
    return conditional(features)


def test_the_shift_alone_finds_a_linear_conditional_and_its_standard_error(features, sample):
    # That of a straight line at x = 1. Bends add to it.
    error = 0.5 * np.sqrt(2 / ROWS)
    drawn = sample({"x": 1.0})["y"]
    assert abs(drawn.mean() - 1) < 5 * error
    assert abs(drawn.std() - 0.5) < 5 * error
    means = [sample({"x": 1.0}, draw)["y"].mean() for draw in each_draw(features, 100)]
    assert 0.8 < np.std(means) / error < 2


@pytest.mark.parametrize("x", [-50.0, 0.3, 50.0])
def test_shifted_samples_are_training_values_and_keep_their_point_masses(table, sample, x):
    drawn = sample({"x": x})
    assert all(drawn[name].isin(table[name]).all() for name in ("y", "paid"))
    assert ((drawn["paid"] > 0) == (drawn["kind"] == "some")).all()
    assert abs(drawn["paid"].isna().mean() - table["paid"].isna().mean()) < 0.01


def test_shifted_samples_ignore_units_and_order(table, sample):
    other = table.assign(x=table["x"] * 1024, y=table["y"] / 1024).iloc[::-1, ::-1]
    drawn = conditional(ps.fit(other, EmpiricalFamily(width=100)))({"x": 1024.0})
    np.testing.assert_array_equal(drawn["y"] * 1024, sample({"x": 1.0})["y"])


@pytest.mark.parametrize("family", [EmpiricalFamily, TreeFamily])
def test_without_the_shift_samples_are_whole_training_rows(table, family):
    drawn = conditional(ps.fit(table, family(shift=False)), 256)({"x": 1.0})
    assert len(drawn.merge(table, on=["y", "paid", "kind"])) == len(drawn)
    with pytest.raises(TypeError, match="`shift`"):
        family(shift="no")
