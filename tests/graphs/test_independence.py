import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pgmpy.ci_tests import GCM
from scipy import special, stats
from statsmodels.stats.multitest import multipletests

import probshap as ps

FORK = ps.ChainGraph.from_graph(nx.DiGraph([("a", "b"), ("a", "c")]))


def curved(seed, edge=0.0, rows=400):
    """Both effects of `a` bend the same way, which a linear test takes for an edge."""
    a, first, second = np.random.default_rng(seed).normal(size=(3, rows))
    b = a**2 + first
    return pd.DataFrame({"a": a, "b": b, "c": np.abs(a) + edge * b + second})


def test_a_missing_edge_is_found():
    found = FORK.check(curved(0, edge=0.3))
    assert found[["feature", "other", "given", "rejected"]].to_numpy().tolist() == [
        ["c", "b", ("a",), True]
    ]


def test_curved_effects_are_not_taken_for_edges():
    p_values = [FORK.check(curved(seed))["p_value"].item() for seed in range(60)]
    assert stats.kstest(p_values, "uniform").pvalue > 0.001
    assert FORK.check(curved(0), test="pearsonr")["rejected"].all()


@pytest.mark.parametrize("edge", [0, 1.5])
def test_categories_and_missing_cells_are_tested_too(edge):
    rng = np.random.default_rng(0)
    a = rng.integers(3, size=1000)
    b = rng.random(1000) < special.expit(2 * (a == 1) - 1)
    c = np.digitize(rng.normal(2 * (a == 1) + edge * b), [0, 1.5])
    table = pd.DataFrame({"a": np.array(list("xyz"))[a], "b": b, "c": np.array(list("pqr"))[c]})
    table.loc[:20, "c"] = None
    assert FORK.check(table, alpha=0.001)["rejected"].item() == bool(edge)


def test_p_values_are_those_of_pgmpys_generalised_covariance_measure():
    table = curved(1).assign(d=np.random.default_rng(2).normal(size=400))
    table.loc[:50, "d"] = np.nan
    found = ps.ChainGraph.from_graph(nx.empty_graph(list(table))).check(table)
    for claim in found.itertuples():
        rows = table[[claim.feature, claim.other]].dropna()
        expected = GCM(rows).run_test(claim.feature, claim.other, [])[1]
        assert claim.p_value == pytest.approx(expected, rel=1e-6)


def test_p_values_are_adjusted_by_holms_method():
    table = curved(1).assign(d=np.random.default_rng(2).normal(size=400), e=1.0)
    found = ps.ChainGraph.from_graph(nx.empty_graph(list(table))).check(table)
    assert len(found) == 10
    np.testing.assert_allclose(found["adjusted"], multipletests(found["p_value"], method="holm")[1])


def test_an_ordering_implies_nothing_and_unknown_directions_imply_what_their_dags_do():
    assert ps.ChainGraph(["a", "b", "c"]).check(curved(0)).empty
    found = ps.ChainGraph.from_graph(nx.path_graph("bac"), undirected="unknown").check(curved(0))
    assert found["given"].tolist() == [("a",)]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="lacks the column 'c'"):
        FORK.check(curved(0).drop(columns="c"))
    with pytest.raises(ValueError, match="at least 20"):
        FORK.check(curved(0, rows=8))
