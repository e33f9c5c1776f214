"""For each distinct split of an ensemble, the set of samples that go right.

A set has a bit for each of 512 samples, and fills one cache line. Samples are binned among a
column's thresholds, and a running union over the bins then gives every threshold's set.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from probshap.predictors.trees.ensemble import LARGEST, Ensemble
from probshap.predictors.trees.lanes import all_same, kernel, load64, store

BLOCK = 512
SET = BLOCK // 8
CHUNK = 16
CHUNKS = BLOCK // CHUNK
_CELLS_PER_EDGE = 8


class Conditions(NamedTuple):
    """The distinct splits, as `fill_sets` reads them.

    Set `k` holds the samples above `edges[k]`, and the missing ones if `missing[k]`. Each of
    `columns` owns a range of `edges` that starts at `first` and ends with an infinite one. A
    uniform grid, starting at `grid_first` in `grid`, gives a bin close below a number's own.
    A categorical split's set comes after those: the exclusive or of its range of `parts`.
    """

    columns: np.ndarray
    first: np.ndarray
    edges: np.ndarray
    missing: np.ndarray
    origin: np.ndarray
    scale: np.ndarray
    grid_first: np.ndarray
    grid: np.ndarray
    part_first: np.ndarray
    parts: np.ndarray

    @property
    def sets(self) -> int:
        return len(self.edges) + len(self.part_first) - 1

    @property
    def bins(self) -> int:
        """The most bins that a column has, with one for missing cells."""
        return int(np.diff(self.first).max()) + 1


def find_conditions(ensemble: Ensemble) -> tuple[Conditions, np.ndarray]:
    """The conditions, and the number of each node's set."""
    numeric = ensemble.numeric_splits
    columns = np.unique(ensemble.column[ensemble.splits])
    bounds = [_category_bounds(ensemble, node) for node in ensemble.categories]
    plain = np.stack([ensemble.column, ensemble.threshold, ensemble.missing_right], 1)[numeric]
    ends = np.stack([columns, np.full(len(columns), np.inf), np.zeros(len(columns))], axis=1)
    distinct, which = _distinct_rows(np.concatenate([plain, *bounds, ends]))
    first = np.append(np.searchsorted(distinct[:, 0], columns), len(distinct))
    edges = distinct[:, 1].copy()
    origin, scale, grids = zip(*map(_grid, np.split(edges, first[1:-1])), strict=True)
    set_of = np.zeros(len(ensemble.left), dtype=np.int64)
    set_of[numeric] = which[: len(numeric)]
    set_of[list(ensemble.categories)] = len(edges) + np.arange(len(bounds))
    conditions = Conditions(
        columns=columns.astype(np.int64),
        first=first,
        edges=edges,
        missing=distinct[:, 2].astype(bool),
        origin=np.array(origin),
        scale=np.array(scale),
        grid_first=np.cumsum([0, *map(len, grids)]),
        grid=np.concatenate(grids).astype(np.uint16),
        part_first=np.cumsum([0, *map(len, bounds)]),
        parts=which[len(numeric) : -len(columns)].copy(),
    )
    return conditions, set_of


def _category_bounds(ensemble: Ensemble, node: int) -> np.ndarray:
    """Rows of (column, edge, missing) such that a sample goes right if it meets an odd number."""
    listed, column = ensemble.categories[node], ensemble.column[node]
    edges = np.nextafter(np.setxor1d(listed, listed + 1).astype(np.float64), -np.inf)
    rows = [(column, edge, False) for edge in edges]
    return np.array([*rows, (column, LARGEST, ensemble.missing_right[node])])


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort(rows.T[::-1])
    rows = rows[order]
    new = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
    which = np.empty(len(rows), dtype=np.int64)
    which[order] = np.cumsum(new) - 1
    return rows[new], which


def _grid(edges: np.ndarray) -> tuple[float, float, np.ndarray]:
    """An origin, cells per unit, and how many edges lie in the cells below each cell."""
    cells = _CELLS_PER_EDGE * len(edges)
    moderate = edges[np.abs(edges) < 1e30]
    origin, span = (moderate[0], np.ptp(moderate)) if len(moderate) else (0.0, 0.0)
    scale = (cells - 1) / span if span > 1e-290 else 1.0
    with np.errstate(over="ignore"):
        cell = np.clip((edges[:-1] - origin) * scale, 0, cells - 1).astype(np.int64)
    return origin, scale, np.searchsorted(cell, np.arange(cells + 1))


@kernel
def fill_sets(
    conditions: Conditions,
    cells: np.ndarray,
    stride: int,
    starts: np.ndarray,
    lengths: np.ndarray,
    marks: np.ndarray,
    sets: np.ndarray,
) -> None:
    """Write the sets of one block, made of chunks of up to 16 samples.

    Column `j` of a chunk begins at `cells[start + j * stride]`. `marks`, uint16 with a set's
    room for each bin, is zero before and after.
    """
    edges, grid = conditions.edges, conditions.grid
    for j in range(len(conditions.columns)):
        first = uint64(conditions.first[j])
        blank = conditions.first[j + 1] - conditions.first[j]
        grid_first = uint64(conditions.grid_first[j])
        top = conditions.grid_first[j + 1] - conditions.grid_first[j] - 2.0
        origin, scale = conditions.origin[j], conditions.scale[j]
        has_missing = False
        for chunk in range(CHUNKS):
            start, length, bits = starts[chunk] + conditions.columns[j] * stride, lengths[chunk], 1
            if length == CHUNK and all_same(cells, 8 * start):
                length, bits = 1, 0xFFFF
            for i in range(start, start + length):
                x = cells[uint64(i)]
                if x == x:
                    place = (x - origin) * scale
                    place = place if place > 0.0 else 0.0
                    cell = grid_first + uint64(np.int64(place if place < top else top))
                    low = first + uint64(grid[cell])
                    low += uint64(x > edges[low])
                    if x > edges[low]:
                        high = first + uint64(grid[cell + uint64(1)])
                        while low < high:
                            middle = (low + high) >> uint64(1)
                            above = x > edges[middle]
                            low = middle + uint64(1) if above else low
                            high = high if above else middle
                    found = np.int64(low - first)
                else:
                    found, has_missing = blank, True
                marks[uint64(found * CHUNKS + chunk)] |= bits
                bits += bits

        absent = load64(marks, blank * SET)
        union = nobody = absent ^ absent
        store(marks, blank * SET, nobody)
        for k in range(blank - 1, -1, -1):
            store(sets, (conditions.first[j] + k) * SET, union)
            union = union | load64(marks, k * SET)
            store(marks, k * SET, nobody)
        if has_missing:
            for k in range(conditions.first[j], conditions.first[j + 1]):
                if conditions.missing[k]:
                    store(sets, k * SET, load64(sets, k * SET) | absent)

    for k in range(len(conditions.part_first) - 1):
        odd = load64(marks, 0)
        for part in range(conditions.part_first[k], conditions.part_first[k + 1]):
            odd = odd ^ load64(sets, conditions.parts[part] * SET)
        store(sets, (len(edges) + k) * SET, odd)
