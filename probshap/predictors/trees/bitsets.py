"""Evaluate an ensemble on 512 samples at a time, without branches. See `bitset_layout`."""

import math
from itertools import pairwise

import numpy as np
from numpy import uint64

from probshap.predictors.base import block_means
from probshap.predictors.trees.bitset_layout import (
    BOUNDARIES,
    DIGIT_BITS,
    DIGITS,
    MOST_PIECES,
    BitsetLayout,
    BitsetPlan,
    lay_out,
    make_plan,
    new_plan,
)
from probshap.predictors.trees.conditions import (
    BLOCK,
    CHUNK,
    CHUNKS,
    MOST_THRESHOLDS,
    SET,
    Conditions,
    as_cells,
    fill_sets,
    find_conditions,
    new_sets,
)
from probshap.predictors.trees.constant_runs import (
    FEWEST_CHUNKS,
    MIXED,
    NEW_RUN,
    SAME_RUN,
    find_blocks,
)
from probshap.predictors.trees.ensemble import Ensemble
from probshap.predictors.trees.simd import inner, kernel, load4, load32, load64, look_up, store

_TABLE = DIGITS * 16
_COUNTERS = DIGITS * BLOCK * 2
_MEAN_SPLITS = 2000


def suits_bitsets(ensemble: Ensemble) -> bool:
    """Whether the trees are small enough for this kernel to be faster than `Traversal`."""
    sizes = np.bincount(ensemble.tree_of(ensemble.splits), minlength=len(ensemble.roots))
    work = sizes.mean() * (2 + ensemble.values.shape[1]) / 3
    if not 0 < sizes.max() <= MOST_PIECES * BOUNDARIES or work > _MEAN_SPLITS:
        return False
    columns = ensemble.column[ensemble.splits]
    return all(
        len(np.unique(ensemble.threshold[ensemble.splits[columns == j]])) <= MOST_THRESHOLDS
        for j in np.flatnonzero(np.bincount(columns) > MOST_THRESHOLDS)
    )


class Bitsets:
    """The kernel for ensembles of small and medium-sized trees."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.conditions, places = find_conditions(ensemble)
        self.columns = self.conditions.columns["column"].copy()
        self.shares = np.bincount(ensemble.column[ensemble.splits])[self.columns] / len(
            ensemble.splits
        )
        self.none_held = np.zeros(len(self.columns) + 1, dtype=bool)
        self.layout, self.capacity = layout, capacity = lay_out(ensemble, self.conditions, places)
        sizes = [
            layout.scratch + capacity.stage_steps * SET,
            capacity.stage_pieces * BLOCK,
            len(layout.units) * _COUNTERS,
            len(layout.base) * BLOCK * 8,
            (capacity.stage_trees + capacity.stage_steps + 2) * 5 * 8,
        ]
        self._ends = np.cumsum([0, *sizes]).tolist()
        self.plan, memory = new_plan(layout, capacity), self._memory()
        make_plan(layout, self.none_held, memory[0], memory[-1], self.plan)

    def means(self, samples: np.ndarray, size: int) -> np.ndarray:
        """Mean margins: (rows, columns, samples) -> (margins, rows, samples / size)."""
        rows, width, count = samples.shape
        if size & (size - 1) or count % size or width <= self.columns[-1]:
            raise ValueError(f"Samples of shape {samples.shape} make no blocks of {size}.")
        if count < CHUNK:
            padded = samples.take(np.arange(CHUNK), axis=2, mode="wrap")
            return self.means(padded, size)[:, :, : count // size]
        cells, chunks, part = as_cells(samples), math.ceil(count / CHUNK), min(size, CHUNK)
        blocks = np.empty((rows * chunks // FEWEST_CHUNKS + 2, CHUNKS + 1), dtype=np.int64)
        held = np.zeros((len(blocks), len(self.none_held)), dtype=bool)
        reach = np.empty((chunks, len(self.columns)), dtype=np.int32)
        made = find_blocks(cells, samples.shape, self.columns, self.shares, reach, blocks, held)

        means = np.empty((len(self.layout.base), rows * count // part))
        plans = self.plan, new_plan(self.layout, self.capacity)
        work = cells, samples.shape, blocks[:made], held, self.none_held
        _evaluate(self.conditions, self.layout, *plans, *work, part, self._memory(), means)
        return block_means(means.reshape(len(means), rows, -1), size // part)

    def _memory(self) -> tuple[np.ndarray, ...]:
        """Working memory for one call: sets, indices, counters, totals, and that for plans."""
        memory = new_sets(self._ends[-1])
        memory[self.conditions.end : self.layout.scratch] = 0xFF
        kinds = (np.uint8, np.uint8, np.uint16, np.float64, np.int64)
        spans = zip(pairwise(self._ends), kinds, strict=True)
        return tuple(memory[start:end].view(kind) for (start, end), kind in spans)


@kernel
def _evaluate(
    conditions: Conditions,
    layout: BitsetLayout,
    whole: BitsetPlan,
    pruned: BitsetPlan,
    cells: np.ndarray,
    shape: tuple[int, int, int],
    blocks: np.ndarray,
    held: np.ndarray,
    none_held: np.ndarray,
    size: int,
    memory: tuple[np.ndarray, ...],
    means: np.ndarray,
) -> None:
    sets, indices, counters, totals, work = memory
    _, columns, count = shape
    run, parts = 0, CHUNK // size
    for block in range(len(blocks)):
        starts, kind = blocks[block], blocks[block, CHUNKS]
        fill_sets(
            conditions, cells, count, starts, held[run] if kind == SAME_RUN else none_held, sets
        )
        if kind == NEW_RUN:
            run = block
            make_plan(layout, held[run], sets, work, pruned)
        plan = whole if kind == MIXED else pruned
        _add_trees(layout, plan, sets, indices, counters, totals)
        for margin in range(len(plan.base)):
            first, base, share = margin * BLOCK, plan.base[margin], 1 / size
            for i in range(1, CHUNK):
                if i & (size - 1):
                    to, at = first + (i & -size) * CHUNKS, first + i * CHUNKS
                    for chunk in range(CHUNKS):
                        totals[uint64(to + chunk)] += totals[uint64(at + chunk)]
            for chunk in range(CHUNKS):
                start = uint64(starts[chunk])
                skipped = start // uint64(columns * count) * uint64((columns - 1) * count)
                place = (start - skipped) // uint64(size)
                for part in range(parts):
                    total = totals[uint64(first + part * size * CHUNKS + chunk)]
                    means[margin, place + uint64(part)] = total * share + base


@inner
def _add_trees(
    layout: BitsetLayout,
    plan: BitsetPlan,
    sets: np.ndarray,
    indices: np.ndarray,
    counters: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Write the margins, less the base, to `totals`: (margins, place in chunk, chunk)."""
    stages, starts, steps, limbs = layout.stages, plan.starts, plan.steps, len(layout.units)
    for i in range(len(totals)):
        totals[i] = 0.0
    for stage in range(len(stages) - 1):
        place = layout.scratch
        for k in range(starts[stage, 0], starts[stage + 1, 0]):
            lower, upper = load4(steps, 16 * k), load4(steps, 16 * k + 4)
            high, low = load4(steps, 16 * k + 8), load4(steps, 16 * k + 12)
            right = load64(sets, high) & (load64(sets, high + SET) | load64(sets, low))
            store(sets, place, load64(sets, upper) | (load64(sets, lower) & right))
            place += SET
        first, count = starts[stage, 1], starts[stage + 1, 1] - starts[stage, 1]
        _index(plan.pieces, first, count, sets, indices)
        for limb in range(limbs):
            table, to = (first * limbs + limb) * _TABLE, limb * _COUNTERS
            _add_digits(plan.tables, table, limbs * _TABLE, count, indices, counters, to)
            if stages[stage, 2]:
                margin = stages[stage, 1] + layout.margins[limb]
                _carry(counters, to // 2, layout.units[limb], totals, margin * BLOCK)


@inner
def _index(pieces: np.ndarray, first: int, count: int, sets: np.ndarray, out: np.ndarray) -> None:
    """For each piece and sample, a byte: the number of boundaries that the sample is beyond."""
    for piece in range(count):
        at = (first + piece) * 16
        # The sets are nested, so bit k of that number is the parity of every 2**k-th set.
        d = load64(sets, pieces[uint64(at + 8)])
        c = d ^ load64(sets, pieces[uint64(at + 4)]) ^ load64(sets, pieces[uint64(at + 12)])
        b = c
        for k in range(2, 16, 4):
            b = b ^ load64(sets, pieces[uint64(at + k)])
        a = b
        for k in range(1, 16, 2):
            a = a ^ load64(sets, pieces[uint64(at + k)])
        # Transpose 4 by 4 bits, so that each half byte holds the four bits of one sample.
        swap = ((a >> 1) ^ b) & 0x5555
        a, b = a ^ (swap + swap), b ^ swap
        swap = ((c >> 1) ^ d) & 0x5555
        c, d = c ^ (swap + swap), d ^ swap
        swap = ((a >> 2) ^ c) & 0x3333
        a, c = a ^ (swap << 2), c ^ swap
        swap = ((b >> 2) ^ d) & 0x3333
        b, d = b ^ (swap << 2), d ^ swap
        at = piece * BLOCK
        for pairs in (a, b, c, d):
            store(out, at, pairs & 0x0F0F)
            store(out, at + 4 * SET, (pairs >> 4) & 0x0F0F)
            at += SET


@inner
def _add_digits(
    tables: np.ndarray,
    first: int,
    stride: int,
    count: int,
    indices: np.ndarray,
    counters: np.ndarray,
    to: int,
) -> None:
    """Add each piece's digits to counters of 16 bits, each shared by two samples.

    For each digit, one counter takes both bytes and may overflow, and one takes the high byte.
    """
    for lane in range(0, BLOCK, 32):
        at = to + lane
        both0, high0 = load32(counters, at), load32(counters, at + BLOCK)
        both1, high1 = load32(counters, at + 2 * BLOCK), load32(counters, at + 3 * BLOCK)
        both2, high2 = load32(counters, at + 4 * BLOCK), load32(counters, at + 5 * BLOCK)
        both3, high3 = load32(counters, at + 6 * BLOCK), load32(counters, at + 7 * BLOCK)
        table, index = first, lane
        for _ in range(count >> 1):
            i, j, other = load32(indices, index), load32(indices, index + BLOCK), table + stride
            pair = look_up(tables, table, i) + look_up(tables, other, j)
            both0, high0 = both0 + pair, high0 + (pair >> 8)
            pair = look_up(tables, table + 16, i) + look_up(tables, other + 16, j)
            both1, high1 = both1 + pair, high1 + (pair >> 8)
            pair = look_up(tables, table + 32, i) + look_up(tables, other + 32, j)
            both2, high2 = both2 + pair, high2 + (pair >> 8)
            pair = look_up(tables, table + 48, i) + look_up(tables, other + 48, j)
            both3, high3 = both3 + pair, high3 + (pair >> 8)
            table, index = table + 2 * stride, index + 2 * BLOCK
        store(counters, at, both0)
        store(counters, at + BLOCK, high0)
        store(counters, at + 2 * BLOCK, both1)
        store(counters, at + 3 * BLOCK, high1)
        store(counters, at + 4 * BLOCK, both2)
        store(counters, at + 5 * BLOCK, high2)
        store(counters, at + 6 * BLOCK, both3)
        store(counters, at + 7 * BLOCK, high3)


@inner
def _carry(counters: np.ndarray, first: int, unit: float, totals: np.ndarray, to: int) -> None:
    """Move the counters' digits into the totals."""
    half = BLOCK // 2
    for i in range(half):
        even = odd = 0.0
        for digit in range(DIGITS):
            at, weight = first + digit * BLOCK + i, np.float64(1 << DIGIT_BITS * digit)
            both, high = counters[uint64(at)], counters[uint64(at + half)]
            even, odd = even + np.uint16(both - (high << 8)) * weight, odd + high * weight
        totals[uint64(to + i)] += even * unit
        totals[uint64(to + half + i)] += odd * unit
    for i in range(DIGITS * BLOCK):
        counters[uint64(first + i)] = 0
