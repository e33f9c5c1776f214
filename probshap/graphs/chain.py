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

from probshap.checks import listing

type Component = tuple[Hashable, ...]
type Flag = bool | float | None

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

    def __init__(self, ordering: Iterable[Any], confounding: Flag | Sequence[Flag] = None) -> None:
        self.components = _read_ordering(ordering)
        self.confounding = _read_flags(confounding, len(self.components))
        self.parents: tuple[Component, ...] = tuple(
            sum(self.components[:i], ()) for i in range(len(self.components))
        )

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

    def alternatives(self) -> list[tuple[float, "ChainGraph"]]:
        """The definite graphs that this one stands for, with their probabilities."""
        options = [
            [(1 - flag, False), (flag, True)] if isinstance(flag, float) else [(1.0, flag)]
            for flag in self.confounding
        ]
        if (count := prod(map(len, options))) > MOST_ALTERNATIVES:
            raise ValueError(
                f"`confounding` mixes {count} graphs, and the limit is {MOST_ALTERNATIVES}; "
                "replace some probabilities with True or False."
            )
        return [
            (prod(p for p, _ in choice), self.with_confounding([flag for _, flag in choice]))
            for choice in product(*options)
        ]

    def precedence(self) -> Iterable[tuple[Hashable, Hashable]]:
        """Every pair of features of which the first is in an ancestor of the second's component."""
        pairs: Iterable[tuple[int, int]] = combinations(range(len(self.components)), 2)
        if self.is_sparse:
            pairs = nx.transitive_closure_dag(self.to_networkx()).edges
        return (pair for i, j in pairs for pair in product(self.components[i], self.components[j]))

    def describe(self) -> dict[str, Any]:
        """The graph as plain lists, which is how results keep it."""
        return {
            "components": [list(members) for members in self.components],
            "confounding": list(self.confounding),
            "parents": [list(parents) for parents in self.parents] if self.is_sparse else None,
        }

    def __str__(self) -> str:
        def show(members: Component, flag: Flag, parents: Component) -> str:
            text = "{" + ", ".join(map(str, members)) + "}"
            if isinstance(flag, float):
                text += f" confounded with probability {flag:g}"
            elif flag is not None and len(members) > 1:
                text += " confounded" if flag else " interacting"
            return text + (f" given {', '.join(map(str, parents))}" if sparse and parents else "")

        sparse = self.is_sparse
        parts = map(show, self.components, self.confounding, self.parents)
        return ("; " if sparse else " > ").join(parts)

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
