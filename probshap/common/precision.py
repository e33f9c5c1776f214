"""Trace in float64 without affecting the user's float32 computations.

JAX 0.12 caches the conversion of a NumPy array by the array's identity, regardless of precision,
for as long as a trace holds the result. An array that is traced in both precisions, such as a group
index or a weight matrix, then comes back with the wrong dtype, either in this package's trace or in
the user's next one. To prevent that, a user's code is given new views of its arrays before it is
traced here.
"""

import sysconfig
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial, update_wrapper
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

_LIBRARY_FOLDERS = sysconfig.get_path("purelib"), sysconfig.get_path("stdlib")
_NEVER_TRACED = {"jax", "jaxlib", "logging", "numba", "pandas", "xarray"}
_MAX_DEPTH = 16

type _Visit = Callable[[Any], Any]


def float64() -> AbstractContextManager[object]:
    """Compute in float64 in this thread, until the block ends."""
    return jax.enable_x64(True)


def with_own_arrays[T](item: T) -> T:
    """`item`, with a new view in place of each NumPy array that it holds or closes over.

    Only objects that lead to an array are copied, and a copied function loses its `jax.jit`.
    Arrays that code reaches as attributes of a module or a class stay as they are.
    """
    seen: dict[int, tuple[object, Any]] = {}

    def visit(item: object, depth: int) -> Any:
        if id(item) not in seen and depth < _MAX_DEPTH:
            seen[id(item)] = item, item
            seen[id(item)] = item, _rebuild(item, partial(visit, depth=depth + 1))
        return seen.get(id(item), (item, item))[1]

    return visit(item, 0)


def _rebuild(item: Any, visit: _Visit) -> object:
    """A copy of `item` made of its visited contents, or `item` itself if none of them changed."""
    if type(item) is np.ndarray:
        return item.view()
    if type(item) is dict:
        changed = _changed_values(item, visit)
        return item | changed if changed else item
    if type(item) in (list, tuple) or (isinstance(item, tuple) and hasattr(item, "_make")):
        if not _changed_values(dict(enumerate(item)), visit):
            return item
        return getattr(item, "_make", type(item))(map(visit, item))
    if isinstance(item, FunctionType):
        return _rebuild_function(item, visit)
    if isinstance(item, MethodType):
        owner = visit(item.__self__)
        return item if owner is item.__self__ else MethodType(item.__func__, owner)
    if isinstance(item, partial):
        parts = item.func, item.args, item.keywords
        visited = visit(parts)
        function, arguments, keywords = visited
        return item if visited is parts else partial(function, *arguments, **keywords)
    if isinstance(item, jax.stages.Wrapped) and hasattr(item, "__wrapped__"):
        inner = visit(item.__wrapped__)
        return item if inner is item.__wrapped__ else inner
    return _rebuild_instance(item, visit)


def _rebuild_function(function: FunctionType, visit: _Visit) -> FunctionType:
    """As `_rebuild`, for a function's globals, closure and defaults."""
    code, namespace, cells = function.__code__, function.__globals__, function.__closure__ or ()
    in_library = code.co_filename.startswith(_LIBRARY_FOLDERS)
    names = set() if in_library else _global_names(code) & namespace.keys()
    used = _changed_values({name: namespace[name] for name in names}, visit)
    filled = {i: cell.cell_contents for i, cell in enumerate(cells) if cell != CellType()}
    enclosed = _changed_values(filled, visit)
    old_defaults = function.__defaults__, function.__kwdefaults__
    defaults = visit(old_defaults)
    if not used and not enclosed and defaults is old_defaults:
        return function
    closure = tuple(CellType(enclosed[i]) if i in enclosed else c for i, c in enumerate(cells))
    rebuilt = FunctionType(
        code, namespace | used if used else namespace, None, defaults[0], closure
    )
    rebuilt.__kwdefaults__ = defaults[1]
    update_wrapper(rebuilt, function)
    if "__wrapped__" not in vars(function):
        del vars(rebuilt)["__wrapped__"]
    return rebuilt


def _rebuild_instance(item: object, visit: _Visit) -> object:
    """As `_rebuild`, for an object's attributes and methods.

    An object that defines `__new__` or `__del__`, such as a booster, owns resources that its
    attributes do not describe, so it is left as it is.
    """
    cls = type(item)
    if isinstance(item, type | ModuleType) or cls.__module__.split(".")[0] in _NEVER_TRACED:
        return item
    if cls.__new__ is not object.__new__ or hasattr(cls, "__del__"):
        return item
    methods = {
        name: member for name, member in vars(cls).items() if isinstance(member, FunctionType)
    }
    changed = _changed_values(getattr(item, "__dict__", {}), visit)
    methods = _changed_values(methods, visit)
    if not changed and not methods:
        return item
    rebuilt: object = object.__new__(type(cls.__name__, (cls,), methods) if methods else cls)
    vars(rebuilt).update(getattr(item, "__dict__", {}) | changed)
    return rebuilt


def _changed_values[K](items: Mapping[K, object], visit: _Visit) -> dict[K, Any]:
    """The entries that `visit` replaces, with their new values."""
    visited = ((key, old, visit(old)) for key, old in list(items.items()))
    return {key: new for key, old, new in visited if new is not old}


def _global_names(code: CodeType) -> set[str]:
    inner = (
        _global_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)
    )
    return set(code.co_names).union(*inner)
