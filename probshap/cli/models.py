"""Load a model, and find out which columns it needs. No file is unpickled."""

import pkgutil
import sys
from collections.abc import Hashable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from probshap.checks import listing
from probshap.cli.cells import Need
from probshap.cli.messages import say
from probshap.predictors.libraries import library_of

_FORMS = "Pass a file from XGBoost's or LightGBM's save_model, or module:name for any other model."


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


def load_model(source: str) -> Any:
    path = Path(source)
    if ":" in source and not path.exists() and source.rpartition(":")[2][:1].isidentifier():
        return _import(source)
    content = path.read_bytes()
    if content.startswith(b"tree"):
        library = "lightgbm"
    elif content.lstrip().startswith(b"{") and b"learner" in content:
        library = "xgboost"
    elif content.startswith(b"\x80") or path.suffix.lower() in (".pkl", ".pickle", ".joblib"):
        raise ValueError(
            f"{path} is a pickle, which can run any code when it is opened. If you trust it, load "
            "it in a module of your own and pass --model module:name."
        )
    else:
        raise ValueError(f"{path} is not a model file that probshap reads. {_FORMS}")
    try:
        module = import_module(library)
    except ModuleNotFoundError:
        raise ValueError(f"Reading {path} needs `pip install {library}`.") from None
    try:
        if library == "lightgbm":
            return _lightgbm_booster(module, path.read_text(encoding="utf-8"))
        return _as_it_predicts(module.Booster(model_file=bytearray(content)))
    except Exception as error:  # Each library has an error class of its own.
        raise ValueError(f"{library} cannot load {path}, which may be damaged. {_FORMS}") from error


def _import(source: str) -> Any:
    """`module:name`, from the current folder or the installed packages, or `file.py:name`."""
    module, _, name = source.rpartition(":")
    folder = Path.cwd()
    if module.endswith(".py"):
        file = Path(module).resolve(strict=True)
        folder, module = file.parent, file.stem
    sys.path.insert(0, str(folder))
    try:
        return pkgutil.resolve_name(f"{module}:{name}")
    except Exception as error:
        raise ValueError(
            f"Importing --model {source} failed with {type(error).__name__}: {error}."
        ) from error


def _lightgbm_booster(lightgbm: Any, text: str) -> Any:
    if "\nend of parameters" not in text:  # LightGBM would abort the process.
        raise ValueError("The file is cut short.")
    return lightgbm.Booster(model_str=text)


def _as_it_predicts(booster: Any) -> Any:
    """After early stopping, scikit-learn's interface predicts with the best round."""
    best, rounds = booster.attr("best_iteration"), booster.num_boosted_rounds()
    if best is None or int(best) + 1 >= rounds:
        return booster
    if booster.attr("scikit_learn") is None:
        say(
            "note",
            f"Using all {rounds} rounds, as Booster.predict does, not the best {int(best) + 1}.",
        )
        return booster
    say(
        "note", f"Using the first {int(best) + 1} of {rounds} rounds, where training stopped early."
    )
    return booster[: int(best) + 1]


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


def output_label(model: Any, text: str | None) -> Hashable | None:
    """The class or output that `text` spells."""
    if text is None:
        return None
    classes = getattr(getattr(model, "__self__", model), "classes_", None)
    if classes is None:
        return int(text) if text.isdecimal() else text
    return next((label for label in classes if str(label) == text), text)
