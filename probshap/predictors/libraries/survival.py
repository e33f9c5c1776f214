"""Survival models of lifelines and scikit-survival."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from probshap.common.types import Model, ModelFunction, Table
from probshap.predictors.calls import LOG_HAZARD_RATIO, Call, CallRequest, extends
from probshap.predictors.consistency import prefer
from probshap.predictors.inputs import Inputs
from probshap.predictors.libraries.recorded_columns import with_inputs
from probshap.predictors.libraries.wrappers import final_estimator, searched

_CURVE_CELLS = 2**22


def lifelines_call(model: Model, request: CallRequest) -> Call:
    name, times = type(model).__name__, request.times
    if not extends(model, "RegressionFitter"):
        raise TypeError(f"`model` ({name}) has no covariates; pass one of lifelines' regressions.")
    if not hasattr(model, "event_observed"):
        raise ValueError(f"`model` ({name}) is not fitted; call its `fit` first.")
    inputs = replace(Inputs.whole(request.schema), container="pandas")
    if times and hasattr(model, "predict_survival_function"):
        if extends(model, "AalenAdditiveFitter") or (
            getattr(model, "baseline_estimation_method", None) == "breslow"
        ):
            times.require_within(np.max(model.durations))
        function = partial(_lifelines_survival, model, np.array(times.values, dtype=float))
        batch = _curves_in_batch(len(model.durations)) if name.startswith("Aalen") else Call.batch
        return Call(name, function, inputs, batch=batch, **times.description)
    if hasattr(model, "predict_partial_hazard"):
        function, margins = model.predict_partial_hazard, model.predict_log_partial_hazard
        return Call(name, function, inputs, margins=margins, quantity="hazard ratio")
    if extends(model, "ParametericAFTRegressionFitter"):
        return Call(name, model.predict_median, inputs, quantity="median survival time")
    raise ValueError(f"`model` ({name}) predicts survival curves. Choose a time, as in `times=5`.")


def _lifelines_survival(model: Model, times: np.ndarray, table: pd.DataFrame) -> np.ndarray:
    """Reindex, since lifelines groups rows by stratum and may return its whole timeline."""
    curves = model.predict_survival_function(table, times=np.sort(times))
    return curves.reindex(times, method="ffill", fill_value=1.0)[table.index].to_numpy().T


def sksurv_call(model: Model, request: CallRequest) -> Call:
    final, times = final_estimator(model), request.times
    call = Call(type(model).__name__, model.predict, Inputs.whole(request.schema), estimator=model)
    call = with_inputs(replace(call, quantity=_risk_name(final)), model, request)
    if not (times and hasattr(final, "predict_survival_function")):
        return call
    times.require_within(final.unique_times_[-1])
    curves = replace(
        call,
        function=partial(_sksurv_survival, model, times.values),
        estimator=model if is_survival_forest(final) else None,
        batch=_curves_in_batch(len(final.unique_times_)),
        **times.description,
    )
    if call.quantity != LOG_HAZARD_RATIO or request.probe is None:
        return curves
    # The library builds a whole curve for each row, but proportional hazards need only one curve.
    risks = np.asarray(call.run(request.schema, request.probe.T))
    middle = request.probe[[np.argsort(risks)[len(risks) // 2]]].T
    reference = call.inputs.table(request.schema, middle)
    powers = partial(_proportional, model.predict, curves.function, reference)
    fast = replace(curves, function=powers, batch=call.batch, path="powers of one survival curve")
    return prefer(fast, curves, request)


def is_survival_forest(model: object) -> bool:
    return extends(model, "_BaseSurvivalForest", "SurvivalTree")


def steps_at(model: Model, times: Sequence[float]) -> np.ndarray:
    """The entry of a scikit-survival curve that holds at each time, as its own functions read."""
    return (np.searchsorted(model.unique_times_, times, side="right") - 1).clip(0)


def _sksurv_survival(model: Model, times: Sequence[float], table: Table) -> np.ndarray:
    curves = searched(model).predict_survival_function(table, return_array=True)
    return curves[:, steps_at(final_estimator(model), times)]


def _proportional(
    predict: Callable[[Table], np.ndarray],
    survival: ModelFunction,
    reference: Table,
    table: Table,
) -> np.ndarray:
    return np.asarray(survival(reference)) ** np.exp(predict(table) - predict(reference))[:, None]


def _risk_name(model: object) -> str:
    loss = getattr(model, "loss", None)
    if extends(model, "CoxPHSurvivalAnalysis", "CoxnetSurvivalAnalysis") or loss == "coxph":
        return LOG_HAZARD_RATIO
    regresses = extends(model, "IPCRidge") or getattr(model, "rank_ratio", 1) < 1
    return "survival time" if regresses or loss in ("squared", "ipcwls") else "risk score"


def _curves_in_batch(length: int) -> int:
    return max(2**8, 2 ** int(np.log2(_CURVE_CELLS / length)))
