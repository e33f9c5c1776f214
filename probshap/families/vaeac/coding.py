"""How the networks read a table's columns, and how their outputs describe them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from probshap.families.base import varying_columns
from probshap.families.scores import Scale
from probshap.tables import Column, Training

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


class ColumnCode:
    """A cell is one of `atoms` (a category or a blank), or else a number on `scale`."""

    def __init__(self, column: Column, cells: np.ndarray, weights: np.ndarray) -> None:
        filled, self.atoms, self.scale = ~np.isnan(cells), np.unique(cells), None
        if column.kind != "categorical" and len(self.atoms) > _FEW_VALUES:
            self.atoms = self.atoms[np.isnan(self.atoms)]
            self.scale = Scale(cells[filled], column.has_levels)
            self.margin, _ = self.scale.weigh(weights[filled])
        self.states = len(self.atoms) + bool(self.scale) if len(self.atoms) else 0

    def indicators(self, value: jax.Array) -> jax.Array:
        """Which state `value` is in. Being a number is the last one."""
        near = jnp.abs(value - self.atoms) <= 1e-7 * np.abs(self.atoms)
        on = jnp.where(np.isnan(self.atoms), jnp.isnan(value), near)
        return jnp.append(on, ~on.any())[: self.states]

    def inputs(self, value: jax.Array) -> jax.Array:
        """The normal score if there is one, and the indicators."""
        if self.scale is None:
            return self.indicators(value).astype(np.float32)
        score = jnp.where(jnp.isnan(value), 0, self.scale.score(self.margin, value))
        return jnp.append(score, self.indicators(value)).astype(np.float32)

    def value(self, score: jax.Array, logits: jax.Array, u: jax.Array) -> jax.Array:
        """A sample, from a drawn score, the states' logits and a uniform number."""
        number = jnp.zeros(()) if self.scale is None else self.scale.value(self.margin, score)
        if not self.states:
            return number
        total = jnp.cumsum(jax.nn.softmax(logits))
        state = jnp.sum(total[:-1] < u)
        return jnp.where(state < len(self.atoms), jnp.append(self.atoms, 0)[state], number)


class Coding:
    """The codes of the columns that vary, and the column behind each input, number and state."""

    def __init__(self, training: Training) -> None:
        self.width = len(training.schema)
        self.codes = {
            j: ColumnCode(training.schema.columns[j], training.matrix[:, j], training.weights)
            for j in varying_columns(training)
        }
        columns, codes = np.array(list(self.codes), dtype=int), self.codes.values()
        numbers = np.array([code.scale is not None for code in codes], dtype=int)
        states = np.array([code.states for code in codes], dtype=int)
        self.number_owner, self.state_owner = (
            np.repeat(columns, numbers),
            np.repeat(columns, states),
        )
        self.input_owner = np.repeat(columns, numbers + states)

    def examples(self, training: Training) -> Examples:
        def read(row: jax.Array) -> tuple[jax.Array, jax.Array]:
            inputs = jnp.concatenate([code.inputs(row[j]) for j, code in self.codes.items()])
            return inputs, jnp.concatenate([c.indicators(row[j]) for j, c in self.codes.items()])

        inputs, states = jax.jit(jax.vmap(read))(training.matrix)
        filled = ~np.isnan(training.matrix[:, self.number_owner])
        spans = np.full((2, *filled.shape), 0.5)
        for i, j in enumerate(self.number_owner):
            scale = self.codes[j].scale
            assert scale is not None
            shares = scale.shares(training.weights[filled[:, i]])
            spans[:, filled[:, i], i] = shares[scale.place], shares[scale.place + 1]
        parts = (inputs, spans[0], spans[1], filled, states)
        return Examples(*(np.asarray(part, dtype=np.float32) for part in parts))


def target_scores(examples: Examples, u: jax.Array) -> jax.Array:
    """Scores spread over each value's span, so that ties cannot draw all of the density."""
    return ndtri(jnp.clip(examples.low + u * (examples.high - examples.low), 1e-5, 1 - 1e-5))
