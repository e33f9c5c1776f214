"""How to call the models of each library. No library is imported before one of its models is."""

import numpy as np

from probshap.common.types import Model
from probshap.predictors.calls import Call, CallRequest, Offset, Times, function_name, library_of
from probshap.predictors.inputs import Inputs
from probshap.predictors.libraries.boosters import booster_call, is_booster
from probshap.predictors.libraries.estimators import estimator_call, method_call
from probshap.predictors.libraries.statsmodels import statsmodels_call
from probshap.predictors.libraries.survival import lifelines_call, sksurv_call
from probshap.predictors.libraries.torch import module_call
from probshap.predictors.libraries.wrappers import final_estimator
from probshap.tables import Schema

__all__ = ["Call", "find_call", "function_name", "library_of", "require_taken"]


def find_call(
    model: Model,
    schema: Schema,
    probe: np.ndarray | None = None,
    offset: Offset | None = None,
    times: Times | None = None,
) -> Call:
    """How to call a fitted model, one of its methods, or any function."""
    request = CallRequest(schema, probe, offset, times)
    return require_taken(_adapt(model, request), request)


def require_taken(call: Call, request: CallRequest) -> Call:
    """Refuse options that the call would ignore."""
    if request.offset and not call.offset:
        raise ValueError(
            f"`model` ({call.name}) takes no `exposure` or `offset` beside its features. Leave "
            "these out, and pass a function that reads the column from the table."
        )
    if request.times and not call.times:
        raise ValueError(
            f"`times` needs a model that records survival over time, which {call.name} does not. "
            "Leave it out, or pass a function that gives survival at your time."
        )
    return call


def _adapt(model: Model, request: CallRequest) -> Call:
    owner = getattr(model, "__self__", None)
    if library_of(owner) not in (None, "torch", "bambi"):
        call = method_call(owner, model, request)
        return call or _adapt(owner, request)
    if library_of(owner) == "torch" and model.__name__ == "forward":
        model = owner
    library = library_of(model)
    predicts = hasattr(type(model), "predict") or hasattr(type(model), "predict_proba")
    if library == "bambi":
        raise TypeError("A bambi model needs its posterior: pass `PredictorDraws(model, idata)`.")
    if library == "statsmodels":
        return statsmodels_call(model, request)
    if library == "lifelines":
        return lifelines_call(model, request)
    if library == "torch" and callable(model) and not predicts:
        return module_call(model, request)
    if library_of(final_estimator(model)) == "sksurv":
        return sksurv_call(model, request)
    if is_booster(model):
        return booster_call(model, request)
    if predicts or hasattr(model, "predict") or hasattr(model, "predict_proba"):
        return estimator_call(model, request)
    if not callable(model):
        hint = "in `PredictorDraws`" if isinstance(model, list | tuple) else "in a function"
        raise TypeError(
            "`model` must be a fitted model with `predict`, or a function from a table to "
            f"predictions, not {type(model).__name__}. Wrap it {hint}."
        )
    return Call(function_name(model), model, Inputs.whole(request.schema))
