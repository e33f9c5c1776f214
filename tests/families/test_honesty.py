"""The families' intervals and errors, against simulated truth and stored models."""

import numpy as np
import pytest

from benchmarks.accuracy import abalone, honesty, msev
from benchmarks.common import rms
from models import bike
from models.simulated import SIMULATIONS
from tests.truth import brute_force, intervened_moments

REPEATS = 10
NAMES = ["gaussian", "nonlinear", "multimodal", "mixed"]
TOO_NARROW = pytest.mark.xfail(
    raises=AssertionError, strict=True, reason="The intervals leave out the network's bias."
)


def test_simulated_truth_agrees_with_the_normal_closed_form(monkeypatch):
    simulation, slopes = SIMULATIONS["gaussian"], np.array([1.0, -2, 0.5, 1.5, 1])
    monkeypatch.setattr("models.simulated._predict", lambda *x: sum(map(np.multiply, slopes, x)))
    cov, rows = simulation.table(400_000, 0).cov().to_numpy(), simulation.table(1, 1)
    graph, row = ([[0], [1, 2], [3, 4]], [False, True, False]), rows.to_numpy()[0]

    def value(present):
        return slopes @ intervened_moments(np.zeros(5), cov, *graph, row, present)[0]

    # Each estimated slope has a standard error of about 0.002.
    np.testing.assert_allclose(simulation.true_values(rows)[0], brute_force(value, 5), atol=0.015)


@pytest.mark.parametrize("name", ["multimodal", "mixed"])
def test_simulated_conditionals_leave_the_joint_distribution_unchanged(name):
    rng, size = np.random.default_rng(0), 200_000
    last = SIMULATIONS[name].last(*np.ones((3, size)))
    d, e = last.draw(rng.random((3, size)), None, None)
    for new in last.draw(rng.random((3, size)), d, None), last.draw(rng.random((3, size)), None, e):
        for summary in np.add, np.multiply:
            change = summary(np.nan_to_num(new[0]), new[1]) - summary(np.nan_to_num(d), e)
            assert abs(change.mean()) < 5 * change.std() / np.sqrt(size)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_intervals_cover_the_truth(name):
    assert 0.90 <= honesty(name, "auto", REPEATS).covered.mean() <= 0.99


@pytest.mark.slow
@pytest.mark.parametrize("family", ["empirical", "tree", pytest.param("vaeac", marks=TOO_NARROW)])
def test_the_intervals_of_other_families_cover_the_truth(family):
    """One fit's coverage has an sd of about 0.08, so the bound is 2.5 standard errors off."""
    found = [honesty(name, family, 4) for name in NAMES]
    assert np.mean([each.covered.mean() for each in found]) >= 0.9
    assert np.mean([each.interval_score for each in found]) <= 0.45


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nonlinear", "multimodal"])
def test_default_halves_the_gaussian_error_on_other_data(name):
    default, gaussian = (honesty(name, family, REPEATS) for family in ("auto", "gaussian"))
    assert rms(default.error) <= rms(gaussian.error) / 2
    assert default.interval_score < gaussian.interval_score


@pytest.mark.slow
def test_default_costs_little_on_gaussian_data():
    default, gaussian = (honesty("gaussian", family, REPEATS) for family in ("auto", "gaussian"))
    assert rms(default.error) <= 1.3 * rms(gaussian.error)


@pytest.mark.slow
def test_intervals_widen_where_the_model_extrapolates():
    tight, loose = (honesty(name, "auto", REPEATS) for name in ("deterministic", "loose"))
    widening = tight.width.mean(axis=(0, 1)) / loose.width.mean(axis=(0, 1))
    assert widening[1] > 2  # Setting `b` parts it from `a`.
    assert widening[2] < 1.5  # Setting `c` does nothing of the kind.
    assert tight.covered.mean() >= 0.90


@pytest.mark.slow
@pytest.mark.parametrize("effort", [{"posterior": False}, {"draws": 32, "samples": 8}])
def test_the_defaults_msev_is_below_the_best_of_shapr(data_dir, effort):
    """shapr 1.0.8's best are "empirical" on bike, and "ctree", the only one run, on abalone."""
    assert msev(bike.load_reference(data_dir / "bike"), "auto", **effort) < 946_667
    assert msev(abalone(data_dir / "abalone"), "auto", **effort) < 1.555
