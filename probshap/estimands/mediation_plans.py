"""Plan the parts through mediators: a centre, and each draw's departure from it.

Each of the two takes all the joins of the values' design if it can afford them, and otherwise the
joins along some random orders.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from probshap.engine import Plan, Setting, WeightedSum
from probshap.engine.games import SampledGame, Schedule
from probshap.engine.games.allocation import floor_power
from probshap.engine.plan import replicate_of, variance_between_sets
from probshap.estimands.budget import SETS, most_orders
from probshap.estimands.mediation_joins import Joins, MediatorGraph
from probshap.estimands.shapley import Shapley
from probshap.weights import Design, walk_design

# A join takes several samples, so there is one for this many of the values' predictions.
_PREDICTIONS_PER_JOIN = 6
_FEWEST_JOINS = 4096
_REPLICATES = 8
_LINKED_SAMPLES = 32
_FEWEST_DEPARTURE_JOINS, _ORDERS_PER_DEPARTURE_JOIN = 4, 32


@dataclass(frozen=True)
class _Budget:
    """The samples of joins for one row.

    Attributes
    ----------
    centre, departure
        Those of the whole centre, and of one replicate of one draw's departure.
    least
        The fewest that a join may have.
    """

    centre: float
    departure: float
    least: int

    @classmethod
    def of(cls, setting: Setting, values: Plan) -> "_Budget":
        """A share of the predictions that the values take, half of it for any departures."""
        assert isinstance(values.game, SampledGame)
        per_draw, least = values.samples * len(values.coalitions), values.game.least_paired
        total = per_draw if setting.draws is None else per_draw * len(setting.draws) / 2
        if setting.linked:  # A link needs the mean of each entry.
            least = max(least, _LINKED_SAMPLES // _REPLICATES)
        centre = max(total / _PREDICTIONS_PER_JOIN, min(total, _FEWEST_JOINS))
        return cls(centre, per_draw / 4 / _PREDICTIONS_PER_JOIN, least)

    def shared(self, total: float, entries: float) -> int:
        """The samples of each of some entries."""
        return max(floor_power(total / entries), self.least)


def plan_parts(shapley: Shapley, mediators: np.ndarray, setting: Setting, values: Plan) -> Plan:
    """Every player's part for each of `mediators` in turn, which is a mask by columns.

    Its effort follows that of the plan of the `values`. Each round of a tolerance plans anew.
    """
    quantities = len(mediators) * shapley.players
    zeros = WeightedSum((), np.zeros((quantities, 0)), np.zeros(quantities))
    plan = Plan(values.game, zeros, (), setting.draws, 0, values.coalitions[:0])
    if setting.case.all_direct or not any(setting.pattern.live):
        return plan
    graph = MediatorGraph(shapley, mediators, setting._replace(earlier=None))
    if not graph.movers().any():
        return plan
    planner = _Planner(graph, values)
    centre = planner.centre()
    if setting.draws is None or not centre.requests:
        return replace(plan, centre=centre)
    departures = tuple(planner.departure(centre, half) for half in (0, 1))
    return replace(plan, centre=centre, departures=departures)


class _Planner:
    """Shares a budget among joins.

    Attributes
    ----------
    lists_centre, lists_departures
        Whether each takes all the joins of the values' design. A link needs both to.
    centre_samples, departure_samples
        The samples of each join in one replicate. Orders may give a join more.
    """

    def __init__(self, graph: MediatorGraph, values: Plan) -> None:
        self.graph, self.setting = graph, graph.setting
        self.budget = budget = _Budget.of(graph.setting, values)
        self.design, movers = graph.shapley.design(graph.setting), graph.movers()
        self.movers, joins = int(movers.sum()), int(np.count_nonzero(self.design.joining[movers]))

        fewest, is_linked = joins * budget.least, self.setting.linked
        is_affordable = not self.design.sampled and fewest * _REPLICATES <= budget.centre
        self.lists_centre = is_linked or is_affordable
        self.lists_departures = is_linked or (is_affordable and fewest <= budget.departure)
        self.centre_samples = self.departure_samples = budget.least
        if self.lists_centre:
            self.centre_samples = budget.shared(budget.centre, joins * _REPLICATES)
        if self.lists_departures:
            self.departure_samples = budget.shared(budget.departure, joins)
        self.schedule = self._schedule(values)

    def centre(self) -> WeightedSum:
        return self._centre_over_design() if self.lists_centre else self._centre_over_orders()

    def departure(self, centre: WeightedSum, half: int) -> WeightedSum:
        """One of the two replicates."""
        if not self.lists_departures:
            return self._departure_over_orders(half)
        samples = self.departure_samples
        requests = tuple(replicate_of(r, self.setting, half, samples) for r in centre.requests)
        return replace(centre, requests=requests)

    def _schedule(self, values: Plan) -> Schedule:
        """One block length serves the centre and the departures, and so does one compilation."""
        assert isinstance(values.game, SampledGame)
        schedule = values.centre.requests[0].schedule
        block = max(min(schedule.block, self.centre_samples), values.game.sampler.least_block)
        if self.setting.draws is not None:
            block = min(block, self.departure_samples)
        return replace(schedule, block=block, replicates=_REPLICATES if self.lists_centre else 1)

    def _centre_over_design(self) -> WeightedSum:
        """Each join has its own stream."""
        shapley, design, joins = self.graph.shapley, self.design, self.graph.joins(self.design)
        joiners = np.eye(shapley.players, dtype=bool)[joins.players]
        streams = np.packbits(np.c_[design.coalitions[joins.coalitions], joiners], axis=1)
        start = np.zeros(len(streams), int)
        total, parts = self._sum(joins, streams, start, self.centre_samples)
        if not design.sampled:
            return total
        variances = design.joining_variance[joins.players, joins.coalitions]
        spreads = joins.by_quantity(variances[:, None] * (joins.weights != 0))
        sums = design.joining_variance.sum(axis=1)[shapley.order]
        sums = np.tile(sums, len(self.graph.mediators))
        sampling = partial(_sampling_variance, parts, total.weights, spreads, sums)
        return replace(total, sampling=sampling)

    def _centre_over_orders(self) -> WeightedSum:
        """Each set of orders has a stream, of which an order and its reverse share a stretch."""
        wanted = self.budget.centre / self.movers / SETS / self.budget.least
        most = floor_power(most_orders(self.graph.shapley.players) / SETS)
        orders = max(min(floor_power(1.5 * wanted), most), 2)
        samples = self.budget.least * floor_power(wanted / orders)
        joins = self.graph.joins(self._walks(SETS * orders, 2, SETS))
        order = joins.coalitions // sum(self.setting.pattern.live)
        which, pair = np.divmod(order // 2, orders // 2)
        total, _ = self._sum(joins, which[:, None].astype(np.uint8), pair * samples, samples)
        if not total.requests:
            return total
        sets = np.concatenate([request.streams[:, 0] for request in total.requests])
        return replace(total, sampling=variance_between_sets(total.weights, sets, SETS))

    def _departure_over_orders(self, half: int) -> WeightedSum:
        """A few joins for each player and mediator, picked from many orders.

        A distant ancestor reaches a mediator in few orders. If the orders themselves were few, its
        part would often get no posterior width at all.
        """
        # A parent reaches a mediator in half of all orders.
        wanted = self.budget.departure / self.movers / self.budget.least / 2
        most = most_orders(self.graph.shapley.players) // 2
        count = min(max(round(wanted), _FEWEST_DEPARTURE_JOINS), most)
        samples = self.budget.least * floor_power(wanted / count)
        orders = min(_ORDERS_PER_DEPARTURE_JOIN * count, 2 * most)
        joins = self.graph.joins(self._walks(orders, half, 1)).thinned(count)
        streams = np.zeros((len(joins.players), 1), np.uint8)
        total, _ = self._sum(joins, streams, joins.ranks() * samples, samples)
        requests = tuple(
            replace(replicate_of(r, self.setting, half, samples), start=r.start, stop=r.stop)
            for r in total.requests
        )
        return replace(total, requests=requests)

    def _walks(self, orders: int, seed: int, sets: int) -> Design:
        setting = self.setting
        before, live = self.graph.shapley.precedence(setting), np.array(setting.pattern.live)
        return walk_design(before, live, orders, [setting.seed, seed], sets)

    def _sum(
        self, joins: Joins, streams: np.ndarray, start: np.ndarray, samples: int
    ) -> tuple[WeightedSum, sparse.csr_array]:
        """The weighted sum of the joins' parts, and the matrix that gives each part."""
        requests, parts = joins.requests(self.schedule, streams, start, samples)
        weights = joins.by_quantity(joins.weights) @ parts
        return WeightedSum(requests, weights, np.zeros(weights.shape[0])), parts


def _sampling_variance(
    to_parts: sparse.csr_array,
    weights: sparse.csr_array,
    spreads: sparse.csr_array,
    totals: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    """The spread of the parts about their mean. A join that misses a mediator has the part zero."""
    flat = values[..., :-1].reshape(-1, values.shape[-1] - 1).T
    parts, means = to_parts @ flat, weights @ flat
    variances = spreads @ parts**2 - 2 * means * (spreads @ parts) + totals[:, None] * means**2
    return variances.T.reshape(*values.shape[:-1], -1)
