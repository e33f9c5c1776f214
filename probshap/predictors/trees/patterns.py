"""Group rows by which players' splits they fail on the path to a node."""

from typing import NamedTuple

import numpy as np
from numpy import int64, uint64

from probshap.predictors.trees.leaf_games import FROM_BACKGROUND, FROM_ROW
from probshap.predictors.trees.simd import inner
from probshap.predictors.trees.traversal import Nodes, goes_right, split_at

EXCLUDED = -1
"""The mask of a row that fails a split at which no coalition can replace it."""

_DROPPED = 2**31
_FEW_MASKS = 64
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # The multiplier of Fibonacci hashing.


class Patterns(NamedTuple):
    """The patterns of some rows at each level of the current path; level 0 is above the root.

    Attributes
    ----------
    cells
        (inputs, rows).
    masks, counts
        The distinct masks at each level, and how many there are.
    rows, sizes
        The rows that are kept at each level, and their number. If all are, they are not listed.
    of_rows
        (levels, rows): each kept row's pattern, which is twice the number of its mask, plus one if
        it goes right.
    occupied
        (levels, patterns): whether any row has the pattern.
    renumbered, buckets
        Working memory for `_descend`.
    """

    cells: np.ndarray
    masks: np.ndarray
    counts: np.ndarray
    rows: np.ndarray
    sizes: np.ndarray
    of_rows: np.ndarray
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
            rows=np.empty((depth + 1, cells.shape[1]), np.uint32),
            sizes=np.full(depth + 1, cells.shape[1]),
            of_rows=np.zeros((depth + 1, cells.shape[1]), np.uint32),
            occupied=np.tile(np.arange(2 * most) == 0, (depth + 1, 1)),
            renumbered=np.empty(2 * most, np.uint32),
            buckets=np.empty(8 * most, int64),
        )


class Path(NamedTuple):
    """The splits from a root to the current one, and the patterns of both tables along them.

    `players` lists the players on the path in the order of their bits, and `widths` counts them at
    each level. `flags` has, for each level, what failing its split adds to the mask of an explained
    row and to that of a background row.
    """

    explained: Patterns
    background: Patterns
    players: np.ndarray
    widths: np.ndarray
    flags: np.ndarray

    @classmethod
    def empty(cls, rows: np.ndarray, background: np.ndarray, depth: int, width: int) -> "Path":
        patterns = Patterns.empty(rows, depth, width), Patterns.empty(background, depth, width)
        players, widths = np.zeros((2, depth + 1), int64)
        return cls(*patterns, players, widths, np.zeros((depth + 1, 2), int64))


@inner
def extend_path(
    path: Path, nodes: Nodes, roles: np.ndarray, node: int, level: int, side: int
) -> None:
    """Move to a split, which is the child on this `side` of the split at the level above."""
    explained, flags = path.explained, path.flags
    _descend(nodes, node, explained, level, side, flags[level - 1, 0], explained.masks[level, :0])
    partners = explained.masks[level, : explained.counts[level]]
    _descend(nodes, node, path.background, level, side, flags[level - 1, 1], partners)

    role, width = roles[split_at(nodes, node)[0]], path.widths[level - 1]
    path.widths[level] = width
    if role < 0:
        flags[level, 0] = EXCLUDED if role == FROM_ROW else 0
        flags[level, 1] = EXCLUDED if role == FROM_BACKGROUND else 0
        return
    path.players[width], bit = role, 0
    while path.players[bit] != role:
        bit += 1
    path.widths[level] += bit == width
    flags[level, 0] = flags[level, 1] = 1 << bit


@inner
def child_mask(patterns: Patterns, level: int, pattern: int, side: int, flag: int) -> int:
    """A pattern's mask at one child of its split. Going to the other child adds `flag`."""
    return patterns.masks[level, pattern >> 1] | (flag if pattern & 1 != side else 0)


@inner
def kept_row(patterns: Patterns, level: int, k: np.uint64) -> np.uint64:
    """The number of the `k`-th row that is kept at a level."""
    all_kept = patterns.sizes[uint64(level)] == patterns.cells.shape[1]
    return k if all_kept else uint64(patterns.rows[uint64(level), k])


@inner
def _descend(
    nodes: Nodes,
    node: int,
    patterns: Patterns,
    level: int,
    side: int,
    flag: int,
    partners: np.ndarray,
) -> None:
    """Find the patterns at a split from those at its parent.

    If `partners` holds a few masks, rows whose mask overlaps all of them are dropped, since they
    reach no leaf below together with any of those. That makes a call with few rows much faster.
    """
    all_kept = _find_masks(patterns, level, side, flag, partners)
    column, threshold, test = split_at(nodes, node)
    cells, occupied = patterns.cells[column], patterns.occupied[level]
    above, here, renumbered = (
        patterns.of_rows[level - 1],
        patterns.of_rows[level],
        patterns.renumbered,
    )
    for pattern in range(2 * patterns.counts[level]):
        occupied[pattern] = False
    if all_kept and patterns.sizes[level - 1] == len(cells):
        patterns.sizes[level] = len(cells)
        for row in range(uint64(len(cells))):
            right = goes_right(nodes, threshold, test, cells[row])
            here[row] = found = uint64(renumbered[above[row]]) + uint64(right)
            occupied[found] = True
        return

    rows, size = patterns.rows[level], uint64(0)
    for k in range(uint64(patterns.sizes[level - 1])):
        rows[size], here[size] = kept_row(patterns, level - 1, k), renumbered[above[k]]
        size += uint64(renumbered[above[k]] != _DROPPED)
    for k in range(size):
        here[k] += goes_right(nodes, threshold, test, cells[rows[k]])
        occupied[here[k]] = True
    patterns.sizes[level] = size


@inner
def _find_masks(patterns: Patterns, level: int, side: int, flag: int, partners: np.ndarray) -> bool:
    """Number a level's distinct masks through a hash table. Return whether none was dropped."""
    masks, buckets, renumbered = patterns.masks, patterns.buckets, patterns.renumbered
    size, count, all_kept = 4, 0, True
    while size < 4 * patterns.counts[level - 1]:
        size *= 2
    for k in range(size):
        buckets[k] = -1
    for pattern in range(2 * patterns.counts[level - 1]):
        if not patterns.occupied[level - 1, pattern]:
            continue
        mask = child_mask(patterns, level - 1, pattern, side, flag)
        if 0 < len(partners) <= _FEW_MASKS:
            compatible = False
            for partner in partners:
                compatible |= mask & partner == 0
            if not compatible:
                renumbered[pattern], all_kept = _DROPPED, False
                continue
        bucket = int64(uint64(mask) * _GOLDEN_RATIO >> uint64(40)) & (size - 1)
        while buckets[bucket] >= 0 and masks[level, buckets[bucket]] != mask:
            bucket = (bucket + 1) & (size - 1)
        if buckets[bucket] < 0:
            buckets[bucket], masks[level, count] = count, mask
            count += 1
        renumbered[pattern] = 2 * buckets[bucket]
    patterns.counts[level] = count
    return all_kept
