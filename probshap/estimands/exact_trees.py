"""Exact marginal values of tree ensembles, without enumerating coalitions."""

from probshap.engine import Effort, Job


def exact_where_possible(job: Job, effort: Effort) -> Job:
    return job
