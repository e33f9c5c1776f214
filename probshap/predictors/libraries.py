"""How to call the models of each library. No library is imported before one of its models is."""

import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from probshap.predictors.inputs import Inputs, match_inputs
from probshap.predictors.outputs import from_margins
from probshap.tables import Schema

_LIBRARIES = ("xgboost", "lightgbm", "catboost", "statsmodels", "sklearn")
_RAW_SCORES: dict[str | None, dict[str, Any]] = {
    "xgboost": {"output_margin": True},
    "lightgbm": {"raw_score": True},
    "catboost": {"prediction_type": "RawFormulaVal"},
}


@dataclass(frozen=True)
class Call:
    """A model as a function of a table.

    A classifier has `classes`, and `function` gives a probability for each, or for the second
    of two. `margins` may give the scores behind these. `estimator` is the fitted object whose
    ordinary prediction `function` is, if there is one.
    """

    name: str
    function: Callable[..., Any]
    inputs: Inputs
    classes: tuple[Hashable, ...] | None = None
    margins: Callable[..., Any] | None = None
    estimator: Any = None


def library_of(model: Any) -> str | None:
    """The package that defines the model's class, or the nearest class that it extends."""
    packages = (cls.__module__.partition(".")[0] for cls in type(model).__mro__)
    return next((package for package in packages if package in _LIBRARIES), None)


def find_call(model: Any, schema: Schema) -> Call:
    """How to call a fitted model, one of its methods, or any function."""
    owner = getattr(model, "__self__", None)
    if library_of(owner):
        return _method_call(owner, model, schema)
    if hasattr(model, "predict") or hasattr(model, "predict_proba"):
        return _model_call(model, schema)
    if not callable(model):
        hint = "in `PredictorDraws`" if isinstance(model, list | tuple) else "in a function"
        raise TypeError(
            "`model` must be a fitted model with `predict`, or a function from a table to "
            f"predictions, not {type(model).__name__}. Wrap it {hint}."
        )
    return Call(function_name(model), model, Inputs.whole(schema))


def function_name(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    return "function" if name in ("<lambda>", "partial") else name


def _method_call(owner: Any, method: Any, schema: Schema) -> Call:
    name, classifier = method.__name__, hasattr(owner, "predict_proba") or _has_classes(owner)
    if name in (("predict_proba",) if classifier else ("predict", "inplace_predict")):
        return _model_call(owner, schema)
    return Call(f"{type(owner).__name__}.{name}", method, _inputs(owner, schema))


def _model_call(model: Any, schema: Schema) -> Call:
    library, name = library_of(model), type(model).__name__
    if library == "statsmodels":
        return _statsmodels_call(model, schema)
    call = Call(name, getattr(model, "predict", model), _inputs(model, schema), estimator=model)
    if library == "xgboost" and hasattr(model, "inplace_predict"):
        return _xgboost_booster_call(model, call)
    if library == "lightgbm" and hasattr(model, "model_to_string"):
        return _lightgbm_booster_call(model, call)
    if hasattr(model, "predict_proba"):
        margins = getattr(model, "decision_function", None)
        if library in _RAW_SCORES:
            margins = partial(model.predict, **_RAW_SCORES[library])
        return replace(call, function=model.predict_proba, classes=_classes(model), margins=margins)
    if _has_classes(model):
        raise TypeError(
            f"`model` is a classifier without probabilities ({name} has no `predict_proba`). "
            "Pass `model.decision_function` to explain its score, or calibrate it."
        )
    return call


def _has_classes(model: Any) -> bool:
    return library_of(model) == "sklearn" and hasattr(model, "classes_")


def _classes(model: Any) -> tuple[Hashable, ...]:
    """The labels; none if the model does not say, so that they are numbered."""
    classes = getattr(model, "classes_", None)
    if classes is not None and any(np.ndim(label) for label in classes):
        raise TypeError(
            "`model` classifies several targets. Pass a function for one of them, such as "
            "`lambda X: model.predict_proba(X)[0]`."
        )
    return () if classes is None else tuple(pd.Index(classes).tolist())


def _inputs(model: Any, schema: Schema) -> Inputs:
    library = library_of(model)
    if library == "xgboost":
        booster = model.get_booster() if hasattr(model, "get_booster") else model
        inputs = match_inputs(schema, booster.feature_names, booster.num_features())
        plain = not any(schema.columns[j].has_levels for j in inputs.columns)
        if plain and "c" not in (booster.feature_types or ()):
            return replace(inputs, container="numbers")
        return inputs if schema.container.kind == "polars" else replace(inputs, container="pandas")
    if library == "lightgbm":
        names = (model.booster_ if hasattr(model, "fit") else model).feature_name()
        return replace(match_inputs(schema, names, len(names)), container="pandas")
    if library == "catboost" and model.is_fitted():
        names = model.feature_names_
        return replace(match_inputs(schema, names, len(names)), container="pandas")
    if (names := getattr(model, "feature_names_in_", None)) is not None:
        return match_inputs(schema, names, len(names), may_omit=hasattr(model, "steps"))
    first = model.steps[0][1] if hasattr(model, "steps") else model
    if type(first).__module__.startswith("sklearn") and hasattr(model, "n_features_in_"):
        inputs = match_inputs(schema, None, model.n_features_in_)
        named = any(isinstance(name, str) for name in inputs.names)
        return replace(inputs, container="array") if named else inputs
    return Inputs.whole(schema)


def _xgboost_booster_call(booster: Any, call: Call) -> Call:
    learner = json.loads(booster.save_config())["learner"]
    objective, shape = learner["objective"]["name"], learner["learner_model_param"]
    linear = learner["gradient_booster"]["name"] == "gblinear"
    predict = partial(_xgboost_predict, booster, linear)
    call = replace(call, name="XGBoost Booster", function=predict)
    margins = partial(predict, margin=True)
    if objective == "binary:logistic" and shape["num_target"] == "1":
        return replace(call, classes=(0, 1), margins=margins)
    if objective.startswith("multi:"):
        classes = tuple(range(int(shape["num_class"])))
        return replace(call, function=partial(_softmax, margins), classes=classes, margins=margins)
    return call


def _xgboost_predict(booster: Any, linear: bool, table: Any, margin: bool = False) -> Any:
    if not linear:
        return booster.inplace_predict(table, predict_type="margin" if margin else "value")
    import xgboost

    return booster.predict(xgboost.DMatrix(table), output_margin=margin, validate_features=False)


def _softmax(margins: Callable[..., Any], table: Any) -> np.ndarray:
    return from_margins(np.asarray(margins(table), dtype=np.float64).T, "softmax").T


def _lightgbm_booster_call(booster: Any, call: Call) -> Call:
    call = replace(call, name="LightGBM Booster")
    header = booster.dump_model(num_iteration=1)
    if not header.get("objective", "").startswith(("binary", "multiclass")):
        return call
    classes = tuple(range(max(2, header["num_class"])))
    return replace(call, classes=classes, margins=partial(booster.predict, raw_score=True))


def _statsmodels_call(results: Any, schema: Schema) -> Call:
    if not hasattr(results, "params"):
        raise TypeError("`model` is a statsmodels model that is not fitted; pass `model.fit()`.")
    model, name = results.model, type(results.model).__name__
    classes: tuple[Hashable, ...] | None = None
    if name in ("Logit", "Probit") or type(getattr(model, "family", None)).__name__ == "Binomial":
        classes = (0, 1)
    elif name == "MNLogit":
        classes = tuple(pd.factorize(np.ravel(model.data.orig_endog), sort=True)[1].tolist())
        classes = classes if np.size(model.data.orig_endog) == len(model.exog) else ()
    if getattr(model, "formula", None) is not None:
        inputs = replace(Inputs.whole(schema), container="pandas")
        return Call(name, results.predict, inputs, classes)
    design, constant = model.data.orig_exog, model.data.const_idx
    names = [str(name) for name in design.columns] if hasattr(design, "columns") else None
    count = model.exog.shape[1]
    given = count == len(schema) if names is None or schema.container.kind == "array" else None
    if constant is None or given or (names and names[constant] in map(str, schema.names)):
        inputs = replace(match_inputs(schema, names, count), container="array")
        return Call(name, results.predict, inputs, classes)
    names = names and names[:constant] + names[constant + 1 :]
    predict = partial(_with_constant, results, constant, model.exog[0, constant])
    inputs = replace(match_inputs(schema, names, count - 1), container="array")
    return Call(name, predict, inputs, classes)


def _with_constant(results: Any, place: int, value: float, table: np.ndarray) -> Any:
    return results.predict(np.insert(table.astype(np.float64), place, value, axis=1))
