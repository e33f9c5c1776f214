"""The causal chain graph."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from copy import copy
from itertools import combinations, product
from math import prod
from numbers import Real
from typing import Any, NamedTuple, TypeGuard

import networkx as nx
import numpy as np
import pandas as pd

from probshap.common.checks import listing
from probshap.common.types import TableLike
from probshap.graphs.from_networkx import Edge, by_name, in_order, read_graph
from probshap.graphs.independence import check_claims, claims
from probshap.graphs.orientations import orientations

type Component = tuple[Hashable, ...]
type Flag = bool | float | None
type Part = tuple[Component, Flag, Component]

_MOST_ALTERNATIVES = 256
_MOST_ORIENTATIONS = 1024
# Components mostly have 2, 3, 4 or 6 orientations, all of which divide this number.
_MOST_DAGS = 24


class _Option(NamedTuple):
    """One definite structure of a component: each part's members, flag and parents."""

    probability: float
    parts: list[Part]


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

    def __init__(
        self,
        ordering: Iterable[Hashable | Iterable[Hashable]],
        confounding: Flag | Sequence[Flag] = None,
    ) -> None:
        self.components = _read_ordering(ordering)
        self.confounding = _read_flags(confounding, len(self.components))
        self.parents: tuple[Component, ...] = tuple(
            sum(self.components[:i], ()) for i in range(len(self.components))
        )

    @classmethod
    def from_graph(cls, graph: nx.Graph, *, undirected: str | None = None) -> "ChainGraph":
        """Read a networkx graph, or a pgmpy `DAG`, `PDAG` or `ADMG`.

        Each component is drawn given only the features that have an edge into it. A bidirected
        edge, which networkx marks with `type="bidirected"`, or a latent node is a hidden cause.

        Parameters
        ----------
        graph
            Its nodes are columns or groups. Arrows both ways are one undirected edge.
        undirected
            What undirected edges mean: "interaction", "confounding", or "unknown" for a direction
            that is not identified. The last mixes the DAGs that the graph stands for, equally.

        Examples
        --------
        >>> import networkx as nx, probshap as ps
        >>> ps.ChainGraph.from_graph(nx.DiGraph([("age", "bmi"), ("bmi", "sugar")]))
        <ChainGraph {age}; {bmi} given age; {sugar} given bmi>
        """
        structure = read_graph(graph, undirected)
        chain = cls(structure.components, structure.confounding).with_parents(structure.parents)
        chain._edges = structure.edges
        flagged = zip(chain.components, chain.confounding, strict=True)
        chain._unoriented = frozenset(members[0] for members, flag in flagged if flag is None)
        return chain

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
        """The definite graphs that this one stands for, with their probabilities.

        If edges of unknown direction allow more than 24 DAGs, these are a fixed sample of 24, in
        which each component's orientations occur as evenly as they can.
        """
        options = [self._options(i) for i in range(len(self.components))]
        unoriented = [i for i in range(len(options)) if self._is_unoriented(i)]
        flagged = [i for i in range(len(options)) if i not in unoriented]
        directions = _balanced_sample([len(options[i]) for i in unoriented], _MOST_DAGS)
        if len(directions) * prod(len(options[i]) for i in flagged) > _MOST_ALTERNATIVES:
            raise ValueError(
                f"`graph` mixes more than {_MOST_ALTERNATIVES} graphs. Replace some probabilities "
                "in `confounding` with True or False."
            )
        mixed = []
        for picks, cases in product(directions, product(*(options[i] for i in flagged))):
            chosen = dict(zip(flagged, cases, strict=True))
            chosen |= {i: options[i][pick] for i, pick in zip(unoriented, picks, strict=True)}
            parts = (part for i in sorted(chosen) for part in chosen[i].parts)
            members, flags, parents = zip(*parts, strict=True)
            probability = prod(case.probability for case in cases) / len(directions)
            mixed.append((probability, ChainGraph(members, flags).with_parents(parents)))
        return mixed

    def check(self, X: TableLike, *, test: str | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """Test the conditional independences that this graph implies, on the table `X`.

        A rejection points to a missing edge. Passing proves nothing about directions or hidden
        causes, and a plain ordering implies no independence at all.

        Parameters
        ----------
        X
            A table with a column for each of the graph's names. Each test skips incomplete rows.
        test
            The name of a pgmpy test, such as "pearsonr" or "chi_square". By default the
            generalised covariance measure, with a regression that follows curves and categories.
        alpha
            The chance of any false rejection among all tests.

        Returns
        -------
        DataFrame
            A row for each claim that `feature` is independent of `other` when `given` is known,
            with its `p_value`, that value `adjusted` by Holm's method, and whether `rejected`.
        """
        # The DAGs behind edges of unknown direction all imply the same independences.
        parts = [part for i in range(len(self.components)) for part in self._options(i, 1)[0].parts]
        members, _, parents = zip(*parts, strict=True)
        return check_claims(list(claims(members, parents)), self.names, X, test, alpha)

    def _options(self, i: int, most: int = _MOST_ORIENTATIONS + 1) -> list[_Option]:
        """The definite structures that component `i` may have."""
        members, flag, parents = self.components[i], self.confounding[i], self.parents[i]
        if isinstance(flag, float):
            return [
                _Option(1 - flag, [(members, False, parents)]),
                _Option(flag, [(members, True, parents)]),
            ]
        if not self._is_unoriented(i):
            return [_Option(1.0, [(members, flag, parents)])]
        dags = orientations(self._edges, members, most)
        if len(dags) > _MOST_ORIENTATIONS:
            raise ValueError(
                f"`graph` leaves more than {_MOST_ORIENTATIONS:,} ways to direct the edges among "
                f"{listing(members)}. Direct some of them, or use `undirected='interaction'`."
            )

        def parts(dag: nx.DiGraph) -> list[Part]:
            order = in_order(dag.subgraph(members))
            return [((name,), False, tuple(by_name(dag.pred[name]))) for (name,) in order]

        return [_Option(1 / len(dags), parts(dag)) for dag in dags]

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


def _balanced_sample(counts: list[int], size: int) -> list[tuple[int, ...]]:
    """All ways to pick one of `counts[i]` options for each i, or a Latin hypercube of `size`."""
    if prod(counts) <= size:
        return list(product(*map(range, counts)))
    rng = np.random.default_rng(0)
    picks = ((rng.permutation(size) + rng.random()) * count // size for count in counts)
    return list(zip(*(pick.astype(int).tolist() for pick in picks), strict=True))


def _is_list(value: object) -> TypeGuard[Iterable[Hashable]]:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _read_ordering(ordering: Iterable[Hashable | Iterable[Hashable]]) -> tuple[Component, ...]:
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


def _read_flags(confounding: Flag | Sequence[Flag], count: int) -> tuple[Flag, ...]:
    flags = list(confounding) if _is_list(confounding) else [confounding] * count
    if len(flags) != count:
        raise ValueError(
            f"`confounding` has {len(flags)} flags for {count} components; give one for each, "
            "or a single True or False for all."
        )
    return tuple(map(_read_flag, flags))


def _read_flag(flag: object) -> Flag:
    if flag is None:
        return None
    if not isinstance(flag, Real | np.bool_) or not 0 <= float(flag) <= 1:
        raise ValueError(f"`confounding` holds {flag!r}; use True, False or a probability.")
    return bool(flag) if flag in (0, 1) else float(flag)
