"""Results, and the tables, descriptions and files made from them."""

from probshap.results.building import build_counterfactual, build_explanation
from probshap.results.comparison import Comparison, compare
from probshap.results.counterfactual import Counterfactual
from probshap.results.explanation import Explanation
from probshap.results.interactions import Interactions
from probshap.results.mediation import Through
from probshap.results.sensitivity import Sensitivity
from probshap.results.storage import load

__all__ = [
    "Comparison",
    "Counterfactual",
    "Explanation",
    "Interactions",
    "Sensitivity",
    "Through",
    "build_counterfactual",
    "build_explanation",
    "compare",
    "load",
]
