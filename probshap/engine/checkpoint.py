"""Finished batches on disk, so that a rerun carries on. Arrays only: nothing is pickled."""

import os
from pathlib import Path
from typing import BinaryIO
from zipfile import ZipFile

import numpy as np

from probshap.common.checks import warn_of
from probshap.common.files import replacing
from probshap.engine.job import Arrays
from probshap.engine.ledger import Ledger

FORMAT = 2
# Format 1 has the same files, but some feature models drew other samples then. These entries of
# the identity do not depend on samples.
_OF_THE_CALL = {"settings", "rows", "predictions", "sequences"}
# Without its identity a folder's work is worthless, so that is kept twice.
_IDENTITIES = ("probshap-checkpoint", "probshap-checkpoint-copy")


class Store:
    """A folder of named sets of arrays."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)

    def write(self, name: str, arrays: Arrays) -> None:
        with replacing(self._path(name)) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)

    def read(self, name: str) -> Arrays | None:
        """None if the file is absent or damaged: either way, its work is done again."""
        try:
            with self._path(name).open("rb") as file, np.load(file) as arrays:
                return dict(arrays) if _is_whole(file, arrays.zip) else None
        except Exception:  # Damage shows as any of a dozen errors, depending on the byte.
            return None

    def remove(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def write_ledgers(self, name: str, ledgers: dict[int, Ledger]) -> None:
        each = ((i, ledger.to_arrays()) for i, ledger in ledgers.items())
        self.write(name, {f"{i}:{key}": a for i, arrays in each for key, a in arrays.items()})

    def read_ledgers(self, name: str) -> dict[int, Ledger]:
        cases: dict[int, Arrays] = {}
        for key, array in (self.read(name) or {}).items():
            i, field = key.split(":", 1)
            cases.setdefault(int(i), {})[field] = array
        return {i: Ledger.from_arrays(arrays) for i, arrays in cases.items()}

    def claim(self, identity: Arrays) -> None:
        """Start a checkpoint, or check that the one in the folder is of this same job."""
        where = f"`checkpoint` {str(self.folder)!r}"
        if self.folder.is_file():
            raise ValueError(f"{where} is a file; a checkpoint is a folder.")
        self.folder.mkdir(parents=True, exist_ok=True)
        identity = {"format": np.array(FORMAT)} | identity
        copies = {name: self.read(name) for name in _IDENTITIES}
        saved = next(filter(None, copies.values()), None)
        if saved is None and any(path.suffix != ".part" for path in self.folder.iterdir()):
            raise ValueError(
                f"{where} holds other files, or a damaged checkpoint; name a new folder."
            )
        changed = [n for n, a in identity.items() if saved and not _alike(a, saved.get(n))]
        if saved and saved.get("format") == 1:
            changed.remove("format")
            if changed and _OF_THE_CALL.isdisjoint(changed):
                self.folder /= f"format-{FORMAT}"
                warn_of([f"{where} holds other samples, of release 0.1, so its rows are redone."])
                return self.claim(identity)
        if changed:
            raise ValueError(
                f"{where} was made with other {changed[0]}. Repeat that call exactly to carry "
                "on, or name a new folder."
            )
        for name, copy in copies.items():
            if not copy:
                self.write(name, saved or identity)

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.npz"


def _is_whole(file: BinaryIO, archive: ZipFile) -> bool:
    """Reading alone misses damage that shortens an array's shape, or the list of arrays."""
    file.seek(-12, os.SEEK_END)  # Where a zip file states its number of members.
    return int.from_bytes(file.read(2), "little") == len(archive.filelist) and not archive.testzip()


def _alike(ours: np.ndarray, saved: np.ndarray | None) -> bool:
    if saved is None or saved.shape != ours.shape:
        return False
    if ours.dtype.kind != "f":
        return bool((saved == ours).all())
    return np.allclose(saved, ours, rtol=0, atol=1e-9 * np.abs(ours).max(initial=0))
