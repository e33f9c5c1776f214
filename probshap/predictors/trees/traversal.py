"""Evaluate an ensemble by following each sample down each tree."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from probshap.predictors.base import block_means
from probshap.predictors.trees.ensemble import Ensemble
from probshap.predictors.trees.simd import inner, kernel

_BLOCK_CELLS = 2**18  # With this many cells in a block, loading a tree takes little of the time.
_MISSING_RIGHT, _CATEGORICAL, _FLAG_BITS = 1, 2, 2
_NODE = np.dtype([("threshold", np.float64), ("left", np.uint32), ("test", np.uint32)])


class Nodes(NamedTuple):
    """An ensemble's splits, for kernels that follow samples from node to node.

    A leaf is its own left child. A categorical node's threshold is where its `levels` flags begin
    in `members`.
    """

    records: np.ndarray
    members: np.ndarray
    levels: int

    @classmethod
    def of(cls, ensemble: Ensemble) -> "Nodes":
        leaves, listed = ensemble.left < 0, list(ensemble.categories)
        records = np.empty(len(leaves), dtype=_NODE)
        records["threshold"] = np.where(leaves, np.inf, ensemble.threshold)
        records["left"] = np.where(leaves, np.arange(len(leaves)), ensemble.left)
        records["test"] = (ensemble.column << _FLAG_BITS) + (ensemble.missing_right & ~leaves)
        levels = 1 + max((c.max(initial=0) for c in ensemble.categories.values()), default=0)
        members = np.zeros((len(listed), levels), dtype=bool)
        for row, categories in zip(members, ensemble.categories.values(), strict=True):
            row[categories] = True
        records["threshold"][listed] = np.arange(len(listed)) * levels
        records["test"][listed] += _CATEGORICAL
        return cls(records, members.ravel(), int(levels))


@inner
def split_at(nodes: Nodes, node: int) -> tuple[np.uint64, float, int]:
    """The column that a node reads, and the threshold and test that `goes_right` takes."""
    record = nodes.records[uint64(node)]
    return uint64(record["test"] >> _FLAG_BITS), record["threshold"], record["test"]


@inner
def goes_right(nodes: Nodes, threshold: float, test: int, x: float) -> bool:
    right = x > threshold
    if test & _CATEGORICAL:
        right = 0 <= x < nodes.levels and nodes.members[uint64(threshold) + uint64(x)]
    return right | ((x != x) & ((test & _MISSING_RIGHT) != 0))


@kernel
def find_directions(
    nodes: Nodes, splits: np.ndarray, cells: np.ndarray, right: np.ndarray, columns: np.ndarray
) -> None:
    """Write whether each sample of `cells` (columns, samples) goes right at each split.

    `columns` gets the column that each split reads.
    """
    for i in range(len(splits)):
        column, threshold, test = split_at(nodes, splits[i])
        columns[i] = column
        for sample in range(cells.shape[1]):
            right[i, sample] = goes_right(nodes, threshold, test, cells[column, sample])


class Traversal:
    """The kernel for deep trees, whose cost grows with their depth and not their size."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.nodes, self.values, self.base = Nodes.of(ensemble), ensemble.values, ensemble.base
        self.trees = np.stack([ensemble.roots, ensemble.targets], axis=1).astype(np.int64)

    def means(self, samples: np.ndarray, size: int) -> np.ndarray:
        """Mean margins: (rows, columns, samples) -> (margins, rows, samples / size)."""
        rows, columns, _ = samples.shape
        cells = np.array(samples.transpose(0, 2, 1), dtype=np.float64, order="C")
        cells = cells.reshape(-1, columns)
        margins = np.tile(self.base, (len(cells), 1))
        step = max(_BLOCK_CELLS // columns, 4096)
        at, moving = np.empty(step, dtype=np.uint32), np.empty(2 * step, dtype=np.uint64)
        trees = self.nodes, self.values, self.trees
        for start in range(0, len(cells), step):
            _traverse(
                *trees, cells[start : start + step], at, moving, margins[start : start + step]
            )
        return block_means(margins.T.reshape(len(self.base), rows, -1), size)


@kernel
def _traverse(
    nodes: Nodes,
    values: np.ndarray,
    trees: np.ndarray,
    cells: np.ndarray,
    at: np.ndarray,
    moving: np.ndarray,
    margins: np.ndarray,
) -> None:
    """Move all samples down one level at a time, so that their memory reads overlap.

    The two halves of `moving` alternately list the samples that are still moving, and their nodes.
    """
    for tree in range(len(trees)):
        count, source, target = np.int64(len(cells)), uint64(0), uint64(len(at))
        for i in range(count):
            moving[i] = uint64(i << 32 | trees[tree, 0])
        while count:
            kept = target
            for k in range(count):
                entry = moving[source + uint64(k)]
                sample, here = entry >> uint64(32), entry & uint64(0xFFFFFFFF)
                column, threshold, test = split_at(nodes, here)
                right = goes_right(nodes, threshold, test, cells[sample, column])
                at[sample] = following = uint64(nodes.records[here]["left"]) + uint64(right)
                moving[kept] = entry - here + following
                kept += uint64(following != here)
            count, source, target = np.int64(kept - target), target, source
        for output in range(values.shape[1]):
            margin = uint64(trees[tree, 1] + output)
            for i in range(len(cells)):
                margins[i, margin] += values[at[i], output]
