"""The causal effect of some columns: the difference between two interventions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from probshap.engine import Case, Estimand, Plan, Setting, WeightedSum
from probshap.engine.games import Game, Request, SampledGame, Schedule
from probshap.engine.games.allocation import LARGEST_BLOCK, floor_power
from probshap.engine.plan import replicate_of
from probshap.estimands.budget import common_block
from probshap.programs import Intervention, Program

_REPLICATES = 16
_FEWEST_SAMPLES = 16


@dataclass(frozen=True, eq=False)
class Difference(Estimand):
    """The mean prediction with some columns set to their high values, less that at the low ones.

    Attributes
    ----------
    columns
        The positions of the columns that are set.
    values, unseen
        (2, columns): their encoded low and high values, and whether the feature model has never
        seen each.
    held
        For each case, a mask of the columns that keep the row's own values.
    samples
        The default number of samples for each row, over all draws.
    program
        The user's program, under `kind="do"`.
    """

    columns: list[int]
    values: np.ndarray
    unseen: np.ndarray
    held: Mapping[Case, np.ndarray]
    samples: int
    program: Program | None

    quantities = players = 1

    def plan(self, setting: Setting) -> Plan:
        """Both interventions use the same random numbers, so that most of their noise cancels."""
        held, draws, effort = self.held[setting.case], setting.draws, setting.effort
        game = self._game(setting, held & ~np.array(setting.pattern.unseen))
        assert isinstance(game, SampledGame)
        least = max(game.sampler.least_block, _FEWEST_SAMPLES)
        samples = effort.samples or self.samples / (effort.draws or 1)
        per_draw = floor_power(2 * max(samples / 2, least) - 1)
        total = samples * (1 if draws is None else len(draws))
        count = floor_power(2 * max(total / _REPLICATES, least) - 1)
        block = min(count, max(LARGEST_BLOCK, least))
        if draws is not None:
            block = common_block(setting, np.array([count]), min(per_draw, count))
        schedule = Schedule(_REPLICATES, block, _REPLICATES * count)

        shown, requests = held | np.isin(np.arange(len(held)), self.columns), []
        for values, unseen_values in zip(self.values.tolist(), self.unseen, strict=True):
            unseen = np.array(setting.pattern.unseen)
            unseen[self.columns] = unseen_values
            request = Request.of(shown[None], unseen, np.array([count]), schedule)
            request = replace(request, draws=draws, pooled=True, frozen=effort.frozen)
            requests.append(replace(request, changes=dict(zip(self.columns, values, strict=True))))
        centre = WeightedSum(tuple(requests), np.array([[-1.0, 1.0]]), np.zeros(1))
        departures = tuple(
            replace(
                centre, requests=tuple(replicate_of(r, setting, half, per_draw) for r in requests)
            )
            for half in range(0 if draws is None else 2)
        )
        return Plan(game, centre, departures, draws, samples, np.zeros((0, 1), bool))

    def _game(self, setting: Setting, held: np.ndarray) -> Game:
        """In a program, the held columns are observed, since they inform on hidden causes."""
        if self.program is None:
            return setting.case.game
        observed = np.flatnonzero(held).tolist()
        rest = [j for j in range(len(held)) if not held[j] and j not in self.columns]
        sampler = Intervention(self.program, [observed, self.columns, rest], observed)
        return SampledGame(sampler, setting.seed)
