import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork, LinearGaussianBayesianNetwork

import probshap as ps
from tests.truth import Quadratic, assert_within_error, brute_force, intervened_moments

with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from pgmpy.inference import VariableElimination

STATES = {"h": [0, 1], "a": ["low", "mid", "high"], "b": [10, 20], "c": ["no", "yes"]}
PARENTS = {"h": [], "a": ["h"], "b": ["a"], "c": ["h", "b", "a"]}
NAMES = ["a", "b", "c"]
ROW = {"a": "high", "b": 10, "c": "yes"}


@pytest.fixture(scope="module")
def network():
    rng = np.random.default_rng(0)
    edges = [(parent, name) for name, parents in PARENTS.items() for parent in parents]
    network = DiscreteBayesianNetwork(edges, latents={"h"})
    for name, parents in PARENTS.items():
        sizes = [len(STATES[parent]) for parent in parents]
        table = rng.dirichlet(np.ones(len(STATES[name])), int(np.prod(sizes))).T
        states = {n: STATES[n] for n in [name, *parents]}
        network.add_cpds(TabularCPD(name, len(table), table, parents, sizes, states))
    return network


def f(X):
    return (
        3.0 * (X["a"] == "high") * (X["b"] == 10) * (X["c"] == "yes")
        + X["b"] / 10
        + (X["a"] == "low")
    )


def mean_given(network, evidence):
    if not (rest := [name for name in NAMES if name not in evidence]):
        return f(evidence)
    joint = VariableElimination(network).query(rest, evidence, show_progress=False)
    cases = (dict(zip(rest, own, strict=True)) for own in product(*map(STATES.get, rest)))
    return sum(joint.get_value(**case) * f(evidence | case) for case in cases)


@pytest.mark.parametrize("kind", ["do", "conditional"])
@pytest.mark.long
def test_a_discrete_network_agrees_with_variable_elimination(network, kind):
    def value(present):
        evidence = {NAMES[j]: ROW[NAMES[j]] for j in present}
        return mean_given(network.do(list(evidence)) if kind == "do" else network, evidence)

    explainer = ps.Explainer(f, ps.Program.from_pgmpy(network), kind=kind)
    result = explainer(ROW, posterior=False, samples=2**13, progress=False)
    assert result.feature_names == NAMES
    assert result.diagnostics is None
    assert_within_error(result, brute_force(value, 3), 0.005)
    with pytest.raises(ValueError, match="takes only 'low', 'mid', 'high'"):
        explainer(ROW | {"a": "huge"})


@pytest.mark.slow
def test_enumeration_follows_each_sample_of_the_parents(network):
    graph = ps.ChainGraph([["a"], ["b"], ["c"]])
    explainer = ps.Explainer(f, ps.Program.from_pgmpy(network), graph)
    result = explainer(ROW, posterior=False, samples=2**16, progress=False)
    infer = VariableElimination(network)

    def value(present):
        total = 0
        for states in product(
            *([ROW[n]] if j in present else STATES[n] for j, n in enumerate(NAMES))
        ):
            case, chance = dict(zip(NAMES, states, strict=True)), 1
            for j in {0, 1, 2} - present:
                given = {name: case[name] for name in NAMES[:j]}
                chance *= infer.query([NAMES[j]], given).get_value(**{NAMES[j]: states[j]})
            total += chance * f(case)
        return total

    assert_within_error(result, brute_force(value, 3), 0.005)


def test_a_linear_gaussian_network_agrees_with_the_closed_form():
    network = LinearGaussianBayesianNetwork([("a", "b"), ("a", "c"), ("b", "c")])
    network.add_cpds(
        LinearGaussianCPD("a", [1], 2),
        LinearGaussianCPD("b", [-1, 0.5], 0.7, ["a"]),
        LinearGaussianCPD("c", [0.3, -1, 0.4], 0.5, ["b", "a"]),
    )
    mean, cov = network.to_joint_gaussian()
    g, row = Quadratic(np.random.default_rng(0), 3), np.array([0.0, 1.0, -1.0])
    explainer = ps.Explainer(g, ps.Program.from_pgmpy(network), kind="do")
    result = explainer(pd.Series(row, NAMES), progress=False)

    def value(present):
        return g.mean(*intervened_moments(mean, cov, [[0], [1], [2]], [0] * 3, row, present))

    assert_within_error(result, brute_force(value, 3), 0.01)


def test_a_network_needs_its_cpds():
    with pytest.raises(ValueError, match="no CPD for 'a', 'b'"):
        ps.Program.from_pgmpy(DiscreteBayesianNetwork([("a", "b")]))
    with pytest.raises(TypeError, match="from_graph"):
        ps.Program.from_pgmpy([("a", "b")])
