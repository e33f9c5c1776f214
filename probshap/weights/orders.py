"""Random orders of the players, and asymmetric weights from a sample of them."""

from dataclasses import dataclass

import numpy as np

from probshap.common.arithmetic import any_linked, ceil_div
from probshap.weights.stage import Stage

_ORDERS_PER_BATCH = 16


def sampled_orders(before: np.ndarray, budget: int, seed: int) -> Stage:
    """At most `budget` coalitions: the prefixes of orders drawn uniformly from those allowed."""
    players = len(before)
    count = (budget - 2) // (players - 1)
    ranks = draw_ranks(before, count, [seed])
    prefixes = ranks[:, None, :] < np.arange(players + 1)[:, None]
    coalitions, index = np.unique(prefixes.reshape(-1, players), axis=0, return_inverse=True)
    index = index.reshape(count, players + 1)
    without, with_ = (np.take_along_axis(index, ranks + step, axis=1) for step in (0, 1))
    joining, joined = np.zeros((2, players, len(coalitions)))
    np.add.at(joining, (np.arange(players), without), 1 / count)
    np.add.at(joined, (np.arange(players), with_), 1 / count)
    variance = _BetweenOrders(without, with_)
    return Stage(coalitions, joined - joining, joining, joining / (count - 1), variance)


def draw_ranks(before: np.ndarray, count: int, seed: list[int]) -> np.ndarray:
    """Each player's rank in `count` orders, drawn uniformly from those allowed."""
    batches = range(ceil_div(count, _ORDERS_PER_BATCH))
    ranks = [_gibbs_ranks(before, np.random.default_rng([*seed, b])) for b in batches]
    return np.vstack(ranks)[:count]


def antithetic_ranks(players: int, count: int, seed: list[int]) -> np.ndarray:
    """Ranks in unconstrained orders from a Latin hypercube, each followed by its reverse."""
    rng, half = np.random.default_rng(seed), count // 2
    strata = rng.permuted(np.tile(np.arange(half), (players, 1)), axis=1).T
    # A point and its mirror image are one pair, so only the distance from zero is stratified.
    points = (strata + rng.random(strata.shape)) * rng.choice([-1, 1], strata.shape)
    both = np.stack([points, -points], axis=1).reshape(count, players)
    return both.argsort(axis=1).argsort(axis=1)


@dataclass(frozen=True)
class _BetweenOrders:
    """The variance of each player's mean contribution over the orders."""

    without: np.ndarray
    with_: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        contributions = values[..., self.with_] - values[..., self.without]
        return contributions.var(axis=-2, ddof=1) / len(self.without)


def _gibbs_ranks(before: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each player's rank in a batch of independent orders.

    A uniform point of the unit cube whose coordinates respect `before` has uniformly random
    ranks. Gibbs sampling updates all players of one depth at once, between their neighbours.
    """
    depth = np.zeros(len(before), dtype=int)
    for j in np.argsort(before.sum(axis=0), kind="stable"):
        depth[j] = depth[before[:, j]].max(initial=-1) + 1
    levels = depth.max() + 1
    direct = before & ~any_linked(before, before)
    point = (depth + rng.random((_ORDERS_PER_BATCH, len(before)))) / levels
    generations = [np.flatnonzero(depth == level) for level in range(levels)]
    for _ in range(40 + 2 * len(before) + levels**2):
        for members in generations:
            low = (point[:, :, None] * direct[:, members]).max(axis=1)
            high = 1 - ((1 - point[:, None, :]) * direct[members]).max(axis=2)
            point[:, members] = rng.uniform(low, high)
    return point.argsort(axis=1).argsort(axis=1)
