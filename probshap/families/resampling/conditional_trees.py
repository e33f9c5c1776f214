"""Multi-response trees with a significance test at each split: growing them and finding leaves."""

from typing import NamedTuple

import numpy as np

from probshap.common.kernels import kernel
from probshap.families.resampling.weighted_row_sampling import MaskGroup, update_given

_BINS = 16
_LEAF = -1


class TreeData(NamedTuple):
    """The data that trees are grown on.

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
    """The nodes of several trees, starting with their roots, and the rows of each leaf.

    Attributes
    ----------
    column, threshold
        A node's split. `column` is `_LEAF` for a leaf.
    child
        A node's first child, which is followed by its second. For a leaf, the leaf's number.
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
def descend(forest: Forest, group: MaskGroup, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's leaf, and a uniform number for choosing a row in it.

    The sample's uniform number chooses a tree, and is then rescaled to be used again. `edges` has
    the cumulative weights of the trees for each draw, starting at zero.
    """
    x, samples, positions, uniforms = group.x, group.samples, group.positions, group.u
    _, nominal, columns, threshold, child, _, _ = forest
    leaves, rescaled = np.empty(len(samples), np.int32), np.empty(len(samples))
    last_query, last_leaf = np.full(forest.trees, -1), np.empty(forest.trees, np.int32)
    given, query = np.full(len(positions), np.inf), samples[0]
    for i, sample in enumerate(samples):
        if update_given(given, x, sample, positions):
            query = sample
        draw, tree = group.draws[sample], 0
        u = min(uniforms[sample], 1 - 1e-12) * edges[draw, -1]
        for later in range(1, forest.trees):
            tree += edges[draw, later] <= u
        node, low, high = tree, edges[draw, tree], edges[draw, tree + 1]
        if last_query[tree] != query:
            while columns[node] != _LEAF:
                column = columns[node]
                value = x[query, positions[column]]
                value = np.inf if np.isnan(value) else value
                goes_right = (
                    value != threshold[node] if nominal[column] else value > threshold[node]
                )
                node = child[node] + goes_right
            last_query[tree], last_leaf[tree] = query, child[node]
        leaves[i], rescaled[i] = last_leaf[tree], (u - low) / (high - low)
    return leaves, rescaled


@kernel
def grow(
    data: TreeData, rows: np.ndarray, bounds: np.ndarray, min_leaf: int, critical_value: float
) -> Forest:
    """Grow a tree on each range of `rows` between `bounds`, and reorder the rows by leaf.

    A node is split if, for some split and response, the squared z-score exceeds `critical_value`.
    """
    trees, width = len(bounds) - 1, data.responses.shape[1]
    max_nodes, bins = 2 * (len(rows) // min_leaf + trees), _BINS
    for j in range(len(data.nominal)):
        if data.nominal[j]:
            bins = max(bins, data.ranks[j].max() + 1)
    column, child = np.empty(max_nodes, np.int32), np.empty(max_nodes, np.int32)
    threshold, start = np.zeros(max_nodes), np.zeros(max_nodes, np.int32)
    scratch, nodes, leaves = np.empty_like(rows), trees, 0
    work = np.empty((bins + 3, width), np.float32), np.empty((bins, 2))
    stack = [(tree, bounds[tree], bounds[tree + 1]) for tree in range(trees - 1, -1, -1)]
    while stack:
        node, low, high = stack.pop()
        column[node], rank = _best_split(data, rows[low:high], min_leaf, critical_value, *work)
        if column[node] == _LEAF:
            child[node], leaves = leaves, leaves + 1
            start[leaves] = high
            continue
        left_size, threshold[node] = _partition(data, column[node], rank, rows[low:high], scratch)
        stack.append((nodes + 1, low + left_size, high))
        stack.append((nodes, low, low + left_size))
        child[node], nodes = nodes, nodes + 2
    kept = column[:nodes].copy(), threshold[:nodes].copy(), child[:nodes].copy()
    return Forest(trees, data.nominal, *kept, start[: leaves + 1].copy(), rows)


@kernel(fastmath={"contract", "reassoc", "nsz", "nnan"})
def _best_split(
    data: TreeData,
    rows: np.ndarray,
    min_leaf: int,
    critical_value: float,
    sums: np.ndarray,
    sizes: np.ndarray,
) -> tuple[int, int]:
    """The column and rank of the split that explains the most variance, or `_LEAF`.

    `sums` and `sizes` are scratch space. For each bin of ranks they hold the responses' sums, and
    the rows' number and weight. The last three rows of `sums` hold the sums of the left child, and
    the responses' precisions and means.
    """
    if len(rows) < 2 * min_leaf or not len(data.nominal):
        return _LEAF, 0
    responses, weights, ranks = data.responses, data.weights, data.ranks
    width, mean, precision, left = sums.shape[1], len(sums) - 1, len(sums) - 2, len(sums) - 3
    total, effective = _moments(data, rows, sums[mean], sums[precision])
    best, best_column, best_rank, significant = 0.0, _LEAF, 0, False
    for j in range(len(ranks)):
        nominal, low, high = data.nominal[j], ranks[j, rows[0]], ranks[j, rows[0]]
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
            bin_index, weight = np.uintp((ranks[j, row] - low) >> shift), np.float32(weights[row])
            sizes[bin_index, 0] += 1
            sizes[bin_index, 1] += weight
            for r in range(width):
                sums[bin_index, r] += weight * responses[np.uintp(row), r]
        count = mass = 0.0
        # The left child of a numeric split has all bins so far; that of a category has one bin.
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
            weight_product = mass * (total - mass)
            if min_leaf <= count <= len(rows) - min_leaf and weight_product > 0:
                significant |= score * effective > critical_value * weight_product
                if gain > best * weight_product * (1 + 1e-5):
                    best = gain / weight_product
                    best_column = j
                    best_rank = low + ((b + 1) << shift) - 1
    return best_column if significant else _LEAF, best_rank


@kernel(fastmath={"contract", "reassoc", "nsz"})
def _moments(
    data: TreeData, rows: np.ndarray, mean: np.ndarray, precision: np.ndarray
) -> tuple[float, float]:
    """Fill in each response's mean and precision. Return the total weight and effective size."""
    responses, weights, total, squares = data.responses, data.weights, 0.0, 0.0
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
        # The small constant keeps rounding error in a constant response from looking significant.
        precision[r] = 1 / (precision[r] / total + 1e-6)
    return total, total**2 / squares


@kernel
def _partition(
    data: TreeData, column: int, rank: int, rows: np.ndarray, scratch: np.ndarray
) -> tuple[int, float]:
    """Move the left child's rows to the front, in order. Return their number and the threshold."""
    cells, ranks, nominal = data.cells[column], data.ranks[column], data.nominal[column]
    left, right, below, above = 0, 0, -np.inf, np.inf
    for row in rows:
        if ranks[row] == rank if nominal else ranks[row] <= rank:
            rows[left], left, below = row, left + 1, max(below, cells[row])
        else:
            scratch[right], right, above = row, right + 1, min(above, cells[row])
    for i in range(right):
        rows[left + i] = scratch[i]
    # If only missing cells go right, the threshold lies above all numbers.
    return left, below if nominal else below / 2 + min(above, 1e308) / 2
