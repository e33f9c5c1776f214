"""What a result records about how it was made, and what a checkpoint must match."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from probshap.engine.checkpoint import SETTINGS
from probshap.families import FeatureModel
from probshap.graphs import ChainGraph
from probshap.predictors import Predictor

# These settings only describe a result, so a checkpoint need not match them.
_WORDING = ("label", "output_noun", "predictor_path", "predictor_draws")


def digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


def fingerprint(training: np.ndarray) -> tuple[int, str]:
    """The number of rows and the digest of whatever identifies a fit."""
    return len(training), digest(training)


def describe(
    features: FeatureModel,
    training: tuple[int, str],
    predictor: Predictor,
    graph: ChainGraph | None,
) -> dict[str, Any]:
    """Settings that say what was explained. `training` is a `fingerprint`."""
    return {
        "graph": graph and graph.describe(),
        "graph_text": graph and str(graph),
        "family": features.name,
        "inference": features.inference,
        "training_rows": None if features.training is None else training[0],
        "training_hash": training[1],
        "predictor": predictor.name,
        "scale": predictor.scale,
        "label": predictor.label,
        "output_noun": predictor.output_noun,
        "predictor_path": predictor.path,
        "predictor_draws": predictor.draws and f"{predictor.draws:,} {predictor.origin}",
    }


def covers(features: FeatureModel, predictor: Predictor, cases: int) -> list[str]:
    """Which uncertainties a posterior holds."""
    uncertain = {
        "features": features.inference is not None,
        "predictor": predictor.draws is not None,
        "graph": cases > 1,
    }
    return [name for name, held in uncertain.items() if held]


def identity(settings: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The settings, under the names that a refused checkpoint's message uses."""
    settings = {name: value for name, value in settings.items() if name not in _WORDING}
    return {
        "training data": np.array(settings["training_hash"]),
        SETTINGS: np.array(json.dumps(settings, default=str)),
    }
