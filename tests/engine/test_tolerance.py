import numpy as np
import pytest

import probshap as ps


def worst(result):
    return (result.mc_error.max(axis=1) / np.ptp(result.values, axis=1)).max()


@pytest.mark.parametrize(("posterior", "grown"), [(False, "samples"), (True, "draws")])
def test_work_is_added_where_it_helps_and_never_repeated(model, explainer, table, posterior, grown):
    first = explainer(table[:3], posterior=posterior)
    model.samples = 0
    result = explainer(table[:3], posterior=posterior, tolerance=worst(first) / 1.8)
    assert result.settings["tolerance_met"]
    assert worst(result) <= worst(first) / 1.8
    assert result.settings[grown] > first.settings[grown]
    assert model.samples == pytest.approx(result.settings["predictions"], rel=0.01)
    gaps = np.abs(result.values - first.values)
    np.testing.assert_array_less(gaps, 5 * first.mc_error)


def test_sampled_coalitions_and_background_rows_grow_to_the_exact_answer(model):
    table = np.random.default_rng(0).normal(size=(40, 13))
    explainer = ps.Explainer(model, table, kind="marginal")
    exact = explainer(table[:2], max_coalitions=2**13)
    model.samples = 0
    result = explainer(table[:2], samples=10, tolerance=1e-9)
    assert not result.settings["coalitions_sampled"]
    np.testing.assert_allclose(result.values, exact.values, atol=1e-12)
    assert model.samples == pytest.approx(exact.settings["predictions"], rel=0.01)


def test_a_tolerance_out_of_reach_is_reported(model):
    table = np.random.default_rng(0).normal(size=(20, 13))
    with pytest.warns(ps.ReliabilityWarning, match="was not met"):
        result = ps.Explainer(model, table, kind="marginal")(
            table[0], max_coalitions=100, tolerance=1e-6
        )
    assert result.settings["coalitions"] <= 100
    assert "NOT met" in repr(result)
