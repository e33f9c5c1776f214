"""Causal Shapley values with a posterior."""

from probshap.checks import ReliabilityWarning
from probshap.explainer import Explainer
from probshap.families import FeatureModel, Gaussian, fit
from probshap.graphs import ChainGraph
from probshap.predictors import PredictorDraws
from probshap.programs import do
from probshap.results import Comparison, Explanation, Sensitivity, compare, load

__all__ = [
    "ChainGraph",
    "Comparison",
    "Explainer",
    "Explanation",
    "FeatureModel",
    "Gaussian",
    "PredictorDraws",
    "ReliabilityWarning",
    "Sensitivity",
    "compare",
    "do",
    "fit",
    "load",
]
