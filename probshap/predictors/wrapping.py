"""Choose how to call a user's model."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from probshap.common.types import Model
from probshap.predictors.base import Predictor
from probshap.predictors.blackbox import BlackBox
from probshap.predictors.calls import (
    BOOSTERS,
    Call,
    CallRequest,
    Offset,
    Times,
    extends,
    function_name,
    library_of,
)
from probshap.predictors.draws import Members, PredictorDraws, is_mcmc
from probshap.predictors.inputs import Inputs
from probshap.predictors.libraries import find_call, require_taken
from probshap.predictors.libraries.bambi import bambi_call
from probshap.predictors.libraries.boosters import is_linear
from probshap.predictors.libraries.survival import is_survival_forest
from probshap.predictors.libraries.wrappers import final_estimator
from probshap.predictors.pipelines import Piped, take_apart
from probshap.predictors.traced import Jitted, is_jitted
from probshap.tables import Schema

_SKLEARN_TREES = ("BaseDecisionTree", "BaseGradientBoosting", "BaseHistGradientBoosting")
_SKLEARN_FORESTS = ("ForestClassifier", "ForestRegressor")


def wrap(
    model: Model,
    schema: Schema,
    probe: np.ndarray,
    *,
    output: Hashable | None = None,
    scale: str | None = None,
    label: str | None = None,
    exposure: Hashable | None = None,
    offset: Hashable | None = None,
    times: float | Iterable[float] | None = None,
) -> Predictor:
    """Wrap `model`. `probe` holds up to 256 typical rows (rows, columns) to try it on.

    The options are those of `Explainer`.
    """
    if label is not None and not (isinstance(label, str) and label.strip()):
        raise TypeError(f"`label` must be text, such as 'log hazard', not {label!r}.")
    rewrap = partial(
        wrap, output=output, scale=scale, label=label, exposure=exposure, offset=offset, times=times
    )
    request = CallRequest(schema, probe, Offset.read(exposure, offset, schema), Times.read(times))
    model = PredictorDraws(model) if is_mcmc(model) else model
    if not isinstance(model, PredictorDraws):
        call = find_call(model, schema, probe, request.offset, request.times)
        box = _box(replace(call, label=label), request, output, scale)
        return _accelerated(box, partial(rewrap, model))
    if model.posterior is None:
        return Members([rewrap(member, schema, probe) for member in model.models], model.origin)
    call, posterior, output = _posterior_call(model, request, output)
    box = _box(
        replace(require_taken(call, request), label=label), request, output, scale, posterior
    )
    box.cautions = model.cautions
    return box


def _posterior_call(
    model: PredictorDraws, request: CallRequest, output: Hashable | None
) -> tuple[Call, dict[str, np.ndarray], Hashable]:
    assert model.posterior is not None
    assert request.probe is not None
    if library_of(model.function) == "bambi":
        return *bambi_call(model.function, model.source, request), output
    if not is_jitted(model.function):
        from probshap.predictors.libraries.numpyro import numpyro_call

        found = numpyro_call(model.function, model.posterior, request.schema, request.probe, output)
        if found:
            return found
    call = Call(function_name(model.function), model.function, Inputs.whole(request.schema))
    return call, model.posterior, output


def _box(
    call: Call,
    request: CallRequest,
    output: Hashable | None,
    scale: str | None,
    posterior: dict[str, np.ndarray] | None = None,
) -> BlackBox:
    assert request.probe is not None
    arguments = call, request.schema, request.probe, output, scale, posterior
    last, steps = take_apart(call.estimator) or (None, [])
    if (
        steps
        and not _has_trees(last)
        and getattr(call.function, "__self__", None) is call.estimator
    ):
        return Piped(*arguments).for_rows(request.probe[:1], request.schema)
    return (Jitted if is_jitted(call.function) else BlackBox)(*arguments)


def _accelerated(box: BlackBox, rewrap: Callable[..., Predictor]) -> Predictor:
    if not _has_trees(final_estimator(box.call.estimator)):
        return box
    from probshap.predictors.trees.predictor import accelerate

    return accelerate(box, rewrap)


def _has_trees(model: Model) -> bool:
    if library_of(model) in BOOSTERS:
        return not is_linear(model)
    return extends(model, *_SKLEARN_TREES, *_SKLEARN_FORESTS) or is_survival_forest(model)
