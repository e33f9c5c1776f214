"""The work of one call, in batches of rows that are independent of one another."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from probshap.engine.accumulated import AccumulatedValues, extend
from probshap.engine.estimate import Estimate, Link, mix, weigh
from probshap.engine.games import Request, Runner, Values
from probshap.engine.games.background_table import StratumRequest
from probshap.engine.games.base import labels, versions
from probshap.engine.plan import Case, Effort, Estimand, Pattern, Plan, Setting
from probshap.predictors import Predictor

type Place = tuple[int, int, int]
"""Where a request is: the numbers of its case, of its weighted sum, and of itself in that sum."""

type Accumulated = dict[Place, AccumulatedValues]

_COPIES = 3  # of each working array, while a batch is computed


@dataclass(frozen=True)
class RowSet:
    """Encoded rows, with masks of the players that can matter and of cells new to the model."""

    matrix: np.ndarray
    live: np.ndarray
    unseen: np.ndarray

    def __len__(self) -> int:
        return len(self.matrix)

    def by_pattern(self) -> Iterator[tuple[Pattern, np.ndarray]]:
        label = labels(np.hstack([self.live, self.unseen]))
        order = np.argsort(label, kind="stable")
        for index in np.split(order, np.flatnonzero(np.diff(label[order])) + 1):
            live, unseen = self.live[index[0]].tolist(), self.unseen[index[0]].tolist()
            yield Pattern(tuple(live), tuple(unseen)), index


@dataclass(frozen=True)
class Task:
    """A batch of rows. `efforts` has one item for each round so far, the current one last."""

    rows: np.ndarray
    pattern: Pattern
    efforts: tuple[Effort, ...]
    accumulated: Accumulated | None = None


class Workload(NamedTuple):
    """What is evaluated for one case: the mean samples for a coalition, and the coalitions.

    `coalitions` is a mask of those that a result may list, and `evaluated` includes any others.
    """

    samples: float
    coalitions: np.ndarray
    evaluated: int
    coalitions_sampled: bool


class Trial(NamedTuple):
    """A part of a job that can be timed. It makes `predictions` for each row, or once if shared."""

    work: Callable[[Runner], object]
    predictions: int
    shared: bool


@dataclass(eq=False)
class Job:
    """Everything about a call but its rows. It is sent to each worker once.

    `few_rows` is set when the rows are cut into batches. It changes only the shape of blocks.
    """

    most_rows: ClassVar[int] = 256  # in a batch

    estimand: Estimand
    cases: tuple[Case, ...]
    predictor: Predictor
    link: Link | None = None
    seed: int = 0
    few_rows: bool = False
    _plans: dict[tuple[Pattern, tuple[Effort, ...]], dict[int, Plan]] = field(
        default_factory=dict, init=False
    )
    _shared: dict[tuple[Place, Pattern, tuple[Effort, ...]], AccumulatedValues] = field(
        default_factory=dict, init=False
    )
    _lock: AbstractContextManager[bool] = field(default_factory=threading.RLock, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = {f.name: getattr(self, f.name) for f in fields(self) if f.init}
        return partial(type(self), **arguments), ()

    def plans(self, pattern: Pattern, efforts: tuple[Effort, ...]) -> dict[int, Plan]:
        """A plan for each case that has any of the draws."""
        with self._lock:
            if (pattern, efforts) not in self._plans:
                earlier = self.plans(pattern, efforts[:-1]) if len(efforts) > 1 else {}
                common = self.predictor, pattern, efforts[-1]
                linked = self.link is not None
                self._plans[pattern, efforts] = {
                    i: self.estimand.plan(
                        Setting(self.cases[i], *common, draws, linked, self.seed, earlier.get(i))
                    )
                    for i, draws in enumerate(self.draws_by_case(efforts[-1].draws))
                    if draws is None or len(draws)
                }
            return self._plans[pattern, efforts]

    def predictions(self, pattern: Pattern, efforts: tuple[Effort, ...]) -> tuple[int, int]:
        """The predictions for each row of a pattern, and those that all its rows share."""
        counts = [0, 0]
        for plan in self.plans(pattern, efforts).values():
            for _, request in plan.requests():
                counts[request.is_shared] += plan.game.predictions(request, self.predictor)
        return counts[0], counts[1]

    def group_rows(self, rows: RowSet) -> Iterator[tuple[Pattern, np.ndarray]]:
        """The numbers of the rows that can share a batch, group by group."""
        return rows.by_pattern()

    def workloads(self, pattern: Pattern, efforts: tuple[Effort, ...]) -> list[Workload]:
        workloads = []
        for plan in self.plans(pattern, efforts).values():
            strata = [r for r in plan.centre.requests if isinstance(r, StratumRequest)]
            evaluated = max([len(plan.coalitions), *map(len, strata)])
            sampled = plan.centre.sampling is not None
            workloads.append(Workload(plan.samples, plan.coalitions, evaluated, sampled))
        return workloads

    def row_bytes(self, pattern: Pattern, efforts: tuple[Effort, ...]) -> int:
        """The working memory that one row takes."""
        numbers = sum(plan.numbers_per_row for plan in self.plans(pattern, efforts).values())
        return 8 * _COPIES * len(self.predictor.outputs) * max(numbers, 1)

    def base_values(
        self, pattern: Pattern, efforts: tuple[Effort, ...], runner: Runner
    ) -> list[np.ndarray]:
        """The values of the empty coalition, by which a checkpoint recognises the feature model."""
        cases = self.plans(pattern, efforts)
        bases = (self.shared((i, 0, 0), pattern, efforts, runner) for i in cases)
        return [base.values.mean.ravel() for base in bases if base is not None]

    def trials(self, task: Task) -> list[Trial]:
        """A batch's requests, which differ in speed and so are timed apart."""
        trials = []
        for plan in self.plans(task.pattern, task.efforts).values():
            for _, request in plan.requests():
                rows = task.rows[:1] if request.is_shared else task.rows
                work = partial(self.evaluate, plan, rows, request=request)
                predictions = plan.game.predictions(request, self.predictor)
                trials.append(Trial(work, predictions, request.is_shared))
        return trials

    def run(self, task: Task, runner: Runner) -> tuple[Estimate, Accumulated]:
        """A batch's results, and its accumulated values if the task came with any."""
        plans, estimates = self.plans(task.pattern, task.efforts), []
        accumulated: Accumulated = {}
        for case, plan in plans.items():
            parts: list[list[Values]] = [[] for _ in plan.sums]
            for (i, k), request in plan.requests():
                found = self.shared((case, i, k), task.pattern, task.efforts, runner)
                if found is None:
                    old = (task.accumulated or {}).get((case, i, k))
                    found = extend(old, request, partial(self.evaluate, plan, task.rows, runner))
                    if task.accumulated is not None:
                        accumulated[case, i, k] = found
                parts[i].append(plan.game.finish(found.values, found.stop))
            predictions = self._predict(task.rows, plan.draws)
            empty = np.zeros((*predictions.shape[:2], 1, 0))  # If no player can matter.
            nothing = Values(empty, empty, np.zeros(0))
            values = [Values.join(part or [nothing], len(task.rows)) for part in parts]
            estimates.append(weigh(plan, values, predictions, self.link))
        draws = [plan.draws for plan in plans.values()]
        shares = [
            self.cases[i].probability if numbers is None else len(numbers)
            for i, numbers in zip(plans, draws, strict=True)
        ]
        return self._finish(mix(estimates, shares, draws), task.efforts[-1]), accumulated

    def shared(
        self, place: Place, pattern: Pattern, efforts: tuple[Effort, ...], runner: Runner
    ) -> AccumulatedValues | None:
        """The values of a request, if all rows share them, as they do the base value."""
        plan = self.plans(pattern, efforts).get(place[0]) if efforts else None
        request = dict(plan.requests()).get(place[1:]) if plan else None
        if plan is None or request is None or not request.is_shared:
            return None
        with self._lock:
            key = place, pattern, efforts
            if key not in self._shared:
                old = self.shared(place, pattern, efforts[:-1], runner)
                anything = np.zeros((1, request.shown.shape[1]))
                evaluate = partial(self.evaluate, plan, anything, runner)
                self._shared[key] = extend(old, request, evaluate)
            return self._shared[key]

    def evaluate(self, plan: Plan, rows: np.ndarray, runner: Runner, request: Request) -> Values:
        if request.changes:
            rows = rows.copy()
            rows[:, list(request.changes)] = list(request.changes.values())
        request = replace(request, few_rows=self.few_rows)
        return plan.game.evaluate(self.predictor, rows, request, runner)

    def draws_by_case(self, draws: int | None) -> list[np.ndarray | None]:
        """The numbers of each case's draws, which are spread evenly by its probability."""
        if draws is None:
            return [None] * len(self.cases)
        place = (np.random.default_rng(self.seed).random() + np.arange(draws) * (2**0.5 - 1)) % 1
        edges = np.cumsum([case.probability for case in self.cases[:-1]])
        case_of_draw = np.searchsorted(edges, place)
        return [np.flatnonzero(case_of_draw == i) for i in range(len(self.cases))]

    def _predict(self, rows: np.ndarray, draws: np.ndarray | None) -> np.ndarray:
        """The model's own predictions: (rows, outputs, draws)."""
        used, which = np.unique(versions(self.predictor, draws), return_inverse=True)
        columns = np.ascontiguousarray(rows.T)
        return np.dstack([self.predictor.predict(columns, int(v)) for v in used])[:, :, which]

    def _finish(self, estimate: Estimate, effort: Effort) -> Estimate:
        """Remove Monte Carlo noise from the draws, and add the error from their finite number."""
        draws, noise = estimate.draws, np.square(estimate.noise)
        between, count = np.zeros_like(noise), draws.shape[2]
        if count > 1:
            between = np.maximum(self._chance_variance(draws, effort) - noise, 0) / count
        if count > 1 and noise.any():
            draws = self.estimand.denoise(draws, noise)
        return replace(estimate, draws=draws, variances=estimate.variances | {"draws": between})

    def _chance_variance(self, draws: np.ndarray, effort: Effort) -> np.ndarray | float:
        """The part of the draws' variance that moves their mean from one seed to the next."""
        count, models, one = draws.shape[2], self.predictor.draws or 1, len(self.cases) == 1
        if one and models == 1 and self.cases[0].game.centred_draws and self.link is None:
            return 0
        # If each draw of the predictor is used equally often, their mean has no sampling error.
        if one and count % models == 0 and effort.frozen:
            return 0
        if count % models or count == models:
            return draws.var(axis=2, ddof=1)
        cycles = draws.reshape(*draws.shape[:2], -1, models, draws.shape[3])
        return cycles.var(axis=2, ddof=1).mean(axis=2)
