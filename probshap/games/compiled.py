"""The hot path: a program under `do`, mapped over a chunk and compiled."""

from typing import Any

import jax
import jax.numpy as jnp

from probshap.families import Stream
from probshap.games.chunks import Inputs, Shape
from probshap.programs import Source


def sample_chunk(source: Source, shape: Shape, inputs: Inputs, rows: jax.Array) -> tuple[Any, Any]:
    """Samples (rows, columns, slots, draws, 2, block), and the source's notes on them."""

    def one(params: Any, row: Any, present: Any, point: Any, shift: Any, key: Any, i: Any) -> Any:
        u = ((point ^ shift).astype(float) + 0.5) / 2**32
        stream = Stream(u, jax.random.wrap_key_data(key, impl="threefry2x32"), i, shape.block)
        return source.intervene(params, row, present, stream)

    # fmt: off
    mapped = jax.vmap(one,    (None, None, None, 0,    None, None, 0))     # samples
    mapped = jax.vmap(mapped, (None, None, None, None, 0,    0,    None))  # replicates
    mapped = jax.vmap(mapped, (0,    None, None, None, 0,    0,    None))  # draws
    mapped = jax.vmap(mapped, (None, None, 0,    0,    0,    0,    None))  # slots
    mapped = jax.vmap(mapped, (None, 0,    None, None, None, None, None))  # rows
    # fmt: on
    columns, notes = mapped(
        inputs.params,
        rows,
        inputs.present,
        inputs.points,
        inputs.shifts,
        inputs.keys,
        jnp.arange(shape.block),
    )  # fmt: skip
    if isinstance(columns, jax.Array):
        samples = jnp.moveaxis(columns, -1, 1)
    else:
        samples = jnp.stack(columns, axis=1)
    shown = inputs.shown.T[:, :, None, None, None]
    return jnp.where(shown, rows[:, :, None, None, None, None], samples.astype(float)), notes


def predict_chunk(
    traced: Any, source: Source, shape: Shape, inputs: Inputs, rows: jax.Array
) -> tuple[Any, Any]:
    """As `sample_chunk`, with a JAX predictor's block means: (rows, slots, draws, 2, outputs)."""
    samples, notes = sample_chunk(source, shape, inputs, rows)

    def means(samples: jax.Array, version: Any) -> jax.Array:
        outputs = traced(jnp.moveaxis(samples, 1, 0).reshape(samples.shape[1], -1), version)
        return outputs.astype(float).reshape(shape.rows, shape.slots, 2, shape.block, -1).mean(3)

    return jax.vmap(means, (3, 0), 2)(samples, inputs.version), notes
