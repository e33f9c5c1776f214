"""The joins through which a player can move a mediator, and the entries that evaluate them.

A join is a player entering a coalition. Its part is the coalition's value after the join, less the
same with the mediator held at the values that it took before. Both use the same random numbers.
"""

from dataclasses import dataclass, replace
from itertools import batched

import numpy as np
from scipy import sparse

from probshap.common.arithmetic import any_linked
from probshap.engine import Setting
from probshap.engine.games import Request, SampledGame, Schedule
from probshap.estimands.shapley import Shapley
from probshap.programs.mediators import parents_of
from probshap.weights import Design

_MEDIATORS_PER_REQUEST = 3


@dataclass(frozen=True, eq=False)
class MediatorGraph:
    """Finds which players reach which mediators. `mediators` is a mask of mediators by columns."""

    shapley: Shapley
    mediators: np.ndarray
    setting: Setting

    @property
    def seen(self) -> np.ndarray:
        """A mask of the columns whose cells the feature model knows, so that they can be set."""
        return ~np.array(self.setting.pattern.unseen)

    def movers(self) -> np.ndarray:
        """A mask of the players that reach some mediator when no other player is present."""
        reaches = self._reaches(np.arange(self.shapley.players), self.shapley.context)
        return reaches.any(axis=1) & self.setting.pattern.live

    def joins(self, design: Design) -> "Joins":
        """The design's joins that reach some mediator, in the order of its coalitions."""
        coalitions, players = np.nonzero(design.joining.T)
        shown = any_linked(design.coalitions[coalitions], self.shapley.membership)
        shown |= self.shapley.context
        weights = design.joining[players, coalitions][:, None] * self._reaches(players, shown)
        return Joins(self, players, coalitions, shown, weights).without_idle()

    def _reaches(self, players: np.ndarray, shown: np.ndarray) -> np.ndarray:
        """Whether each player has a path to each mediator through columns that are not set."""
        game = self.setting.case.game
        assert isinstance(game, SampledGame)
        children = parents_of(game.sampler).T
        front = self.shapley.membership[players] & self.seen
        absent, moved = ~(shown & self.seen | front), np.zeros_like(front)
        while front.any():
            front = any_linked(front, children) & absent & ~moved
            moved |= front
        return any_linked(moved, self.mediators.T)


@dataclass(frozen=True, eq=False)
class Joins:
    """Some joins of a design. A part is a pair of a join and a mediator.

    Attributes
    ----------
    players, coalitions, shown
        For each join: its player, its coalition's place in the design, and that one's columns.
    weights
        (joins, mediators): each part's weight, which is zero if the join misses the mediator.
    """

    graph: MediatorGraph
    players: np.ndarray
    coalitions: np.ndarray
    shown: np.ndarray
    weights: np.ndarray

    def without_idle(self) -> "Joins":
        """The joins that have some weight."""
        kept = self.weights.any(axis=1)
        arrays = self.players, self.coalitions, self.shown, self.weights
        return Joins(self.graph, *(array[kept] for array in arrays))

    def thinned(self, most: int) -> "Joins":
        """Each player's first joins that reach each mediator, with the weight of all that do."""
        weights = np.zeros_like(self.weights)
        for player in np.unique(self.players):
            of_player = self.weights[self.players == player]
            kept = of_player * (np.cumsum(of_player != 0, axis=0) <= most)
            totals = np.where(kept.any(axis=0), kept.sum(axis=0), 1)
            weights[self.players == player] = kept * of_player.sum(axis=0) / totals
        return replace(self, weights=weights).without_idle()

    def ranks(self) -> np.ndarray:
        """Each join's number among those of its player."""
        order = np.argsort(self.players, kind="stable")
        return np.argsort(order) - np.searchsorted(self.players[order], self.players)

    def by_quantity(self, weights: np.ndarray) -> sparse.csr_array:
        """Weights (joins, mediators) as a matrix of quantities by parts."""
        shapley, count = self.graph.shapley, len(self.graph.mediators)
        join, mediator = np.nonzero(weights)
        quantity = mediator * shapley.players + np.argsort(shapley.order)[self.players[join]]
        cells = weights[join, mediator], (quantity, join * count + mediator)
        return sparse.csr_array(cells, (count * shapley.players, weights.size))

    def requests(
        self, schedule: Schedule, streams: np.ndarray, start: np.ndarray, samples: int
    ) -> tuple[tuple[Request, ...], sparse.csr_array]:
        """The entries, and the matrix that turns their values into the parts.

        A join has one entry with no mediator held, and then one for each mediator that it reaches.
        """
        graph, setting, count = self.graph, self.graph.setting, len(self.graph.mediators)
        after = self.shown | graph.shapley.membership[self.players]
        requests, parts, free, holding, entries = [], [], [], [], 0
        for group in map(np.array, batched(range(count), _MEDIATORS_PER_REQUEST)):
            reaches = self.weights[:, group] != 0
            join, held = np.nonzero(np.c_[reaches.any(axis=1), reaches])
            if not len(join):
                continue
            request = Request(
                present=after[join] & graph.seen,
                shown=after[join],
                streams=streams[join],
                start=start[join],
                stop=start[join] + samples,
                schedule=schedule,
                draws=setting.draws,
                pooled=setting.draws is not None,
                frozen=setting.effort.frozen,
                mediators=graph.mediators[group],
                held=held,
                held_under=self.shown[join] & graph.seen,
            )
            holds = np.flatnonzero(held)
            parts += list(join[holds] * count + group[held[holds] - 1])
            free += list(entries + np.searchsorted(join, join[holds]))
            holding += list(entries + holds)
            requests.append(request)
            entries += len(request)
        cells = np.repeat([1.0, -1.0], len(parts)), (parts + parts, free + holding)
        return tuple(requests), sparse.csr_array(cells, (self.weights.size, entries))
