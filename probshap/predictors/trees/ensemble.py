"""Tree ensembles from any library, in one form."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

LARGEST = np.finfo(np.float64).max


@dataclass(frozen=True)
class Tree:
    """One tree as its library numbers it, with the root first and -1 as a leaf's children.

    A sample goes right if it exceeds `threshold`, or, at a node in `categories`, if its integer
    part is listed there. `values` (nodes, width) adds to the margins from `target` on.
    """

    left: np.ndarray
    right: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    missing_right: np.ndarray
    values: np.ndarray
    target: int = 0
    categories: dict[int, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Ensemble:
    """Trees in shared arrays, whose leaves add up to margins; fields are those of `Tree`.

    Trees are sorted by target, a tree's nodes by depth, and a right child follows its sibling.
    `bits` is the precision of the library's own arithmetic.
    """

    roots: np.ndarray
    targets: np.ndarray
    left: np.ndarray
    depth: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    missing_right: np.ndarray
    values: np.ndarray
    categories: dict[int, np.ndarray]
    base: np.ndarray
    bits: int = 53

    @classmethod
    def of(cls, trees: Sequence[Tree], base: np.ndarray, bits: int = 53) -> "Ensemble":
        trees = sorted(trees, key=lambda tree: tree.target)
        sizes = [len(tree.left) for tree in trees]
        starts = np.cumsum([0, *sizes[:-1]])

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in trees])

        shift, left = np.repeat(starts, sizes), joined("left")
        left = np.where(left < 0, -1, left + shift)
        order, depth = _by_depth(starts, left, joined("right") + shift, shift)
        place = np.full(len(left), -1, dtype=np.int32)
        place[order] = np.arange(len(order))
        splits = left[order] >= 0
        return cls(
            roots=place[starts],
            targets=np.array([tree.target for tree in trees]),
            left=np.where(splits, place[left[order]], -1),
            depth=depth,
            column=np.where(splits, joined("column")[order], 0).astype(np.int32),
            threshold=np.clip(joined("threshold")[order].astype(np.float64), -LARGEST, LARGEST),
            missing_right=joined("missing_right")[order].astype(bool),
            values=np.where(splits[:, None], 0.0, joined("values")[order].astype(np.float64)),
            categories={
                int(place[start + node]): np.unique(listed).astype(np.int64)
                for start, tree in zip(starts, trees, strict=True)
                for node, listed in tree.categories.items()
                if place[start + node] >= 0
            },
            base=np.asarray(base, dtype=np.float64),
            bits=bits,
        )

    @cached_property
    def splits(self) -> np.ndarray:
        """The nodes that are not leaves."""
        return np.flatnonzero(self.left >= 0)

    @property
    def numeric_splits(self) -> np.ndarray:
        return self.splits[~np.isin(self.splits, list(self.categories))]

    def tree_of(self, nodes: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.roots, nodes, side="right") - 1


def before_rounding(threshold: np.ndarray) -> np.ndarray:
    """The largest float64 numbers that are at most `threshold` once rounded to float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        below = threshold.astype(np.float32)
        below = np.where(below > threshold, np.nextafter(below, np.float32(-np.inf)), below)
        middle = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
        return np.where(middle.astype(np.float32) > below, np.nextafter(middle, -np.inf), middle)


def _by_depth(
    roots: np.ndarray, left: np.ndarray, right: np.ndarray, tree: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes that can be reached, tree by tree and level by level, and their depths."""
    levels = [roots]
    while len(levels[-1]):
        splits = levels[-1][left[levels[-1]] >= 0]
        levels.append(np.stack([left[splits], right[splits]], axis=1).ravel())
    nodes = np.concatenate(levels)
    depth = np.repeat(np.arange(len(levels), dtype=np.int32), [len(level) for level in levels])
    order = np.argsort(tree[nodes], kind="stable")
    return nodes[order], depth[order]
