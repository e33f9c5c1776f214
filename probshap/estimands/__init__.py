"""The quantities to estimate, each as interventions and weights for the engine."""

from probshap.estimands.problem import Problem
from probshap.estimands.shapley import Shapley

__all__ = ["Problem", "Shapley"]
