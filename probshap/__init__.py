"""Causal Shapley values with a posterior.

Each name is imported when it is first used, so that `probshap --help` need not load JAX.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

__all__ = [
    "ChainGraph",
    "Comparison",
    "Counterfactual",
    "Explainer",
    "Explanation",
    "FeatureModel",
    "Gaussian",
    "Interactions",
    "PredictorDraws",
    "Program",
    "ReliabilityWarning",
    "Sensitivity",
    "Through",
    "check_formula",
    "compare",
    "do",
    "explain_sequences",
    "fit",
    "load",
]

_MODULES = {
    "common.checks": ["ReliabilityWarning"],
    "explainer": ["Explainer"],
    "families": ["FeatureModel", "Gaussian", "fit"],
    "formula": ["check_formula"],
    "graphs": ["ChainGraph"],
    "predictors": ["PredictorDraws"],
    "programs": ["Program", "do"],
    "results": [
        "Comparison",
        "Counterfactual",
        "Explanation",
        "Interactions",
        "Sensitivity",
        "Through",
        "compare",
        "load",
    ],
    "sequences": ["explain_sequences"],
}

if TYPE_CHECKING:
    from probshap.common.checks import ReliabilityWarning
    from probshap.explainer import Explainer
    from probshap.families import FeatureModel, Gaussian, fit
    from probshap.formula import check_formula
    from probshap.graphs import ChainGraph
    from probshap.predictors import PredictorDraws
    from probshap.programs import Program, do
    from probshap.results import (
        Comparison,
        Counterfactual,
        Explanation,
        Interactions,
        Sensitivity,
        Through,
        compare,
        load,
    )
    from probshap.sequences import explain_sequences
else:  # Hidden from type checkers, so that they still report a misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        if name.isidentifier() and not name.startswith("_") and find_spec(f"{__name__}.{name}"):
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
