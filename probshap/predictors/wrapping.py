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
    kind = Jitted if is_jitted(call.function) else BlackBox
    box = kind(call, schema, probe, output, scale, posterior)
    if (found := _find_trees(call.estimator)) is None:
        return box
    from probshap.predictors.trees.predictor import accelerate

    return accelerate(box, *found, probe, partial(wrap, model, output=output, scale=scale))


def _find_trees(model: Any) -> tuple[Any, list[Any]] | None:
    """The tree model that makes `model`'s predictions, and the steps that come before it."""
    steps: list[Any] = []
    while _is_unchanged(model):
        classes = {cls.__name__ for cls in type(model).__mro__}
        if "BaseSearchCV" in classes:
            model = model.best_estimator_
        elif type(model).__module__ == "sklearn.pipeline":
            *before, model = (step for _, step in model.steps)
            steps += [step for step in before if step not in (None, "passthrough")]
        elif library_of(model) != "sklearn" or classes & _SKLEARN_TREES:
            return (model, steps) if all(map(_runs_no_user_code, steps)) else None
        else:
            break
    return None


def _is_unchanged(model: Any) -> bool:
    """Whether a library's own code makes the predictions, and no subclass's."""
    methods = [getattr(model, name, None) for name in ("predict", "predict_proba")]
    library = library_of(model)
    return library is not None and all(
        str(getattr(method, "__module__", "")).partition(".")[0] == library
        for method in methods
        if method is not None
    )


def _runs_no_user_code(part: Any) -> bool:
    """Whether a Pipeline's step may be run from any thread, in batches of any size."""
    if isinstance(part, list | tuple):
        return all(map(_runs_no_user_code, part))
    if not (callable(part) or hasattr(part, "transform")):
        return True
    module = getattr(part, "__module__", None) or type(part).__module__
    if module.partition(".")[0] not in ("sklearn", "numpy", "builtins"):
        return False
    return not hasattr(part, "get_params") or _runs_no_user_code([*part.get_params(False).values()])
