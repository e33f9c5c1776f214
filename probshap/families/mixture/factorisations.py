"""Spare Cholesky factorisations: recent ones are kept, and all share their first steps.

A parent that is sometimes blank or at a point mass changes the mask from one sample to the next.
The *steady* parents never do, so they are eliminated once for each mixture.
"""

from typing import NamedTuple

import numpy as np

from probshap.families.mixture.components import (
    Mixtures,
    Workspace,
    aligned,
    eliminate,
    factorise,
    step,
)
from probshap.families.mixture.lanes import LANES, load, store
from probshap.families.mixture.layout import Layout

_MOST_NUMBERS = 2**15
_MOST_KEPT = 32
_FEWEST_STEADY = 3
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Factorisations(NamedTuple):
    """Several versions of the arrays that `factorise` fills, each under a hash of its arguments.

    `steady` is a mask of a step's columns. `order` lists their coordinates, the `done` steady ones
    first, and `cov` is the current mixture's once those are eliminated.
    """

    keys: np.ndarray
    root: np.ndarray
    means: np.ndarray
    height: np.ndarray
    steady: np.ndarray
    order: np.ndarray
    done: int
    cov: np.ndarray

    @classmethod
    def of(
        cls, layout: Layout, columns: np.ndarray, members: int, work: Workspace
    ) -> "Factorisations":
        own = layout.coordinate[columns]
        parent = (own >= 0) & (np.arange(len(own)) >= members)
        steady = parent & (layout.factor[columns] < 0)
        steady &= _FEWEST_STEADY <= steady.sum() < parent.sum()
        order = np.concatenate([own[steady], own[~steady & (own >= 0)]])
        sizes, width = (len(work.root), len(work.means), len(work.height)), len(layout.noise)
        count = min(max(_MOST_NUMBERS // sum(sizes), 1), _MOST_KEPT)
        *arrays, cov = aligned([*(count * size for size in sizes), width**2 * len(work.height)])
        root, means, height = (array.reshape(count, -1) for array in arrays)
        cov = cov.reshape(width, width, len(work.height))
        return cls(
            np.zeros(count, np.uint64), root, means, height, steady, order, int(steady.sum()), cov
        )


@step
def begin(mixtures: Mixtures, which: int, kept: Factorisations, noise: np.ndarray) -> None:
    """Turn to another mixture."""
    cov, (width, _, count) = mixtures.cov[which], kept.cov.shape
    for i in kept.order:
        for j in kept.order:
            for at in range((i * width + j) * count, (i * width + j + 1) * count, LANES):
                store(kept.cov, at, load(cov, at))
    eliminate(kept.cov, kept.order, kept.done, noise)


@step
def recall(
    mixtures: Mixtures, which: int, given: int, total: int, kept: Factorisations, work: Workspace
) -> Workspace:
    """`work` as `factorise` would leave it."""
    key = (np.uint64(which + 1) * _ODD + np.uint64(given)) * _ODD
    for i in range(total):
        key = (key + np.uint64(work.order[i] + 1)) * _ODD
    slot = (key >> np.uint64(32)) * np.uint64(len(kept.keys)) >> np.uint64(32)
    work = Workspace(
        work.noise, work.order, work.scores, work.lane_totals, kept.root[slot], kept.means[slot],
        work.residuals, work.exponents, kept.height[slot], work.chance, work.running,
    )  # fmt: skip
    if kept.keys[slot] != key:
        kept.keys[slot] = key
        weight, mean = mixtures.weight[which], mixtures.mean[which]
        factorise(weight, mean, kept.cov, kept.done, given, total, work)
    return work
