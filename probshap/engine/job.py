"""One call's work, cut into batches of rows that any worker can do alone."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np

from probshap.engine.estimate import Estimate, Link, mix, weigh
from probshap.engine.games import Meter, Request, Values
from probshap.engine.games.base import labels, versions
from probshap.engine.ledger import Ledger, extend
from probshap.engine.plan import Case, Effort, Estimand, Pattern, Plan, Setting
from probshap.predictors import Predictor

type Place = tuple[int, int, int]
"""A request's case, its sum in the case's plan, and its number in the sum."""

type Ledgers = dict[Place, Ledger]


@dataclass(frozen=True)
class RowSet:
    """Encoded rows, with masks of their live players and of their unseen cells."""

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
    """A batch of rows. `efforts` holds every round's, the current one last."""

    rows: np.ndarray
    pattern: Pattern
    efforts: tuple[Effort, ...]
    ledgers: Ledgers | None = None


@dataclass(eq=False)
class Job:
    """Everything but the rows. It goes to each worker once.

    `few_rows` is set when the rows are cut into batches. It changes only the shape of blocks.
    """

    estimand: Estimand
    cases: tuple[Case, ...]
    predictor: Predictor
    link: Link | None = None
    seed: int = 0
    few_rows: bool = False
    _plans: dict[Any, dict[int, Plan]] = field(default_factory=dict, init=False)
    _shared: dict[Any, Ledger] = field(default_factory=dict, init=False)
    _lock: Any = field(default_factory=threading.RLock, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, f.name) for f in fields(self) if f.init)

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

    def run(self, task: Task, meter: Meter) -> tuple[Estimate, Ledgers]:
        """A batch's results, and its ledgers if the task came with any."""
        plans, estimates = self.plans(task.pattern, task.efforts), []
        ledgers: Ledgers = {}
        for case, plan in plans.items():
            parts: list[list[Values]] = [[] for _ in plan.sums]
            for (i, k), request in plan.requests():
                if (ledger := self.shared((case, i, k), task.pattern, task.efforts, meter)) is None:
                    old = (task.ledgers or {}).get((case, i, k))
                    ledger = extend(old, request, partial(self.evaluate, plan, task.rows, meter))
                    ledgers |= {} if task.ledgers is None else {(case, i, k): ledger}
                parts[i].append(plan.game.finish(ledger.values, ledger.stop))
            predictions = self._predict(task.rows, plan.draws)
            empty = np.zeros((*predictions.shape[:2], 1, 0))  # If no player can matter.
            nothing = Values(empty, empty, np.zeros(0))
            values = [Values.join(own or [nothing], len(task.rows)) for own in parts]
            estimates.append(weigh(plan, values, predictions, self.link))
        draws = [plan.draws for plan in plans.values()]
        shares = [
            self.cases[i].probability if own is None else len(own)
            for i, own in zip(plans, draws, strict=True)
        ]
        return self._finish(mix(estimates, shares, draws), task.efforts[-1]), ledgers

    def shared(
        self, place: Place, pattern: Pattern, efforts: tuple[Effort, ...], meter: Meter
    ) -> Ledger | None:
        """The values of a request, if all rows share them, as they do the base value."""
        plan = self.plans(pattern, efforts).get(place[0]) if efforts else None
        request = dict(plan.requests()).get(place[1:]) if plan else None
        if plan is None or request is None or not request.is_shared:
            return None
        with self._lock:
            if (key := (place, pattern, efforts)) not in self._shared:
                old = self.shared(place, pattern, efforts[:-1], meter)
                anything = np.zeros((1, request.shown.shape[1]))
                evaluate = partial(self.evaluate, plan, anything, meter)
                self._shared[key] = extend(old, request, evaluate)
            return self._shared[key]

    def evaluate(self, plan: Plan, rows: np.ndarray, meter: Meter, request: Request) -> Values:
        if request.changes:
            rows = rows.copy()
            rows[:, list(request.changes)] = list(request.changes.values())
        request = replace(request, few_rows=self.few_rows)
        return plan.game.evaluate(self.predictor, rows, request, meter)

    def draws_by_case(self, draws: int | None) -> list[np.ndarray | None]:
        """Each case's draws, in even proportion however many are taken."""
        if draws is None:
            return [None] * len(self.cases)
        place = (np.random.default_rng(self.seed).random() + np.arange(draws) * (2**0.5 - 1)) % 1
        edges = np.cumsum([case.probability for case in self.cases[:-1]])
        owner = np.searchsorted(edges, place)
        return [np.flatnonzero(owner == i) for i in range(len(self.cases))]

    def _predict(self, rows: np.ndarray, draws: np.ndarray | None) -> np.ndarray:
        """(rows, outputs, draws)."""
        used, which = np.unique(versions(self.predictor, draws), return_inverse=True)
        columns = np.ascontiguousarray(rows.T)
        return np.dstack([self.predictor.predict(columns, int(v)) for v in used])[:, :, which]

    def _finish(self, estimate: Estimate, effort: Effort) -> Estimate:
        """Take the noise out of the draws, and count the error from their finite number."""
        draws, noise = estimate.draws, np.square(estimate.noise)
        between, count = np.zeros_like(noise), draws.shape[2]
        if count > 1:
            between = np.maximum(self._chance_variance(draws, effort) - noise, 0) / count
            draws = self.estimand.denoise(draws, noise)
        return replace(estimate, draws=draws, variances=estimate.variances | {"draws": between})

    def _chance_variance(self, draws: np.ndarray, effort: Effort) -> Any:
        """The part of the draws' variance that moves their mean from one seed to the next."""
        count, models, one = draws.shape[2], self.predictor.draws or 1, len(self.cases) == 1
        if one and models == 1 and self.cases[0].game.centred_draws and self.link is None:
            return 0
        # Going through all of a predictor's draws equally often leaves none of them to chance.
        if one and count % models == 0 and effort.frozen:
            return 0
        if count % models or count == models:
            return draws.var(axis=2, ddof=1)
        cycles = draws.reshape(*draws.shape[:2], -1, models, draws.shape[3])
        return cycles.var(axis=2, ddof=1).mean(axis=2)
