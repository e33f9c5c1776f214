"""Choose the coalitions, samples and weights that give the interaction matrix.

- A game that draws samples takes blocks of second differences, beside the plan of the values.
- A game with fixed samples (a background table, or the regression family) uses the values' own
  coalitions: all of them, or a regression on a sample of them. Past `MAX_REGRESSED_PLAYERS` the
  regression is too large, and it takes blocks too.
- A background table is split into strata, each with other coalitions, so that the error from
  sampling coalitions averages out at no cost in predictions.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from probshap.engine import Plan, Setting, WeightedSum
from probshap.engine.games import BackgroundGame, Request
from probshap.engine.games.allocation import floor_power
from probshap.estimands.interaction_sums import Placement, append_cells, regression_sum
from probshap.estimands.shapley import Shapley
from probshap.weights.complementary import complementary_coalitions
from probshap.weights.design import ENUMERATED_UP_TO, MAX_WEIGHTS, SAMPLED
from probshap.weights.exact import all_coalitions
from probshap.weights.interaction_index import InteractionDesign, cell_count, exact_interactions
from probshap.weights.interaction_regression import fewest_coalitions, regressed_interactions
from probshap.weights.second_differences import MAX_ENUMERATED_PLAYERS, block_design, block_size
from probshap.weights.stage import Stage

MAX_REGRESSED_PLAYERS = 48

_EFFORT = 3  # The predictions for blocks, as a multiple of those for the values.
_SETS = 16  # Independent sets of blocks, whose spread gives the error.
_SET_SPACING = 2**32  # Sets start far apart, since an entry is known by its coalition and start.
_MAX_CENTRE_ENTRIES, _MAX_DEPARTURE_ENTRIES = 2**16, 2**12
_COALITIONS_PER_PAIR = 5
_MAX_STRATA, _MAX_STRATIFIED_WEIGHTS = 8, 2**24
_NUGGET = 0.02  # Of the values' Gaussian process, for a game without Monte Carlo noise.


def plan_interactions(shapley: Shapley, setting: Setting) -> Plan:
    """The plan of the values, with the cells of the matrix after their quantities."""
    placement = Placement(shapley, setting.pattern, np.flatnonzero(setting.pattern.live))
    live, game = len(placement.players), setting.case.game
    if live < 2:
        plan = shapley.plan(setting)
        centre, *departures = (append_cells(part, shapley.players) for part in plan.sums)
        return replace(plan, centre=centre, departures=tuple(departures))
    if not game.reweights:
        return _sampled_blocks(placement, setting)
    if 2**live <= (setting.effort.coalitions or ENUMERATED_UP_TO):
        return _enumeration(placement, setting)
    if live > MAX_REGRESSED_PLAYERS:
        return _fixed_blocks(placement, setting)
    return _regression(placement, setting)


def _enumeration(placement: Placement, setting: Setting) -> Plan:
    """The values' plan has all coalitions, which give the pairs too."""
    shapley, live = placement.shapley, len(placement.players)
    design = setting.case.designs.get(
        ("exact interactions", live), lambda: exact_interactions(all_coalitions(live).coalitions)
    )
    plan, cells = shapley.plan(setting), placement.on_all_entries(design)
    return replace(plan, centre=append_cells(plan.centre, shapley.players, [cells]))


def _regression(placement: Placement, setting: Setting) -> Plan:
    """The values and the pairs from one sample of coalitions, on each stratum of the rows."""
    shapley, live, game = placement.shapley, len(placement.players), setting.case.game
    usual = max(2 * SAMPLED, _COALITIONS_PER_PAIR * math.comb(live, 2))
    count = setting.effort.coalitions or usual
    size = count * cell_count(live)
    if count < fewest_coalitions(live):
        raise ValueError(
            f"`max_coalitions={count}` is too few to estimate the interactions of {live} features "
            f"and their errors; use at least {fewest_coalitions(live):,}."
        )
    if size > MAX_WEIGHTS:
        raise ValueError(
            f"The interactions of {live} features from {count:,} coalitions are past the limit of "
            f"{MAX_WEIGHTS:,} weights. Lower `max_coalitions`, or use `groups`."
        )
    if shapley.decompose:
        game.moving(shapley.membership)  # The regression family refuses direct parts here.
    make = partial(_exchangeable_designs, live, count, setting.seed)
    stage, design = setting.case.designs.get(("interactions", live, count, setting.seed), make)

    samples = setting.effort.samples or game.default_samples(SAMPLED)
    earlier = setting.earlier.centre.requests[0].schedule if setting.earlier else None
    counts, schedule = game.schedule(stage.weights[:, :1], np.ones(1), samples, earlier)
    empty = Request.of(*placement.masks(stage.coalitions[:1]), counts, schedule)
    empty = replace(empty, draws=setting.draws, frozen=setting.effort.frozen)
    strata = _usable_strata(shapley, setting, samples)
    strata = min(strata, floor_power(_MAX_STRATIFIED_WEIGHTS / size))
    rng = np.random.default_rng([setting.seed, live])
    shuffled = [
        placement._replace(players=rng.permutation(placement.players)) for _ in range(strata)
    ]
    # A coalition of one stratum has no value on the whole table, so results cannot list it.
    listed = stage.coalitions if strata == 1 else stage.coalitions[[0, -1]]
    coalitions = shuffled[0].among_all(listed)[:, shapley.order]
    centre = regression_sum(empty, shuffled, stage, design)
    return Plan(game, centre, (), setting.draws, samples, coalitions)


def _exchangeable_designs(players: int, count: int, seed: int) -> tuple[Stage, InteractionDesign]:
    """Weights whose prior treats all players alike, so that they hold for any order of them."""
    stage = complementary_coalitions(np.ones(players), _NUGGET, count, seed)
    return stage, regressed_interactions(stage.coalitions)


def _usable_strata(shapley: Shapley, setting: Setting, samples: float) -> int:
    """A link needs each coalition's mean over all rows, and a tolerance extends one design."""
    game = setting.case.game
    if not isinstance(game, BackgroundGame) or setting.linked or not shapley.may_walk:
        return 1
    return min(floor_power(min(samples, game.most_samples)), _MAX_STRATA)


def _fixed_blocks(placement: Placement, setting: Setting) -> Plan:
    """Blocks on the same fixed samples as the values, so that a draw reweights both alike."""
    shapley, live = placement.shapley, len(placement.players)
    samples = setting.effort.samples or setting.case.game.default_samples(block_size(live))
    plan = shapley.plan(setting._replace(effort=replace(setting.effort, samples=samples)))
    # The error comes from the spread within strata, which needs several sets in each.
    strata = min(_usable_strata(shapley, setting, samples), _SETS // 4)
    sets, cells, start = _SETS // strata, [], plan.centre.weights.shape[1]
    blocks = max(round(_EFFORT * len(plan.coalitions) / (sets * block_size(live))), 1)
    whole = block_design(live, _SETS, blocks, [setting.seed])
    for stratum, entries in enumerate(np.split(np.arange(len(whole.coalitions)), strata)):
        design = InteractionDesign(whole.coalitions[entries], whole.weights[:, entries] * strata)
        request = placement.request(plan.centre.requests[0], design.coalitions, stratum, strata)
        cells.append(placement.on_blocks(design, request, start + int(entries[0]), sets))
    return replace(plan, centre=append_cells(plan.centre, shapley.players, cells))


def _sampled_blocks(placement: Placement, setting: Setting) -> Plan:
    """Blocks for the centre, and others for each replicate of the draws' departures from it."""
    shapley, live = placement.shapley, len(placement.players)
    plan = shapley.plan(setting)
    plain = replace(shapley, decompose=False).plan(setting) if shapley.decompose else plan
    template, size = plain.centre.requests[0], block_size(live)
    replicates, enumerated = template.schedule.replicates, live <= MAX_ENUMERATED_PLAYERS
    # If a block is all coalitions, the only error is noise, which the replicates measure.
    only_noise = enumerated and replicates > 1
    sets = max(_SETS // replicates, 1) if only_noise else _SETS

    def per_block(part: WeightedSum, sets: int) -> float:
        """The samples that each set can afford for one block, replicate and draw."""
        samples = sum((r.stop - r.start).sum() for r in part.requests if not r.is_shared)
        return _EFFORT * samples / (sets * size)

    def with_blocks(
        values: WeightedSum, design: InteractionDesign, request: Request, sets: int | None = None
    ) -> WeightedSum:
        cells = placement.on_blocks(design, request, values.weights.shape[1], sets)
        return append_cells(values, shapley.players, [cells])

    affordable = per_block(plain.centre, sets)
    if setting.earlier and setting.effort.coalitions:
        # A tolerance asks for more coalitions even where the values have all of them.
        affordable *= max(setting.effort.coalitions / len(plain.coalitions), 1)
    if setting.linked:  # The link of a mean of few samples is biased.
        last = plain.centre.requests[-1]
        affordable = max(affordable, np.median(last.stop - last.start))
    single = enumerated or setting.linked
    most = 1 if single else _MAX_CENTRE_ENTRIES // (sets * size)
    blocks, samples = _divide(affordable, template.schedule.block, most)
    design = block_design(live, sets, blocks, [setting.seed, 2])
    request = _block_request(placement, template, design, sets, samples)
    sums = [with_blocks(plan.centre, design, request, None if only_noise else sets)]

    for half, part in enumerate(plain.departures):
        template, sets = part.requests[0], sets if setting.linked else 1
        most = 1 if single else _MAX_DEPARTURE_ENTRIES // size
        blocks, samples = _divide(per_block(part, sets), template.schedule.block, most)
        if not setting.linked:  # With a link, the departures must have the centre's entries.
            design = block_design(live, sets, blocks, [setting.seed, half])
        request = _block_request(placement, template, design, sets, samples)
        request = replace(request, streams=np.insert(request.streams, 0, half, axis=1))
        sums.append(with_blocks(plan.departures[half], design, request))
    return replace(plan, centre=sums[0], departures=tuple(sums[1:]))


def _divide(affordable: float, unit: int, most: int) -> tuple[int, int]:
    """About `most` blocks or fewer, and the samples of each: `unit` times a power of two."""
    if most <= 1:
        return 1, unit * floor_power(4 / 3 * affordable / unit)
    samples = unit * floor_power(2 * affordable / (unit * most))
    return max(round(affordable / samples), 1), samples


def _block_request(
    placement: Placement, template: Request, design: InteractionDesign, sets: int, samples: int
) -> Request:
    """Each set has a stream of random numbers, of which each block takes its own span."""
    entries, size = len(design.coalitions), block_size(len(placement.players))
    which, block = np.divmod(np.arange(entries) // size, entries // size // sets)
    streams = np.repeat(which[:, None].astype(np.uint8), template.streams.shape[1], axis=1)
    start = (which + 1) * _SET_SPACING + block * samples
    request = placement.request(template, design.coalitions)
    return replace(request, streams=streams, start=start, stop=start + samples)
