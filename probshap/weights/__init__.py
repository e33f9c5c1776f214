"""Linear maps from coalition values to Shapley values: exact, asymmetric or sampled."""

from probshap.weights.design import Design, make_design, walk_design
from probshap.weights.gaussian_process import Prior

__all__ = ["Design", "Prior", "make_design", "walk_design"]
