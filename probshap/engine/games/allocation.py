"""Share Monte Carlo samples among coalitions by how much their noise matters."""

import numpy as np

from probshap.engine.games.base import Schedule

# Variance falls about as samples**-1.4 with Sobol numbers, which makes this power the best one.
_POWER = 1 / 2.4
_ENOUGH_SHARED = 2**14
LARGEST_BLOCK = 128


def allocate(
    weights: np.ndarray,
    absent: np.ndarray,
    samples: float,
    least_block: int,
    earlier: Schedule | None,
) -> tuple[np.ndarray, Schedule]:
    """Counts that are powers of two, as Sobol nets need, with a mean of at most `samples`."""
    replicates = earlier.replicates if earlier else _replicates(weights, samples)
    each = max(samples / replicates, 1)
    least = max(floor_power(each / 4), least_block, earlier.block if earlier else 1)
    importance = (np.square(weights).sum(axis=0) * absent) ** _POWER
    counts = np.full(len(absent), least)
    # The empty coalition is computed once for all rows, so it stands outside their budget.
    by_row = absent < 1
    if by_row.any():
        counts[by_row] = _double_up(importance[by_row], least, each * by_row.sum())
    per_row = int(counts[by_row].sum())
    shared = max(min(per_row, _ENOUGH_SHARED), per_row / 8, 2 * each)
    counts[~by_row] = max(floor_power(shared), counts.max())
    block = min(int(counts.min()), max(LARGEST_BLOCK, least_block))
    return counts, earlier or Schedule(replicates, block, replicates * (per_row or int(counts[0])))


def floor_power(number: float) -> int:
    """The largest power of two up to `number`, and at least 1."""
    return 1 << max(int(number).bit_length() - 1, 0)


def _replicates(weights: np.ndarray, samples: float) -> int:
    """Two are enough when many coalitions pool their estimates of the noise."""
    pooled = np.count_nonzero(weights, axis=1)
    if not pooled.any():
        return 2
    most = 16 if weights.shape[1] < 8 else 8
    wanted = floor_power(63 / pooled[pooled > 0].min())
    return int(np.clip(min(wanted, floor_power(samples / 2)), 2, most))


def _double_up(importance: np.ndarray, least: int, budget: float) -> np.ndarray:
    """Double whichever count is lowest for its importance, for as long as the budget lasts."""
    doublings = np.arange(max(int(np.log2(budget / least)), 0) + 1)
    cost = np.broadcast_to(least * 2**doublings, (len(importance), len(doublings)))
    order = np.argsort((cost / (importance[:, None] + 1e-300)).round(6), axis=None, kind="stable")
    affordable = np.cumsum(cost.ravel()[order]) <= budget - least * len(importance)
    return least << np.bincount(order[affordable] // len(doublings), minlength=len(importance))
