"""Convert between a table's columns and the networks' inputs and outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfinv

from probshap.families.base import varying_columns
from probshap.families.normal_scores import NormalScores
from probshap.tables import Training

# A column with no more values than this is treated as categorical, whatever its type.
_FEW_VALUES = 8


class Examples(NamedTuple):
    """Training rows, encoded for the networks.

    Attributes
    ----------
    inputs
        The encoders' inputs.
    low, high
        For each number, its column's CDF just below its value and at its value.
    observed
        For each number, whether it is observed.
    states
        An indicator of each state.
    """

    inputs: np.ndarray
    low: np.ndarray
    high: np.ndarray
    observed: np.ndarray
    states: np.ndarray


class NetworkLayout(NamedTuple):
    """The structure of the networks' inputs. Tables with the same layout share compiled code.

    Attributes
    ----------
    width, columns
        The number of columns, and those that vary.
    number_owner, state_owner
        The column that each number and each state belongs to.
    """

    width: int
    columns: tuple[int, ...]
    number_owner: tuple[int, ...]
    state_owner: tuple[int, ...]


class ColumnCoding:
    """Codes a cell as either a number or a discrete state: a category, or missing.

    Attributes
    ----------
    number_owner, state_owner
        Those of `layout`, as arrays.
    atoms
        Each state's value. A numeric column with missing cells also has a state "observed", whose
        value is infinite.
    """

    def __init__(self, training: Training) -> None:
        self.normal_scores = NormalScores(training)
        self.margins, _ = self.normal_scores.fit_margins(training.weights)
        columns, numeric, states = varying_columns(training), [], []
        for j in columns:
            atoms = np.unique(training.matrix[:, j])
            if training.schema.columns[j].kind != "categorical" and len(atoms) > _FEW_VALUES:
                numeric.append(j)
                atoms = np.array([np.nan, np.inf] if training.has_missing[j] else [])
            states += [(j, atom) for atom in atoms]
        owners, self.atoms = np.reshape(states, (-1, 2)).T
        # JAX caches its conversion of an array, and int32 is valid in both of its precisions.
        self.number_owner, self.state_owner = np.array(numeric, np.int32), owners.astype(np.int32)
        self.layout = NetworkLayout(
            len(training.schema), tuple(columns), tuple(numeric), tuple(self.state_owner.tolist())
        )

    def inputs(self, row: jax.Array) -> jax.Array:
        """Each number's normal score, and each state's indicator."""
        scores = self.normal_scores.scores(self.margins, self.number_owner, row[self.number_owner])
        cells, missing = row[self.state_owner], jnp.isnan(row[self.state_owner])
        equal = jnp.where(np.isinf(self.atoms), ~missing, cells == self.atoms.astype(cells.dtype))
        states = jnp.where(np.isnan(self.atoms), missing, equal)
        return jnp.concatenate([scores, states]).astype(np.float32)

    def values(
        self, columns: Sequence[int], scores: jax.Array, logits: jax.Array, u: Sequence[jax.Array]
    ) -> jax.Array:
        """A sample, from the numeric columns' scores and a uniform for each column's state."""
        numeric = [j for j in columns if j in self.number_owner]
        numbers = self.normal_scores.values(self.margins, numeric, scores.astype(float))
        if not np.isin(columns, self.state_owner).any():
            return numbers
        values = []
        for j, uniform in zip(columns, u, strict=True):
            value = numbers[numeric.index(j)] if j in numeric else 0.0
            states = np.flatnonzero(self.state_owner == j)
            if len(states):
                cumulative = jnp.cumsum(jnp.exp(logits[states[0] : states[-1] + 1]))
                state = jnp.sum(cumulative[:-1] < uniform * cumulative[-1])
                atom = jnp.asarray(self.atoms[states])[state]
                value = jnp.where(jnp.isinf(atom), value, atom)
            values.append(value)
        return jnp.stack(values)

    def examples(self, training: Training) -> Examples:
        inputs = np.asarray(jax.jit(jax.vmap(self.inputs))(training.matrix))
        observed = ~np.isnan(training.matrix[:, self.number_owner])
        spans = np.full((2, *observed.shape), 0.5)
        for i, j in enumerate(self.number_owner):
            column = self.normal_scores.columns[j]
            cdf = column.cdf(training.weights)
            spans[:, column.observed, i] = cdf[column.position], cdf[column.position + 1]
        parts = (inputs, spans[0], spans[1], observed, inputs[:, len(self.number_owner) :])
        return Examples(*(np.asarray(part, dtype=np.float32) for part in parts))


def target_scores(examples: Examples, u: jax.Array) -> jax.Array:
    """Randomised normal scores, so that the fitted density cannot collapse onto tied values."""
    return normal_quantile(
        jnp.clip(examples.low + u * (examples.high - examples.low), 1e-5, 1 - 1e-5)
    )


def normal_quantile(u: jax.Array) -> jax.Array:
    """Standard normal numbers from uniform ones, in float32."""
    return 2**0.5 * erfinv(jnp.clip(2 * u - 1, -1 + 1e-7, 1 - 1e-7).astype(np.float32))
