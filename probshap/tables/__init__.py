"""Users' tables, and the matrices of numbers that stand for them."""

from probshap.tables.columns import Column
from probshap.tables.schema import Rows, Schema, Training

__all__ = ["Column", "Rows", "Schema", "Training"]
