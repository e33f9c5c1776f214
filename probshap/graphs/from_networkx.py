"""Chain components and their parents, from a networkx or pgmpy graph."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import combinations
from typing import NamedTuple

import networkx as nx

from probshap.common.checks import listing, require_choice

type Edge = tuple[Hashable, Hashable]

UNDIRECTED = {
    "interaction": "each end affects the other",
    "confounding": "a hidden cause links the ends",
    "unknown": "one end causes the other, but not which (as PC and GES leave it)",
}


class Structure(NamedTuple):
    """A chain graph's parts.

    If some edge's direction is unknown, `edges` holds all edges, the undirected ones both ways.
    """

    components: list[list[Hashable]]
    confounding: list[bool | None]
    parents: list[list[Hashable]]
    edges: tuple[Edge, ...]


def read_graph(graph: nx.Graph, undirected: str | None) -> Structure:
    if not isinstance(graph, nx.Graph):
        raise TypeError(
            f"`graph` must be a networkx or pgmpy graph, not {graph!r}. For a list of components, "
            "call `ChainGraph` itself."
        )
    if undirected is not None:
        require_choice("undirected", undirected, UNDIRECTED)
    arrows, hidden = _edges(graph)
    undirected_edges = nx.Graph((a, b) for a, b in arrows.edges if arrows.has_edge(b, a))
    if undirected_edges and undirected is None:
        choices = "".join(f"\n  {name!r}: {meaning}." for name, meaning in UNDIRECTED.items())
        a, b = next(iter(undirected_edges.edges))
        raise ValueError(
            f"`graph` has undirected edges, such as {a!r} - {b!r}. Say what they mean with "
            f"`undirected`:{choices}"
        )
    links = nx.compose(arrows, hidden.to_directed())
    components = in_order(links)
    flags = [
        _flag(members, links, undirected_edges, hidden, arrows, undirected)
        for members in components
    ]
    parents = [
        by_name({p for n in members for p in arrows.pred[n]} - set(members))
        for members in components
    ]
    edges = tuple(by_name(arrows.edges)) if undirected_edges and undirected == "unknown" else ()
    return Structure(components, flags, parents, edges)


def by_name[T](names: Iterable[T]) -> list[T]:
    """Sorted, so that nothing depends on the order in which a graph was built."""
    return sorted(names, key=str)


def in_order(graph: nx.DiGraph) -> list[list[Hashable]]:
    """The strongly connected components, causes first."""
    condensed = nx.condensation(graph)
    members = {i: by_name(nodes) for i, nodes in condensed.nodes(data="members")}
    order = nx.lexicographical_topological_sort(condensed, key=lambda i: str(members[i][0]))
    return [members[i] for i in order]


def _edges(graph: nx.Graph) -> tuple[nx.DiGraph, nx.Graph]:
    """Arrows, with an undirected edge as two, and hidden causes. Latent nodes are projected out."""
    if not len(graph):
        raise ValueError("`graph` has no nodes; add one for each feature.")
    arrows, hidden = nx.empty_graph(graph, nx.DiGraph), nx.Graph()
    for a, b, attributes in graph.edges(data=True):
        if a == b:
            raise ValueError(f"`graph` has an edge from {a!r} to itself; remove it.")
        into_a, into_b = _arrowheads(a, b, attributes, graph.is_directed())
        if into_a and into_b:
            hidden.add_edge(a, b)
        if not into_a:
            arrows.add_edge(a, b)
        if not into_b:
            arrows.add_edge(b, a)
    for latent in by_name(getattr(graph, "latents", ())):
        children = list(arrows.succ[latent])
        spouses = list(hidden[latent]) if latent in hidden else []
        arrows.add_edges_from((p, c) for p in list(arrows.pred[latent]) for c in children if p != c)
        hidden.add_edges_from(combinations(children, 2))
        hidden.add_edges_from((s, c) for s in spouses for c in children if s != c)
        arrows.remove_node(latent)
        hidden.remove_nodes_from([latent])
    return arrows, hidden


def _arrowheads(
    a: Hashable, b: Hashable, attributes: Mapping[str, object], directed: bool
) -> tuple[bool, bool]:
    """Whether an edge points into each of its ends."""
    marks = attributes.get("marks")
    if isinstance(marks, Mapping):  # pgmpy's ancestral graphs.
        if "o" in marks.values():
            raise ValueError(
                f"`graph` has a circle on the edge between {a!r} and {b!r}, which leaves open "
                "whether it is a cause or a hidden cause. Replace each circle by '-' or '>'."
            )
        return marks[a] == ">", marks[b] == ">"
    kind, direction = attributes.get("type"), str(attributes.get("dir")).strip('"')
    if kind == "bidirected" or direction == "both":
        return True, True
    if kind == "undirected" or direction == "none" or not directed:
        return False, False
    return direction == "back", direction != "back"


def _flag(
    members: list[Hashable],
    links: nx.DiGraph,
    undirected_edges: nx.Graph,
    hidden: nx.Graph,
    arrows: nx.DiGraph,
    undirected: str | None,
) -> bool | None:
    """Whether a component is confounded, or None if its directions are unknown."""
    inside = arrows.subgraph(members)
    directed = nx.DiGraph(edge for edge in inside.edges if not undirected_edges.has_edge(*edge))
    if not nx.is_directed_acyclic_graph(directed):
        cycle = " -> ".join(repr(a) for a, _ in nx.find_cycle(directed))
        raise ValueError(
            f"`graph` has the cycle {cycle} and back. Remove an edge; or if these features all "
            "affect each other, join them by undirected edges with `undirected='interaction'`."
        )
    confounded, joined = (bool(kind.subgraph(members).edges) for kind in (hidden, undirected_edges))
    if confounded and joined and undirected != "confounding":
        raise ValueError(
            f"`graph` links {listing(members)} by both bidirected and undirected edges, but a "
            "component is either confounded or not. Use one kind of edge within it."
        )
    if directed and (confounded or undirected != "unknown"):
        a, b = next(iter(directed.edges))
        back = " ~ ".join(map(repr, nx.shortest_path(links, b, a)))
        raise ValueError(
            f"`graph` is no chain graph: {a!r} causes {b!r}, yet the path {back} leads back. "
            "Remove one of these edges, or write the model as a `Program` and use kind='do'."
        )
    if joined:
        return None if undirected == "unknown" else undirected == "confounding"
    return confounded
