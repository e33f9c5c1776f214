"""Players (columns, or groups of them), and a graph's names resolved to columns."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import networkx as nx
import numpy as np

from probshap.common.checks import listing, suggestion
from probshap.graphs.chain import ChainGraph
from probshap.tables import Schema


@dataclass(frozen=True)
class Players:
    """The columns and groups that get a Shapley value, in the schema's sorted order."""

    schema: Schema
    names: tuple[Hashable, ...]
    columns: tuple[tuple[int, ...], ...]

    @classmethod
    def of(
        cls, schema: Schema, groups: Mapping[Hashable, Iterable[Hashable]] | None = None
    ) -> "Players":
        members = _read_groups(schema, {} if groups is None else groups)
        grouped = {j for columns in members.values() for j in columns}
        alone = {name: (j,) for j, name in enumerate(schema.names) if j not in grouped}
        ranked = sorted((members | alone).items(), key=lambda item: item[1])
        return cls(schema, *map(tuple, zip(*ranked, strict=True)))

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def membership(self) -> np.ndarray:
        """A mask of players by columns."""
        membership = np.zeros((len(self), len(self.schema)), dtype=bool)
        for player, columns in enumerate(self.columns):
            membership[player, list(columns)] = True
        return membership

    @cached_property
    def table_order(self) -> np.ndarray:
        """The players in the user's order: a group stands where its first column does."""
        return np.argsort(self.membership[:, self.schema.table_order].argmax(axis=1))

    def describe(self) -> dict[Hashable, list[Hashable]]:
        """Each player's column names, all in the user's order."""
        in_table = self.membership[:, self.schema.table_order]
        names = self.schema.table_names
        return {
            self.names[i]: [names[j] for j in np.flatnonzero(in_table[i])] for i in self.table_order
        }

    def expand(self, names: Iterable[Hashable]) -> tuple[int, ...]:
        """The columns that some names in a graph stand for."""
        return tuple(sorted(j for name in names for j in self._columns_of(name)))

    def check(self, graph: ChainGraph) -> None:
        """Refuse a graph that does not hold each column exactly once."""
        counts = Counter(self.expand(graph.names))
        if repeated := [self.schema.names[j] for j, count in counts.items() if count > 1]:
            raise ValueError(
                f"`graph` repeats {listing(repeated)}, both alone and in a group; keep one."
            )
        if omitted := [self.schema.names[j] for j in self.schema.table_order if j not in counts]:
            raise ValueError(f"`graph` omits {listing(omitted)}; add each to a component.")

    def order(self, graph: ChainGraph) -> np.ndarray:
        """A mask whose entry (i, j) says that player i must come before player j."""
        owner = self.membership.argmax(axis=0).tolist()
        owners = {name: {owner[j] for j in self._columns_of(name)} for name in graph.names}
        order = nx.empty_graph(len(self), nx.DiGraph)
        order.add_edges_from(
            (i, j) for a, b in graph.precedence() for i in owners[a] for j in owners[b] if i != j
        )
        if not nx.is_directed_acyclic_graph(order):
            cycle = listing(self.names[i] for i, _ in nx.find_cycle(order))
            raise ValueError(
                f"Asymmetric values need an order, but `groups` puts each of {cycle} both before "
                "and after the others. Regroup them, or use `asymmetric=False`."
            )
        return nx.to_numpy_array(nx.transitive_closure_dag(order), range(len(self)), dtype=bool)

    @cached_property
    def _by_name(self) -> dict[Hashable, tuple[int, ...]]:
        alone = {name: (j,) for j, name in enumerate(self.schema.names)}
        return dict(zip(self.names, self.columns, strict=True)) | alone

    def _columns_of(self, name: Hashable) -> tuple[int, ...]:
        if name not in self._by_name:
            raise ValueError(
                f"`graph` names {name!r}, which is not a column or a group. "
                f"{suggestion(name, self._by_name)}"
            )
        return self._by_name[name]


def _read_groups(schema: Schema, groups: object) -> dict[Hashable, tuple[int, ...]]:
    if not isinstance(groups, Mapping):
        raise TypeError(f"`groups` must map each group's name to its columns, not {groups!r}.")
    members: dict[Hashable, tuple[int, ...]] = {}
    for name, names in groups.items():
        names = [names] if isinstance(names, str | int) else list(names)
        if not names:
            raise ValueError(f"`groups` gives {name!r} no columns; fill it or remove it.")
        if name in schema.position and name not in names:
            raise ValueError(f"`groups` uses the name of another column, {name!r}; rename it.")
        members[name] = tuple(sorted(schema.locate(column, "groups") for column in names))
    counts = Counter(j for columns in members.values() for j in columns)
    if repeated := [schema.names[j] for j, count in counts.items() if count > 1]:
        raise ValueError(f"`groups` repeats {listing(repeated)}; keep each in one group.")
    return members
