"""Share Monte Carlo samples among coalitions by how much their noise matters."""

import numpy as np

from probshap.games.base import Schedule

# Variance falls about as samples**-1.4 with Sobol numbers, which makes this power the best one.
_POWER = 1 / 2.4
_LARGEST_BLOCK = 128


def default_samples(coalitions: int, posterior: bool) -> int:
    """A fixed budget for each row, which grows slowly once there are many coalitions."""
    if posterior:
        return int(np.clip(max(4096 / coalitions, 256 / coalitions**0.5), 4, 128))
    return int(np.clip((8192 if coalitions <= 128 else 16384) / coalitions, 8, 1024))


def allocate(
    weights: np.ndarray,
    absent: np.ndarray,
    samples: int,
    posterior: bool,
    least_block: int,
    earlier: Schedule | None,
) -> tuple[np.ndarray, Schedule]:
    """Counts that are powers of two, as Sobol nets need, with a mean of at most `samples`."""
    replicates = earlier.replicates if earlier else _replicates(weights, samples, posterior)
    each = max(samples / replicates, 1)
    least = earlier.block if earlier else max(_floor_power(each / 4), least_block)
    importance = (np.square(weights).sum(axis=0) * absent) ** _POWER
    counts = np.full(len(absent), least)
    # The empty coalition is computed once for all rows, so it stands outside their budget.
    if (own := absent < 1).any():
        counts[own] = _double_up(importance[own], least, each * own.sum())
    per_row = int(counts[own].sum())
    counts[~own] = max(_floor_power(max(per_row / (4 if posterior else 1), 2 * each)), counts.max())
    block = least if earlier else min(int(counts.min()), max(_LARGEST_BLOCK, least_block))
    return counts, earlier or Schedule(replicates, block, per_row or int(counts.sum()))


def _replicates(weights: np.ndarray, samples: int, posterior: bool) -> int:
    """Two are enough when many coalitions or draws pool their estimates of the noise."""
    pooled = np.count_nonzero(weights, axis=1)
    if posterior or not pooled.any():
        return 2
    most = 16 if weights.shape[1] < 8 else 8
    wanted = _floor_power(63 / pooled[pooled > 0].min())
    return int(np.clip(min(wanted, _floor_power(samples / 2)), 2, most))


def _double_up(importance: np.ndarray, least: int, budget: float) -> np.ndarray:
    """Double whichever count is lowest for its importance, for as long as the budget lasts."""
    doublings = np.arange(max(int(np.log2(budget / least)), 0) + 1)
    cost = np.broadcast_to(least * 2**doublings, (len(importance), len(doublings)))
    order = np.argsort((cost / (importance[:, None] + 1e-300)).round(6), axis=None, kind="stable")
    affordable = np.cumsum(cost.ravel()[order]) <= budget - least * len(importance)
    return least << np.bincount(order[affordable] // len(doublings), minlength=len(importance))


def _floor_power(number: float) -> int:
    return 1 << max(int(number).bit_length() - 1, 0)
