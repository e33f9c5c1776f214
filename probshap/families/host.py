"""Call compiled loops from a traced program, once for all the samples that it is mapped over."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from probshap.common.kernels import kernel

# For loops that allocate nothing: counting references to their arrays would outweigh their work.
bare = partial(kernel, _nrt=False)


def on_host(function: Callable[..., None], out: jax.ShapeDtypeStruct, *arguments: Any) -> jax.Array:
    """`function(out, at, *arrays)` fills `out`. Each array has one first axis for all its entries.

    `at` is (entries of the first argument, the other arguments and then `out`, samples): where
    each sample finds its own entry. Samples keep the order in which they are mapped. An argument
    may be a pytree whose arrays are all mapped alike.
    """
    # Unlike `pure_callback`, this copies nothing and keeps float64 on XLA's own threads.
    call = buffer_callback(partial(call_flat, function, out.ndim), out, vmap_method="expand_dims")
    return call(*arguments)


def call_flat(function: Callable[..., None], rank: int, _: Any, out: Any, *arguments: Any) -> None:
    """The callback of `on_host`. The last `rank` axes of `out` are one sample's."""
    out, axes = np.asarray(out), len(out.shape) - rank
    shapes = (jax.tree.leaves(argument)[0].shape[:axes] for argument in arguments)
    at = _entries(out.shape[:axes], *shapes)
    flat = jax.tree.map(lambda buffer: _flat(np.asarray(buffer), axes), arguments)
    function(out.reshape(-1, *out.shape[axes:]), at, *flat)


def _flat(array: np.ndarray, axes: int) -> np.ndarray:
    """Always read-only, so that one compiled signature serves."""
    flat = array.reshape(prod(array.shape[:axes]), *array.shape[axes:])
    flat.flags.writeable = False
    return flat


@lru_cache(maxsize=32)
def _entries(batch: tuple[int, ...], first: tuple[int, ...], *others: Any) -> np.ndarray:
    order = np.argsort(np.array(first, dtype=int) == 1, kind="stable")
    numbered = (np.arange(prod(each), dtype=np.uint32).reshape(each) for each in (*others, batch))
    spread = [np.broadcast_to(a, batch).transpose(order).reshape(prod(first), -1) for a in numbered]
    return np.ascontiguousarray(np.stack(spread, axis=1))
