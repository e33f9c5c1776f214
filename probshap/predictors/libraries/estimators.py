"""Objects with scikit-learn's interface: regressors, classifiers and outlier detectors."""

import warnings
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probshap.common.types import Model, ModelFunction, Table
from probshap.predictors.calls import Call, CallRequest, extends, library_of
from probshap.predictors.inputs import Inputs
from probshap.predictors.libraries.boosters import with_objective, with_offset
from probshap.predictors.libraries.recorded_columns import with_inputs
from probshap.predictors.libraries.wrappers import final_estimator

_ANOMALY = "anomaly score (lower is more anomalous)"
_METHODS = {
    "decision_function": "score",
    "score_samples": "score",
    "predict_partial_hazard": "hazard ratio",
    "predict_log_partial_hazard": "log hazard ratio",
    "predict_median": "median survival time",
    "predict_expectation": "expected survival time",
}


def estimator_call(model: Model, request: CallRequest) -> Call:
    final = final_estimator(model)
    if library_of(final) == "catboost" and not final.is_fitted():
        raise ValueError("`model` is a CatBoost model that is not fitted; call its `fit` first.")
    call = Call(type(model).__name__, model, Inputs.whole(request.schema), estimator=model)
    if _detects_outliers(model):
        if not hasattr(model, "decision_function"):
            raise TypeError(
                f"`model` ({call.name}) scores no new rows. Fit it with `novelty=True`."
            )
        call = replace(call, function=model.decision_function, quantity=_ANOMALY)
    elif hasattr(model, "predict_proba"):
        margins = getattr(model, "decision_function", None)
        call = replace(call, function=model.predict_proba, classes=_classes(model), margins=margins)
    elif _has_classes(model):
        raise TypeError(
            f"`model` is a classifier without probabilities ({call.name} has no `predict_proba`). "
            "Pass `model.decision_function` to explain its score, or calibrate it."
        )
    else:
        call = _regressor_call(replace(call, function=model.predict), final, request)
    call = with_inputs(with_objective(call, model, request), model, request)
    return call if call.classes is None else _with_labels(call, model, request)


def method_call(owner: Model, method: ModelFunction, request: CallRequest) -> Call | None:
    """How to call a library's method; None if it is the model's default method anyway."""
    name, detector = method.__name__, _detects_outliers(owner)
    usual = ("predict", "inplace_predict")
    if library_of(owner) != "lifelines":
        classifier = hasattr(owner, "predict_proba") or _has_classes(owner)
        if not detector and name in (("predict_proba",) if classifier else usual):
            return None
    quantity = _ANOMALY if detector and name in _METHODS else _METHODS.get(name)
    whole = Inputs.whole(request.schema)
    call = Call(f"{type(owner).__name__}.{name}", method, whole, quantity=quantity)
    return call if library_of(owner) == "lifelines" else with_inputs(call, owner, request)


def _regressor_call(call: Call, final: Model, request: CallRequest) -> Call:
    """scikit-learn's models with a log link are fitted to rates, which an exposure multiplies."""
    if library_of(final) != "sklearn":
        return call
    loss = getattr(final, "loss", None) if extends(final, "BaseHistGradientBoosting") else None
    if extends(final, "PoissonRegressor") or loss == "poisson":
        call = replace(call, quantity="expected count")
    logarithmic = extends(final, "PoissonRegressor", "GammaRegressor")
    logarithmic |= loss in ("poisson", "gamma")
    if extends(final, "TweedieRegressor"):
        logarithmic = final.link == "log" or (final.link == "auto" and final.power > 0)
    if request.offset and logarithmic:
        return with_offset(call, partial(_logarithm, call.function), "exponential", request)
    return call


def _logarithm(predict: ModelFunction, table: Table) -> np.ndarray:
    return np.log(predict(table))


def _detects_outliers(model: Model) -> bool:
    return extends(final_estimator(model), "OutlierMixin")


def _has_classes(model: object) -> bool:
    return library_of(model) == "sklearn" and len(getattr(model, "classes_", ())) > 0


def _classes(model: Model) -> tuple[Hashable, ...]:
    """The class labels. They are empty if the model records none, and are then numbered."""
    classes = getattr(model, "classes_", None)
    if classes is None or _for_each_target(classes):
        return ()
    return tuple(pd.Index(classes).tolist())


def _for_each_target(classes: Iterable[ArrayLike]) -> bool:
    return any(np.ndim(label) for label in classes)


def _with_labels(call: Call, model: Model, request: CallRequest) -> Call:
    """A multi-label classifier has a probability for each label, and these are not classes."""
    classes = getattr(model, "classes_", None)
    several = replace(call, classes=None, probabilities=True, noun="label")
    if classes is not None and _for_each_target(classes):
        if any(len(labels) != 2 for labels in classes):
            raise TypeError(
                "`model` classifies several targets, not all of which have two classes. Pass a "
                "function for one of them, such as `lambda X: model.predict_proba(X)[0]`."
            )
        return replace(several, function=partial(_second_classes, model))
    if request.probe is None or library_of(model) is None:
        return call
    shape: tuple[int, ...] = ()
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # `function` raises it.
        shape = np.shape(model.predict(call.inputs.table(request.schema, request.probe[:2].T)))
    if len(shape) < 2 or shape[1] == 1:
        return call
    assert call.classes is not None
    return replace(several, labels=call.classes if len(call.classes) == shape[1] else None)


def _second_classes(model: Model, table: Table) -> np.ndarray:
    found = model.predict_proba(table)
    return np.stack([each[:, 1] for each in found], axis=1) if isinstance(found, list) else found
