"""A fitted feature model as a netCDF file: its training table, its family and its seed.

A fit follows from these alone, so loading gives back the same model.
"""

import io
import json
import os
import warnings
import zlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from probshap.common.checks import ReliabilityWarning, listing
from probshap.common.files import replacing
from probshap.common.types import JSONObject
from probshap.families import FeatureModel, Step
from probshap.families.fitting import FAMILIES, family_class, fit_training
from probshap.results import json_encoding
from probshap.results.netcdf import Check, write_netcdf
from probshap.tables import Column, Schema, Training
from probshap.tables.containers import Container, as_frame, is_polars

if TYPE_CHECKING:
    import h5netcdf
    import h5py

FORMAT = 1
MARK = "probshap_model_format"

_TRAINING_FIELDS = ("matrix", "weights", "clusters", "cluster_level", "alike")


def save_model(features: FeatureModel, path: str | os.PathLike[str]) -> None:
    training, (family, seed) = features.training, features.fitted_by or (None, 0)
    names = [name for name in FAMILIES if FAMILIES[name] == type(family).__name__]
    if training is None or not is_dataclass(family) or not names:
        raise ValueError("Only a model that `fit` made with a built-in family can be saved.")
    options = {field.name: getattr(family, field.name) for field in fields(family)}
    if options.get("regressor") is not None:
        raise ValueError(
            "A file cannot hold the `regressor` of this model. Fit it again from the table."
        )
    record = {
        "family": names[0],
        "stated": list(options.pop("mechanisms", ())),
        "options": options,
        "seed": seed,
        "table": _encode_table(training),
        "training": {name: getattr(training, name) for name in _TRAINING_FIELDS},
        "steps": [[s.columns, s.parents, s.confounded] for s in getattr(features, "steps", ())],
    }
    text = zlib.compress(json.dumps(json_encoding.encode(record)).encode(), 1)

    def fill(file: "h5netcdf.File", check: Check) -> None:
        file.dimensions["byte"] = len(text)
        file.create_variable("record", ("byte",), data=np.frombuffer(text, np.uint8))
        file.attrs[MARK] = np.int32(FORMAT)

    with replacing(path) as draft:
        write_netcdf(draft, fill)


def read_record(file: "h5py.File") -> JSONObject:
    """The record of a model in an open HDF5 file."""
    try:
        return json_encoding.decode(json.loads(zlib.decompress(file["record"][:].tobytes())))
    except zlib.error as error:
        raise ValueError("its contents fail their checksum") from error


def restore(record: JSONObject, mechanisms: Mapping[Any, Any] | None) -> FeatureModel:
    if set(record["stated"]) != set(mechanisms or ()):
        stated = listing(record["stated"]) or "no column"
        raise ValueError(
            f"The model was fitted with `mechanisms` for {stated}. A file cannot hold functions, "
            "so pass the same ones as `ps.load(path, mechanisms=...)`."
        )
    options = record["options"] | ({"mechanisms": mechanisms} if mechanisms else {})
    training = Training(_decode_schema(record["table"]), **record["training"])
    with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):
        features = fit_training(training, family_class(record["family"])(**options), record["seed"])
    return features.along([Step(*step) for step in record["steps"]])


def _encode_table(training: Training) -> JSONObject:
    """The table as the user had it, from which the columns' types are read again."""
    schema = training.schema
    container, frame = schema.container, schema.frame(training.matrix.T)
    table: JSONObject = {"kind": container.kind, "frame": frame}
    table["levels"] = [list(column.levels) for column in schema.columns]
    if container.kind == "polars":
        decoded = schema.decode(training.matrix.T)
        assert is_polars(decoded)
        table["polars"] = decoded.write_ipc(None).getvalue()
    if container.kind == "sparse":
        table["matrix"] = container.sparse_type is sparse.csr_matrix
    return table


def _decode_schema(table: JSONObject) -> Schema:
    frame, container = table["frame"], Container(table["kind"])
    if table["kind"] == "polars":
        import polars

        original = polars.read_ipc(io.BytesIO(table["polars"]))
        frame, container = as_frame(original, "X"), Container.of(original)
    if table["kind"] == "sparse":
        container = replace(
            container, sparse_type=sparse.csr_matrix if table["matrix"] else sparse.csr_array
        )
    schema = Schema.of((Column.describe(name, cells) for name, cells in frame.items()), container)
    # Rows without weight were dropped, and may have held levels of their own.
    each = zip(schema.columns, table["levels"], strict=True)
    return replace(schema, columns=tuple(replace(c, levels=tuple(levels)) for c, levels in each))
