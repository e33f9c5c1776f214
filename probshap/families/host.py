"""Call compiled loops from a traced program, once for all the samples that it is mapped over."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from probshap.kernels import kernel

# For loops that allocate nothing: counting references to their arrays would outweigh their work.
bare = partial(kernel, _nrt=False)


def on_host(function: Callable[..., None], out: jax.ShapeDtypeStruct, *arguments: Any) -> jax.Array:
    """`function(out, at, *arrays)` fills `out`. Each array has one first axis for all its entries.

    `at` is (entries of the first argument, the other arguments and then `out`, samples): where
    each sample finds its own entry. Samples keep the order in which they are mapped.
    """

    def call(_: Any, *buffers: Any) -> None:
        result, *arrays = map(np.asarray, buffers)
        batch = result.shape[: result.ndim - len(out.shape)]
        at = _entries(batch, *(array.shape[: len(batch)] for array in arrays))
        function(result.reshape(-1, *out.shape), at, *(_flat(a, len(batch)) for a in arrays))

    # Unlike `pure_callback`, this copies nothing and keeps float64 on XLA's own threads.
    return buffer_callback(call, out, vmap_method="expand_dims")(*arguments)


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
