"""Read from a model which columns it needs, and their types."""

import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.cli.column_types import Requirement, holds_numbers
from probshap.common.types import Model
from probshap.predictors.calls import extends, library_of
from probshap.predictors.inputs import generated
from probshap.predictors.libraries.recorded_columns import booster_of, xgboost_levels
from probshap.predictors.libraries.wrappers import is_pipeline, receivers

if TYPE_CHECKING:
    import xgboost


@dataclass(frozen=True)
class Signature:
    """What a model records about its inputs.

    Attributes
    ----------
    names, count
        The inputs' names and their number, as far as they are known.
    requirements
        The known types of inputs, by position.
    unassigned_levels
        For LightGBM, the levels of the categorical inputs, in order but without their positions.
    ranges, marked
        For LightGBM, the range of each input in training, and the inputs that it treats as
        categorical.
    """

    names: list[str] | None = None
    count: int | None = None
    requirements: dict[int, Requirement] = field(default_factory=dict)
    library: str | None = None
    unassigned_levels: list[list[Hashable]] = field(default_factory=list)
    ranges: dict[int, tuple[float, float]] = field(default_factory=dict)
    marked: frozenset[int] = frozenset()

    @property
    def words(self) -> list[str]:
        """All the names and levels."""
        levels = [
            *(requirement.levels or () for requirement in self.requirements.values()),
            *self.unassigned_levels,
        ]
        return [
            *(self.names or ()),
            *(str(level) for input_levels in levels for level in input_levels),
        ]


def signature(model: Model) -> Signature:
    owner = getattr(model, "__self__", None)
    model = owner if library_of(owner) else model
    library = library_of(model)
    names = getattr(model, "feature_names_" if library == "catboost" else "feature_names_in_", None)
    count = getattr(model, "n_features_in_", None) if names is None else len(names)
    names = None if names is None else _real_names(list(names))
    for inner in receivers(model):
        if read := _BOOSTER_SIGNATURES.get(library_of(inner)):
            found = read(booster_of(inner))
            if count in (None, found.count):
                return replace(found, names=found.names or names)
    requirements: dict[int, Requirement] = {}
    for j, levels in _encoder_levels(model, np.arange(count)) if count else ():
        numbers = holds_numbers(pd.Series(levels))
        requirements.setdefault(
            j, Requirement("number") if numbers else Requirement("text", tuple(levels))
        )
    return Signature(names, count, requirements, library)


def _real_names(names: Sequence[str] | None) -> list[str] | None:
    return None if names is None or generated(names) else list(names)


def _xgboost_signature(booster: "xgboost.Booster") -> Signature:
    count, kinds = booster.num_features(), booster.feature_types or ()
    levels = xgboost_levels(json.loads(booster.save_raw("json"))) if "c" in kinds else {}
    requirements = dict.fromkeys(range(count), Requirement("number"))
    requirements |= {
        j: Requirement("category", tuple(known), closed=True) for j, known in levels.items()
    }
    return Signature(_real_names(booster.feature_names), count, requirements, "xgboost")


def _lightgbm_signature(booster: Model) -> Signature:
    names, seen = booster.feature_name(), booster.dump_model(num_iteration=1)["feature_infos"]
    ranges, marked = {}, set()
    for j, name in enumerate(names):
        if codes := [code for code in seen.get(name, {}).get("values", ()) if code >= 0]:
            ranges[j] = min(codes), max(codes)
            marked.add(j)
        elif name in seen:
            ranges[j] = seen[name]["min_value"], seen[name]["max_value"]
    requirements = dict.fromkeys(range(len(names)), Requirement("number"))
    levels = booster.pandas_categorical
    return Signature(
        _real_names(names),
        len(names),
        requirements,
        "lightgbm",
        levels or [],
        ranges,
        frozenset(marked),
    )


_BOOSTER_SIGNATURES: dict[str | None, Callable[[Model], Signature]] = {
    "xgboost": _xgboost_signature,
    "lightgbm": _lightgbm_signature,
}


def _encoder_levels(model: Model, inputs: np.ndarray) -> Iterator[tuple[int, list[Hashable]]]:
    """The levels of scikit-learn's encoders, for the `inputs` that reach an encoder unchanged."""
    for inner in receivers(model):
        if getattr(inner, "n_features_in_", len(inputs)) != len(inputs):
            continue
        if is_pipeline(inner) and _keeps_cells(inner.steps[0][1]):
            steps = (step for _, step in inner.steps if not _keeps_cells(step))
            yield from _encoder_levels(next(steps, None), inputs)
        elif extends(inner, "ColumnTransformer"):
            named = pd.Series(inputs, getattr(inner, "feature_names_in_", None))
            for _, part, columns in inner.transformers_:
                keys = [columns.start, columns.stop] if isinstance(columns, slice) else columns
                select = (
                    named.loc if any(isinstance(k, str) for k in np.ravel(keys)) else named.iloc
                )
                yield from _encoder_levels(part, np.ravel(select[columns]))
        elif extends(inner, "OneHotEncoder", "OrdinalEncoder", "TargetEncoder"):
            levels = getattr(inner, "categories_", ())
            yield from zip(inputs.tolist(), (known.tolist() for known in levels), strict=False)


def _keeps_cells(step: Model) -> bool:
    """Whether a step of a Pipeline leaves all but missing cells as they are."""
    imputes = extends(step, "SimpleImputer") and pd.isna(step.missing_values)
    return step in (None, "passthrough") or (imputes and not step.add_indicator)
