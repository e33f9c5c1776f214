"""Turn a design of interactions into requests and weights, and join them to those of the values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from probshap.common.arithmetic import any_linked
from probshap.engine import WeightedSum
from probshap.engine.games import Request
from probshap.engine.games.background_table import StratumRequest
from probshap.engine.plan import Pattern, variance_between_sets
from probshap.estimands.shapley import Shapley
from probshap.weights.interaction_index import InteractionDesign, cell_count, cell_numbers
from probshap.weights.stage import Stage

type Variance = Callable[[np.ndarray], np.ndarray]


class CellSum(NamedTuple):
    """An estimate of the live players' cells, from the consecutive entries that begin at `start`.

    `positions` says where each of those cells is among the cells of all players.
    """

    weighted: WeightedSum
    start: int
    positions: np.ndarray

    @property
    def entries(self) -> slice:
        return slice(self.start, self.start + self.weighted.weights.shape[1])


class Placement(NamedTuple):
    """Says which player of the game each player of a design is. A design has only the live ones."""

    shapley: Shapley
    pattern: Pattern
    players: np.ndarray

    @property
    def value_positions(self) -> np.ndarray:
        """Where each of the design's players is in the result."""
        return np.argsort(self.shapley.order)[self.players]

    @property
    def cell_positions(self) -> np.ndarray:
        """Where each of the design's cells is in the result."""
        first, second = self.value_positions[np.array(np.triu_indices(len(self.players)))]
        return cell_numbers(self.shapley.players)[first, second]

    def among_all(self, coalitions: np.ndarray) -> np.ndarray:
        """From masks of the design's players to masks of all."""
        masks = np.zeros((len(coalitions), self.shapley.players), bool)
        masks[:, self.players] = coalitions
        return masks

    def masks(self, coalitions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns that each coalition shows, and those whose cells are unseen."""
        shown = any_linked(coalitions, self.shapley.membership[self.players])
        return shown | self.shapley.context, np.array(self.pattern.unseen)

    def request(
        self, template: Request, coalitions: np.ndarray, stratum: int = 0, strata: int = 1
    ) -> Request:
        """The coalitions, each with the samples and the settings of the template's first entry."""
        shown, unseen = self.masks(coalitions)
        request = template.take(np.zeros(len(coalitions), int))
        request = replace(request, present=shown & ~unseen, shown=shown)
        if strata == 1:
            return request
        return StratumRequest(**vars(request), stratum=stratum, strata=strata)

    def on_all_entries(self, design: InteractionDesign) -> CellSum:
        """The cells, if the design's coalitions are the values' entries and then the prediction."""
        weighted = WeightedSum((), design.weights[:, :-1], design.weights[:, -1], design.variance)
        return CellSum(weighted, 0, self.cell_positions)

    def on_stratum(self, design: InteractionDesign, start: int) -> CellSum:
        """The cells, if the design's coalitions are the values' entries from `start` on."""
        assert design.variance is not None
        variance = partial(_without_prediction, design.variance)
        weighted = WeightedSum((), design.weights, np.zeros(design.weights.shape[0]), variance)
        return CellSum(weighted, start, self.cell_positions)

    def on_blocks(
        self, design: InteractionDesign, request: Request, start: int, sets: int | None
    ) -> CellSum:
        """The cells, from a further request for the design's coalitions.

        If those are a sample, they are `sets` independent runs, whose spread gives the error.
        """
        variance = None
        if sets is not None:
            set_of_entry = np.arange(len(request)) * sets // len(request)
            variance = variance_between_sets(design.weights, set_of_entry, sets)
        zeros = np.zeros(design.weights.shape[0])
        weighted = WeightedSum((request,), design.weights, zeros, variance)
        return CellSum(weighted, start, self.cell_positions)


def append_cells(values: WeightedSum, players: int, cells: Sequence[CellSum] = ()) -> WeightedSum:
    """The quantities of `values` and then the cells, with the Shapley values added to the diagonal.

    The cells are the mean of independent estimates, or zero if there are none.
    """
    parts = _Parts(values, players, tuple(cells))
    requests = values.requests + tuple(r for each in cells for r in each.weighted.requests)
    on_prediction = parts.join(lambda weighted, _: weighted.on_prediction, 1)
    sampled = values.sampling or any(each.weighted.sampling for each in cells)
    sampling = parts.sampling if sampled else None
    return _SumWithCells(requests, values.weights, on_prediction, sampling, parts=parts)


class _Parts(NamedTuple):
    """The values and the estimates of the cells.

    Their errors are uncorrelated, since they come from separate coalitions, or from the differences
    and the sums of complementary ones. So their variances are joined just as they are themselves.
    """

    values: WeightedSum
    players: int
    cells: tuple[CellSum, ...]

    def join(self, find: Callable[[WeightedSum, slice], np.ndarray], power: int) -> np.ndarray:
        """Lay out what `find` gives for each sum and its entries. `power` is 2 for variances."""
        of_values = find(self.values, slice(0, self.values.weights.shape[1]))
        cells = np.zeros((*of_values.shape[:-1], cell_count(self.players)))
        for each in self.cells:
            cells[..., each.positions] += find(each.weighted, each.entries)
        cells /= max(len(self.cells), 1) ** power
        cells[..., cell_numbers(self.players).diagonal()] += of_values[..., : self.players]
        return np.concatenate([of_values, cells], axis=-1)

    def sampling(self, entries: np.ndarray) -> np.ndarray:
        def variance(weighted: WeightedSum, span: slice) -> np.ndarray:
            if weighted.sampling is None:
                return np.zeros((*entries.shape[:-1], len(weighted.on_prediction)))
            return weighted.sampling(entries[..., np.r_[span, -1]])

        return self.join(variance, 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class _SumWithCells(WeightedSum):
    """`weights` has only those of the values, and the cells' stay in `parts`.

    Those are large. Against a reference row, nearly every row has other live players and so a plan
    of its own, and this way all plans with equally many share one array.
    """

    parts: _Parts

    def apply(self, values: np.ndarray) -> np.ndarray:
        return self.parts.join(lambda weighted, span: weighted.apply(values[..., span]), 1)

    def variance(self, noise: np.ndarray) -> np.ndarray:
        return self.parts.join(lambda weighted, span: weighted.variance(noise[..., span]), 2)


def regression_sum(
    empty: Request, placements: Sequence[Placement], stage: Stage, design: InteractionDesign
) -> WeightedSum:
    """The values and the cells, as means over the strata of a background table.

    Each stratum plays the same coalitions with its own placement of the players. `empty` asks for
    the base value. If there is only one stratum, that and the prediction serve as its first and its
    last coalition.
    """
    shapley, strata, size = placements[0].shapley, len(placements), len(stage.coalitions)
    if strata == 1:
        requests = [placements[0].request(empty, stage.coalitions[1:-1])]
        cells = [placements[0].on_all_entries(design)]
    else:
        requests = [p.request(empty, stage.coalitions, k, strata) for k, p in enumerate(placements)]
        cells = [p.on_stratum(design, 1 + k * size) for k, p in enumerate(placements)]

    players, spans = shapley.players, [slice(each.start, each.start + size) for each in cells]
    # The first column is the weight on the base value, and the last that on the prediction.
    weights = np.zeros((shapley.quantities, 2 + sum(map(len, requests))))
    for placement, span in zip(placements, spans, strict=True):
        weights[placement.value_positions, span] = stage.weights / strata
    weights[players, 0] = 1
    # The strata's sums equal the prediction less the base value only up to the model's rounding.
    gap = -weights[: players + 1].sum(axis=0)
    gap[-1] += 1
    weights[placements[0].value_positions] += gap / len(placements[0].players)

    positions = np.array([[placement.value_positions] for placement in placements])
    if shapley.decompose:  # On a background table, the direct part is the whole value.
        weights[players + 1 : 2 * players + 1] = weights[:players]
        positions = np.hstack([positions, players + 1 + positions])
    assert stage.variance is not None
    variance = partial(_over_strata, stage.variance, spans, positions, len(weights))
    values = WeightedSum((empty, *requests), weights[:, :-1], weights[:, -1], variance)
    return append_cells(values, players, cells)


def _without_prediction(variance: Variance, entries: np.ndarray) -> np.ndarray:
    return variance(entries[..., :-1])


def _over_strata(
    variance: Variance,
    spans: Sequence[slice],
    positions: np.ndarray,
    quantities: int,
    entries: np.ndarray,
) -> np.ndarray:
    """The variance of the values' mean over strata. `positions` is (strata, copies, players)."""
    total = np.zeros((*entries.shape[:-1], quantities))
    for span, where in zip(spans, positions, strict=True):
        total[..., where] += variance(entries[..., span])[..., None, :]
    return total / len(spans) ** 2
