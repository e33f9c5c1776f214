"""Users' tables, and the matrices of numbers that stand for them."""

from probshap.tables.columns import Column
from probshap.tables.schema import Rows, Schema
from probshap.tables.training import Training

__all__ = ["Column", "Rows", "Schema", "Training"]
