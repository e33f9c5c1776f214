"""Plan a posterior of Shapley values: its centre, and each draw's departure from that.

A walk adds the players one by one along a random order, with the same random numbers throughout.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from probshap.engine import Plan, Setting, WeightedSum
from probshap.engine.games import Request, SampledGame, Schedule
from probshap.engine.games.allocation import floor_power
from probshap.engine.plan import replicate_of, variance_between_sets
from probshap.estimands.budget import SETS, Budget
from probshap.weights import Design, walk_design

if TYPE_CHECKING:
    from probshap.estimands.shapley import Shapley

_AMPLE = 64  # With this many samples for every coalition, enumeration beats any walks.


def plan_posterior(shapley: "Shapley", setting: Setting, game: SampledGame, design: Design) -> Plan:
    """A centre on the design's coalitions, and each draw's departure from it.

    Departures are found along walks, unless all coalitions are affordable, or a link needs the
    centre's value of each entry.
    """
    assert setting.draws is not None
    count, players, given = len(design.coalitions), sum(setting.pattern.live), setting.effort
    # Few coalitions cost no more than a few walks, and can all share their random numbers.
    short = count <= 4 * players and not design.sampled
    walked = bool(design.sampled) and shapley.walks_allowed(setting)
    budget = Budget.usual(game, count, count - 1 if short else players, walked)
    if given.samples:
        budget = budget.scaled_to(given.samples * count)
    if walked:
        return _plan_with_walks(shapley, setting, game, design, budget)
    samples = budget.centre * len(setting.draws) / count
    samples = samples if given.samples else max(samples, game.default_samples(count))
    orders, each = budget.walks(players, game.least_paired)
    if setting.earlier:  # A tolerance is about the centre, so departures stay as they were.
        first = setting.earlier.departures[0].requests[0]
        orders, each = int(first.stop.max() // first.stop[0]), int(first.stop[0])
        walking, short = orders > 1, orders == 1 and len(first) > 1
    else:
        per_entry = budget.per_entry(count - 1, game.least_paired)
        short |= per_entry >= _AMPLE and not design.sampled
        walking = not (short or setting.linked)
        each = each if walking else per_entry
    request = shapley.request(setting, design, samples, each)
    centre = shapley.weighted_sum(setting, design, request)

    def departure(half: int) -> WeightedSum:
        if walking:
            return _walked_departures(shapley, setting, request, half, orders, each)
        whole = replace(request, streams=0 * request.streams) if short else request
        parts = shapley.with_overlays(setting, design, whole, separate=not short)
        return replace(centre, requests=tuple(replicate_of(r, setting, half, each) for r in parts))

    halves, coalitions = (departure(0), departure(1)), design.coalitions[:, shapley.order]
    return Plan(game, centre, halves, setting.draws, budget.total / count, coalitions)


def _plan_with_walks(
    shapley: "Shapley", setting: Setting, game: SampledGame, design: Design, budget: Budget
) -> Plan:
    """A centre from many walks, for too many coalitions to enumerate.

    The design's coalitions get no weight. They are evaluated for results to list, since the
    walks' coalitions have too few samples each.
    """
    assert setting.draws is not None
    live, count = np.array(setting.pattern.live), len(design.coalitions)
    players, block = int(live.sum()), game.least_paired
    orders, samples = budget.centre_walks(players, len(setting.draws), block)
    schedule = Schedule(1, block, SETS * orders * players * samples)
    each = min(game.default_samples(count), budget.centre * len(setting.draws) / count / 4)
    counts = np.full(count - 1, max(floor_power(each), block))
    counts[0] = max(SETS * counts[0], 4 * len(setting.draws) // block * block)
    listed = Request.of(*shapley.masks(setting, design), counts, schedule)
    listed = replace(listed, draws=setting.draws, pooled=True, frozen=setting.effort.frozen)

    make = partial(walk_design, shapley.precedence(setting), live, SETS * orders, [setting.seed, 2])
    key = setting.pattern.live, orders, setting.seed
    walks = setting.case.designs.get(key, partial(make, SETS))
    shown, unseen = shapley.masks(setting, walks)
    # An order and its reverse take the same samples, so that pairwise interactions cancel.
    which, pair = np.divmod(np.arange(len(shown)) // (2 * players), orders // 2)
    request = replace(
        listed,
        present=shown & ~unseen,
        shown=shown,
        streams=np.repeat(which[:, None].astype(np.uint8), listed.streams.shape[1], axis=1),
        start=pair * samples,
        stop=(pair + 1) * samples,
    )
    centre = _behind_listed(listed, shapley.weighted_sum(setting, walks, request, separate=False))
    paired = budget.walks(players, block)
    halves = tuple(_walked_departures(shapley, setting, listed, half, *paired) for half in (0, 1))
    coalitions, weights = design.coalitions[:, shapley.order], design.weights[shapley.order]
    weights = np.pad(weights, [(0, shapley.quantities - shapley.players), (0, 0)])
    return Plan(game, centre, halves, setting.draws, budget.total / count, coalitions, weights)


def _walked_departures(
    shapley: "Shapley", setting: Setting, centre: Request, half: int, orders: int, samples: int
) -> WeightedSum:
    """Add the players one by one along some orders, with the same random numbers along each.

    The noise of a player's contribution is then as small as the contribution itself.
    """
    live, seed = np.array(setting.pattern.live), [setting.seed, half]
    design = walk_design(shapley.precedence(setting), live, orders, seed)
    start = np.arange(orders).repeat(live.sum()) * samples
    walks = Request.of(*shapley.masks(setting, design), start, centre.schedule)
    walks = replace(walks, streams=0 * walks.streams, draws=centre.draws, frozen=centre.frozen)
    walks = replicate_of(walks, setting, half, samples)
    request = replace(walks, start=start, stop=start + samples)
    return shapley.weighted_sum(setting, design, request, separate=False)


def _behind_listed(listed: Request, walks: WeightedSum) -> WeightedSum:
    """The listed coalitions, without weight, and then the walks, whose sets give the error."""
    zeros = sparse.csr_array((len(walks.on_prediction), len(listed)))
    weights = sparse.hstack([zeros, sparse.csr_array(walks.weights)], format="csr")
    sets = np.r_[np.zeros(len(listed), int), walks.requests[0].streams[:, 0]]
    requests = listed.take(np.s_[:1]), listed.take(np.s_[1:]), *walks.requests
    return WeightedSum(
        requests, weights, walks.on_prediction, variance_between_sets(weights, sets, SETS)
    )
