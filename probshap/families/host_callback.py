"""Call NumPy or numba code from a traced program, once for all the samples of a block."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback


def on_host(
    function: Callable[..., None], out: jax.ShapeDtypeStruct, params: Any, *arguments: jax.Array
) -> jax.Array:
    """One sample's result, from `function(out, params, draws, *arguments)`, which fills `out`.

    There `out` and the `arguments` have a first axis for all the samples. `params`, a pytree whose
    arrays are mapped alike, is too large to repeat: its first axis lists its distinct entries, and
    `draws` says which one each sample uses. Samples are sorted by `draws`, and otherwise keep the
    order in which they are mapped.
    """
    # Unlike `pure_callback`, this keeps float64 on XLA's own threads.
    call = buffer_callback(partial(_call, function, out.ndim), out, vmap_method="expand_dims")
    return call(params, *arguments)


def read_only(array: Any, dtype: Any = None) -> np.ndarray:
    """A contiguous, read-only view or copy, so that numba compiles for one type of array."""
    array = np.ascontiguousarray(array, dtype).view()
    array.flags.writeable = False
    return array


def _call(
    function: Callable[..., None], rank: int, _: Any, out: Any, params: Any, *arguments: Any
) -> None:
    """The last `rank` axes of `out` are one sample's, and those before them are mapped."""
    out = np.asarray(out)
    axes = out.ndim - rank
    batch, entries = out.shape[:axes], jax.tree.leaves(params)[0].shape[:axes]
    outermost = sorted(range(axes), key=lambda axis: entries[axis] == 1)

    def by_draw(array: np.ndarray) -> np.ndarray:
        return array.transpose(*outermost, *range(axes, array.ndim))

    def flatten(array: np.ndarray) -> np.ndarray:
        return read_only(array.reshape(prod(array.shape[:axes]), *array.shape[axes:]))

    samples = (np.broadcast_to(np.asarray(a), batch + tuple(a.shape[axes:])) for a in arguments)
    filled = np.empty((prod(batch), *out.shape[axes:]), out.dtype)
    function(
        filled,
        jax.tree.map(lambda leaf: flatten(np.asarray(leaf)), params),
        np.arange(prod(entries)).repeat(prod(batch) // max(prod(entries), 1)),
        *(flatten(by_draw(array)) for array in samples),
    )
    by_draw(out)[...] = filled.reshape(by_draw(out).shape)
