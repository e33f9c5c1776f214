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
from probshap.estimands.interaction_sums import Placement, append_cells, stratified_sums
from probshap.estimands.shapley import Shapley
from probshap.weights.complementary import complementary_coalitions
from probshap.weights.design import ENUMERATED_UP_TO, MAX_WEIGHTS, SAMPLED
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
        plan, coalitions = shapley.plan(setting), shapley.design(setting).coalitions
        return _on_same_coalitions(
            plan, placement, exact_interactions(placement.among_live(coalitions))
        )
    if live > MAX_REGRESSED_PLAYERS:
        return _fixed_blocks(placement, setting)
    return _regression(placement, setting)


def _on_same_coalitions(plan: Plan, placement: Placement, design: InteractionDesign) -> Plan:
    """The design's coalitions are the plan's entries, and then the full one."""
    cells = placement.cells_on_entries(design)
    return replace(plan, centre=append_cells(plan.centre, placement.shapley.players, cells))


def _regression(placement: Placement, setting: Setting) -> Plan:
    """The values and the pairs from one sample of coalitions, on each stratum of the rows."""
    shapley, live, case = placement.shapley, len(placement.players), setting.case
    usual = max(2 * SAMPLED, _COALITIONS_PER_PAIR * math.comb(live, 2))
    count = setting.effort.coalitions or usual
    size = count * cell_count(shapley.players)
    if count < fewest_coalitions(live):
        raise ValueError(
            f"`max_coalitions={count}` is too few to estimate the interactions of {live} features "
            f"and their errors; use at least {fewest_coalitions(live):,}."
        )
    if size > MAX_WEIGHTS:
        raise ValueError(
            f"The interactions of {shapley.players} features from {count:,} coalitions are past "
            f"the limit of {MAX_WEIGHTS:,} weights. Lower `max_coalitions`, or use `groups`."
        )
    samples = setting.effort.samples or case.game.default_samples(SAMPLED)
    setting = setting._replace(effort=replace(setting.effort, coalitions=count, samples=samples))
    strata = min(_usable_strata(shapley, setting), floor_power(_MAX_STRATIFIED_WEIGHTS / size))
    if strata == 1:
        coalitions = placement.among_live(shapley.design(setting).coalitions)
        key = "interactions", live, count, setting.seed
        design = case.designs.get(key, partial(regressed_interactions, coalitions))
        return _on_same_coalitions(shapley.plan(setting), placement, design)

    key = "stratified interactions", live, count, setting.seed
    stage, design = case.designs.get(key, partial(_exchangeable_designs, *key[1:]))
    nobody = np.zeros((1, live), bool)
    counts, schedule = case.game.schedule(stage.weights[:, :1], np.ones(1), samples, None)
    empty = Request.of(*placement.masks(nobody), counts, schedule)
    empty = replace(empty, draws=setting.draws, frozen=setting.effort.frozen)
    rng = np.random.default_rng([setting.seed, live])
    shuffled = [
        placement._replace(players=rng.permutation(placement.players)) for _ in range(strata)
    ]
    values, cells = stratified_sums(empty, shuffled, stage, design)
    ends = placement.among_all(np.vstack([nobody, ~nobody]))[:, shapley.order]
    centre = append_cells(values, shapley.players, cells)
    return Plan(case.game, centre, (), setting.draws, samples, ends)


def _exchangeable_designs(players: int, count: int, seed: int) -> tuple[Stage, InteractionDesign]:
    """Weights whose prior treats all players alike, so that they hold for any order of them."""
    stage = complementary_coalitions(np.ones(players), _NUGGET, count, seed)
    return stage, regressed_interactions(stage.coalitions)


def _usable_strata(shapley: Shapley, setting: Setting) -> int:
    """A link needs each coalition's mean over all rows, and a tolerance extends one design."""
    game = setting.case.game
    if not isinstance(game, BackgroundGame) or setting.linked or not shapley.may_walk:
        return 1
    assert setting.effort.samples is not None
    return min(floor_power(min(setting.effort.samples, game.most_samples)), _MAX_STRATA)


def _fixed_blocks(placement: Placement, setting: Setting) -> Plan:
    """Blocks on the same fixed samples as the values, so that a draw reweights both alike."""
    shapley, size = placement.shapley, block_size(len(placement.players))
    samples = setting.effort.samples or setting.case.game.default_samples(size)
    setting = setting._replace(effort=replace(setting.effort, samples=samples))
    # The error comes from the spread within strata, which needs several sets in each.
    plan, strata = shapley.plan(setting), min(_usable_strata(shapley, setting), _SETS // 4)
    blocks = max(round(_EFFORT * len(plan.coalitions) * strata / (_SETS * size)), 1)
    design = block_design(len(placement.players), _SETS, blocks, [setting.seed], strata)
    empty, parts = plan.centre.requests[0], np.split(design.coalitions, strata)
    requests = (placement.request(empty, part, k, strata) for k, part in enumerate(parts))
    cells = placement.cells(design, tuple(requests))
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
    cells = placement.cells(replace(design, variance=None) if only_noise else design, (request,))
    sums = [append_cells(plan.centre, shapley.players, cells)]

    for half, part in enumerate(plain.departures):
        template, sets = part.requests[0], sets if setting.linked else 1
        most = 1 if single else _MAX_DEPARTURE_ENTRIES // size
        blocks, samples = _divide(per_block(part, sets), template.schedule.block, most)
        if not setting.linked:  # With a link, the departures must have the centre's entries.
            design = block_design(live, sets, blocks, [setting.seed, half])
        request = _block_request(placement, template, design, sets, samples)
        request = replace(request, streams=np.insert(request.streams, 0, half, axis=1))
        cells = placement.cells(design, (request,))
        sums.append(append_cells(plan.departures[half], shapley.players, cells))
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
    """Each set has a stream of random numbers, and each of its blocks a stretch of that."""
    entries, size = len(design.coalitions), block_size(len(placement.players))
    which, block = np.divmod(np.arange(entries) // size, entries // size // sets)
    streams = np.repeat(which[:, None].astype(np.uint8), template.streams.shape[1], axis=1)
    start = (which + 1) * _SET_SPACING + block * samples
    request = placement.request(template, design.coalitions)
    return replace(request, streams=streams, start=start, stop=start + samples)
