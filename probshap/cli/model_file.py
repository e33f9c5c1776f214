"""Load a model from its file or module. No file is unpickled."""

import pkgutil
import sys
from collections.abc import Hashable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from probshap.cli.messages import notify
from probshap.common.types import Model

if TYPE_CHECKING:
    import xgboost

_FORMS = "Pass a file from XGBoost's or LightGBM's save_model, or module:name for any other model."


def load_model(source: str) -> Model:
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
        return _with_early_stopping(module.Booster(model_file=bytearray(content)))
    except Exception as error:  # Each library has an error class of its own.
        raise ValueError(f"{library} cannot load {path}, which may be damaged. {_FORMS}") from error


def _import(source: str) -> Model:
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


def _lightgbm_booster(lightgbm: ModuleType, text: str) -> Model:
    if "\nend of parameters" not in text:  # LightGBM would abort the process.
        raise ValueError("The file is cut short.")
    return lightgbm.Booster(model_str=text)


def _with_early_stopping(booster: "xgboost.Booster") -> "xgboost.Booster":
    """Cut a booster at its best round if scikit-learn's interface saved it, as that predicts."""
    rounds = booster.num_boosted_rounds()
    best = int(booster.attr("best_iteration") or rounds) + 1
    if best >= rounds:
        return booster
    if booster.attr("scikit_learn") is None:
        notify("note", f"Using all {rounds} rounds, as Booster.predict does, not the best {best}.")
        return booster
    notify("note", f"Using the first {best} of {rounds} rounds, where training stopped early.")
    return booster[:best]


def output_label(model: object, text: str | None) -> Hashable | None:
    """The class or output that `text` names."""
    if text is None:
        return None
    classes = getattr(getattr(model, "__self__", model), "classes_", None)
    if classes is None:
        return int(text) if text.isdecimal() else text
    return next((label for label in classes if str(label) == text), text)
