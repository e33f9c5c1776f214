"""The causal effect of one column: the difference between two interventions."""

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
    """The mean prediction with a column at its second end, less that at its first.

    Attributes
    ----------
    ends, unseen
        The two encoded values, and whether the feature model has never seen each.
    held
        For each case, a mask of the columns that keep the row's own values.
    samples
        The default for each row, over all draws.
    program
        The user's program, under `kind="do"`.
    """

    column: int
    ends: np.ndarray
    unseen: np.ndarray
    held: Mapping[Case, np.ndarray]
    samples: int
    program: Program | None

    quantities = players = 1

    def plan(self, setting: Setting) -> Plan:
        """Both ends use the same random numbers, so that most of their noise cancels."""
        held, draws, effort = self.held[setting.case], setting.draws, setting.effort
        game = self._game(setting, held & ~np.array(setting.pattern.unseen))
        assert isinstance(game, SampledGame)
        least = max(game.source.least_block, _FEWEST_SAMPLES)
        samples = effort.samples or self.samples / (effort.draws or 1)
        each = floor_power(2 * max(samples / 2, least) - 1)
        total = samples * (1 if draws is None else len(draws))
        count = floor_power(2 * max(total / _REPLICATES, least) - 1)
        block = min(count, max(LARGEST_BLOCK, least))
        block = (
            block if draws is None else common_block(setting, np.array([count]), min(each, count))
        )
        schedule = Schedule(_REPLICATES, block, _REPLICATES * count)

        changed = np.arange(len(held)) == self.column
        ends = []
        for value, unseen in zip(self.ends.tolist(), self.unseen, strict=True):
            hidden = np.where(changed, unseen, setting.pattern.unseen)
            request = Request.of((held | changed)[None], hidden, np.array([count]), schedule)
            request = replace(request, draws=draws, pooled=True, frozen=effort.frozen)
            ends.append(replace(request, changes={self.column: value}))
        centre = WeightedSum(tuple(ends), np.array([[-1.0, 1.0]]), np.zeros(1))
        departures = tuple(
            replace(centre, requests=tuple(replicate_of(end, setting, half, each) for end in ends))
            for half in range(0 if draws is None else 2)
        )
        return Plan(game, centre, departures, draws, samples, np.zeros((0, 1), bool))

    def _game(self, setting: Setting, held: np.ndarray) -> Game:
        """In a program, held columns can tell of hidden causes, so they are seen and not set."""
        if self.program is None:
            return setting.case.game
        observed = np.flatnonzero(held).tolist()
        rest = [j for j in range(len(held)) if not held[j] and j != self.column]
        source = Intervention(self.program, [observed, [self.column], rest], observed)
        return SampledGame(source, setting.seed)
