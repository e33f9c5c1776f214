"""The DAGs that a graph with edges of unknown direction stands for."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import count, islice

import networkx as nx

from probshap.graphs.from_networkx import Edge, by_name


def orientations(edges: Sequence[Edge], members: Sequence[Hashable], most: int) -> list[nx.DiGraph]:
    """Up to `most` ways to direct the edges among `members`, each with all edges into them.

    They add no cycle, and no unshielded collider, which the data would have revealed. If a learnt
    graph has no such orientation, those with the fewest new colliders are returned.
    """
    whole = nx.DiGraph(list(edges))
    undirected = nx.Graph((a, b) for a, b in edges if a in members and whole.has_edge(b, a))
    known = nx.DiGraph((a, b) for a, b in edges if b in members and not whole.has_edge(b, a))
    known.add_nodes_from(members)
    # Neighbouring edges constrain each other, so in this order a dead end shows early.
    open_edges = list(nx.edge_bfs(undirected, by_name(undirected)))
    skeleton = whole.to_undirected()
    searches = (_extend(known.copy(), skeleton, open_edges, allowed) for allowed in count())
    return next(filter(None, (list(islice(search, most)) for search in searches)))


def _extend(
    dag: nx.DiGraph, skeleton: nx.Graph, open_edges: list[Edge], allowed: int
) -> Iterator[nx.DiGraph]:
    if not open_edges:
        yield dag.copy()
        return
    for cause, effect in (open_edges[0], open_edges[0][::-1]):
        colliders = sum(not skeleton.has_edge(cause, other) for other in dag.pred[effect])
        if colliders <= allowed and not nx.has_path(dag, effect, cause):
            dag.add_edge(cause, effect)
            yield from _extend(dag, skeleton, open_edges[1:], allowed - colliders)
            dag.remove_edge(cause, effect)
