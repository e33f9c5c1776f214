import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import probshap as ps
from probshap.programs import Program

NAMES = ["y", "x"]


def test_the_true_model_passes_with_its_known_coverage_and_skill():
    features = ps.Gaussian(pd.Series(0.0, NAMES), pd.DataFrame([[1, 0.8], [0.8, 1]], NAMES, NAMES))
    rows = features.sample(3000, seed=1)
    rows.loc[:4, "x"] = np.nan  # Never conditioned on, and too few to fail.
    table = features.check(rows, max_rows=2000)
    assert table.index.tolist() == NAMES
    assert table["ok"].all()
    assert (table["rows"] == 2000).all()
    np.testing.assert_allclose(table["coverage"], 0.9, atol=4 * 0.3 / np.sqrt(2000))
    # The score of a normal distribution is proportional to its standard deviation.
    np.testing.assert_allclose(table["skill"], 1 - 0.6, atol=4 * 0.6 / np.sqrt(2000))


def test_a_gaussian_fails_on_the_skewed_column_alone():
    first, second = np.random.default_rng(0).normal(size=(2, 2000))
    rows = pd.DataFrame({"skewed": np.exp(first), "plain": second, "same": 1.0})
    table = ps.fit(rows[:1000], "gaussian").check(rows[1000:])
    assert table["ok"].to_dict() == {"skewed": False, "plain": True, "same": True}


def test_a_wrong_dependence_fails_although_the_margins_are_right():
    rows = np.random.default_rng(0).multivariate_normal([0, 0], [[1, -0.6], [-0.6, 1]], 500)
    table = ps.Gaussian([0, 0], [[1, 0.6], [0.6, 1]]).check(rows)
    assert (table["margin_gap"] < 0.08).all()
    assert (table["skill"] < 0).all()
    assert not table["ok"].any()


def test_categories_and_blanks_are_checked_and_so_is_convergence():
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=2000)
    rows = pd.DataFrame({"kind": np.array(["p", "q", None])[kind], "copy": kind})
    features = ps.fit(rows[:1000], "categorical")
    table = features.check(rows[1000:])
    assert table["ok"].all()
    assert (table["skill"] > 0.99).all()
    features.convergence = {"converged": False, "steps": 3}
    table = features.check(rows[1000:])
    assert not table[["converged", "ok"]].to_numpy().any()
    assert table.attrs["convergence"]["steps"] == 3


def test_a_family_that_cannot_condition_has_its_margins_checked():
    rows = np.random.default_rng(0).normal(size=(1000, 2))
    table = ps.fit(rows[:500], "regression").check(rows[500:] + np.array([0, 1]))
    assert table["ok"].tolist() == [True, False]
    assert table["skill"].isna().all()


@pytest.mark.slow
def test_a_numpyro_program_can_be_sampled_and_checked():
    def model():
        x = numpyro.sample("x", dist.Normal())
        numpyro.sample("y", dist.Normal(0.8 * x, 0.6))

    features = Program(model, features=NAMES)
    table = features.check(features.sample(300, seed=1))
    assert table["ok"].all()
    np.testing.assert_allclose(table["skill"], 0.4, atol=4 * 0.6 / np.sqrt(300))


def test_a_check_that_cannot_fail_says_so():
    rows = np.random.default_rng(0).normal(size=(220, 2))
    features = ps.fit(rows[:200], "regression")
    with pytest.warns(ps.ReliabilityWarning, match="cross-validate"):
        features.check(rows[:200])
    with pytest.warns(ps.ReliabilityWarning, match="On 20 rows"):
        features.check(rows[200:])


def test_bad_arguments_are_named():
    features = ps.Gaussian([0], [[1]])
    with pytest.raises(ValueError, match="`n`"):
        features.sample(0)
    with pytest.raises(ValueError, match="`X` has one row"):
        features.check([[1.0]])
