import sys

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import probshap as ps
from probshap.families import VaeacFamily
from tests.families.probing import conditional, each_draw

pytestmark = pytest.mark.long

ROWS = 3000


def simulate(rng, count):
    """y is a parabola of x plus noise. The sign of x shifts a category, which makes z missing."""
    x = rng.uniform(-2, 2, count)
    right = rng.random(count) < np.where(x > 0, 0.9, 0.1)
    columns = {
        "x": x,
        "y": x**2 + rng.normal(0, 0.5, count),
        "side": np.where(right, "right", "left"),
        "z": np.where(right & (rng.random(count) < 0.6), np.nan, rng.exponential(size=count)),
        "flag": rng.random(count) < 0.5,
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def features():
    pytest.importorskip("optax")
    table = simulate(np.random.default_rng(0), ROWS)
    fitted = ps.fit(table, "vaeac", weights=1 + 2 * table["flag"])
    return cloudpickle.loads(cloudpickle.dumps(fitted))


@pytest.fixture(scope="module")
def sample(features):
    return conditional(features)


def test_conditionals_of_mixed_columns_match_the_truth(features, sample):
    # A network should do as well as the mean of the nearest tenth of the rows.
    error = 4 / np.sqrt(features.training.effective_size / 10)
    assert features.convergence["converged"]
    for x in (-1.5, 0.5, 1.0):
        drawn = sample({"x": x})
        assert abs(drawn["y"].mean() - x**2) < 0.5 * error
        assert abs(drawn["y"].std() - 0.5) < 0.5 * error
        assert abs((drawn["side"] == "right").mean() - (0.9 if x > 0 else 0.1)) < 0.3 * error
    assert abs(sample({"side": "right"})["z"].isna().mean() - 0.6) < 0.5 * error
    assert (sample({"z": np.nan})["side"] == "right").mean() > 1 - 0.3 * error
    assert sample({})["z"].min() >= 0


def test_weights_count(features, sample):
    assert abs(sample({})["flag"].mean() - 0.75) < 4 * 0.5 / np.sqrt(ROWS)


def test_a_mean_is_about_as_uncertain_as_its_standard_error(features, sample):
    means = [sample({}, draw)["y"].mean() for draw in each_draw(features, 50)]
    error = sample({})["y"].std() / np.sqrt(features.training.effective_size)
    assert 0.5 < np.std(means) / error < 2


@pytest.mark.slow
def test_causal_values_match_the_truth(features):
    graph = ps.ChainGraph([["x"], ["y", "side"], ["z", "flag"]], confounding=False)
    row = pd.Series({"x": 1.8, "y": 2.0, "side": "right", "z": np.nan, "flag": True})
    result = ps.Explainer(lambda X: X["y"], features, graph, asymmetric=True)(row, draws=30)
    np.testing.assert_allclose(result.values[0], [1.8**2 - 4 / 3, 2 - 1.8**2, 0, 0, 0], atol=0.2)


@pytest.mark.slow
def test_training_cut_short_warns_and_fails_the_check():
    pytest.importorskip("optax")
    table = simulate(np.random.default_rng(0), 400)
    with pytest.warns(ps.ReliabilityWarning, match="max_steps"):
        features = ps.fit(table[:200], VaeacFamily(max_steps=100, copies=2))
    assert not features.check(table[200:])[["converged", "ok"]].to_numpy().any()


def test_without_optax_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "optax", None)
    with pytest.raises(ImportError, match=r"probshap\[vaeac\]"):
        ps.fit(np.eye(3), "vaeac")
