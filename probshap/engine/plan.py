"""Turn settings into the coalitions to evaluate and the samples that each gets."""

from dataclasses import dataclass, field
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
    player without such pairs has no indirect part.
    """

    design: Design
    request: Request
    samples: int
    joins: tuple[np.ndarray, np.ndarray] | None

    @cached_property
    def shared(self) -> np.ndarray:
        """A mask of the entries that are the same for all rows."""
        return ~self.request.shown.any(axis=1)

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
    shown, joins = present, None
    moving = design.joining * ~case.game.inert(membership)[:, None] if decompose else None
    if moving is not None and moving.any() and not case.all_direct:
        joins = players, coalitions = np.nonzero(moving)
        own = np.minimum(counts, counts[1:].max(initial=0) or counts[0])
        shown = np.vstack([present, present[coalitions] | membership[players]])
        present = np.vstack([present, present[coalitions]])
        counts = np.concatenate([counts, own[coalitions]])
    request = Request(present, shown, unseen, 0 * counts, counts, draws, schedule, effort.frozen)
    return Plan(design, request, samples, joins)
