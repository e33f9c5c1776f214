"""Shapley values, the base value, and the values' direct and indirect parts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from probshap.engine import Estimand, Plan, Setting, WeightedSum
from probshap.engine.denoise import denoise_shares
from probshap.engine.games import Request, SampledGame, Schedule
from probshap.engine.games.allocation import floor_power
from probshap.engine.plan import replicate_of
from probshap.estimands.budget import MOST_WALKING, SETS, Budget, common_block
from probshap.weights import Design, KernelPrior, make_design, walk_design
from probshap.weights.design import SAMPLED

_QUIET_NUGGET, _NOISY_NUGGET = 0.02, 0.2
_AMPLE = 64  # With this many samples for every coalition, all of them beat any walks.
_DIRECT_COST = 1.5  # In a posterior, the most samples for direct parts beside those for values.


@dataclass(frozen=True, eq=False)
class Shapley(Estimand):
    """The quantities are the players' values, the base value, and any direct and indirect parts.

    Attributes
    ----------
    membership
        A mask of players by columns.
    order
        The players in the order in which results list them.
    context
        A mask of the columns that are present in every coalition, the empty one too.
    may_walk
        Whether a posterior's centre may come from walks, which no later round can extend.
    """

    membership: np.ndarray
    order: np.ndarray
    context: np.ndarray
    decompose: bool = False
    may_walk: bool = False

    @property
    def players(self) -> int:  # type: ignore[override]
        return len(self.membership)

    @property
    def quantities(self) -> int:  # type: ignore[override]
        return self.players * (3 if self.decompose else 1) + 1

    def denoise(self, draws: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return denoise_shares(draws, noise, self.players)

    def design(self, setting: Setting) -> Design:
        """The coalitions and their weights."""
        case, live, most = setting.case, setting.pattern.live, setting.effort.coalitions
        strengths = partial(case.game.interactions, setting.predictor, self.membership)
        prior = KernelPrior(_QUIET_NUGGET if case.game.reweights else _NOISY_NUGGET, strengths)
        # A posterior's centre has samples enough to share among more coalitions, at no cost.
        plain = case.game.reweights or setting.draws is None or self._walks_allowed(setting)
        usual = SAMPLED * (1 if plain else 2)
        arguments = self.precedence(setting), np.array(live), most, setting.seed, prior, usual
        return case.designs.get((live, most, setting.seed, usual), partial(make_design, *arguments))

    def plan(self, setting: Setting) -> Plan:
        game, design = setting.case.game, self.design(setting)
        count, coalitions = len(design.coalitions), design.coalitions[:, self.order]
        if isinstance(game, SampledGame) and setting.draws is not None and count > 1:
            return self._posterior(setting, game, design)
        samples = setting.effort.samples or game.default_samples(count)
        centre = self._sum(setting, design, self._request(setting, design, samples))
        return Plan(game, centre, (), setting.draws, samples, coalitions)

    def _walks_allowed(self, setting: Setting) -> bool:
        """A link needs each coalition's mean, and `max_coalitions` would leave too few walks."""
        free = self.may_walk and not setting.linked and setting.effort.coalitions is None
        return free and self.players <= MOST_WALKING

    def _posterior(self, setting: Setting, game: SampledGame, design: Design) -> Plan:
        """A centre on the design's coalitions, and each draw's departure from it.

        Departures are found along walks, unless all coalitions are affordable, or a link needs the
        centre's value of each entry.
        """
        assert setting.draws is not None
        count, players, given = len(design.coalitions), sum(setting.pattern.live), setting.effort
        # Few coalitions are no dearer than a few walks, and can all share their random numbers.
        short = count <= 4 * players and not design.sampled
        walked = bool(design.sampled) and self._walks_allowed(setting)
        budget = Budget.usual(game, count, count - 1 if short else players, walked)
        if given.samples:
            budget = budget.scaled_to(given.samples * count)
        if walked:
            return self._walked_posterior(setting, game, design, budget)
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
        request = self._request(setting, design, samples, each)
        centre = self._sum(setting, design, request)

        def departure(half: int) -> WeightedSum:
            if walking:
                return self._walks(setting, request, half, orders, each)
            whole = replace(request, streams=0 * request.streams) if short else request
            parts = self._with_overlays(setting, design, whole, apart=not short)
            return replace(
                centre, requests=tuple(replicate_of(r, setting, half, each) for r in parts)
            )

        halves, coalitions = (departure(0), departure(1)), design.coalitions[:, self.order]
        return Plan(game, centre, halves, setting.draws, budget.total / count, coalitions)

    def _walked_posterior(
        self, setting: Setting, game: SampledGame, design: Design, budget: Budget
    ) -> Plan:
        """A centre from many walks, for too many coalitions to enumerate.

        The design's coalitions get no weight. They are evaluated for results to list, since the
        walks' own have too few samples each.
        """
        assert setting.draws is not None
        live, count = np.array(setting.pattern.live), len(design.coalitions)
        players, block = int(live.sum()), game.least_paired
        orders, samples = budget.centre_walks(players, len(setting.draws), block)
        schedule = Schedule(1, block, SETS * orders * players * samples)
        each = min(game.default_samples(count), budget.centre * len(setting.draws) / count / 4)
        counts = np.full(count - 1, max(floor_power(each), block))
        counts[0] = max(SETS * counts[0], 4 * len(setting.draws) // block * block)
        listed = Request.of(*self._masks(setting, design), counts, schedule)
        listed = replace(listed, draws=setting.draws, pooled=True, frozen=setting.effort.frozen)

        make = partial(
            walk_design, self.precedence(setting), live, SETS * orders, [setting.seed, 2]
        )
        key = setting.pattern.live, orders, setting.seed
        walks = setting.case.designs.get(key, partial(make, SETS))
        shown, unseen = self._masks(setting, walks)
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
        centre = _after(listed, self._sum(setting, walks, request, apart=False))
        paired = budget.walks(players, block)
        halves = tuple(self._walks(setting, listed, half, *paired) for half in (0, 1))
        coalitions, weights = design.coalitions[:, self.order], design.weights[self.order]
        weights = np.pad(weights, [(0, self.quantities - self.players), (0, 0)])
        return Plan(game, centre, halves, setting.draws, budget.total / count, coalitions, weights)

    def _walks(
        self, setting: Setting, centre: Request, half: int, orders: int, samples: int
    ) -> WeightedSum:
        """Add the players one by one along some orders, with the same random numbers along each.

        The noise of a player's contribution is then as small as the contribution itself.
        """
        live, seed = np.array(setting.pattern.live), [setting.seed, half]
        design = walk_design(self.precedence(setting), live, orders, seed)
        start = np.arange(orders).repeat(live.sum()) * samples
        walks = Request.of(*self._masks(setting, design), start, centre.schedule)
        walks = replace(walks, streams=0 * walks.streams, draws=centre.draws, frozen=centre.frozen)
        walks = replicate_of(walks, setting, half, samples)
        request = replace(walks, start=start, stop=start + samples)
        return self._sum(setting, design, request, apart=False)

    def _request(
        self, setting: Setting, design: Design, samples: float, paired: int = 0
    ) -> Request:
        """All of a design's coalitions but the full one.

        If there are departures, with `paired` samples for each entry, the draws are pooled.
        """
        game, (shown, unseen) = setting.case.game, self._masks(setting, design)
        schedule = None
        if setting.earlier and setting.earlier.centre.requests:
            schedule = setting.earlier.centre.requests[0].schedule
        share = partial(game.schedule, design.weights[:, :-1], 1 - shown.mean(axis=1), samples)
        if not len(shown):
            return Request.of(shown, unseen, np.zeros(0, int), Schedule(0, 1, 0))
        if paired and schedule is None:
            counts, usual = share(None)
            schedule = replace(usual, block=common_block(setting, counts, paired))
        request = Request.of(shown, unseen, *share(schedule))
        frozen = setting.effort.frozen
        return replace(request, draws=setting.draws, pooled=bool(paired), frozen=frozen)

    def _masks(self, setting: Setting, design: Design) -> tuple[np.ndarray, np.ndarray]:
        shown = design.coalitions[:-1] @ self.membership.astype(np.float32) > 0
        return shown | self.context, np.array(setting.pattern.unseen)

    def precedence(self, setting: Setting) -> np.ndarray:
        """A mask of players by players: who must come before whom."""
        before = setting.case.before
        return np.zeros((self.players, self.players), bool) if before is None else before

    def _joins(self, setting: Setting, design: Design) -> tuple[np.ndarray, np.ndarray]:
        """Each coalition that a player with an indirect part can join: players and coalitions."""
        moving = np.zeros(self.players, bool)
        if self.decompose and not setting.case.all_direct:
            moving = setting.case.game.moving(self.membership)
        return np.nonzero(design.joining * moving[:, None])

    def _with_overlays(
        self, setting: Setting, design: Design, request: Request, apart: bool
    ) -> list[Request]:
        """The coalitions, then for direct parts each join's samples without and with its player.

        With `apart`, the empty coalition is a request of its own, which all rows can share, and
        the overlays are another, with fewer samples.
        """
        (players, joined), count = self._joins(setting, design), len(request)
        whole = request.take(np.r_[np.arange(count), np.unique(joined), joined])
        whole.shown[len(whole) - len(joined) :] |= self.membership[players]
        if not apart:
            return [whole]
        if len(players):
            overlays, ratio = whole.stop[count:], (len(whole) - count) / count / _DIRECT_COST
            # No row can afford the many samples of the shared entry.
            overlays[:] = np.minimum(overlays, request.stop[min(1, count - 1) :].max())
            if request.pooled:
                overlays[:] = np.maximum(overlays // floor_power(2 * ratio), request.schedule.block)
        parts = map(whole.take, (np.s_[:1], np.s_[1:count], np.s_[max(count, 1) :]))
        return [part for part in parts if len(part)]

    def _sum(
        self, setting: Setting, design: Design, request: Request, apart: bool = True
    ) -> WeightedSum:
        """The weights of all quantities on a design's coalitions, and on their overlays."""
        requests = tuple(self._with_overlays(setting, design, request, apart))
        empty = ~design.coalitions.any(axis=1)
        weights: Any = np.vstack([design.weights[self.order], empty / empty.sum()])
        parts = (
            _Parts(design, self.order, *self._joins(setting, design)) if self.decompose else None
        )
        if parts is not None:
            weights = parts.weights(weights)
        on_prediction = weights[:, [-1]].sum(axis=1)
        sampling = partial(_sampling_variance, design, self.order, parts)
        return WeightedSum(
            requests, weights[:, :-1], on_prediction, sampling if design.sampled else None
        )


@dataclass(frozen=True)
class _Parts:
    """A direct part averages what showing a player adds to a coalition's own samples."""

    design: Design
    order: np.ndarray
    players: np.ndarray
    joined: np.ndarray

    def weights(self, totals: np.ndarray) -> Any:
        """From those of the values and the base value, with the overlays before the prediction."""
        gains = self._gains()
        direct = (self._by_player(self.design.joining) @ gains)[self.order]
        own, last = sparse.csr_array(totals[:, :-1]), sparse.csr_array(totals[:, -1:])
        blank = sparse.csr_array((len(totals), gains.shape[1] - totals.shape[1]))
        whole = sparse.hstack([own, blank, last], format="csr")
        split = sparse.diags_array(np.isin(self.order, self.players).astype(float))
        indirect = split @ whole[:-1] - direct
        return sparse.vstack([whole, whole[:-1] - split @ whole[:-1] + direct, indirect], "csr")

    def variances(self, values: np.ndarray, total: np.ndarray) -> list[np.ndarray]:
        """The direct and indirect parts' variances from sampling coalitions, given the values'."""
        gains = self._gains() @ values.reshape(-1, values.shape[-1]).T
        spread = np.square(gains - (self._by_player(self.design.joining) @ gains)[self.players])
        direct = self._by_player(self.design.joining_variance) @ spread
        direct, split = direct[self.order].T.reshape(total.shape), np.isin(self.order, self.players)
        return [np.where(split, direct, total), (direct + total) * split]

    def _gains(self) -> Any:
        """(joins, entries and the prediction): each overlay less its coalition's plain entry."""
        plain, which = np.unique(self.joined, return_inverse=True)
        first, joins = len(self.design.coalitions) - 1, np.arange(len(self.joined))
        entries = np.r_[first + len(plain) + joins, first + which]
        cells = np.repeat([1.0, -1.0], len(joins)), (np.tile(joins, 2), entries)
        return sparse.csr_array(cells, (len(joins), first + len(plain) + len(joins) + 1))

    def _by_player(self, table: np.ndarray) -> Any:
        """(players, joins), with each join's number from a table of players by coalitions."""
        cells = table[self.players, self.joined], (self.players, np.arange(len(self.players)))
        return sparse.csr_array(cells, (len(table), len(self.players)))


def _after(listed: Request, walks: WeightedSum) -> WeightedSum:
    """The walks behind entries without weight, with an error from the spread of their sets."""
    blank = sparse.csr_array((len(walks.on_prediction), len(listed)))
    weights = sparse.hstack([blank, sparse.csr_array(walks.weights)], format="csr")
    sets = np.r_[np.zeros(len(listed), int), walks.requests[0].streams[:, 0]]
    requests = listed.take(np.s_[:1]), listed.take(np.s_[1:]), *walks.requests
    return WeightedSum(requests, weights, walks.on_prediction, between_sets(weights, sets))


def between_sets(weights: Any, sets: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The variance of weighted sums, from the spread between independent `sets` of entries."""
    cells, shape = sparse.coo_array(weights), (SETS * weights.shape[0], weights.shape[1] + 1)
    by_set = sparse.csr_array((cells.data, (cells.row * SETS + sets[cells.col], cells.col)), shape)
    return partial(_between_sets, by_set)


def _between_sets(by_set: Any, values: np.ndarray) -> np.ndarray:
    # A set's weight on the prediction balances its other weights, so it is enough to subtract it.
    sums = (values - values[..., -1:]).reshape(-1, values.shape[-1]) @ by_set.T
    return SETS * sums.reshape(*values.shape[:-1], by_set.shape[0] // SETS, SETS).var(-1, ddof=1)


def _sampling_variance(
    design: Design, order: np.ndarray, parts: _Parts | None, values: np.ndarray
) -> np.ndarray:
    own = values if parts is None else values[..., [*range(len(design.coalitions) - 1), -1]]
    total = design.variance(own)[..., order]
    rest = [] if parts is None else parts.variances(values, total)
    return np.concatenate([total, np.zeros((*total.shape[:-1], 1)), *rest], axis=-1)
