"""Shapley values with the interaction value of each pair of players."""

from probshap.engine import Job


def with_interactions(job: Job) -> Job:
    raise NotImplementedError
