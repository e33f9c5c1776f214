"""Look inside scikit-learn's searches, Pipelines and other wrappers."""

from collections.abc import Iterator

from probshap.common.types import Model
from probshap.predictors.calls import extends, library_of

_MEMBERS_READ = 8  # Enough for a vote or a stack; the members of a forest are all alike.


def searched(model: Model) -> Model:
    """The model that a search or a `FrozenEstimator` stands for, or else the model itself."""
    if extends(model, "FrozenEstimator"):
        return searched(model.estimator)
    if extends(model, "BaseSearchCV") and hasattr(model, "best_estimator_"):
        return searched(model.best_estimator_)
    return model


def final_estimator(model: Model) -> Model:
    """The estimator whose outputs the model passes on unchanged."""
    model = searched(model)
    return final_estimator(model.steps[-1][1]) if is_pipeline(model) else model


def is_pipeline(model: object) -> bool:
    return library_of(model) == "sklearn" and extends(model, "Pipeline")


def receivers(model: Model) -> Iterator[Model]:
    """The model, then the fitted estimators inside it that it may hand its own table to."""
    yield model
    if library_of(model) != "sklearn":
        return
    if (inner := searched(model)) is not model:
        members = [inner]
    elif is_pipeline(model):
        members = [step for _, step in model.steps if step not in (None, "passthrough")][:1]
    elif isinstance(getattr(model, "estimators_", None), list):
        members = model.estimators_[:_MEMBERS_READ]
    elif calibrated := getattr(model, "calibrated_classifiers_", None):
        members = [calibrated[0].estimator]
    else:
        members = [getattr(model, name, None) for name in ("regressor_", "estimator_")]
    for member in members:
        if member is not None:
            yield from receivers(member)
