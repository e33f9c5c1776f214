"""Call NumPy or numba code from a traced program, once for all the samples of a block."""

from collections.abc import Callable
from functools import partial
from math import prod

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from numpy.typing import ArrayLike, DTypeLike

from probshap.common.types import PyTree


def on_host(
    function: Callable[..., None], out: jax.ShapeDtypeStruct, params: PyTree, *arguments: jax.Array
) -> jax.Array:
    """One sample's result, computed by `function(out, params, draws, *arguments)`.

    The function is called once for all mapped samples, and fills `out`. Its `out` and `arguments`
    have a first axis of samples. `params` is a pytree whose arrays are all mapped in the same way.
    It is too large to repeat for each sample, so its first axis lists its distinct entries, and
    `draws` says which entry each sample uses. Samples are sorted by `draws`, and otherwise keep the
    order in which they are mapped.
    """
    # Unlike `pure_callback`, this keeps float64 on XLA's own threads.
    call = buffer_callback(partial(_call, function, out.ndim), out, vmap_method="expand_dims")
    return call(params, *arguments)


def read_only(array: ArrayLike, dtype: DTypeLike | None = None) -> np.ndarray:
    """A contiguous, read-only view or copy, so that numba compiles for one type of array."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def _call(
    function: Callable[..., None],
    rank: int,
    _context: object,
    out: ArrayLike,
    params: PyTree,
    *arguments: jax.Array,
) -> None:
    """Flatten the mapped axes, and call `function`. The last `rank` axes are one sample's."""
    out = np.asarray(out)
    axes = out.ndim - rank
    batch, entries = out.shape[:axes], jax.tree.leaves(params)[0].shape[:axes]
    draw_axes_first = sorted(range(axes), key=lambda axis: entries[axis] == 1)

    def by_draw(array: np.ndarray) -> np.ndarray:
        return array.transpose(*draw_axes_first, *range(axes, array.ndim))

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
