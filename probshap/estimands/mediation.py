"""The part of each Shapley value that passes through a mediator."""

from collections.abc import Hashable
from typing import Any

from probshap.engine import Job
from probshap.graphs import Players


def read_mediators(through: Any, players: Players) -> dict[Hashable, tuple[int, ...]]:
    return {}


def with_mediators(job: Job, mediators: list[tuple[int, ...]]) -> Job:
    raise NotImplementedError
