"""Choose the coalitions to evaluate, and join the stages' weights into one map."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probshap.weights.complementary import complementary_coalitions
from probshap.weights.exact import all_coalitions, ordered_coalitions
from probshap.weights.gaussian_process import KernelPrior
from probshap.weights.orders import antithetic_ranks, draw_ranks, sampled_orders
from probshap.weights.stage import Stage

ENUMERATED_UP_TO = 4096
"""By default, a game with at most this many coalitions is enumerated."""

SAMPLED = 1024
"""The default number of coalitions that are sampled from a larger game."""

MAX_WEIGHTS = 5 * 10**7


@dataclass(frozen=True)
class Design:
    """The coalitions of a whole game, and their weights.

    The arrays have the meanings of a `Stage`'s. For each stage whose coalitions are a sample,
    `sampled` holds its players, the positions of its coalitions, and its `variance`.
    """

    coalitions: np.ndarray
    weights: np.ndarray
    joining: np.ndarray
    joining_variance: np.ndarray
    sampled: tuple[tuple[np.ndarray, slice | np.ndarray, Callable[[np.ndarray], np.ndarray]], ...]

    def variance(self, values: np.ndarray) -> np.ndarray:
        """The error variance from sampling coalitions: (..., coalitions) -> (..., players)."""
        variance = np.zeros((*values.shape[:-1], len(self.weights)))
        for players, span, stage_variance in self.sampled:
            variance[..., players] = stage_variance(values[..., span])
        return variance


def make_design(
    before: np.ndarray,
    live: np.ndarray,
    most: int | None,
    seed: int,
    prior: KernelPrior,
    usual: int = SAMPLED,
) -> Design:
    """Weights for the `live` players, averaged over the orders that respect `before`.

    Parameters
    ----------
    before
        A transitive mask: (i, j) says that player i comes before j. All False for symmetric values.
    live
        A mask of the players that can matter. The others are left out where that changes nothing.
    most
        The most coalitions to use, or None to enumerate up to 4,096 and otherwise sample.
    usual
        The number of coalitions to sample if `most` is None. Very many players raise it.
    """
    members = _split_into_stages(before, live)
    orders = [before[np.ix_(players, players)] for players in members]

    def sample(i: int, budget: int) -> Stage:
        if len(before) * budget > MAX_WEIGHTS:
            raise ValueError(
                f"{len(before):,} features by {budget:,} coalitions is past the limit of "
                f"{MAX_WEIGHTS:,} weights. Lower `max_coalitions`, or use `groups`."
            )
        if orders[i].any():
            return sampled_orders(orders[i], budget, seed)
        return complementary_coalitions(prior.strengths()[members[i]], prior.nugget, budget, seed)

    stages = _fit_budget(orders, most, usual, sample)
    count = 1 + sum(len(stage.coalitions) - 1 for stage in stages)
    coalitions = np.zeros((count, len(before)), dtype=bool)
    weights, joining, joining_variance = np.zeros((3, len(before), count))
    sampled, start = [], 0
    for players, stage in zip(members, stages, strict=True):
        span = slice(start, start + len(stage.coalitions))
        coalitions[span, players], coalitions[span.stop :, players] = stage.coalitions, True
        weights[players, span], joining[players, span] = stage.weights, stage.joining
        if stage.variance is not None:
            joining_variance[players, span] = stage.joining_variance
            sampled.append((players, span, stage.variance))
        start = span.stop - 1
    design = Design(coalitions, weights, joining, joining_variance, tuple(sampled))
    return _merge_null_players(design, live) if coalitions[-1, ~live].any() else design


def walk_design(
    before: np.ndarray, live: np.ndarray, count: int, seed: list[int], sets: int = 1
) -> Design:
    """The prefixes of `count` random allowed orders, listed order by order. `count` is even.

    A coalition that is a prefix of several orders is listed for each, except for the full one.
    The orders are drawn in independent `sets`, each of the same even size.
    """
    place = np.zeros((count, len(live)), int)
    for i, players in enumerate(_split_into_stages(before, live)):
        if (order := before[np.ix_(players, players)]).any():
            ranks = draw_ranks(order, count, [*seed, i])
        else:
            seeds = ([*seed, i * sets + k] for k in range(sets))
            ranks = np.vstack([antithetic_ranks(len(players), count // sets, s) for s in seeds])
        place[:, players] = i * len(live) + ranks
    players = np.flatnonzero(live)
    ranks, length = place[:, players].argsort(axis=1).argsort(axis=1), len(players)
    coalitions = np.tile(live, (count * length + 1, 1))
    coalitions[:-1, players] = (ranks[:, None] < np.arange(length)[:, None]).reshape(-1, length)
    without = np.arange(count)[:, None] * length + ranks
    joining, joined = np.zeros((2, len(live), len(coalitions)))
    joining[players, without] = 1 / count
    np.add.at(joined, (players, np.where(ranks + 1 < length, without + 1, -1)), 1 / count)
    return Design(coalitions, joined - joining, joining, np.zeros_like(joining), ())


def _merge_null_players(design: Design, live: np.ndarray) -> Design:
    """Merge the coalitions that differ only in null players, whose values are then exactly zero."""
    coalitions = design.coalitions & live
    # Sorted masks run from the empty coalition to the full one.
    _, first, which = np.unique(coalitions, axis=0, return_index=True, return_inverse=True)

    def merged(array: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(first), len(live)))
        np.add.at(sums, which, array.T * live)
        return sums.T

    return Design(
        coalitions[first],
        merged(design.weights),
        merged(design.joining),
        merged(design.joining_variance),
        tuple((players, which[span], variance) for players, span, variance in design.sampled),
    )


def _split_into_stages(before: np.ndarray, live: np.ndarray) -> list[np.ndarray]:
    """Cut the players wherever all earlier ones must precede all later ones.

    Each stage is then a game of its own, played with the earlier stages present. A null player
    is dropped only if no constraint involves it, since otherwise it changes the count of orders.
    """
    earlier = before.sum(axis=0)
    ranked = np.argsort(earlier, kind="stable")
    possible = (k for k in range(1, len(ranked)) if earlier[ranked[k]] == k)
    cuts = [k for k in possible if before[np.ix_(ranked[:k], ranked[k:])].all()]
    stages = []
    for players in map(np.sort, np.split(ranked, cuts)):
        order = before[np.ix_(players, players)]
        kept = live[players] | order.any(axis=0) | order.any(axis=1)
        if live[players].any():
            stages.append(players[kept])
    return stages


def _fit_budget(
    orders: list[np.ndarray], most: int | None, usual: int, sample: Callable[[int, int], Stage]
) -> list[Stage]:
    """Enumerate the small stages, and divide the rest of the budget among the others."""
    if most is None:
        return [
            _enumerate(order, ENUMERATED_UP_TO)
            or sample(i, max(usual, 3 * _fewest_coalitions(order)))
            for i, order in enumerate(orders)
        ]
    least = []
    for order in orders:
        cheap = _enumerate(order, _fewest_coalitions(order))
        least.append(len(cheap.coalitions) - 1 if cheap else _fewest_coalitions(order) - 1)
    if most <= sum(least):
        raise ValueError(
            f"`max_coalitions={most}` is too few to estimate every value and its error; "
            f"use at least {sum(least) + 1}."
        )
    exact = [_enumerate(order, most) for order in orders]
    wanted = [len(stage.coalitions) - 1 if stage else np.inf for stage in exact]
    chosen, left, still_needed = {}, most - 1, sum(least)
    for i in np.argsort(np.divide(wanted, least), kind="stable"):
        share, stage = left * least[i] // still_needed, exact[i]
        chosen[i] = stage if stage and wanted[i] <= share else sample(i, share + 1)
        left, still_needed = left - len(chosen[i].coalitions) + 1, still_needed - least[i]
    return [chosen[i] for i in range(len(orders))]


def _fewest_coalitions(order: np.ndarray) -> int:
    """The fewest sampled coalitions from which the values and their error can be estimated."""
    return (8 if order.any() else 4) * len(order)


def _enumerate(order: np.ndarray, most: int) -> Stage | None:
    if order.any():
        return ordered_coalitions(order, most)
    return all_coalitions(len(order)) if 2 ** len(order) <= most else None
