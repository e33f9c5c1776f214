"""A Bayesian mixture over columns of any type, whose conditionals are closed-form for any mask."""

from probshap.families.mixture.family import MixtureFamily

__all__ = ["MixtureFamily"]
