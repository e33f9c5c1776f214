"""Seeded random jobs, which cross graphs, groups, dtypes, containers, kinds and options."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl

import probshap as ps

LEVELS = ["low", "mid", "high"]
CONSTANT, UNREAD = "constant", "unread"


def _levels(z):
    return np.array(LEVELS)[np.digitize(z, [-0.5, 0.5])]


NUMBERS = {
    "float64": lambda z: z,
    "float32": lambda z: z.astype(np.float32),
    "int64": lambda z: np.rint(3 * z).astype(np.int64),
    "int8": lambda z: np.rint(z).astype(np.int8),
    "Int32": lambda z: pd.array(np.rint(2 * z).astype(int), "Int32"),
}
OTHERS = {
    "skewed": lambda z: np.exp(z / 2),
    "bool": lambda z: z > 0.3,
    "boolean": lambda z: pd.array(z > 0, "boolean"),
    "ordered": lambda z: pd.Categorical(_levels(z), LEVELS, ordered=True),
    "category": lambda z: pd.Categorical(_levels(z), [*LEVELS, "unused"]),
    "str": lambda z: pd.array(_levels(z), "str"),
    "object": lambda z: pd.Series(_levels(z), dtype=object),
}
_NEVER_BLANK = {"int64", "int8", "bool"}


def random_graph(rng, names):
    """An ordering with random flags, whose parents are thinned half of the time."""
    names = [names[i] for i in rng.permutation(len(names))]
    labels = np.cumsum(rng.random(len(names)) < 0.6)
    components = [[n for n, at in zip(names, labels, strict=True) if at == k] for k in set(labels)]
    graph = ps.ChainGraph(components, (rng.random(len(components)) < 0.5).tolist())
    if rng.random() < 0.5:
        return graph
    return graph.with_parents([n for n in own if rng.random() < 0.6] for own in graph.parents)


def random_dag(rng, names):
    order = [names[i] for i in rng.permutation(len(names))]
    dag = nx.empty_graph(order, nx.DiGraph)
    dag.add_edges_from(edge for edge in combinations(order, 2) if rng.random() < 0.6)
    return dag


def random_groups(rng, graph):
    """Half of the time, two neighbours in the causal order, which cannot make it cyclic."""
    first = rng.integers(len(graph.names) - 1)
    return {"pair": list(graph.names[first : first + 2])} if rng.random() < 0.5 else {}


def as_numbers(cells):
    """Any column as floats, with a level's position for the level and 0.7 for a blank."""
    if cells.dtype == float:
        return cells.fillna(0.7).to_numpy()
    codes, distinct = pd.factorize(cells)
    if len(distinct) and isinstance(distinct[0], str):
        return np.array([*map(LEVELS.index, distinct), 0.7])[codes]
    return np.r_[np.asarray(distinct, dtype=float), 0.7][codes]


def outputs(z):
    """Two predictors, one with a three-way interaction, and a linear combination of them."""
    f = np.tanh(z["a"] * z["b"] * z["c"]) + z["a"] / 2
    g = np.abs(z["b"] - z["c"]) + z["d"] * z[CONSTANT]
    return np.c_[f, g, 2 * f - g]


@dataclass(frozen=True)
class Situation:
    """`family` is None where marginal values use the table's own rows.

    The explainer sees column "a" times `scale` plus `offset`, which the predictor undoes.
    """

    table: pd.DataFrame
    container: str
    family: str | None
    graph: ps.ChainGraph
    groups: dict
    kind: str
    asymmetric: bool
    options: dict
    scale: float = 1
    offset: float = 0

    @classmethod
    def random(cls, seed, family):
        rng = np.random.default_rng([seed, *map(ord, str(family))])
        table = _random_table(rng, plain=family == "gaussian")
        graph = random_graph(rng, list(table))
        options = {"decompose": bool(rng.random() < 0.6), "samples": 32 if family else None}
        options |= {"draws": 16} if rng.random() < 0.7 else {"posterior": False}
        kinds = ["causal", "causal", "conditional", "marginal"] if family else ["marginal"]
        container, kind = rng.choice(["pandas", "polars", "array"]), rng.choice(kinds)
        groups, asymmetric = random_groups(rng, graph), bool(rng.random() < 0.4)
        if not (groups or asymmetric) and rng.random() < 0.7:
            options["max_coalitions"] = 24  # Of the 32 that five varying columns have.
        return cls(table, str(container), family, graph, groups, str(kind), asymmetric, options)

    @property
    def rows(self):
        return self.table[:5]

    @cached_property
    def result(self):
        return self.explain()

    def explain(self, table=None, rows=None):
        """The result for another arrangement of the training table, or for other rows."""
        table = self.table if table is None else table
        rows = self.rows if rows is None else rows
        names = list(table)
        label = names.index if self.container == "array" else str

        def predictor(X):
            X = X.to_pandas() if self.container == "polars" else pd.DataFrame(X)
            cells = {name: X[label(name)] for name in names}
            cells["a"] = (cells["a"] - self.offset) / self.scale
            return outputs({name: as_numbers(own) for name, own in cells.items()})

        graph = ps.ChainGraph(
            [map(label, c) for c in self.graph.components], self.graph.confounding
        )
        data = self._contained(table)
        explainer = ps.Explainer(
            predictor,
            ps.fit(data, self.family) if self.family else data,
            graph.with_parents(map(label, parents) for parents in self.graph.parents),
            kind=self.kind,
            asymmetric=self.asymmetric,
            groups={group: list(map(label, own)) for group, own in self.groups.items()},
        )
        return explainer(self._contained(rows), progress=False, **self.options)

    def players(self, table=None):
        """The players' names in a result's order."""
        owner = {name: group for group, own in self.groups.items() for name in own}
        names = self.table if table is None else table
        return list(dict.fromkeys(owner.get(name, name) for name in names))

    def _contained(self, table):
        table = table.assign(a=table["a"] * self.scale + self.offset)
        if self.container == "array":
            plain = all(isinstance(d, np.dtype) and d.kind in "if" for d in table.dtypes)
            return table.to_numpy(float if plain else object)
        return pl.from_pandas(table) if self.container == "polars" else table


def _random_table(rng, plain, rows=120):
    """Dependent columns, of which "a" is always float64. A `plain` table holds only numbers."""
    z = (rng.normal(size=(5, rows)) + rng.normal(size=rows) * rng.normal(size=(5, 1))) / 1.4
    makers = NUMBERS if plain else NUMBERS | OTHERS
    dtypes = ["float64", *rng.choice(list(makers), 4)]
    columns = {CONSTANT: makers[rng.choice(list(makers))](np.ones(rows))}
    for name, dtype, scores in zip(["a", "b", "c", "d", UNREAD], dtypes, z, strict=True):
        columns[name] = pd.Series(makers[dtype](scores))
        if not plain and dtype not in _NEVER_BLANK and rng.random() < 0.4:
            columns[name] = columns[name].mask(rng.random(rows) < 0.15)
    return pd.DataFrame(columns).iloc[:, rng.permutation(6)]
