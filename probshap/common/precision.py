"""Trace in float64 without touching the user's own float32 work.

JAX 0.12 remembers how it converted a NumPy array by the array's identity, whatever the precision,
for as long as a trace holds the result. A group index or a weight matrix that is traced in both
precisions thus comes back with the wrong dtype, in our trace or in the user's next one. So code
that both sides trace is first given its own views of its arrays.
"""

import sysconfig
from contextlib import AbstractContextManager
from functools import partial, update_wrapper
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

_LIBRARIES = sysconfig.get_path("purelib"), sysconfig.get_path("stdlib")
_NEVER_TRACED = {"jax", "jaxlib", "logging", "numba", "pandas", "xarray"}
_DEEPEST = 16


def float64() -> AbstractContextManager[Any]:
    """Compute in float64 in this thread, until the block ends."""
    return jax.enable_x64(True)


def with_own_arrays[T](item: T) -> T:
    """`item`, with a new view in place of each NumPy array that it holds or closes over.

    Only what leads to an array is copied, and a copied function is no longer under `jax.jit`.
    Arrays that code reaches as attributes of a module or a class stay as they are.
    """
    seen: dict[int, tuple[Any, Any]] = {}

    def visit(item: Any, depth: int) -> Any:
        if id(item) not in seen and depth < _DEEPEST:
            seen[id(item)] = item, item
            seen[id(item)] = item, _rebuilt(item, partial(visit, depth=depth + 1))
        return seen.get(id(item), (item, item))[1]

    return visit(item, 0)


def _rebuilt(item: Any, visit: Any) -> Any:
    if type(item) is np.ndarray:
        return item.view()
    if type(item) is dict:
        return item | changed if (changed := _changed(item, visit)) else item
    if type(item) in (list, tuple) or (isinstance(item, tuple) and hasattr(item, "_make")):
        if not _changed(dict(enumerate(item)), visit):
            return item
        return getattr(item, "_make", type(item))(map(visit, item))
    if isinstance(item, FunctionType):
        return _function(item, visit)
    if isinstance(item, MethodType):
        owner = visit(item.__self__)
        return item if owner is item.__self__ else MethodType(item.__func__, owner)
    if isinstance(item, partial):
        function, arguments, keywords = found = visit(
            parts := (item.func, item.args, item.keywords)
        )
        return item if found is parts else partial(function, *arguments, **keywords)
    if isinstance(item, jax.stages.Wrapped) and hasattr(item, "__wrapped__"):
        return item if (inner := visit(item.__wrapped__)) is item.__wrapped__ else inner
    return _instance(item, visit)


def _function(function: FunctionType, visit: Any) -> FunctionType:
    code, namespace, cells = function.__code__, function.__globals__, function.__closure__ or ()
    names = set() if code.co_filename.startswith(_LIBRARIES) else _names(code) & namespace.keys()
    used = _changed({name: namespace[name] for name in names}, visit)
    filled = {i: cell.cell_contents for i, cell in enumerate(cells) if cell != CellType()}
    enclosed = _changed(filled, visit)
    defaults = visit(own := (function.__defaults__, function.__kwdefaults__))
    if not used and not enclosed and defaults is own:
        return function
    closure = tuple(CellType(enclosed[i]) if i in enclosed else c for i, c in enumerate(cells))
    other = FunctionType(code, namespace | used if used else namespace, None, defaults[0], closure)
    other.__kwdefaults__ = defaults[1]
    update_wrapper(other, function)
    if "__wrapped__" not in vars(function):
        del vars(other)["__wrapped__"]
    return other


def _instance(item: Any, visit: Any) -> Any:
    """An object that must be freed, such as a booster, cannot be copied by its attributes."""
    kind = type(item)
    if isinstance(item, type | ModuleType) or kind.__module__.split(".")[0] in _NEVER_TRACED:
        return item
    if kind.__new__ is not object.__new__ or hasattr(kind, "__del__"):
        return item
    methods = {name: own for name, own in vars(kind).items() if isinstance(own, FunctionType)}
    changed, methods = _changed(getattr(item, "__dict__", {}), visit), _changed(methods, visit)
    if not changed and not methods:
        return item
    other: Any = object.__new__(type(kind.__name__, (kind,), methods) if methods else kind)
    vars(other).update(getattr(item, "__dict__", {}) | changed)
    return other


def _changed(items: dict[Any, Any], visit: Any) -> dict[Any, Any]:
    return {key: new for key, old in list(items.items()) if (new := visit(old)) is not old}


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)
