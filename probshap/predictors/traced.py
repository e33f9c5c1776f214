"""Models under `jax.jit`, which can run inside the compiled program."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from probshap.common.precision import float64, with_own_arrays
from probshap.common.types import ModelFunction
from probshap.predictors.blackbox import BlackBox
from probshap.predictors.calls import Call


def is_jitted(function: object) -> bool:
    while isinstance(function, partial):
        function = function.func
    return isinstance(function, jax.stages.Wrapped)


class Jitted(BlackBox):
    """A JAX function of an array, whose columns come in the training table's order.

    A category appears as its value if all the column's levels are numbers, and else as its code.
    """

    def __init__(self, call: Call, *arguments: Any) -> None:
        if (function := with_own_arrays(call.function)) is not call.function:
            call = replace(call, function=jax.jit(function))
        super().__init__(call, *arguments)
        self.path = "inside the compiled sampler"

    def traced(self, samples: jax.Array, draw: jax.Array) -> jax.Array:
        values = jnp.asarray(self._apply(self.call.function, samples, draw), dtype=samples.dtype)
        return self.choice.of_values(values.reshape(samples.shape[1], -1).T).T

    def _returned(self, function: ModelFunction, samples: np.ndarray, draw: int) -> np.ndarray:
        # Each new size would be compiled, so sizes are rounded up to a few.
        count = samples.shape[1]
        size = max(256, 1 << (count - 1).bit_length())
        with float64():
            padded = np.pad(samples, [(0, 0), (0, size - count)], mode="edge")
            outputs = np.asarray(self._apply(function, padded, draw))
        return outputs[: count + len(outputs) - size] if outputs.ndim else outputs

    def _apply(
        self, function: ModelFunction, samples: jax.Array | np.ndarray, draw: jax.Array | int
    ) -> ArrayLike:
        table = self._array(samples)
        if self.posterior is None:
            return function(table)
        xp = jnp if isinstance(draw, jax.Array) else np
        return function({name: xp.asarray(d)[draw] for name, d in self.posterior.items()}, table)

    def _array(self, samples: jax.Array | np.ndarray) -> jax.Array | np.ndarray:
        """The function's input. NumPy samples stay NumPy, which avoids compiling each step."""
        xp, columns = samples.__array_namespace__(), self.schema.columns
        cells = []
        for j in self.schema.table_order:
            values, numbers = samples[j], columns[j].level_numbers
            if numbers is not None:
                codes = xp.where(xp.isnan(values), -1, values).astype(int)
                values = xp.asarray(np.append(numbers, np.nan))[codes]
            cells.append(values)
        single = all(column.dtype == np.float32 for column in columns)
        return xp.stack(cells, axis=1).astype(np.float32 if single else samples.dtype)
