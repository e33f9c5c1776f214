"""Compile loops with numba. Only modules that are imported on demand may import this one."""

from functools import partial
from typing import Any

import numba


def kernel(function: Any = None, **options: Any) -> Any:
    """Compile without the GIL, and keep the result on disk if any cache folder is writable."""
    if function is None:
        return partial(kernel, **options)
    jit = partial(numba.njit, nogil=True, error_model="numpy", **options)
    try:
        return jit(cache=True)(function)
    except RuntimeError:
        return jit()(function)
