"""Values on random sparse graphs, with groups and orders, against brute force on closed forms."""

import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probshap as ps
from tests.properties.situations import random_dag, random_graph, random_groups
from tests.truth import Quadratic, assert_within_error, brute_force, random_normal

WIDTH = 4
OPTIONS = {"posterior": False, "samples": 16384, "decompose": True, "progress": False}


def seeds(quick, long, slow):
    marks = [()] * quick + [pytest.mark.long] * long + [pytest.mark.slow] * slow
    return [pytest.param(seed, marks=mark) for seed, mark in enumerate(marks)]


def moments(mean, cov, graph, row, present):
    """The mean and covariance of a normal distribution under Heskes' formula on `graph`."""
    m, root = np.where(present, row, 0), np.zeros_like(cov)
    for members, flag, parents in zip(
        graph.components, graph.confounding, graph.parents, strict=True
    ):
        drawn = [j for j in members if not present[j]]
        given = [*parents, *(j for j in members if present[j] and not flag)]
        slopes = np.linalg.solve(cov[np.ix_(given, given)], cov[np.ix_(given, drawn)]).T
        left = cov[np.ix_(drawn, drawn)] - slopes @ cov[np.ix_(given, drawn)]
        m[drawn] = mean[drawn] + slopes @ (m[given] - mean[given])
        root[drawn] = slopes @ root[given]
        root[np.ix_(drawn, drawn)] = np.linalg.cholesky(left)
    return m, root @ root.T


def truth(result, f, mean, cov, graph, row):
    """Brute force over the orders of the result's players."""
    members = np.array([np.isin(range(WIDTH), own) for own in result.players.values()])
    owner, components = members.argmax(axis=0), graph.to_networkx()
    pairs = [
        (owner[a], owner[b])
        for later, own in enumerate(graph.components)
        for earlier in nx.ancestors(components, later)
        for a in graph.components[earlier]
        for b in own
        if result.settings["asymmetric"]
    ]
    kind = result.settings["kind"]
    if kind in ("marginal", "conditional"):
        graph = ps.ChainGraph([range(WIDTH)], kind == "marginal")
    return brute_force(
        lambda known: f.mean(*moments(mean, cov, graph, row, members[list(known)].any(axis=0))),
        len(members),
        lambda order: all(order.index(a) <= order.index(b) for a, b in pairs),
    )


@pytest.mark.parametrize("seed", seeds(1, 2, 37))
def test_a_chain_graph_gives_its_closed_form(seed):
    rng = np.random.default_rng(seed)
    (mean, cov), f, row = random_normal(rng, WIDTH), Quadratic(rng, WIDTH), rng.normal(size=WIDTH)
    graph = random_graph(rng, range(WIDTH))
    result = ps.Explainer(
        f,
        ps.Gaussian(mean, cov),
        graph,
        kind=["causal", "causal", "causal", "conditional", "marginal"][seed % 5],
        asymmetric=rng.random() < 0.5,
        groups=random_groups(rng, graph),
    )(row, **OPTIONS)
    assert_within_error(result, [truth(result, f, mean, cov, graph, row)], 0.02)


@pytest.mark.parametrize("seed", seeds(0, 2, 18))
def test_intervening_in_a_linear_program_gives_the_closed_form_of_its_dag(seed):
    rng = np.random.default_rng(seed)
    dag, f, row = random_dag(rng, range(WIDTH)), Quadratic(rng, WIDTH), rng.normal(size=WIDTH)
    slopes = nx.to_numpy_array(dag, range(WIDTH)).T * rng.uniform(-0.8, 0.8, (WIDTH, WIDTH))

    def model():
        x = {}
        with numpyro.plate("rows", 10):
            for j in nx.topological_sort(dag):
                centre = sum(slopes[j, i] * x[i] for i in dag.pred[j])
                x[j] = numpyro.sample(f"x{j}", dist.Normal(centre))

    graph, root = ps.ChainGraph.from_graph(dag), np.linalg.inv(np.eye(WIDTH) - slopes)
    program = ps.Program(model, features={f"x{j}": [j] for j in range(WIDTH)})
    groups = random_groups(rng, graph)
    explainer = ps.Explainer(f, program, kind="do", asymmetric=seed % 2, groups=groups)
    result = explainer(row, **OPTIONS)
    expected = truth(result, f, np.zeros(WIDTH), root @ root.T, graph, row)
    assert_within_error(result, [expected], 0.02)


@pytest.mark.parametrize("seed", seeds(0, 1, 19))
def test_twins_get_alike(seed):
    """Column 4 is made the twin of a random column: in the graph, the data and the predictor."""
    rng = np.random.default_rng(seed)
    (mean, cov), f, row = random_normal(rng, WIDTH), Quadratic(rng, WIDTH), rng.normal(size=WIDTH)
    graph, twin = random_graph(rng, range(WIDTH)), int(rng.integers(WIDTH))
    source = [*range(WIDTH), twin]

    def doubled(sets):
        return [[*own, WIDTH] if twin in own else own for own in sets]

    features = ps.Gaussian(mean[source], cov[np.ix_(source, source)] + 0.3 * np.eye(WIDTH + 1))
    result = ps.Explainer(
        lambda X: f(X[:, :WIDTH]) + f(X[:, [WIDTH if j == twin else j for j in range(WIDTH)]]),
        features,
        ps.ChainGraph(doubled(graph.components), graph.confounding).with_parents(
            doubled(graph.parents)
        ),
        asymmetric=seed % 2,
    )(row[source], **OPTIONS)
    for part in (result, result.direct, result.indirect):
        values, errors = part.values[0, [twin, WIDTH]], part.mc_error[0, [twin, WIDTH]]
        assert abs(values[0] - values[1]) < 5 * errors.sum() + 1e-9 < 0.2
