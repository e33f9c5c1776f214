"""Turn settings into the coalitions to evaluate and the samples that each gets."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from probshap.games import Game, Request, Schedule
from probshap.weights import Design, Prior, make_design

_KEPT_DESIGNS = 8


@dataclass(frozen=True)
class Effort:
    """How much work to do. None means the default, or for `draws` a plug-in estimate."""

    draws: int | None = None
    samples: int | None = None
    coalitions: int | None = None
    frozen: bool = False


@dataclass(frozen=True, eq=False)
class Case:
    """One definite set of causal assumptions.

    Attributes
    ----------
    before
        A transitive mask of players by players: who must precede whom. None if nobody must.
    all_direct
        Whether setting a column never moves another, so that there is no indirect part.
    """

    game: Game
    before: np.ndarray | None = None
    probability: float = 1.0
    all_direct: bool = False
    _designs: dict[Any, Design] = field(default_factory=dict, repr=False)

    def design(self, live: np.ndarray, coalitions: int | None, seed: int, prior: Prior) -> Design:
        key = (live.tobytes(), coalitions, seed)
        if (design := self._designs.get(key)) is None:
            before = np.zeros((len(live),) * 2, bool) if self.before is None else self.before
            design = make_design(before, live, coalitions, seed, prior)
            if len(self._designs) >= _KEPT_DESIGNS:
                self._designs.clear()
            self._designs[key] = design
        return design


@dataclass(frozen=True)
class Plan:
    """What to evaluate for one case and one kind of row.

    The request lists the design's coalitions but the full one. With a decomposition, one more
    entry follows for each pair in `joins`: that coalition's samples, with that player shown. A
    player without such pairs has no indirect part. `unshown` says, for each pair, which entry has
    the same samples without the player.
    """

    design: Design
    request: Request
    samples: int
    joins: tuple[np.ndarray, np.ndarray] | None = None
    unshown: np.ndarray | None = None

    @cached_property
    def shared(self) -> np.ndarray:
        """A mask of the entry that is worked out once for all rows: the empty coalition."""
        return ~self.request.shown.any(axis=1) & (np.arange(len(self.request)) == 0)

    @property
    def numbers_per_row(self) -> int:
        """How many numbers one row and output holds while it is worked on."""
        request = self.request
        return len(request) * request.draw_count * (1 + min(request.schedule.replicates, 16))


def make_plan(
    case: Case,
    design: Design,
    membership: np.ndarray,
    context: np.ndarray,
    unseen: np.ndarray,
    effort: Effort,
    draws: np.ndarray | None,
    decompose: bool,
    earlier: Schedule | None,
) -> Plan:
    present = (design.coalitions[:-1] @ membership.astype(np.float32) > 0) | context
    posterior = draws is not None
    samples = effort.samples or case.game.default_samples(len(design.coalitions), posterior)
    counts, schedule = case.game.schedule(
        design.weights[:, :-1], 1 - present.mean(axis=1), samples, posterior, earlier
    )
    request = Request(present, present, unseen, 0 * counts, counts, draws, schedule, effort.frozen)
    plan = Plan(design, request, samples)
    if not decompose or case.all_direct:
        return plan
    return _with_joins(plan, membership, ~case.game.inert(membership))


def _with_joins(plan: Plan, membership: np.ndarray, moving: np.ndarray) -> Plan:
    """Add the entries that the direct parts of the `moving` players need."""
    joins = players, coalitions = np.nonzero(plan.design.joining * moving[:, None])
    if not len(players):
        return plan
    own, unshown = np.arange(len(plan.request)), coalitions
    # No row can afford the many samples of the shared entry, so a short copy stands in for it.
    copied = np.flatnonzero(plan.shared)
    request = plan.request.take(np.r_[own, coalitions, copied])
    request.shown[len(own) : len(own) + len(players)] |= membership[players]
    if len(copied):
        most = plan.request.stop[1:].max(initial=0) or plan.request.stop[0]
        request.stop[1:] = np.minimum(request.stop[1:], most)
        unshown = np.where(coalitions == 0, len(request) - 1, coalitions)
    return replace(plan, request=request, joins=joins, unshown=unshown)
