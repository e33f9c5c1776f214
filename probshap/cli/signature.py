"""Find out which columns a model needs, and of which types."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from probshap.cli.cells import Need
from probshap.common.checks import listing
from probshap.predictors.libraries import library_of


@dataclass(frozen=True)
class Signature:
    """What a model tells of its inputs: their `names` or else their `count`, if anything.

    `needs` has the type of each, by position, where the model knows it. `unplaced` holds the
    levels of categorical inputs whose positions it does not know.
    """

    names: list[str] | None = None
    count: int | None = None
    needs: dict[int, Need] = field(default_factory=dict)
    unplaced: list[list[Hashable]] = field(default_factory=list)


def signature(model: Any) -> Signature:
    owner = getattr(model, "__self__", None)
    model = owner if library_of(owner) else model
    library = library_of(model)
    if library == "xgboost":
        return _xgboost_signature(model.get_booster() if hasattr(model, "fit") else model)
    if library == "lightgbm":
        return _lightgbm_signature(model.booster_ if hasattr(model, "fit") else model)
    names = getattr(model, "feature_names_" if library == "catboost" else "feature_names_in_", None)
    if names is None:
        return Signature(count=getattr(model, "n_features_in_", None))
    return Signature(_real_names(list(names)), len(names))


def _real_names(names: list[str] | None) -> list[str] | None:
    made_up = all(name in (str(i), f"Column_{i}") for i, name in enumerate(names or ()))
    return None if made_up else names


def _xgboost_signature(booster: Any) -> Signature:
    from probshap.predictors.trees.reading import read_trees

    count, kinds = booster.num_features(), booster.feature_types or ()
    levels = read_trees(booster, []).levels if "c" in kinds else {}
    needs = dict.fromkeys(range(count), Need("number"))
    needs |= {j: Need("category", tuple(own), closed=True) for j, own in levels.items()}
    return Signature(_real_names(booster.feature_names), count, needs)


def _lightgbm_signature(booster: Any) -> Signature:
    """The file lists the levels of pandas categories, but marks only the unordered columns."""
    names, levels = booster.feature_name(), booster.pandas_categorical or []
    marked = booster.params.get("categorical_feature") or booster.params.get("categorical_column")
    marked = sorted(j for j in marked or () if isinstance(j, int))
    needs = dict.fromkeys(range(len(names)), Need("number"))
    if len(marked) != len(levels):
        return Signature(_real_names(names), len(names), needs, levels)
    needs |= {j: Need("category", tuple(own)) for j, own in zip(marked, levels, strict=True)}
    return Signature(_real_names(names), len(names), needs)


def needs_of(model: Signature, inputs: list[str], categorical: list[str]) -> dict[str, Need]:
    """The needs by column, where `inputs` names the model's and the user adds `categorical`."""
    needs = {inputs[j]: need for j, need in model.needs.items()}
    declared = [name for name in inputs if name in categorical]
    if model.unplaced:
        if len(declared) != len(model.unplaced):
            levels = "; ".join(listing(own, 3) for own in model.unplaced)
            raise ValueError(
                f"The model has {len(model.unplaced)} columns of categories ({levels}), but does "
                "not say which they are. Pass all their names to --categorical."
            )
        pairs = zip(declared, model.unplaced, strict=True)
        needs |= {name: Need("category", tuple(own)) for name, own in pairs}
    if numeric := [name for name in declared if name in needs and needs[name].kind == "number"]:
        raise ValueError(f"The model takes {listing(numeric)} as numbers; drop --categorical.")
    return dict.fromkeys(categorical, Need("category")) | needs
