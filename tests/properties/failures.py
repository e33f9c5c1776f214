"""Ways to make things go wrong."""

from contextlib import contextmanager

import pytest


@contextmanager
def full_disk(room):
    """No file of this process can grow past `room` bytes, and the block must fail for it."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="File too large"):  # noqa: PT012
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
