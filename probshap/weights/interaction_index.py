"""The Shapley interaction index of pairs: its exact weights, and shap's layout of the matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from math import comb

import numpy as np
from scipy import sparse

type Matrix = np.ndarray | sparse.csr_array


@dataclass(frozen=True)
class InteractionDesign:
    """Coalitions, and the weights that give the interaction matrix from their values.

    Attributes
    ----------
    coalitions
        A mask of coalitions by players.
    weights
        Cells by coalitions. The cells are the matrix's upper triangle with its diagonal, in the
        order of `np.triu_indices`. Each line of this matrix adds up to zero, so adding the Shapley
        values to its diagonal gives shap's layout.
    variance
        For a regression, the error variance of each cell, as a quadratic form in the coalitions'
        values: (..., coalitions) -> (..., cells).
    """

    coalitions: np.ndarray
    weights: Matrix
    variance: Callable[[np.ndarray], np.ndarray] | None = None


def exact_interactions(coalitions: np.ndarray) -> InteractionDesign:
    """The exact weights, given every coalition of two or more players in any order."""
    players = coalitions.shape[1]
    indices = signed_by_context_size(coalitions, context_probabilities(players))
    return InteractionDesign(coalitions, to_cells(players) @ indices)


def context_probabilities(players: int) -> np.ndarray:
    """The probability that the index gives to one context of each size.

    A context is a coalition of the players outside a pair. All sizes are equally likely.
    """
    return np.array([1 / ((players - 1) * comb(players - 2, size)) for size in range(players - 1)])


def signed_by_context_size(coalitions: np.ndarray, table: np.ndarray) -> np.ndarray:
    """(pairs, coalitions): the table's entry for the context, negated if one of the pair is in."""
    first, second = np.triu_indices(coalitions.shape[1], 1)
    members = coalitions.T.astype(np.int16)
    inside = members[first] + members[second]
    return np.where(inside == 1, -1, 1) * table[members.sum(axis=0, dtype=np.int16) - inside]


def to_cells(players: int) -> sparse.csr_array:
    """(cells, pairs): half of a pair's index goes to its cell, and leaves both diagonal cells."""
    first, second = np.triu_indices(players, 1)
    cell = cell_numbers(players)
    rows = np.r_[cell[first, second], cell[first, first], cell[second, second]]
    columns = np.tile(np.arange(len(first)), 3)
    halves = np.repeat([0.5, -0.5, -0.5], len(first))
    return sparse.csr_array((halves, (rows, columns)), (cell_count(players), len(first)))


def cell_count(players: int) -> int:
    """The size of the upper triangle with its diagonal."""
    return players * (players + 1) // 2


def cell_numbers(players: int) -> np.ndarray:
    """A symmetric matrix that holds each entry's position among the cells."""
    first, second = np.triu_indices(players)
    numbers = np.empty((players, players), dtype=int)
    numbers[first, second] = numbers[second, first] = np.arange(len(first))
    return numbers
