"""Group rows by which players' splits they fail on the path to a node."""

from typing import NamedTuple

import numpy as np
from numpy import int64, uint64

from probshap.predictors.trees.simd import inner
from probshap.predictors.trees.traversal import Nodes, goes_right, split_at

EXCLUDED = -1
"""The mask of a row that fails a split at which no coalition can replace it."""

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # The multiplier of Fibonacci hashing.


class Patterns(NamedTuple):
    """The patterns of some rows at each level of the current path; level 0 is above the root.

    Attributes
    ----------
    cells
        (inputs, rows).
    masks, counts
        The distinct masks at each level, and how many there are.
    index
        (levels, rows): each row's pattern, which is twice the number of its mask, plus one if it
        goes right.
    occupied
        (levels, patterns): whether any row has the pattern.
    renumbered, buckets
        Working memory for `descend`.
    """

    cells: np.ndarray
    masks: np.ndarray
    counts: np.ndarray
    index: np.ndarray
    occupied: np.ndarray
    renumbered: np.ndarray
    buckets: np.ndarray

    @classmethod
    def empty(cls, cells: np.ndarray, depth: int, width: int) -> "Patterns":
        """For paths with up to `depth` splits and `width` players."""
        most = min(cells.shape[1], 2**width + 1)
        return cls(
            cells=cells,
            masks=np.zeros((depth + 1, most), int64),
            counts=np.ones(depth + 1, int64),
            index=np.zeros((depth + 1, cells.shape[1]), np.uint32),
            occupied=np.tile(np.arange(2 * most) == 0, (depth + 1, 1)),
            renumbered=np.empty(2 * most, np.uint32),
            buckets=np.empty(8 * most, int64),
        )


@inner
def child_mask(patterns: Patterns, level: int, pattern: int, side: int, flag: int) -> int:
    """A pattern's mask at one child of its split. Going to the other child adds `flag`."""
    return patterns.masks[level, pattern >> 1] | (flag if pattern & 1 != side else 0)


@inner
def descend(
    nodes: Nodes, node: int, patterns: Patterns, level: int, side: int, flag: int
) -> np.uint64:
    """Find the patterns at a split from those at its parent, and return the split's column."""
    masks, buckets, renumbered = patterns.masks, patterns.buckets, patterns.renumbered
    size, count = 4, 0
    while size < 4 * patterns.counts[level - 1]:
        size *= 2
    for bucket in range(size):
        buckets[bucket] = -1
    for pattern in range(2 * patterns.counts[level - 1]):
        if not patterns.occupied[level - 1, pattern]:
            continue
        mask = child_mask(patterns, level - 1, pattern, side, flag)
        bucket = int64(uint64(mask) * _GOLDEN_RATIO >> uint64(40)) & (size - 1)
        while buckets[bucket] >= 0 and masks[level, buckets[bucket]] != mask:
            bucket = (bucket + 1) & (size - 1)
        if buckets[bucket] < 0:
            buckets[bucket], masks[level, count] = count, mask
            count += 1
        renumbered[pattern] = 2 * buckets[bucket]
    patterns.counts[level] = count

    column, threshold, test = split_at(nodes, node)
    cells, occupied = patterns.cells[column], patterns.occupied[level]
    above, here = patterns.index[level - 1], patterns.index[level]
    for pattern in range(2 * count):
        occupied[pattern] = False
    for row in range(uint64(len(cells))):
        right = goes_right(nodes, threshold, test, cells[row])
        here[row] = found = uint64(renumbered[above[row]]) + uint64(right)
        occupied[found] = True
    return column
