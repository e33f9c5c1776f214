"""Causal Shapley values with a posterior."""

from probshap.checks import ReliabilityWarning
from probshap.explainer import Explainer
from probshap.families import FeatureModel, Gaussian, fit
from probshap.graphs import ChainGraph
from probshap.predictors import PredictorDraws
from probshap.programs import do
from probshap.results import Explanation

__all__ = [
    "ChainGraph",
    "Explainer",
    "Explanation",
    "FeatureModel",
    "Gaussian",
    "PredictorDraws",
    "ReliabilityWarning",
    "do",
    "fit",
]
