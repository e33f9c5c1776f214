"""Evaluate interventions and apply weights to their values, in batches of rows."""

from probshap.engine.cost import Cost, estimate_cost
from probshap.engine.job import Job, RowSet
from probshap.engine.outcome import Outcome
from probshap.engine.plan import Case, Effort, Estimand, Plan, Setting, WeightedSum
from probshap.engine.solve import Execution, solve

__all__ = [
    "Case",
    "Cost",
    "Effort",
    "Estimand",
    "Execution",
    "Job",
    "Outcome",
    "Plan",
    "RowSet",
    "Setting",
    "WeightedSum",
    "estimate_cost",
    "solve",
]
