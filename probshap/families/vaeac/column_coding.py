"""How the networks read a table's columns, and how their outputs describe them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfinv

from probshap.families.base import varying_columns
from probshap.families.normal_scores import Scales
from probshap.tables import Training

# A column with no more values than this is treated as categorical, whatever its type.
_FEW_VALUES = 8


class Examples(NamedTuple):
    """Training rows for the networks.

    Attributes
    ----------
    inputs
        What the encoders read.
    low, high
        For each number: the span of probability that its value covers in its column.
    filled
        For each number: whether it is there.
    states
        An indicator of each state.
    """

    inputs: np.ndarray
    low: np.ndarray
    high: np.ndarray
    filled: np.ndarray
    states: np.ndarray


class NetworkLayout(NamedTuple):
    """All that the networks know of a table, so tables that share it share compiled code.

    Attributes
    ----------
    width, columns
        The number of columns, and those that vary.
    number_owner, state_owner
        The column behind each number and each state.
    """

    width: int
    columns: tuple[int, ...]
    number_owner: tuple[int, ...]
    state_owner: tuple[int, ...]


class Coding:
    """A cell is a number, or else in a state of its own: a category or a blank.

    Attributes
    ----------
    number_owner, state_owner
        Those of `layout`, as arrays.
    atoms
        Each state's value. A numeric column with blanks has a state for "not blank" too, whose
        value is infinite.
    """

    def __init__(self, training: Training) -> None:
        self.scales = Scales(training)
        self.margins, _ = self.scales.weigh(training.weights)
        columns, numeric, states = varying_columns(training), [], []
        for j in columns:
            atoms = np.unique(training.matrix[:, j])
            if training.schema.columns[j].kind != "categorical" and len(atoms) > _FEW_VALUES:
                numeric.append(j)
                atoms = np.array([np.nan, np.inf] if training.has_missing[j] else [])
            states += [(j, atom) for atom in atoms]
        owners, self.atoms = np.reshape(states, (-1, 2)).T
        # JAX remembers how it converted an array, so these must suit both of its precisions.
        self.number_owner, self.state_owner = np.array(numeric, np.int32), owners.astype(np.int32)
        self.layout = NetworkLayout(
            len(training.schema), tuple(columns), tuple(numeric), tuple(self.state_owner.tolist())
        )

    def inputs(self, row: jax.Array) -> jax.Array:
        """Each number's normal score, and each state's indicator."""
        scores = self.scales.scores(self.margins, self.number_owner, row[self.number_owner])
        cells, blank = row[self.state_owner], jnp.isnan(row[self.state_owner])
        equal = jnp.where(np.isinf(self.atoms), ~blank, cells == self.atoms.astype(cells.dtype))
        states = jnp.where(np.isnan(self.atoms), blank, equal)
        return jnp.concatenate([scores, states]).astype(np.float32)

    def values(
        self, columns: Sequence[int], scores: jax.Array, logits: jax.Array, u: Sequence[jax.Array]
    ) -> jax.Array:
        """A sample, from the numeric columns' scores and a uniform for each column's state."""
        numeric = [j for j in columns if j in self.number_owner]
        numbers = self.scales.values(self.margins, numeric, scores.astype(float))
        if not np.isin(columns, self.state_owner).any():
            return numbers
        values = []
        for j, own in zip(columns, u, strict=True):
            value = numbers[numeric.index(j)] if j in numeric else 0.0
            if len(states := np.flatnonzero(self.state_owner == j)):
                total = jnp.cumsum(jnp.exp(logits[states[0] : states[-1] + 1]))
                atom = jnp.asarray(self.atoms[states])[jnp.sum(total[:-1] < own * total[-1])]
                value = jnp.where(jnp.isinf(atom), value, atom)
            values.append(value)
        return jnp.stack(values)

    def examples(self, training: Training) -> Examples:
        inputs = np.asarray(jax.jit(jax.vmap(self.inputs))(training.matrix))
        filled = ~np.isnan(training.matrix[:, self.number_owner])
        spans = np.full((2, *filled.shape), 0.5)
        for i, j in enumerate(self.number_owner):
            scale = self.scales.each[j]
            shares = scale.shares(training.weights)
            spans[:, scale.filled, i] = shares[scale.place], shares[scale.place + 1]
        parts = (inputs, spans[0], spans[1], filled, inputs[:, len(self.number_owner) :])
        return Examples(*(np.asarray(part, dtype=np.float32) for part in parts))


def target_scores(examples: Examples, u: jax.Array) -> jax.Array:
    """Scores spread over each value's span, so that ties cannot draw all of the density."""
    return normal(jnp.clip(examples.low + u * (examples.high - examples.low), 1e-5, 1 - 1e-5))


def normal(u: jax.Array) -> jax.Array:
    """Standard normal numbers from uniform ones, in float32."""
    return 2**0.5 * erfinv(jnp.clip(2 * u - 1, -1 + 1e-7, 1 - 1e-7).astype(np.float32))
