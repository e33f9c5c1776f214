"""One call's work, cut into batches of rows that any worker can do alone."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probshap.engine.denoise import denoise
from probshap.engine.estimate import Estimate, Link, mix, weigh
from probshap.engine.ledger import Ledger, extend
from probshap.engine.plan import Case, Effort, Plan, make_plan
from probshap.games import Meter, Request, Values
from probshap.predictors import Predictor
from probshap.weights import Prior

type Arrays = dict[str, np.ndarray]

_QUIET_NUGGET, _NOISY_NUGGET = 0.02, 0.2


class Pattern(NamedTuple):
    """What makes rows need different plans: the players that can matter, and unseen cells."""

    live: tuple[bool, ...]
    unseen: tuple[bool, ...]


@dataclass(frozen=True)
class RowSet:
    """Encoded rows, with masks of their live players and of their unseen cells."""

    matrix: np.ndarray
    live: np.ndarray
    unseen: np.ndarray

    def __len__(self) -> int:
        return len(self.matrix)

    def by_pattern(self) -> Iterator[tuple[Pattern, np.ndarray]]:
        packed = np.packbits(np.hstack([self.live, self.unseen]), axis=1)
        _, label = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)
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
    ledgers: dict[int, Ledger] | None = None


@dataclass(eq=False)
class Job:
    """Everything but the rows. It goes to each worker once.

    Attributes
    ----------
    membership
        A mask of players by columns.
    order
        The players in the order in which results list them.
    context
        A mask of the columns that are present in every coalition, the empty one too.
    """

    cases: tuple[Case, ...]
    predictor: Predictor
    membership: np.ndarray
    order: np.ndarray
    context: np.ndarray
    link: Link | None = None
    decompose: bool = False
    seed: int = 0
    _plans: dict[Any, dict[int, Plan]] = field(default_factory=dict, init=False)
    _bases: dict[Any, Ledger] = field(default_factory=dict, init=False)
    _lock: Any = field(default_factory=threading.RLock, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, f.name) for f in fields(self) if f.init)

    @property
    def quantities(self) -> int:
        return len(self.membership) * (3 if self.decompose else 1) + 1

    def plans(self, pattern: Pattern, efforts: tuple[Effort, ...]) -> dict[int, Plan]:
        """A plan for each case that has any of the draws."""
        with self._lock:
            if (pattern, efforts) not in self._plans:
                earlier = self.plans(pattern, efforts[:-1]) if len(efforts) > 1 else {}
                self._plans[pattern, efforts] = {
                    i: self._plan(i, pattern, efforts[-1], draws, earlier.get(i))
                    for i, draws in enumerate(self.deal(efforts[-1].draws))
                    if draws is None or len(draws)
                }
            return self._plans[pattern, efforts]

    def predictions(self, pattern: Pattern, efforts: tuple[Effort, ...]) -> tuple[int, int]:
        """The predictions for each row of a pattern, and those that all its rows share."""
        each = shared = 0
        for i, plan in self.plans(pattern, efforts).items():
            count = partial(self.cases[i].game.predictions, predictor=self.predictor)
            each += count(plan.request.take(~plan.shared))
            shared += count(plan.request.take(plan.shared))
        return each, shared

    def run(self, task: Task, meter: Meter) -> tuple[Arrays, dict[int, Ledger]]:
        """A batch's results, and its ledgers if the task came with any."""
        plans = self.plans(task.pattern, task.efforts)
        estimates, ledgers = [], {}
        for i, plan in plans.items():
            values, ledger = self._values(i, plan, task, meter)
            if task.ledgers is not None and ledger is not None:
                ledgers[i] = ledger
            predictions = self._predict(task.rows, plan.request)
            common = self.cases[i].game.common_noise
            estimates.append(weigh(plan, values, predictions, self.link, common, self.decompose))
        draws = [plan.request.draws for plan in plans.values()]
        shares = [
            self.cases[i].probability if own is None else len(own)
            for i, own in zip(plans, draws, strict=True)
        ]
        return self._summarise(mix(estimates, shares, draws), task), ledgers

    def base(
        self, i: int, pattern: Pattern, efforts: tuple[Effort, ...], meter: Meter
    ) -> Ledger | None:
        """The empty coalition's value, if all rows share it."""
        with self._lock:
            plan = self.plans(pattern, efforts).get(i) if efforts else None
            if plan is None or not plan.shared.any():
                return None
            if (key := (i, pattern, efforts)) not in self._bases:
                old = self.base(i, pattern, efforts[:-1], meter)
                anything = np.zeros((1, self.membership.shape[1]))
                request = plan.request.take(plan.shared)
                self._bases[key] = self._extend(i, old, anything, request, meter)
            return self._bases[key]

    def _plan(
        self, i: int, pattern: Pattern, effort: Effort, draws: Any, earlier: Plan | None
    ) -> Plan:
        case, unseen = self.cases[i], np.array(pattern.unseen)
        strengths = partial(case.game.interactions, self.predictor, self.membership)
        prior = Prior(_QUIET_NUGGET if case.game.common_noise else _NOISY_NUGGET, strengths)
        design = case.design(np.array(pattern.live), effort.coalitions, self.seed, prior)
        schedule = earlier.request.schedule if earlier else None
        return make_plan(
            case, design, self.membership, self.context, unseen, effort, draws, self.decompose,
            schedule,
        )  # fmt: skip

    def deal(self, draws: int | None) -> list[np.ndarray | None]:
        """Each case's draws, in even proportion however many are taken."""
        if draws is None:
            return [None] * len(self.cases)
        place = (np.random.default_rng(self.seed).random() + np.arange(draws) * (2**0.5 - 1)) % 1
        edges = np.cumsum([case.probability for case in self.cases[:-1]])
        owner = np.searchsorted(edges, place)
        return [np.flatnonzero(owner == i) for i in range(len(self.cases))]

    def _extend(
        self, i: int, old: Ledger | None, rows: np.ndarray, request: Request, meter: Meter
    ) -> Ledger:
        game = self.cases[i].game
        evaluate = partial(game.evaluate, self.predictor, rows, meter=meter)
        return extend(old, request, evaluate, game.common_noise)

    def _values(self, i: int, plan: Plan, task: Task, meter: Meter) -> tuple[Values, Ledger | None]:
        """The values of all of a plan's entries, and the ledger of those that are the rows' own."""
        rows, own = len(task.rows), None
        if not plan.shared.all():
            old = (task.ledgers or {}).get(i)
            own = self._extend(i, old, task.rows, plan.request.take(~plan.shared), meter)
        ledgers = filter(None, [self.base(i, task.pattern, task.efforts, meter), own])
        parts = [self.cases[i].game.finish(ledger.values, ledger.counts) for ledger in ledgers]
        if not parts:  # No player can matter.
            axes = (rows, len(self.predictor.outputs), plan.request.draw_count)
            return Values(np.zeros((*axes, 0)), np.zeros((*axes, 2, 0)), np.zeros(0)), None
        return Values.join(parts, rows), own

    def _predict(self, rows: np.ndarray, request: Request) -> np.ndarray:
        """(rows, outputs, draws)."""
        versions, which = np.unique(request.versions(self.predictor), return_inverse=True)
        columns = np.ascontiguousarray(rows.T)
        return np.dstack([self.predictor.predict(columns, int(v)) for v in versions])[:, :, which]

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

    def _summarise(self, estimate: Estimate, task: Task) -> Arrays:
        """Means, errors and draws, with the players in the results' order."""
        draws, noise, players = estimate.draws, estimate.noise, len(self.membership)
        count, between = draws.shape[2], np.zeros_like(noise)
        if count > 1:
            between = np.maximum(self._chance_variance(draws, task.efforts[-1]) - noise, 0) / count
            draws = denoise(draws, noise, players)
        starts = [0, players + 1, 2 * players + 1] if self.decompose else [0]
        order = np.insert(np.add.outer(starts, self.order).ravel(), players, players)
        variances = {
            "samples": noise / count + estimate.background,
            "coalitions": estimate.coalitions,
            "draws": between,
        }
        values = estimate.coalition_values
        predictions = draws[..., : players + 1].sum(axis=-1).mean(axis=2)
        if values.shape[-1]:
            predictions = values[..., -1]
        gaps = np.square(values[..., 1:-1] - predictions[..., None])
        return {
            "draws": draws[..., order],
            "noise": np.sqrt(noise[..., order]),
            "predictions": predictions,
            "coalition_values": values,
            "msev": gaps.mean(axis=(1, 2)) if gaps.size else np.full(len(gaps), np.nan),
            **{f"variance {name}": variance[..., order] for name, variance in variances.items()},
            **{f"note {name}": worst for name, worst in estimate.diagnostics.items()},
        }
