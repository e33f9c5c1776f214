"""Causal Shapley values with a posterior."""

from probshap.common.checks import ReliabilityWarning
from probshap.explainer import Explainer
from probshap.families import FeatureModel, Gaussian, fit
from probshap.formula import check_formula
from probshap.graphs import ChainGraph
from probshap.predictors import PredictorDraws
from probshap.programs import Program, do
from probshap.results import Comparison, Explanation, Sensitivity, compare, load
from probshap.sequences import explain_sequences

__all__ = [
    "ChainGraph",
    "Comparison",
    "Explainer",
    "Explanation",
    "FeatureModel",
    "Gaussian",
    "PredictorDraws",
    "Program",
    "ReliabilityWarning",
    "Sensitivity",
    "check_formula",
    "compare",
    "do",
    "explain_sequences",
    "fit",
    "load",
]
