"""An explanation as one netCDF file.

The groups `posterior` and `estimate` are for any reader. The group `probshap` holds a JSON record
of all else, with the exact labels and a checksum of each array.
"""

import json
import os
import zlib
from collections.abc import Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probshap.common.files import replacing
from probshap.engine import outcome
from probshap.results import records, tables
from probshap.results.explanation import Explanation
from probshap.results.netcdf import Check, write_netcdf
from probshap.results.selecting import parts
from probshap.results.tree import LAYOUT, place, variables

if TYPE_CHECKING:
    import h5netcdf
    import h5py

FORMAT = 1

_SHARED = ("table", "players", "outputs", "versions")
_OWN = ("settings", "coalitions", "row_msev", "diagnostics")
_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def save(result: Explanation, path: str | os.PathLike[str]) -> None:
    with replacing(path) as draft:
        fields = {name: getattr(result, name) for name in _SHARED + _OWN}
        fields["find_extrapolation"] = result.extrapolation
        settings = {name: part.settings for name, part in parts(result).items()}
        record = {"fields": records.encode(fields), "parts": records.encode(settings)}
        record["class"] = type(result).__name__
        write_netcdf(draft, partial(_fill, result, record))


def load(path: str | os.PathLike[str]) -> Explanation:
    """Read what `Explanation.save` wrote. Nothing in the file is run or unpickled.

    Draws of over 256 MiB stay on disk, as a read-only memory map of the file.

    Raises
    ------
    ValueError
        If the file is not a saved result, is damaged, or has a newer format.

    Examples
    --------
    >>> import tempfile, probshap as ps
    >>> X = [[0.0], [2.0]]
    >>> result = ps.Explainer(lambda X: X[:, 0], X, kind="marginal")(X, posterior=False)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result.save(f"{folder}/result.nc")
    ...     ps.load(f"{folder}/result.nc").values.tolist()
    [[-1.0], [1.0]]
    """
    import h5py

    name = repr(os.fspath(path))
    Path(path).open("rb").close()  # A missing or forbidden file is not a damaged one.
    if not h5py.is_hdf5(path):
        raise ValueError(f"{name} is not a result that `save` wrote: it is not a netCDF-4 file.")
    try:
        with h5py.File(path, "r") as file:
            version = int(np.ravel(file.attrs.get("probshap_format", 0))[0])
            if 0 < version <= FORMAT:
                return _read(file)
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} is damaged ({error}). Copy or save it again.") from error
    if version > FORMAT:
        raise ValueError(
            f"{name} has format {version}, and this probshap reads up to {FORMAT}. Upgrade it."
        )
    raise ValueError(f"{name} is not a result that `save` wrote: it has no format version.")


def _fill(result: Explanation, record: dict[str, Any], file: "h5netcdf.File", check: Check) -> None:
    checksums = {each[0]: _write(file, check, result, *each) for each in variables(result)}
    text = json.dumps(record | {"checksums": checksums}).encode()
    group = file.create_group("probshap")
    group.dimensions["byte"] = len(text)
    group.create_variable("record", ("byte",), data=np.frombuffer(text, np.uint8))
    group.attrs["checksum"] = np.uint32(zlib.crc32(text))
    file.attrs["probshap_format"] = np.int32(FORMAT)
    file.attrs["settings"] = json.dumps(result.settings, default=str, skipkeys=True)
    file.attrs["versions"] = json.dumps(result.versions)


def _write(
    file: "h5netcdf.File",
    check: Check,
    result: Explanation,
    path: str,
    array: np.ndarray,
    dims: tuple[str, ...],
) -> int:
    """Write an array a block of rows at a time, and return its checksum."""
    home, name = path.split("/")
    group = file[home] if home in file else file.create_group(home)
    dims += ("output",) * (len(result.outputs) > 1)
    drawn = dims[0] == "draw"
    if drawn:
        dims = ("chain", *dims)
    labels = {"row": result.table.index, "feature": result.feature_names, "output": result.outputs}
    for dim, size in zip(dims, (1,) * drawn + array.shape, strict=True):
        if dim not in group.dimensions:
            _write_labels(group, dim, labels.get(dim, pd.RangeIndex(size)))
    variable = group.create_variable(name, dims, "<f8")
    if drawn:
        for rows, block in tables.blocks(array):
            variable[0, :, rows] = block
            check()
    else:
        variable[...] = array
        check()
    return _checksum(array, drawn)


def _write_labels(group: "h5netcdf.Group", dim: str, labels: Sequence[Hashable] | pd.Index) -> None:
    """Labels as netCDF can hold them: numbers, times, or else text."""
    import h5py

    index, attrs = tables.flat_index(labels, dim), {}
    kind = index.dtype.kind if isinstance(index.dtype, np.dtype) else "O"
    # xarray decodes only the times that fit in nanoseconds.
    if kind == "M" and pd.Timestamp.min < index.min() <= index.max() < pd.Timestamp.max:
        data, attrs = index.asi8, {"units": f"{_TIME_UNITS[index.unit]} since 1970-01-01"}
    elif kind in "iuf":
        data = index.to_numpy()
    else:
        texts = [str(label).replace("\0", "").encode(errors="replace") for label in index.tolist()]
        data = np.array(texts, dtype=h5py.string_dtype())
    group.dimensions[dim] = len(data)
    group.create_variable(dim, (dim,), data.dtype, data=data).attrs.update(attrs)


def _checksum(array: np.ndarray, drawn: bool) -> int:
    """The CRC-32 of the numbers row by row, so that it is the same for blocks of any size."""
    checksum = 0
    for _, block in tables.blocks(array if drawn else array[None]):
        checksum = zlib.crc32(np.ascontiguousarray(block.swapaxes(0, 1), "<f8").data, checksum)
    return checksum


def _read(file: "h5py.File") -> Explanation:
    text = file["probshap/record"][:].tobytes()
    if zlib.crc32(text) != file["probshap"].attrs["checksum"]:
        raise ValueError("its labels and settings fail their checksum")
    record = json.loads(text)
    arrays = {path: _read_array(file, path, own) for path, own in record["checksums"].items()}

    def numbers(part: str) -> dict[str, Any]:
        return {field: arrays.get(place(field, part)) for field in LAYOUT}

    known = {own.__name__: own for own in Explanation.__subclasses__()}
    make = known.get(record.get("class"), Explanation)
    fields = records.decode(record["fields"]) | numbers("")
    for part, settings in records.decode(record["parts"]).items():
        own = {name: fields[name] for name in _SHARED} | numbers(part)
        if (base := fields["base_draw_array"]) is not None:
            own["base_draw_array"] = base if part == "direct" else np.broadcast_to(0.0, base.shape)
        fields[part] = make(**own, settings=settings)
    return make(**fields)


def _read_array(file: "h5py.File", path: str, expected: int) -> np.ndarray:
    stored, drawn = file[path], path.startswith("posterior/")
    if drawn and stored.nbytes > outcome.DRAWS_IN_MEMORY and (start := stored.id.get_offset()):
        array: np.ndarray = np.memmap(file.filename, stored.dtype, "r", start, stored.shape)
    else:
        array = stored[:]
    array = array[0] if drawn else array
    if _checksum(array, drawn) != expected:
        raise ValueError(f"{path!r} fails its checksum")
    return array
