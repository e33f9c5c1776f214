import numpy as np
import pandas as pd
import pytest
from scipy import special

import probshap as ps
from probshap.families.rows import TableRows
from probshap.tables import Training
from tests.truth import assert_within_error, brute_force, rms


def marginal(model, table, **options):
    return ps.Explainer(model, table, kind="marginal", **options)


def three_way(X):
    return X[:, 0] * X[:, 1] * X[:, 2] + np.maximum(X[:, 2], X[:, 3])


def over(table, model, row, link=lambda v: v):
    return lambda s: link(model(np.where([j in s for j in range(len(row))], row, table)).mean())


@pytest.fixture(scope="module")
def table():
    return np.random.default_rng(0).normal(1, 1, size=(60, 4))


@pytest.mark.parametrize("posterior", [False, True])
def test_a_three_way_interaction_matches_brute_force(table, posterior):
    result = marginal(three_way, table)(table[:3], posterior=posterior, decompose=True)
    truth = [brute_force(over(table, three_way, row), 4) for row in table[:3]]
    np.testing.assert_allclose(result.values, truth, atol=1e-12)
    np.testing.assert_allclose(result.direct.values, truth, atol=1e-12)
    assert not result.mc_error.any()


def test_the_background_is_used_whole():
    explainer = marginal(lambda X: X["x"], pd.DataFrame({"x": np.arange(101)}))
    assert explainer({"x": 7}, posterior=False).base_values[0] == 50


def test_columns_are_matched_by_name_and_an_unused_copy_gets_nothing():
    train = pd.DataFrame({"A": [0.0, 1, 5], "B": [0.0, 1, 5]})
    result = marginal(lambda X: X.iloc[:, 0], train)(pd.DataFrame({"B": [9.0], "A": [3.0]}))
    np.testing.assert_allclose(result.values, [[1, 0]], atol=1e-12)
    np.testing.assert_allclose(result.draws.sel(feature="B"), 0, atol=1e-12)


@pytest.mark.parametrize("samples", [None, 2000])
def test_the_posterior_of_a_mean_is_the_bayesian_bootstraps(samples):
    x = np.random.default_rng(1).exponential(size=(9000, 1))
    result = marginal(lambda X: X[:, 0], x)([[0.0]], draws=1000, samples=samples)
    # An sd has a relative standard error of 2.2% from 1,000 draws, and 3% from 2,000 such rows.
    assert result.sd[0, 0] == pytest.approx(x.std() / np.sqrt(9001), rel=0.17 if samples else 0.1)
    assert_within_error(result, [[-x.mean()]], 0.04)


@pytest.mark.parametrize(("copies", "samples"), [(8, None), (100, None), (100, 3000)])
def test_a_cluster_is_bootstrapped_as_one_row(copies, samples):
    x = np.random.default_rng(1).normal(size=60)
    training = Training.read(x.repeat(copies)[:, None], clusters=np.arange(60).repeat(copies))
    result = marginal(lambda X: X[:, 0], TableRows(training))([[0.0]], draws=1000, samples=samples)
    assert result.sd[0, 0] == pytest.approx(x.std() / np.sqrt(61), rel=0.1)
    assert result.settings["clusters"].startswith("60 clusters")


def test_the_error_of_a_sampled_background_is_counted():
    table = np.random.default_rng(2).normal(1, 1, size=(1000, 4))
    truth = marginal(three_way, table)(table[:5], posterior=False).values
    results = [marginal(three_way, table, seed=s)(table[:5], samples=400) for s in range(60)]
    ratio = rms([r.values - truth for r in results]) / rms([r.mc_error for r in results])
    assert 0.7 < ratio < 1.4


def test_a_link_applies_to_coalition_values(table):
    def model(X):
        return special.expit(three_way(X))

    result = marginal(model, table, link="logit")(table[:1], posterior=False)
    truth = brute_force(over(table, model, table[0], special.logit), 4)
    np.testing.assert_allclose(result.values[0], truth, atol=1e-10)
    np.testing.assert_allclose(result.predictions, three_way(table[:1]))
    with pytest.raises(ValueError, match="`link` gives"):
        marginal(three_way, table, link="logit")(table[:1])


def test_a_row_that_shares_every_constant_has_nothing_to_explain():
    result = marginal(three_way, np.ones((5, 4)))(np.ones(4))
    assert not result.values.any()
    assert result.base_values[0] == result.predictions[0] == 2


@pytest.mark.parametrize("seed", range(8))
def test_random_groups_and_orders_match_brute_force(table, seed):
    rng = np.random.default_rng(seed)
    pair, *rest = [sorted(p.tolist()) for p in np.split(rng.permutation(4), [2, 3])]
    members = sorted([pair, *rest])
    names = ["pair" if m is pair else m[0] for m in members]
    first = int(rng.integers(3))
    graph = ps.ChainGraph([[names[first]], [n for n in names if n != names[first]]])
    result = marginal(three_way, table, graph=graph, groups={"pair": pair}, asymmetric=True)(
        table[0]
    )
    value = over(table, three_way, table[0])
    truth = brute_force(
        lambda s: value({j for i in s for j in members[i]}), 3, lambda o: o[0] == first
    )
    assert result.feature_names == names
    np.testing.assert_allclose(result.values[0], truth, atol=1e-12)
