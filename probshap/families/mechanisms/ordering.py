"""The order in which a component's members are drawn, and which of them inform each other."""

from collections.abc import Mapping, Sequence

import networkx as nx
import numpy as np

from probshap.families.mechanisms import terms as tm
from probshap.families.mechanisms.inputs import FEW_VALUES, Input

_MOST_ROWS = 3000
_SMOOTH = ("linear", "levels", "curve")


def member_order(members: Sequence[Input], parents: Sequence[Input]) -> list[int]:
    """The members' columns, ordered to make each a simple function of the earlier ones.

    Any order gives the same joint distribution, but regressions fit some far better: `b` is a
    curve in `a` where `a` given `b` has two modes. Categories of many levels come first.
    """
    if len(members) == 1:
        return [members[0].column]
    count = len(members[0].index)
    rows = np.random.default_rng(0).permutation(count)[:_MOST_ROWS]
    gain = _gains(members, parents, rows)
    ahead = np.maximum(gain - gain.T - 0.1 * gain - 8 / len(rows), 0)
    levels = np.array([member.size if member.knots is None else 0 for member in members])
    forced, discrete = levels * (levels > FEW_VALUES), [member.is_discrete for member in members]
    left, order = list(range(len(members))), []
    while left:
        first = min(left, key=lambda k: (-forced[k], ahead[left, k].sum().round(6), -discrete[k]))
        order.append(members[first].column)
        left.remove(first)
    return order


def _gains(members: Sequence[Input], parents: Sequence[Input], rows: np.ndarray) -> np.ndarray:
    """Entry (j, k) is the log score that member k gains in each row from a regression on j."""

    def functions(inputs: Sequence[Input]) -> np.ndarray:
        bases = (each.bases.get(name) for each in inputs for name in _SMOOTH)
        return tm.design([(b,) for b in bases if b and b.width <= 32], rows, len(rows)).T

    known = np.c_[np.ones(len(rows)), functions(parents)][:, : len(rows) // 5 + 1]
    projection = np.linalg.pinv(known.T @ known, rcond=1e-10, hermitian=True) @ known.T

    def residuals(matrix: np.ndarray) -> np.ndarray:
        left = matrix - known @ (projection @ matrix)
        return left / np.maximum(np.linalg.norm(left, axis=0), 1e-6)

    scores = np.column_stack([each.score.at(rows)[0] for each in members])
    targets = residuals(scores)
    explained = np.zeros((len(members), len(members)))
    for j, each in enumerate(members):
        matrix = functions([each])
        if matrix.size:
            axes, sizes, _ = np.linalg.svd(residuals(matrix), full_matrices=False)
            explained[j] = np.square(axes[:, sizes > 1e-4].T @ targets).sum(axis=0)
    gain = -np.log(np.maximum(1 - explained, 1e-3)) / 2
    # A discrete member's regression on a numeric one cannot be compared with the reverse.
    numeric = np.array([not each.is_discrete for each in members])
    gain *= numeric & numeric[:, None]
    # A member that is a product of two others comes after both.
    for j in np.flatnonzero(numeric).tolist():
        products = targets * targets[:, [j]]
        products -= products.mean(axis=0)
        products /= np.maximum(np.linalg.norm(products, axis=0), 1e-12)
        shared = np.square(products.T @ targets) * numeric
        shared[j], shared[:, j] = 0, 0
        np.fill_diagonal(shared, 0)
        gain[j] -= np.log(np.maximum(1 - shared.max(axis=0), 1e-3)) / 2
    np.fill_diagonal(gain, 0)
    return gain


def dependence_graph(strengths: Mapping[int, Mapping[int, float]], rows: float) -> nx.Graph:
    """The moral graph of the members, from each one's chi-squared statistics for its inputs.

    An edge's `length` is minus the logarithm of the share of variance that it carries.
    """
    graph = nx.Graph()
    graph.add_nodes_from(strengths)

    def link(a: int, b: int, share: float) -> None:
        if share * rows > 4:
            old = graph.get_edge_data(a, b, {"length": np.inf})["length"]
            graph.add_edge(a, b, length=min(old, -np.log(share)))

    for child, statistics in strengths.items():
        shares = {j: s / (s + rows) for j, s in statistics.items() if j in strengths and s > 6}
        for j, share in shares.items():
            link(j, child, share)
            for k in shares:
                if k < j:
                    link(j, k, share * shares[k])
    return graph


def informants(graph: nx.Graph, member: int, later: Sequence[int], rows: float) -> list[int]:
    """The later members that depend on this one given the earlier ones, the strongest first."""
    remaining = graph.subgraph([member, *later])
    lengths = nx.single_source_dijkstra_path_length(remaining, member, np.log(rows / 4), "length")
    return sorted(set(lengths) - {member}, key=lambda j: (round(lengths[j], 6), j))


def unblocked(
    graph: nx.Graph, member: int, later: Sequence[int], given: Sequence[int]
) -> tuple[int, ...]:
    """Those `given` members that the others do not separate from this one."""
    free = graph.subgraph([member, *(j for j in later if j not in given)])
    reached = nx.node_connected_component(free, member)
    return tuple(j for j in given if not reached.isdisjoint(graph[j]))
