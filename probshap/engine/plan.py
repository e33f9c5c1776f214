"""What a question asks of the engine: interventions, and the weights on their values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from probshap.common.cache import LRUCache
from probshap.engine.denoise import denoise
from probshap.engine.games import Game, Request
from probshap.engine.games.base import labels
from probshap.engine.pairing import groups_of
from probshap.predictors import Predictor

type Weights = np.ndarray | sparse.csr_array

_KEPT_DESIGNS = 8


@dataclass(frozen=True)
class Effort:
    """How much work to do. None means the default, or for `draws` a plug-in estimate."""

    draws: int | None = None
    samples: float | None = None
    coalitions: int | None = None
    frozen: bool = False


class Pattern(NamedTuple):
    """What makes rows need different plans: the players that can matter, and unseen cells."""

    live: tuple[bool, ...]
    unseen: tuple[bool, ...]


def _one(_: object) -> int:
    return 1


@dataclass(frozen=True, eq=False)
class Case:
    """One definite set of causal assumptions.

    Attributes
    ----------
    before
        A transitive mask of players by players: who must precede whom. None if nobody must.
    all_direct
        Whether setting a column never moves another, so that there is no indirect part.
    designs
        A cache of its coalitions and weights, which outlives a call.
    """

    game: Game
    before: np.ndarray | None = None
    probability: float = 1.0
    all_direct: bool = False
    designs: LRUCache = field(default_factory=lambda: LRUCache(_one, _KEPT_DESIGNS), repr=False)


@dataclass(frozen=True, eq=False)
class WeightedSum:
    """Quantities that are linear in the values of some entries, and in the row's prediction.

    Attributes
    ----------
    requests
        Their entries are taken side by side.
    weights, on_prediction
        (quantities, entries), which may be sparse, and (quantities,).
    sampling
        If the entries are a sample of the coalitions, each quantity's variance from that, as a
        quadratic form in the entries' values followed by the prediction.
    """

    requests: tuple[Request, ...]
    weights: Weights
    on_prediction: np.ndarray
    sampling: Callable[[np.ndarray], np.ndarray] | None = None

    def apply(self, values: np.ndarray) -> np.ndarray:
        """(..., entries) -> (..., quantities), without the prediction's part."""
        return _times(values, self.weights)

    def variance(self, noise: np.ndarray) -> np.ndarray:
        """(..., replicates, entries) -> (..., quantities). Streams are independent."""
        if self._by_stream is None:
            return _times(np.square(noise).sum(axis=-2), self.weights**2)
        within, across = self._by_stream
        return _times(np.square(_times(noise, within)).sum(axis=-2), across)

    @cached_property
    def _by_stream(self) -> tuple[sparse.csr_array, sparse.csr_array] | None:
        """Weights for each pair of a stream and a quantity, and a map that adds up the pairs."""
        stream = labels(np.vstack([request.streams for request in self.requests]))
        if stream.max() + 1 == len(stream):
            return None
        weights, count = sparse.coo_array(self.weights), len(self.on_prediction)
        pairs, pair = np.unique(stream[weights.col] * count + weights.row, return_inverse=True)
        within = weights.data, (pair, weights.col)
        across = np.ones(len(pairs)), (pairs % count, np.arange(len(pairs)))
        return (
            sparse.csr_array(within, (len(pairs), len(stream))),
            sparse.csr_array(across, (count, len(pairs))),
        )


@dataclass(frozen=True, eq=False)
class Plan:
    """What to evaluate for one case and one kind of row.

    Attributes
    ----------
    centre
        The estimate. If the game reweights its samples, this holds the posterior draws too.
    departures
        Otherwise, two independent replicates that find how each draw departs from the centre. With
        a link they must have the centre's entries.
    draws
        The numbers of the case's posterior draws, or None for a plug-in estimate.
    samples
        The mean number for each coalition and draw.
    coalitions
        A mask by players of the centre's first entries and then the prediction, if results are to
        keep their values.
    coalition_weights
        The weights that those entries would have, if the centre rests on others.
    further
        The plan of further quantities, which rest on other entries.
    """

    game: Game
    centre: WeightedSum
    departures: tuple[WeightedSum, ...]
    draws: np.ndarray | None
    samples: float
    coalitions: np.ndarray
    coalition_weights: np.ndarray | None = None
    further: "Plan | None" = None

    @property
    def sums(self) -> tuple[WeightedSum, ...]:
        return self.centre, *self.departures, *(self.further.sums if self.further else ())

    def requests(self) -> Iterator[tuple[tuple[int, int], Request]]:
        """Each request, with the number of its sum and its place in that sum."""
        for i, weighted in enumerate(self.sums):
            yield from (((i, k), request) for k, request in enumerate(weighted.requests))

    @property
    def numbers_per_row(self) -> int:
        """How many numbers one row and output holds while it is worked on."""
        draws = 1 if self.draws is None else len(self.draws)
        each = (len(r) * (r.draw_count + r.schedule.replicates) for _, r in self.requests())
        centres = [self.centre, *([self.further.centre] if self.further else [])]
        return sum(each) + 4 * draws * sum(len(centre.on_prediction) for centre in centres)


class Setting(NamedTuple):
    """What a plan is made for. `earlier` is the last round's plan, whose work must stay usable."""

    case: Case
    predictor: Predictor
    pattern: Pattern
    effort: Effort
    draws: np.ndarray | None
    linked: bool
    seed: int
    earlier: Plan | None

    @property
    def first_draws(self) -> int:
        """How many draws the first round had, as far as their groups can tell."""
        if self.earlier and self.earlier.departures:
            groups = self.earlier.departures[0].requests[0].groups
            return 1 if groups is None else (int(groups.max()) + 1) ** 2
        return 1 if self.draws is None else len(self.draws)


class Estimand(ABC):
    """A question about each row, whose answers are weighted sums of the values of interventions.

    Attributes
    ----------
    quantities
        How many numbers it gives for a row and output.
    players
        How many of those, the first ones, a tolerance looks at.
    """

    quantities: int
    players: int

    @abstractmethod
    def plan(self, setting: Setting) -> Plan: ...

    def denoise(self, draws: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Draws (rows, outputs, draws, quantities) without noise of this variance."""
        return denoise(draws, noise)


def replicate_of(request: Request, setting: Setting, half: int, count: int) -> Request:
    """A request's entries under each draw, with `count` samples from this half's streams."""
    assert setting.draws is not None
    mark = np.full((len(request), 1), half, np.uint8)
    return replace(
        request,
        streams=np.hstack([request.streams, mark]),
        start=np.zeros(len(request), int),
        stop=np.full(len(request), count),
        schedule=replace(request.schedule, replicates=1),
        pooled=False,
        groups=groups_of(len(setting.draws), half, setting.first_draws),
    )


def variance_between_sets(
    weights: Weights, sets: np.ndarray, count: int
) -> Callable[[np.ndarray], np.ndarray]:
    """A sum's `sampling`, if each entry belongs to one of `count` independent, equal sets."""
    cells, shape = sparse.coo_array(weights), (count * weights.shape[0], weights.shape[1] + 1)
    by_set = sparse.csr_array((cells.data, (cells.row * count + sets[cells.col], cells.col)), shape)
    return partial(_between_sets, by_set, count)


def _between_sets(by_set: sparse.csr_array, count: int, values: np.ndarray) -> np.ndarray:
    # A set's weight on the prediction balances its other weights, so it is enough to subtract it.
    sums = _times(values - values[..., -1:], by_set)
    return count * sums.reshape(*sums.shape[:-1], sums.shape[-1] // count, count).var(-1, ddof=1)


def _times(values: np.ndarray, weights: Weights) -> np.ndarray:
    """`values @ weights.T` as one matrix product."""
    flat = values.reshape(int(np.prod(values.shape[:-1])), values.shape[-1])
    return (flat @ weights.T).reshape(*values.shape[:-1], weights.shape[0])
