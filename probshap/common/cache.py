"""A least-recently-used cache with a limit on the total size of its items."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import jax

_DEFAULT_CAPACITY = 2**29  # In bytes.


def array_bytes(item: object) -> int:
    """The total size of the arrays in a pytree."""
    return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(item))


class LRUCache:
    """A thread-safe cache that evicts the least recently used items, and is pickled empty.

    Parameters
    ----------
    size_of
        Gives an item's size, in the unit of `capacity`.
    capacity
        The limit on the total size. The newest item is kept even if it exceeds the limit.
    """

    def __init__(
        self, size_of: Callable[[Any], int] = array_bytes, capacity: int = _DEFAULT_CAPACITY
    ) -> None:
        self._size_of, self._capacity, self._used = size_of, capacity, 0
        self._items: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self._size_of, self._capacity)

    def get[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """The item stored under `key`. If there is none, `make()` is stored and returned."""
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
                return self._items[key][0]
        item = make()
        size = self._size_of(item)
        with self._lock:
            if key not in self._items:
                self._items[key] = item, size
                self._used += size
            while self._used > self._capacity and len(self._items) > 1:
                _, (_, evicted_size) = self._items.popitem(last=False)
                self._used -= evicted_size
        return item
