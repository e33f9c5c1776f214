"""Keep what was dear to make, within a budget."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import jax

_ROOM = 2**29


def array_bytes(item: Any) -> int:
    return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(item))


class Memo:
    """Forgets the least recently used items first, and all of them when it is pickled."""

    def __init__(self, size: Callable[[Any], int] = array_bytes, room: int = _ROOM) -> None:
        self._size, self._room, self._used = size, room, 0
        self._items: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._size, self._room)

    def get[T](self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
                return self._items[key][0]
        item = make()
        size = self._size(item)
        with self._lock:
            if key not in self._items:
                self._items[key] = item, size
                self._used += size
            while self._used > self._room and len(self._items) > 1:
                self._used -= self._items.popitem(last=False)[1][1]
        return item
