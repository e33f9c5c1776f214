"""The weights that split Shapley values into their direct and indirect parts."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from probshap.weights import Design


@dataclass(frozen=True)
class DirectParts:
    """A direct part averages what a player adds when it is written over a coalition's samples.

    The entries are the design's coalitions but the full one, then each coalition that some player
    joins, then each join, and last the prediction.

    Attributes
    ----------
    order
        The players in the order in which results list them.
    players, joined
        For each join, the player and the coalition. A player that moves no other column has none,
        since all its value is direct.
    """

    design: Design
    order: np.ndarray
    players: np.ndarray
    joined: np.ndarray

    def weights(self, totals: np.ndarray) -> sparse.csr_array:
        """The weights of all quantities, from those of the values and the base value."""
        gains = self.gains()
        direct = (self._by_player(self.design.joining) @ gains)[self.order]
        on_coalitions, on_prediction = map(sparse.csr_array, (totals[:, :-1], totals[:, -1:]))
        on_joins = sparse.csr_array((len(totals), gains.shape[1] - totals.shape[1]))
        whole = sparse.hstack([on_coalitions, on_joins, on_prediction], format="csr")
        is_split = sparse.diags_array(np.isin(self.order, self.players).astype(float))
        indirect = is_split @ whole[:-1] - direct
        return sparse.vstack([whole, whole[:-1] - is_split @ whole[:-1] + direct, indirect], "csr")

    def variances(self, values: np.ndarray, total: np.ndarray) -> list[np.ndarray]:
        """The direct and indirect parts' variances from sampling coalitions, given the values'."""
        gains = self.gains() @ values.reshape(-1, values.shape[-1]).T
        spread = np.square(gains - (self._by_player(self.design.joining) @ gains)[self.players])
        direct = self._by_player(self.design.joining_variance) @ spread
        direct = direct[self.order].T.reshape(total.shape)
        is_split = np.isin(self.order, self.players)
        return [np.where(is_split, direct, total), np.where(is_split, direct + total, 0)]

    def gains(self) -> sparse.csr_array:
        """(joins, entries): each join's entry, less that of its coalition."""
        coalitions, which = np.unique(self.joined, return_inverse=True)
        first, joins = len(self.design.coalitions) - 1, np.arange(len(self.joined))
        entries = np.r_[first + len(coalitions) + joins, first + which]
        cells = np.repeat([1.0, -1.0], len(joins)), (np.tile(joins, 2), entries)
        return sparse.csr_array(cells, (len(joins), first + len(coalitions) + len(joins) + 1))

    def _by_player(self, table: np.ndarray) -> sparse.csr_array:
        """(players, joins), with each join's number from a table of players by coalitions."""
        cells = table[self.players, self.joined], (self.players, np.arange(len(self.players)))
        return sparse.csr_array(cells, (len(table), len(self.players)))
