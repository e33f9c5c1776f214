"""Compile loops with numba. Only modules that are imported on demand may import this one."""

import inspect
from functools import cache, partial
from pathlib import Path
from typing import Any
from zlib import crc32

import numba


def kernel(function: Any = None, **options: Any) -> Any:
    """Compile without the GIL, and keep the result on disk if any cache folder is writable."""
    if function is None:
        return partial(kernel, **options)
    # numba notices changes to a function's own file only, so its neighbours go into its name.
    function.__qualname__ += f"_{_checksum(Path(inspect.getfile(function)).parent):08x}"
    jit = partial(numba.njit, nogil=True, error_model="numpy", **options)
    try:
        return jit(cache=True)(function)
    except RuntimeError:
        return jit()(function)


@cache
def _checksum(folder: Path) -> int:
    return crc32(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py")))))
