"""From games and weights to Shapley values and their errors, in batches of rows."""

from probshap.engine.cost import Cost, estimate_cost
from probshap.engine.job import Job, RowSet
from probshap.engine.outcome import Outcome
from probshap.engine.plan import Case, Effort
from probshap.engine.solve import Execution, solve

__all__ = [
    "Case",
    "Cost",
    "Effort",
    "Execution",
    "Job",
    "Outcome",
    "RowSet",
    "estimate_cost",
    "solve",
]
