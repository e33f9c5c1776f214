"""The causal chain graph."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from copy import copy
from itertools import combinations, product
from math import prod
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from probshap.common.checks import listing
from probshap.graphs.independence import check_claims, claims
from probshap.graphs.orientations import orientations
from probshap.graphs.reading import Edge, by_name, in_order, read_graph

type Component = tuple[Hashable, ...]
type Flag = bool | float | None
type Part = tuple[Component, Flag, Component]

MOST_ALTERNATIVES = 256


class ChainGraph:
    """Components of features in causal order, each of which may cause all later ones.

    Parameters
    ----------
    ordering
        The components: lists of column or group names, or of positions for an array.
    confounding
        One flag for all components, or one for each. True: the members share a hidden cause, so
        setting one does not move the others. False: they interact. A probability mixes the two
        cases in the posterior. The causal kind needs it where a component has several members.

    Attributes
    ----------
    components, confounding
        As given, in causal order.
    parents
        For each component, the features that it is drawn given.

    Examples
    --------
    >>> import probshap as ps
    >>> ps.ChainGraph([["age", "sex"], ["bmi"]], confounding=[True, False])
    <ChainGraph {age, sex} confounded > {bmi}>
    """

    _edges: tuple[Edge, ...] = ()
    _unoriented: frozenset[Hashable] = frozenset()

    def __init__(self, ordering: Iterable[Any], confounding: Flag | Sequence[Flag] = None) -> None:
        self.components = _read_ordering(ordering)
        self.confounding = _read_flags(confounding, len(self.components))
        self.parents: tuple[Component, ...] = tuple(
            sum(self.components[:i], ()) for i in range(len(self.components))
        )

    @classmethod
    def from_graph(cls, graph: Any, *, undirected: str | None = None) -> "ChainGraph":
        """Read a networkx graph, or a pgmpy `DAG`, `PDAG` or `ADMG`.

        Each component is drawn given only the features that have an edge into it. A bidirected
        edge, which networkx marks with `type="bidirected"`, or a latent node is a hidden cause.

        Parameters
        ----------
        graph
            Its nodes are columns or groups. Arrows both ways are one undirected edge.
        undirected
            What undirected edges mean: "interaction", "confounding", or "unknown" for a direction
            that is not identified. The last mixes all DAGs that the graph stands for, equally.

        Examples
        --------
        >>> import networkx as nx, probshap as ps
        >>> ps.ChainGraph.from_graph(nx.DiGraph([("age", "bmi"), ("bmi", "sugar")]))
        <ChainGraph {age}; {bmi} given age; {sugar} given bmi>
        """
        structure = read_graph(graph, undirected)
        own = cls(structure.components, structure.confounding).with_parents(structure.parents)
        own._edges = structure.edges
        flagged = zip(own.components, own.confounding, strict=True)
        own._unoriented = frozenset(members[0] for members, flag in flagged if flag is None)
        return own

    @property
    def names(self) -> Component:
        return sum(self.components, ())

    @property
    def is_sparse(self) -> bool:
        """Whether some component is drawn given less than everything before it."""
        earlier = np.cumsum([0, *map(len, self.components)])
        return any(len(parents) < earlier[i] for i, parents in enumerate(self.parents))

    def to_networkx(self) -> nx.DiGraph:
        """The graph of components, numbered in order, with `members` and `confounding`."""
        graph = nx.DiGraph()
        home = {name: i for i, members in enumerate(self.components) for name in members}
        for i, members in enumerate(self.components):
            graph.add_node(i, members=members, confounding=self.confounding[i])
            graph.add_edges_from((home[parent], i) for parent in self.parents[i])
        return graph

    def with_confounding(self, confounding: Flag | Sequence[Flag]) -> "ChainGraph":
        """The same graph under other flags."""
        other = copy(self)
        other.confounding = _read_flags(confounding, len(self.components))
        return other

    def with_parents(self, parents: Iterable[Iterable[Hashable]]) -> "ChainGraph":
        """The same components, each drawn given only these of the earlier features."""
        other = copy(self)
        other.parents = tuple(map(tuple, parents))
        return other

    def alternatives(self) -> list[tuple[float, "ChainGraph"]]:
        """The definite graphs that this one stands for, with their probabilities."""
        options = [self._options(i) for i in range(len(self.components))]
        if prod(map(len, options)) > MOST_ALTERNATIVES:
            raise ValueError(
                f"`graph` mixes more than {MOST_ALTERNATIVES} graphs. Replace some probabilities "
                "in `confounding` with True or False, or direct some edges of unknown direction."
            )
        mixed = []
        for choice in product(*options):
            members, flags, parents = zip(*(part for _, own in choice for part in own), strict=True)
            definite = ChainGraph(members, flags).with_parents(parents)
            mixed.append((prod(probability for probability, _ in choice), definite))
        return mixed

    def check(self, X: Any, *, test: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """Test the conditional independences that this graph implies, on the table `X`.

        A rejection points to a missing edge. Passing proves nothing about directions or hidden
        causes, and a plain ordering implies no independence at all.

        Parameters
        ----------
        X
            A table with a column for each of the graph's names. Each test skips incomplete rows.
        test
            The name of a pgmpy test, such as "pearsonr" or "chi_square". By default its
            generalised covariance measure, with a regression that follows curves and categories.
        alpha
            The chance of any false rejection among all tests.

        Returns
        -------
        DataFrame
            A row for each claim that `feature` is independent of `other` when `given` is known,
            with its `p_value`, that value `adjusted` by Holm's method, and whether `rejected`.
        """
        # The DAGs behind edges of unknown direction all imply the same.
        parts = [part for i in range(len(self.components)) for part in self._options(i, 1)[0][1]]
        members, _, parents = zip(*parts, strict=True)
        return check_claims(list(claims(members, parents)), self.names, X, test, alpha)

    def _options(self, i: int, most: int = MOST_ALTERNATIVES + 1) -> list[tuple[float, list[Part]]]:
        """What a component may stand for, with probabilities."""
        members, flag, parents = self.components[i], self.confounding[i], self.parents[i]
        if isinstance(flag, float):
            return [(1 - flag, [(members, False, parents)]), (flag, [(members, True, parents)])]
        if not self._is_unoriented(i):
            return [(1.0, [(members, flag, parents)])]
        dags = orientations(self._edges, members, most)

        def parts(dag: nx.DiGraph) -> list[Part]:
            order = in_order(dag.subgraph(members))
            return [((name,), False, tuple(by_name(dag.pred[name]))) for (name,) in order]

        return [(1 / len(dags), parts(dag)) for dag in dags]

    def _is_unoriented(self, i: int) -> bool:
        return self.confounding[i] is None and self.components[i][0] in self._unoriented

    def precedence(self) -> Iterable[tuple[Hashable, Hashable]]:
        """Every pair of features of which the first is in an ancestor of the second's component."""
        pairs: Iterable[tuple[int, int]] = combinations(range(len(self.components)), 2)
        if self.is_sparse:
            pairs = nx.transitive_closure_dag(self.to_networkx()).edges
        return (pair for i, j in pairs for pair in product(self.components[i], self.components[j]))

    def describe(self) -> dict[str, Any]:
        """The graph as plain lists, which is how results keep it."""
        unknown = any(map(self._is_unoriented, range(len(self.components))))
        return ({"edges": [list(edge) for edge in self._edges]} if unknown else {}) | {
            "components": [list(members) for members in self.components],
            "confounding": list(self.confounding),
            "parents": [list(parents) for parents in self.parents] if self.is_sparse else None,
        }

    def __str__(self) -> str:
        def show(i: int) -> str:
            members, flag, parents = self.components[i], self.confounding[i], self.parents[i]
            text = "{" + ", ".join(map(str, members)) + "}"
            if self._is_unoriented(i):
                text += " in unknown directions"
            elif isinstance(flag, float):
                text += f" confounded with probability {flag:g}"
            elif flag is not None and len(members) > 1:
                text += " confounded" if flag else " interacting"
            return text + (f" given {', '.join(map(str, parents))}" if sparse and parents else "")

        sparse = self.is_sparse
        return ("; " if sparse else " > ").join(map(show, range(len(self.components))))

    def __repr__(self) -> str:
        return f"<ChainGraph {self}>"


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _read_ordering(ordering: Iterable[Any]) -> tuple[Component, ...]:
    if not _is_list(ordering) or isinstance(ordering, set | frozenset | dict | nx.Graph):
        raise TypeError(
            f"`ordering` must be a list of components, such as [['a'], ['b', 'c']], not "
            f"{ordering!r}. For a networkx or pgmpy graph, use `ChainGraph.from_graph`."
        )
    components = tuple(tuple(item) if _is_list(item) else (item,) for item in ordering)
    if not components or not all(components):
        raise ValueError(f"`ordering` and each of its components must not be empty: {components}.")
    counts = Counter(name for members in components for name in members)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"`ordering` repeats {listing(repeated)}; keep each in one component.")
    return components


def _read_flags(confounding: Any, count: int) -> tuple[Flag, ...]:
    flags = list(confounding) if _is_list(confounding) else [confounding] * count
    if len(flags) != count:
        raise ValueError(
            f"`confounding` has {len(flags)} flags for {count} components; give one for each, "
            "or a single True or False for all."
        )
    return tuple(map(_read_flag, flags))


def _read_flag(flag: Any) -> Flag:
    if flag is None:
        return None
    if not isinstance(flag, Real | np.bool_) or not 0 <= float(flag) <= 1:
        raise ValueError(f"`confounding` holds {flag!r}; use True, False or a probability.")
    return bool(flag) if flag in (0, 1) else float(flag)
