"""Lay an ensemble out for the bitset kernel.

Number a tree's leaves from left to right. Each split is then a boundary between two
neighbouring leaves, and the samples that end up beyond it are

    beyond[split] = beyond[upper] | (beyond[lower] & goes_right[split])

where `lower` and `upper` are the ancestors that bound its subtree. Fifteen neighbouring
boundaries make a *piece*: how many of them a sample is beyond is an index into a table of 16
values, and a margin is the sum of one value from each piece. The values are whole multiples
of a small unit, cut into digits of 7 bits, so that byte shuffles can look them up.
"""

from typing import NamedTuple

import numpy as np

from probshap.predictors.trees.conditions import EMPTY, FULL, SET
from probshap.predictors.trees.ensemble import Ensemble

BOUNDARIES = 15
DIGITS = 4
DIGIT_BITS = 7
MOST_PIECES = 512  # whose digits add up within 16 bits
_STAGE_PIECES = 20  # whose sets stay in the first-level cache
_LIMB_BITS = DIGITS * DIGIT_BITS


class Layout(NamedTuple):
    """The kernel's instructions. Places are byte offsets into its memory of sets.

    From `scratch` on, that memory holds the results of one stage's `steps`: rows of (lower,
    upper, condition). `pieces` has the places of each piece's boundaries. A stage is a few whole
    trees with an even number of pieces: a row of (first step, first piece, target, whether to
    carry the digits afterwards).
    `tables` is (limbs, pieces, digits, 16); a limb counts in `units` towards `margins`.
    """

    stages: np.ndarray
    steps: np.ndarray
    pieces: np.ndarray
    tables: np.ndarray
    units: np.ndarray
    margins: np.ndarray
    base: np.ndarray
    scratch: int


def lay_out(ensemble: Ensemble, conditions: np.ndarray, scratch: int) -> Layout:
    """`conditions` has a pair of places for each node, all below `scratch`."""
    splits = ensemble.splits
    leaves, rank, lower, upper = _boundaries(ensemble)
    counts = leaves[ensemble.roots] - 1
    stage_of, first_piece, stages = _stages(counts, ensemble.targets)
    tree = ensemble.tree_of(splits)
    order = splits[np.lexsort((ensemble.depth[splits], stage_of[tree]))]
    # The two extra entries are what `lower` and `upper` hold where no ancestor is a bound.
    place = np.append(np.zeros(len(leaves), dtype=np.int64), [FULL, EMPTY])
    place[order] = scratch + (np.arange(len(order)) - stages[stage_of[tree], 0]) * SET
    steps = np.column_stack([place[lower[order]], place[upper[order]], conditions[order]])

    pieces = np.full(stages[-1, 1] * BOUNDARIES, EMPTY)
    pieces[first_piece[tree] * BOUNDARIES + rank[splits] - 1] = place[splits]
    tables, units, base = _tables(ensemble, rank, first_piece, stages)
    width = ensemble.values.shape[1]
    return Layout(
        stages=stages,
        steps=steps.astype(np.uint32).ravel(),
        pieces=pieces.astype(np.uint32),
        tables=tables,
        units=np.repeat(units, width),
        margins=np.tile(np.arange(width), len(units)),
        base=base,
        scratch=scratch,
    )


def _boundaries(ensemble: Ensemble) -> tuple[np.ndarray, ...]:
    """For each node: its leaves, the leaves left of it (or of its boundary), and its bounds."""
    left, splits = ensemble.left, ensemble.splits
    by_depth = splits[np.argsort(ensemble.depth[splits], kind="stable")]
    levels = np.split(by_depth, np.flatnonzero(np.diff(ensemble.depth[by_depth])) + 1)
    leaves, rank = np.ones(len(left), dtype=np.int64), np.zeros(len(left), dtype=np.int64)
    lower, upper = np.full(len(left), -2), np.full(len(left), -1)
    for nodes in reversed(levels):
        leaves[nodes] = leaves[left[nodes]] + leaves[left[nodes] + 1]
    for nodes in levels:
        first, second = left[nodes], left[nodes] + 1
        rank[first] = rank[nodes]
        rank[nodes] = rank[second] = rank[first] + leaves[first]
        lower[first], upper[first] = lower[nodes], nodes
        lower[second], upper[second] = nodes, upper[nodes]
    return leaves, rank, lower, upper


def _stages(counts: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each tree's stage and first piece, and the stages, closed by a row of totals."""
    stages = [[0, 0, targets[0], 0]]
    stage_of, first_piece = [], []
    step = piece = 0
    for count, target in zip(counts.tolist(), targets.tolist(), strict=True):
        needed = -(-count // BOUNDARIES)
        full = piece > stages[-1][1] and piece + needed - stages[-1][1] > _STAGE_PIECES
        if full or target != stages[-1][2]:
            piece += piece % 2
            stages.append([step, piece, target, 0])
        stage_of.append(len(stages) - 1)
        first_piece.append(piece)
        step, piece = step + count, piece + needed
    stages.append([step, piece + piece % 2, -1, 0])
    carried = 0
    for k, (stage, following) in enumerate(zip(stages, stages[1:], strict=False)):
        if following[2] != stage[2] or stages[k + 2][1] - carried > MOST_PIECES:
            stage[3], carried = 1, following[1]
    return np.array(stage_of), np.array(first_piece), np.array(stages, dtype=np.int64)


def _tables(
    ensemble: Ensemble, rank: np.ndarray, first_piece: np.ndarray, stages: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The digits of every table, the unit of each limb, and what remains to add to margins."""
    leaves = np.flatnonzero(ensemble.left < 0)
    leaves = leaves[np.lexsort((rank[leaves], ensemble.tree_of(leaves)))]
    values, tree, rank = ensemble.values[leaves], ensemble.tree_of(leaves), rank[leaves]
    firsts = np.flatnonzero(rank == 0)
    lowest = np.minimum.reduceat(values, firsts)
    units = _units(values, values - lowest[tree], ensemble.bits)
    whole = np.rint((values - lowest[tree]) / units[0]).astype(np.int64)

    width, later = values.shape[1], np.flatnonzero(rank)
    rises = np.zeros((stages[-1, 1] * BOUNDARIES, width), dtype=np.int64)
    rises[first_piece[tree[later]] * BOUNDARIES + rank[later] - 1] = whole[later] - whole[later - 1]
    entries = np.pad(rises.reshape(-1, BOUNDARIES, width), ((0, 0), (1, 0), (0, 0))).cumsum(axis=1)
    floor = entries.min(axis=1)
    entries = (entries - floor[:, None]).transpose(2, 0, 1)
    shifts = DIGIT_BITS * np.arange(len(units) * DIGITS).reshape(-1, 1, 1, DIGITS, 1)
    digits = (entries[None, :, :, None, :] >> shifts) & (2**DIGIT_BITS - 1)

    base = ensemble.base.copy()
    piece_targets = np.repeat(stages[:-1, 2], np.diff(stages[:, 1]))
    np.add.at(base, piece_targets[:, None] + np.arange(width), floor * units[0])
    np.add.at(base, ensemble.targets[:, None] + np.arange(width), lowest + whole[firsts] * units[0])
    return digits.astype(np.uint8, order="C").reshape(-1, len(floor), DIGITS, 16), units, base


def _units(values: np.ndarray, heights: np.ndarray, bits: int) -> np.ndarray:
    """One limb if that is as fine as the library's own sums of typical leaves, or else two."""
    span = heights.max() * (1 + 2.0**-20) or 1.0
    typical = np.quantile(np.abs(values), 0.9) * 2**5
    if span * 2.0**-_LIMB_BITS <= typical * 2.0**-bits:
        return np.array([span * 2.0**-_LIMB_BITS])
    return span * 2.0 ** (-_LIMB_BITS * np.array([2, 1]))
