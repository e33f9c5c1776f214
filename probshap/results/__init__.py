"""Explanations, and the tables, words and files made from them."""

from probshap.results.building import build_explanation
from probshap.results.comparison import Comparison, compare
from probshap.results.explanation import Explanation
from probshap.results.sensitivity import Sensitivity
from probshap.results.storage import load

__all__ = ["Comparison", "Explanation", "Sensitivity", "build_explanation", "compare", "load"]
