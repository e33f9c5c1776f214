"""Compile loops with numba.

Importing numba is slow, so only modules that are imported on demand may import this one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba


def kernel(function: Callable[..., object] | None = None, /, **options: object) -> Any:
    """A decorator that compiles a function with `numba.njit` and releases the GIL.

    The compiled code is cached on disk if a cache folder is writable.
    """
    if function is None:
        return partial(kernel, **options)
    jit = partial(numba.njit, nogil=True, error_model="numpy", **options)
    try:
        return jit(cache=True)(function)
    except RuntimeError:
        return jit()(function)
