"""The game of one leaf, for one explained row and one background row.

Among the players on the leaf's path, call *present* those whose splits the background row fails,
and *absent* those whose splits the explained row fails. If a player is both, no mixture of the two
rows reaches the leaf. Otherwise the mixture for a coalition reaches it just when the coalition has
all p present players and none of the q absent ones. With B(p, q) = p! q! / (p + q + 1)!, that
game has these closed forms:

    value of a present player         B(p - 1, q)
    value of an absent player        -B(p, q - 1)
    index of two present players      B(p - 2, q)
    index of one of each             -B(p - 1, q - 1)
    index of two absent players       B(p, q - 2)

Its Harsanyi dividends are (-1)^r on each set of all present players and r absent ones.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from probshap.predictors.trees.simd import inner
from probshap.predictors.trees.traversal import Nodes

VALUES, INTERACTIONS, DIVIDENDS = range(3)
"""What to compute: values, values with half of each pair's index, or dividends."""

FROM_ROW, FROM_BACKGROUND = -1, -2
"""The roles of inputs that belong to no player, and always come from one of the two rows."""


class Targets(NamedTuple):
    """The `kind` of results to compute, and the numbers of the quantities that they add to.

    `of_players` has the quantity of each player's value, and `of_pairs` that of each pair's
    interaction. A dividend's quantity is the sum of its players'.
    """

    kind: int
    of_players: np.ndarray
    of_pairs: np.ndarray

    @classmethod
    def of(cls, kind: int, of_players: np.ndarray, of_pairs: np.ndarray | None = None) -> "Targets":
        pairs = np.zeros((0, 0)) if of_pairs is None else of_pairs
        return cls(kind, of_players.astype(np.int64), pairs.astype(np.int64, order="C"))


class LeafGames(NamedTuple):
    """The games of all leaves, and where their results go.

    Attributes
    ----------
    leaf_values
        (nodes, outputs).
    roles
        Each input's player, or FROM_ROW or FROM_BACKGROUND.
    beta
        A table of B(p, q).
    """

    nodes: Nodes
    leaf_values: np.ndarray
    roles: np.ndarray
    beta: np.ndarray
    targets: Targets


def beta_table(size: int) -> np.ndarray:
    return special.beta(*np.ogrid[1 : size + 2, 1 : size + 2])


def quantities_on_path[T: (int, np.ndarray)](kind: int, players: T) -> T:
    """How many quantities a leaf with this many players on its path adds to."""
    if kind == DIVIDENDS:
        return 2**players
    return players * (players + 1) // 2 if kind == INTERACTIONS else players


@inner
def half_index(beta: np.ndarray, p: int, q: int, present: int) -> float:
    """Half of the interaction index of a pair in which `present` players are present."""
    return beta[p - present, q - 2 + present] * (-0.5 if present == 1 else 0.5)
