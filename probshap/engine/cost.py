"""What a job will cost, how its rows are batched, and the limits past which it is refused."""

import math
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from probshap.engine.games import Runner
from probshap.engine.job import Job, RowSet, Task
from probshap.engine.outcome import DRAWS_IN_MEMORY
from probshap.engine.plan import Effort, Pattern

MOST_PREDICTIONS = 10**12
MOST_BYTES_PER_BATCH = 2**31
MOST_RESULT_BYTES = 2**34
MOST_COALITIONS = 2**20
MOST_DRAWS = 10**5
MOST_SAMPLES = 2**22

_BYTES_PER_BATCH = 2**29
_FEW_ROWS = 8
_PILOT_SECONDS = 1.0
_UNITS = (86400, "days"), (3600, "hours"), (60, "minutes")
_LONG = 3600


@dataclass(frozen=True)
class Cost:
    """What a call will take.

    Attributes
    ----------
    predictions
        The samples that the predictor is asked about.
    memory, disk
        Bytes of working arrays and results, and bytes of draws that go to a temporary file.
    seconds
        Scaled from a trial of about a second, without compilation.
    """

    predictions: int
    memory: int
    disk: int
    seconds: float = np.nan

    def __str__(self) -> str:
        disk = f", {self.disk / 1e6:,.0f} MB of disk" if self.disk else ""
        size, unit = next((pair for pair in _UNITS if self.seconds >= 2 * pair[0]), (1, "s"))
        advice = ". `posterior=False` and `samples=4` save the most" if self.seconds > _LONG else ""
        return (
            f"{self.predictions:,} predictions, about {float(f'{self.seconds / size:.2g}'):,g} "
            f"{unit}, {self.memory / 1e6:,.0f} MB of memory{disk}{advice}"
        )


@dataclass(frozen=True)
class Batch:
    pattern: Pattern
    index: np.ndarray


def cut_batches(job: Job, rows: RowSet, effort: Effort, small: bool = False) -> list[Batch]:
    """Batches of bounded memory. Checkpoints, workers and a tolerance need `small` ones.

    It also sets the job's `few_rows`.
    """
    batches = []
    for pattern, index in job.group_rows(rows):
        row_bytes = job.row_bytes(pattern, (effort,))
        size = min(_BYTES_PER_BATCH // row_bytes, job.most_rows)
        if small:
            budget = 2**23 if job.predictor.threadsafe else 2**20
            each = max(job.predictions(pattern, (effort,))[0], 1)
            size = min(size // 8, budget // each, math.ceil(len(rows) / 8))
        size = size // 8 * 8 if size > 8 else max(size, 1)
        batches += [Batch(pattern, index[i : i + size]) for i in range(0, len(index), size)]
    job.few_rows = all(len(batch.index) <= _FEW_ROWS for batch in batches)
    return batches


def count_cost(job: Job, batches: list[Batch], efforts: tuple[Effort, ...]) -> Cost:
    """The cost of reaching the last effort, apart from time."""
    sizes, predictions = _sizes(batches), 0
    for pattern, of_pattern in sizes.items():
        each, shared = job.predictions(pattern, efforts)
        predictions += each * sum(of_pattern) + shared
    cells = 8 * sum(map(sum, sizes.values())) * len(job.predictor.outputs)
    cells *= job.estimand.quantities
    draws = cells * (efforts[-1].draws or 0)
    disk = draws if draws > DRAWS_IN_MEMORY else 0
    return Cost(predictions, _working_bytes(job, sizes, efforts) + 3 * cells + draws - disk, disk)


def _sizes(batches: list[Batch]) -> dict[Pattern, list[int]]:
    """The numbers of rows in each pattern's batches."""
    sizes = defaultdict(list)
    for batch in batches:
        sizes[batch.pattern].append(len(batch.index))
    return sizes


def _working_bytes(job: Job, sizes: dict[Pattern, list[int]], efforts: tuple[Effort, ...]) -> int:
    return max(max(rows) * job.row_bytes(pattern, efforts) for pattern, rows in sizes.items())


def excess(job: Job, batches: list[Batch], efforts: tuple[Effort, ...]) -> str | None:
    """Why a job is past a limit and what to lower, or None if it is not."""
    effort = efforts[-1]
    for name, value, most in (
        ("draws", effort.draws, MOST_DRAWS),
        ("samples", effort.samples, MOST_SAMPLES),
        ("max_coalitions", min(effort.coalitions or 0, 2**job.estimand.players), MOST_COALITIONS),
    ):
        if value and value > most:
            return f"`{name}` is {value:,}, and the limit is {most:,}; lower it."
    if not batches:
        return None
    try:
        cost = count_cost(job, batches, efforts)
    except ValueError as error:  # The design would have too many weights.
        return str(error)
    largest = _working_bytes(job, _sizes(batches), efforts)
    if cost.predictions > MOST_PREDICTIONS:
        return (
            f"This job needs {cost.predictions:.2g} predictions, and the limit is "
            f"{MOST_PREDICTIONS:.0g}. Lower `samples`, `draws` or `max_coalitions`, use "
            "`posterior=False`, or explain fewer rows."
        )
    if largest > MOST_BYTES_PER_BATCH:
        return (
            f"This job needs {largest / 2**30:.1f} GiB of working memory, and the limit is "
            f"{MOST_BYTES_PER_BATCH / 2**30:.0f} GiB. Lower `draws` or `max_coalitions`, pick one "
            "`output`, or drop `decompose`, `through` or `interactions`."
        )
    if cost.memory - largest > MOST_RESULT_BYTES:
        return (
            f"The result needs {(cost.memory - largest) / 2**30:.1f} GiB of memory, and the limit "
            f"is {MOST_RESULT_BYTES / 2**30:.0f} GiB. Explain fewer rows at a time, pick one "
            "`output`, use `groups`, or drop `interactions`."
        )
    free = shutil.disk_usage(tempfile.gettempdir()).free if cost.disk else 0
    if cost.disk > free:
        return (
            f"The draws need {cost.disk / 1e9:.1f} GB in the temporary folder, which has "
            f"{free / 1e9:.1f} GB free. Explain fewer rows, lower `draws`, use "
            "`posterior=False`, or set TMPDIR."
        )
    return None


def checked_batches(job: Job, rows: RowSet, effort: Effort, small: bool) -> list[Batch]:
    """As `cut_batches`, refusing a job that is past a limit."""
    if reason := excess(job, [], (effort,)):
        raise ValueError(reason)
    batches = cut_batches(job, rows, effort, small)
    if reason := excess(job, batches, (effort,)):
        raise ValueError(reason)
    return batches


def estimate_cost(job: Job, rows: RowSet, effort: Effort) -> Cost:
    """Count the cost, and estimate the time from the start of each part of the first batch."""
    if reason := excess(job, [], (effort,)):
        raise ValueError(reason)
    batches = cut_batches(job, rows, effort)
    cost, first = count_cost(job, batches, (effort,)), batches[0]
    trials = job.trials(Task(rows.matrix[first.index], first.pattern, (effort,)))
    once = each = 0.0
    for trial in trials:
        _time(trial.work, 0)  # Compiles, and fills the caches.
        seconds, made = _time(trial.work, _PILOT_SECONDS / len(trials))
        seconds *= trial.predictions / max(made, 1)
        if trial.shared:
            once += seconds
        else:
            each += seconds
    per_row, shared = job.predictions(first.pattern, (effort,))
    return replace(cost, seconds=once + each * (cost.predictions - shared) / max(per_row, 1))


class _TimeIsUp(Exception):
    pass


def _time(work: Callable[[Runner], object], seconds: float) -> tuple[float, int]:
    """Stop the work after about `seconds`; return the time taken and the predictions made."""
    started, made = time.perf_counter(), 0

    def report(predictions: int) -> None:
        nonlocal made
        made += predictions
        if time.perf_counter() - started > seconds:
            raise _TimeIsUp

    with suppress(_TimeIsUp):
        work(Runner(report))
    return time.perf_counter() - started, made
