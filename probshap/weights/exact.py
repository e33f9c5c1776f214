"""Exact weights, by counting the orders that pass through each coalition."""

from math import comb

import numpy as np

from probshap.weights.stage import Stage


def all_coalitions(players: int) -> Stage:
    """Every coalition, with the ordinary Shapley weights."""
    coalitions = (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)
    size = coalitions.sum(axis=1)
    probability = np.array([1 / (players * comb(players - 1, s)) for s in range(players)] + [0])
    joining = np.where(coalitions.T, 0, probability[size])
    return Stage(coalitions, np.where(coalitions.T, probability[size - 1], -joining), joining)


def ordered_coalitions(before: np.ndarray, most: int) -> Stage | None:
    """Weights that average over the orders allowed by `before`, or None if too many are needed.

    A coalition is allowed if it holds all its members' predecessors. The number of orders in which
    a player joins it is the number of ways to reach it, times the number of ways to complete it
    once the player has joined.
    """
    players = len(before)
    needs = [sum(1 << int(i) for i in np.flatnonzero(before[:, j])) for j in range(players)]
    reach, found, moves = {0: 1}, [0], []
    for members in found:  # Breadth first: the list grows while it is read.
        for j in range(players):
            if not members >> j & 1 and needs[j] & members == needs[j]:
                larger = members | 1 << j
                if larger not in reach:
                    found.append(larger)
                reach[larger] = reach.get(larger, 0) + reach[members]
                moves.append((members, j, larger))
        if len(found) > most:
            return None
    index = {members: c for c, members in enumerate(found)}
    finish = {found[-1]: 1}
    joining, joined = np.zeros((2, players, len(found)))
    for members, j, larger in reversed(moves):
        finish[members] = finish.get(members, 0) + finish[larger]
        probability = reach[members] * finish[larger] / reach[found[-1]]
        joining[j, index[members]] = joined[j, index[larger]] = probability
    coalitions = np.array([[members >> j & 1 for j in range(players)] for members in found], bool)
    return Stage(coalitions, joined - joining, joining)
