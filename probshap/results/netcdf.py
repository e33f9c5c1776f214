"""Write a netCDF file so that a full disk or Ctrl-C is an ordinary error.

Once a write has failed, HDF5 cannot close its file and later crashes the process. So it writes to
a wrapper that defers errors, and runs in a thread, which Ctrl-C does not reach.
"""

import io
from collections.abc import Buffer, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import h5netcdf

type Check = Callable[[], None]


def write_netcdf(path: Path, fill: Callable[["h5netcdf.File", Check], None]) -> None:
    """Call `fill(file, check)`. It should often call `check`, which raises if it must stop."""
    import h5netcdf

    target = _DeferringFile(path)

    def work() -> None:
        with target, h5netcdf.File(target, "w") as file:
            fill(file, target.check)
        target.check()

    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(work).result()
        except KeyboardInterrupt as interruption:
            target.error = interruption
            raise


class _DeferringFile(io.FileIO):
    """A file that keeps later writes in memory after an `error`, since HDF5 may read them back."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "r+")
        self.error: BaseException | None = None
        self.unwritten: list[tuple[int, bytes]] = []

    def check(self) -> None:
        if self.error:
            raise self.error

    def write(self, data: Any) -> int:
        left = memoryview(data)
        try:
            while left and not self.error:
                left = left[super().write(left) :]
        except OSError as error:
            self.error = error
        if left:
            self.unwritten.append((self.tell(), bytes(left)))
        return len(data)

    def readinto(self, buffer: Buffer) -> int:
        start, view = self.tell(), memoryview(buffer)
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        for place, data in self.unwritten:
            low, high = max(place, start), min(place + len(data), start + len(view))
            if low < high:
                view[low - start : high - start] = data[low - place : high - place]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return 0
