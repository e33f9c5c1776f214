"""Choose how to call a user's model."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from probshap.predictors.base import Predictor
from probshap.predictors.blackbox import BlackBox
from probshap.predictors.draws import Members, PredictorDraws
from probshap.predictors.inputs import Inputs
from probshap.predictors.libraries import Call, find_call, function_name, library_of
from probshap.predictors.pipelines import Piped, take_apart
from probshap.predictors.traced import Jitted, is_jitted
from probshap.tables import Schema

_SKLEARN_TREES = {"BaseDecisionTree", "BaseGradientBoosting", "BaseHistGradientBoosting"}
_SKLEARN_TREES |= {"ForestClassifier", "ForestRegressor"}


def wrap(
    model: Any,
    schema: Schema,
    probe: np.ndarray,
    *,
    output: Hashable | None = None,
    scale: str | None = None,
) -> Predictor:
    """Wrap `model`. `probe` holds up to 256 typical rows (rows, columns) to try it on."""
    posterior = None
    if not isinstance(model, PredictorDraws):
        call = find_call(model, schema)
    elif model.posterior is None:
        return Members([wrap(m, schema, probe, output=output, scale=scale) for m in model.models])
    else:
        call = Call(function_name(model.function), model.function, Inputs.whole(schema))
        posterior = model.posterior
    last, steps = take_apart(call.estimator) or (None, [])
    library = library_of(last)
    trees = library != "sklearn" or _SKLEARN_TREES & {cls.__name__ for cls in type(last).__mro__}
    if steps and not trees:
        return Piped(call, schema, probe, output, scale)
    kind = Jitted if is_jitted(call.function) else BlackBox
    box = kind(call, schema, probe, output, scale, posterior)
    if library is None or not trees:
        return box
    from probshap.predictors.trees.predictor import accelerate

    return accelerate(box, last, steps, partial(wrap, model, output=output, scale=scale))
