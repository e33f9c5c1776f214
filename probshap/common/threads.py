"""Keep BLAS to one thread during many small matrix products.

NumPy and SciPy each bring a pool of BLAS threads, which spin while they wait. Work that alternates
between the two is then several times slower than on one thread.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

_LOCK = threading.Lock()
_LIMITS = ExitStack()
_users = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit holds for the process, so the last thread to leave restores the earlier setting."""
    global _users
    with _LOCK:
        if not _users:
            _LIMITS.enter_context(threadpool_limits(1, "blas"))
        _users += 1
    try:
        yield
    finally:
        with _LOCK:
            _users -= 1
            if not _users:
                _LIMITS.close()
