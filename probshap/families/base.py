"""The interface between a feature distribution and everything that samples from it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, NoReturn, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from probshap.common.checks import require_count
from probshap.common.precision import float64
from probshap.common.types import PyTree, Table, TableLike
from probshap.tables import Column, Schema, Training

type Params = PyTree
"""A pytree of arrays: one posterior draw of a family's parameters."""


@dataclass(frozen=True)
class Step:
    """One component of a chain graph, as positions in `schema.columns`. Never traced."""

    columns: tuple[int, ...]
    parents: tuple[int, ...] = ()
    confounded: bool = False

    def without(self, columns: Collection[int]) -> "Step":
        """This component with some columns, such as the constant ones, left out."""
        members, parents = (
            tuple(j for j in js if j not in columns) for js in (self.columns, self.parents)
        )
        return Step(members, parents, self.confounded)

    @property
    def interacts(self) -> bool:
        """Whether setting one member can move another."""
        return not self.confounded and len(self.columns) > 1


@dataclass(frozen=True)
class Stream:
    """The randomness of one sample.

    Attributes
    ----------
    u
        Uniform numbers in (0, 1). Over a block they form a randomised Sobol net, so turning
        them into samples by inverse CDFs is what makes the estimates converge quickly.
    key
        A JAX key shared by the block, for what uniforms cannot drive, such as a Markov chain.
    index, size
        This sample's place in its block, and the (untraced) number of samples in a block.
    """

    u: jax.Array
    key: jax.Array
    index: jax.Array | int = 0
    size: int = 1


@dataclass(frozen=True)
class Query:
    """What to draw: a step's columns, given all its parents and its own `fixed` members.

    Attributes
    ----------
    parent_values
        One for each of `step.parents`.
    values, fixed
        For each of `step.columns`: its value (zero unless fixed), and whether to condition on it.
    width
        The number of columns in the table.
    absent
        For each of `step.columns`: whether its sample is used. A set member of a confounded
        component is neither fixed nor absent.
    """

    step: Step
    parent_values: jax.Array
    values: jax.Array
    fixed: jax.Array
    width: int
    absent: jax.Array

    @property
    def x(self) -> jax.Array:
        """A whole row that holds the given values, and zero elsewhere."""
        return self._spread(self.parent_values, self.values)

    @property
    def given(self) -> jax.Array:
        """The mask, over the whole row, of the columns to condition on."""
        return self._spread(jnp.ones(len(self.step.parents), bool), self.fixed)

    @property
    def wanted(self) -> jax.Array:
        """The mask, over the whole row, of the columns to draw."""
        return self._spread(jnp.zeros(len(self.step.parents), bool), self.absent)

    def _spread(self, parents: jax.Array, members: jax.Array) -> jax.Array:
        known = [*self.step.parents, *self.step.columns]
        source = np.full(self.width, len(known))
        source[known] = np.arange(len(known))
        return jnp.concatenate(
            [parents.astype(members.dtype), members, jnp.zeros(1, members.dtype)]
        )[source]


class FeatureModel(ABC):
    """A posterior over the joint distribution of the features.

    A subclass sets `schema` and implements `draws`, `plug_in` and `draw`. It works on encoded
    values (see `probshap.tables.Column`), and knows nothing of graphs or coalitions. It is never
    asked to draw or condition on a constant column, nor given a category or a missing cell that
    the training table did not hold.

    Attributes
    ----------
    name
        What results call this model.
    inference
        How the posterior was found: "exact", "Laplace", "MCMC", "variational" or
        "Bayesian bootstrap". None if the parameters are known.
    training, fitted_by
        The rows that it was fitted to, if any, and the family and seed. `fit` sets them.
    effort
        Scales a posterior's default samples. Raise it if the same uniform numbers give very
        different samples under two draws, since less of the noise then cancels between them.
    convergence
        Figures of an iterative fit, among them "converged".
    conditions
        False if `draw` cannot take any columns as given; `check` then looks at margins only.
    factorises
        True if `draw` factorises a matrix for each mask, which rows should then share.
    notes
        Plain facts about the fit, which results add to their settings.
    """

    name: str = "custom"
    inference: str | None = "exact"
    schema: Schema
    training: Training | None = None
    fitted_by: "tuple[Family, int] | None" = None
    effort: float = 1.0
    convergence: Mapping[str, float | bool] = MappingProxyType({})
    conditions: bool = True
    factorises: bool = False
    notes: Mapping[str, Any] = MappingProxyType({})

    @abstractmethod
    def draws(self, count: int, seed: int) -> Params:
        """Posterior draws of the parameters, stacked along a first axis.

        The first draws must not change when `count` grows. Arrays that all draws share belong
        on `self`, where `draw` can read them.
        """

    @abstractmethod
    def plug_in(self) -> Params:
        """The parameters of the best single distribution."""

    @abstractmethod
    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        """One sample of `query.step.columns`; only its absent members are used.

        JAX traces this in float64 and maps it over rows, coalitions, draws and samples. To save
        work that rows can share, override `prepare` and `draw_block` as well.
        """

    def prepare(self, params: Params, query: Query, u: jax.Array) -> PyTree:
        """Work that depends on the draw, the masks and the uniforms, and so serves every row.

        `u` is (samples, uniforms), and the values in `query` are zero. It is traced.
        """
        return u

    def draw_block(
        self, params: Params, prepared: PyTree, query: Query, key: jax.Array
    ) -> jax.Array:
        """A block of samples for one row, from what `prepare` gave: (members, samples).

        `query.parent_values` is (parents, samples). It is traced, and by default maps `draw`.
        """

        def one(parents: jax.Array, u: jax.Array, index: jax.Array) -> jax.Array:
            single = replace(query, parent_values=parents if query.step.parents else jnp.zeros(0))
            drawn = self.draw(params, single, Stream(u, key, index, len(prepared)))
            return jnp.broadcast_to(drawn, query.fixed.shape).astype(float)

        return jax.vmap(one, (1, 0, 0), 1)(query.parent_values, prepared, jnp.arange(len(prepared)))

    def along(self, steps: Sequence[Step]) -> "FeatureModel":
        """The model fitted along these components. A family that ignores graphs returns itself."""
        return self

    def uniforms(self, step: Step) -> int:
        """How many uniform numbers `draw` needs.

        The first ones are taken to belong to `step.columns`, in order, and any others to be
        needed for all of them. The best Sobol dimensions go to those that are in use.
        """
        return len(step.columns)

    @property
    def constants(self) -> dict[int, float]:
        """The columns that never vary, and their values."""
        return {} if self.training is None else self.training.constants

    @property
    def may_be_missing(self) -> np.ndarray:
        """A mask of the columns in which a sample may be NaN."""
        if self.training is None:
            return np.zeros(len(self.schema), dtype=bool)
        return self.training.has_missing

    def unseen(self, matrix: np.ndarray) -> np.ndarray:
        """A mask of the cells of encoded rows that this model cannot condition on."""
        return np.isnan(matrix) if self.training is None else self.training.unseen(matrix)

    def typical_rows(self, count: int, seed: int = 0) -> np.ndarray:
        """Encoded rows drawn from the plug-in distribution."""
        width, constants = len(self.schema), self.constants
        step = Step(tuple(j for j in range(width) if j not in constants), confounded=True)
        rows = np.tile([constants.get(j, 0.0) for j in range(width)], (count, 1))
        if not step.columns:
            return rows
        u = np.random.default_rng(seed).uniform(1e-12, 1, (count, self.uniforms(step)))

        def one(params: Params, u: jax.Array, key: jax.Array) -> jax.Array:
            none = jnp.zeros(len(step.columns), bool)
            query = Query(step, jnp.zeros(0), jnp.zeros(len(none)), none, width, ~none)
            return self.draw(params, query, Stream(u, key))

        with float64():
            keys = jax.random.split(jax.random.key(seed), count)
            rows[:, step.columns] = jax.jit(jax.vmap(one, (None, 0, 0)))(self.plug_in(), u, keys)
        return rows

    def sample(self, n: int, *, seed: int = 0) -> Table:
        """`n` rows from the plug-in distribution, in a table like the training table.

        Examples
        --------
        >>> import probshap as ps
        >>> ps.Gaussian([0, 0], [[1, 0.5], [0.5, 1]]).sample(5).shape
        (5, 2)
        """
        rows = self.typical_rows(require_count("n", n), require_count("seed", seed, least=0))
        return self.schema.decode(rows.T)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `probshap.load` reads. Nothing is pickled.

        The file holds the training table, since a model is fitted anew along each graph that it
        serves. Share it only with those who may see those rows.
        """
        from probshap.results.fitted_models import save_model

        save_model(self, path)

    def check(
        self, X: TableLike | None = None, *, max_rows: int = 1000, seed: int = 0
    ) -> pd.DataFrame:
        """How well the model predicts each column of held-out rows from the other columns.

        Mechanisms that were fitted along a graph predict a column from its inputs in that graph.

        Parameters
        ----------
        X
            Rows that the model was not fitted to. Without them, the training rows are
            cross-validated in five folds, with each cluster kept in one.
        max_rows
            A longer table is checked on a random sample of this many rows.

        Returns
        -------
        DataFrame
            A row for each column, with `convergence` in its `attrs`.

            - `rows`: the cells that were checked.
            - `coverage`: the share of them inside their central 90% predictive interval.
            - `miscalibration`: the greatest gap between a predicted probability of lying below
              some quantile and the share of cells that did.
            - `margin_gap`: the same for the column's own distribution, with nothing given.
            - `skill`: the share of the column's spread that the predictions remove, by the
              continuous ranked probability score (for categories, the Brier score).
            - `missed`: the share of the column's variance that a random forest on the same columns
              explains, and the model does not. It is NaN without training rows.
            - `converged`: whether the fit did.
            - `ok`: it converged, the skill is not clearly negative, and neither `missed` (0.02) nor
              the gaps (0.1) pass their limits by more than chance allows.

        Examples
        --------
        >>> import probshap as ps
        >>> features = ps.Gaussian([0, 0], [[1, 0.5], [0.5, 1]])
        >>> features.check(features.sample(200, seed=1))["ok"].tolist()
        [True, True]
        """
        from probshap.families.checking import check

        require_count("max_rows", max_rows, least=2)
        return check(self, X, max_rows, require_count("seed", seed, least=0))

    def cautions(self, diagnostics: dict[str, np.ndarray]) -> list[str]:
        """The cautions for a result, given its sampler's worst diagnostics for each row."""
        if self.convergence.get("converged", True):
            return []
        return [f"The fit of the {self.name} family has not converged; see `features.check`."]

    def __repr__(self) -> str:
        posterior = f"{self.inference} posterior" if self.inference else "known parameters"
        return f"<FeatureModel {self.name!r} over {len(self.schema)} columns, {posterior}>"


def repeat(params: Params, count: int) -> Params:
    """The same parameters as `count` draws, without a copy."""
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *np.shape(leaf))), params)


@runtime_checkable
class Family(Protocol):
    """A way to fit a `FeatureModel`: what `fit` takes as `family`."""

    def fit(self, training: Training, seed: int) -> FeatureModel: ...


def varying_columns(training: Training) -> list[int]:
    """The columns that are not constant."""
    return [j for j in range(len(training.schema)) if j not in training.constants]


def require_rows(training: Training) -> None:
    """Refuse a table too short to say anything about how its columns depend on each other."""
    width = len(varying_columns(training))
    if training.effective_size < width + 3:
        raise ValueError(
            f"{int(training.effective_size)} rows cannot show how {width} columns vary "
            f"together; pass at least {width + 3} rows, or fewer columns."
        )


def refuse_column(family: str, column: Column, trouble: str) -> NoReturn:
    raise ValueError(
        f"The {family!r} family cannot take column {column.name!r}, which {trouble}. "
        "Use the default family."
    )
