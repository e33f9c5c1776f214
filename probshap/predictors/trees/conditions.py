"""For each split of an ensemble, the set of samples that go right.

A set has a bit for each of 512 samples, and fills one cache line. A sample's *bin* is the number
of its column's thresholds that it exceeds. One set for each threshold would not stay in the
first-level cache, so bins are written with two digits, and only the digits get sets:

    {bin >= (h, l)} = {high >= h} & ({high >= h + 1} | {low >= l})

A split's *condition* is the pair of places, in bytes, of `{high >= h}` and `{low >= l}`.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import uint64

from probshap.predictors.trees.ensemble import Ensemble
from probshap.predictors.trees.simd import (
    aligned_zeros,
    all_same,
    bit_of_each,
    count_below,
    grid_cells,
    inner,
    kernel,
    load2,
    load32,
    load64,
    missing_bits,
    store,
)

BLOCK = 512
SET = BLOCK // 8
CHUNK = 16
CHUNKS = BLOCK // CHUNK
MOST_THRESHOLDS = 2**15
EMPTY, FULL = 0, SET
_PLANES = 2 * SET  # then space for the 16 bits of every sample's bin
_BINS = _PLANES + 16 * SET
_FIRST_FREE = _BINS + 2 * BLOCK
_COMPARED = 4

# `first` and `grid` are where a column's edges and grid cells begin. `missing_set`, `low` and
# `high` are the places of its missing cells' set and of its digits' sets. `either`, if not zero,
# is the place of a copy of the high digit's sets that also holds the missing cells.
_INTEGER_FIELDS = "column first grid low_bits high_bits missing_set low high either"
_COLUMN = np.dtype(
    [(name, np.int64) for name in _INTEGER_FIELDS.split()]
    + [(name, np.float64) for name in ("origin", "scale", "top")]
)


class Conditions(NamedTuple):
    """What `fill_sets` reads.

    Each column has its sorted thresholds in `edges`, and a uniform grid whose cells say how
    many of them lie in lower cells. A categorical split's set is the exclusive or of some
    `parts`: rows of (high, low, where to put the result if this part is the last).
    """

    columns: np.ndarray
    edges: np.ndarray
    grid: np.ndarray
    parts: np.ndarray
    end: int


def find_conditions(ensemble: Ensemble) -> tuple[Conditions, np.ndarray]:
    """The conditions, and each node's pair of places."""
    splits = ensemble.splits[np.argsort(ensemble.column[ensemble.splits], kind="stable")]
    used, firsts = np.unique(ensemble.column[splits], return_index=True)
    categorical = np.isin(splits, list(ensemble.categories))
    columns, places = np.zeros(len(used), _COLUMN), np.zeros((len(ensemble.left), 2), np.int64)
    all_edges, grids, parts = [], [], [np.zeros((0, 3), dtype=np.int64)]
    first, cell, end = 0, 0, _FIRST_FREE
    for column, j, span in zip(columns, used, pairwise([*firsts, None]), strict=True):
        nodes, listed = splits[slice(*span)], categorical[slice(*span)]
        tests, nodes = _category_tests(ensemble, nodes[listed]), nodes[~listed]
        thresholds, missing_right = ensemble.threshold[nodes], ensemble.missing_right[nodes]
        edges = np.unique(np.concatenate([thresholds, *(bounds for bounds, _ in tests)]))
        column["column"], column["first"], column["grid"] = j, first, cell
        end = _reserve(
            column, len(edges), end, missing_right.any(), missing_right.all() and not tests
        )
        places[nodes] = _above(column, np.searchsorted(edges, thresholds))
        places[nodes[missing_right], 0] += column["either"] - column["high"]
        for (bounds, missing), alike in tests.items():
            terms = np.pad(_above(column, np.searchsorted(edges, bounds)), ((0, 0), (0, 1)))
            parts.append(
                np.vstack([terms, [column["missing_set"] if missing else EMPTY, FULL, end]])
            )
            places[alike], end = (end, FULL), end + SET
        grids.append(_grid(column, edges))
        all_edges += [edges, np.full(_COMPARED, np.inf)]
        first, cell = first + len(edges) + _COMPARED, cell + len(grids[-1])
    edges, grid, joined = map(np.concatenate, (all_edges, grids, parts))
    return Conditions(columns, edges, grid, joined, end + SET), places


def new_sets(size: int) -> np.ndarray:
    """Working memory of `size` bytes, which starts with the empty and the full set."""
    sets = aligned_zeros(size)
    sets[FULL : FULL + SET] = 0xFF
    return sets


def as_cells(samples: np.ndarray) -> np.ndarray:
    """A flat, read-only array, so that one compilation serves every input."""
    cells = np.ascontiguousarray(samples, dtype=np.float64).reshape(-1)
    cells.flags.writeable = False
    return cells


def _category_tests(
    ensemble: Ensemble, nodes: np.ndarray
) -> dict[tuple[tuple[float, ...], bool], list[int]]:
    """The nodes of each distinct test: whether a sample exceeds an odd number of some bounds."""
    tests: dict[tuple[tuple[float, ...], bool], list[int]] = {}
    for node in nodes.tolist():
        listed = ensemble.categories[node]
        changes = np.setxor1d(listed, listed + 1, assume_unique=True).astype(np.float64)
        bounds = tuple(np.nextafter(changes, -np.inf).tolist())
        tests.setdefault((bounds, bool(ensemble.missing_right[node])), []).append(node)
    return tests


def _reserve(column: np.void, edges: int, end: int, any_right: bool, all_right: bool) -> int:
    """Give a column's sets their places, from `end` on, and return the new end."""
    low_bits = edges.bit_length() // 2
    high_bits = edges.bit_length() - low_bits
    column["low_bits"], column["high_bits"] = low_bits, high_bits
    column["missing_set"], column["low"] = end, end + SET
    column["high"] = high = end + (2 + 2**low_bits) * SET
    size = (1 + 2**high_bits) * SET
    if any_right:
        column["either"] = high = high if all_right else high + size
    return high + size


def _above(column: np.void, edges: np.ndarray) -> np.ndarray:
    """The conditions for exceeding some of a column's edges, given by rank."""
    high, low = np.divmod(edges + 1, 1 << column["low_bits"])
    return np.stack([column["high"] + high * SET, column["low"] + low * SET], axis=1)


def _grid(column: np.void, edges: np.ndarray) -> np.ndarray:
    """Set up a grid so fine that few cells hold more edges than are compared at once."""
    moderate = edges[np.abs(edges) < 1e30]
    origin, span = (moderate[0], moderate[-1] - moderate[0]) if len(moderate) else (0.0, 0.0)
    for fineness in (2, 4, 16, 64):
        top = min(fineness * len(edges), 2**16 - 1)
        scale = top / span if span > 1e-290 else 1.0
        with np.errstate(over="ignore"):
            cells = np.clip((edges - origin) * scale, 0, top).astype(np.int64)
        if (cells[_COMPARED - 1 :] == cells[: 1 - _COMPARED]).sum() <= len(edges) / 50:
            break
    column["origin"], column["scale"], column["top"] = origin, scale, top
    return np.searchsorted(cells, np.arange(top + 2)).astype(np.uint16)


@inner
def _bin(edges: np.ndarray, grid: np.ndarray, cell: int, x: float) -> int:
    """How many edges lie below `x`, which is in that cell of the grid; none if it is missing."""
    found = np.int64(grid[cell])
    more = count_below(edges, 8 * found, x)
    found += more
    if more == _COMPARED:
        left = grid[uint64(cell + 1)] - found
        while left > _COMPARED:
            half = left >> 1
            found += half * (x > edges[uint64(found + half - 1)])
            left -= half
        found += count_below(edges, 8 * found, x)
    return found


@kernel
def fill_sets(
    conditions: Conditions,
    cells: np.ndarray,
    stride: int,
    starts: np.ndarray,
    skipped: np.ndarray,
    sets: np.ndarray,
) -> None:
    """Write the sets of one block: 32 chunks, whose column `j` is at `start + j * stride`."""
    for index in range(len(conditions.columns)):
        if skipped[index]:
            continue
        column = conditions.columns[index]
        edges, grid = conditions.edges[column.first :], conditions.grid[column.grid :]
        origin, scale, top, missing_set = (
            column.origin,
            column.scale,
            column.top,
            column.missing_set,
        )
        offset = column.column * stride
        for chunk in range(CHUNKS):
            start, to = starts[chunk] + offset, _BINS + 2 * CHUNK * chunk
            store(sets, missing_set + 2 * chunk, missing_bits(cells, 8 * start))
            store(sets, to, grid_cells(cells, 8 * start, origin, scale, top))
        for chunk in range(CHUNKS):
            start, to = starts[chunk] + offset, _BINS + 2 * CHUNK * chunk
            if all_same(cells, 8 * start):
                found = _bin(edges, grid, load2(sets, to), cells[uint64(start)])
                store(sets, to, load32(sets, EMPTY) | found)
                continue
            for i in range(CHUNK):
                found = _bin(edges, grid, load2(sets, to + 2 * i), cells[uint64(start + i)])
                store(sets, to + 2 * i, np.uint16(found))

        for bit in range(column.low_bits + column.high_bits):
            for word in range(BLOCK // 32):
                bits = bit_of_each(load64(sets, _BINS + 64 * word), bit)
                store(sets, _PLANES + bit * SET + 4 * word, bits)
        plane = _PLANES
        for to, count in ((column.low, column.low_bits), (column.high, column.high_bits)):
            # From the sets {digit >= v} for its lower bits to those with one bit more.
            store(sets, to, load64(sets, FULL))
            for bit in range(count):
                upper, size = load64(sets, plane), SET << bit
                for at in range(to, to + size, SET):
                    lower = load64(sets, at)
                    store(sets, at, upper | lower)
                    store(sets, at + size, upper & lower)
                plane += SET
            store(sets, to + (SET << count), load64(sets, EMPTY))
        if column.either:
            high, either, missing = column.high, column.either, load64(sets, missing_set)
            for at in range(0, (SET << column.high_bits) + SET, SET):
                store(sets, either + at, load64(sets, high + at) | missing)

    odd, parts = load64(sets, EMPTY), conditions.parts
    for k in range(len(parts)):
        high, low = parts[k, 0], parts[k, 1]
        odd = odd ^ (load64(sets, high) & (load64(sets, high + SET) | load64(sets, low)))
        if parts[k, 2]:
            store(sets, parts[k, 2], odd)
            odd = load64(sets, EMPTY)
