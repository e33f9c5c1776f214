"""What a fitted model recorded of its training table, and the table that it therefore gets."""

import json
from collections.abc import Hashable
from dataclasses import replace
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd

from probshap.common.types import JSONObject, Model
from probshap.predictors.calls import BOOSTERS, Call, CallRequest, library_of
from probshap.predictors.consistency import prefer
from probshap.predictors.inputs import Inputs, generated, require_numbers
from probshap.predictors.libraries.wrappers import final_estimator, receivers
from probshap.tables import Column, Schema

type Categories = dict[int, list[Hashable] | None]


def with_inputs(call: Call, model: Model, request: CallRequest) -> Call:
    """`call`, on the columns that `model` was fitted with, and on an array if that is the same."""
    schema, library = request.schema, library_of(model)
    names, holder = _names(model), model
    if library not in BOOSTERS:
        inner = ((_names(each), each) for each in receivers(model))
        names, holder = next(
            ((known, each) for known, each in inner if known and not generated(known)),
            (names, model),
        )
    count = len(names) if names else _count(model)
    if count is None:
        return replace(call, inputs=Inputs.whole(schema))
    may_omit = library not in BOOSTERS and final_estimator(model) is not model
    inputs = request.match(names, count, may_omit and library_of(holder) not in BOOSTERS)
    if library in BOOSTERS and (library != "xgboost" or schema.container.kind != "polars"):
        inputs = replace(inputs, container="pandas")
    if len(inputs.columns) == count:
        inputs = _with_recorded_types(inputs, model, names, schema)
    call = replace(call, inputs=inputs)
    container = _array_form(model, names, inputs, schema)
    if container is None:
        return call
    return prefer(replace(call, inputs=replace(inputs, container=container)), call, request)


def booster_of(model: Model) -> Model:
    """The library's own object behind XGBoost's or LightGBM's scikit-learn interface."""
    if not hasattr(model, "fit"):
        return model
    return model.get_booster() if library_of(model) == "xgboost" else model.booster_


def xgboost_levels(document: JSONObject) -> dict[int, list[Hashable]]:
    """Take each categorical input's levels out of a booster's JSON document."""

    def levels(entry: JSONObject) -> list[Hashable]:
        if "offsets" not in entry:
            return list(entry["values"])
        text, offsets = np.array(entry["values"]).astype(np.uint8).tobytes(), entry["offsets"]
        return [text[a:b].decode() for a, b in pairwise(offsets)]

    trees = document["learner"]["gradient_booster"]
    coding = trees.get("gbtree", trees)["model"].pop("cats", {}).get("enc", [])
    return {j: found for j, entry in enumerate(coding) if (found := levels(entry))}


def _names(model: Model) -> list[str] | None:
    library = library_of(model)
    if library == "xgboost":
        names = booster_of(model).feature_names
    elif library == "lightgbm":
        names = booster_of(model).feature_name()
    elif library == "catboost":
        names = model.feature_names_
    else:
        names = getattr(model, "feature_names_in_", None)
    return None if names is None else list(names)


def _count(model: Model) -> int | None:
    """How many columns a model without names takes, if that is a library's own record."""
    if library_of(model) == "xgboost":
        return booster_of(model).num_features()
    first = model.steps[0][1] if hasattr(model, "steps") else model
    if type(first).__module__.startswith(("sklearn", "sksurv")):
        return getattr(model, "n_features_in_", None) or None
    return None


def _array_form(
    model: Model, names: list[str] | None, inputs: Inputs, schema: Schema
) -> Literal["numbers", "array"] | None:
    """The kind of array that the model may take faster than a table, or without a warning."""
    if schema.container.kind == "sparse" or inputs.casts:
        return None
    if library_of(model) == "xgboost":
        columns = [schema.columns[j] for j in inputs.columns]
        plain = all(column.kind in ("continuous", "integer") for column in columns)
        return "numbers" if plain and "c" not in (booster_of(model).feature_types or ()) else None
    return "array" if not names and any(isinstance(name, str) for name in inputs.names) else None


def _with_recorded_types(
    inputs: Inputs, model: Model, names: list[str] | None, schema: Schema
) -> Inputs:
    """Boosters read a category as its code, so each column must have the type it was fitted as."""
    boosters = (each for each in receivers(model) if library_of(each) in BOOSTERS)
    alike = (
        each
        for each in boosters
        if each is final_estimator(model) or (names and _spelt(_names(each)) == _spelt(names))
    )
    booster = next(alike, None) if schema.container.named else None
    if booster is None:
        return inputs
    columns = [schema.columns[j] for j in inputs.columns]
    categories = _categories(booster, columns)
    if categories is None:
        return inputs
    casts: list[tuple[int, tuple[Hashable, ...] | None]] = []
    for place, column in enumerate(columns):
        levels = categories.get(place)
        if _is_category(column) and place not in categories:
            fitted = f"`model` was fitted with numbers in {column.name!r}, and"
            require_numbers(schema, [inputs.columns[place]], fitted)
            casts.append((place, None))
        elif levels and not _is_category(column) and not _holds_codes(column, levels):
            casts.append((place, tuple(levels)))
    return replace(inputs, container="pandas", casts=tuple(casts)) if casts else inputs


def _categories(model: Model, columns: list[Column]) -> Categories | None:
    """The inputs that were fitted as categories, with their levels where these are needed.

    None if the model does not say which they are.
    """
    library = library_of(model)
    if library == "catboost":
        return dict.fromkeys(model.get_cat_feature_indices() + model.get_text_feature_indices())
    booster = booster_of(model)
    if library == "xgboost":
        marked = [j for j, kind in enumerate(booster.feature_types or ()) if kind == "c"]
        if all(_is_category(columns[j]) for j in marked):
            return dict.fromkeys(marked)
        return dict.fromkeys(marked) | xgboost_levels(json.loads(booster.save_raw("json")))
    # LightGBM lists the levels of its pandas categories in order, without their columns.
    levels = booster.pandas_categorical or []
    given = [j for j, column in enumerate(columns) if _is_category(column)]
    if len(given) == len(levels) and all(
        set(known) & set(columns[j].levels) for j, known in zip(given, levels, strict=True)
    ):
        return dict.fromkeys(given)
    marked = booster.params.get("categorical_feature") or booster.params.get("categorical_column")
    marked = sorted(j for j in marked or () if isinstance(j, int)) if levels else []
    return dict(zip(marked, levels, strict=True)) if len(marked) == len(levels) else None


def _is_category(column: Column) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def _holds_codes(column: Column, levels: list[Hashable]) -> bool:
    """Whether a numeric column holds the codes of text levels, which the model can read."""
    return not column.has_levels and any(isinstance(level, str) for level in levels)


def _spelt(names: list[str] | None) -> list[str]:
    return [str(name).replace(" ", "_") for name in names or ()]
