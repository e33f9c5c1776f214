"""Conditionals of a user's model: ancestral where that is exact, else enumerated or by chains."""

from probshap.programs.conditionals.chains import LEAST_BLOCK
from probshap.programs.conditionals.conditional import Conditional
from probshap.programs.conditionals.diagnostics import cautions, review

__all__ = ["LEAST_BLOCK", "Conditional", "cautions", "review"]
