from pathlib import Path

import networkx as nx
import pytest

import probshap as ps
from probshap.cli.graph_file import read_graph

FORK = [("size", "staff"), ("size", "net growth")]
FILES = {
    "arrows": "# Ours\nsize -> staff\n\nnet growth <- size  # Surely.\n",
    "lists": "size -> staff, net growth",
    "pairs": "size,staff\nsize,net growth\n",
    "header": "To;From;weight\nstaff;size;0,5\nnet growth;size;1\n",
    "networkx": 'size staff {}\nsize "net growth" {}\n',
    "DOT": '// a -- b\ndigraph G { node [shape=box]; size -> {staff "net growth"} [color=red] }',
    "DOT with layout": """strict digraph {
        subgraph cluster_a { label="a -- b"; staff -> size [dir=back] }
        size -> "net growth"; staff -> "net growth" [style=invis] }""",
}


def graph_of(text, tmp_path, **options):
    (tmp_path / "graph").write_text(text)
    return ps.ChainGraph.from_graph(read_graph(tmp_path / "graph", ""), **options).describe()


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_each_notation_gives_the_same_graph(text, tmp_path):
    assert graph_of(text, tmp_path) == ps.ChainGraph.from_graph(nx.DiGraph(FORK)).describe()


@pytest.mark.parametrize(
    ("text", "confounded"),
    [
        ("a <-> b\nc", True),
        ("a -- b; c", False),
        ("digraph { a -> b [dir=both]; c }", True),
        ("digraph { c; edge [dir=none]; a -> b }", False),
        ("graph { a -- b; c }", False),
    ],
)
def test_edges_may_be_bidirected_or_undirected(text, confounded, tmp_path):
    graph = graph_of(text, tmp_path, undirected="interaction")
    assert graph["components"] == [["a", "b"], ["c"]]
    assert graph["confounding"][0] is confounded


def test_a_sparse_graph_gives_the_values_of_the_python_call(quick, shops):
    model, table = shops
    Path("graph.dot").write_text('digraph { n [label="Size"]; n -> staff; n -> growth }')
    run = quick("--kind", "causal", "--graph", "graph.dot", "--family", "gaussian", "--draws", "4")
    graph = ps.ChainGraph.from_graph(nx.DiGraph([("size", "staff"), ("size", "growth")]))
    features = ps.fit(table[6:][["size", "staff", "growth"]], "gaussian")
    run.matches(ps.Explainer(model, features, graph)(table[:6], draws=4))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("size -> staf -> growth", "which --graph names. Did you mean 'staff'?"),
        ("size -> staff", "--graph omits 'growth'"),
        ("size -> staff -> growth -> size", "--graph has the cycle"),
        ("size -> staff, growth\nstaff -- growth", "--undirected"),
        ("size -> staff\n-> growth", "line 2 lacks a name"),
        ("size,staff,bidirected", "more than a cause and its effect"),
        ("digraph { size -> staff -- growth }", "[dir=none]"),
        ("digraph { size -> ", "is not one graph in DOT"),
        ("# Nothing", "holds no graph"),
    ],
)
def test_a_mistake_in_a_graph_names_the_cause(quick, text, words):
    Path("graph.txt").write_text(text)
    assert words in quick("--kind", "causal", "--graph", "graph.txt").error
