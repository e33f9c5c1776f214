"""Turn trees into a plan for the bitset kernel.

Number a tree's leaves from left to right. Each split is then a boundary between two
neighbouring leaves, and the samples that end up beyond it are

    beyond[split] = beyond[upper] | (beyond[lower] & goes_right[split])

where `lower` and `upper` are the ancestors that bound its subtree. Fifteen neighbouring
boundaries make a *piece*: how many of them a sample is beyond is an index into a table of 16
values, and a margin is the sum of one value from each piece. The values are whole multiples
of a small unit, cut into digits of 7 bits, so that byte shuffles can look them up. Sums are
therefore exact, and the same under every plan.

Where some columns are *held* at one value, a plan leaves out their splits and whatever those
rule out.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from probshap.common.arithmetic import ceil_div
from probshap.predictors.trees.conditions import EMPTY, SET, Conditions
from probshap.predictors.trees.ensemble import Ensemble
from probshap.predictors.trees.simd import inner, kernel, load64, store

BOUNDARIES = 15
DIGITS = 4
DIGIT_BITS = 7
MOST_PIECES = 512  # The digits of this many pieces add up within 16 bits.
_STAGE_PIECES = 24  # The sets of this many pieces stay in a fast cache.
_LIMB_BITS = DIGITS * DIGIT_BITS - 1  # which leaves space for a difference's sign
_BIAS = 2**_LIMB_BITS
_HALF = 2**32 - 1


class BitsetLayout(NamedTuple):
    """An ensemble as `make_plan` reads it.

    `nodes` has four uint32 for each, read two at a time: the places of its condition, its left
    child or 0, and its index among the conditions' columns. A leaf's values are `limbs`: whole
    numbers of `units`, which count towards `margins`. A stage is a few trees with one target: a
    row of (first tree, target, whether to carry the digits afterwards). Its results go to the
    places from `scratch` on.
    """

    nodes: np.ndarray
    roots: np.ndarray
    limbs: np.ndarray
    units: np.ndarray
    margins: np.ndarray
    base: np.ndarray
    stages: np.ndarray
    scratch: int


class BitsetPlan(NamedTuple):
    """The kernel's instructions, in which places are byte offsets into its memory of sets.

    `starts` has each stage's first step and first piece; it has an even number of pieces. `steps`
    has rows of (lower, upper, condition), `pieces` the places of each piece's boundaries from
    entry 1 on, and `tables` is (pieces, limbs, digits, 16). `base` is left to add to margins.
    """

    starts: np.ndarray
    steps: np.ndarray
    pieces: np.ndarray
    tables: np.ndarray
    base: np.ndarray


class Capacity(NamedTuple):
    """Upper bounds on the size of any plan, in total and for one stage."""

    steps: int
    pieces: int
    stage_trees: int
    stage_steps: int
    stage_pieces: int


def lay_out(
    ensemble: Ensemble, conditions: Conditions, places: np.ndarray
) -> tuple[BitsetLayout, Capacity]:
    """`places` has each node's condition."""
    steps = np.bincount(ensemble.tree_of(ensemble.splits), minlength=len(ensemble.roots))
    pieces = ceil_div(steps, BOUNDARIES)
    stages = _stages(pieces.tolist(), ensemble.targets.tolist())
    steps, pieces = (np.add.reduceat(count, stages[:-1, 0]) for count in (steps, pieces))
    most = np.diff(stages[:, 0]).max(), steps.max(), pieces.max() + 1
    capacity = Capacity(*map(int, (steps.sum() + 1, (pieces + 1).sum(), *most)))

    column = np.searchsorted(conditions.columns["column"], ensemble.column)
    nodes = np.column_stack([places, ensemble.left.clip(0), column]).astype(np.uint32)
    limbs, units, base = _limbs(ensemble)
    width = ensemble.values.shape[1]
    units, margins = np.repeat(units, width), np.tile(np.arange(width), len(units))
    roots = ensemble.roots.astype(np.int64)
    scratch = conditions.end + capacity.stage_trees * SET
    return BitsetLayout(
        nodes.ravel().view(np.int64), roots, limbs, units, margins, base, stages, scratch
    ), capacity


def new_plan(layout: BitsetLayout, capacity: Capacity) -> BitsetPlan:
    return BitsetPlan(
        starts=np.empty((len(layout.stages), 2), dtype=np.int64),
        steps=np.empty(2 * capacity.steps, dtype=np.int64),
        pieces=np.empty(16 * capacity.pieces, dtype=np.uint32),
        tables=np.empty(capacity.pieces * len(layout.units) * DIGITS * 16, dtype=np.uint8),
        base=np.empty_like(layout.base),
    )


def _stages(pieces: list[int], targets: list[int]) -> np.ndarray:
    """The stages, closed by a row that has the number of trees."""
    stages, sizes = [[0, targets[0], 0]], [0]
    for tree, (needed, target) in enumerate(zip(pieces, targets, strict=True)):
        if tree and (sizes[-1] + needed > _STAGE_PIECES or target != stages[-1][1]):
            stages.append([tree, target, 0])
            sizes.append(0)
        sizes[-1] += needed
    stages.append([len(pieces), -1, 0])
    uncarried = 0
    for k, (size, following) in enumerate(zip(sizes, [*sizes[1:], 0], strict=True)):
        uncarried += size
        if stages[k + 1][1] != stages[k][1] or uncarried + following > MOST_PIECES:
            stages[k][2], uncarried = 1, 0
    return np.array(stages, dtype=np.int64)


def _limbs(ensemble: Ensemble) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The leaf values in fixed point: their limbs, each limb's unit, and a constant to add.

    A leaf is stored as its height above its tree's lowest leaf. There is one limb of 27 bits if
    that is as precise as the library's own sums, and otherwise there are two.
    """
    leaves, values = ensemble.left[:, None] < 0, ensemble.values
    lowest = np.minimum.reduceat(np.where(leaves, values, np.inf), ensemble.roots)
    heights = np.where(leaves, values - lowest[ensemble.tree_of(np.arange(len(values)))], 0)
    span = heights.max() * (1 + 2.0**-20) or 1.0
    typical = np.quantile(np.abs(values[leaves[:, 0]]), 0.9) * 2**5
    count = 1 if span * 2.0**-_LIMB_BITS <= typical * 2.0**-ensemble.bits else 2
    units = span * 2.0 ** (_LIMB_BITS * (np.arange(count) - count))
    whole = np.rint(heights / units[0]).astype(np.int64)
    limbs = np.hstack([(whole >> _LIMB_BITS * k) & (_BIAS - 1) for k in range(count)])
    base = ensemble.base.copy()
    np.add.at(base, ensemble.targets[:, None] + np.arange(values.shape[1]), lowest)
    return limbs.astype(np.int32).ravel(), units, base


@kernel
def make_plan(
    layout: BitsetLayout, held: np.ndarray, sets: np.ndarray, work: np.ndarray, plan: BitsetPlan
) -> None:
    """A plan for samples whose `held` columns are those of the first sample in `sets`.

    Each tree of a stage has its own copy of the full set, just below `scratch`, so that every
    leaf has its own lower bound. The first fifth of `work` says, for each of those, where its leaf
    is in the rest: a queue of (node, lower and upper).
    """
    nodes, steps, stages = layout.nodes, plan.steps, layout.stages
    queue = len(work) // 5
    for margin in range(len(layout.base)):
        plan.base[margin] = layout.base[margin]
    step = piece = np.int64(0)  # For a literal, numba would compile `_make_pieces` twice.
    for stage in range(len(stages) - 1):
        plan.starts[stage, 0], plan.starts[stage, 1] = step, piece
        trees = stages[stage + 1, 0] - stages[stage, 0]
        origin, place = layout.scratch - trees * SET, np.int64(layout.scratch)
        head = tail = np.int64(queue)
        for tree in range(trees):
            work[uint64(tail)] = layout.roots[uint64(stages[stage, 0] + tree)]
            work[uint64(tail + 1)] = origin + tree * SET
            tail += 2
        while head < tail:
            level = tail  # A level at a time, so that no entry is read just after it is written.
            while head < level:
                node, bounds = work[uint64(head)], work[uint64(head + 1)]
                work[uint64(((bounds & _HALF) - origin) >> 6)] = head
                head += 2
                condition, rest = nodes[uint64(2 * node)], nodes[uint64(2 * node + 1)]
                high, low, left = condition & _HALF, condition >> 32, rest & _HALF
                right = sets[uint64(high)] & (sets[uint64(high + SET)] | sets[uint64(low)]) & 1
                split = np.int64(left != 0)
                free = split & ~np.int64(held[uint64(rest >> 32)])
                steps[uint64(2 * step)], steps[uint64(2 * step + 1)] = bounds, condition
                change = (bounds ^ (place | place << 32)) & -free
                work[uint64(tail)], work[uint64(tail + 1)] = (
                    left + (right & ~free),
                    bounds ^ (change & ~_HALF),
                )
                work[uint64(tail + 2)], work[uint64(tail + 3)] = left + 1, bounds ^ (change & _HALF)
                tail, step, place = tail + 2 * (split + free), step + free, place + SET * free
        piece = _make_pieces(layout, stage, origin, sets, work, plan, piece)
    plan.starts[len(stages) - 1, 0], plan.starts[len(stages) - 1, 1] = step, piece


@inner
def _make_pieces(
    layout: BitsetLayout,
    stage: int,
    origin: int,
    sets: np.ndarray,
    work: np.ndarray,
    plan: BitsetPlan,
    piece: np.int64,
) -> np.int64:
    """Follow each tree's leaves from left to right; return the new number of pieces.

    A piece's table holds each leaf's difference from its first leaf, plus a bias.
    """
    limbs, pieces, tables, width = layout.limbs, plan.pieces, plan.tables, len(layout.units)
    trees, nothing = layout.stages[stage + 1, 0] - layout.stages[stage, 0], load64(sets, EMPTY)
    for limb in range(width):
        count, constant = piece, 0
        for tree in range(trees):
            at = work[uint64(tree)]
            leaf, upper = work[uint64(at)], work[uint64(at + 1)] >> 32
            value = limbs[uint64(leaf * width + limb)]
            constant += value
            while upper != EMPTY:
                store(pieces, 64 * count, nothing)
                table, first = (count * width + limb) * DIGITS * 16, value
                store(tables, table, nothing)
                tables[uint64(table + 16 * (DIGITS - 1))] = _BIAS >> DIGIT_BITS * (DIGITS - 1)
                entry = 1
                while upper != EMPTY and entry <= BOUNDARIES:
                    pieces[uint64(16 * count + entry)] = upper
                    at = work[uint64((upper - origin) >> 6)]
                    leaf, upper = work[uint64(at)], work[uint64(at + 1)] >> 32
                    value = limbs[uint64(leaf * width + limb)]
                    for digit in range(DIGITS):
                        rise = (value - first + _BIAS) >> DIGIT_BITS * digit
                        tables[uint64(table + 16 * digit + entry)] = rise & (2**DIGIT_BITS - 1)
                    entry += 1
                count, constant = count + 1, constant - _BIAS
        if count & 1:
            store(pieces, 64 * count, nothing)
            store(tables, (count * width + limb) * DIGITS * 16, nothing)
            count += 1
        plan.base[layout.stages[stage, 1] + layout.margins[limb]] += constant * layout.units[limb]
    return count
