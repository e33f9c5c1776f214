"""Which family the default chooses."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import probshap as ps
from probshap.families.auto import LEVEL, looks_gaussian
from probshap.tables import Training


def normal(rows=1000, width=4, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(rows, width)) @ rng.normal(size=(width, width)))


def is_gaussian(table, weights=None):
    return looks_gaussian(Training.read(table, weights))


@pytest.mark.parametrize(("rows", "width"), [(30, 3), (1000, 5), (300, 40)])
def test_gaussian_tables_are_seldom_sent_to_the_mixture(rows, width):
    trials = 40
    refused = sum(not is_gaussian(normal(rows, width, seed)) for seed in range(trials))
    assert refused <= trials * LEVEL + 3 * np.sqrt(trials * LEVEL)


def test_the_result_names_the_family_chosen():
    assert ps.fit(normal()).name == "gaussian"
    assert ps.fit(np.exp(normal(60, 2))).name == "mixture"


CHANGES = {
    "skewed": lambda x, noise: np.exp(0.3 * noise) - 1,
    "curved": lambda x, noise: 0.3 * x**2 + noise,
    "heteroscedastic": lambda x, noise: noise * np.exp(0.25 * x),
    "normal margins only": lambda x, noise: np.abs(x) * np.sign(noise),
    "two modes": lambda x, noise: noise + 1.5 * np.sign(x),
    "point mass": lambda x, noise: np.where(np.abs(noise) < 0.05, 0, noise),
    "few integers": lambda x, noise: np.rint(2 * noise).astype(int),
    "one blank": lambda x, noise: np.append(noise[1:], np.nan),
    "categorical": lambda x, noise: noise > 0,
    "never negative": lambda x, noise: noise - noise.min(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_any_departure_goes_to_the_mixture(change):
    x, noise, other = np.random.default_rng(0).normal(size=(3, 1000))
    assert is_gaussian(pd.DataFrame({"x": x, "y": noise, "other": other}))
    assert not is_gaussian(pd.DataFrame({"x": x, "y": change(x, noise), "other": other}))


def test_copies_constants_and_units_change_nothing():
    table = normal()
    assert is_gaussian(table.assign(copy=table[0], constant="yes"))
    assert is_gaussian(table * [1e9, 1e-6, 1, -1] + [0, 0, 1e4, 0])


def test_columns_that_are_only_given_need_not_be_normal():
    rng = np.random.default_rng(0)
    x, noise = rng.exponential(size=1000), rng.normal(size=1000)
    assert looks_gaussian(Training.read(np.c_[x, x + noise]), given=[0])
    assert not looks_gaussian(Training.read(np.c_[x, x**2 + noise]), given=[0])


def test_the_weighted_distribution_is_the_one_judged():
    table = normal(4000)
    assert is_gaussian(table, np.random.default_rng(1).uniform(0.5, 2, len(table)))
    assert not is_gaussian(table, np.where(table[0] > 0, 5, 1))


@pytest.mark.parametrize("transform", [np.asarray, np.exp, np.sign])
def test_eight_rows_of_ten_columns_are_refused(transform):
    with pytest.raises(ValueError, match=r"8 rows cannot show .* at least 13 rows"):
        ps.fit(transform(normal(8, 10)))


@pytest.mark.slow
def test_a_gaussian_table_does_not_load_numba():
    script = (
        "import sys, numpy as np, probshap as ps;"
        "ps.fit(np.random.default_rng(0).normal(size=(100, 3)));"
        "sys.exit('numba' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
