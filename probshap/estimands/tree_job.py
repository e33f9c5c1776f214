"""Exact marginal values of tree ensembles, as a job for the engine."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Self, cast

import numpy as np

from probshap.common.arithmetic import any_linked
from probshap.engine import Effort, Job, RowSet
from probshap.engine.estimate import Estimate, msev_of
from probshap.engine.games import BackgroundGame, Runner
from probshap.engine.games.base import versions
from probshap.engine.job import Accumulated, Task, Trial, Workload
from probshap.engine.plan import Pattern
from probshap.estimands.interactions import WithInteractions
from probshap.estimands.shapley import Shapley
from probshap.estimands.tree_model import Progress, TreeModel
from probshap.estimands.tree_weightings import Version, Weightings
from probshap.predictors import Predictor
from probshap.predictors.trees.by_patterns import MOST_ROWS
from probshap.predictors.trees.leaf_games import (
    DIVIDENDS,
    FROM_BACKGROUND,
    FROM_ROW,
    INTERACTIONS,
    VALUES,
    Targets,
)
from probshap.weights.design import ENUMERATED_UP_TO
from probshap.weights.interaction_index import cell_numbers

MOST_STEPS = 2**32
"""By default the background is sampled if each row would take more steps, which is some seconds."""

MOST_STEPS_PER_BATCH = 2**36
"""It is also sampled if the work that all rows share would take more, which is about a minute."""

MOST_WEIGHTS = 2**25
"""It is also sampled if its rows times the posterior draws are more than this."""


@dataclass(eq=False, kw_only=True)
class TreeJob(Job):
    """A job that solves the game of each leaf. It evaluates no coalitions, and uses no `plans`.

    Attributes
    ----------
    shapley
        The estimand of the values, which `estimand` may wrap.
    kind
        VALUES, or INTERACTIONS if those follow the values. Any further quantities are zero.
    models
        One for each version of the predictor.
    stage
        Each player's stage. Earlier stages are always present, and later ones always absent.
    """

    most_rows: ClassVar[int] = MOST_ROWS

    shapley: Shapley
    kind: int
    models: Sequence[TreeModel]
    stage: np.ndarray

    @classmethod
    def of(
        cls, job: Job, shapley: Shapley, members: Sequence[Predictor], stage: np.ndarray
    ) -> Self | None:
        """None unless every member's outputs are sums of leaf values."""
        table, models = cast(BackgroundGame, job.cases[0].game).table, []
        for member in members:
            model = TreeModel.of(member, table, shapley.membership.argmax(axis=0))
            if model is None:
                return None
            models.append(model)
        common = job.estimand, job.cases, job.predictor, None, job.seed
        kind = INTERACTIONS if isinstance(job.estimand, WithInteractions) else VALUES
        return cls(*common, shapley=shapley, kind=kind, models=models, stage=stage)

    def coalitions_are_better(self, effort: Effort) -> bool:
        """Whether they give the same values sooner, or the weights would not fit in memory."""
        if self._samples(effort) * (effort.draws or 1) > 4 * MOST_WEIGHTS and not effort.frozen:
            return True
        sizes = np.bincount(self.stage[self._used]).tolist()
        if 2 ** max(sizes, default=0) > ENUMERATED_UP_TO:
            return False
        coalitions, samples = 1 + sum(2**size - 1 for size in sizes), self._samples(effort)
        if (effort.samples or self._game.default_samples(coalitions)) < samples:
            return False
        models, weightings = self._sizes(effort)
        each = sum(model.profile.steps_to_predict() + weightings / 4 for model in models)
        return coalitions * samples * each < self._steps(effort, samples)

    def group_rows(self, rows: RowSet) -> Iterator[tuple[Pattern, np.ndarray]]:
        """Unless coalitions are listed, all rows can share a batch."""
        if self._lists_coalitions:
            return super().group_rows(rows)
        all_live = np.ones_like(rows.live), np.zeros_like(rows.unseen)
        return super().group_rows(RowSet(rows.matrix, *all_live))

    def predictions(self, pattern: Pattern, efforts: tuple[Effort, ...]) -> tuple[int, int]:
        """Each pair of a row and a background row counts as one."""
        return self._samples(efforts[-1]) * len(self._sizes(efforts[-1])[0]), 0

    def workloads(self, pattern: Pattern, efforts: tuple[Effort, ...]) -> list[Workload]:
        coalitions = self._coalitions(pattern)
        return [Workload(self._samples(efforts[-1]), coalitions, len(coalitions), False)]

    def row_bytes(self, pattern: Pattern, efforts: tuple[Effort, ...]) -> int:
        effort = efforts[-1]
        models, weightings = self._sizes(effort)
        replicates = self._game.replicates(self._samples(effort))
        columns = len(models) * (weightings + replicates) + 4
        if len(models) > 1 or replicates:  # The draws are then gathered in a copy.
            columns += 2 * (effort.draws or 1)
        numbers = self.estimand.quantities * columns + 4 * len(self._coalitions(pattern))
        return 8 * len(self.predictor.outputs) * numbers

    def base_values(
        self, pattern: Pattern, efforts: tuple[Effort, ...], runner: Runner
    ) -> list[np.ndarray]:
        # The extra zero tells this job apart from one that evaluates coalitions.
        bases = [each.base.ravel() for each in self._weightings(efforts[-1]).versions]
        return [*bases, np.zeros(1)]

    def trials(self, task: Task) -> list[Trial]:
        return [
            Trial(partial(self.run, task), self.predictions(task.pattern, task.efforts)[0], False)
        ]

    def run(self, task: Task, runner: Runner) -> tuple[Estimate, Accumulated]:
        """A later round starts afresh, so nothing is accumulated."""
        weightings, rows = self._weightings(task.efforts[-1]), np.ascontiguousarray(task.rows.T)
        coalitions, outputs = self._coalitions(task.pattern), len(self.predictor.outputs)
        shape = outputs, self.estimand.quantities, len(task.rows), weightings.total
        out, predictions = np.zeros(shape), np.zeros((outputs, len(task.rows)))
        values = np.zeros((outputs, len(coalitions), len(task.rows)))
        passes = len(weightings.versions) * (len(self._roles) + bool(len(coalitions)))
        total = len(task.rows) * self.predictions(task.pattern, task.efforts)[0]
        progress = Progress(runner, total, passes)
        for each in weightings.versions:
            inputs, predicted = each.model.inputs(rows), each.model.predictor.predict(rows).T
            predictions += each.share * predicted
            leaves = each.model.leaves_for(rows, inputs)
            for roles in self._roles:
                games = leaves.games(roles, self._targets)
                each.model.add(games, inputs, each.weights, out, each.span.start, progress)
            live = any_linked(self.shapley.membership, each.model.can_matter(rows))
            self._complete(out[..., each.span], each, predicted, live)
            if len(coalitions):
                found = each.model.coalition_values(
                    leaves, self._used, inputs, predicted, each.mean, progress
                )
                values += each.share * found[:, self._bits(coalitions)]
        progress.finish()
        values[:, -1:] = predictions[:, None]
        results, values = out.transpose(2, 0, 3, 1), values.transpose(2, 0, 1)
        sampling = weightings.sampling_variance(results)
        zeros, draws = np.zeros_like(sampling), weightings.draws(results)
        variances = {"samples": sampling, "coalitions": zeros}
        estimate = Estimate(draws, zeros, variances, predictions.T, values, msev_of(values), {})
        return self._finish(estimate, task.efforts[-1]), {}

    def _complete(
        self, out: np.ndarray, version: Version, predicted: np.ndarray, live: np.ndarray
    ) -> None:
        """Add the base value, the remainder, direct parts, and the matrix's diagonal.

        The remainder is what the leaves do not hold: any offset, and the rounding in the model's
        own predictions. It goes to the offset's player, or else equally to the players that are
        `live` (players, rows).
        """
        players = self.shapley.players
        values, out[:, players] = out[:, :players], version.base[:, None]
        # A draw's weights add up to one, and a contrast's to zero.
        rest = predicted[:, :, None] * version.weights.sum(axis=0).round()
        rest -= out[:, : players + 1].sum(axis=1)
        offset_player = version.model.offset_player
        if offset_player is not None:
            only_offset = np.arange(players)[:, None] == offset_player
            live = np.where(live[offset_player], only_offset, live)
        shares = live / np.maximum(live.sum(axis=0), 1)
        for position, player in enumerate(self.shapley.order.tolist()):
            values[:, position] += rest * shares[player, :, None]
        if self.shapley.decompose:
            out[:, players + 1 : 2 * players + 1] = values
        if self.kind == INTERACTIONS:
            for position, line in enumerate(self._matrix):
                out[:, line[position]] = values[:, position] - out[:, line].sum(axis=1)

    def _bits(self, coalitions: np.ndarray) -> np.ndarray:
        """Coalitions in the result's order, as numbers with a bit for each player that is used."""
        by_player = coalitions[:, np.argsort(self.shapley.order)][:, self._used]
        return by_player @ (1 << np.arange(by_player.shape[1]))

    def _coalitions(self, pattern: Pattern) -> np.ndarray:
        """The coalitions whose values a result lists: all of them if they are few, or else none."""
        if not self._lists_coalitions:
            return np.zeros((0, self.shapley.players), dtype=bool)
        pattern = pattern._replace(live=tuple((pattern.live & self._used).tolist()))
        return self._enumeration.workloads(pattern, (Effort(),))[0].coalitions

    def _weightings(self, effort: Effort) -> Weightings:
        with self._lock:
            if effort not in self._cached_weightings:
                self._cached_weightings.clear()
                draws = None if effort.draws is None or effort.frozen else np.arange(effort.draws)
                row_weights = self._game.row_weights(self._samples(effort), draws)
                made = Weightings.of(self.models, self._version_of_draw(effort), row_weights)
                self._cached_weightings[effort] = made
            return self._cached_weightings[effort]

    def _version_of_draw(self, effort: Effort) -> np.ndarray:
        return versions(self.predictor, None if effort.draws is None else np.arange(effort.draws))

    def _sizes(self, effort: Effort) -> tuple[list[TreeModel], int]:
        """The versions that are used, and about how many weightings each has for its draws."""
        models = [self.models[number] for number in np.unique(self._version_of_draw(effort))]
        return models, 1 if effort.frozen else math.ceil((effort.draws or 1) / len(models))

    def _steps(self, effort: Effort, samples: int) -> float:
        models, weightings = self._sizes(effort)
        weightings += self._game.replicates(samples)
        each = (min(model.steps(self.kind, samples, weightings)) for model in models)
        listing = (min(model.steps(DIVIDENDS, samples, 1)) for model in models)
        return len(self._roles) * sum(each) + (sum(listing) if self._lists_coalitions else 0)

    def _samples(self, effort: Effort) -> int:
        """How many background rows are used: by default all, unless that is past a limit."""
        samples = int(self._game.most_samples)
        if effort.samples:
            return int(min(effort.samples, samples))
        if effort not in self._default_samples:
            fewest = self._game.default_samples(ENUMERATED_UP_TO)
            while samples > fewest and self._is_past_a_limit(effort, samples):
                samples = max(samples // 2, fewest)
            self._default_samples[effort] = samples
        return self._default_samples[effort]

    def _is_past_a_limit(self, effort: Effort, samples: int) -> bool:
        draws = 1 if effort.frozen else effort.draws or 1
        if samples * draws > MOST_WEIGHTS or self._steps(effort, samples) > MOST_STEPS:
            return True
        models, weightings = self._sizes(effort)
        weightings += self._game.replicates(samples)
        shared = sum(model.steps_per_batch(self.kind, samples, weightings) for model in models)
        return len(self._roles) * shared > MOST_STEPS_PER_BATCH

    @property
    def _game(self) -> BackgroundGame:
        return cast(BackgroundGame, self.cases[0].game)

    @property
    def _lists_coalitions(self) -> bool:
        return 2 ** int(self._used.sum()) <= ENUMERATED_UP_TO

    @cached_property
    def _cached_weightings(self) -> dict[Effort, Weightings]:
        return {}

    @cached_property
    def _default_samples(self) -> dict[Effort, int]:
        return {}

    @cached_property
    def _enumeration(self) -> Job:
        return Job(
            replace(self.shapley, decompose=False), self.cases, self.predictor, None, self.seed
        )

    @cached_property
    def _used(self) -> np.ndarray:
        """A mask of the players that can affect the predictor."""
        used = self.predictor.used
        return (
            self.shapley.membership.any(axis=1) if used is None else self.shapley.membership @ used
        )

    @cached_property
    def _roles(self) -> list[np.ndarray]:
        """For each stage that matters, the role of each column in its game."""
        players = self.models[0].players
        stages = self.stage[players]
        return [
            np.select([stages < stage, stages > stage], [FROM_ROW, FROM_BACKGROUND], players)
            for stage in np.unique(self.stage[self._used])
        ]

    @cached_property
    def _matrix(self) -> np.ndarray:
        """The quantity of each entry of the matrix of interactions, in the result's order."""
        return self.shapley.quantities + cell_numbers(self.shapley.players)

    @cached_property
    def _targets(self) -> Targets:
        positions = np.argsort(self.shapley.order)
        if self.kind == VALUES:
            return Targets.of(VALUES, positions)
        return Targets.of(INTERACTIONS, positions, self._matrix[np.ix_(positions, positions)])
