import networkx as nx
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import sample
from scipy import special

import probshap as ps

NAMES = ["a", "b", "c"]
COV = pd.DataFrame([[1, 0.5, 0.3], [0.5, 1.25, 0.75], [0.3, 0.75, 1.09]], NAMES, NAMES)
FEATURES = ps.Gaussian(pd.Series(0.0, NAMES), COV)
ROWS = pd.DataFrame({"a": [1.0, -2.0], "b": [9.0, 9.0], "c": [0.5, 3.0]}, index=["p", "q"])


def assert_close(effect, truth, margin=0.01):
    assert effect.mc_error.max() < margin
    np.testing.assert_array_less(abs(effect.values - truth), 5 * effect.mc_error + 1e-9)


@pytest.fixture(scope="module")
def linear():
    features = ps.Gaussian([0, 0], np.eye(2))
    return ps.Explainer(lambda X: X @ [5, 3], features, ps.ChainGraph([[0, 1]], confounding=True))


def test_shapley_values_are_not_effects(linear):
    rows = [[1, 10], [2, 20]]
    np.testing.assert_allclose(linear(rows).values, [[5, 30], [10, 60]], atol=0.01)
    for feature, slope in enumerate([5, 3]):
        assert_close(linear.effect(feature, 0, 1, rows), [slope, slope])


@pytest.mark.parametrize(("confounded", "held"), [(True, ["a", "c"]), (False, ["a"])])
def test_each_row_keeps_what_the_feature_cannot_move(confounded, held):
    graph = ps.ChainGraph([["a"], ["b", "c"]], confounded)
    effect = ps.Explainer(lambda X: X["b"] * X["c"], FEATURES, graph).effect("b", 0, 2, ROWS)
    c = ROWS["c"] if confounded else 0.3 * ROWS["a"] + 0.6 * (2 - 0.5 * ROWS["a"])
    assert_close(effect, 2 * c.to_numpy())
    assert effect.held == held
    assert list(effect.summary().index) == ["p", "q"]


def test_several_features_are_set_at_once():
    """`b` is set, so `a` moves `c` by its direct slope, which is zero, and `b` by 0.6."""
    graph = ps.ChainGraph([["a"], ["b"], ["c"]])
    explainer = ps.Explainer(lambda X: X["a"] * X["b"] + X["c"], FEATURES, graph)
    effect = explainer.effect(["b", "a"], [1, 0], pd.Series({"a": 2, "b": 3}))
    assert_close(effect, 6 + 0.6 * 2)
    assert (effect.feature, effect.low, effect.high) == (["b", "a"], [1, 0], [3, 2])
    for_rows = explainer.effect(["b", "c"], 0, [2, 1], ROWS)
    assert_close(for_rows, 2 * ROWS["a"].to_numpy() + 1)
    assert for_rows.held == ["a"]


def test_an_unknown_direction_mixes_the_effect_with_none():
    graph = ps.ChainGraph.from_graph(nx.Graph([(0, 1)]), undirected="unknown")
    explainer = ps.Explainer(lambda X: X[:, 1], ps.Gaussian([0, 0], [[1, 0.5], [0.5, 1]]), graph)
    effect = explainer.effect(0, 0, 2)
    assert set(effect.draws.round(6)) == {0, 1}
    assert effect.values == pytest.approx(0.5, abs=0.03)
    assert effect.covers == ["graph"]
    assert explainer.effect(0, 0, 2, posterior=False).values == pytest.approx(0.5)


def test_a_fitted_familys_effect_has_the_posterior_of_a_regression_slope():
    train = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 200)
    explainer = ps.Explainer(lambda X: X[:, 1], ps.fit(train, "gaussian"), ps.ChainGraph([0, 1]))
    summary = explainer.effect(0, 0, 1, draws=400).summary().loc["average"]
    (slope, _), cov = np.polyfit(*train.T, 1, cov=True)
    assert summary["mean"] == pytest.approx(slope, abs=5 * summary["mc_error"])
    assert summary["sd"] == pytest.approx(cov[0, 0] ** 0.5, rel=4 / 800**0.5)


@pytest.mark.long
def test_in_a_program_the_held_columns_tell_of_hidden_causes():
    """`a` is no cause of `c`, but hints at the `h` that decides how much `b` moves `c`."""

    def model():
        h = sample("h", dist.Bernoulli(0.5))
        sample("a", dist.Normal(h))
        sample("c", dist.Normal((1 + 2 * h) * sample("b", dist.Normal(h))))

    program = ps.Program(model, features=NAMES)
    explainer = ps.Explainer(lambda X: np.c_[X["c"], -X["b"]], program, kind="do")
    effect = explainer.effect("b", 0, 1, ROWS)
    assert_close(effect, np.c_[1 + 2 * special.expit(ROWS["a"] - 0.5), [-1, -1]])
    assert list(effect.summary().index) == [("p", 0), ("p", 1), ("q", 0), ("q", 1)]
    assert_close(explainer.effect("b", 0, 1), [2, -1])
    assert_close(explainer.effect(["a", "b"], [0, 0], [5, 1]), [2, -1])


def test_mistakes_are_named(linear):
    with pytest.raises(ValueError, match="`feature` names 7"):
        linear.effect(7, 0, 1)
    with pytest.raises(TypeError, match="`high` must be one value"):
        linear.effect(0, 0, [1, 2])
    with pytest.raises(ValueError, match="`high` must list one value for each of 0, 1"):
        linear.effect([0, 1], [0, 0], [1])
    with pytest.raises(ValueError, match="`low` has no value for 1"):
        linear.effect([0, 1], {0: 0}, [1, 1])
    for feature in ([0, 0], [[0], [1]]):
        with pytest.raises(ValueError, match="each once"):
            linear.effect(feature, [0, 0], [1, 1])
    with pytest.raises(TypeError, match=r"`low` must be a list.*not a set"):
        linear.effect([0, 1], {5, 3}, [1, 1])
    with pytest.raises(TypeError, match="pass `feature` as a list"):
        linear.effect((0, 1), (0, 0), (1, 1))
    with pytest.raises(ValueError, match="needs causal assumptions"):
        ps.Explainer(lambda X: X["a"], FEATURES, kind="conditional").effect("a", 0, 1)
