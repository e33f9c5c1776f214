"""Explanations, and the tables and words made from them."""

from probshap.results.building import build_explanation
from probshap.results.explanation import Explanation

__all__ = ["Explanation", "build_explanation"]
