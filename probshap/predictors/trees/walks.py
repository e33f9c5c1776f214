"""Evaluate an ensemble by following each sample down each tree."""

import numpy as np
from numpy import uint64

from probshap.predictors.base import block_means
from probshap.predictors.trees.ensemble import Ensemble
from probshap.predictors.trees.lanes import kernel

_BLOCK_CELLS = 2**18  # so many samples that fetching a tree from memory hardly counts
_MISSING_RIGHT, _CATEGORICAL, _FLAG_BITS = 1, 2, 2
_NODE = np.dtype([("threshold", np.float64), ("left", np.uint32), ("test", np.uint32)])


class Walks:
    """The kernel for deep trees, whose cost grows with their depth and not their size.

    A leaf is its own left child. A categorical node's threshold is where its row of `members`
    begins.
    """

    def __init__(self, ensemble: Ensemble) -> None:
        leaves, listed = ensemble.left < 0, list(ensemble.categories)
        self.nodes = nodes = np.empty(len(leaves), dtype=_NODE)
        nodes["threshold"] = np.where(leaves, np.inf, ensemble.threshold)
        nodes["left"] = np.where(leaves, np.arange(len(leaves)), ensemble.left)
        nodes["test"] = (ensemble.column << _FLAG_BITS) + (ensemble.missing_right & ~leaves)
        self.levels = 1 + max((c.max(initial=0) for c in ensemble.categories.values()), default=0)
        members = np.zeros((len(listed), self.levels), dtype=bool)
        for row, categories in zip(members, ensemble.categories.values(), strict=True):
            row[categories] = True
        nodes["threshold"][listed] = np.arange(len(listed)) * self.levels
        nodes["test"][listed] += _CATEGORICAL
        self.members, self.values, self.base = members.ravel(), ensemble.values, ensemble.base
        self.trees = np.stack([ensemble.roots, ensemble.targets], axis=1).astype(np.int64)

    def means(self, samples: np.ndarray, size: int) -> np.ndarray:
        """Mean margins: (rows, columns, samples) -> (margins, rows, samples / size)."""
        rows, columns, _ = samples.shape
        cells = np.array(samples.transpose(0, 2, 1), dtype=np.float64, order="C")
        cells = cells.reshape(-1, columns)
        margins = np.tile(self.base, (len(cells), 1))
        step = max(_BLOCK_CELLS // columns, 4096)
        at, moving = np.empty(step, dtype=np.uint32), np.empty(2 * step, dtype=np.uint64)
        trees = self.nodes, self.members, int(self.levels), self.values, self.trees
        for start in range(0, len(cells), step):
            _walk(*trees, cells[start : start + step], at, moving, margins[start : start + step])
        return block_means(margins.T.reshape(len(self.base), rows, -1), size)


@kernel
def _walk(
    nodes: np.ndarray,
    members: np.ndarray,
    levels: int,
    values: np.ndarray,
    trees: np.ndarray,
    cells: np.ndarray,
    at: np.ndarray,
    moving: np.ndarray,
    margins: np.ndarray,
) -> None:
    """All samples take a step in turn, so that none waits for its own last step.

    The halves of `moving` take turns to list those not yet known to be at a leaf, with their nodes.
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
                threshold, test = nodes[here]["threshold"], nodes[here]["test"]
                x = cells[sample, uint64(test >> _FLAG_BITS)]
                right = x > threshold
                if test & _CATEGORICAL:
                    right = 0 <= x < levels and members[uint64(threshold) + uint64(x)]
                if x != x:
                    right = (test & _MISSING_RIGHT) != 0
                at[sample] = following = uint64(nodes[here]["left"]) + uint64(right)
                moving[kept] = entry - here + following
                kept += uint64(following != here)
            count, source, target = np.int64(kept - target), target, source
        for output in range(values.shape[1]):
            margin = uint64(trees[tree, 1] + output)
            for i in range(len(cells)):
                margins[i, margin] += values[at[i], output]
