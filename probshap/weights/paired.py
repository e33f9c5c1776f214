"""Shapley weights from sampled pairs of complementary coalitions (Leverage SHAP).

Musco and Witter (2025): sample equally many coalitions of each size, without replacement, and
solve the Shapley regression on them. Half the difference within a pair cancels every interaction
of even order, so games with only pairwise interactions come out exactly.
"""

from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np

from probshap.weights.stage import Stage


def paired_coalitions(players: int, budget: int, seed: int) -> Stage:
    """At most `budget` coalitions. A larger budget keeps those of a smaller one."""
    counts = _pairs_by_size(players, (budget - 2) // 2)
    small = np.vstack([_sample_size(players, s, count, seed) for s, count in counts.items()])
    size = small.sum(axis=1)
    taken = np.array([counts[s] for s in size])
    unsampled = 1 - np.array([counts[s] / _capacity(players, s) for s in size.tolist()])
    sides = np.where(2 * size == players, 1, 2)

    share = size / players
    centred = small - share[:, None]
    weighted = centred.T * sides / (size * (players - size) * taken)
    solution = np.linalg.pinv(weighted @ centred, rcond=1e-10, hermitian=True) @ weighted
    solution -= solution.mean(axis=0)
    of_total = (1 / players - solution @ (share - 0.5))[:, None]
    weights = np.hstack([-of_total, solution / 2, -solution / 2, of_total])

    ends = np.zeros((1, players), dtype=bool)
    coalitions = np.vstack([ends, small, ~small, ~ends])
    of_size = np.concatenate([[1], np.tile(taken * 2 / sides, 2), [1]])
    joining = ~coalitions.T / (np.maximum((~coalitions).sum(axis=1), 1) * of_size)
    joining /= joining.sum(axis=1, keepdims=True)
    doubt = np.concatenate([[0], unsampled, unsampled, [0]])

    leverage = np.minimum(np.einsum("ci,ic->c", centred, solution), 0.99)
    influence = np.square(solution) * unsampled / (1 - leverage) ** 2
    variance = _ResidualVariance(weights, small - 0.5, influence)
    return Stage(coalitions, weights, joining, np.square(joining) * doubt, variance)


@dataclass(frozen=True)
class _ResidualVariance:
    """The jackknife variance of the regression."""

    weights: np.ndarray
    signs: np.ndarray
    influence: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        small, large = np.split(values[..., 1:-1], 2, axis=-1)
        residuals = (small - large) / 2 - values @ self.weights.T @ self.signs.T
        return np.square(residuals) @ self.influence.T


def _capacity(players: int, size: int) -> int:
    return comb(players, size) // (2 if 2 * size == players else 1)


def _pairs_by_size(players: int, pairs: int) -> dict[int, int]:
    """Deal out pairs by the size of their smaller side, passing over sizes that are used up."""
    sizes = range(1, players // 2 + 1)
    turns = [
        (np.arange(min(_capacity(players, s), pairs)) + 0.5) / _appetite(players, s) for s in sizes
    ]
    owners = np.repeat(sizes, list(map(len, turns)))
    chosen = owners[np.argsort(np.concatenate(turns), kind="stable")[:pairs]]
    return {s: int(count) for s, count in enumerate(np.bincount(chosen)) if count}


def _appetite(players: int, size: int) -> float:
    return 0.5 if 2 * size == players else 1.0


def _sample_size(players: int, size: int, count: int, seed: int) -> np.ndarray:
    """Distinct pairs, each given by its smaller side (or the side without the last player)."""
    rng = np.random.default_rng([seed, players, size])
    pool = players - 1 if 2 * size == players else players
    if _capacity(players, size) <= 1024:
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
