"""statsmodels results, also after `remove_data`."""

import inspect
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probshap.common.checks import listing
from probshap.common.types import ModelFunction, Table
from probshap.predictors.calls import Call, CallRequest, extends, real_labels
from probshap.predictors.inputs import Inputs, require_numbers

if TYPE_CHECKING:
    from statsmodels.base.data import ModelData
    from statsmodels.base.model import LikelihoodModel, Results

_LEVEL = re.compile(r"(?P<outcome>.+?)\[(?P<level>.*)\]")


def statsmodels_call(results: "Results", request: CallRequest) -> Call:
    if not hasattr(results, "params"):
        raise TypeError("`model` is a statsmodels model that is not fitted; pass `model.fit()`.")
    model = results.model
    call = Call(type(model).__name__, partial(_predict, results), Inputs.whole(request.schema))
    family = getattr(model, "family", None)
    if extends(model, "PHReg"):
        call = _cox_call(call, results, request)
    elif extends(model, "MNLogit"):
        call = replace(call, classes=_levels(model, list(model._ynames_map.values())))
    elif extends(model, "OrderedModel"):
        call = replace(call, classes=real_labels(model.labels, model.labels))
    elif extends(model, "BinaryModel") or extends(family, "Binomial"):
        call = _binary_call(call, model)
    elif extends(model, "CountModel") or extends(family, "Poisson", "NegativeBinomial"):
        call = replace(call, quantity="expected count")
    call = _with_offset(call, model, request)
    if getattr(model, "formula", None) is not None:
        return replace(call, inputs=replace(call.inputs, container="pandas"))
    return _with_design(call, results, request)


def _predict(
    results: "Results", table: Table, offset: np.ndarray | None = None, **options: object
) -> ArrayLike:
    if offset is not None:
        options["offset"] = offset
    found = results.predict(exog=table, **options)
    return getattr(found, "predicted_values", found)


def _cox_call(call: Call, results: "Results", request: CallRequest) -> Call:
    if (times := request.times) is None:
        function = partial(_predict, results, pred_type="hr")
        return replace(call, function=function, quantity="hazard ratio")
    if results.model.surv.nstrat > 1:
        raise ValueError(
            "`times` cannot be used with a stratified PHReg, which does not record the column of "
            "its strata. Pass a function that calls `predict` with `strata`."
        )
    times.require_within(max(stratum.max() for stratum in results.model.surv.time_s))
    return replace(call, function=partial(_survival, results, times.values), **times.description)


def _survival(
    results: "Results", times: Sequence[float], table: Table, offset: np.ndarray | None = None
) -> np.ndarray:
    strata = np.full(len(table), results.model.surv.stratum_names[0])
    at = partial(_predict, results, table, offset, strata=strata, pred_type="surv")
    return np.stack([at(endog=np.full(len(table), float(time))) for time in times], axis=1)


def _binary_call(call: Call, model: "LikelihoodModel") -> Call:
    """A formula makes a column of each level of the outcome, and the GLM predicts the first."""
    names = model.endog_names if getattr(model, "formula", None) else ""
    if isinstance(names, str) or not _are_levels(names):
        return replace(call, classes=(0, 1))
    levels = _levels(model, names)
    if len(levels) != 2:
        raise ValueError(
            f"`model` is a binomial model of an outcome with the levels {listing(levels)}. Fit it "
            "to an outcome with two levels, or pass `lambda X: model.predict(X)`."
        )
    return replace(call, function=partial(_first_and_rest, call.function), classes=levels)


def _first_and_rest(predict: ModelFunction, *arguments: object) -> np.ndarray:
    first = np.asarray(predict(*arguments))
    return np.stack([first, 1 - first], axis=1)


def _are_levels(names: Sequence[object]) -> bool:
    found = [_LEVEL.fullmatch(str(name)) for name in names]
    return all(found) and len({match["outcome"] for match in found if match}) == 1


def _levels(model: "LikelihoodModel", names: list[str]) -> tuple[Hashable, ...]:
    """The outcome's levels in the model's order, from the `names` that it gave them."""
    outcome = model.data.orig_endog
    if getattr(model, "formula", None) is not None and _are_levels(names):
        found = [match for name in names if (match := _LEVEL.fullmatch(name))]
        name = found[0]["outcome"].removeprefix("C(").removesuffix(")")
        names, outcome = [match["level"] for match in found], model.data.frame.get(name)
    return real_labels(names, () if outcome is None else pd.unique(np.ravel(outcome)))


def _with_offset(call: Call, model: "LikelihoodModel", request: CallRequest) -> Call:
    """`predict` leaves out the exposure and offset of the fit, unless it is given new ones."""
    fitted = [name for name in ("exposure", "offset") if np.any(getattr(model, name, None))]
    given = request.offset
    if len(fitted) > (bool(given.exposure) + bool(given.offset) if given else 0):
        options = " and ".join(f'`{name}="column"`' for name in fitted)
        raise ValueError(
            f"`model` was fitted with an {' and an '.join(fitted)}. Add it to `data` and pass "
            f"{options}. A number, as in `exposure=1.0` or `offset=0.0`, holds it fixed."
        )
    takes = inspect.signature(model.predict).parameters
    if given is None or "offset" not in takes:
        return call
    link = getattr(getattr(model, "family", None), "link", None)
    given.require_log_link(extends(link, "Log") if link else "exposure" in takes, call.name)
    return replace(call, offset=given)


def _with_design(call: Call, results: "Results", request: CallRequest) -> Call:
    """Without a formula, the model takes its design matrix, whose constant `data` may lack."""
    schema, model = request.schema, results.model
    count, place = _width(results), model.data.const_idx
    known = {str(name) for name in schema.names}
    names = _design_names(model.data, count, known)
    value = 1.0 if place is None or model.exog is None else model.exog[0, place]
    if place is None:
        lacks = False
    elif names and schema.container.named:
        lacks = names[place] not in known
    else:
        lacks = not _holds_constant(request, count, place, value)
    if lacks:
        names = names and names[:place] + names[place + 1 :]
        call = replace(call, function=partial(_with_constant, call.function, place, value))
    inputs = request.match(names, count - lacks)
    require_numbers(schema, inputs.columns, "A statsmodels model without a formula")
    return replace(call, inputs=replace(inputs, container="numbers"))


def _width(results: "Results") -> int:
    """The number of columns in the design; there may be further parameters, such as `alpha`."""
    if results.model.exog is not None:
        return results.model.exog.shape[1]
    return len(results.params) - getattr(results.model, "k_extra", 0)


def _design_names(data: "ModelData", count: int, known: set[str]) -> list[str] | None:
    """None for an array. `remove_data` keeps names only if they were looked at before."""
    names = [str(name) for name in data.xnames or ()][:count]
    if data.orig_exog is not None:
        return names if hasattr(data.orig_exog, "columns") else None
    made_up = all(re.fullmatch(r"const|x\d+", name) for name in names) and known.isdisjoint(names)
    return names if extends(data, "PandasData") and not made_up else None


def _holds_constant(request: CallRequest, count: int, place: int, value: float) -> bool:
    """Whether `data`, taken by position, is the whole design with its constant."""
    columns = [j for j in request.schema.table_order if j not in request.offset_columns]
    if len(columns) != count:
        return False
    return request.probe is None or bool((request.probe[:, columns[place]] == value).all())


def _with_constant(
    predict: ModelFunction, place: int, value: float, table: np.ndarray, *rest: np.ndarray
) -> ArrayLike:
    return predict(np.insert(table, place, value, axis=1), *rest)
