from collections import Counter
from itertools import combinations, permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pgmpy.base import ADMG, DAG, MAG, PDAG, AncestralBase
from pgmpy.causal_discovery import GES, PC

import probshap as ps
from tests.truth import Quadratic, assert_within_error, brute_force

read = ps.ChainGraph.from_graph


def parts(graph):
    each = zip(graph.components, graph.confounding, graph.parents, strict=True)
    return [("".join(members), flag, "".join(parents)) for members, flag, parents in each]


def edges(graph):
    each = zip(graph.components, graph.parents, strict=True)
    return frozenset((parent, name) for (name,), parents in each for parent in parents)


def marked(directed, bidirected):
    graph = nx.DiGraph(directed)
    graph.add_edges_from(bidirected, type="bidirected")
    return graph


@pytest.mark.parametrize("kind", [nx.DiGraph, DAG])
def test_a_dag_keeps_its_sparse_parents_whatever_the_order_of_its_edges(kind):
    for order in permutations([("a", "b"), ("b", "d"), ("c", "d")]):
        expected = [("a", False, ""), ("b", False, "a"), ("c", False, ""), ("d", False, "bc")]
        assert parts(read(kind(list(order)))) == expected


@pytest.mark.parametrize(
    ("graph", "undirected", "confounded"),
    [
        (ADMG([("a", "b"), ("c", "d")], [("b", "c")]), None, True),
        (marked([("a", "b"), ("c", "d")], [("b", "c")]), None, True),
        (
            DAG([("a", "b"), ("c", "d"), ("u", "b"), ("u", "v"), ("v", "c")], latents={"u", "v"}),
            None,
            True,
        ),
        (PDAG([("a", "b"), ("c", "d")], [("b", "c")]), "confounding", True),
        (PDAG([("a", "b"), ("c", "d")], [("b", "c")]), "interaction", False),
        (nx.DiGraph([("a", "b"), ("c", "d"), ("b", "c"), ("c", "b")]), "interaction", False),
    ],
)
def test_linked_features_form_one_component(graph, undirected, confounded):
    expected = [("a", False, ""), ("bc", confounded, "a"), ("d", False, "c")]
    assert parts(read(graph, undirected=undirected)) == expected


@pytest.mark.parametrize(
    ("graph", "undirected", "error", "message"),
    [
        (nx.cycle_graph("abc", nx.DiGraph), None, ValueError, "the cycle '.' -> '.' -> '.'"),
        (nx.DiGraph([("a", "a")]), None, ValueError, "from 'a' to itself"),
        (nx.Graph([("a", "b")]), None, ValueError, "Say what they mean"),
        (nx.Graph([("a", "b")]), "confounded", ValueError, "Did you mean 'confounding'"),
        (PDAG([("a", "b")], [("b", "c"), ("c", "a")]), "interaction", ValueError, "no chain graph"),
        (ADMG([("a", "b")], [("a", "b")]), None, ValueError, "no chain graph: 'a' causes 'b'"),
        (marked([("a", "b"), ("b", "a")], [("b", "c")]), "interaction", ValueError, "both bidir"),
        (nx.DiGraph(), None, ValueError, "no nodes"),
        ([["a"], ["b"]], None, TypeError, "networkx or pgmpy"),
    ],
)
def test_what_is_no_chain_graph_is_refused(graph, undirected, error, message):
    with pytest.raises(error, match=message):
        read(graph, undirected=undirected)


def colliders(dag):
    pairs = ((frozenset(pair), node) for node in dag for pair in combinations(dag.pred[node], 2))
    return {(pair, node) for pair, node in pairs if not dag.to_undirected().has_edge(*pair)}


@pytest.mark.parametrize("seed", range(8))
def test_unknown_directions_stand_for_the_markov_equivalence_class(seed):
    skeleton = nx.gnp_random_graph(5, 0.55, seed=seed)

    def directed(order):
        dag = nx.empty_graph(5, nx.DiGraph)
        dag.add_edges_from(sorted(edge, key=order.index) for edge in skeleton.edges)
        return dag

    own = colliders(directed(range(5)))
    dags = map(directed, permutations(range(5)))
    equivalent = {frozenset(dag.edges) for dag in dags if colliders(dag) == own}
    essential = nx.empty_graph(5, nx.DiGraph)
    essential.add_edges_from(frozenset.union(*equivalent))
    mixed = read(essential, undirected="unknown").alternatives()
    found = {edges(graph) for _, graph in mixed}
    assert found <= equivalent
    assert len(found) == len(mixed) == min(len(equivalent), 24)
    np.testing.assert_allclose([chance for chance, _ in mixed], 1 / len(mixed))


def test_a_learnt_graph_that_no_dag_fits_takes_the_nearest():
    mixed = read(nx.cycle_graph("abcd"), undirected="unknown").alternatives()
    assert [len(colliders(nx.DiGraph(list(edges(g))))) for _, g in mixed] == [1] * 12


def test_many_dags_are_sampled_with_each_components_orientations_equally_often():
    shapes = [nx.path_graph(2)] * 10 + [nx.path_graph(3), nx.path_graph(4), nx.complete_graph(3)]
    skeleton = nx.disjoint_union_all(shapes)
    mixed = read(skeleton, undirected="unknown").alternatives()
    assert [chance for chance, _ in mixed] == [1 / 24] * 24
    dags = [edges(graph) for _, graph in mixed]
    assert len(set(dags)) == 24
    for nodes, count in zip(nx.connected_components(skeleton), [2] * 10 + [3, 4, 6], strict=True):
        seen = Counter(frozenset(edge for edge in dag if edge[0] in nodes) for dag in dags)
        assert list(seen.values()) == [24 // count] * count


def test_a_component_with_too_many_orientations_is_refused():
    with pytest.raises(ValueError, match="more than 1,024 ways"):
        read(nx.complete_graph(7), undirected="unknown").alternatives()


def test_a_flag_settles_a_component_of_unknown_directions():
    graph = read(nx.path_graph("abc"), undirected="unknown")
    assert str(graph) == "{a, b, c} in unknown directions"
    assert [parts(g) for _, g in graph.with_confounding(True).alternatives()] == [
        [("abc", True, "")]
    ]


@pytest.mark.parametrize(
    "learner",
    [PC(ci_test="pearsonr", n_jobs=1, show_progress=False), GES(scoring_method="bic-g")],
    ids=["PC", "GES"],
)
def test_a_graph_learnt_by_pgmpy_holds_the_true_one(learner):
    a, b, c = np.cumsum(np.random.default_rng(0).normal(size=(3, 1000)), axis=0)
    learnt = learner.fit(pd.DataFrame({"a": a, "b": b, "c": c})).causal_graph_
    dags = [edges(graph) for _, graph in read(learnt, undirected="unknown").alternatives()]
    assert len(dags) == 3
    assert {("a", "b"), ("b", "c")} in dags


def test_asymmetric_values_on_a_sparse_graph_agree_with_brute_force():
    """The graph is the N shape, whose allowed orders no list of components gives."""
    slopes = np.zeros((4, 4))
    slopes[2, 0], slopes[2, 1], slopes[3, 1] = 0.8, -0.5, 0.6
    f, row = Quadratic(np.random.default_rng(0), 4), np.array([1.0, -1.0, 2.0, 0.5])

    def moments(present):
        on = np.isin(range(4), list(present))
        mixing = np.linalg.inv(np.eye(4) - slopes * ~on[:, None])
        return mixing @ (row * on), mixing * ~on @ mixing.T

    dag = nx.DiGraph(slopes.T)
    explainer = ps.Explainer(f, ps.Gaussian(*moments([])), read(dag), asymmetric=True)
    truth = brute_force(
        lambda present: f.mean(*moments(present)),
        4,
        lambda order: all(order.index(a) < order.index(b) for a, b in dag.edges),
    )
    assert_within_error(explainer(row, progress=False), truth, 0.01)


def styled(*edges):
    return nx.DiGraph([(a, b, {"dir": direction}) for a, b, direction in edges])


@pytest.mark.parametrize(
    "graph",
    [
        MAG([("b", "a", ">", "-"), ("b", "c", ">", ">"), ("c", "d", "-", ">")]),
        styled(("b", "a", "back"), ("b", "c", '"both"'), ("c", "d", "forward")),
    ],
)
@pytest.mark.parametrize("undirected", [None, "interaction"])
def test_arrowheads_that_are_kept_as_attributes_are_read(graph, undirected):
    expected = [("a", False, ""), ("bc", True, "a"), ("d", False, "c")]
    assert parts(read(graph, undirected=undirected)) == expected


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (MAG([("a", "b", "-", "-")]), "undirected edges"),
        (styled(("a", "b", "none")), "undirected edges"),
        (nx.DiGraph([("a", "b", {"type": "undirected"})]), "undirected edges"),
        (AncestralBase([("a", "b", "o", ">")]), "circle on the edge between 'a' and 'b'"),
    ],
)
def test_an_edge_without_a_definite_arrowhead_is_never_read_as_a_cause(graph, message):
    with pytest.raises(ValueError, match=message):
        read(graph)
