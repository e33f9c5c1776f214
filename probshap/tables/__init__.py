"""Users' tables, and their encoding as float64 matrices."""

from probshap.tables.columns import Column
from probshap.tables.schema import Rows, Schema
from probshap.tables.training import Training

__all__ = ["Column", "Rows", "Schema", "Training"]
