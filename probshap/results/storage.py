"""A result as one netCDF file.

Any netCDF reader can use the groups of its tree. The group `probshap` holds a JSON record of the
exact labels, the settings, and each array's dimensions and checksum. A sensitivity analysis has the
groups of each case under `case_0`, `case_1` and so on.
"""

import dataclasses
import json
import os
import pkgutil
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probshap.common.files import replacing
from probshap.common.types import JSONObject
from probshap.engine import outcome
from probshap.results import datatree, fitted_models, json_encoding, tables
from probshap.results.base import Result
from probshap.results.explanation import Explanation
from probshap.results.netcdf import Check, write_netcdf
from probshap.results.sensitivity import Sensitivity

if TYPE_CHECKING:
    import h5netcdf
    import h5py

FORMAT = 2

# By name, since their modules build on this package and may not have been imported yet.
_CLASSES = {
    "Counterfactual": "probshap.results.counterfactual:Counterfactual",
    "SequenceExplanation": "probshap.sequences.explanation:SequenceExplanation",
}
_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def save(result: Result | Sensitivity, path: str | os.PathLike[str]) -> None:
    with replacing(path) as draft:
        write_netcdf(draft, partial(_fill, result))


def load(path: str | os.PathLike[str], *, mechanisms: Mapping[Any, Any] | None = None) -> Any:
    """Read the result or the feature model that `save` wrote. Nothing is unpickled.

    Draws of over 256 MiB stay on disk, as a read-only memory map of the file. A model that was
    fitted with `mechanisms` needs the same functions again.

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
                return _read(file, version)
            model_version = int(np.ravel(file.attrs.get(fitted_models.MARK, 0))[0])
            readable = 0 < model_version <= fitted_models.FORMAT
            model = fitted_models.read_record(file) if readable else None
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} is damaged ({error}). Copy or save it again.") from error
    if model is not None:
        return fitted_models.restore(model, mechanisms)
    for found, known in ((version, FORMAT), (model_version, fitted_models.FORMAT)):
        if found > known:
            raise ValueError(
                f"{name} has format {found}, and this probshap reads up to {known}. Upgrade it."
            )
    raise ValueError(f"{name} is not a result that `save` wrote: it has no format version.")


def _fill(result: Result | Sensitivity, file: "h5netcdf.File", check: Check) -> None:
    if isinstance(result, Sensitivity):
        record = {"labels": json_encoding.encode(list(result.results)), "cases": []}
        for k, case in enumerate(result.results.values()):
            record["cases"].append(_write_result(file.create_group(f"case_{k}"), check, case))
        file.attrs["cases"] = json.dumps(list(result.results), default=str)
    else:
        record = _write_result(file, check, result)
    text = json.dumps(record).encode()
    group = file.create_group("probshap")
    group.dimensions["byte"] = len(text)
    group.create_variable("record", ("byte",), data=np.frombuffer(text, np.uint8))
    group.attrs["checksum"] = np.uint32(zlib.crc32(text))
    file.attrs["probshap_format"] = np.int32(FORMAT)


def _write_result(parent: "h5netcdf.Group", check: Check, result: Result) -> JSONObject:
    """Write a result's tree, and return its record."""
    fields = json_encoding.encode({name: getattr(result, name) for name in _recorded(type(result))})
    record = {"class": type(result).__name__, "fields": fields, "dims": {}, "checksums": {}}
    for path, (dims, array) in datatree.variables(result.tree).items():
        group_name, name = path.split("/")
        group = parent[group_name] if group_name in parent else parent.create_group(group_name)
        drawn = group_name == "posterior"
        stored_dims, shape = (("chain", *dims), (1, *array.shape)) if drawn else (dims, array.shape)
        for dim, labels in datatree.coordinates(result, stored_dims, shape):
            if dim not in group.dimensions:
                _write_labels(group, dim, labels)
        variable = group.create_variable(name, stored_dims, array.dtype.newbyteorder("<"))
        if drawn:
            for rows, block in tables.blocks(array):
                variable[0, :, rows] = block
                check()
        else:
            variable[...] = array
            check()
        record["dims"][path], record["checksums"][path] = dims, _checksum(array, drawn)
    parent.attrs["settings"] = json.dumps(result.settings, default=str, skipkeys=True)
    parent.attrs["versions"] = json.dumps(result.versions)
    return record


def _write_labels(group: "h5netcdf.Group", dim: str, index: pd.Index) -> None:
    """Labels as netCDF can hold them: numbers, times, or else text."""
    import h5py

    attrs = {}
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


def _read(file: "h5py.File", version: int) -> Result | Sensitivity:
    text = file["probshap/record"][:].tobytes()
    if zlib.crc32(text) != file["probshap"].attrs["checksum"]:
        raise ValueError("its labels and settings fail their checksum")
    record = json.loads(text)
    if "cases" not in record:
        return _read_result(file, record, version)
    cases = [_read_result(file[f"case_{k}"], c, version) for k, c in enumerate(record["cases"])]
    return Sensitivity(dict(zip(json_encoding.decode(record["labels"]), cases, strict=True)))


def _read_result(parent: "h5py.Group", record: JSONObject, version: int) -> Any:
    arrays = {path: _read_array(parent, path, crc) for path, crc in record["checksums"].items()}
    fields = json_encoding.decode(record["fields"])
    if version == 1:
        variables = _format_1_variables(arrays, fields)
    else:
        variables = {path: (tuple(record["dims"][path]), array) for path, array in arrays.items()}
    path = _CLASSES.get(record.get("class", ""))
    kind = Explanation if path is None else pkgutil.resolve_name(path)
    return kind(
        tree=datatree.make_tree(variables), **{name: fields[name] for name in _recorded(kind)}
    )


def _recorded(kind: type[Result]) -> list[str]:
    """The fields of a result that are in its JSON record."""
    return [field.name for field in dataclasses.fields(kind) if field.name != "tree"]


def _format_1_variables(
    arrays: dict[str, np.ndarray], fields: dict[str, Any]
) -> datatree.Variables:
    """Format 1 recorded no dimensions, and kept four of the arrays in its record."""
    variables: datatree.Variables = {}
    for part in ("", "direct", "indirect"):
        named = {field: arrays.get(datatree.place(field, part)) for field in datatree.LAYOUT}
        variables |= datatree.lay_out(named, part)
    recorded = {name: fields[name] for name in ("coalitions", "row_msev", "diagnostics")}
    return variables | datatree.lay_out(recorded | {"extrapolation": fields["find_extrapolation"]})


def _read_array(parent: "h5py.Group", path: str, expected: int) -> np.ndarray:
    stored, drawn = parent[path], path.startswith("posterior/")
    if drawn and stored.nbytes > outcome.DRAWS_IN_MEMORY and (start := stored.id.get_offset()):
        array: np.ndarray = np.memmap(parent.file.filename, stored.dtype, "r", start, stored.shape)
    else:
        array = stored[:]
    array = array[0] if drawn else array
    if _checksum(array, drawn) != expected:
        raise ValueError(f"{path!r} fails its checksum")
    return array
