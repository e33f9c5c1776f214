"""Shapley values, the base value, and the values' direct and indirect parts."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from probshap.common.arithmetic import any_linked
from probshap.engine import Estimand, Plan, Setting, WeightedSum
from probshap.engine.denoise import denoise_shares
from probshap.engine.games import Request, SampledGame, Schedule
from probshap.engine.games.allocation import floor_power
from probshap.engine.plan import Weights
from probshap.estimands.budget import MOST_WALKING, common_block
from probshap.estimands.direct_parts import DirectParts
from probshap.estimands.posterior_plans import plan_posterior
from probshap.weights import Design, KernelPrior, make_design
from probshap.weights.design import SAMPLED

_QUIET_NUGGET, _NOISY_NUGGET = 0.02, 0.2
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
        plain = case.game.reweights or setting.draws is None or self.walks_allowed(setting)
        usual = SAMPLED * (1 if plain else 2)
        arguments = self.precedence(setting), np.array(live), most, setting.seed, prior, usual
        return case.designs.get((live, most, setting.seed, usual), partial(make_design, *arguments))

    def plan(self, setting: Setting) -> Plan:
        game, design = setting.case.game, self.design(setting)
        count, coalitions = len(design.coalitions), design.coalitions[:, self.order]
        if isinstance(game, SampledGame) and setting.draws is not None and count > 1:
            return plan_posterior(self, setting, game, design)
        samples = setting.effort.samples or game.default_samples(count)
        centre = self.weighted_sum(setting, design, self.request(setting, design, samples))
        return Plan(game, centre, (), setting.draws, samples, coalitions)

    def walks_allowed(self, setting: Setting) -> bool:
        """A link needs each coalition's mean, and `max_coalitions` would leave too few walks."""
        free = self.may_walk and not setting.linked and setting.effort.coalitions is None
        return free and self.players <= MOST_WALKING

    def request(self, setting: Setting, design: Design, samples: float, paired: int = 0) -> Request:
        """All of a design's coalitions but the full one.

        If there are departures, with `paired` samples for each entry, the draws are pooled.
        """
        game, (shown, unseen) = setting.case.game, self.masks(setting, design)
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

    def masks(self, setting: Setting, design: Design) -> tuple[np.ndarray, np.ndarray]:
        """The columns that each coalition but the full one shows, and the row's unseen cells."""
        shown = any_linked(design.coalitions[:-1], self.membership)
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

    def with_overlays(
        self, setting: Setting, design: Design, request: Request, separate: bool
    ) -> list[Request]:
        """The coalitions, then for direct parts each join's samples without and with its player.

        With `separate`, the empty coalition is a separate request, which all rows can share, and
        the overlays are another, with fewer samples.
        """
        (players, joined), count = self._joins(setting, design), len(request)
        whole = request.take(np.r_[np.arange(count), np.unique(joined), joined])
        whole.shown[len(whole) - len(joined) :] |= self.membership[players]
        if not separate:
            return [whole]
        if len(players):
            overlays, ratio = whole.stop[count:], (len(whole) - count) / count / _DIRECT_COST
            # No row can afford the many samples of the shared entry.
            overlays[:] = np.minimum(overlays, request.stop[min(1, count - 1) :].max())
            if request.pooled:
                overlays[:] = np.maximum(overlays // floor_power(2 * ratio), request.schedule.block)
        parts = map(whole.take, (np.s_[:1], np.s_[1:count], np.s_[max(count, 1) :]))
        return [part for part in parts if len(part)]

    def weighted_sum(
        self, setting: Setting, design: Design, request: Request, separate: bool = True
    ) -> WeightedSum:
        """The weights of all quantities on a design's coalitions, and on their overlays."""
        requests = tuple(self.with_overlays(setting, design, request, separate))
        empty = ~design.coalitions.any(axis=1)
        weights: Weights = np.vstack([design.weights[self.order], empty / empty.sum()])
        parts = (
            DirectParts(design, self.order, *self._joins(setting, design))
            if self.decompose
            else None
        )
        if parts is not None:
            weights = parts.weights(weights)
        on_prediction = weights[:, [-1]].sum(axis=1)
        sampling = partial(_sampling_variance, design, self.order, parts)
        return WeightedSum(
            requests, weights[:, :-1], on_prediction, sampling if design.sampled else None
        )


def _sampling_variance(
    design: Design, order: np.ndarray, parts: DirectParts | None, values: np.ndarray
) -> np.ndarray:
    listed = values if parts is None else values[..., [*range(len(design.coalitions) - 1), -1]]
    total = design.variance(listed)[..., order]
    rest = [] if parts is None else parts.variances(values, total)
    return np.concatenate([total, np.zeros((*total.shape[:-1], 1)), *rest], axis=-1)
