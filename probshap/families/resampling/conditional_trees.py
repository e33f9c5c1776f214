"""Grow trees with many responses and a test at each split, and send samples down them."""

from typing import NamedTuple

import numpy as np

from probshap.common.kernels import kernel
from probshap.families.resampling.weighted_row_sampling import MaskGroup, update_given

_BINS = 16
_LEAF = -1


class TreeData(NamedTuple):
    """What trees are grown on.

    Attributes
    ----------
    cells, ranks
        (columns, rows): the values to split on, and their ranks, or for a category its code.
    nominal
        Whether a column's splits set one value against the rest.
    responses
        (rows, responses).
    """

    cells: np.ndarray
    ranks: np.ndarray
    nominal: np.ndarray
    responses: np.ndarray
    weights: np.ndarray


class Forest(NamedTuple):
    """Nodes, of which the first are the roots, and the rows of each leaf.

    Attributes
    ----------
    child
        A node's first child, which the second follows; or a leaf's number.
    start
        Where each leaf begins in `rows`.
    """

    trees: int
    nominal: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    child: np.ndarray
    start: np.ndarray
    rows: np.ndarray


@kernel
def descend(forest: Forest, batch: MaskGroup, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's leaf, in the tree that its uniform chooses, and the rest of that uniform.

    `edges` has, for each draw, the running sum of the trees' weights from zero.
    """
    x, samples, places, uniforms = batch.x, batch.samples, batch.places, batch.u
    _, nominal, columns, threshold, child, _, _ = forest
    leaves, rest = np.empty(len(samples), np.int32), np.empty(len(samples))
    asked, found = np.full(forest.trees, -1), np.empty(forest.trees, np.int32)
    given, query = np.full(len(places), np.inf), samples[0]
    for i, sample in enumerate(samples):
        if update_given(given, x, sample, places):
            query = sample
        draw, tree = batch.draws[sample], 0
        u = min(uniforms[sample], 1 - 1e-12) * edges[draw, -1]
        for later in range(1, forest.trees):
            tree += edges[draw, later] <= u
        node, low, high = tree, edges[draw, tree], edges[draw, tree + 1]
        if asked[tree] != query:
            while columns[node] != _LEAF:
                column = columns[node]
                value = x[query, places[column]]
                value = np.inf if np.isnan(value) else value
                second = value != threshold[node] if nominal[column] else value > threshold[node]
                node = child[node] + second
            asked[tree], found[tree] = query, child[node]
        leaves[i], rest[i] = found[tree], (u - low) / (high - low)
    return leaves, rest


@kernel
def grow(sample: TreeData, rows: np.ndarray, bounds: np.ndarray, leaf: int, bar: float) -> Forest:
    """One tree on each stretch of `rows`, which is rearranged by leaf.

    A node is split if some split's squared z-score for some response passes `bar`.
    """
    trees, width = len(bounds) - 1, sample.responses.shape[1]
    room, bins = 2 * (len(rows) // leaf + trees), _BINS
    for j in range(len(sample.nominal)):
        if sample.nominal[j]:
            bins = max(bins, sample.ranks[j].max() + 1)
    column, child = np.empty(room, np.int32), np.empty(room, np.int32)
    threshold, start = np.zeros(room), np.zeros(room, np.int32)
    scratch, nodes, leaves = np.empty_like(rows), trees, 0
    work = np.empty((bins + 3, width), np.float32), np.empty((bins, 2))
    waiting = [(tree, bounds[tree], bounds[tree + 1]) for tree in range(trees - 1, -1, -1)]
    while waiting:
        node, low, high = waiting.pop()
        column[node], rank = _best_split(sample, rows[low:high], leaf, bar, *work)
        if column[node] == _LEAF:
            child[node], leaves = leaves, leaves + 1
            start[leaves] = high
            continue
        first, threshold[node] = _divide(sample, column[node], rank, rows[low:high], scratch)
        waiting.append((nodes + 1, low + first, high))
        waiting.append((nodes, low, low + first))
        child[node], nodes = nodes, nodes + 2
    kept = column[:nodes].copy(), threshold[:nodes].copy(), child[:nodes].copy()
    return Forest(trees, sample.nominal, *kept, start[: leaves + 1].copy(), rows)


@kernel(fastmath={"contract", "reassoc", "nsz", "nnan"})
def _best_split(
    sample: TreeData, rows: np.ndarray, leaf: int, bar: float, sums: np.ndarray, sizes: np.ndarray
) -> tuple[int, int]:
    """The column and rank that explain the most variance. `sizes` holds counts and weights."""
    if len(rows) < 2 * leaf or not len(sample.nominal):
        return _LEAF, 0
    responses, weights, ranks = sample.responses, sample.weights, sample.ranks
    width, mean, precision, left = sums.shape[1], len(sums) - 1, len(sums) - 2, len(sums) - 3
    total, effective = _moments(sample, rows, sums[mean], sums[precision])
    best, best_column, best_rank, passed = 0.0, _LEAF, 0, False
    for j in range(len(ranks)):
        nominal, low, high = sample.nominal[j], ranks[j, rows[0]], ranks[j, rows[0]]
        for row in rows:
            low, high = min(low, ranks[j, row]), max(high, ranks[j, row])
        shift = 0
        while not nominal and (high - low) >> shift >= _BINS:
            shift += 1
        bins = ((high - low) >> shift) + 1
        for b in range(bins):
            sizes[b, 0] = sizes[b, 1] = 0.0
            for r in range(width):
                sums[b, r] = sums[left, r] = 0
        for row in rows:
            own, weight = np.uintp((ranks[j, row] - low) >> shift), np.float32(weights[row])
            sizes[own, 0] += 1
            sizes[own, 1] += weight
            for r in range(width):
                sums[own, r] += weight * responses[np.uintp(row), r]
        count = mass = 0.0
        carry = np.float32(not nominal)
        for b in range(bins):
            if sizes[b, 0] == 0:
                continue
            count, mass = carry * count + sizes[b, 0], carry * mass + sizes[b, 1]
            gain, score = np.float32(0), np.float32(0)
            for r in range(width):
                sums[left, r] = carry * sums[left, r] + sums[b, r]
                square = (sums[left, r] - np.float32(mass) * sums[mean, r]) ** 2
                gain += square
                score = max(score, square * sums[precision, r])
            room = mass * (total - mass)
            if leaf <= count <= len(rows) - leaf and room > 0:
                passed |= score * effective > bar * room
                if gain > best * room * (1 + 1e-5):
                    best, best_column, best_rank = gain / room, j, low + ((b + 1) << shift) - 1
    return best_column if passed else _LEAF, best_rank


@kernel(fastmath={"contract", "reassoc", "nsz"})
def _moments(
    sample: TreeData, rows: np.ndarray, mean: np.ndarray, precision: np.ndarray
) -> tuple[float, float]:
    """Fill in each response's moments. Returns the rows' weight and their effective number."""
    responses, weights, total, squares = sample.responses, sample.weights, 0.0, 0.0
    for r in range(len(mean)):
        mean[r] = precision[r] = 0
    for row in rows:
        total, squares = total + weights[row], squares + weights[row] ** 2
        for r in range(len(mean)):
            mean[r] += np.float32(weights[row]) * responses[np.uintp(row), r]
    for r in range(len(mean)):
        mean[r] /= total
    for row in rows:
        for r in range(len(mean)):
            precision[r] += np.float32(weights[row]) * (responses[np.uintp(row), r] - mean[r]) ** 2
    for r in range(len(mean)):
        # Rounding must not pass for variation in a response that is constant here.
        precision[r] = 1 / (precision[r] / total + 1e-6)
    return total, total**2 / squares


@kernel
def _divide(
    sample: TreeData, column: int, rank: int, rows: np.ndarray, scratch: np.ndarray
) -> tuple[int, float]:
    """Put the first child's rows first, in order. Returns their number and the threshold."""
    cells, ranks, nominal = sample.cells[column], sample.ranks[column], sample.nominal[column]
    first, second, below, above = 0, 0, -np.inf, np.inf
    for row in rows:
        if ranks[row] == rank if nominal else ranks[row] <= rank:
            rows[first], first, below = row, first + 1, max(below, cells[row])
        else:
            scratch[second], second, above = row, second + 1, min(above, cells[row])
    for i in range(second):
        rows[first + i] = scratch[i]
    # Next to blanks, the threshold lies beyond all numbers.
    return first, below if nominal else below / 2 + min(above, 1e308) / 2
