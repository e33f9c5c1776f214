"""Keep finished batches on disk, so that a rerun resumes. Files hold arrays, and no pickles."""

import json
import os
from pathlib import Path
from typing import BinaryIO
from zipfile import ZipFile

import numpy as np

from probshap.common.checks import warn_of
from probshap.common.files import replacing
from probshap.engine.accumulated import AccumulatedValues
from probshap.engine.estimate import Arrays
from probshap.engine.job import Accumulated

FORMAT = 4
SETTINGS = "explainer settings"
"""The entry of an identity that holds a JSON object."""
# No batch can be used without the job's identity, so it is written twice.
_IDENTITIES = ("probshap-checkpoint", "probshap-checkpoint-copy")
# These settings are recorded only when they are used, and they change what a batch holds.
_FURTHER_QUANTITIES = frozenset({"interactions", "mediators"})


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

    def write_accumulated(self, name: str, accumulated: Accumulated) -> None:
        arrays = {
            f"{case}:{i}:{k}:{field}": array
            for (case, i, k), values in accumulated.items()
            for field, array in values.to_arrays().items()
        }
        self.write(name, arrays)

    def read_accumulated(self, name: str) -> Accumulated:
        found: dict[tuple[int, int, int], Arrays] = {}
        for key, array in (self.read(name) or {}).items():
            case, i, k, field = key.split(":", 3)
            found.setdefault((int(case), int(i), int(k)), {})[field] = array
        return {place: AccumulatedValues.from_arrays(arrays) for place, arrays in found.items()}

    def claim(self, identity: Arrays) -> None:
        """Start a checkpoint, or check that the one in the folder is of this same job.

        A checkpoint of an earlier format is resumed if everything that it recorded is unchanged.
        That includes the base value, and thereby the random numbers. Otherwise it is left as it
        is, and the work is done in a subfolder.
        """
        where = f"`checkpoint` {str(self.folder)!r}"
        if self.folder.is_file():
            raise ValueError(f"{where} is a file; a checkpoint is a folder.")
        self.folder.mkdir(parents=True, exist_ok=True)
        copies = {name: self.read(name) for name in _IDENTITIES}
        saved = next(filter(None, copies.values()), None)
        if saved is None and any(path.suffix != ".part" for path in self.folder.iterdir()):
            raise ValueError(
                f"{where} holds other files, or a damaged checkpoint; name a new folder."
            )
        stamped = {"format": np.array(FORMAT)} | identity
        if saved and saved.get("format", FORMAT) < FORMAT:
            if not all(_still_holds(name, identity, saved) for name in saved if name != "format"):
                self.folder /= f"format-{FORMAT}"
                warn_of([f"{where} holds an earlier release's numbers, so its rows are redone."])
                return self.claim(identity)
        elif saved:
            for name, array in stamped.items():
                if not _alike(array, saved.get(name)):
                    raise ValueError(
                        f"{where} was made with other {name}. Repeat that call exactly to carry "
                        "on, or name a new folder."
                    )
        for name, copy in copies.items():
            if not copy:
                self.write(name, saved or stamped)

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.npz"


def _is_whole(file: BinaryIO, archive: ZipFile) -> bool:
    """Reading alone misses damage that shortens an array's shape, or the list of arrays."""
    file.seek(-12, os.SEEK_END)  # Where a zip file states its number of members.
    return int.from_bytes(file.read(2), "little") == len(archive.filelist) and not archive.testzip()


def _still_holds(name: str, identity: Arrays, saved: Arrays) -> bool:
    """Later releases may record more settings."""
    if name == SETTINGS and name in identity:
        old, new = json.loads(saved[name].item()), json.loads(identity[name].item())
        return old.items() <= new.items() and _FURTHER_QUANTITIES.isdisjoint(new.keys() - old)
    return name in identity and _alike(identity[name], saved[name])


def _alike(ours: np.ndarray, saved: np.ndarray | None) -> bool:
    if saved is None or saved.shape != ours.shape:
        return False
    if ours.dtype.kind != "f":
        return bool((saved == ours).all())
    return np.allclose(saved, ours, rtol=0, atol=1e-9 * np.abs(ours).max(initial=0))
