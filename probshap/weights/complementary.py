"""Shapley weights from sampled pairs of complementary coalitions (Leverage SHAP).

Musco and Witter (2025): sample equally many coalitions of each size, without replacement, and
solve the Shapley regression on them. Half the difference within a pair cancels every interaction
of even order, so games with only pairwise interactions come out exactly.
"""

from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np

from probshap.weights.gaussian_process import MAX_KERNEL_SIZE, corrected_weights
from probshap.weights.stage import Stage


def complementary_coalitions(strengths: np.ndarray, nugget: float, budget: int, seed: int) -> Stage:
    """At most `budget` coalitions. A larger budget keeps those of a smaller one."""
    players = len(strengths)
    counts = _pairs_by_size(players, (budget - 2) // 2)
    small = np.vstack([_sample_size(players, s, count, seed) for s, count in counts.items()])
    size = small.sum(axis=1)
    of_size = np.array([counts[s] for s in size]) * np.where(2 * size == players, 2, 1)
    unsampled = 1 - np.array([counts[s] / _possible_pairs(players, s) for s in size.tolist()])
    ends = np.zeros((1, players), dtype=bool)
    coalitions = np.vstack([ends, small, ~small, ~ends])

    signs = np.vstack([2.0 * small - 1, np.ones(players)])
    on_pairs, leverage = _regression(small, 1 / (size * (players - size) * of_size))
    left_out, inflation = None, 1 / np.square(1 - np.minimum(leverage, 0.99))
    if len(small) <= MAX_KERNEL_SIZE:
        on_pairs, left_out = corrected_weights(signs, on_pairs, strengths, nugget)
        inflation = np.ones(len(small))
    on_small, of_total = on_pairs[:, :-1] / 2, on_pairs[:, -1:] / 2
    influence = np.square(on_pairs[:, :-1]) * unsampled * inflation
    variance = _Jackknife(on_pairs, signs, left_out, influence)

    inverse_weight = np.concatenate([[1], of_size, of_size, [1]]) * np.maximum(
        (~coalitions).sum(1), 1
    )
    joining = ~coalitions.T / inverse_weight
    joining /= joining.sum(axis=1, keepdims=True)
    population_correction = np.concatenate([[0], unsampled, unsampled, [0]])
    weights = np.hstack([-of_total, on_small, -on_small, of_total])
    return Stage(coalitions, weights, joining, np.square(joining) * population_correction, variance)


def _regression(small: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights on each pair's half difference (the full coalition's last), and the leverages."""
    share = small.mean(axis=1)
    centred = small - share[:, None]
    weighted = centred.T * weight
    solution = np.linalg.pinv(weighted @ centred, rcond=1e-10, hermitian=True) @ weighted
    solution -= solution.mean(axis=0)
    of_total = 2 * (1 / small.shape[1] - solution @ (share - 0.5))
    return np.c_[solution, of_total], np.einsum("ci,ic->c", centred, solution)


@dataclass(frozen=True)
class _Jackknife:
    """The jackknife variance of the values, from leaving out each pair in turn."""

    on_pairs: np.ndarray
    signs: np.ndarray
    left_out: np.ndarray | None
    influence: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        flat = values.reshape(-1, values.shape[-1])
        small, large = np.split(flat[:, 1:-1], 2, axis=-1)
        halves = np.c_[small - large, flat[:, -1] - flat[:, 0]] / 2
        if self.left_out is None:
            residuals = (halves - halves @ self.on_pairs.T @ self.signs.T / 2)[:, :-1]
        else:
            residuals = halves @ self.left_out.T
        return (np.square(residuals) @ self.influence.T).reshape(
            *values.shape[:-1], len(self.on_pairs)
        )


def _possible_pairs(players: int, size: int) -> int:
    return comb(players, size) // (2 if 2 * size == players else 1)


def _pairs_by_size(players: int, pairs: int) -> dict[int, int]:
    """The number of pairs for each size of the smaller side: equal, until a size is exhausted."""
    sizes = range(1, players // 2 + 1)
    # A pair of the middle size holds two coalitions of that size, so it comes half as often.
    turns = [
        (np.arange(min(_possible_pairs(players, s), pairs)) + 0.5) * (2 if 2 * s == players else 1)
        for s in sizes
    ]
    size_of_turn = np.repeat(sizes, list(map(len, turns)))
    chosen = size_of_turn[np.argsort(np.concatenate(turns), kind="stable")[:pairs]]
    return {s: int(count) for s, count in enumerate(np.bincount(chosen)) if count}


def _sample_size(players: int, size: int, count: int, seed: int) -> np.ndarray:
    """Distinct pairs, each given by its smaller side (or the side without the last player)."""
    rng = np.random.default_rng([seed, players, size])
    pool = players - 1 if 2 * size == players else players
    if _possible_pairs(players, size) <= 1024:
        members = rng.permutation(np.array(list(combinations(range(pool), size))))[:count]
    else:
        found: dict[tuple[int, ...], None] = {}
        while len(found) < count:
            batch = np.sort(rng.random((count, pool)).argsort(axis=1)[:, :size], axis=1)
            found.update(dict.fromkeys(map(tuple, batch.tolist())))
        members = np.array(list(found)[:count])
    masks = np.zeros((count, players), dtype=bool)
    np.put_along_axis(masks, members, True, axis=1)
    return masks
