"""The default family: a Bayesian mechanism for each column, given its parents in the graph."""

from probshap.families.mechanisms.family import AutoFamily, Mechanisms, predictive

__all__ = ["AutoFamily", "Mechanisms", "predictive"]
