"""Keep recent Cholesky factors, since a few masks of numeric columns come back again and again."""

from typing import NamedTuple

import numpy as np

from probshap.families.mixture.components import Mixtures, Workspace, aligned, factorise, step

_MOST_NUMBERS = 2**15
_MOST_KEPT = 32
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Factorisations(NamedTuple):
    """Several versions of the arrays that `factorise` fills, each under a hash of its arguments."""

    keys: np.ndarray
    root: np.ndarray
    means: np.ndarray
    height: np.ndarray

    @classmethod
    def like(cls, work: Workspace) -> "Factorisations":
        sizes = len(work.root), len(work.means), len(work.height)
        count = min(max(_MOST_NUMBERS // sum(sizes), 1), _MOST_KEPT)
        arrays = aligned([count * size for size in sizes])
        shaped = (a.reshape(count, size) for a, size in zip(arrays, sizes, strict=True))
        return cls(np.zeros(count, np.uint64), *shaped)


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
        factorise(mixtures, which, given, total, work)
    return work
