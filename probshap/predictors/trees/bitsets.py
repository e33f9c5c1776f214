"""Evaluate an ensemble on 512 samples at a time, without a branch; `layout` explains how."""

from itertools import pairwise

import numpy as np
from numpy import uint64

from probshap.predictors.base import block_means
from probshap.predictors.trees.conditions import (
    BLOCK,
    CHUNK,
    CHUNKS,
    SET,
    Conditions,
    fill_sets,
    find_conditions,
    new_sets,
    as_cells,
)
from probshap.predictors.trees.ensemble import Ensemble
from probshap.predictors.trees.lanes import kernel, load32, load64, look_up, store
from probshap.predictors.trees.layout import (
    BOUNDARIES,
    DIGIT_BITS,
    DIGITS,
    MOST_PIECES,
    Layout,
    lay_out,
)

_TABLE = DIGITS * 16
_COUNTERS = DIGITS * BLOCK * 2


def suits_bitsets(ensemble: Ensemble) -> bool:
    """Whether the trees are small enough for this kernel to beat walking them."""
    splits = np.bincount(ensemble.tree_of(ensemble.splits), minlength=1)
    return bool(
        0 < splits.max() <= MOST_PIECES * BOUNDARIES and splits.sum() <= 400 * len(ensemble.roots)
    )


class Bitsets:
    """The kernel for ensembles of small and middling trees."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.conditions, self.places = find_conditions(ensemble)
        self.layout = layout = lay_out(ensemble, self.places, self.conditions.end)
        steps, pieces = np.diff(layout.stages[:, :2], axis=0).max(axis=0)
        sizes = [
            layout.scratch + steps * SET,
            pieces * BLOCK,
            len(layout.units) * _COUNTERS,
            len(layout.base) * BLOCK * 8,
            2 * CHUNKS * 8,
        ]
        self._ends = np.cumsum([0, *sizes]).tolist()

    def means(self, samples: np.ndarray, size: int) -> np.ndarray:
        """Mean margins: (rows, columns, samples) -> (margins, rows, samples / size)."""
        rows, columns, count = samples.shape
        if count < CHUNK:
            return self.means(samples.take(np.arange(CHUNK) % count, axis=2), size)[
                :, :, : count // size
            ]
        part = min(size, CHUNK)
        means = np.empty((len(self.layout.base), rows * count // part))
        shape = (rows, columns, count)
        _evaluate(self.conditions, self.layout, as_cells(samples), shape, part, self.memory(), means)
        return block_means(means.reshape(len(means), rows, -1), size // part)

    def memory(self) -> tuple[np.ndarray, ...]:
        """Working memory for one call: sets, indices, counters, totals and chunks."""
        memory = new_sets(self._ends[-1])
        kinds = (np.uint8, np.uint8, np.uint16, np.float64, np.int64)
        spans = zip(pairwise(self._ends), kinds, strict=True)
        return tuple(memory[start:end].view(kind) for (start, end), kind in spans)


@kernel
def _evaluate(
    conditions: Conditions,
    layout: Layout,
    cells: np.ndarray,
    shape: tuple[int, int, int],
    size: int,
    memory: tuple[np.ndarray, ...],
    means: np.ndarray,
) -> None:
    """A row's last chunk may overlap the one before, and the last of all fills up its block."""
    sets, indices, counters, totals, chunks = memory
    rows, columns, count = shape
    row = offset = start = place = 0
    parts, blocks = CHUNK // size, count // size
    while row < rows:
        for chunk in range(CHUNKS):
            if row < rows:
                start, place = row * columns * count + offset, row * blocks + offset // size
                offset += CHUNK
                if offset == count:
                    row, offset = row + 1, 0
                elif offset > count - CHUNK:
                    offset = count - CHUNK
            chunks[chunk], chunks[CHUNKS + chunk] = start, place
        fill_sets(conditions, cells, count, chunks, sets)
        add_trees(layout, sets, indices, counters, totals)
        for margin in range(len(layout.base)):
            base, share = layout.base[margin], 1 / size
            for part in range(parts):
                first = margin * BLOCK + part * size * CHUNKS
                for chunk in range(CHUNKS):
                    total = 0.0
                    for i in range(size):
                        total += totals[uint64(first + i * CHUNKS + chunk)]
                    means[margin, uint64(chunks[CHUNKS + chunk] + part)] = total * share + base


@kernel
def add_trees(
    layout: Layout, sets: np.ndarray, indices: np.ndarray, counters: np.ndarray, totals: np.ndarray
) -> None:
    """From the conditions' sets to `totals`: (margins, place in chunk, chunk), less the base."""
    stages, steps = layout.stages, layout.steps
    for i in range(len(totals)):
        totals[i] = 0.0
    for stage in range(len(stages) - 1):
        place = layout.scratch
        for step in range(4 * stages[stage, 0], 4 * stages[stage + 1, 0], 4):
            lower, upper = steps[uint64(step)], steps[uint64(step + 1)]
            high, low = steps[uint64(step + 2)], steps[uint64(step + 3)]
            right = load64(sets, high) & (load64(sets, high + SET) | load64(sets, low))
            store(sets, place, load64(sets, upper) | (load64(sets, lower) & right))
            place += SET
        first, count = stages[stage, 1], stages[stage + 1, 1] - stages[stage, 1]
        _index(layout.pieces, first, count, sets, indices)
        for limb in range(len(layout.units)):
            table = (limb * layout.tables.shape[1] + first) * _TABLE
            _add_digits(layout.tables, table, count, indices, counters, limb * _COUNTERS)
            if stages[stage, 3]:
                margin = stages[stage, 2] + layout.margins[limb]
                _carry(counters, limb * _COUNTERS // 2, layout.units[limb], totals, margin * BLOCK)


@kernel
def _index(pieces: np.ndarray, first: int, count: int, sets: np.ndarray, out: np.ndarray) -> None:
    """For each piece and sample, a byte: the number of boundaries that the sample is beyond."""
    for piece in range(count):
        at = (first + piece) * BOUNDARIES - 1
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


@kernel
def _add_digits(
    tables: np.ndarray, first: int, count: int, indices: np.ndarray, counters: np.ndarray, to: int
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
            i, j, other = load32(indices, index), load32(indices, index + BLOCK), table + _TABLE
            pair = look_up(tables, table, i) + look_up(tables, other, j)
            both0, high0 = both0 + pair, high0 + (pair >> 8)
            pair = look_up(tables, table + 16, i) + look_up(tables, other + 16, j)
            both1, high1 = both1 + pair, high1 + (pair >> 8)
            pair = look_up(tables, table + 32, i) + look_up(tables, other + 32, j)
            both2, high2 = both2 + pair, high2 + (pair >> 8)
            pair = look_up(tables, table + 48, i) + look_up(tables, other + 48, j)
            both3, high3 = both3 + pair, high3 + (pair >> 8)
            table, index = table + 2 * _TABLE, index + 2 * BLOCK
        store(counters, at, both0)
        store(counters, at + BLOCK, high0)
        store(counters, at + 2 * BLOCK, both1)
        store(counters, at + 3 * BLOCK, high1)
        store(counters, at + 4 * BLOCK, both2)
        store(counters, at + 5 * BLOCK, high2)
        store(counters, at + 6 * BLOCK, both3)
        store(counters, at + 7 * BLOCK, high3)


@kernel
def _carry(counters: np.ndarray, first: int, unit: float, totals: np.ndarray, to: int) -> None:
    """Move the counters' digits into the totals."""
    half = BLOCK // 2
    for digit in range(DIGITS):
        weight = unit * (1 << DIGIT_BITS * digit)
        at = first + digit * BLOCK
        for i in range(half):
            both, high = counters[uint64(at + i)], counters[uint64(at + half + i)]
            totals[uint64(to + i)] += np.uint16(both - (high << 8)) * weight
            totals[uint64(to + half + i)] += high * weight
        for i in range(BLOCK):
            counters[uint64(at + i)] = 0
