"""XGBoost, LightGBM and CatBoost: their objectives, margins and offsets, and bare boosters."""

import json
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from probshap.common.types import JSONObject, Model, ModelFunction, Table
from probshap.predictors.calls import BOOSTERS, LOG_HAZARD_RATIO, Call, CallRequest, library_of
from probshap.predictors.inputs import Inputs
from probshap.predictors.libraries.recorded_columns import booster_of, with_inputs
from probshap.predictors.libraries.wrappers import final_estimator, searched
from probshap.predictors.outputs import from_margins

if TYPE_CHECKING:
    import xgboost

_RAW_SCORES: dict[str | None, dict[str, bool | str]] = {
    "xgboost": {"output_margin": True},
    "lightgbm": {"raw_score": True},
    "catboost": {"prediction_type": "RawFormulaVal"},
}
_QUANTITIES = {
    "survival:cox": "hazard ratio",
    "survival:aft": "survival time",
    "Cox": LOG_HAZARD_RATIO,
    "SurvivalAft": "log survival time",
    **dict.fromkeys(["binary:logitraw", "Logloss", "CrossEntropy"], "log-odds"),
    **dict.fromkeys(["count:poisson", "poisson", "Poisson"], "expected count"),
    **dict.fromkeys(["rank:ndcg", "rank:map", "rank:pairwise", "lambdarank"], "ranking score"),
}
_LOG_LINKS = {"count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"}
_LOG_LINKS |= {"poisson", "gamma", "tweedie", "Poisson", "Tweedie"}
_LOGIT_LINKS = {"binary:logistic", "binary", "Logloss", "CrossEntropy"}
_IDENTITY_LINKS = {"regression", "regression_l1", "huber", "quantile", "RMSE", "MAE", "Quantile"}


def is_booster(model: object) -> bool:
    """Whether it is XGBoost's or LightGBM's `Booster`, outside scikit-learn's interface."""
    return library_of(model) in ("xgboost", "lightgbm") and not hasattr(model, "fit")


def booster_call(booster: Model, request: CallRequest) -> Call:
    objective, whole = _objective(booster), Inputs.whole(request.schema)
    if library_of(booster) == "lightgbm":
        call = Call("LightGBM Booster", booster.predict, whole)
        if objective.startswith(("binary", "multiclass")):
            call = replace(call, classes=tuple(range(max(2, booster.num_model_per_iteration()))))
    else:
        learner = _learner(booster)
        predict = partial(_xgboost_predict, booster, is_linear(booster))
        margins = partial(predict, margin=True)
        call = Call("XGBoost Booster", predict, whole, margins=margins)
        shape = learner["learner_model_param"]
        if objective == "binary:logistic" and shape["num_target"] == "1":
            call = replace(call, classes=(0, 1))
        elif objective == "binary:logistic":
            call = replace(call, probabilities=True, noun="label")
        elif objective.startswith("multi:"):
            classes = tuple(range(int(shape["num_class"])))
            call = replace(call, function=partial(_softmax, margins), classes=classes)
    call = with_objective(replace(call, estimator=booster), booster, request)
    return with_inputs(call, booster, request)


def with_objective(call: Call, model: Model, request: CallRequest) -> Call:
    """Add the quantity, margins and offset of the booster that `model` ends in, if it does."""
    final = final_estimator(model)
    if (library := library_of(final)) not in BOOSTERS:
        return call
    objective = _objective(final)
    margins = call.margins if is_booster(final) and call.margins else partial(_margins, model)
    quantity = None if call.classes is not None else _QUANTITIES.get(objective)
    call = replace(call, margins=margins, quantity=quantity)
    if request.offset is None:
        return call
    request.offset.require_log_link(objective in _LOG_LINKS, f"{call.name} ({objective})")
    if library == "xgboost" and not objective.startswith("multi:"):
        predict = call.function
        if not is_booster(final):
            predict = partial(_method, model, call.function.__name__)
        function, margins = partial(_base_margin, predict), partial(_base_margin, margins)
        return replace(call, function=function, margins=margins, offset=request.offset)
    links = {"exponential": _LOG_LINKS, "sigmoid": _LOGIT_LINKS, "identity": _IDENTITY_LINKS}
    if link := next((link for link, names in links.items() if objective in names), None):
        return with_offset(call, margins, link, request)
    return call


def with_offset(call: Call, margins: ModelFunction, link: str, request: CallRequest) -> Call:
    """For a model whose own `predict` leaves the offset to its caller."""
    return replace(
        call,
        function=partial(_shifted, margins, link),
        margins=partial(_shifted, margins, "identity"),
        offset=request.offset,
    )


def is_linear(model: Model) -> bool:
    """Whether it is XGBoost's `gblinear`."""
    return library_of(model) == "xgboost" and (
        _learner(booster_of(model))["gradient_booster"]["name"] == "gblinear"
    )


def _objective(model: Model) -> str:
    library = library_of(model)
    if library == "catboost":
        return model.get_all_params().get("loss_function", "").partition(":")[0]
    if library == "xgboost":
        return _learner(booster_of(model))["objective"]["name"]
    return booster_of(model).dump_model(num_iteration=1).get("objective", "").partition(" ")[0]


def _learner(booster: "xgboost.Booster") -> JSONObject:
    return json.loads(booster.save_config())["learner"]


def _method(model: Model, name: str, table: Table, **options: object) -> ArrayLike:
    """Call a method of a search's current best estimator, since a search passes on no options."""
    return getattr(searched(model), name)(table, **options)


def _margins(model: Model, table: Table, **options: object) -> ArrayLike:
    raw = _RAW_SCORES[library_of(final_estimator(model))]
    return _method(model, "predict", table, **raw, **options)


def _base_margin(predict: ModelFunction, table: Table, offset: np.ndarray) -> ArrayLike:
    return predict(table, base_margin=offset)


def _shifted(margins: ModelFunction, link: str, table: Table, offset: np.ndarray) -> np.ndarray:
    return from_margins(np.asarray(margins(table), dtype=np.float64) + offset, link)


def _xgboost_predict(
    booster: "xgboost.Booster",
    linear: bool,
    table: Table,
    margin: bool = False,
    base_margin: np.ndarray | None = None,
) -> ArrayLike:
    if not linear:
        kind = "margin" if margin else "value"
        return booster.inplace_predict(table, predict_type=kind, base_margin=base_margin)
    import xgboost

    data = xgboost.DMatrix(table, base_margin=base_margin)
    return booster.predict(data, output_margin=margin, validate_features=False)


def _softmax(margins: ModelFunction, table: Table) -> np.ndarray:
    return from_margins(np.asarray(margins(table), dtype=np.float64).T, "softmax").T
