"""The default family: a Bayesian mechanism for each column, given its parents in the graph."""

from probshap.families.mechanisms.family import Mechanisms, MechanismsFamily

__all__ = ["Mechanisms", "MechanismsFamily"]
