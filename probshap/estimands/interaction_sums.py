"""Turn a design of interactions into requests and weights, and join them to those of the values."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from probshap.engine import WeightedSum
from probshap.engine.games import Request
from probshap.engine.games.background_table import StratumRequest
from probshap.engine.plan import Pattern
from probshap.estimands.shapley import Shapley
from probshap.weights.interaction_index import InteractionDesign, cell_count, cell_numbers
from probshap.weights.stage import Stage

type Variance = Callable[[np.ndarray], np.ndarray]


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

    def among_live(self, coalitions: np.ndarray) -> np.ndarray:
        """From masks of all players to masks of the design's."""
        return coalitions[:, self.players]

    def among_all(self, coalitions: np.ndarray) -> np.ndarray:
        """From masks of the design's players to masks of all."""
        masks = np.zeros((len(coalitions), self.shapley.players), bool)
        masks[:, self.players] = coalitions
        return masks

    def masks(self, coalitions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns that each coalition shows, and those whose cells are unseen."""
        shown = coalitions @ self.shapley.membership[self.players].astype(np.float32) > 0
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

    def cells(self, design: InteractionDesign, requests: tuple[Request, ...]) -> WeightedSum:
        """The cells, from requests whose entries are the design's coalitions."""
        scatter = self._scatter()
        variance = design.variance and partial(_scattered, design.variance, np.s_[:-1], scatter)
        return WeightedSum(requests, scatter @ design.weights, np.zeros(scatter.shape[0]), variance)

    def cells_on_entries(self, design: InteractionDesign) -> WeightedSum:
        """The cells, where the values' entries and the prediction are the design's coalitions."""
        scatter = self._scatter()
        variance = design.variance and partial(_scattered, design.variance, np.s_[:], scatter)
        weights = scatter @ design.weights
        return WeightedSum((), weights[:, :-1], weights[:, -1], variance)

    def _scatter(self) -> sparse.csr_array:
        """(the result's cells, the design's cells)."""
        every_cell = sparse.eye_array(cell_count(self.shapley.players), format="csr")
        return every_cell[:, self.cell_positions]


def append_cells(
    values: WeightedSum, players: int, cells: WeightedSum | None = None
) -> WeightedSum:
    """The quantities of `values` and then the cells, with the Shapley values added to the diagonal.

    If `cells` has no requests, its weights are on the entries of `values`. None stands for zeros.
    """
    count, (quantities, entries) = cell_count(players), values.weights.shape
    if cells is None:
        cells = WeightedSum((), np.zeros((count, entries)), np.zeros(count))
    diagonal = quantities + cell_numbers(players).diagonal()
    on_prediction = np.r_[values.on_prediction, cells.on_prediction]
    on_prediction[diagonal] += values.on_prediction[:players]
    if cells.requests:
        first = sparse.csr_array(values.weights)
        to_diagonal = sparse.eye_array(count, format="csr")[:, diagonal - quantities]
        blocks = [[first, None], [to_diagonal @ first[:players], cells.weights]]
        weights = sparse.block_array(blocks, format="csr")
    else:
        first = values.weights
        if isinstance(first, sparse.sparray):
            first = first.toarray()
        weights = np.vstack([first, cells.weights])
        weights[diagonal] += first[:players]
    variance = None
    if values.sampling or cells.sampling:
        variance = partial(_joint_variance, values, cells.sampling, bool(cells.requests), diagonal)
    return WeightedSum(values.requests + cells.requests, weights, on_prediction, variance)


def stratified_sums(
    empty: Request, placements: Sequence[Placement], stage: Stage, design: InteractionDesign
) -> tuple[WeightedSum, WeightedSum]:
    """The values and the cells, as means over the strata of a background table.

    Each stratum plays the same design with its own placement of the players. `empty` asks for the
    base value, on all strata.
    """
    shapley, strata, size = placements[0].shapley, len(placements), len(stage.coalitions)
    players, requests = shapley.players, [empty]
    # The last column is the weight on the prediction.
    values = np.zeros((shapley.quantities, strata * size + 2))
    cells = np.zeros((cell_count(players), strata * size + 1))
    for k, placement in enumerate(placements):
        requests.append(placement.request(empty, stage.coalitions, k, strata))
        span = slice(1 + k * size, 1 + (k + 1) * size)
        values[placement.value_positions, span] = stage.weights / strata
        cells[placement.cell_positions, span] = design.weights / strata
    values[players, 0] = 1
    # The strata's sums equal the prediction less the base value only up to the model's rounding.
    gap = np.eye(1, values.shape[1], values.shape[1] - 1)[0] - values[: players + 1].sum(axis=0)
    values[placements[0].value_positions] += gap / len(placements[0].players)

    value_positions = [[placement.value_positions] for placement in placements]
    if shapley.decompose:  # On a background table, the direct part is the whole value.
        values[players + 1 : 2 * players + 1] = values[:players]
        value_positions = [[at, players + 1 + at] for (at,) in value_positions]
    cell_positions = [[placement.cell_positions] for placement in placements]
    assert stage.variance is not None
    assert design.variance is not None
    of_values = partial(_over_strata, stage.variance, np.array(value_positions), len(values))
    of_cells = partial(_over_strata, design.variance, np.array(cell_positions), len(cells))
    return (
        WeightedSum(tuple(requests), values[:, :-1], values[:, -1], of_values),
        WeightedSum((), cells, np.zeros(len(cells)), of_cells),
    )


def _scattered(
    variance: Variance, coalitions: slice, scatter: sparse.csr_array, entries: np.ndarray
) -> np.ndarray:
    flat = variance(entries[..., coalitions]).reshape(-1, scatter.shape[1])
    return (flat @ scatter.T).reshape(*entries.shape[:-1], scatter.shape[0])


def _over_strata(
    variance: Variance, positions: np.ndarray, quantities: int, entries: np.ndarray
) -> np.ndarray:
    """The variance of a mean over strata. `positions` is (strata, copies, quantities)."""
    total = np.zeros((*entries.shape[:-1], quantities))
    for at, stratum in zip(
        positions, np.split(entries[..., 1:-1], len(positions), -1), strict=True
    ):
        total[..., at] += variance(stratum)[..., None, :]
    return total / len(positions) ** 2


def _joint_variance(
    values: WeightedSum,
    of_cells: Variance | None,
    separate: bool,
    diagonal: np.ndarray,
    entries: np.ndarray,
) -> np.ndarray:
    """The errors of the values and of the pairs are uncorrelated, so the diagonal has their sum.

    They come from separate coalitions, or from the differences and the sums of complementary ones.
    """
    quantities, count = values.weights.shape
    total = np.zeros((*entries.shape[:-1], diagonal[-1] + 1))
    if of_cells:
        total[..., quantities:] = of_cells(entries[..., count:] if separate else entries)
    if values.sampling:
        total[..., :quantities] = values.sampling(entries[..., np.r_[:count, -1]])
        total[..., diagonal] += total[..., : len(diagonal)]
    return total
