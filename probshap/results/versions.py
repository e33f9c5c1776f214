"""The versions of the libraries that computed a result."""

import platform
from functools import cache
from importlib import metadata

_LIBRARIES = ("probshap", "jax", "numpyro", "numpy", "scipy", "pandas", "numba", "arviz")


@cache
def library_versions() -> dict[str, str]:
    found = (each for name in _LIBRARIES for each in metadata.distributions(name=name))
    return {each.name.lower(): each.version for each in found} | {
        "python": platform.python_version()
    }
