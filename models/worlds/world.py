"""A world: its equations, a model to explain, and the true causal Shapley values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import qmc

from models.worlds.mechanisms import Array, Signal

if TYPE_CHECKING:
    import probshap as ps

_REPLICATES = 16
_WALKS_AT_ONCE = 2**14


@dataclass(frozen=True)
class Column:
    """`kind` says what generates the column. A hidden cause has no `name`."""

    name: str | None
    kind: str
    dtype: Any = float
    levels: int = 0

    def encode(self, cells: pd.Series) -> Array:
        if not isinstance(self.dtype, pd.CategoricalDtype):
            return cells.to_numpy(dtype=float, na_value=np.nan)
        category = cells.astype("category").array
        positions = self.dtype.categories.get_indexer(category.categories)
        return np.r_[np.where(positions < 0, np.nan, positions), np.nan][category.codes]

    def decode(self, cells: Array) -> Any:
        if not isinstance(self.dtype, pd.CategoricalDtype):
            return cells.astype(self.dtype)
        return pd.Categorical.from_codes(np.nan_to_num(cells, nan=-1).astype(int), dtype=self.dtype)


@dataclass(frozen=True)
class World:
    """Columns with known equations, and a function of some of them to explain.

    Attributes
    ----------
    columns
        In causal order, with the hidden causes. Everything else refers to them by position.
    equations
        A `Single` or an `Interacting` for each column or set of columns, in causal order.
    components
        The members of each component of the chain graph, and whether they are confounded.
    model, inputs
        The function to explain, and the columns that it reads.
    sparse
        Whether `graph` gives the true parents, or only an ordering. The truth is the same.
    """

    columns: Sequence[Column]
    equations: Sequence[Any]
    components: Sequence[tuple[tuple[int, ...], bool]]
    model: Signal
    inputs: tuple[int, ...]
    sparse: bool = True

    @property
    def positions(self) -> dict[str, int]:
        """The visible columns, in the order of a sample's table."""
        return dict(sorted((c.name, j) for j, c in enumerate(self.columns) if c.name))

    @property
    def kinds(self) -> dict[str, str]:
        """What generates each column, such as "count" or "continuous, heaped, missing"."""
        return {name: self.columns[j].kind for name, j in self.positions.items()}

    @property
    def graph(self) -> "ps.ChainGraph":
        import probshap as ps  # Here, so that worlds also run in a peer's environment.

        def names(positions: Any) -> list[str]:
            return [name for j in sorted(positions) if (name := self.columns[j].name)]

        members, confounded = zip(*self.components, strict=True)
        graph = ps.ChainGraph(map(names, members), confounded)
        parents = {j: equation.parents for equation in self.equations for j in equation.members}
        given = [names({p for j in component for p in parents[j]}) for component in members]
        return graph.with_parents(given) if self.sparse else graph

    def sample(self, rows: int, seed: int = 0) -> pd.DataFrame:
        """Observed rows."""
        rng = np.random.default_rng(seed)
        noise = [rng.standard_normal((equation.noises, rows)) for equation in self.equations]
        x = self._natural(self.equations, noise, rows)
        return pd.DataFrame({n: self.columns[j].decode(x[j]) for n, j in self.positions.items()})

    def predict(self, table: pd.DataFrame) -> Array:
        """The model to explain."""
        columns = ((j, self.columns[j]) for j in self.inputs)
        return self.model({j: column.encode(table[column.name]) for j, column in columns})

    def truth(
        self, rows: pd.DataFrame, walks: int = 2**15, seed: int = 0
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Symmetric causal Shapley values by Heskes' formula, and their standard errors.

        A walk sets the features one by one in a random order, keeping the same noise, and credits
        each with the change in the prediction. Orders and noise come from 16 scrambled Sobol
        sequences, whose spread gives the error, so `walks` is rounded up to a power of two.
        """
        equations = self._upstream()
        players = np.array([j for each in equations for j in each.members if self.columns[j].name])
        cells = np.zeros((len(self.columns), len(rows)))
        for name, j in self.positions.items():
            cells[j] = self.columns[j].encode(rows[name])
        power = max(int(np.ceil(np.log2(walks / _REPLICATES))), 0)
        ends = np.cumsum([equation.noises for equation in equations])
        batch = max(_WALKS_AT_ONCE >> power, 1)
        values = np.zeros((_REPLICATES, *cells.shape))
        for replicate, rng in zip(
            values, np.random.default_rng(seed).spawn(_REPLICATES), strict=True
        ):
            u = qmc.Sobol(ends[-1] + len(players), bits=40, rng=rng).random_base2(power).T
            *noise, _ = np.split(ndtri(u), ends)
            orders = players[np.argsort(u[ends[-1] :], axis=0)]
            for start in range(0, len(rows), batch):
                part = slice(start, start + batch)
                replicate[:, part] = self._walk(equations, noise, orders, cells[:, part])
        errors = values.std(axis=0, ddof=1) / np.sqrt(_REPLICATES)

        def table(array: Array) -> pd.DataFrame:
            return pd.DataFrame({n: array[j] for n, j in self.positions.items()}, rows.index)

        return table(values.mean(axis=0)), table(errors)

    def _upstream(self) -> list[Any]:
        """The equations that can affect the model. Other columns have the value zero."""
        needed, equations = set(self.inputs), []
        for equation in reversed(self.equations):
            if needed.intersection(equation.members):
                needed.update(equation.parents)
                equations.insert(0, equation)
        return equations

    def _natural(self, equations: Sequence[Any], noise: list[Array], size: int) -> Array:
        x = np.zeros((len(self.columns), size))
        for equation, z in zip(equations, noise, strict=True):
            members = list(equation.members)
            x[members] = equation.draw(z, dict(enumerate(x)), np.zeros((len(members), size), bool))
        return x

    def _walk(self, equations: list[Any], noise: list[Array], orders: Array, rows: Array) -> Array:
        """Each column's mean contribution, for each row. Only cells that can change are redrawn."""
        count, walks = rows.shape[1], orders.shape[1]
        x = self._natural(equations, noise, walks)
        prediction = np.tile(self.model(dict(enumerate(x))), count)
        x, noise = np.tile(x, count), [np.tile(z, count) for z in noise]
        every, held, gains = np.arange(x.shape[1]), np.zeros(x.shape, bool), np.zeros(x.shape)
        for entering in np.tile(orders, count):
            changed = np.zeros(x.shape, bool)
            held[entering, every] = changed[entering, every] = True
            x[entering, every] = rows[entering, every // walks]
            for equation, z in zip(equations, noise, strict=True):
                members, given = list(equation.members), [*equation.parents, *equation.members]
                at = np.flatnonzero(changed[given].any(axis=0) & ~held[members].all(axis=0))
                if not len(at):
                    continue
                before = {j: x[j][at] for j in given}
                drawn = equation.draw(z.take(at, 1), before, held[members].take(at, 1))
                for j, cells in zip(members, drawn, strict=True):
                    changed[j][at[cells != before[j]]] = True
                    x[j][at] = cells
            at = np.flatnonzero(changed[list(self.inputs)].any(axis=0))
            after = self.model({j: x[j][at] for j in self.inputs})
            gains[entering[at], at], prediction[at] = after - prediction[at], after
        return gains.reshape(-1, count, walks).mean(axis=-1)
