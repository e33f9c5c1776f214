"""Structural equations: infer a row's noise, and run the program again with some columns set."""

from probshap.programs.structural.base import StructuralEquations
from probshap.programs.structural.reference import ReferenceProgram

__all__ = ["ReferenceProgram", "StructuralEquations"]
