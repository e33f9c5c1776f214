"""Linear maps from coalition values to Shapley values and interaction values."""

from probshap.weights.design import Design, make_design, walk_design
from probshap.weights.gaussian_process import KernelPrior

__all__ = ["Design", "KernelPrior", "make_design", "walk_design"]
