"""Choose the entries and weights that give the parts through mediators.

A join is a player entering a coalition. Its part is the coalition's value after the join, less the
same with the mediator held at the values that it took before. Both use the same random numbers.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
from scipy import sparse

from probshap.common.arithmetic import any_linked
from probshap.engine import Plan, Setting, WeightedSum
from probshap.engine.games import Request, SampledGame, Schedule
from probshap.engine.games.allocation import floor_power
from probshap.engine.plan import replicate_of, variance_between_sets
from probshap.estimands.budget import SETS, most_orders
from probshap.estimands.shapley import Shapley
from probshap.programs.mediators import parents_of
from probshap.weights import Design, walk_design

# A join takes several samples, so there is one for this many of the values' predictions.
_PREDICTIONS_PER_JOIN = 6
_FEWEST_JOINS = 4096
_REPLICATES = 8
_LINKED_SAMPLES = 32
_MEDIATORS_PER_REQUEST = 3


class _Joins(NamedTuple):
    """The joins of a design in which the player can move a mediator.

    Attributes
    ----------
    players, coalitions
        For each join, its player and its coalition in the design.
    reaches
        A mask of joins by mediators.
    """

    design: Design
    players: np.ndarray
    coalitions: np.ndarray
    reaches: np.ndarray


@dataclass(frozen=True, eq=False)
class MediatorParts:
    """Every player's part for each of `mediators` in turn, which is a mask by columns."""

    shapley: Shapley
    mediators: np.ndarray

    @property
    def quantities(self) -> int:
        return len(self.mediators) * self.shapley.players

    def plan(self, setting: Setting, values: Plan) -> Plan:
        """Its effort follows that of the plan of the `values`. Each round plans anew."""
        nothing = WeightedSum((), np.zeros((self.quantities, 0)), np.zeros(self.quantities))
        empty = Plan(values.game, nothing, (), setting.draws, 0, values.coalitions[:0])
        if setting.case.all_direct or not any(setting.pattern.live):
            return empty
        return self._plan(setting._replace(earlier=None), values, empty)

    def _plan(self, setting: Setting, values: Plan, empty: Plan) -> Plan:
        """All joins of the values' design if they are few, and otherwise those of some walks."""
        game, design = values.game, self.shapley.design(setting)
        assert isinstance(game, SampledGame)
        budget, least = values.samples * len(values.coalitions), game.least_paired
        per_half = budget / 4 / _PREDICTIONS_PER_JOIN
        if setting.draws is not None:
            budget *= len(setting.draws) / 2
        budget = max(budget / _PREDICTIONS_PER_JOIN, min(budget, _FEWEST_JOINS))
        # Without any other column set, a player reaches every mediator that it ever can.
        movers = self._reaches(setting, np.arange(self.shapley.players), self.shapley.context).any(
            axis=1
        )
        movers &= np.array(setting.pattern.live)
        count = np.count_nonzero(design.joining[movers])
        if not count:
            return empty
        if setting.linked:  # A link needs the mean of each entry.
            least = max(least, _LINKED_SAMPLES // _REPLICATES)
        listed = setting.linked or (not design.sampled and count * least * _REPLICATES <= budget)
        paired = max(floor_power(per_half / count), least)
        few = listed and (setting.linked or count * least <= per_half)

        schedule = values.centre.requests[0].schedule
        samples = max(floor_power(budget / count / _REPLICATES), least) if listed else least
        block = max(min(schedule.block, samples), game.sampler.least_block)
        if setting.draws is not None:
            block = min(block, paired if few else least)
        schedule = replace(schedule, block=block, replicates=_REPLICATES if listed else 1)
        if listed:
            centre = self._over_design(setting, design, schedule, samples)
        else:
            centre = self._over_walks(setting, schedule, budget / movers.sum(), least, SETS, 2)
        if setting.draws is None or not centre.requests:
            return replace(empty, centre=centre)

        def departure(half: int) -> WeightedSum:
            if few:
                halves = (replicate_of(r, setting, half, paired) for r in centre.requests)
                return replace(centre, requests=tuple(halves))
            walks = self._over_walks(setting, schedule, per_half / movers.sum(), least, 1, half)
            halves = (
                replace(replicate_of(r, setting, half, 0), start=r.start, stop=r.stop)
                for r in walks.requests
            )
            return replace(walks, requests=tuple(halves))

        return replace(empty, centre=centre, departures=(departure(0), departure(1)))

    def _over_design(
        self, setting: Setting, design: Design, schedule: Schedule, samples: int
    ) -> WeightedSum:
        """Each join has a stream of its own."""
        joins = self._joins(setting, design)
        streams = np.c_[
            design.coalitions[joins.coalitions], np.eye(self.shapley.players)[joins.players]
        ]
        streams, start = np.packbits(streams > 0, axis=1), np.zeros(len(streams), int)
        requests, gains = self._requests(setting, joins, schedule, streams, start, samples)
        weights = self._by_quantity(joins, design.joining) @ gains
        sampling = None
        if design.sampled:
            spreads = self._by_quantity(joins, design.joining_variance)
            totals = np.tile(design.joining_variance.sum(axis=1), (len(self.mediators), 1))
            totals = totals[:, self.shapley.order].ravel()
            sampling = partial(_sampling_variance, gains, weights, spreads, totals)
        return WeightedSum(requests, weights, np.zeros(self.quantities), sampling)

    def _over_walks(
        self, setting: Setting, schedule: Schedule, walks: float, least: int, sets: int, seed: int
    ) -> WeightedSum:
        """Each set of orders has a stream, of which an order and its reverse share a stretch."""
        most = max(floor_power(most_orders(self.shapley.players) / sets), 2)
        wanted = walks / sets / least
        orders = int(
            np.clip(floor_power(1.5 * wanted) if sets > 1 else 2 * round(wanted / 2), 2, most)
        )
        samples = least * floor_power(wanted / orders)
        live, before = np.array(setting.pattern.live), self.shapley.precedence(setting)
        design = walk_design(before, live, sets * orders, [setting.seed, seed], sets)
        joins = self._joins(setting, design)
        which, pair = np.divmod(joins.coalitions // (2 * live.sum()), orders // 2)
        streams = which[:, None].astype(np.uint8)
        requests, gains = self._requests(setting, joins, schedule, streams, pair * samples, samples)
        weights = self._by_quantity(joins, design.joining) @ gains
        sampling = None
        if sets > 1 and requests:
            sampling = variance_between_sets(
                weights, np.concatenate([r.streams[:, 0] for r in requests]), sets
            )
        return WeightedSum(requests, weights, np.zeros(self.quantities), sampling)

    def _joins(self, setting: Setting, design: Design) -> _Joins:
        players, coalitions = np.nonzero(design.joining)
        order = np.argsort(coalitions, kind="stable")
        players, coalitions = players[order], coalitions[order]
        reaches = self._reaches(setting, players, self._columns(design.coalitions[coalitions]))
        kept = reaches.any(axis=1)
        return _Joins(design, players[kept], coalitions[kept], reaches[kept])

    def _columns(self, coalitions: np.ndarray) -> np.ndarray:
        return any_linked(coalitions, self.shapley.membership) | self.shapley.context

    def _reaches(self, setting: Setting, players: np.ndarray, shown: np.ndarray) -> np.ndarray:
        """Whether each player has a path to each mediator through columns that are not set."""
        game, seen = setting.case.game, ~np.array(setting.pattern.unseen)
        assert isinstance(game, SampledGame)
        children = parents_of(game.sampler).T
        front = self.shapley.membership[players] & seen
        absent, moved = ~(shown & seen | front), np.zeros_like(front)
        while front.any():
            front = any_linked(front, children) & absent & ~moved
            moved |= front
        return any_linked(moved, self.mediators.T)

    def _requests(
        self,
        setting: Setting,
        joins: _Joins,
        schedule: Schedule,
        streams: np.ndarray,
        start: np.ndarray,
        samples: int,
    ) -> tuple[tuple[Request, ...], sparse.csr_array]:
        """The entries, and the map from their values to the part of each join and mediator."""
        before = self._columns(joins.design.coalitions[joins.coalitions])
        after, seen = (
            before | self.shapley.membership[joins.players],
            ~np.array(setting.pattern.unseen),
        )
        requests, parts, free, holding, entries = [], [], [], [], 0
        for group in map(np.array, batched(range(len(self.mediators)), _MEDIATORS_PER_REQUEST)):
            reaches = joins.reaches[:, group]
            join, held = np.nonzero(np.c_[reaches.any(axis=1), reaches])
            if not len(join):
                continue
            request = Request(
                present=after[join] & seen,
                shown=after[join],
                streams=streams[join],
                start=start[join],
                stop=start[join] + samples,
                schedule=schedule,
                draws=setting.draws,
                pooled=setting.draws is not None,
                frozen=setting.effort.frozen,
                mediators=self.mediators[group],
                held=held,
                held_under=before[join] & seen,
            )
            holds = np.flatnonzero(held)
            parts += list(join[holds] * len(self.mediators) + group[held[holds] - 1])
            free += list(entries + np.searchsorted(join, join[holds]))
            holding += list(entries + holds)
            requests.append(request)
            entries += len(request)
        cells = np.repeat([1.0, -1.0], len(parts)), (parts + parts, free + holding)
        return tuple(requests), sparse.csr_array(cells, (joins.reaches.size, entries))

    def _by_quantity(self, joins: _Joins, table: np.ndarray) -> sparse.csr_array:
        """(quantities, joins and mediators), from a table of players by coalitions."""
        join, mediator = np.nonzero(joins.reaches)
        players = joins.players[join]
        quantity = mediator * self.shapley.players + np.argsort(self.shapley.order)[players]
        places = quantity, join * len(self.mediators) + mediator
        cells = table[players, joins.coalitions[join]], places
        return sparse.csr_array(cells, (self.quantities, joins.reaches.size))


def _sampling_variance(
    gains: sparse.csr_array,
    weights: sparse.csr_array,
    spreads: sparse.csr_array,
    totals: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    """The spread of the joins' parts about their mean. Joins that were left out have none."""
    flat = values[..., :-1].reshape(-1, values.shape[-1] - 1).T
    parts, means = gains @ flat, weights @ flat
    variances = spreads @ parts**2 - 2 * means * (spreads @ parts) + totals[:, None] * means**2
    return variances.T.reshape(*values.shape[:-1], -1)
