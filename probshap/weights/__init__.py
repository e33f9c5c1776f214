"""Linear maps from coalition values to Shapley values: exact, asymmetric or sampled."""

from probshap.weights.design import Design, make_design

__all__ = ["Design", "make_design"]
