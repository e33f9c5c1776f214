"""The hot path: a program under `do`, mapped over a chunk and compiled."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from probshap.families import Stream
from probshap.families.normal import standard_normal
from probshap.games.chunks import Inputs, Shape
from probshap.programs import Source

# What each level maps of (params, row, present, point, shift, key, index), innermost first.
# fmt: off
_LEVELS = {
    "samples":    (None, None, None, 0,    None, None, 0),
    "replicates": (None, None, None, None, 0,    0,    None),
    "draws":      (0,    None, None, None, 0,    0,    None),
    "slots":      (None, None, 0,    0,    0,    0,    None),
    "rows":       (None, 0,    None, None, None, None, None),
}
# fmt: on


def sample_chunk(source: Source, shape: Shape, inputs: Inputs, rows: jax.Array) -> tuple[Any, Any]:
    """Samples (rows, columns, slots, draws, 2, block), and the source's notes on them."""

    def one(params: Any, row: Any, present: Any, point: Any, shift: Any, key: Any, i: Any) -> Any:
        def run(u: jax.Array) -> Any:
            stream = Stream(u, jax.random.wrap_key_data(key, impl="threefry2x32"), i, shape.block)
            return source.intervene(params, row, present, stream)

        u = ((point ^ shift).astype(float) + 0.5) / 2**32
        return _mean_and_deviation(run, u) if source.additive else run(u)

    mapped: Any = one
    for level, axes in _LEVELS.items():
        # A mean is the same for all of a row's samples, and a deviation for all rows.
        apart = None if level in ("samples", "replicates") else 0, None if level == "rows" else 0
        mapped = jax.vmap(mapped, axes, apart if source.additive else 0)
    numbers = inputs.points, inputs.shifts, inputs.keys, jnp.arange(shape.block)
    first, second = mapped(inputs.params, rows, inputs.present, *numbers)

    shown, rows = inputs.shown.T[:, :, None, None, None], rows[:, :, None, None, None, None]
    if source.additive:
        mean = jnp.where(shown, rows, _stack(first, 1)[..., None, None])
        deviation = jnp.where(shown, 0, _stack(second, 0))
        # XLA is several times faster on few axes.
        mean = jax.lax.optimization_barrier(mean.reshape(len(rows), -1, 1))
        samples = mean + deviation.reshape(-1, 2 * shape.block)
        return samples.reshape(len(rows), *deviation.shape), {}
    return jnp.where(shown, rows, _stack(first, 1).astype(float)), second


def _mean_and_deviation(run: Callable[[jax.Array], Any], u: jax.Array) -> tuple[Any, Any]:
    """A program that is linear in normal numbers equals its own tangent at their median."""
    step = standard_normal(u) / math.sqrt(2 * math.pi)
    return jax.jvp(lambda u: run(u)[0], (jnp.full(u.shape, 0.5),), (step,))


def _stack(columns: Any, axis: int) -> jax.Array:
    if isinstance(columns, jax.Array):
        return jnp.moveaxis(columns, -1, axis)
    return jnp.stack(columns, axis=axis)


def predict_chunk(
    traced: Any, source: Source, shape: Shape, inputs: Inputs, rows: jax.Array
) -> tuple[Any, Any]:
    """As `sample_chunk`, with a JAX predictor's block means: (rows, slots, draws, 2, outputs)."""
    samples, notes = sample_chunk(source, shape, inputs, rows)

    def means(samples: jax.Array, version: Any) -> jax.Array:
        outputs = traced(jnp.moveaxis(samples, 1, 0).reshape(samples.shape[1], -1), version)
        return outputs.astype(float).reshape(shape.rows, shape.slots, 2, shape.block, -1).mean(3)

    return jax.vmap(means, (3, 0), 2)(samples, inputs.version), notes
