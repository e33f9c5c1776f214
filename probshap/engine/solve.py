"""Run a job: batch by batch, and round by round if there is a tolerance."""

import hashlib
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from probshap.common.checks import warn_of
from probshap.common.progress import progress_bar
from probshap.engine.checkpoint import Store
from probshap.engine.cost import Batch, checked_batches, count_cost, excess
from probshap.engine.estimate import Estimate
from probshap.engine.games import Runner
from probshap.engine.job import Job, RowSet, Task, Workload
from probshap.engine.outcome import Collector, Outcome
from probshap.engine.plan import Effort, Pattern
from probshap.engine.tolerance import MOST_ROUNDS, Shortfall
from probshap.engine.workers import Executor, Workers, check_executor


@dataclass(frozen=True)
class Execution:
    """How to run a job. `identity` is what a checkpoint must match, beyond the job itself."""

    tolerance: float | None = None
    executor: Executor | None = None
    checkpoint: str | os.PathLike[str] | None = None
    progress: bool | None = None
    identity: Mapping[str, np.ndarray] = field(default_factory=dict)
    label: str = "Explaining"


def solve(job: Job, rows: RowSet, effort: Effort, execution: Execution) -> Outcome:
    """The job's quantities and their errors for every row."""
    check_executor(execution.executor)
    cap = effort.coalitions
    if execution.tolerance is not None and cap is not None:
        # The cap is for later rounds: the first one starts no higher than it would without it.
        uncapped = (replace(effort, coalitions=None),)
        usual = _largest(job, (pattern for pattern, _ in rows.by_pattern()), uncapped)
        effort = replace(effort, coalitions=min(cap, len(usual.coalitions)))
    small = any(
        x is not None for x in (execution.tolerance, execution.executor, execution.checkpoint)
    )
    batches = checked_batches(job, rows, effort, small)
    with ExitStack() as stack:
        run = _Run(job, rows, batches, execution, stack)
        efforts: tuple[Effort, ...] = (effort,)
        run.claim(efforts)
        outcome, shortfall = run.round(efforts)
        while shortfall and not shortfall.met:
            more = run.next_effort(efforts, shortfall, cap)
            if more is None:
                break
            efforts = (*efforts, more)
            outcome, shortfall = run.round(efforts)
    outcome.work = run.describe(efforts)
    if shortfall is not None:
        outcome.work |= {"tolerance": execution.tolerance, "tolerance_met": shortfall.met}
        if not shortfall.met:
            unmet = f"`tolerance={execution.tolerance}` was not met within the limits"
            warn_of([f"{unmet}: the worst error is {shortfall.worst:.2g} of its row's spread."])
    return outcome


def _largest(job: Job, patterns: Iterable[Pattern], efforts: tuple[Effort, ...]) -> Workload:
    workloads = (each for pattern in patterns for each in job.workloads(pattern, efforts))
    return max(workloads, key=lambda workload: len(workload.coalitions))


class _Run:
    def __init__(
        self, job: Job, rows: RowSet, batches: list[Batch], execution: Execution, stack: ExitStack
    ) -> None:
        self.job, self.rows, self.batches, self.execution = job, rows, batches, execution
        self.patterns = list(dict.fromkeys(batch.pattern for batch in batches))
        bar = progress_bar(execution.label, "predictions", execution.progress, unit_scale=True)
        self.bar = stack.enter_context(bar)
        self.runner = Runner(self._count)
        self.workers = Workers(job, execution.executor, self.runner)
        folder = execution.checkpoint
        if folder is None and execution.tolerance is not None:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
        self.store = None if folder is None else Store(folder)

    def _count(self, predictions: int) -> None:
        if not self.bar.disable and not self.bar.n:
            self.bar.unpause()  # Compilation says nothing of the time that remains.
        self.bar.update(predictions)

    def workloads(self, efforts: tuple[Effort, ...]) -> list[Workload]:
        return [each for p in self.patterns for each in self.job.workloads(p, efforts)]

    def claim(self, efforts: tuple[Effort, ...]) -> None:
        """Record this job in the checkpoint, or check that the checkpoint is of this job."""
        if self.store is None or self.execution.checkpoint is None:
            return
        job, pattern = self.job, self.patterns[0]
        with_parts = job.estimand.quantities > job.estimand.players + 1
        settings = (efforts, self.execution.tolerance, with_parts, job.seed)
        identity = {
            "settings": np.array(repr(settings)),
            "rows": np.array(hashlib.sha256(self.rows.matrix.tobytes()).hexdigest()),
            **self.execution.identity,
            "predictions": job.predictor.predict(np.ascontiguousarray(self.rows.matrix[:1024].T)),
        }
        means = job.base_values(pattern, efforts, self.runner)
        identity["predictions or feature distributions"] = np.concatenate([[0.0], *means])
        identity["batches"] = np.array([len(batch.index) for batch in self.batches])
        identity["quantities, such as parts or interactions"] = np.array(job.estimand.quantities)
        self.store.claim(identity)

    def round(self, efforts: tuple[Effort, ...]) -> tuple[Outcome, Shortfall | None]:
        job, tolerance = self.job, self.execution.tolerance
        self.bar.total = count_cost(job, self.batches, efforts).predictions
        shape = (len(self.rows), len(job.predictor.outputs), job.estimand.quantities)
        collector = Collector(shape, efforts[-1].draws, self._common_coalitions(efforts))
        shortfall = None if tolerance is None else Shortfall(tolerance, job.estimand.players)
        kept = collector.outcome.coalition_values is not None
        for batch, estimate in self._results(efforts, kept):
            collector.add(batch.index, estimate)
            if shortfall is not None:
                shortfall.add(estimate)
        return collector.finish(), shortfall

    def next_effort(
        self, efforts: tuple[Effort, ...], shortfall: Shortfall, cap: int | None
    ) -> Effort | None:
        """The next round's effort, if any is allowed and would add to the work."""
        if len(efforts) >= MOST_ROUNDS:
            return None
        largest = _largest(self.job, self.patterns, efforts)
        coalitions = efforts[-1].coalitions or len(largest.coalitions)
        current = replace(efforts[-1], samples=largest.samples, coalitions=coalitions)
        done = count_cost(self.job, self.batches, efforts).predictions
        for effort in shortfall.steps(current, self.job.cases[0].game.reweights, cap):
            if effort.coalitions == coalitions:
                effort = replace(effort, coalitions=efforts[-1].coalitions)
            longer = (*efforts, effort)
            if excess(self.job, self.batches, longer) is None:
                grown = count_cost(self.job, self.batches, longer).predictions > done
                if grown or effort.draws != current.draws:
                    return effort
        return None

    def describe(self, efforts: tuple[Effort, ...]) -> dict[str, object]:
        workloads = self.workloads(efforts)
        most_samples = self.job.cases[0].game.most_samples
        return {
            "draws": efforts[-1].draws,
            "samples": math.ceil(min(max(each.samples for each in workloads), most_samples)),
            "coalitions": max(each.evaluated for each in workloads),
            "coalitions_sampled": any(each.coalitions_sampled for each in workloads),
            "predictions": count_cost(self.job, self.batches, efforts).predictions,
        }

    def _common_coalitions(self, efforts: tuple[Effort, ...]) -> np.ndarray | None:
        first, *others = (each.coalitions for each in self.workloads(efforts))
        same = all(np.array_equal(first, other) for other in others)
        return first if same and len(first) else None

    def _results(
        self, efforts: tuple[Effort, ...], with_coalitions: bool
    ) -> Iterator[tuple[Batch, Estimate]]:
        """Each batch's results, from the checkpoint where it has them."""
        store, now, missing = self.store, len(efforts), []
        saving = store is not None and self.execution.checkpoint is not None
        growing = store is not None and self.execution.tolerance is not None
        for b, batch in enumerate(self.batches):
            arrays = store.read(f"values-{now}-{b}") if store and saving else None
            if arrays:
                self.bar.total -= len(batch.index) * self.job.predictions(batch.pattern, efforts)[0]
                yield batch, Estimate.from_arrays(arrays)
            else:
                missing.append(b)

        def task(b: int) -> Task:
            accumulated = (
                store.read_accumulated(f"sums-{now - 1}-{b}") if store and growing else None
            )
            batch = self.batches[b]
            return Task(self.rows.matrix[batch.index], batch.pattern, efforts, accumulated)

        for b, (estimate, accumulated) in self.workers.run((b, task(b)) for b in missing):
            if store and growing:
                store.write_accumulated(f"sums-{now}-{b}", accumulated)
            if store and saving:
                arrays = estimate.to_arrays()
                if not with_coalitions:
                    del arrays["coalition_values"]
                store.write(f"values-{now}-{b}", arrays)
            if store and growing:
                store.remove(f"sums-{now - 1}-{b}")
            yield self.batches[b], estimate
