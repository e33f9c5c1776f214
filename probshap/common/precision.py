"""Trace in float64 without touching the user's own float32 work."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax._src import dtypes

_convert: Any = getattr(dtypes, "canonicalize_value", None)  # A later JAX may not have it.
_lock = threading.Lock()
_users = 0


@contextmanager
def float64() -> Iterator[None]:
    """`jax.enable_x64`, made safe for NumPy arrays that are also traced in float32.

    JAX 0.12 remembers how it converted an array by the array's identity, whatever the precision.
    A group index or a weight matrix that a user's model closes over would thus come back with the
    wrong dtype, in our trace or in the user's next one. Inside this block JAX is shown a new view
    of each array, so that neither sees the other's.
    """
    _count(+1)
    try:
        with jax.enable_x64(True):
            yield
    finally:
        _count(-1)


def _count(change: int) -> None:
    global _users
    with _lock:
        _users += change
        dtypes.canonicalize_value = _convert_view if _users else _convert


def _convert_view(value: Any) -> Any:
    return _convert(value.view() if type(value) is np.ndarray else value)
